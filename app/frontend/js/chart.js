// An archipelago's land and sea, drawn as a nautical chart. Only the shores, the rings and the borders carry meaning.

import { clamp } from "./numbers.js";

/** @import { BaseMap } from "./loading.js" */
/** @import { Painter } from "./painter.js" */
/** @import { SeaChart } from "./payloads.js" */

const SERIF = '"Iowan Old Style", "Palatino Linotype", Palatino, Georgia, "Liberation Serif", serif';
const RIPPLES = [0.04, 0.09, 0.155]; // their distances from a shore
const LONGEST_NAME = 28;

/** @type {(painter: Painter, chart: SeaChart) => SeaChart["light"]} */
export const inksOf = ({ theme }, chart) => (theme.dark ? chart.dark : chart.light);

/** @type {(painter: Painter, chart: SeaChart) => number[]} The classes whose land may be in view. */
const inView = ({ viewport }, { centres, radii, cells }) =>
  [...radii.keys()].filter((k) => cells.length || viewport.contains(centres[k], (radii[k] + 0.5) * viewport.camera.scale));

/**
 * A compass rose in the emptier corner without buttons, and its rhumb lines.
 * @param {Painter} painter
 * @param {SeaChart} chart
 * @param {number[]} home
 */
function drawRose(painter, chart, [, right, , top]) {
  const { line, deep } = inksOf(painter, chart);
  const size = 0.125 * top;
  const room = (/** @type {number[]} */ [x, y]) => Math.min(...chart.centres.map(([u, v], k) => Math.hypot(x - u, y - v) - chart.radii[k]));
  const corners = [[-1, -1], [-1, 1]].map(([x, y]) => [x * (right - 1.7 * size), y * (top - 1.6 * size)]);
  const at = corners.reduce((best, corner) => (room(corner) > room(best) ? corner : best));
  const toward = (/** @type {number} */ turn, /** @type {number} */ far) => [at[0] + far * Math.sin(2 * Math.PI * turn), at[1] + far * Math.cos(2 * Math.PI * turn)];
  const turns = (/** @type {number} */ count) => Array.from({ length: count }, (_, n) => n / count);
  painter.lines(...turns(32).map((turn) => [toward(turn, size), toward(turn, 5 * right)])).stroke(line, 0.6, [], 0.13);
  if (room(at) < 1.15 * size) return;
  painter.discs([at, at], [size, 0.88 * size]).stroke(line, 0.7, [], 0.55);
  painter.lines(...turns(64).map((turn) => [toward(turn, 0.88 * size), toward(turn, size)])).stroke(line, 0.6, [], 0.5);
  for (const [offset, length] of [[1 / 8, 0.68], [0, 1.18]]) {
    for (const side of [-1, 1]) {
      const blades = turns(4).map((turn) => [at, toward(turn + offset + side / 8, 0.2 * size), toward(turn + offset, length * size), at]);
      painter.lines(...blades).fill(side < 0 ? deep : line, side < 0 ? 1 : 0.7).stroke(line, 0.7, [], 0.7);
    }
  }
}

/**
 * @param {Painter} painter
 * @param {SeaChart} chart
 * @param {BaseMap} base
 */
function drawIslands(painter, chart, { classes }) {
  const { line, land, sand, ink } = inksOf(painter, chart);
  const { scale } = painter.viewport.camera;
  const shown = inView(painter, chart);
  const around = (/** @type {(k: number) => number} */ radius, among = shown) => painter.discs(among.map((k) => chart.centres[k]), among.map(radius));
  const near = scale > 14;
  if (near) RIPPLES.forEach((far, n) => around((k) => chart.radii[k] + far).stroke(line, 0.7, [], 0.5 - 0.15 * n));
  around((k) => chart.radii[k]).fill(land);
  if (near) around((k) => 0.955 * chart.radii[k]).stroke(sand, 0.09 * scale, [], 0.42);
  for (const [colour, own] of Map.groupBy(shown, (k) => classes[k].colour)) {
    around((k) => chart.radii[k], own).fill(colour, near ? 0.03 : 0.13);
    if (near) for (const ring of chart.rings) around((k) => ring[k], own).fill(colour, 0.04);
  }
  if (near) for (const ring of chart.rings) around((k) => ring[k]).stroke(ink, 0.7, [], 0.3);
  around((k) => chart.radii[k]).stroke(ink, clamp(scale / 45, 0.5, 1.6), [], 0.85);
}

