// One model's side of the player: its map, and a panel for one image or for a crowd.

const OUTCOMES = ["held", "rejected", "fooled", "wrong"];
const OUTCOME_TITLES = ["Held", "Rejected", "Fooled", "Wrong from the start"];

// Curves against the step, with a cursor. Each series has values from 0 to `top`.
class StepChart {
  constructor(title, series, top, { rule, events = [] } = {}) {
    this.node = el("div", { class: "gv-chart" });
    this.at = 0;
    const draw = () => this.node.clientWidth && this.draw(title, series, top, rule, events);
    new ResizeObserver(draw).observe(this.node);
  }

  draw(title, series, top, rule, events) {
    const { clientWidth: width, clientHeight: height } = this.node;
    const last = series[0].values.length - 1;
    const x = (this.x = (step) => 32 + (step / last) * (width - 42));
    const y = (value) => height - 32 - (value / top) * (height - 68);
    const text = (words, px, py, anchor, more = {}) => svg("text", { x: px, y: py, "text-anchor": anchor, ...more }, words);
    const across = (value, kind) => svg("path", { d: `M${x(0)} ${y(value)}H${x(last)}`, class: kind });
    const parts = [text(title, 0, 12, "start", { class: "gv-title" }), text("step", x(last / 2), height - 2, "middle")];
    for (const value of ticks(0, top, 3)) parts.push(across(value, "gv-grid"), text(value, 26, y(value) + 4, "end"));
    for (const step of ticks(0, last, 5).filter(Number.isInteger)) parts.push(text(step, x(step), height - 16, "middle"));
    if (rule) parts.push(across(rule, "gv-rule"), text("τ", 26, y(rule) + 2, "end"));
    for (const { step, glyph } of events) {
      parts.push(svg("path", { d: `M${x(step)} ${y(0)}V${y(top)}`, class: "gv-rule" }), text(glyph, x(step), y(top) - 4, "middle"));
    }
    const names = [];
    for (const { name, colour, values } of series.toSorted((a, b) => Math.max(...b.values) - Math.max(...a.values))) {
      const peak = values.lastIndexOf(Math.max(...values));
      parts.push(svg("polyline", { points: values.map((value, step) => `${x(step)},${y(value)}`).join(" "), stroke: colour }));
      const left = peak < last / 2;
      const [px, py, half] = [x(peak) + (left ? 3 : -3), y(values[peak]) - 5, 3.4 * name.length];
      const middle = px + (left ? half : -half);
      const clear = names.every((other) => Math.abs(other.middle - middle) > other.half + half || Math.abs(other.py - py) > 11);
      if (values[peak] <= 0.08 * top || !clear) continue;
      names.push({ middle, half, py });
      parts.push(text(name, px, py, left ? "start" : "end", { class: "gv-name" }));
    }
    this.cursor = svg("path", { d: `M0 ${y(0)}V${y(top)}`, class: "gv-cursor" });
    this.node.replaceChildren(svg("svg", { width, height, role: "img", "aria-label": title }, ...parts, this.cursor));
    this.seek(this.at);
  }

  seek(at) {
    this.at = at;
    this.cursor?.setAttribute("transform", `translate(${this.x(at)})`);
  }
}

function badge(colour, words) {
  return el("span", { class: "gv-badge", style: `--tint:${colour}` }, words);
}

class ImagePanel {
  constructor(data, colours) {
    Object.assign(this, { data, colours });
    this.status = el("div", { class: "gv-status", role: "status" });
    this.pictures = ["attacked image", "change"].map((alt) => el("img", { class: "gv-crisp", alt }));
    this.size = el("span");
    this.download = el("a", { title: "Saved as it was judged: upload it again and the verdict is the same." }, "Save PNG");
    const figure = (picture, ...caption) => el("figure", { class: "gv-figure" }, picture, el("figcaption", {}, ...caption));
    const series = data.curves.map(({ owner, values }) => ({ ...data.classes[owner], values }));
    const highest = Math.max(data.tau ?? 0, ...series.flatMap(({ values }) => values));
    const top = highest > 0.3 ? 1 : 1.15 * highest; // with many classes, every confidence can be small
    this.chart = new StepChart(series.length < data.classes.length ? "Confidence in the leading classes" : "Confidence in each class", series, top, { rule: data.tau, events: data.events });
    const pictures = el(
      "div",
      { class: "gv-pictures" },
      figure(this.pictures[0], "Network input", el("br"), this.download),
      figure(this.pictures[1], `The change, ×${data.magnification}`, el("br"), this.size),
    );
    const keys = [...data.events.map(({ glyph, label }) => `${glyph} ${label}`), ...(data.tau ? ["τ is the shore"] : [])];
    const events = el("div", { class: "gv-legend" }, ...keys.map((words) => el("span", {}, words)));
    this.nodes = [this.status, pictures, el("div", { class: "gv-curves" }, this.chart.node, events)];
  }

