// The entry point. Streamlit calls it again whenever the data changes; each part outlives those calls.

import { Address, Reveal } from "./address.js";
import { el } from "./dom.js";
import { Histogram } from "./histogram.js";
import { MapPanel } from "./map.js";
import { Matrix } from "./matrix.js";
import { Pad } from "./pad.js";
import { Feed, Player } from "./player.js";
import { Table, Texts } from "./table.js";
import { Tiles } from "./tiles.js";

/**
 * @typedef {{ update(payload: unknown): void }} Part
 * @typedef {new (root: HTMLElement, send: (event: unknown) => void, key: string) => Part} PartClass
 * @typedef {HTMLElement & { mounted?: Part, sent?: number, send?: (event: unknown) => void }} Root
 *
 * @typedef {object} Component
 * @property {HTMLElement} parentElement
 * @property {{ entry: string, kind: string, key: string, sent: number, payload: unknown }} data
 * @property {(name: string, value: unknown) => void} setTriggerValue
 */

/** @type {Record<string, PartClass>} */
const PARTS = { address: Address, feed: Feed, histogram: Histogram, map: MapPanel, matrix: Matrix, pad: Pad, player: Player, reveal: Reveal, table: Table, texts: Texts, tiles: Tiles };

/** @param {Component} component */
export function mount({ parentElement, data, setTriggerValue }) {
  /** @type {Root} */
  const root = parentElement.querySelector("div.gv-root") ?? parentElement.appendChild(el("div", { class: "gv-root" }));
  if (data.sent < (root.sent ?? 0)) return; // calls that waited for the scripts to load can come in any order
  root.sent = data.sent;
  root.send = (event) => setTriggerValue("event", event);
  root.mounted ??= new PARTS[data.kind](root, (event) => root.send?.(event), data.key);
  root.mounted.update(data.payload);
}
