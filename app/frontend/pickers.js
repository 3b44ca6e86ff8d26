// Two ways to bring an image: draw it, or pick a tile.

class Pad {
  constructor(root, send) {
    const side = 280;
    const canvas = el("canvas", { class: "gv-pad", width: side, height: side, "aria-label": "Drawing pad" });
    const pen = canvas.getContext("2d");
    Object.assign(pen, { lineWidth: 16, lineCap: "round", lineJoin: "round", strokeStyle: "#111", fillStyle: "#fff" });
    const clear = () => pen.fillRect(0, 0, side, side);
    let last = null;
    const lineTo = (event) => {
      const at = [event.offsetX, event.offsetY].map((offset) => (offset * side) / canvas.clientWidth);
      pen.beginPath();
      pen.moveTo(...(last ?? [at[0] - 0.1, at[1]]));
      pen.lineTo(...at);
      pen.stroke();
      last = at;
    };
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      lineTo(event);
    };
    canvas.onpointermove = (event) => last && lineTo(event);
    canvas.onlostpointercapture = () => {
      last = null;
      send(canvas.toDataURL().split(",")[1]);
    };
    clear();
    root.append(el("div", { class: "gv-drawing" }, canvas, button("Clear", clear)));
  }

  update() {}
}

class Tiles {
  constructor(root, send) {
    this.send = send;
    this.node = root.appendChild(el("div", { class: "gv-tiles" }));
  }

  update({ items }) {
    const urls = items.map(({ url }) => url).join();
    if (urls === this.urls) return;
    this.urls = urls;
    const tile = ({ url, title }, n) => button(title, () => this.send(n), el("img", { src: url, alt: "", class: "gv-crisp" }));
    this.node.replaceChildren(...items.map(tile));
  }
}
