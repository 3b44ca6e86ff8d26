// Two overlaid histograms with a threshold. A click selects one bar, and a drag several.

import { el, svg, svgText } from "./dom.js";
import { clamp, ticks } from "./numbers.js";

/** @import { BinRange, HistogramData, HistogramEvent } from "./payloads.js" */
/** @typedef {{ x: (value: number) => number, y: (share: number) => number, top: number }} Scales */

const MARGIN = { left: 58, right: 12, top: 18, bottom: 40 };
const DESCRIPTION = "Histogram. Click or drag over bars to select them, or press ← and →. Escape lets go.";

/** @param {number[]} counts */
function shares(counts) {
  const total = counts.reduce((sum, count) => sum + count, 0);
  return counts.map((count) => count / Math.max(total, 1));
}

/**
 * @param {HistogramData} data
 * @param {Scales} scales
 */
function axes({ edges, axis }, { x, y, top }) {
  const [low, high] = [edges[0], edges[edges.length - 1]];
  const side = svgText("share of the set", -y(top / 2), 11, "middle");
  side.setAttribute("transform", "rotate(-90)");
  const parts = [side, svgText(axis, x((low + high) / 2), y(0) + 35, "middle")];
  for (const share of ticks(0, top, 5)) {
    parts.push(svg("path", { d: `M${x(low)} ${y(share)}H${x(high)}`, class: "gv-grid" }));
    parts.push(svgText(`${+(100 * share).toFixed(1)}%`, x(low) - 7, y(share) + 4, "end"));
  }
  for (const value of ticks(low, high, 8)) parts.push(svgText(value, x(value), y(0) + 17, "middle"));
  return parts;
}

/**
 * @param {HistogramData} data
 * @param {Scales} scales
 */
function thresholdLine({ edges, threshold }, { x, y, top }) {
  const [low, high] = [edges[0], edges[edges.length - 1]];
  const column = x(clamp(threshold, low, high));
  const anchor = threshold > low + 0.92 * (high - low) ? "end" : "middle";
  return [svg("path", { d: `M${column} ${y(0)}V${y(top)}`, class: "gv-threshold" }), svgText("threshold", column, y(top) - 5, anchor)];
}

/**
 * One bin: a column that can be clicked at any height, and a bar for each set. The second set's is hatched.
 * @param {HistogramData} data
 * @param {Scales} scales
 * @param {number} bin
 */
function bars({ edges, series }, { x, y, top }, bin) {
  const [left, width] = [x(edges[bin]), x(edges[bin + 1]) - x(edges[bin])];
  /** @type {(share: number, more: Record<string, string>) => SVGElement} */
  const bar = (share, more) => {
    const height = share && Math.max(y(0) - y(share), 1.5); // so that a single image shows
    return svg("rect", { x: left + 0.5, width: Math.max(width - 1, 1), y: y(0) - height, height, ...more });
  };
  const range = `${+edges[bin].toPrecision(3)} to ${+edges[bin + 1].toPrecision(3)}`;
  const title = [range, ...series.map(({ name, counts }) => `${name}: ${counts[bin].toLocaleString("en")}`)].join("\n");
  const parts = series.flatMap(({ colour, counts }, n) =>
    [colour, ...(n ? ["url(#gv-hatch)"] : [])].map((fill) => bar(shares(counts)[bin], { fill, class: "gv-bar" })),
  );
  const column = svg("rect", { x: left, width, y: y(top), height: y(0) - y(top), class: "gv-column" });
  return svg("g", { class: "gv-bin" }, svg("title", {}, title), column, ...parts);
}

