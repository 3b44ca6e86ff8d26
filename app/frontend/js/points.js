// A map's images: as a haze where there are very many, as dots, and as their own pictures once there is room.
/// <reference lib="es2024.collection" />

import { contextOf, el } from "./dom.js";
import { MANY_CLASSES } from "./glyphs.js";
import { clamp } from "./numbers.js";
import { channelsOf } from "./painter.js";

/** @import { BaseMap, PointSet } from "./loading.js" */
/** @import { Painter } from "./painter.js" */
/** @import { Overlay, SeaChart, SpriteSheet } from "./payloads.js" */
/** @typedef {{ set: PointSet, sprites: SpriteSheet | null, sheet?: ImageBitmap | null, indices: number[] }} Shown */
/** @typedef {{ shown: Shown, index: number, x: number, y: number, radius: number }} Medallion A picture, in pixels. */

const MOST_DOTS = 30000;
const ROOM_FOR_PICTURES = 12.5; // pixels between neighbours

/**
 * The usual distance between neighbouring images, in pixels.
 * @param {Painter} painter
 * @param {BaseMap} base
 * @param {number} count
 */
function spacing({ viewport }, { chart, home: [left, right, bottom, top] }, count) {
  const land = chart ? Math.PI * chart.radii.length * (chart.cells.length ? 2 : 1) : 0.02 * (right - left) * (top - bottom);
  return viewport.camera.scale * Math.sqrt(land / Math.max(count, 1));
}

/**
 * Each pixel takes the mean colour of the images on it, and is as opaque as they are many.
 * @param {Painter} painter
 * @param {BaseMap} base
 * @param {number[]} indices
 * @param {number} alpha
 */
function drawHaze(painter, { test_set: { places, labels }, classes }, indices, alpha) {
  const { viewport, context } = painter;
  const { width, height, camera } = viewport;
  const colours = classes.map(({ colour }) => channelsOf(painter.tone(colour)));
  const [sums, image] = [new Uint32Array(4 * width * height), new ImageData(width, height)];
  const [left, top] = viewport.toScreen([0, 0]);
  for (const index of indices) {
    const [x, y] = [Math.floor(left + places[index][0] * camera.scale), Math.floor(top - places[index][1] * camera.scale)];
    if (x < 0 || y < 0 || x >= width || y >= height) continue;
    const at = 4 * (y * width + x);
    for (let channel = 0; channel < 3; channel++) sums[at + channel] += colours[labels[index]][channel];
    sums[at + 3]++;
  }
  for (let at = 0; at < sums.length; at += 4) {
    const count = sums[at + 3];
    if (!count) continue;
    for (let channel = 0; channel < 3; channel++) image.data[at + channel] = sums[at + channel] / count;
    image.data[at + 3] = (255 * count) / (count + 0.8);
  }
  const canvas = el("canvas", { width, height });
  contextOf(canvas).putImageData(image, 0, 0);
  context.globalAlpha = alpha;
  context.drawImage(canvas, 0, 0, width, height);
}

/**
 * @param {Painter} painter
 * @param {BaseMap} base
 * @param {Overlay} overlay
 * @param {number[]} indices
 * @param {number} size
 */
