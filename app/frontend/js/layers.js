// What a map's two canvases show: the base map, and the overlay that a page adds to it.

import { drawBorder, drawChart, drawNames } from "./chart.js";
import { MANY_CLASSES } from "./glyphs.js";
import { ticks } from "./numbers.js";

/** @import { Box, Painter } from "./painter.js" */
/** @import { Viewport } from "./viewport.js" */
/** @import { BaseMap } from "./loading.js" */
/** @import { Disc, FieldImage, Overlay } from "./payloads.js" */

/**
 * @param {Painter} painter
 * @param {FieldImage} field
 * @param {HTMLImageElement} image
 */
function drawField({ context, viewport }, { extent: [left, right, bottom, top], opacity }, image) {
  const [[x, y], [x2, y2]] = [viewport.toScreen([left, top]), viewport.toScreen([right, bottom])];
  const cell = (x2 - x) / (image.width - 1); // the extent runs between the centres of the outermost pixels
  context.globalAlpha = opacity;
  context.drawImage(image, x - cell / 2, y - cell / 2, x2 - x + cell, y2 - y + cell);
}

/** @param {Painter} painter */
function drawGrid(painter) {
  const { viewport, theme } = painter;
  const { width, height } = viewport;
  const [[left, top], [right, bottom]] = [viewport.toPlace(0, 0), viewport.toPlace(width, height)];
  const [columns, rows] = [ticks(left, right, width / 70), ticks(bottom, top, height / 70)];
  painter.lines(...columns.map((x) => [[x, bottom], [x, top]]), ...rows.map((y) => [[left, y], [right, y]]));
  painter.stroke(theme.ink, 1, [], 0.06);
  const small = { size: 11, alpha: 0.65 };
  for (const x of columns) {
    const [column] = viewport.toScreen([x, 0]);
    if (column > 16 && column < width - 16) painter.text(`${x}`, column, height - 9, small);
  }
  for (const y of rows) {
    const [, row] = viewport.toScreen([0, y]);
    if (row < height - 22 && row > 8) painter.text(`${y}`, 5, row, { ...small, align: "left" });
  }
}

/**
 * All the outlines come before all the labels, so that none runs through a label.
 * @param {Painter} painter
 * @param {Disc[]} discs
 */
function drawDiscs(painter, discs) {
  const { viewport, theme } = painter;
  const near = discs.filter(({ radius }) => radius * viewport.camera.scale < 20 * viewport.width);
  for (const { at, radius, kind } of near) {
    painter.circle(at, radius);
    if (kind === "certified") painter.fill(theme.safe, 0.16).stroke(theme.safe, 2);
    else if (kind === "proof") painter.stroke(theme.paper, 5, [], 0.7).stroke(theme.safe, 2.5);
    else painter.fill(theme.ink, 0.04).stroke(theme.ink, 1.3, [6, 5]);
  }
  for (const { at: [x, y], radius, kind, label } of near) {
    const angles = [90, 60, 120, 30, 150, 0, 180].map((degrees) => (degrees * Math.PI) / (kind === "proof" ? -180 : 180));
    const rim = angles.map((angle) => [x + radius * Math.cos(angle), y + radius * Math.sin(angle)]);
    const visible = rim.find((place) => viewport.contains(place));
    const rise = { ring: -16, proof: -13, certified: 11, leash: 11 }[kind]; // outliers lie outside the ring, and names above islands
    if (visible && radius * viewport.camera.scale > 22) painter.label(label, visible, { rise, backed: true });
  }
}

/**
 * @param {Painter} painter
 * @param {BaseMap} base
 */
function drawContours(painter, { contours, classes }) {
  for (const { kind, class_index, places } of contours) {
    painter.lines(places);
    if (kind === "border") painter.stroke(painter.theme.ink, 1.1, [], 0.25);
    else if (kind === "half") painter.stroke(classes[class_index].colour, 1.1, [2, 4], 0.95);
    else painter.stroke(classes[class_index].colour, 1.6, [], 0.95);
  }
}

/**
 * @param {Painter} painter
 * @param {BaseMap} base
 */
function drawClassLabels(painter, { class_labels, classes, field, axes }) {
  const many = class_labels.length > MANY_CLASSES;
  for (const { class_index, at, centroid } of class_labels) {
    if (centroid) painter.markers([centroid], "plus", 4.5).stroke(painter.theme.sea, 4.5).stroke(painter.theme.ink, 1.8);
    const { name } = classes[class_index];
    const island = field?.has_sea ? centroid : null;
    if (many) painter.label(name, island ?? at, { rise: 7, size: 11, optional: true });
    else painter.label(name, island ?? at, { rise: island || !axes ? 18 : 1, weight: 700, size: 15 });
    if (centroid && !island && !many && `${at}` !== `${centroid}`) painter.label(name, centroid, { rise: 14 });
  }
}

/**
 * @param {Painter} painter
 * @param {BaseMap} base
 * @param {HTMLImageElement | null} fieldImage
 * @param {() => void} drawPoints
 * @param {number | undefined} sought the class that the user has searched for
 */
export function drawBase(painter, base, fieldImage, drawPoints, sought) {
  if (base.chart) drawChart(painter, base.chart, base);
  if (base.field && fieldImage) drawField(painter, base.field, fieldImage);
  if (base.axes) drawGrid(painter);
  if (base.ring) drawDiscs(painter, [{ at: [0, 0], radius: base.ring, kind: "ring", label: "outliers beyond this ring" }]);
  drawPoints();
  drawContours(painter, base);
  drawClassLabels(painter, base);
  if (!base.chart) return;
  drawNames(painter, base.chart, base, sought);
  drawBorder(painter, base.chart);
}

/**
 * @param {Painter} painter
 * @param {Overlay} overlay
 */
export function drawOverlay(painter, { discs = [], segments = [], highlights = [], clouds = [], marks = [] }) {
  const { ink, paper } = painter.theme;
  for (const { places, colours } of clouds) {
    places.forEach((at, n) => painter.markers([at], 0, 2.6).fill(colours[n] ?? paper, 0.8).stroke(ink, 0.8, [], 0.7));
  }
  for (const { places, shape, colour } of highlights) {
    painter.markers(places, shape, places.length > 100 ? 2.5 : 4.5).stroke(ink, 1.6);
    if (colour) painter.fill(colour);
  }
  drawDiscs(painter, discs);
  for (const { from, to } of segments) painter.lines([from, to]).stroke(ink, 1.5, [], 0.85);
  for (const { at, colour, shape } of marks) painter.pin(at, colour ?? paper, shape);
  for (const { at, label } of marks) painter.label(label, at, { rise: 19, backed: true });
  for (const { from, to, label } of segments) {
    painter.label(label, [(from[0] + to[0]) / 2, (from[1] + to[1]) / 2], { rise: -14, weight: 400 });
  }
}

/** @type {(viewport: Viewport, overlay: Overlay) => Box[]} Names keep clear of these. */
export const roomOfPins = (viewport, { marks = [] }) => marks.map(({ at }) => viewport.toScreen(at)).map(([x, y]) => ({ x, y, half: 9 }));

/**
 * Where names and labels will stand, which pictures keep clear of. What this draws is to be thrown away.
 * @param {Painter} painter
 * @param {BaseMap} base
 * @param {Overlay} overlay
 * @param {number | undefined} sought
 */
export function roomOfWords(painter, base, { marks, discs }, sought) {
  drawClassLabels(painter, base);
  if (base.chart) drawNames(painter, base.chart, base, sought);
  drawOverlay(painter, { marks, discs });
  return painter.taken;
}