const hatching = () =>
  svg(
    "pattern",
    { id: "gv-hatch", width: 5, height: 5, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" },
    svg("rect", { width: 1.3, height: 5, fill: "#fff" }),
  );

export class Histogram {
  legend = el("div", { class: "gv-legend" });
  node = el("div", { class: "gv-chart gv-histogram", tabindex: 0, role: "group", "aria-label": DESCRIPTION });
  /** @type {HistogramData | undefined} */
  data;
  /** @type {SVGElement[]} */
  bins = [];
  /** @type {BinRange | null} */
  selected = null;
  /** @type {number | null} The bin in which a drag began. */
  anchor = null;

  /**
   * @param {HTMLElement} root
   * @param {(event: HistogramEvent) => void} send
   */
  constructor(root, send) {
    this.send = send;
    root.append(this.legend, this.node);
    new ResizeObserver(() => this.draw()).observe(this.node);
    this.node.onpointerdown = (event) => {
      if (event.button !== 0) return;
      this.node.setPointerCapture(event.pointerId);
      this.anchor = this.binAt(event);
    };
    this.node.onpointermove = (event) => this.anchor === null || this.mark(this.dragged(event));
    this.node.onpointerup = (event) => this.anchor === null || this.release(this.dragged(event));
    this.node.onpointercancel = () => {
      this.anchor = null;
      this.mark(this.selected);
    };
    this.node.onkeydown = (event) => this.press(event);
  }

  /** @param {HistogramData} data */
  update(data) {
    this.data = data;
    this.selected = data.selected;
    const key = (/** @type {string} */ colour) => el("i", { class: "gv-swatch", style: `background-color:${colour}` });
    this.legend.replaceChildren(...data.series.map(({ name, colour }) => el("span", {}, key(colour), name)));
    this.draw();
  }

  draw() {
    const { data } = this;
    const { clientWidth: width, clientHeight: height } = this.node;
    if (!data || !width) return;
    const [low, high] = [data.edges[0], data.edges[data.edges.length - 1]];
    const top = 1.04 * Math.max(0.01, ...data.series.flatMap(({ counts }) => shares(counts)));
    /** @type {Scales} */
    const scales = {
      x: (value) => MARGIN.left + ((value - low) / (high - low)) * (width - MARGIN.left - MARGIN.right),
      y: (share) => height - MARGIN.bottom - (share / top) * (height - MARGIN.top - MARGIN.bottom),
      top,
    };
    this.bins = data.edges.slice(1).map((_, bin) => bars(data, scales, bin));
    this.node.replaceChildren(svg("svg", { width, height }, hatching(), ...axes(data, scales), ...this.bins, ...thresholdLine(data, scales)));
    this.mark(this.selected);
  }

  /** @param {PointerEvent} event */
  binAt({ clientX }) {
    const { left, width } = this.node.getBoundingClientRect();
    const share = (clientX - left - MARGIN.left) / (width - MARGIN.left - MARGIN.right);
    return clamp(Math.floor(share * this.bins.length), 0, this.bins.length - 1);
  }

  /** @param {PointerEvent} event */
  dragged(event) {
    const ends = [this.anchor ?? 0, this.binAt(event)];
    return { first: Math.min(...ends), last: Math.max(...ends) };
  }

  /** @param {BinRange} range */
  release(range) {
    const { selected } = this;
    const again = selected && range.first === range.last && selected.first <= range.first && range.last <= selected.last;
    this.anchor = null;
    this.select(again ? null : range);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (event.key === "Escape") this.select(null);
    if (!by || event.altKey || event.metaKey) return;
    event.preventDefault();
    const bin = clamp(this.selected ? this.selected[by > 0 ? "last" : "first"] + by : 0, 0, this.bins.length - 1);
    this.select({ first: bin, last: bin });
  }

  /** @param {BinRange | null} selected */
  select(selected) {
    this.mark((this.selected = selected));
    this.send({ selected });
  }

  /** @param {BinRange | null} range */
  mark(range) {
    this.node.classList.toggle("gv-selecting", range !== null);
    this.bins.forEach((bin, n) => bin.classList.toggle("gv-selected", range !== null && range.first <= n && n <= range.last));
  }
}
