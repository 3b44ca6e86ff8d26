// Plays a recorded attack. It holds every frame that has been recorded, so playing and scrubbing never ask the server.

import { button, el, icon } from "./dom.js";
import { clamp } from "./numbers.js";
import { Playback } from "./playback.js";
import { listenToKeys } from "./player_keys.js";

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
/** @type {Player | undefined} The one on the page. */
let current;
/** @type {{ sent: number, data: PlayerData, node: HTMLElement } | undefined} */
let newest;

/** An unseen part that hands the player its data. The server sends a new one whenever the attack has grown. */
export class Feed {
  /** @param {HTMLElement} root */
  constructor(root) {
    this.node = root;
  }

  /** @param {{ sent: number, data: PlayerData }} message */
  update(message) {
    if (message.sent < (newest?.sent ?? 0)) return;
    newest = { ...message, node: this.node };
    if (current?.node.isConnected) current.show(message.data);
  }
}

export class Player {
  toggle = button("Play", () => this.play(!this.playing), "", "gv-button gv-primary");
  slider = el("input", { type: "range", min: 0, "aria-label": "Step" });
  counter = el("output");
  progress = el("progress");
  recording = el("label", { class: "gv-recording" }, "Attacking", this.progress);
  stage = el("div");
  /** @type {Playback[]} One for each model. */
  playbacks = [];
  id = "";
  /** Changes whenever the recordings do. */
  edition = "";
  stepName = "";
  last = 0;
  /** The last step that has been recorded. */
  ready = 0;
  /** The step to show. While it is beyond `ready`, each new step is shown as it comes. */
  wanted = 0;
  time = 0;
  playing = false;
  brisk = false;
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
      this.recording,
      this.counter,
    );
    this.node = root.appendChild(el("div", { class: "gv-player gv-empty", tabindex: -1 }, transport, this.stage));
    this.slider.oninput = () => this.jump(this.slider.valueAsNumber);
    listenToKeys(this.node, {
      ArrowLeft: () => this.step(-1),
      ArrowRight: () => this.step(1),
      Home: () => this.jump(0),
      End: () => this.jump(Infinity),
      " ": () => this.play(!this.playing),
    });
  }

  /** @param {{ id: string }} awaited the attack that the page now asks for; its feed may have been mounted first */
  update({ id }) {
    current = this;
    if (newest?.data.id === id && newest.node.isConnected) return this.show(newest.data);
    if (this.id === id) return;
    this.edition = "";
    this.node.classList.add("gv-waiting");
    this.recording.hidden = false;
    this.progress.removeAttribute("value");
  }

  /** @param {PlayerData} data */
  show(data) {
    const { recordings, expected_steps: expected } = data;
    for (const { node } of this.playbacks.splice(recordings.length)) node.remove();
    recordings.forEach(({ map }, n) => (this.playbacks[n] ??= new Playback(this.stage, `player ${n}`)).map.update(map));
    const edition = JSON.stringify([data.id, expected, recordings.map(({ map, places }) => [map.base_url, places.length])]);
    if (data.done && this.ready === 0) this.progress.value = data.done;
    if (this.edition === edition) return;
    this.edition = edition;
    this.stepName = data.step_name;
    this.ready = Math.min(...recordings.map(({ places }) => places.length - 1));
    this.last = Math.max(this.ready, expected ?? 0);
    this.slider.max = `${this.last}`;
    this.recording.hidden = expected === null;
    this.progress.value = this.ready / this.last || data.done;
    this.node.classList.remove("gv-empty", "gv-waiting");
    this.stage.classList.toggle("gv-race", recordings.length > 1);
    this.playbacks.forEach((playback, n) => playback.load(recordings[n], data, this.last));
    if (this.id === data.id) return this.seek(this.playing ? this.time : this.wanted);
    const opening = data.follow && expected !== null ? Infinity : 0;
    const step = bookmark.id === data.id ? bookmark.step : opening;
    this.id = data.id;
    this.jump(step);
    this.brisk = data.autoplay;
    if (data.autoplay && matchMedia("(prefers-reduced-motion)").matches) this.jump(Infinity);
    else if (data.autoplay) this.play(true);
  }

  /** @param {number} time */
  seek(time) {
    this.time = clamp(time, 0, this.ready);
    const step = Math.round(this.time);
    bookmark = { id: this.id, step };
    this.slider.valueAsNumber = step;
    this.counter.textContent = `${this.stepName} ${step} of ${this.last}`;
    for (const playback of this.playbacks) playback.seek(this.time);
  }

  /** @param {number} step */
  jump(step) {
    this.play(false);
    this.wanted = step;
    this.seek(step);
  }

  /** @param {number} by */
  step(by) {
    this.jump(Math.round(this.time) + by);
  }

  /** @param {boolean} playing */
  play(playing) {
    cancelAnimationFrame(this.frame);
    if (this.playing && !playing) this.seek((this.wanted = Math.round(this.time)));
    this.playing = playing;
    const label = playing ? "Pause" : "Play";
    this.toggle.replaceChildren(icon(playing ? ICONS.pause : ICONS.play), label);
    this.toggle.title = this.toggle.ariaLabel = label;
    if (!playing) return;
    if (this.time === this.last || this.wanted > this.ready) this.seek(0);
    const perSecond = this.last / clamp(this.last / 8, 1.2, this.brisk ? 2.5 : 8);
    let before = performance.now();
    const advance = () => {
      if (!this.node.isConnected) return;
      const now = performance.now();
      this.seek(this.time + ((now - before) / 1000) * perSecond);
      before = now;
      if (this.time < this.last) this.frame = requestAnimationFrame(advance);
      else this.play(false);
    };
    advance();
  }
}
