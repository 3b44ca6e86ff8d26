// Helpers for all the parts. Text always enters the page as text nodes, never as markup.

const GLYPHS = "●■▲◆▼■▲◆▼●";
const MANY_CLASSES = 12;
const SVG = "http://www.w3.org/2000/svg";

// Each further ten classes pair the colours with the shapes in another way.
const glyphOf = (index) => GLYPHS[(index + Math.floor(index / GLYPHS.length)) % GLYPHS.length];

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) => fill(document.createElementNS(SVG, tag), attributes, children);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function button(label, onclick, content = label, kind = "") {
  return el("button", { type: "button", class: `gv-button ${kind}`, title: label, "aria-label": label, onclick }, content);
}

function icon(path) {
  return svg("svg", { viewBox: "0 0 16 16", width: 14, height: 14, fill: "currentColor" }, svg("path", { d: path }));
}

function chip(index, { name, colour }) {
  return el("span", { class: "gv-chip" }, el("i", { style: `color:${colour}` }, glyphOf(index)), name);
}

function themeOf(node) {
  const style = getComputedStyle(node);
  const read = (name) => style.getPropertyValue(name).trim();
  return {
    ink: read("--st-text-color"),
    paper: read("--st-background-color"),
    sea: read("--st-secondary-background-color"),
    safe: read("--gv-safe"),
    harm: read("--gv-harm"),
    font: style.fontFamily,
  };
}

async function loadImage(url) {
  const image = new Image();
  image.src = url;
  await image.decode();
  return image;
}

// Round numbers between low and high, about `count` of them.
function ticks(low, high, count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, n) => +((first + n) * step).toPrecision(10));
}
