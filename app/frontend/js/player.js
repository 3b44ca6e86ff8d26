// Plays a recorded attack. All frames arrive at once, so playing and scrubbing never wait for the server.

import { listenToArrowKeys } from "./arrow_keys.js";
import { button, el, icon } from "./dom.js";
import { clamp } from "./numbers.js";
import { Playback } from "./playback.js";

/** @import { PlayerData } from "./payloads.js" */

const ICONS = {
  start: "M2 2h2v12H2zM14 2v12L5 8z",
  back: "M11 2l1.4 1.4L7.8 8l4.6 4.6L11 14 5 8z",
  forward: "M5 2L3.6 3.4 8.2 8l-4.6 4.6L5 14l6-6z",
  play: "M4 2l10 6-10 6z",
  pause: "M3 2h4v12H3zM9 2h4v12H9z",
};

/** Where the last player stood. It outlives the page, so that Back finds the same step. */
let bookmark = { id: "", step: 0 };

export class Player {
  toggle = button("Play", () => this.play(!this.playing), "", "gv-button gv-primary");
  slider = el("input", { type: "range", min: 0, "aria-label": "Step" });
  counter = el("output");
  stage = el("div");
  /** @type {Playback[]} One for each model. */
  playbacks = [];
  id = "";
  stepName = "";
  last = 0;
  time = 0;
  playing = false;
  frame = 0;

  /** @param {HTMLElement} root */
  constructor(root) {
    const transport = el(
      "div",
      { class: "gv-transport" },
      this.toggle,
      button("Back to the start", () => this.jump(0), icon(ICONS.start)),
      button("Step back", () => this.step(-1), icon(ICONS.back)),
      button("Step forward", () => this.step(1), el("span", {}, "Step ", icon(ICONS.forward))),
      this.slider,
      this.counter,
    );
    this.node = root.appendChild(el("div", { class: "gv-player", tabindex: -1 }, transport, this.stage));
    this.node.onkeydown = (event) => this.press(event);
    this.slider.oninput = () => this.jump(this.slider.valueAsNumber);
    listenToArrowKeys(this.node, (by) => this.step(by));
  }

  /** @param {PlayerData} data */
  update(data) {
    const { recordings } = data;
    for (const { node } of this.playbacks.splice(recordings.length)) node.remove();
    recordings.forEach(({ map }, n) => (this.playbacks[n] ??= new Playback(this.stage, `player ${n}`)).map.update(map));
    if (this.id === data.id) return;
    const step = bookmark.id === data.id ? bookmark.step : 0;
    this.id = data.id;
    this.stepName = data.step_name;
    this.last = recordings[0].places.length - 1;
    this.slider.max = `${this.last}`;
    this.stage.classList.toggle("gv-race", recordings.length > 1);
    this.playbacks.forEach((playback, n) => playback.load(recordings[n], data));
    this.jump(step);
  }

  /** @param {number} time */
  seek(time) {
    this.time = clamp(time, 0, this.last);
    const step = Math.round(this.time);
    bookmark = { id: this.id, step };
    this.slider.valueAsNumber = step;
    this.counter.textContent = `${this.stepName} ${step} of ${this.last}`;
    for (const playback of this.playbacks) playback.seek(this.time);
  }

  /** @param {number} step */
  jump(step) {
    this.play(false);
    this.seek(step);
  }

  /** @param {number} by */
  step(by) {
    this.jump(Math.round(this.time) + by);
  }

  /** @param {boolean} playing */
  play(playing) {
    cancelAnimationFrame(this.frame);
    if (this.playing && !playing) this.seek(Math.round(this.time));
    this.playing = playing;
    const label = playing ? "Pause" : "Play";
    this.toggle.replaceChildren(icon(playing ? ICONS.pause : ICONS.play), label);
    this.toggle.title = this.toggle.ariaLabel = label;
    if (!playing) return;
    const from = this.time < this.last ? this.time : 0;
    const perSecond = this.last / clamp(this.last / 8, 1.2, 8);
    const began = performance.now();
    const advance = () => {
      if (!this.node.isConnected) return;
      this.seek(from + ((performance.now() - began) / 1000) * perSecond);
      if (this.time < this.last) this.frame = requestAnimationFrame(advance);
      else this.play(false);
    };
    advance();
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    if (event.key === "Home") this.jump(0);
    else if (event.key === "End") this.jump(this.last);
    else if (event.key === " " && !(event.target instanceof HTMLButtonElement)) this.play(!this.playing);
    else return;
    event.preventDefault();
  }
}
