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
  canvas.onpointerdown = ({ offsetX: x, offsetY: y, pointerId, shiftKey, isPrimary }) => {
    drag = null;
    map.lasso = [];
    if (!map.viewport || !isPrimary) return; // a second finger makes it a pinch
    drag = { x, y, camera: map.viewport.camera, selecting: map.selects(shiftKey), moved: false };
    canvas.setPointerCapture(pointerId);
  };
  canvas.onpointermove = ({ offsetX: x, offsetY: y, buttons }) => {
    if (drag && (drag.moved ||= Math.hypot(x - drag.x, y - drag.y) > CLICK_PIXELS)) {
      const { camera } = drag;
      if (drag.selecting) map.extendLasso([drag.x, drag.y], [x, y]);
      else map.move({ ...camera, x: camera.x - (x - drag.x) / camera.scale, y: camera.y + (y - drag.y) / camera.scale });
    } else if (!map.popup.pinned && !buttons) map.showPopup(map.nearest(x, y));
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

/**
 * Two fingers zoom and pan. One still scrolls the page.
 * @param {IslandMap} map
 */
function listenToPinch(map) {
  const canvas = map.overlayCanvas;
  /** @type {{ x: number, y: number, apart: number } | null} */
  let last = null;
  const follow = (/** @type {TouchEvent} */ event) => {
    const [before, [one, other]] = [last, event.targetTouches];
    last = null;
    if (!other || !map.viewport) return;
    if (event.cancelable) event.preventDefault();
    const { left, top } = canvas.getBoundingClientRect();
    const [x, y] = [(one.clientX + other.clientX) / 2 - left, (one.clientY + other.clientY) / 2 - top];
    last = { x, y, apart: Math.max(1, Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY)) };
    if (!before || event.type !== "touchmove") return;
    const camera = map.viewport.zoomed(last.apart / before.apart, before.x, before.y);
    map.move({ ...camera, x: camera.x - (x - before.x) / camera.scale, y: camera.y + (y - before.y) / camera.scale });
  };
  for (const type of /** @type {const} */ (["touchstart", "touchmove", "touchend"])) canvas.addEventListener(type, follow, { passive: false });
}

/** @param {IslandMap} map */
export function listen(map) {
  listenToPointer(map);
  listenToPinch(map);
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
    if (!event.ctrlKey && !event.metaKey && event.target !== map.search) keys[event.key]?.();
  };
}
