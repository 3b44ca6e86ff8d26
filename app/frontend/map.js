// The map: a still canvas that is redrawn only on zoom or pan, and an overlay canvas for whatever moves.

const HOVER_PIXELS = 9;
const SHEETS = new Map(); // the last few, decoded, by address

function decodedSheet(url) {
  if (!SHEETS.has(url)) {
    const decoding = fetch(url).then((response) => response.blob()).then(createImageBitmap);
    SHEETS.set(url, decoding.catch(() => void SHEETS.delete(url))); // the page may have moved on already
    if (SHEETS.size > 3) SHEETS.delete(SHEETS.keys().next().value);
  }
  return SHEETS.get(url);
}

function thumbnail({ url, columns }, index) {
  const canvas = el("canvas", { class: "gv-thumb gv-crisp" });
  decodedSheet(url).then((sheet) => {
    if (!sheet) return;
    const side = (canvas.width = canvas.height = sheet.width / columns);
    canvas.getContext("2d").drawImage(sheet, (index % columns) * side, Math.floor(index / columns) * side, side, side, 0, 0, side, side);
  });
  return canvas;
}

class IslandMap {
  constructor(root, send) {
    this.send = send; // absent where points cannot be opened
    this.canvases = [el("canvas"), el("canvas")];
    this.card = el("div", { class: "gv-popup", hidden: "" });
    const tools = el(
      "div",
      { class: "gv-tools" },
      button("Zoom in", () => this.zoom(1.5), "+"),
      button("Zoom out", () => this.zoom(1 / 1.5), "−"),
      button("Reset the view", () => this.reset(), icon("M1 1h5v2H3v3H1zM15 1v5h-2V3h-3V1zM1 15v-5h2v3h3v2zM15 15h-5v-2h3v-3h2z")),
    );
    const label = "Map of feature space. Drag to pan; click it and scroll, or press + and −, to zoom.";
    this.sea = el("div", { class: "gv-sea", tabindex: 0, role: "group", "aria-label": label }, ...this.canvases, tools, this.card);
    this.axes = [el("div", { class: "gv-axis-x" }), el("div", { class: "gv-axis-y" })];
    this.legend = el("div", { class: "gv-legend" });
    this.node = el("div", { class: "gv-map" }, this.axes[1], this.sea, this.axes[0], this.legend);
    root.append(this.node);
    this.listen();
  }

  async update(data) {
    this.data = data;
    if (data.height) this.node.style.height = data.height;
    if (this.loaded !== data.still) {
      const response = await fetch(data.still);
      if (!response.ok) return; // the page has moved on already, and a newer update follows
      const still = await response.json();
      const fieldImage = still.field && (await loadImage(still.field.url));
      if (this.data.still !== data.still) return;
      const byClass = still.classes.map(() => []);
      still.layers[0].places.forEach((at, n) => byClass[still.layers[0].truth[n]].push(at));
      Object.assign(this, { still, byClass, fieldImage, loaded: data.still, moved: false, pinned: false });
      this.card.hidden = true;
      this.axes.forEach((axis, n) => (axis.textContent = still.axes?.[n] ?? (n ? "" : "approximate layout: no scale")));
    }
    // Fetched now, so that the first thumbnail is there at once.
    this.sheets = data.sheets.map((sheet) => sheet && decodedSheet(sheet.url));
    this.describe();
    this.redraw();
  }

  describe() {
    const { classes, shown, layers, labels } = this.still;
    const extras = [
      shown.length < classes.length && layers[0].places.length && "· other classes",
      this.data.strangers && `× ${layers[1].title}`,
      labels[0]?.centroid && "+ centroid",
      ...(this.data.lit ?? []).map(({ name }) => name && `× ${name}`),
    ];
    const many = el("span", {}, `${shown.length} classes, so colours repeat: zoom in for more names, or hover over a dot`);
    const names = shown.length > MANY_CLASSES ? [many] : shown.map((k) => chip(k, classes[k]));
    this.legend.replaceChildren(...names, ...extras.filter(Boolean).map((words) => el("span", {}, words)));
  }

  toScreen([x, y]) {
    const { view } = this;
    return [this.width / 2 + (x - view.x) * view.scale, this.height / 2 - (y - view.y) * view.scale];
  }

  shows(place) {
    const [x, y] = this.toScreen(place);
    return x >= 0 && y >= 0 && x <= this.width && y <= this.height;
  }

  toPlace(x, y) {
    const { view } = this;
    return [view.x + (x - this.width / 2) / view.scale, view.y - (y - this.height / 2) / view.scale];
  }

  // Both axes have one scale, so that islands are round and distances true.
  fit() {
    let [left, right, bottom, top] = this.still.home;
    const room = 0.04 * Math.max(right - left, top - bottom);
    for (const [x, y] of this.data.focus ?? []) {
      [left, right, bottom, top] = [Math.min(left, x - room), Math.max(right, x + room), Math.min(bottom, y - room), Math.max(top, y + room)];
    }
    this.homeScale = Math.min(this.width / (right - left), (this.height - 14) / (top - bottom));
    this.view = { x: (left + right) / 2, y: (bottom + top) / 2 - 7 / this.homeScale, scale: this.homeScale };
    const floor = this.still.floor; // nothing lies below it, so spare height goes above
    if (floor != null) this.view.y = Math.max(this.view.y, floor + (this.height / 2 - 30) / this.homeScale);
  }

  reset() {
    this.moved = false;
    this.redraw();
  }

  move(x, y, scale = this.view.scale) {
    Object.assign(this, { view: { x, y, scale }, moved: true, pinned: false });
    this.card.hidden = true;
    this.redraw();
  }

