// Building elements. Text always enters the page as text nodes, never as markup.

import { glyphOf } from "./glyphs.js";

/** @import { ClassStyle, Picture } from "./payloads.js" */
/** @typedef {Record<string, string | number>} Attributes */
/** @typedef {Node | string} Child */

/**
 * @template {Element} T
 * @param {T} node
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, `${value}`);
  node.append(...children);
  return node;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function el(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @type {(content: string | number, x: number, y: number, anchor: string, className?: string) => SVGElement} */
export const svgText = (content, x, y, anchor, className = "") => svg("text", { x, y, "text-anchor": anchor, class: className }, `${content}`);

/**
 * @param {string} label
 * @param {() => void} onClick
 * @param {Child} content
 */
export function button(label, onClick, content = label, className = "gv-button") {
  const node = el("button", { type: "button", class: className, title: label, "aria-label": label }, content);
  node.addEventListener("click", () => onClick());
  return node;
}

/** @param {string} path */
export function icon(path) {
  return svg("svg", { viewBox: "0 0 16 16", width: 14, height: 14, fill: "currentColor" }, svg("path", { d: path }));
}

/**
 * A class's name after its marker.
 * @param {number} index
 * @param {ClassStyle} style
 */
export function chip(index, { name, colour }) {
  return el("span", { class: "gv-chip" }, el("i", { style: `color:${colour}` }, glyphOf(index)), name);
}

/** @param {Picture} picture */
export function figure({ url, title, caption }) {
  const image = el("img", { src: url, alt: title, class: "gv-crisp" });
  return el("figure", { class: "gv-figure", title }, image, caption ? el("figcaption", {}, caption) : "");
}

/** @param {HTMLCanvasElement} canvas */
export function contextOf(canvas) {
  return /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
}

/**
 * Replaces a node's children, and keeps the keyboard's focus on the button that has the same label as before.
 * @param {HTMLElement} node
 * @param {Child[]} children
 */
export function refill(node, ...children) {
  const focused = node.contains(document.activeElement) ? document.activeElement?.ariaLabel : null;
  node.replaceChildren(...children);
  if (focused) [...node.querySelectorAll("button")].find((each) => each.ariaLabel === focused)?.focus({ preventScroll: true });
}