/**
 * All that lies under the images.
 * @param {Painter} painter
 * @param {SeaChart} chart
 * @param {BaseMap} base
 */
export function drawChart(painter, chart, base) {
  const { deep, shallow, line, land, ink } = inksOf(painter, chart);
  if (chart.cells.length) {
    const shown = inView(painter, chart);
    const outline = (/** @type {number} */ k) => [...chart.cells[k], chart.cells[k][0]];
    painter.lines(...shown.map(outline)).fill(land);
    for (const [colour, own] of Map.groupBy(shown, (k) => base.classes[k].colour)) painter.lines(...own.map(outline)).fill(colour, 0.17);
    painter.lines(...shown.map(outline)).stroke(ink, clamp(painter.viewport.camera.scale / 50, 0.4, 1.2), [], 0.6);
    return;
  }
  painter.ground(deep);
  chart.shallows.forEach((loops, n) => painter.loops(loops).fill(shallow, 0.075 + 0.012 * n, "evenodd").stroke(line, 0.7, n ? [] : [1, 3], n ? 0.26 : 0.5));
  drawRose(painter, chart, base.home);
  drawIslands(painter, chart, base);
}

/**
 * Each contour's confidence, once there is room for it.
 * @param {Painter} painter
 * @param {SeaChart} chart
 * @param {number[]} shown
 */
function drawLevels(painter, chart, shown) {
  const { land, ink } = inksOf(painter, chart);
  for (const k of painter.viewport.camera.scale > 125 ? shown : []) {
    chart.levels.forEach((level, n) => {
      const [x, y] = painter.viewport.toScreen([chart.centres[k][0], chart.centres[k][1] - chart.rings[n][k]]);
      painter.text(`${level}`, x, y, { size: 12, weight: "italic 700", font: SERIF, colour: ink, halo: land, haloWidth: 6 });
    });
  }
}

/**
 * Names, with their counts where there is room. Where islands are small, only some are named, on open lettering.
 * @param {Painter} painter
 * @param {SeaChart} chart
 * @param {BaseMap} base
 * @param {number | undefined} sought a class that is named before all others
 */
export function drawNames(painter, chart, { classes, test_set }, sought) {
  const { viewport, theme } = painter;
  const { scale } = viewport.camera;
  const { deep, land, ink } = inksOf(painter, chart);
  const [shown, sea] = [inView(painter, chart), !chart.cells.length];
  const size = clamp(7.5 + scale / 5.5, 11, 21);
  const style = { size, weight: 700, font: SERIF, colour: ink, halo: sea ? deep : land, align: "left" };
  const small = { ...style, size: Math.max(10, 0.68 * size), weight: "italic 400", alpha: 0.85 };
  const apart = scale < 14 ? 26 : 0;
  drawLevels(painter, chart, shown);
  if (sought !== undefined) painter.circle(chart.centres[sought], chart.radii[sought] + 0.09).stroke(theme.accent, 3);
  for (const k of shown.sort((a, b) => +(b === sought) - +(a === sought))) {
    const whole = [...classes[k].name];
    const name = whole.length > LONGEST_NAME ? `${whole.slice(0, LONGEST_NAME - 1).join("")}…` : classes[k].name;
    const count = scale > 38 && test_set.places.length ? `\u2005(${chart.counts[k].toLocaleString("en")})` : "";
    const [wide, half] = [painter.measure(name, style), (painter.measure(name, style) + painter.measure(count, small)) / 2];
    const [column, row] = viewport.toScreen(chart.centres[k]);
    if (column < 0 || column > viewport.width) continue;
    const x = clamp(column, half + 10, viewport.width - half - 10);
    const rise = sea ? chart.radii[k] * scale + 0.62 * size + 1 : 0;
    const y = [row - rise, row + rise].find((at) => painter.isFree(x, at, half + 2 + apart, 0.95 * size + apart));
    if (y === undefined) continue;
    painter.taken.push({ x, y, half, text: classes[k].name });
    painter.text(name, x - half, y, style);
    if (count) painter.text(count, x - half + wide, y + 1, small);
  }
}

