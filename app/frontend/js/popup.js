// The card that tells of one point on a map.

import { button, chip, contextOf, el } from "./dom.js";
import { loadSprites } from "./loading.js";
import { clamp, confidenceText } from "./numbers.js";

/** @import { PointSet } from "./loading.js" */
/** @import { ClassStyle, OpenEvent, SpriteSheet } from "./payloads.js" */
/** @import { Viewport } from "./viewport.js" */
/** @typedef {{ set: PointSet, sprites: SpriteSheet | null, index: number }} Hit */

/**
 * @param {SpriteSheet} sprites
 * @param {number} index
 */
function thumbnail({ url, columns }, index) {
  const canvas = el("canvas", { class: "gv-thumb gv-crisp" });
  loadSprites(url).then((sheet) => {
    if (!sheet) return;
    const side = (canvas.width = canvas.height = sheet.width / columns);
    contextOf(canvas).drawImage(sheet, (index % columns) * side, Math.floor(index / columns) * side, side, side, 0, 0, side, side);
  });
  return canvas;
}

export class Popup {
  node = el("div", { class: "gv-popup", hidden: "" });
  /** @type {number[] | null} Where its point lies, while it is shown. */
  place = null;
  /** A click pins it, so that its buttons can be reached. */
  pinned = false;

  /** @param {((event: OpenEvent) => void) | undefined} onOpen absent where points cannot be opened */
  constructor(onOpen) {
    this.onOpen = onOpen;
  }

  hide() {
    this.place = null;
    this.pinned = false;
    this.node.hidden = true;
  }

  /**
   * @param {Hit} hit
   * @param {boolean} pinned
   * @param {ClassStyle[]} classes
   * @param {Viewport} viewport
   */
  show(hit, pinned, classes, viewport) {
    const { set, sprites, index } = hit;
    const predicted = set.predicted[index];
    const truth = set.class_names[set.labels[index]];
    this.place = set.places[index];
    this.pinned = pinned;
    const text = el(
      "div",
      {},
      el("b", {}, set.outlier[index] ? "Outlier" : el("span", {}, "Read as ", chip(predicted, classes[predicted]))),
      el("div", {}, `confidence ${confidenceText(set.confidence[index])}`),
      el("small", {}, `${index < set.training_from ? `${set.title} image ${index}` : "Training image"}${truth ? `: ${truth}` : ""}`),
      this.actions(hit),
    );
    this.node.replaceChildren(sprites && index < sprites.count ? thumbnail(sprites, index) : "", text);
    this.node.hidden = false;
    const [x, y] = viewport.toScreen(this.place);
    const { offsetWidth: width, offsetHeight: height, style } = this.node;
    style.pointerEvents = pinned ? "auto" : "none";
    style.left = `${Math.max(4, x + 14 + width > viewport.width ? x - 14 - width : x + 14)}px`;
    style.top = `${clamp(y - height / 2, 4, viewport.height - height - 4)}px`;
  }

  /** @param {Hit} hit */
  actions({ set, sprites, index }) {
    const { onOpen } = this;
    if (!onOpen || !sprites || index >= set.training_from) return "";
    if (!this.pinned) return el("div", { class: "gv-actions" }, el("small", {}, "Click to open it"));
    const opener = (/** @type {OpenEvent["page"]} */ page) => () => onOpen({ kind: "open", page, set_key: set.key, index });
    return el("div", { class: "gv-actions" }, button("Inspect", opener("inspect")), button("Attack", opener("attack")));
  }
}
