// What the player shows beside a map, and draws on it: for one image, or for a crowd.

import { course } from "./chart.js";
import { chip, el } from "./dom.js";
import { glyphOf } from "./glyphs.js";
import { StepChart } from "./step_chart.js";

/** @import { Child } from "./dom.js" */
/** @import { Painter } from "./painter.js" */
/** @import { CrowdDetail, ImageDetail, PlayerData, Recording, SeaChart } from "./payloads.js" */

/** In the order of `Outcome` in gaussviz/attacks/outcomes.py. */
const OUTCOMES = /** @type {const} */ (["held", "rejected", "fooled", "wrong"]);
const OUTCOME_TITLES = ["Held", "Rejected", "Fooled", "Wrong from the start"];

/** @type {(picture: HTMLImageElement, ...caption: Child[]) => HTMLElement} */
const captioned = (picture, ...caption) => el("figure", { class: "gv-figure" }, picture, el("figcaption", {}, ...caption));

export class ImagePanel {
  status = el("div", { class: "gv-status", role: "status" });
  image = el("img", { class: "gv-crisp", alt: "attacked image" });
  change = el("img", { class: "gv-crisp", alt: "change" });
  size = el("span");
  download = el("a", { title: "Saved as it was judged: upload it on Inspect, and this model gives it the same verdict." }, "Save PNG");

  /**
   * @param {Recording} recording
   * @param {ImageDetail} detail
   * @param {PlayerData} player
   * @param {number} last
   */
  constructor(recording, detail, { colours, step_name }, last) {
    this.path = recording.places.map(([place]) => place);
    this.outcomes = recording.outcomes.map(([outcome]) => OUTCOMES[outcome]);
    this.model = recording.title;
    this.detail = detail;
    this.colours = colours;
    this.milestones = detail.milestones.map((each) => ({ ...each, shape: each.kind === "fooled" ? 3 : 1 }));
    const series = detail.curves.map(({ class_index, values }) => ({ ...detail.classes[class_index], values }));
    const highest = Math.max(detail.tau ?? 0, ...series.flatMap(({ values }) => values));
    this.chart = new StepChart({
      title: series.length < detail.classes.length ? "Confidence in the leading classes" : "Confidence in each class",
      stepName: step_name,
      last,
      series,
      top: highest > 0.3 ? 1 : 1.15 * highest, // with many classes, every confidence can be small
      tau: detail.tau,
      milestones: this.milestones.map(({ step, shape }) => ({ step, glyph: glyphOf(shape) })),
    });
    const pictures = el(
      "div",
      { class: "gv-pictures" },
      captioned(this.image, "Network input", el("br"), this.download),
      captioned(this.change, `The change, ×${detail.magnification}`, el("br"), this.size),
    );
    const keys = this.milestones.map(({ shape, label }) => `${glyphOf(shape)} ${label}`);
    if (detail.tau) keys.push("τ is the threshold");
    const legend = el("div", { class: "gv-legend" }, ...keys.map((text) => el("span", {}, text)));
    this.nodes = [this.status, pictures, el("div", { class: "gv-curves" }, this.chart.node, legend)];
  }

  /** @param {number} step */
  show(step) {
    const { image, change, size, predicted, confidence, verdict } = this.detail.frames[step];
    const outcome = this.outcomes[step];
    const answer = el("b", {}, chip(predicted, this.detail.classes[predicted]));
    this.status.replaceChildren(
      el("span", { class: "gv-badge", style: `--tint:${this.colours[outcome]}` }, verdict),
      el("span", {}, outcome === "rejected" ? "nearest " : "read as ", answer, `, confidence ${confidence}`),
    );
    this.image.src = this.download.href = image;
    this.download.download = `${this.model}-step-${step}.png`;
    this.change.src = change;
    this.size.textContent = size;
  }

  /**
   * @param {Painter} painter
   * @param {number} time
   * @param {number[][][]} moves the way that each image has come since the last whole step
   * @param {SeaChart | null | undefined} chart
   */
  paint(painter, time, [move], chart) {
    const { path, detail } = this;
    const { ink, paper } = painter.theme;
    const legs = path.slice(1).map((to, n) => course(chart, path[n], to));
    const place = move[move.length - 1];
    painter.lines(legs.flat()).stroke(ink, 1, [2, 4], 0.4);
    painter.lines([...legs.slice(0, Math.floor(time)).flat(), ...move]).stroke(paper, 5, [], 0.7).stroke(ink, 2);
    painter.markers(path.slice(0, Math.floor(time) + 1), 0, 2).fill(ink);
    painter.markers([path[0]], 0, 4).stroke(ink, 3).fill(paper);
    const passed = this.milestones.filter(({ step }, n) => step <= time && step !== this.milestones[n + 1]?.step);
    for (const { step, kind, shape } of passed) painter.pin(path[step], this.colours[kind], shape, 3.5);
    const now = Math.round(time);
    painter.pin(place, this.outcomes[now] === "rejected" ? paper : detail.classes[detail.frames[now].predicted].colour);
    for (const { step, label } of passed) painter.label(label, path[step], { rise: 19, backed: true });
  }
}

export class CrowdPanel {
  status = el("div", { class: "gv-counts", role: "status" });

  /**
   * @param {Recording} recording
   * @param {CrowdDetail} detail
   * @param {PlayerData} player
   * @param {number} last
   */
  constructor(recording, detail, { colours, step_name }, last) {
    this.recording = recording;
    this.detail = detail;
    this.colours = colours;
    const series = OUTCOMES.slice(0, 3).map((name, n) => ({ name, colour: colours[name], values: detail.counts.map((row) => row[n]) }));
    this.chart = new StepChart({ title: "Images", stepName: step_name, last, series, top: detail.faint.length });
    this.nodes = [this.status, el("div", { class: "gv-curves" }, this.chart.node)];
  }

  /** @param {number} step */
  show(step) {
    const counts = OUTCOMES.map((name, n) => {
      const title = chip(n, { name: OUTCOME_TITLES[n], colour: this.colours[name] });
      return el("div", { "data-outcome": name }, el("b", {}, `${this.detail.counts[step][n]}`), title);
    });
    this.status.replaceChildren(...counts);
  }

  /**
   * @param {Painter} painter
   * @param {number} time
   * @param {number[][][]} moves
   */
  paint(painter, time, moves) {
    const places = moves.map((move) => move[move.length - 1]);
    const { ink, paper } = painter.theme;
    const outcomes = this.recording.outcomes[Math.round(time)];
    const tails = this.recording.places.slice(Math.max(0, Math.floor(time) - 2), Math.floor(time) + 1);
    for (const faint of [true, false]) {
      const members = [...places.keys()].filter((n) => this.detail.faint[n] === faint);
      const alpha = faint ? 0.4 : 1;
      painter.lines(...members.map((n) => [...tails.map((frame) => frame[n]), ...moves[n]])).stroke(ink, 1, [], 0.18 * alpha);
      OUTCOMES.forEach((name, outcome) => {
        const own = members.filter((n) => outcomes[n] === outcome).map((n) => places[n]);
        painter.markers(own, outcome, faint ? 2.4 : 3.2).stroke(paper, 1.5, [], alpha).fill(this.colours[name], alpha);
      });
    }
  }
}
