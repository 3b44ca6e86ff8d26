// The map: a base canvas that is redrawn only on zoom or pan, and an overlay canvas for whatever moves.

import { button, contextOf, el, icon } from "./dom.js";
import { listen, ZOOM_STEP } from "./gestures.js";
import { DRAFT_POINTS, drawBase, drawOverlay } from "./layers.js";
import { legendEntries } from "./legend.js";
import { loadBaseMap, loadSprites } from "./loading.js";
import { Painter } from "./painter.js";
import { Popup } from "./popup.js";
import { Viewport } from "./viewport.js";

/** @import { Box } from "./painter.js" */
/** @import { BaseMap, MapData, MapPanelData, OpenEvent, SelectEvent } from "./payloads.js" */
/** @import { Hit } from "./popup.js" */
/** @import { Camera } from "./viewport.js" */

const HOVER_PIXELS = 9;
const RETRY_MILLISECONDS = 1500;
const RESET_ICON = "M1 1h5v2H3v3H1zM15 1v5h-2V3h-3V1zM1 15v-5h2v3h3v2zM15 15h-5v-2h3v-3h2z";
const LASSO_ICON = "M8 1C4 1 1 3.2 1 6c0 1.5.9 2.8 2.2 3.7L2 15h1.7l1-4.6c1 .4 2.1.6 3.3.6 4 0 7-2.2 7-5s-3-5-7-5zm0 1.6c3.1 0 5.4 1.6 5.4 3.4S11.1 9.4 8 9.4 2.6 7.8 2.6 6 4.9 2.6 8 2.6z";
const DESCRIPTION = "Map of feature space. Drag to pan; click it and scroll, or press + and −, to zoom.";

/** @type {Map<string, Camera>} Where the user has moved each map. It outlives the page, so that Back finds it as it was. */
const cameras = new Map();

export class IslandMap {
  baseCanvas = el("canvas");
  overlayCanvas = el("canvas");
  axes = [el("div", { class: "gv-axis-x" }), el("div", { class: "gv-axis-y" })];
  legend = el("div", { class: "gv-legend" });
  problem = el("p", { class: "gv-unloaded", role: "status", hidden: "" }, "The map could not be fetched. Trying again…");
  lassoButton = button("Select points: drag round them", () => this.armLasso(this.lassoButton.ariaPressed !== "true"), icon(LASSO_ICON));
  /** @type {MapData | null} */
  data = null;
  /** @type {{ url: string, base: BaseMap, fieldImage: HTMLImageElement | null } | null} */
  loaded = null;
  /** @type {Viewport | null} Null until `loaded` has been drawn. */
  viewport = null;
  /** @type {Box[]} */
  baseLabels = [];
  /** @type {Box[]} */
  overlayLabels = [];
  /** @type {number[][]} The line that is being dragged round some points, in pixels. */
  lasso = [];
  /** @type {((painter: Painter) => void) | undefined} Draws on top of the overlay. */
  animate;
  timers = { retry: 0, finish: 0, frame: 0 };

  /**
   * @param {HTMLElement} parent
   * @param {string} key tells this map from the others on its page
   * @param {(event: OpenEvent | SelectEvent) => void} [send] absent where points cannot be opened
   */
  constructor(parent, key, send) {
    this.key = `${location.pathname} ${key}`;
    this.send = send;
    this.popup = new Popup(send);
    this.lassoButton.hidden = true;
    this.armLasso(false);
    const tools = el(
      "div",
      { class: "gv-tools" },
      button("Zoom in", () => this.zoom(ZOOM_STEP), "+"),
      button("Zoom out", () => this.zoom(1 / ZOOM_STEP), "−"),
      button("Reset the view", () => this.reset(), icon(RESET_ICON)),
      this.lassoButton,
    );
    this.sea = el("div", { class: "gv-sea", tabindex: 0, role: "group", "aria-label": DESCRIPTION });
    this.sea.append(this.baseCanvas, this.overlayCanvas, this.problem, tools, this.popup.node);
    this.node = parent.appendChild(el("div", { class: "gv-map" }, this.axes[1], this.sea, this.axes[0], this.legend));
    this.sea.ontransitionend = (event) => event.target === this.sea && this.redraw(); // the theme has changed
    new ResizeObserver(() => this.redraw()).observe(this.sea);
    listen(this);
  }

  get cameraKey() {
    return `${this.key} ${this.loaded?.url}`;
  }

  /** @param {MapData} data */
  async update(data) {
    this.data = data;
    clearTimeout(this.timers.retry);
    if (this.loaded?.url !== data.base_url) {
      const fetched = await loadBaseMap(data.base_url);
      if (this.data !== data) return; // a newer update has taken over
      this.problem.hidden = fetched !== null;
      if (!fetched) {
        this.timers.retry = setTimeout(() => this.node.isConnected && this.update(data), RETRY_MILLISECONDS);
        return;
      }
      this.loaded = { url: data.base_url, ...fetched };
      this.viewport = null;
      this.popup.hide();
    }
    const { base } = this.loaded;
    this.problem.hidden = true;
    this.axes.forEach((axis, n) => (axis.textContent = (base.axes ?? ["approximate layout: no scale", ""])[n]));
    this.legend.replaceChildren(...legendEntries(base, data.overlay));
    // Fetched now, so that the first thumbnail is there at once.
    this.spritesLoaded = Promise.all(this.visibleSets().map(({ sprites }) => sprites && loadSprites(sprites.url)));
    this.redraw();
  }

