// Draws on one of a map's canvases. Places are in map units; sizes are in CSS pixels.

import { contextOf } from "./dom.js";
import { CORNERS, glyphOf } from "./glyphs.js";
import { clamp } from "./numbers.js";

/** @import { Viewport } from "./viewport.js" */
/** @typedef {{ x: number, y: number, half: number, text?: string }} Box The room that a label or a pin takes. */
/** @typedef {{ align?: string, size?: number, weight?: number | string, alpha?: number, font?: string, colour?: string, halo?: string, haloWidth?: number }} TextStyle */

/** @type {(colour: string) => number[]} Of #rrggbb. */
export const channelsOf = (colour) => [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));

/** @param {Element} node */
export function themeOf(node) {
  const style = getComputedStyle(node);
  const read = (/** @type {string} */ name) => style.getPropertyValue(name).trim();
  const ink = read("--st-text-color");
  return {
    ink,
    dark: channelsOf(ink)[0] > 127,
    paper: read("--st-background-color"),
    sea: read("--st-secondary-background-color"),
    accent: read("--st-primary-color"),
    safe: read("--gv-safe"),
    font: style.fontFamily,
  };
}

/**
 * Clears a canvas, and makes it fit.
 * @param {HTMLCanvasElement} canvas
 * @param {{ width: number, height: number }} viewport
 */
export function cleared(canvas, viewport, ratio = devicePixelRatio || 1) {
  const [width, height] = [viewport.width, viewport.height].map((side) => Math.round(side * ratio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = contextOf(canvas);
  context.setTransform(ratio, 0, 0, ratio, 0, 0);
  context.clearRect(0, 0, viewport.width, viewport.height);
  context.lineJoin = context.lineCap = "round";
  return context;
}

export class Painter {
  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Viewport} viewport
   * @param {ReturnType<typeof themeOf>} theme
   * @param {Box[]} taken room that labels must keep clear of
   */
  constructor(context, viewport, theme, taken = []) {
    this.context = context;
    this.viewport = viewport;
    this.theme = theme;
    this.taken = [...taken];
  }

  /**
   * A class's colour; on the dark theme, a deep one is lightened until small dots of it show.
   * @param {string} colour as #rrggbb
   */
  tone(colour) {
    const [red, green, blue] = channelsOf(colour);
    const lift = this.theme.dark ? Math.max(0, 125 - (0.25 * red + 0.65 * green + 0.1 * blue)) : 0;
    return `#${[red, green, blue].map((value) => Math.min(255, Math.round(value + lift)).toString(16).padStart(2, "0")).join("")}`;
  }

  /** @param {string} colour */
  ground(colour) {
    this.context.beginPath();
    this.context.rect(0, 0, this.viewport.width, this.viewport.height);
    this.fill(colour);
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

  /**
   * @param {string} colour
   * @param {CanvasFillRule} rule
   */
  fill(colour, alpha = 1, rule = "nonzero") {
    Object.assign(this.context, { fillStyle: colour, globalAlpha: alpha });
    this.context.fill(rule);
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
   * Starts a path round each closed list of places, with its corners rounded.
   * @param {number[][][]} outlines
   */
  loops(outlines) {
    const { context, viewport } = this;
    context.beginPath();
    for (const outline of outlines) {
      const corners = outline.slice(1).map((at) => viewport.toScreen(at));
      /** @type {(n: number) => [number, number]} */
      const after = (n) => {
        const next = corners[(n + 1) % corners.length];
        return [(corners[n][0] + next[0]) / 2, (corners[n][1] + next[1]) / 2];
      };
      context.moveTo(...after(corners.length - 1));
      corners.forEach((corner, n) => context.quadraticCurveTo(...corner, ...after(n)));
    }
    return this;
  }

  /**
   * Starts a path round some circles.
   * @param {number[][]} centres
   * @param {number[]} radii in map units
   */
  discs(centres, radii) {
    const { context, viewport } = this;
    context.beginPath();
    centres.forEach((at, n) => {
      const [[x, y], radius] = [viewport.toScreen(at), radii[n] * viewport.camera.scale];
      context.moveTo(x + radius, y);
      context.arc(x, y, radius, 0, 2 * Math.PI);
    });
    return this;
  }

  /**
   * @param {number[]} at
   * @param {number} radius in map units
   */
  circle(at, radius) {
    return this.discs([at], [radius]);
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
   * Sets the font, and gives the text's width in it.
   * @param {string} text
   * @param {TextStyle} style
   */
  measure(text, { size = 12, weight = 400, font = this.theme.font }) {
    this.context.font = `${weight} ${size}px ${font}`;
    return this.context.measureText(text).width;
  }

  /**
   * @param {string} text
   * @param {number} x in pixels
   * @param {number} y
   * @param {TextStyle} style
   */
  text(text, x, y, style = {}) {
    const { context, theme } = this;
    const { align = "center", alpha = 1, colour = theme.ink, halo = theme.sea, haloWidth = 3.5 } = style;
    this.measure(text, style);
    Object.assign(context, { textAlign: align, textBaseline: "middle", strokeStyle: halo, lineWidth: haloWidth, fillStyle: colour });
    context.setLineDash([]);
    context.globalAlpha = 0.8 * alpha;
    context.strokeText(text, x, y);
    context.globalAlpha = alpha;
    context.fillText(text, x, y);
  }

  /**
   * Whether a label fits at this pixel.
   * @param {number} x
   * @param {number} y
   * @param {number} half of its width
   */
  isFree(x, y, half, height = 14) {
    return y > 8 && y < this.viewport.height - 8 && !this.taken.some((box) => Math.abs(box.x - x) < box.half + half && Math.abs(box.y - y) < height);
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
    const half = this.measure(text, { weight, size }) / 2 + 6;
    const [column, row] = viewport.toScreen(at);
    const x = clamp(column, half + 4, viewport.width - half - (row < 160 ? 44 : 4)); // the buttons are in that corner
    const free = (optional ? [1, -1] : [1, -1, 2, -2, 3, -3, 4]).map((n) => row - n * rise).find((y) => this.isFree(x, y, half));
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
