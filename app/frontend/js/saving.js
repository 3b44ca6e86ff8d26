// Saving a map as it stands, as a PNG or as an SVG.

import { contextOf, el, svg } from "./dom.js";

/** @type {(value: number) => number} */
const short = (value) => Math.round(100 * value) / 100;

/** Takes the few canvas calls that a Painter makes, and builds the same picture as SVG elements. */
export class SvgContext {
  fillStyle = "";
  strokeStyle = "";
  font = "";
  textAlign = "";
  lineWidth = 1;
  globalAlpha = 1;
  dashes = "";
  path = "";
  /** The id of the clip path that applies to pictures, if one does. */
  clipped = "";
  ruler = contextOf(el("canvas"));

  /**
   * @param {number} width
   * @param {number} height
   */
  constructor(width, height) {
    this.node = svg("svg", { viewBox: `0 0 ${width} ${height}`, width, height, fill: "none", "stroke-linecap": "round", "stroke-linejoin": "round" });
  }

  /** @type {(command: string, ...values: number[]) => void} */
  add = (command, ...values) => void (this.path += command + values.map(short).join(" "));
  beginPath = () => void (this.path = "");
  closePath = () => this.add("Z");
  /** @type {(x: number, y: number) => void} */
  moveTo = (x, y) => this.add("M", x, y);
  /** @type {(x: number, y: number) => void} */
  lineTo = (x, y) => this.add("L", x, y);
  /** @type {(...values: number[]) => void} */
  quadraticCurveTo = (...values) => this.add("Q", ...values);
  /** @type {(x: number, y: number, radius: number) => void} Always a whole circle. */
  arc = (x, y, radius) => [-1, 1].forEach((side) => this.add("A", radius, radius, 0, 1, 0, x + side * radius, y));
  /** @type {(x: number, y: number, width: number, height: number) => void} */
  rect = (x, y, width, height) => void (this.path += `M${short(x)} ${short(y)}h${short(width)}v${short(height)}h${short(-width)}Z`);
  roundRect = this.rect;
  /** @type {(dashes: number[]) => void} */
  setLineDash = (dashes) => void (this.dashes = dashes.join(" "));
  save = () => {};
  restore = () => void (this.clipped = "");

  get pen() {
    return { stroke: this.strokeStyle, "stroke-width": this.lineWidth, "stroke-dasharray": this.dashes || "none", opacity: this.globalAlpha };
  }

  stroke() {
    if (this.path) this.node.append(svg("path", { d: this.path, ...this.pen }));
  }

  fill(rule = "nonzero") {
    if (this.path) this.node.append(svg("path", { d: this.path, fill: this.fillStyle, "fill-rule": rule, opacity: this.globalAlpha }));
  }

  clip() {
    this.clipped = `clip${this.node.childElementCount}`;
    this.node.append(svg("clipPath", { id: this.clipped }, svg("path", { d: this.path })));
  }

  /** @param {string} text */
  measureText(text) {
    this.ruler.font = this.font;
    return this.ruler.measureText(text);
  }

  /** @type {(paint: Record<string, string | number>, text: string, x: number, y: number) => void} */
  write = (paint, text, x, y) => {
    const place = { x: short(x), y: short(y), dy: "0.3em", "text-anchor": this.textAlign === "left" ? "start" : "middle" };
    this.node.append(svg("text", { ...place, ...paint, style: `font:${this.font};white-space:pre` }, text));
  };
  /** @type {(text: string, x: number, y: number) => void} */
  strokeText = (...what) => this.write(this.pen, ...what);
  /** @type {(text: string, x: number, y: number) => void} */
  fillText = (...what) => this.write({ fill: this.fillStyle, opacity: this.globalAlpha }, ...what);

  /**
   * @param {HTMLImageElement | HTMLCanvasElement | ImageBitmap} image
   * @param {number[]} boxes where it goes, after the part to take if that is not all
   */
  drawImage(image, ...boxes) {
    const [left, top, across, down] = boxes.length > 4 ? boxes : [0, 0, image.width, image.height];
    const [x, y, width, height] = boxes.slice(-4);
    const part = el("canvas", { width: across, height: down });
    contextOf(part).drawImage(image, -left, -top);
    const clip = this.clipped ? `url(#${this.clipped})` : "none";
    this.node.append(svg("image", { href: part.toDataURL(), x, y, width, height, opacity: this.globalAlpha, "clip-path": clip, preserveAspectRatio: "none" }));
  }

  file() {
    return new Blob([new XMLSerializer().serializeToString(this.node)], { type: "image/svg+xml" });
  }
}

/**
 * @param {Blob | null} content
 * @param {string} name
 */
export function download(content, name) {
  if (!content) return;
  const href = URL.createObjectURL(content);
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