function drawDots(painter, base, { only, faint }, indices, size) {
  const { ink, paper } = painter.theme;
  const { places, labels, predicted } = base.test_set;
  const strong = base.class_labels.length > MANY_CLASSES ? 0.45 : base.chart ? 0.85 : 0.7;
  const alpha = faint ? (base.chart ? 0.42 : base.axes ? 0.3 : 0.1) : only ? 0.9 : strong;
  if (indices.length > MOST_DOTS) return drawHaze(painter, base, indices, alpha);
  const coloured = new Set(base.coloured_classes);
  const standsOut = (/** @type {number} */ index) => base.chart !== null && !faint && size > 1.1 && labels[index] !== predicted[index];
  /** @type {(among: number[], batch: number, paint: (own: number[][], k: number) => void) => void} In batches, which build up density. */
  const byClass = (among, batch, paint) => {
    for (const [k, own] of Map.groupBy(among, (index) => labels[index])) {
      for (let first = 0; first < own.length; first += batch) paint(own.slice(first, first + batch).map((index) => places[index]), k);
    }
  };
  byClass(indices.filter((index) => !coloured.has(labels[index])), 2000, (own) => painter.markers(own, 1, 0.6 * size).fill(ink, only && !faint ? 0.4 : 0.1));
  byClass(indices.filter((index) => coloured.has(labels[index]) && !standsOut(index)), 50, (own, k) => painter.markers(own, k, size).fill(painter.tone(base.classes[k].colour), alpha));
  byClass(indices.filter(standsOut), 50, (own, k) => painter.markers(own, k, 1.25 * size).stroke(paper, 1.2, [], 0.8).fill(painter.tone(base.classes[k].colour)));
}

/**
 * Crowded islands are paved with rings of pictures. Each shows the image nearest its middle among those that lie in
 * its part of the ring, so that no picture reaches across a shore.
 * @param {Painter} painter
 * @param {SeaChart} chart
 * @param {{ shown: Shown, index: number }[]} ashore
 * @param {number} wanted a radius, which is adjusted so that whole rings fit
 * @returns {Medallion[]}
 */
function paved({ viewport }, { centres, radii }, ashore, wanted) {
  /** @type {Map<string, Medallion & { off: number }>} */
  const slots = new Map();
  for (const { shown, index } of ashore) {
    const k = shown.set.predicted[index];
    const [[u, v], [left, top]] = [viewport.toScreen(shown.set.places[index]), viewport.toScreen(centres[k])];
    const shore = radii[k] * viewport.camera.scale - 1.5;
    const rings = Math.max(1, Math.round((shore / wanted - 1) / 2));
    const step = shore / (rings + 0.5);
    const ring = Math.min(rings, Math.round(Math.hypot(u - left, v - top) / step));
    const count = Math.max(1, 6 * ring);
    const sector = (Math.round((Math.atan2(v - top, u - left) / (2 * Math.PI)) * count) + count) % count;
    const angle = (2 * Math.PI * sector) / count;
    const [x, y] = [left + ring * step * Math.cos(angle), top + ring * step * Math.sin(angle)];
    const [key, off] = [`${k} ${ring} ${sector}`, Math.hypot(u - x, v - y)];
    if (off < (slots.get(key)?.off ?? Infinity)) slots.set(key, { shown, index, x, y, radius: step / 2 - 0.4, off });
  }
  return [...slots.values()];
}

/**
 * As many images as fit without touching. Earlier ones come first, so that a pan changes few of them.
 * @param {Painter} painter
 * @param {Shown[]} sets
 * @param {number} radius
 * @param {SeaChart | null} crowded a chart whose islands are to be paved; other pictures lie exactly at their places
 */
function choosePictures(painter, sets, radius, crowded) {
  const { viewport } = painter;
  const candidates = sets.flatMap((shown) => {
    const { sheet, sprites, set, indices } = shown;
    const pictured = sheet && sprites ? indices.filter((index) => index < sprites.count && viewport.contains(set.places[index], 6 * radius)) : [];
    return pictured.map((index) => ({ shown, index }));
  });
  const parts = Map.groupBy(candidates, ({ shown, index }) => crowded !== null && !shown.set.outlier[index]);
  const side = 3 * radius;
  const cellOf = (/** @type {Medallion} */ { x, y }) => 4096 * Math.floor(x / side) + Math.floor(y / side);
  const cells = Map.groupBy(crowded ? paved(painter, crowded, parts.get(true) ?? [], radius) : [], cellOf);
  const around = [-1, 0, 1].flatMap((column) => [-1, 0, 1].map((row) => 4096 * column + row));
  for (const { shown, index } of parts.get(false) ?? []) {
    const [x, y] = viewport.toScreen(shown.set.places[index]);
    const picture = { shown, index, x, y, radius };
    const cell = cellOf(picture);
    const touches = (/** @type {Medallion} */ other) => Math.hypot(other.x - x, other.y - y) < radius + other.radius + 1;
    if (!around.some((step) => cells.get(cell + step)?.some(touches))) cells.set(cell, [...(cells.get(cell) ?? []), picture]);
  }
  const isClear = (/** @type {Medallion} */ { x, y, radius: own }) => !painter.taken.some((box) => Math.hypot(Math.max(0, Math.abs(box.x - x) - box.half), Math.max(0, Math.abs(box.y - y) - 6)) < own);
  return [...cells.values()].flat().filter(isClear);
}

