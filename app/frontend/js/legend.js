// The key under a map.

import { chip, el } from "./dom.js";
import { MANY_CLASSES } from "./glyphs.js";

/** @import { BaseMap } from "./loading.js" */
/** @import { Overlay } from "./payloads.js" */

/**
 * @param {BaseMap} base
 * @param {Overlay} overlay
 */
export function legendEntries({ classes, coloured_classes, test_set, outlier_set, class_labels }, overlay) {
  const notes = [];
  if (coloured_classes.length < classes.length && test_set.places.length) notes.push("· other classes");
  if (overlay.show_outliers) notes.push(`× ${outlier_set.title}`);
  if (class_labels[0]?.centroid) notes.push("+ centroid");
  for (const { name } of overlay.highlights ?? []) if (name) notes.push(`× ${name}`);
  for (const { name } of overlay.clouds ?? []) notes.push(`○ ${name}`);
  const many = coloured_classes.length > MANY_CLASSES;
  if (many) notes.unshift(`${coloured_classes.length.toLocaleString("en")} classes, so colours repeat: zoom in for more names, or hover over a dot`);
  return [...(many ? [] : coloured_classes.map((k) => chip(k, classes[k]))), ...notes.map((text) => el("span", {}, text))];
}