  zoom(factor, x = this.width / 2, y = this.height / 2) {
    if (!this.view) return;
    const scale = clamp(this.view.scale * factor, this.homeScale / 3, this.homeScale * 60);
    const [u, v] = this.toPlace(x, y);
    this.move(u - (x - this.width / 2) / scale, v + (y - this.height / 2) / scale, scale);
  }

  // A quick picture first, and all of a very large set once things are still.
  redraw(hurried = true) {
    clearTimeout(this.settling);
    if (hurried && this.still?.layers[0].places.length > HURRIED_POINTS) this.settling = setTimeout(() => this.redraw(false), 300);
    this.hurried = hurried;
    this.pending ??= requestAnimationFrame(() => {
      this.pending = null;
      if (!this.still || !this.sea.clientWidth) return;
      Object.assign(this, { width: this.sea.clientWidth, height: this.sea.clientHeight, theme: themeOf(this.sea) });
      if (!this.moved) this.fit();
      new Painter(this.canvases[0], this).still(this.still, this.fieldImage, this.data.strangers, this.data.faint, this.hurried);
      this.drawOverlay();
      this.node.dataset.zoom = (this.view.scale / this.homeScale).toFixed(2);
    });
  }

  drawOverlay() {
    if (!this.view || this.loaded !== this.data.still) return;
    const painter = new Painter(this.canvases[1], this);
    painter.overlay(this.data);
    this.animate?.(painter);
    if (!this.card.hidden) painter.markers([this.hit.layer.places[this.hit.index]], 0, 6).stroke(this.theme.ink, 2);
  }

  nearest(x, y) {
    const [u, v] = this.toPlace(x, y);
    let best = null;
    let limit = (HOVER_PIXELS / this.view.scale) ** 2;
    this.still.layers.slice(0, this.data.strangers ? 2 : 1).forEach((layer, sheet) => {
      layer.places.forEach(([px, py], index) => {
        const square = (px - u) ** 2 + (py - v) ** 2;
        if (square < limit) [best, limit] = [{ layer, sheet, index }, square];
      });
    });
    return best;
  }

  showCard(hit, pinned) {
    Object.assign(this, { hit, pinned: Boolean(hit) && pinned });
    this.card.hidden = !hit;
    if (hit) {
      const { layer, sheet, index } = hit;
      const picture = this.data.sheets[sheet] ? thumbnail(this.data.sheets[sheet], index) : "";
      const k = layer.predicted[index];
      const truth = layer.names[layer.truth[index]];
      const open = (page) => button(page, () => this.send({ page: page.toLowerCase(), set: layer.set, index }));
      const words = el(
        "div",
        {},
        el("b", {}, layer.outlier[index] ? "Outlier" : el("span", {}, "Read as ", chip(k, this.still.classes[k]))),
        el("div", {}, `confidence ${layer.confidence[index].toFixed(3)}`),
        el("small", {}, `${layer.title} image ${index}${truth ? `: ${truth}` : ""}`),
        this.send && picture ? el("div", { class: "gv-actions" }, ...(pinned ? [open("Inspect"), open("Attack")] : [el("small", {}, "Click to open it")])) : "",
      );
      this.card.replaceChildren(picture, words);
      this.card.style.pointerEvents = pinned ? "auto" : "none";
      const [x, y] = this.toScreen(layer.places[index]);
      const { offsetWidth: wide, offsetHeight: high } = this.card;
      this.card.style.left = `${Math.max(4, x + 14 + wide > this.width ? x - 14 - wide : x + 14)}px`;
      this.card.style.top = `${clamp(y - high / 2, 4, this.height - high - 4)}px`;
    }
    this.drawOverlay();
  }

  listen() {
    const top = this.canvases[1];
    let drag = null;
    top.onpointerdown = (event) => {
      if (!this.view) return;
      drag = { x: event.offsetX, y: event.offsetY, view: this.view, far: false };
      top.setPointerCapture(event.pointerId);
    };
    top.onpointermove = ({ offsetX: x, offsetY: y }) => {
      if (drag && (drag.far ||= Math.hypot(x - drag.x, y - drag.y) > 4)) {
        this.move(drag.view.x - (x - drag.x) / drag.view.scale, drag.view.y + (y - drag.y) / drag.view.scale);
      } else if (this.view && !this.pinned) this.showCard(this.nearest(x, y), false);
    };
    top.onpointerup = ({ offsetX: x, offsetY: y }) => {
      if (drag && !drag.far) this.showCard(this.nearest(x, y), true);
      drag = null;
    };
    top.onpointercancel = () => (drag = null);
    top.onpointerleave = () => this.pinned || this.showCard(null);
    top.ondblclick = () => this.reset();
    // The wheel scrolls the page until the map has been clicked. A pinch, which sets ctrlKey, always zooms.
    const wheel = (event) => {
      if (!event.ctrlKey && document.activeElement !== this.sea) return;
      event.preventDefault();
      this.zoom(Math.exp(-clamp(event.deltaY, -100, 100) / 400), event.offsetX, event.offsetY);
    };
    top.addEventListener("wheel", wheel, { passive: false });
    const keys = { "+": () => this.zoom(1.5), "=": () => this.zoom(1.5), "-": () => this.zoom(1 / 1.5), 0: () => this.reset(), Escape: () => this.showCard(null) };
    this.sea.onkeydown = (event) => event.ctrlKey || event.metaKey || keys[event.key]?.();
    this.sea.ontransitionend = (event) => event.target === this.sea && this.redraw(); // the theme has changed
    new ResizeObserver(() => this.redraw()).observe(this.sea);
  }
}
