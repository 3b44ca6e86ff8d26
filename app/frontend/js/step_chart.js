// Curves against an attack's step, with a cursor.

import { el, svg, svgText } from "./dom.js";
import { ticks } from "./numbers.js";

/**
 * @typedef {{ name: string, colour: string, values: number[] }} Series
 *
 * @typedef {object} Chart
 * @property {string} title
 * @property {string} stepName
 * @property {number} last the step at which the axis ends; the series may not have reached it yet
 * @property {Series[]} series
 * @property {number} top the highest value on the axis, which starts at 0
 * @property {number | null} [tau] drawn as a level line
 * @property {{ step: number, glyph: string }[]} [milestones]
 *
 * @typedef {{ x: (step: number) => number, y: (value: number) => number, last: number }} Scales
 */

/**
 * @param {Chart} chart
 * @param {Scales} scales
 */
function axes({ title, stepName, top, tau, milestones = [] }, { x, y, last }) {
  /** @type {(value: number, className: string) => SVGElement} */
  const level = (value, className) => svg("path", { d: `M${x(0)} ${y(value)}H${x(last)}`, class: className });
  const parts = [svgText(title, 0, 12, "start", "gv-title"), svgText(stepName.toLowerCase(), x(last / 2), y(0) + 30, "middle")];
  for (const value of ticks(0, top, 3)) parts.push(level(value, "gv-grid"), svgText(value, 26, y(value) + 4, "end"));
  for (const step of ticks(0, last, 5).filter(Number.isInteger)) parts.push(svgText(step, x(step), y(0) + 16, "middle"));
  if (tau) parts.push(level(tau, "gv-rule"), svgText("τ", 26, y(tau) + 2, "end"));
  for (const { step, glyph } of milestones) {
    parts.push(svg("path", { d: `M${x(step)} ${y(0)}V${y(top)}`, class: "gv-rule" }), svgText(glyph, x(step), y(top) - 4, "middle"));
  }
  return parts;
}

/**
 * Each curve is named at its peak, where there is room.
 * @param {Chart} chart
 * @param {Scales} scales
 */
function curves({ series, top }, { x, y, last }) {
  const parts = [];
  /** @type {{ middle: number, half: number, row: number }[]} */
  const named = [];
  for (const { name, colour, values } of series.toSorted((a, b) => Math.max(...b.values) - Math.max(...a.values))) {
    parts.push(svg("polyline", { points: values.map((value, step) => `${x(step)},${y(value)}`).join(" "), stroke: colour }));
    const peak = values.lastIndexOf(Math.max(...values));
    const side = peak < last / 2 ? 1 : -1;
    const [column, row, half] = [x(peak) + 3 * side, y(values[peak]) - 5, 3.4 * name.length];
    const middle = column + half * side;
    const clear = named.every((other) => Math.abs(other.middle - middle) > other.half + half || Math.abs(other.row - row) > 11);
    if (values[peak] <= 0.08 * top || !clear) continue;
    named.push({ middle, half, row });
    parts.push(svgText(name, column, row, side > 0 ? "start" : "end", "gv-name"));
  }
  return parts;
}

export class StepChart {
  node = el("div", { class: "gv-chart" });
  cursor = svg("path", { class: "gv-cursor" });
  time = 0;

  /** @param {Chart} chart */
  constructor(chart) {
    new ResizeObserver(() => this.node.clientWidth && this.draw(chart)).observe(this.node);
  }

  /** @param {Chart} chart */
  draw(chart) {
    const { clientWidth: width, clientHeight: height } = this.node;
    const { last } = chart;
    /** @type {Scales} */
    const scales = { x: (step) => 32 + (step / last) * (width - 42), y: (value) => height - 32 - (value / chart.top) * (height - 68), last };
    this.scales = scales;
    this.cursor.setAttribute("d", `M0 ${scales.y(0)}V${scales.y(chart.top)}`);
    const attributes = { width, height, role: "img", "aria-label": chart.title };
    this.node.replaceChildren(svg("svg", attributes, ...axes(chart, scales), ...curves(chart, scales), this.cursor));
    this.seek(this.time);
  }

  /** @param {number} time */
  seek(time) {
    this.time = time;
    if (this.scales) this.cursor.setAttribute("transform", `translate(${this.scales.x(time)})`);
  }
}
