// One page of a table with pictures. The server sorts it, so that a download can follow the same order.

import { button, el, figure, refill } from "./dom.js";

/** @import { Cell, Column, Sort, TableData, TableEvent, TableRow } from "./payloads.js" */

/** @param {Cell} cell */
function cellNode({ text = "", pictures, meter }) {
  const node = el("div", { class: "gv-cell" }, ...(pictures ?? []).map(figure), el("span", { class: "gv-text" }, text));
  if (meter !== undefined) node.append(el("span", { class: "gv-meter" }, el("span", { style: `width:${100 * meter}%` })));
  return el("td", {}, node);
}

/** An unseen part that brings a table the results of slow work. */
export class Texts {
  /** @param {{ table: string, texts: Record<string, string[]> }} data by each row's position */
  update({ table, texts }) {
    const rows = document.querySelectorAll(`.st-key-${table} tbody tr`);
    for (const [position, line] of Object.entries(texts)) {
      rows[+position]?.querySelectorAll(".gv-text").forEach((node, column) => (node.textContent = line[column]));
    }
  }
}

export class Table {
  scroller = el("div", { class: "gv-table gv-scroller" });
  pager = el("div", { class: "gv-pager" });
  drawn = "";
  order = "";

  /**
   * @param {HTMLElement} root
   * @param {(event: TableEvent) => void} send
   */
  constructor(root, send) {
    this.send = send;
    root.append(this.scroller, this.pager);
  }

  /** @param {TableData} data */
  update(data) {
    const { label, columns, rows, sort, picked, page, pages } = data;
    const [content, order] = [JSON.stringify(data), JSON.stringify([sort, page])];
    if (content === this.drawn) return; // replacing a row between a press and its release would lose the click
    const scrolled = order === this.order ? this.scroller.scrollTop : 0;
    [this.drawn, this.order] = [content, order];
    const head = el("thead", {}, el("tr", {}, ...columns.map((column, n) => this.heading(column, n, sort))));
    refill(this.scroller, el("table", { "aria-label": label }, head, el("tbody", {}, ...rows.map((row) => this.row(row, picked)))));
    this.scroller.scrollTop = scrolled;
    const [previous, next] = [this.turner("Previous", page - 1, pages), this.turner("Next", page + 1, pages)];
    refill(this.pager, previous, `Page ${page + 1} of ${pages}`, next);
    this.pager.hidden = pages < 2;
  }

  /**
   * @param {Column} column
   * @param {number} index
   * @param {Sort | null} sort
   */
  heading({ title, sortable }, index, sort) {
    if (!sortable) return el("th", {}, title);
    const node = el("th", {}, button(`Sort by ${title}`, () => this.send({ kind: "sort", value: index }), title, "gv-plain"));
    if (sort?.column === index) node.ariaSort = sort.descending ? "descending" : "ascending";
    return node;
  }

  /**
   * @param {TableRow} row
   * @param {number | null} picked
   */
  row({ id, cells }, picked) {
    const node = el("tr", {}, ...cells.map(cellNode));
    if (id === null) return node;
    node.tabIndex = 0;
    node.ariaCurrent = `${id === picked}`;
    node.onclick = () => this.send({ kind: "pick", value: id });
    node.onkeydown = (event) => {
      if (event.key === "Enter") node.click();
    };
    return node;
  }

  /**
   * @param {string} label
   * @param {number} page
   * @param {number} pages
   */
  turner(label, page, pages) {
    const node = button(label, () => this.send({ kind: "page", value: page }));
    node.disabled = page < 0 || page >= pages;
    return node;
  }
}
