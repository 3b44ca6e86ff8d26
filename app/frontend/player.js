// Plays a recorded attack. All frames arrive at once, so playing and scrubbing never wait for the server.

const ICONS = {
  start: "M2 2h2v12H2zM14 2v12L5 8z",
  back: "M11 2l1.4 1.4L7.8 8l4.6 4.6L11 14 5 8z",
  forward: "M5 2L3.6 3.4 8.2 8l-4.6 4.6L5 14l6-6z",
  play: "M4 2l10 6-10 6z",
  pause: "M3 2h4v12H3zM9 2h4v12H9z",
};

const ARROW_USERS = "input, textarea, select, [role=slider], [role=combobox], [role=listbox], [role=radiogroup], [role=menu], [role=dialog]";

class Player {
  constructor(root) {
    this.lanes = [];
    this.toggle = button("Play", () => this.play(!this.playing), "", "gv-primary");
    this.slider = el("input", { type: "range", min: 0, "aria-label": "Step", oninput: () => this.jump(+this.slider.value) });
    this.counter = el("output");
    const transport = el(
      "div",
      { class: "gv-transport" },
      this.toggle,
      button("Back to the start", () => this.jump(0), icon(ICONS.start)),
      button("Step back", () => this.nudge(-1), icon(ICONS.back)),
      button("Step forward", () => this.nudge(1), el("span", {}, "Step ", icon(ICONS.forward))),
      this.slider,
      this.counter,
    );
    this.track = el("div", { class: "gv-lanes" });
    this.node = el("div", { class: "gv-player", tabindex: -1, onkeydown: (event) => this.press(event) }, transport, this.track);
    root.append(this.node);
    // The arrow keys also work while the focus is on something that has no use for them.
    const anywhere = (event) => {
      if (!this.node.isConnected) document.removeEventListener("keydown", anywhere);
      else if (event.key.startsWith("Arrow") && !this.node.contains(event.target) && !event.target.closest(ARROW_USERS)) this.press(event);
    };
    document.addEventListener("keydown", anywhere);
  }

  update(data) {
    if (this.id === data.id) {
      this.lanes.forEach((lane, n) => lane.map.update(data.lanes[n].map));
      return;
    }
    this.id = data.id;
    while (this.lanes.length > data.lanes.length) this.lanes.pop().node.remove();
    while (this.lanes.length < data.lanes.length) this.lanes.push(new Lane(this.track));
    this.track.classList.toggle("gv-race", data.lanes.length > 1);
    this.lanes.forEach((lane, n) => lane.update(data.lanes[n], data.colours));
    this.slider.max = this.last = data.lanes[0].places.length - 1;
    this.jump(0);
  }

  seek(time) {
    this.time = clamp(time, 0, this.last);
    this.slider.value = Math.round(this.time);
    this.counter.textContent = `Step ${Math.round(this.time)} of ${this.last}`;
    this.lanes.forEach((lane) => lane.seek(this.time));
  }

  jump(step) {
    this.play(false);
    this.seek(step);
  }

  nudge(by) {
    this.jump(Math.round(this.time) + by);
  }

  play(playing) {
    cancelAnimationFrame(this.frame);
    if (this.playing && !playing) this.seek(Math.min(Math.round(this.time), this.last));
    this.playing = playing;
    const label = playing ? "Pause" : "Play";
    this.toggle.replaceChildren(icon(ICONS[label.toLowerCase()]), label);
    this.toggle.title = this.toggle.ariaLabel = label;
    if (!playing) return;
    const from = this.time < this.last ? this.time : 0;
    const perSecond = this.last / clamp(this.last / 8, 1.2, 8);
    const began = performance.now();
    const advance = () => {
      this.seek(from + ((performance.now() - began) / 1000) * perSecond);
      if (this.time < this.last && this.node.isConnected) this.frame = requestAnimationFrame(advance);
      else this.play(false);
    };
    advance();
  }

  press(event) {
    const action = {
      ArrowLeft: () => this.nudge(-1),
      ArrowRight: () => this.nudge(1),
      Home: () => this.jump(0),
      End: () => this.jump(this.last),
      " ": event.target.matches("button") ? null : () => this.play(!this.playing),
    }[event.key];
    if (!action || event.altKey) return;
    event.preventDefault();
    action();
  }
}