/**
 * The chequered border of a chart. Its bars move with the map.
 * @param {Painter} painter
 * @param {SeaChart} chart
 */
export function drawBorder(painter, chart) {
  const { viewport, context } = painter;
  const { width, height, camera } = viewport;
  const { ink, deep } = inksOf(painter, chart);
  const frame = (/** @type {number} */ inset) => {
    context.beginPath();
    context.rect(inset, inset, width - 2 * inset, height - 2 * inset);
    return painter;
  };
  frame(2.5).stroke(deep, 5);
  const bar = camera.scale * 2 ** Math.round(Math.log2(45 / camera.scale));
  const [left, top] = viewport.toScreen([0, 0]).map((at) => (at % (2 * bar)) - 2 * bar);
  context.beginPath();
  for (let x = left; x < width; x += 2 * bar) for (const y of [1.5, height - 3.5]) context.rect(x, y, bar, 2);
  for (let y = top; y < height; y += 2 * bar) for (const x of [1.5, width - 3.5]) context.rect(x, y, 2, bar);
  painter.fill(ink, 0.6);
  frame(5).stroke(ink, 0.7, [], 0.6);
  frame(0.4).stroke(ink, 0.8, [], 0.6);
}

/**
 * The way from one step of an attack to the next. It goes round any island on which neither step lies.
 * @param {SeaChart | null | undefined} chart
 * @param {number[]} from
 * @param {number[]} to
 * @returns {number[][]}
 */
export function course(chart, from, to) {
  if (!chart || chart.cells.length || Math.hypot(to[0] - from[0], to[1] - from[1]) < 0.3) return [from, to];
  const far = (/** @type {number[]} */ [x, y], /** @type {number} */ k) => Math.hypot(x - chart.centres[k][0], y - chart.centres[k][1]);
  const length = Math.hypot(to[0] - from[0], to[1] - from[1]);
  const others = [...chart.radii.keys()].filter((k) => far(from, k) < length + 2 && Math.min(far(from, k), far(to, k)) > chart.radii[k]);
  let way = [from, to];
  for (let round = 0; round < 4; round++) {
    way = way.flatMap((at, n) => {
      if (!n) return [at];
      const middle = at.map((value, axis) => (value + way[n - 1][axis]) / 2);
      const berth = (/** @type {number} */ k) => Math.min(chart.radii[k] + 0.14, (far(at, k) + far(way[n - 1], k)) / 2);
      const k = others.find((each) => far(middle, each) < berth(each));
      if (k === undefined) return [middle, at];
      return [chart.centres[k].map((centre, axis) => centre + ((middle[axis] - centre) * berth(k)) / (far(middle, k) || 1)), at];
    });
  }
  return way;
}

/**
 * The part of a course that has been covered.
 * @param {number[][]} way
 * @param {number} share from 0 to 1
 */
export function covered(way, share) {
  const legs = share * (way.length - 1);
  const [from, to] = [way[Math.floor(legs)], way[Math.ceil(legs)]];
  return [...way.slice(0, Math.floor(legs) + 1), from.map((value, axis) => value + (to[axis] - value) * (legs % 1))];
}
