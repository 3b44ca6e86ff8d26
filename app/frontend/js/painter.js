// Draws on one of a map's canvases. Places are in map units; sizes are in CSS pixels.

import { contextOf } from "./dom.js";
import { CORNERS, glyphOf } from "./glyphs.js";
import { clamp } from "./numbers.js";

/** @import { Viewport } from "./viewport.js" */
/** @typedef {{ x: number, y: number, half: number, text?: string }} Box The room that a label or a pin takes. */

/** @param {Element} node */
function themeOf(node) {
  const style = getComputedStyle(node);
  const read = (/** @type {string} */ name) => style.getPropertyValue(name).trim();
  return {
    ink: read("--st-text-color"),
    paper: read("--st-background-color"),
    sea: read("--st-secondary-background-color"),
    accent: read("--st-primary-color"),
    safe: read("--gv-safe"),
    font: style.fontFamily,
  };
}

export class Painter {
  /**
   * Clears the canvas.
   * @param {HTMLCanvasElement} canvas
   * @param {Viewport} viewport
   * @param {Box[]} taken room that labels must keep clear of
   */
  constructor(canvas, viewport, taken = []) {
    const ratio = devicePixelRatio || 1;
    const [width, height] = [viewport.width, viewport.height].map((side) => Math.round(side * ratio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    this.viewport = viewport;
    this.theme = themeOf(canvas);
    this.taken = [...taken];
    this.context = contextOf(canvas);
    this.context.setTransform(ratio, 0, 0, ratio, 0, 0);
    this.context.clearRect(0, 0, viewport.width, viewport.height);
    this.context.lineJoin = this.context.lineCap = "round";
  }

  /**
   * @param {string} colour
   * @param {number} width
   * @param {number[]} dashes
   */
  stroke(colour, width, dashes = [], alpha = 1) {
    Object.assign(this.context, { strokeStyle: colour, lineWidth: width, globalAlpha: alpha });
    this.context.setLineDash(dashes);
    this.context.stroke();
    return this;
  }

  /** @param {string} colour */
  fill(colour, alpha = 1) {
    Object.assign(this.context, { fillStyle: colour, globalAlpha: alpha });
    this.context.fill();
    return this;
  }

  /**
   * Starts a path through each list of places.
   * @param {number[][][]} paths
   */
  lines(...paths) {
    this.context.beginPath();
    for (const path of paths) path.forEach((at, n) => this.context[n ? "lineTo" : "moveTo"](...this.viewport.toScreen(at)));
    return this;
  }

  /**
   * Starts a path round a circle.
   * @param {number[]} at
   * @param {number} radius in map units
   */
  circle(at, radius) {
    this.context.beginPath();
    this.context.arc(...this.viewport.toScreen(at), radius * this.viewport.camera.scale, 0, 2 * Math.PI);
    return this;
  }

  /**
   * Starts a path with a marker at each place.
   * @param {number[][]} places
   * @param {number | "cross" | "plus"} shape a class's index, or a kind of cross
   * @param {number} size
   */
  markers(places, shape, size) {
    const { context, viewport } = this;
    const corners = typeof shape === "number" && CORNERS[glyphOf(shape)];
    context.beginPath();
    for (const at of places) {
      const [x, y] = viewport.toScreen(at);
      if (x < -size || y < -size || x > viewport.width + size || y > viewport.height + size) continue;
      if (typeof shape === "string") {
        const slant = shape === "cross" ? size : 0;
        context.moveTo(x - size, y - slant);
        context.lineTo(x + size, y + slant);
        context.moveTo(x + slant, y - size);
        context.lineTo(x - slant, y + size);
      } else if (corners) {
        const [u, v] = corners[corners.length - 1];
        context.moveTo(x + u * size, y + v * size);
        for (const [dx, dy] of corners) context.lineTo(x + dx * size, y + dy * size);
      } else {
        context.moveTo(x + size, y);
        context.arc(x, y, size, 0, 2 * Math.PI);
      }
    }
    return this;
  }

  /**
   * @param {string} text
   * @param {number} x in pixels
   * @param {number} y
   */
  text(text, x, y, { align = "center", size = 12, weight = 400, alpha = 1 } = {}) {
    const { context, theme } = this;
    Object.assign(context, { font: `${weight} ${size}px ${theme.font}`, textAlign: align, textBaseline: "middle" });
    Object.assign(context, { strokeStyle: theme.sea, lineWidth: 3.5, fillStyle: theme.ink, globalAlpha: alpha });
    context.setLineDash([]);
    context.strokeText(text, x, y);
    context.fillText(text, x, y);
  }

  /**
   * A label near a place, moved up or down until it is clear of those before it.
   * An `optional` one stays near or is left out, and a `backed` one hides the lines behind it.
   * @param {string} text
   * @param {number[]} at
   */
  label(text, at, { rise = 16, weight = 600, size = 12, optional = false, backed = false } = {}) {
    const { viewport, context } = this;
    if (!viewport.contains(at)) return;
    context.font = `${weight} ${size}px ${this.theme.font}`;
    const half = context.measureText(text).width / 2 + 6;
    const [column, row] = viewport.toScreen(at);
    const x = clamp(column, half + 4, viewport.width - half - (row < 160 ? 44 : 4)); // the buttons are in that corner
    const isFree = (/** @type {number} */ y) =>
      y > 8 && y < viewport.height - 8 && !this.taken.some((box) => Math.abs(box.x - x) < box.half + half && Math.abs(box.y - y) < 14);
    const free = (optional ? [1, -1] : [1, -1, 2, -2, 3, -3, 4]).map((n) => row - n * rise).find(isFree);
    if (optional && free === undefined) return;
    const y = free ?? row - rise;
    this.taken.push({ x, y, half, text });
    if (backed) {
      context.beginPath();
      context.roundRect(x - half + 1, y - 8, 2 * half - 2, 16, 5);
      this.fill(this.theme.sea);
    }
    this.text(text, x, y, { weight, size });
  }

  /**
   * @param {number[]} at
   * @param {string} colour
   */
  pin(at, colour, shape = 0, size = 6) {
    this.markers([at], shape, size).stroke(this.theme.ink, 6).stroke(this.theme.paper, 3).fill(colour);
    const [x, y] = this.viewport.toScreen(at);
    this.taken.push({ x, y, half: size + 3 });
  }
}
