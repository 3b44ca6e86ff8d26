// The map: a base canvas that is redrawn only on zoom or pan, and an overlay canvas for whatever moves.

import { fragment, keepInFragment } from "./address.js";
import { button, contextOf, el, icon } from "./dom.js";
import { listen, ZOOM_STEP } from "./gestures.js";
import { MANY_CLASSES } from "./glyphs.js";
import { drawBase, drawOverlay, roomOfPins, roomOfWords } from "./layers.js";
import { drawLegend, legendEntries, legendRows } from "./legend.js";
import { loadBaseMap, loadSprites } from "./loading.js";
import { cleared, Painter, themeOf } from "./painter.js";
import { drawPoints } from "./points.js";
import { Popup } from "./popup.js";
import { download, SvgContext } from "./saving.js";
import { Viewport } from "./viewport.js";

/** @import { Box } from "./painter.js" */
/** @import { BaseMap } from "./loading.js" */
/** @import { Medallion, Shown } from "./points.js" */
/** @import { MapData, MapPanelData, OpenEvent, SelectEvent } from "./payloads.js" */
/** @import { Hit } from "./popup.js" */
/** @import { Camera } from "./viewport.js" */

const HOVER_PIXELS = 9;
const LIVE_DOTS = 3000; // with more in view, a moving map shifts its last picture of them
const REST_MILLISECONDS = 140;
const PRINT_RATIO = 3;
const RETRY_MILLISECONDS = 1500;
const RESET_ICON = "M1 1h5v2H3v3H1zM15 1v5h-2V3h-3V1zM1 15v-5h2v3h3v2zM15 15h-5v-2h3v-3h2z";
const LASSO_ICON = "M8 1C4 1 1 3.2 1 6c0 1.5.9 2.8 2.2 3.7L2 15h1.7l1-4.6c1 .4 2.1.6 3.3.6 4 0 7-2.2 7-5s-3-5-7-5zm0 1.6c3.1 0 5.4 1.6 5.4 3.4S11.1 9.4 8 9.4 2.6 7.8 2.6 6 4.9 2.6 8 2.6z";
const DESCRIPTION = "Map of feature space. Drag to pan; pinch, click it and scroll, or press + and −, to zoom.";

/** @type {Map<string, Camera>} Where the user has moved each map. It outlives the page, so that Back finds it as it was. */
const cameras = new Map();
/** @type {Map<string, string>} The place that each map last kept in view. */
const followed = new Map();

export class IslandMap {
  baseCanvas = el("canvas");
  overlayCanvas = el("canvas");
  axes = [el("div", { class: "gv-axis-x" }), el("div", { class: "gv-axis-y" })];
  legend = el("div", { class: "gv-legend" });
  problem = el("p", { class: "gv-unloaded", role: "status", hidden: "" }, "The map could not be fetched. Trying again…");
  lassoButton = button("Select points: drag round them", () => this.armLasso(this.lassoButton.ariaPressed !== "true"), icon(LASSO_ICON));
  names = el("datalist", { id: `gv-names-${Math.random()}` });
  search = el("input", { type: "search", class: "gv-search", placeholder: "Find a class", "aria-label": "Find a class", list: this.names.id, hidden: "" });
  /** @type {number | undefined} */
  sought;
  /** @type {Shown["sheet"][]} The pictures of each visible set, once they have come. */
  sheets = [];
  pointsCanvas = el("canvas");
  /** @type {{ viewport: Viewport, pictures: Medallion[], dots: number } | null} What that canvas holds. */
  points = null;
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
  timers = { retry: 0, finish: 0, frame: 0, link: 0 };