  show(step) {
    const { data } = this;
    const { image, change, size, top, confidence, verdict } = data.frames[step];
    const outcome = data.outcomes[step][0];
    this.status.replaceChildren(
      badge(this.colours[OUTCOMES[outcome]], verdict),
      el("span", {}, OUTCOMES[outcome] === "rejected" ? "nearest " : "read as ", el("b", {}, chip(top, data.classes[top])), `, confidence ${confidence}`),
    );
    [this.pictures[0].src, this.pictures[1].src] = [image, change];
    this.size.textContent = size;
    Object.assign(this.download, { href: image, download: `attacked-step-${step}.png` });
  }

  paint(painter, time, places) {
    const { data } = this;
    const { ink, paper } = painter.theme;
    const path = data.places.map((frame) => frame[0]);
    const walked = [...path.slice(0, Math.floor(time) + 1), places[0]];
    painter.lines(path).stroke(ink, 1, [2, 4], 0.4);
    painter.lines(walked).stroke(paper, 5, [], 0.7);
    painter.stroke(ink, 2);
    painter.markers(walked, 0, 2).fill(ink);
    painter.markers([path[0]], 0, 4).stroke(ink, 3);
    painter.fill(paper);
    const passed = data.events.filter(({ step }) => step <= time);
    for (const { step, glyph } of passed) painter.pin(path[step], this.colours[glyph === "◆" ? "fooled" : "rejected"], glyph === "◆" ? 3 : 1, 3.5);
    const step = Math.round(time);
    const { top } = data.frames[step];
    painter.pin(places[0], OUTCOMES[data.outcomes[step][0]] === "rejected" ? paper : data.classes[top].colour);
    for (const { step, label } of passed) painter.tag(label, path[step], 19);
  }
}

class CrowdPanel {
  constructor(data, colours) {
    Object.assign(this, { data, colours });
    this.status = el("div", { class: "gv-counts", role: "status" });
    const series = OUTCOMES.slice(0, 3).map((name) => ({ name, colour: colours[name], values: data.counts.map((row) => row[name]) }));
    this.chart = new StepChart("Images", series, data.outcomes[0].length);
    this.nodes = [this.status, el("div", { class: "gv-curves" }, this.chart.node)];
  }

  show(step) {
    const count = (name, n) =>
      el("div", { "data-outcome": name }, el("b", {}, this.data.counts[step][name]), chip(n, { name: OUTCOME_TITLES[n], colour: this.colours[name] }));
    this.status.replaceChildren(...OUTCOMES.map(count));
  }

  paint(painter, time, places) {
    const { data } = this;
    const outcomes = data.outcomes[Math.round(time)];
    const tails = data.places.slice(Math.max(0, Math.floor(time) - 2), Math.floor(time) + 1);
    painter.lines(...places.map((at, n) => [...tails.map((frame) => frame[n]), at])).stroke(painter.theme.ink, 1, [], 0.18);
    OUTCOMES.forEach((name, outcome) => {
      painter.markers(places.filter((_, n) => outcomes[n] === outcome), outcome, 3.2).stroke(painter.theme.paper, 1.5);
      painter.fill(this.colours[name]);
    });
  }
}

class Lane {
  constructor(root) {
    this.title = el("h3");
    this.side = el("div", { class: "gv-side" });
    this.node = el("section", { class: "gv-lane" }, this.title);
    this.map = new IslandMap(this.node);
    this.map.animate = (painter) => this.panel.paint(painter, this.time, this.places);
    this.node.append(this.side);
    root.append(this.node);
  }

  update(data, colours) {
    this.data = data;
    this.step = null;
    this.title.textContent = data.title;
    this.panel = new (data.frames ? ImagePanel : CrowdPanel)(data, colours);
    this.side.replaceChildren(...this.panel.nodes);
    this.map.update(data.map);
  }

  // Places glide between steps. Every number shown belongs to the nearest whole step.
  seek(time) {
    const [from, to] = [Math.floor(time), Math.ceil(time)].map((step) => this.data.places[step]);
    this.time = time;
    this.places = from.map(([x, y], n) => [x + (to[n][0] - x) * (time % 1), y + (to[n][1] - y) * (time % 1)]);
    if (this.step !== Math.round(time)) this.panel.show((this.step = Math.round(time)));
    this.panel.chart.seek(time);
    this.map.drawOverlay();
    this.node.dataset.place = this.places[0].join(",");
  }
}
