// Draws on one of a map's canvases. Places are in map units; sizes are in CSS pixels.

const CORNERS = {
  "■": [[-0.9, -0.9], [0.9, -0.9], [0.9, 0.9], [-0.9, 0.9]],
  "▲": [[0, -1.3], [1.2, 0.9], [-1.2, 0.9]],
  "◆": [[0, -1.3], [1.3, 0], [0, 1.3], [-1.3, 0]],
  "▼": [[0, 1.3], [1.2, -0.9], [-1.2, -0.9]],
};
const HURRIED_POINTS = 10000;
const DASHES = { shore: [], half: [2, 4], border: [] };

class Painter {
  constructor(canvas, map) {
    const ratio = devicePixelRatio || 1;
    const [width, height] = [map.width, map.height].map((side) => Math.round(side * ratio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    this.map = map;
    this.theme = map.theme;
    this.pen = canvas.getContext("2d");
    this.pen.setTransform(ratio, 0, 0, ratio, 0, 0);
    this.pen.clearRect(0, 0, map.width, map.height);
    this.pen.lineJoin = this.pen.lineCap = "round";
    this.tags = [...(map.stillTags ?? [])]; // the places that labels keep clear of
  }

  stroke(colour, width, dashes = [], alpha = 1) {
    Object.assign(this.pen, { strokeStyle: colour, lineWidth: width, globalAlpha: alpha });
    this.pen.setLineDash(dashes);
    this.pen.stroke();
  }

  fill(colour, alpha = 1) {
    Object.assign(this.pen, { fillStyle: colour, globalAlpha: alpha });
    this.pen.fill();
  }

  // Starts a path through each list of places.
  lines(...paths) {
    this.pen.beginPath();
    for (const path of paths) path.forEach((at, n) => this.pen[n ? "lineTo" : "moveTo"](...this.map.toScreen(at)));
    return this;
  }

  // Starts a path with a marker at each place. `shape` is a class index, "cross" or "plus".
  markers(places, shape, size) {
    const { pen, map } = this;
    const corners = CORNERS[glyphOf(shape)];
    pen.beginPath();
    for (const at of places) {
      const [x, y] = map.toScreen(at);
      if (x < -size || y < -size || x > map.width + size || y > map.height + size) continue;
      if (typeof shape === "string") {
        const slant = shape === "cross" ? size : 0;
        pen.moveTo(x - size, y - slant);
        pen.lineTo(x + size, y + slant);
        pen.moveTo(x + slant, y - size);
        pen.lineTo(x - slant, y + size);
      } else if (corners) {
        const [u, v] = corners.at(-1);
        pen.moveTo(x + u * size, y + v * size);
        for (const [dx, dy] of corners) pen.lineTo(x + dx * size, y + dy * size);
      } else {
        pen.moveTo(x + size, y);
        pen.arc(x, y, size, 0, 2 * Math.PI);
      }
    }
    return this;
  }

  text(words, x, y, { align = "center", size = 12, weight = 400, alpha = 1, halo = this.theme.sea } = {}) {
    const { pen, theme } = this;
    Object.assign(pen, { font: `${weight} ${size}px ${theme.font}`, textAlign: align, textBaseline: "middle" });
    Object.assign(pen, { strokeStyle: halo, lineWidth: 3.5, fillStyle: theme.ink, globalAlpha: alpha });
    pen.setLineDash([]);
    pen.strokeText(words, x, y);
    pen.fillText(words, x, y);
  }

  // A label near a place, moved up or down until it is clear of those before it. An optional one stays near, or is left out.
  tag(words, at, rise = 16, weight = 600, size = 12, optional = false) {
    const { map, pen } = this;
    pen.font = `${weight} ${size}px ${this.theme.font}`;
    const half = pen.measureText(words).width / 2 + 6;
    if (!map.shows(at)) return;
    let [x, y] = map.toScreen(at);
    x = clamp(x, half + 4, map.width - half - (y < 130 ? 44 : 4)); // the zoom buttons are in that corner
    const free = (row) => row > 8 && row < map.height - 8 && !this.tags.some((tag) => Math.abs(tag.x - x) < tag.half + half && Math.abs(tag.y - row) < 14);
    const row = (optional ? [1, -1] : [1, -1, 2, -2, 3, -3, 4]).map((n) => y - n * rise).find(free);
    if (optional && row === undefined) return;
    y = row ?? y - rise;
    this.tags.push({ x, y, half });
    this.text(words, x, y, { weight, size });
  }

  pin(at, colour, shape = 0, size = 6) {
    this.markers([at], shape, size).stroke(this.theme.ink, 6);
    this.stroke(this.theme.paper, 3);
    this.fill(colour);
    const [x, y] = this.map.toScreen(at);
    this.tags.push({ x, y, half: size + 3 });
  }

  disc({ at, radius, kind, label }) {
    const { map, pen, theme } = this;
    const pixels = radius * map.view.scale;
    if (pixels > 20 * map.width) return; // its edge is far out of sight
    const colour = kind === "certified" ? theme.safe : theme.ink;
    pen.beginPath();
    pen.arc(...map.toScreen(at), pixels, 0, 2 * Math.PI);
    this.fill(colour, kind === "certified" ? 0.16 : 0.04);
    this.stroke(colour, kind === "certified" ? 2 : 1.3, kind === "certified" ? [] : [6, 5]);
    const rim = [90, 60, 120, 30, 150, 0, 180].map((degrees) => (degrees * Math.PI) / 180).map((angle) => [at[0] + radius * Math.cos(angle), at[1] + radius * Math.sin(angle)]);
    const visible = rim.find((place) => map.shows(place));
    if (pixels > 22 && visible) this.tag(label, visible, kind === "ring" ? -16 : 10); // outliers lie outside the ring
  }

  field({ extent: [left, right, bottom, top], opacity }, image) {
    const [[x, y], [x2, y2]] = [[left, top], [right, bottom]].map((at) => this.map.toScreen(at));
    const cell = (x2 - x) / (image.width - 1); // the extent runs between the centres of the outermost pixels
    this.pen.globalAlpha = opacity;
    this.pen.drawImage(image, x - cell / 2, y - cell / 2, x2 - x + cell, y2 - y + cell);
  }

  grid() {
    const { map, theme } = this;
    const [[left, top], [right, bottom]] = [map.toPlace(0, 0), map.toPlace(map.width, map.height)];
    const columns = ticks(left, right, map.width / 70);
    const rows = ticks(bottom, top, map.height / 70);
    this.lines(...columns.map((x) => [[x, bottom], [x, top]]), ...rows.map((y) => [[left, y], [right, y]]));
    this.stroke(theme.ink, 1, [], 0.06);
    const small = { size: 11, alpha: 0.65 };
    for (const x of columns) {
      const column = map.toScreen([x, 0])[0];
      if (column > 16 && column < map.width - 16) this.text(`${x}`, column, map.height - 9, small);
    }
    for (const y of rows) {
      const row = map.toScreen([0, y])[1];
      if (row < map.height - 22 && row > 8) this.text(`${y}`, 5, row, { ...small, align: "left" });
    }
  }

  // In a hurry, such as during a drag, only an even share of a very large set is drawn.
  still(still, fieldImage, strangers, faint, hurried) {
    const { map, theme } = this;
    const [familiar, strange] = still.layers;
    this.tags = [];
    if (fieldImage) this.field(still.field, fieldImage);
    if (still.axes) this.grid();
    if (still.ring) this.disc({ at: [0, 0], radius: still.ring, kind: "ring", label: "outliers beyond this ring" });
    const crowded = still.labels.length > MANY_CLASSES;
    const count = familiar.places.length;
    const size = clamp((count < 300 ? 3.2 : count < 2500 ? 2.2 : 1.5) * (map.view.scale / map.homeScale) ** 0.4, 1.2, 4);
    const share = hurried ? HURRIED_POINTS / count : 1;
    const byClass = map.byClass.map((places) => places.slice(0, Math.ceil(share * places.length)));
    const shown = new Set(still.shown);
    const others = byClass.filter((_, k) => !shown.has(k)).flat();
    for (let first = 0; first < others.length; first += 2000) this.markers(others.slice(first, first + 2000), 1, 0.6 * size).fill(theme.ink, 0.1);
    for (const k of still.shown) {
      // Small batches, so that overlapping points build up density.
      for (let first = 0; first < byClass[k].length; first += 50) {
        this.markers(byClass[k].slice(first, first + 50), k, size).fill(still.classes[k].colour, faint ? (still.axes ? 0.3 : 0.1) : crowded ? 0.45 : 0.7);
      }
    }
    if (strangers) this.markers(strange.places, "cross", size * 1.2).stroke(theme.ink, 1, [], faint ? 0.2 : 0.55);
    for (const { kind, owner, places } of still.lines) {
      const colour = kind === "border" ? theme.ink : still.classes[owner].colour;
      this.lines(places).stroke(colour, kind === "shore" ? 1.6 : 1.1, DASHES[kind], kind === "border" ? 0.25 : 0.95);
    }
    for (const { owner, at, centroid } of still.labels) {
      if (centroid) {
        this.markers([centroid], "plus", 4.5).stroke(theme.sea, 4.5);
        this.stroke(theme.ink, 1.8);
      }
      const { name } = still.classes[owner];
      const onIsland = centroid && still.field.islands;
      if (crowded) this.tag(name, onIsland ? centroid : at, 7, 600, 11, true);
      else this.tag(name, onIsland ? centroid : at, onIsland || !still.axes ? 18 : 1, 700, 15);
      if (centroid && !onIsland && !crowded && `${at}` !== `${centroid}`) this.tag(name, centroid, 14);
    }
    map.stillTags = this.tags;
  }

  overlay({ discs = [], segments = [], lit = [], marks = [] }) {
    const { theme } = this;
    for (const { places, shape, colour } of lit) {
      this.markers(places, shape, places.length > 100 ? 2.5 : 4.5).stroke(theme.ink, 1.6);
      if (shape !== "cross") this.fill(colour);
    }
    discs.forEach((disc) => this.disc(disc));
    for (const { from, to } of segments) this.lines([from, to]).stroke(theme.ink, 1.5, [], 0.85);
    for (const { at, colour, shape } of marks) this.pin(at, colour ?? theme.paper, shape);
    for (const { at, label } of marks) this.tag(label, at, 19);
    for (const { from, to, label } of segments) this.tag(label, [(from[0] + to[0]) / 2, (from[1] + to[1]) / 2], -14, 400);
  }
}
