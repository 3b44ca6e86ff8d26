// One model's side of the player: its map, and a panel for one image or for a crowd.

import { course, covered } from "./chart.js";
import { el } from "./dom.js";
import { IslandMap } from "./map.js";
import { CrowdPanel, ImagePanel } from "./panels.js";

/** @import { PlayerData, Recording } from "./payloads.js" */

export class Playback {
  title = el("h3");
  side = el("div", { class: "gv-side" });
  node = el("section", { class: "gv-playback" }, this.title);
  /** @type {number[][][]} */
  places = [];
  /** @type {ImagePanel | CrowdPanel | undefined} */
  panel;
  step = -1;

  /**
   * @param {HTMLElement} parent
   * @param {string} key
   */
  constructor(parent, key) {
    this.map = new IslandMap(this.node, key);
    this.node.append(this.side);
    parent.append(this.node);
  }

  /**
   * @param {Recording} recording
   * @param {PlayerData} player
   * @param {number} last the attack's last step, which may be yet to come
   */
  load(recording, player, last) {
    const { detail } = recording;
    this.places = recording.places;
    this.step = -1;
    this.title.textContent = recording.title;
    this.panel =
      detail.kind === "image" ? new ImagePanel(recording, detail, player, last) : new CrowdPanel(recording, detail, player, last);
    this.side.replaceChildren(...this.panel.nodes);
  }

  /**
   * Places glide between steps. Every number shown belongs to the nearest whole step.
   * @param {number} time
   */
  seek(time) {
    const { panel } = this;
    if (!panel) return;
    const [from, to] = [this.places[Math.floor(time)], this.places[Math.ceil(time)]];
    const chart = () => this.map.loaded?.base.chart;
    const moved = () => from.map((at, n) => covered(course(chart(), at, to[n]), time % 1));
    if (this.step !== Math.round(time)) panel.show((this.step = Math.round(time)));
    panel.chart.seek(time);
    this.map.animate = (painter) => panel.paint(painter, time, moved(), chart());
    this.map.drawOverlay();
    this.node.dataset.place = `${covered([from[0], to[0]], time % 1).at(-1)}`;
  }
}
