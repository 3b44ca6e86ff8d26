// A pad to draw an image on.

import { button, contextOf, el } from "./dom.js";

const SIDE = 280;

/** @type {HTMLCanvasElement | undefined} The last pad, which outlives its page. */
let earlier;

/**
 * On a phone the answer lies above the pad, and changes its height. The page scrolls to make up for that.
 * @param {HTMLElement} node
 */
function holdStill(node) {
  const [top, page, holding] = [node.getBoundingClientRect().top, node.closest('[data-testid="stMain"]'), new AbortController()];
  const watcher = new ResizeObserver(() => node.isConnected && page?.scrollBy({ top: node.getBoundingClientRect().top - top, behavior: "instant" }));
  if (page?.firstElementChild) watcher.observe(page.firstElementChild);
  const release = (/** @type {Event} */ { type, target }) => {
    if (type === "pointerdown" && target === node) return;
    watcher.disconnect();
    holding.abort();
  };
  for (const kind of ["wheel", "pointerdown", "keydown"]) addEventListener(kind, release, { capture: true, signal: holding.signal });
}

export class Pad {
  /**
   * @param {HTMLElement} root
   * @param {(png: string) => void} send gets base64 after each stroke, and an empty string on Clear
   */
  constructor(root, send) {
    const canvas = el("canvas", { class: "gv-pad", width: SIDE, height: SIDE, "aria-label": "Drawing pad" });
    const context = contextOf(canvas);
    Object.assign(context, { lineWidth: 16, lineCap: "round", lineJoin: "round", strokeStyle: "#111", fillStyle: "#fff" });
    context.fillRect(0, 0, SIDE, SIDE);
    if (earlier) context.drawImage(earlier, 0, 0);
    earlier = canvas;
    /** @type {number[] | null} */
    let last = null;
    const lineTo = (/** @type {PointerEvent} */ event) => {
      const [x, y] = [event.offsetX, event.offsetY].map((offset) => (offset * SIDE) / canvas.clientWidth);
      const [fromX, fromY] = last ?? [x - 0.1, y];
      context.beginPath();
      context.moveTo(fromX, fromY);
      context.lineTo(x, y);
      context.stroke();
      last = [x, y];
    };
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      lineTo(event);
    };
    canvas.onpointermove = (event) => last && lineTo(event);
    canvas.onlostpointercapture = () => {
      last = null;
      send(canvas.toDataURL().split(",")[1]);
      holdStill(canvas);
    };
    const clear = () => {
      context.fillRect(0, 0, SIDE, SIDE);
      send("");
    };
    root.append(el("div", { class: "gv-drawing" }, canvas, button("Clear", clear)));
  }

  update() {}
}
