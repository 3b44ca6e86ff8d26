// Pictures to pick one from.

import { button, el, figure, refill } from "./dom.js";

/** @import { TilesData } from "./payloads.js" */

export class Tiles {
  node = el("div", { class: "gv-tiles" });
  drawn = "";

  /**
   * @param {HTMLElement} root
   * @param {(position: number) => void} send
   */
  constructor(root, send) {
    this.send = send;
    root.append(this.node);
  }

  /** @param {TilesData} data */
  update({ pictures }) {
    const content = JSON.stringify(pictures);
    if (content === this.drawn) return; // replacing a button between a press and its release would lose the click
    this.drawn = content;
    this.node.classList.toggle("gv-captioned", pictures.some(({ caption }) => caption));
    refill(this.node, ...pictures.map((picture, n) => button(picture.title, () => this.send(n), figure(picture), "gv-plain")));
  }
}
