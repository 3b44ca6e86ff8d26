// The key under a map.

import { chip, el } from "./dom.js";
import { MANY_CLASSES } from "./glyphs.js";

/** @import { BaseMap } from "./loading.js" */
/** @import { Painter } from "./painter.js" */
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

const [ROW, GAP] = [20, 14];

/**
 * A key's entries, set out in rows under a saved map.
 * @param {Painter} painter
 * @param {HTMLElement} legend
 */
export function legendRows(painter, legend) {
  let [x, y] = [GAP, ROW];
  const entries = [...legend.children].map((entry) => {
    const [text, glyph] = [entry.textContent.slice(0, 90), entry.querySelector("i")];
    const width = painter.measure(text, {}) + GAP + 4;
    if (x > GAP && x + width > painter.viewport.width) [x, y] = [GAP, y + ROW];
    x += width;
    return { text: glyph ? text.slice(1) : text, glyph: glyph?.textContent ?? "", colour: glyph?.style.color, x: x - width, y };
  });
  return { entries, height: y + ROW * 0.75 };
}

/**
 * @param {Painter} painter
 * @param {ReturnType<typeof legendRows>} rows
 */
export function drawLegend(painter, { entries, height }) {
  const { context, viewport, theme } = painter;
  context.beginPath();
  context.rect(0, viewport.height, viewport.width, height);
  painter.fill(theme.paper);
  const style = { align: "left", halo: theme.paper };
  for (const { text, glyph, colour, x, y } of entries) {
    if (glyph) painter.text(glyph, x, viewport.height + y - 4, { ...style, colour });
    painter.text(text, x + (glyph ? GAP : 0), viewport.height + y - 4, style);
  }
}
