// The mouse, fingers and keys on a map.

import { clamp } from "./numbers.js";

/** @import { IslandMap } from "./map.js" */
/** @import { Camera } from "./viewport.js" */

const CLICK_PIXELS = 4; // a pointer that moves farther is dragging
export const ZOOM_STEP = 1.5;

/** @param {IslandMap} map */
function listenToPointer(map) {
  const canvas = map.overlayCanvas;
  /** @type {{ x: number, y: number, camera: Camera, selecting: boolean, moved: boolean } | null} */
  let drag = null;
  canvas.onpointerdown = ({ offsetX: x, offsetY: y, pointerId, shiftKey }) => {
    if (!map.viewport) return;
    drag = { x, y, camera: map.viewport.camera, selecting: map.selects(shiftKey), moved: false };
    canvas.setPointerCapture(pointerId);
  };
  canvas.onpointermove = ({ offsetX: x, offsetY: y }) => {
    if (drag && (drag.moved ||= Math.hypot(x - drag.x, y - drag.y) > CLICK_PIXELS)) {
      const { camera } = drag;
      if (drag.selecting) map.extendLasso([drag.x, drag.y], [x, y]);
      else map.move({ ...camera, x: camera.x - (x - drag.x) / camera.scale, y: camera.y + (y - drag.y) / camera.scale });
    } else if (!map.popup.pinned) map.showPopup(map.nearest(x, y));
  };
  canvas.onpointerup = ({ offsetX: x, offsetY: y }) => {
    if (drag && !drag.moved) map.showPopup(map.nearest(x, y), true);
    else if (drag?.selecting) map.closeLasso();
    drag = null;
  };
  canvas.onpointercancel = () => {
    drag = null;
    map.lasso = [];
    map.drawOverlay();
  };
  canvas.onpointerleave = () => map.popup.pinned || map.showPopup(null);
  canvas.ondblclick = () => map.reset();
}

/** @param {IslandMap} map */
export function listen(map) {
  listenToPointer(map);
  // The wheel scrolls the page until the map has been clicked. A pinch, which sets ctrlKey, always zooms.
  const wheel = (/** @type {WheelEvent} */ event) => {
    if (!event.ctrlKey && document.activeElement !== map.sea) return;
    event.preventDefault();
    map.zoom(Math.exp(-clamp(event.deltaY, -100, 100) / 400), event.offsetX, event.offsetY);
  };
  map.overlayCanvas.addEventListener("wheel", wheel, { passive: false });
  /** @type {Record<string, (() => void) | undefined>} */
  const keys = {
    "+": () => map.zoom(ZOOM_STEP),
    "=": () => map.zoom(ZOOM_STEP),
    "-": () => map.zoom(1 / ZOOM_STEP),
    0: () => map.reset(),
    Escape: () => map.showPopup(null),
  };
  map.sea.onkeydown = (event) => {
    if (!event.ctrlKey && !event.metaKey) keys[event.key]?.();
  };
}