/**
 * @param {Painter} painter
 * @param {BaseMap} base
 * @param {Medallion} medallion
 * @param {number} alpha
 */
function drawPicture(painter, { classes, test_set }, { shown: { set, sheet, sprites }, index, x, y, radius }, alpha) {
  if (!sheet || !sprites) return;
  const { context } = painter;
  const side = sheet.width / sprites.columns;
  const wrong = set === test_set && set.labels[index] !== set.predicted[index];
  const rim = () => painter.markers([painter.viewport.toPlace(x, y)], 0, radius - (wrong ? 1.75 : 0.75));
  context.save();
  rim();
  context.clip();
  context.globalAlpha = alpha;
  const [column, row] = [index % sprites.columns, Math.floor(index / sprites.columns)];
  context.drawImage(sheet, column * side, row * side, side, side, x - radius, y - radius, 2 * radius, 2 * radius);
  context.restore();
  rim().stroke(set === test_set ? painter.tone(classes[set.labels[index]].colour) : painter.theme.ink, wrong ? 3.5 : 1.4, [], alpha);
}

/**
 * @param {Painter} painter
 * @param {BaseMap} base
 * @param {Overlay} overlay
 * @param {Shown[]} sets the test images, and the outliers
 * @returns {{ pictures: Medallion[], dots: number }} what was drawn
 */
export function drawPoints(painter, base, overlay, sets) {
  const { viewport, theme } = painter;
  const [test, outliers] = sets.map(({ set, indices }) => indices.filter((index) => viewport.contains(set.places[index], 5)));
  const count = sets[0].indices.length;
  const room = spacing(painter, base, count);
  const usual = clamp((count < 300 ? 3.2 : count < 2500 ? 2.2 : 1.5) * viewport.zoom ** 0.4, 1.2, 4);
  const wanted = room >= ROOM_FOR_PICTURES && (viewport.zoom > 1.2 || (base.chart && !overlay.faint));
  const radius = Math.min(clamp(0.75 * room, 14, 42), base.chart ? 0.21 * viewport.camera.scale : 42);
  const crowded = base.chart && !base.chart.cells.length && room < 2.6 * radius ? base.chart : null;
  const pictures = wanted && radius >= 7 ? choosePictures(painter, sets, radius, crowded) : [];
  const size = base.chart ? clamp(0.33 * room, 0.6, pictures.length ? 1.8 : 2.8) : usual;
  drawDots(painter, base, overlay, test, size);
  const crosses = outliers.map((index) => base.outlier_set.places[index]);
  painter.markers(crosses, "cross", Math.max(1.4, 1.2 * size)).stroke(theme.ink, size < 1 ? 0.7 : 1, [], overlay.faint ? 0.2 : 0.55);
  for (const picture of pictures) drawPicture(painter, base, picture, overlay.faint ? 0.5 : 1);
  if (pictures.length && base.chart) {
    const { labels, predicted } = base.test_set;
    const pictured = new Set(pictures.filter(({ shown }) => shown === sets[0]).map(({ index }) => index));
    drawDots(painter, base, overlay, test.filter((index) => labels[index] !== predicted[index] && !pictured.has(index)), 2.4);
  }
  return { pictures, dots: test.length + outliers.length };
}
