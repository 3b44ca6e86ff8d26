// A confusion matrix whose cells are buttons.

import { button, el, refill } from "./dom.js";

/** @import { MatrixCell, MatrixData } from "./payloads.js" */

export class Matrix {
  node = el("table", { class: "gv-matrix", "aria-label": "Confusion matrix" });
  drawn = "";

  /**
   * @param {HTMLElement} root
   * @param {(cell: MatrixCell) => void} send
   */
  constructor(root, send) {
    this.send = send;
    root.append(this.node);
  }

  /** @param {MatrixData} data */
  update(data) {
    const content = JSON.stringify(data);
    if (content === this.drawn) return; // replacing a button between a press and its release would lose the click
    this.drawn = content;
    const { names, counts } = data;
    const worst = Math.max(1, ...counts.flatMap((line, row) => line.filter((_, column) => column !== row)));
    /** @type {(name: string, scope: string) => HTMLElement} */
    const heading = (name, scope) => el("th", { scope, title: name }, el("span", {}, name));
    const head = el("tr", {}, el("td", {}, el("small", {}, "read as →", el("br"), "label ↓")), ...names.map((name) => heading(name, "col")));
    const rows = names.map((name, row) => el("tr", {}, heading(name, "row"), ...names.map((_, column) => this.cell(data, row, column, worst))));
    this.node.classList.toggle("gv-long-names", names.length > 4 && names.some((name) => name.length > 4));
    refill(this.node, el("thead", {}, head), el("tbody", {}, ...rows));
  }

  /**
   * @param {MatrixData} data
   * @param {number} row
   * @param {number} column
   * @param {number} worst the largest count off the diagonal
   */
  cell({ class_indices, names, counts, picked }, row, column, worst) {
    const [label, predicted, count] = [class_indices[row], class_indices[column], counts[row][column]];
    if (!count) return el("td");
    const node = button(`${names[row]} read as ${names[column]}: ${count}`, () => this.send({ label, predicted }), `${count}`, "gv-plain");
    const tint = row === column ? "var(--gv-safe) 16%" : `var(--gv-harm) ${10 + (55 * count) / worst}%`;
    node.style.background = `color-mix(in srgb, ${tint}, transparent)`;
    node.ariaPressed = `${picked?.label === label && picked.predicted === predicted}`;
    return el("td", {}, node);
  }
}