  /** Each set that is drawn, with the indices of those of its images that are. */
  visibleSets() {
    if (!this.loaded || !this.data) return [];
    const { test_set, outlier_set } = this.loaded.base;
    const { overlay, test_sprites, outlier_sprites } = this.data;
    return [
      { set: test_set, sprites: test_sprites, indices: overlay.only ?? [...test_set.places.keys()] },
      { set: outlier_set, sprites: outlier_sprites, indices: overlay.show_outliers ? [...outlier_set.places.keys()] : [] },
    ];
  }

  reset() {
    cameras.delete(this.cameraKey);
    this.redraw();
  }

  /** @param {Camera} camera */
  move(camera) {
    cameras.set(this.cameraKey, camera);
    if (this.viewport) this.viewport.camera = camera;
    this.popup.hide();
    this.redraw();
  }

  /**
   * @param {number} factor
   * @param {number} [x] the pixel that stays put
   * @param {number} [y]
   */
  zoom(factor, x, y) {
    if (this.viewport) this.move(this.viewport.zoomed(factor, x, y));
  }

  /** A draft first, and all of a very large set once nothing moves. */
  redraw(draft = true) {
    const { timers } = this;
    clearTimeout(timers.finish);
    cancelAnimationFrame(timers.frame);
    const large = (this.loaded?.base.test_set.places.length ?? 0) > DRAFT_POINTS;
    if (draft && large) timers.finish = setTimeout(() => this.redraw(false), 300);
    timers.frame = requestAnimationFrame(() => this.draw(draft));
  }

  /** @param {boolean} draft */
  draw(draft) {
    const { loaded, data } = this;
    const { clientWidth: width, clientHeight: height } = this.sea;
    if (!loaded || loaded.url !== data?.base_url || !width) return;
    this.viewport = new Viewport(width, height, loaded.base, data.overlay.focus ?? [], cameras.get(this.cameraKey));
    const painter = new Painter(this.baseCanvas, this.viewport);
    drawBase(painter, loaded.base, loaded.fieldImage, data.overlay, draft);
    this.baseLabels = painter.taken;
    this.drawOverlay();
    this.node.dataset.zoom = this.viewport.zoom.toFixed(2);
  }

  drawOverlay() {
    const { viewport, data } = this;
    if (!viewport || !data || this.loaded?.url !== data.base_url) return;
    const painter = new Painter(this.overlayCanvas, viewport, this.baseLabels);
    const { ink, accent } = painter.theme;
    drawOverlay(painter, data.overlay);
    this.animate?.(painter);
    if (this.popup.place) painter.markers([this.popup.place], 0, 6).stroke(ink, 2);
    painter.lines(this.lasso.map(([x, y]) => viewport.toPlace(x, y))).fill(accent, 0.12).stroke(accent, 1.5);
    this.overlayLabels = painter.taken;
  }

  /**
   * The point under a pixel, if there is one.
   * @param {number} x
   * @param {number} y
   */
  nearest(x, y) {
    if (!this.viewport) return null;
    const [u, v] = this.viewport.toPlace(x, y);
    /** @type {Hit | null} */
    let best = null;
    let limit = (HOVER_PIXELS / this.viewport.camera.scale) ** 2;
    for (const { set, sprites, indices } of this.visibleSets()) {
      for (const index of indices) {
        const square = (set.places[index][0] - u) ** 2 + (set.places[index][1] - v) ** 2;
        if (square < limit) [best, limit] = [{ set, sprites, index }, square];
      }
    }
    return best;
  }

  /** @param {Hit | null} hit */
  showPopup(hit, pinned = false) {
    if (hit && this.loaded && this.viewport) this.popup.show(hit, pinned, this.loaded.base.classes, this.viewport);
    else this.popup.hide();
    this.drawOverlay();
  }

  /** @param {boolean} armed */
  armLasso(armed) {
    this.lassoButton.ariaPressed = `${armed}`;
    this.overlayCanvas.style.touchAction = armed ? "none" : "";
  }

  /**
   * Whether a drag that starts now selects, and does not pan.
   * @param {boolean} shiftKey
   */
  selects(shiftKey) {
    return !this.lassoButton.hidden && (shiftKey || this.lassoButton.ariaPressed === "true");
  }

  /**
   * @param {number[]} start the pixel at which the drag began
   * @param {number[]} pixel
   */
  extendLasso(start, pixel) {
    if (!this.lasso.length) this.lasso.push(start);
    this.lasso.push(pixel);
    this.showPopup(null);
  }

  closeLasso() {
    const { viewport } = this;
    const outline = new Path2D(`M${this.lasso.join("L")}Z`);
    this.lasso = [];
    this.drawOverlay();
    if (!viewport) return;
    const context = contextOf(el("canvas"));
    const [test, outliers] = this.visibleSets().map(({ set, indices }) =>
      indices.filter((index) => context.isPointInPath(outline, ...viewport.toScreen(set.places[index]))),
    );
    this.send?.({ kind: "select", test, outliers });
  }
}

/** A map on its own, outside the player. */
export class MapPanel {
  /**
   * @param {HTMLElement} root
   * @param {(event: OpenEvent | SelectEvent) => void} send
   * @param {string} key
   */
  constructor(root, send, key) {
    this.map = new IslandMap(root, key, send);
  }

  /** @param {MapPanelData} data */
  update({ map, height, selectable }) {
    this.map.node.style.height = height;
    this.map.lassoButton.hidden = !selectable;
    this.map.update(map);
  }
}