  /**
   * @param {HTMLElement} parent
   * @param {string} key tells this map from the others on its page
   * @param {(event: OpenEvent | SelectEvent) => void} [send] absent where points cannot be opened
   */
  constructor(parent, key, send) {
    this.key = `${location.pathname} ${key}`;
    this.name = key;
    this.linked = fragment().get(key);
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
    const savers = ["PNG", "SVG"].map((kind) => button(`Save the map as ${kind}`, () => this.save(kind), kind));
    this.search.oninput = () => this.find(this.search.value);
    this.sea = el("div", { class: "gv-sea", tabindex: 0, role: "group", "aria-label": DESCRIPTION });
    this.sea.append(this.baseCanvas, this.overlayCanvas, this.problem, tools, el("div", { class: "gv-savers" }, ...savers), this.search, this.names, this.popup.node);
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
      this.followLink();
      this.viewport = this.points = null;
      this.sheets = [];
      this.offerSearch(fetched.base);
      this.popup.hide();
    }
    const { base } = this.loaded;
    this.problem.hidden = true;
    this.node.classList.toggle("gv-charted", base.chart !== null);
    this.axes.forEach((axis, n) => (axis.textContent = (base.axes ?? [base.chart ? "" : "approximate layout: no scale", ""])[n]));
    this.legend.replaceChildren(...legendEntries(base, data.overlay));
    this.spritesLoaded = Promise.all(this.visibleSets().map(({ sprites }) => sprites && loadSprites(sprites.url)));
    this.redraw();
    const sheets = await this.spritesLoaded;
    if (this.data !== data || sheets.every((sheet, n) => (sheet ?? null) === (this.sheets[n] ?? null))) return;
    this.sheets = sheets;
    this.redraw();
  }

  /** The first map that is shown takes the camera that the address has. */
  followLink() {
    const [x, y, scale] = (this.linked ?? "").split("_").map(Number);
    if (scale > 0 && Number.isFinite(x + y + scale) && !cameras.has(this.cameraKey)) cameras.set(this.cameraKey, { x, y, scale });
    this.linked = null;
  }

  writeLink() {
    const camera = cameras.get(this.cameraKey);
    if (!this.node.isConnected || !this.key.startsWith(`${location.pathname} `)) return;
    keepInFragment(this.name, camera ? [camera.x, camera.y, camera.scale].map((value) => +value.toPrecision(6)).join("_") : null);
  }

  /** @param {BaseMap} base */
  offerSearch({ chart, classes }) {
    this.search.hidden = !chart || classes.length <= MANY_CLASSES;
    this.search.value = "";
    this.sought = undefined;
    this.names.replaceChildren(...classes.map(({ name }) => el("option", { value: name })));
  }

  /**
   * Goes to the class of this name or, failing that, to the first whose name starts with it or holds it.
   * @param {string} text
   */
  find(text) {
    const { viewport, loaded } = this;
    if (!viewport || !loaded?.base.chart) return;
    const [wanted, names] = [text.trim().toLowerCase(), loaded.base.classes.map(({ name }) => name.toLowerCase())];
    const matches = [names.indexOf(wanted), names.findIndex((name) => name.startsWith(wanted)), names.findIndex((name) => name.includes(wanted))];
    this.sought = wanted ? matches.find((k) => k >= 0) : undefined;
    this.search.ariaInvalid = `${wanted !== "" && this.sought === undefined}`;
    if (this.sought === undefined) return wanted ? this.redraw() : this.reset();
    const [x, y] = loaded.base.chart.centres[this.sought];
    this.move({ x, y, scale: Math.min(viewport.width, viewport.height) / 7.5 });
  }

  /** @returns {Shown[]} Each set that is drawn, with the indices of those of its images that are. */
  visibleSets() {
    if (!this.loaded || !this.data) return [];
    const { test_set, outlier_set } = this.loaded.base;
    const { overlay, test_sprites, outlier_sprites } = this.data;
    return [
      { set: test_set, sprites: test_sprites, sheet: this.sheets[0], indices: overlay.only ?? test_set.all },
      { set: outlier_set, sprites: outlier_sprites, sheet: this.sheets[1], indices: overlay.show_outliers ? outlier_set.all : [] },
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
    this.redraw(true);
  }

  /**
   * @param {number} factor
   * @param {number} [x] the pixel that stays put
   * @param {number} [y]
   */
  zoom(factor, x, y) {
    if (this.viewport) this.move(this.viewport.zoomed(factor, x, y));
  }

  /** While the map is `moving`, many images are not drawn again until it rests. */
  redraw(moving = false) {
    const { timers, points } = this;
    clearTimeout(timers.finish);
    cancelAnimationFrame(timers.frame);
    const large = (this.loaded?.base.test_set.places.length ?? 0) > 10 * LIVE_DOTS;
    const draft = moving && points !== null && (large || points.dots + 10 * points.pictures.length > LIVE_DOTS);
    if (draft) timers.finish = setTimeout(() => this.redraw(), REST_MILLISECONDS);
    timers.frame = requestAnimationFrame(() => this.draw(draft));
  }

  /** @param {boolean} draft */
  draw(draft) {
    const { loaded, data } = this;
    const { clientWidth: width, clientHeight: height } = this.sea;
    if (!loaded || loaded.url !== data?.base_url || !width) return;
    const viewport = (this.viewport = new Viewport(width, height, loaded.base, data.overlay, cameras.get(this.cameraKey)));
    this.followPin(viewport);
    const painterOn = (/** @type {HTMLCanvasElement} */ canvas, /** @type {Box[]} */ taken) => new Painter(cleared(canvas, viewport), viewport, themeOf(this.sea), taken);
    const pins = roomOfPins(viewport, data.overlay);
    if (!draft || !this.points) {
      const words = roomOfWords(painterOn(this.pointsCanvas, pins), loaded.base, data.overlay, this.sought);
      this.points = { viewport, ...drawPoints(painterOn(this.pointsCanvas, words), loaded.base, data.overlay, this.visibleSets()) };
    }
    const [painter, then] = [painterOn(this.baseCanvas, pins), this.points.viewport];
    const [[x, y], grown] = [viewport.toScreen(then.toPlace(0, 0)), viewport.camera.scale / then.camera.scale];
    const copyPoints = () => {
      painter.context.globalAlpha = 1;
      painter.context.drawImage(this.pointsCanvas, Math.round(x), Math.round(y), then.width * grown, then.height * grown);
    };
    drawBase(painter, loaded.base, loaded.fieldImage, copyPoints, this.sought);
    this.baseLabels = painter.taken;
    this.drawOverlay();
    clearTimeout(this.timers.link);
    this.timers.link = setTimeout(() => this.writeLink(), REST_MILLISECONDS);
    this.node.dataset.zoom = this.viewport.zoom.toFixed(2);
  }

  /**
   * A map that the user has moved goes to a new image's pin, if that is out of view.
   * @param {Viewport} viewport
   */
  followPin(viewport) {
    const at = this.data?.overlay.focus?.[0];
    const earlier = followed.get(this.cameraKey);
    followed.set(this.cameraKey, `${at}`);
    if (!at || !earlier || earlier === `${at}` || !cameras.has(this.cameraKey) || viewport.contains(at, -30)) return;
    cameras.set(this.cameraKey, (viewport.camera = { ...viewport.camera, x: at[0], y: at[1] }));
  }

  /** @param {string} kind PNG or SVG */
  save(kind) {
    const { viewport, loaded, data } = this;
    if (!viewport || !loaded || !data) return;
    const rows = legendRows(new Painter(contextOf(el("canvas")), viewport, themeOf(this.sea)), this.legend);
    const sheet = { width: viewport.width, height: viewport.height + rows.height };
    const [canvas, vectors] = [el("canvas"), new SvgContext(sheet.width, sheet.height)];
    const context = kind === "PNG" ? cleared(canvas, sheet, PRINT_RATIO) : /** @type {CanvasRenderingContext2D} */ (/** @type {unknown} */ (vectors));
    const painter = new Painter(context, viewport, themeOf(this.sea), roomOfPins(viewport, data.overlay));
    const pointPainter = new Painter(context, viewport, painter.theme, this.overlayLabels);
    painter.ground(painter.theme.sea);
    drawBase(painter, loaded.base, loaded.fieldImage, () => drawPoints(pointPainter, loaded.base, data.overlay, this.visibleSets()), this.sought);
    drawOverlay(painter, data.overlay);
    this.animate?.(painter);
    drawLegend(painter, rows);
    if (kind === "PNG") canvas.toBlob((file) => download(file, "map.png"));
    else download(vectors.file(), "map.svg");
  }

  drawOverlay() {
    const { viewport, data } = this;
    if (!viewport || !data || this.loaded?.url !== data.base_url) return;
    const painter = new Painter(cleared(this.overlayCanvas, viewport), viewport, themeOf(this.sea), this.baseLabels);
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
    const pictures = this.points?.viewport === this.viewport ? this.points.pictures : [];
    const picture = pictures.find((each) => Math.hypot(each.x - x, each.y - y) < each.radius);
    if (picture) return { ...picture.shown, index: picture.index };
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
