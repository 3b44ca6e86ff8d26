// Streamlit calls this again whenever the data changes. Each part outlives those calls, and so does its zoom.

const PARTS = { map: IslandMap, player: Player, pad: Pad, tiles: Tiles };

export default function mount({ parentElement, data, setTriggerValue }) {
  let root = parentElement.querySelector(".gv-root");
  if (!root) {
    root = parentElement.appendChild(el("div", { class: "gv-root" }));
    root.mounted = new PARTS[data.kind](root, (event) => root.trigger("event", event));
  }
  root.trigger = setTriggerValue;
  root.mounted.update(data);
}
