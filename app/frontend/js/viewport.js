// Which part of a map is on the screen. Both axes have one scale, so that islands are round and distances true.

import { clamp } from "./numbers.js";

/** @import { Geometry, Overlay } from "./payloads.js" */
/** @typedef {{ x: number, y: number, scale: number }} Camera The point in the middle, and pixels for each map unit. */

const MOST_ISLANDS_AT_A_GLANCE = 40;
const CLOSE_UP_MARGIN = 5; // island radii

export class Viewport {
  /**
   * @param {number} width in CSS pixels
   * @param {number} height
   * @param {Geometry} geometry
   * @param {Overlay} overlay
   * @param {Camera | undefined} camera where the user has moved it, if anywhere
   */
  constructor(width, height, { home, floor, chart }, { focus = [], close_up }, camera) {
    const near = close_up && focus.length && chart && chart.radii.length > MOST_ISLANDS_AT_A_GLANCE;
    let [left, right, bottom, top] = near ? [Infinity, -Infinity, Infinity, -Infinity] : home;
    const margin = near ? CLOSE_UP_MARGIN : (chart ? 0 : 0.04) * Math.max(right - left, top - bottom);
    for (const [x, y] of focus) {
      [left, right] = [Math.min(left, x - margin), Math.max(right, x + margin)];
      [bottom, top] = [Math.min(bottom, y - margin), Math.max(top, y + margin)];
    }
    const scaleRow = chart ? 0 : 14; // pixels at the bottom, for the numbers on an axis
    const scale = Math.min(width / (right - left), (height - scaleRow) / (top - bottom));
    const lowest = floor === null ? -Infinity : floor + (height / 2 - 30) / scale; // spare height goes above the floor
    this.width = width;
    this.height = height;
    this.homeScale = scale;
    this.smallestScale = Math.min(scale, width / (home[1] - home[0]), height / (home[3] - home[2])) / 3;
    this.largestScale = Math.max(60 * scale, chart ? 20000 : 0);
    this.camera = camera ?? { x: (left + right) / 2, y: Math.max((bottom + top) / 2 - scaleRow / 2 / scale, lowest), scale };
  }

  get zoom() {
    return this.camera.scale / this.homeScale;
  }

  /**
   * @param {number[]} place
   * @returns {[number, number]}
   */
  toScreen([x, y]) {
    const { camera } = this;
    return [this.width / 2 + (x - camera.x) * camera.scale, this.height / 2 - (y - camera.y) * camera.scale];
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  toPlace(x, y) {
    const { camera } = this;
    return [camera.x + (x - this.width / 2) / camera.scale, camera.y - (y - this.height / 2) / camera.scale];
  }

  /**
   * @param {number[]} place
   * @param {number} margin in pixels, beyond the edges
   */
  contains(place, margin = 0) {
    const { x, y, scale } = this.camera;
    return Math.abs(place[0] - x) * scale <= this.width / 2 + margin && Math.abs(place[1] - y) * scale <= this.height / 2 + margin;
  }

  /**
   * The camera after zooming about a pixel.
   * @param {number} factor
   * @returns {Camera}
   */
  zoomed(factor, x = this.width / 2, y = this.height / 2) {
    const scale = clamp(this.camera.scale * factor, this.smallestScale, this.largestScale);
    const [u, v] = this.toPlace(x, y);
    return { x: u - (x - this.width / 2) / scale, y: v + (y - this.height / 2) / scale, scale };
  }
}
