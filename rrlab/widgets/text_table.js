// A table that changes at every step. Each row is one line of padded, monospaced text, and its elements are used again.
// A new <table> takes longer to lay out, and to collect its garbage stops the page more often.

import { element } from "./base.js";

/** Gives `parent` a child for each item. `create(index)` makes those that are missing, and `update(child, item, index)` fills all. */
export function refill(parent, items, create, update) {
  while (parent.children.length > items.length) parent.lastChild.remove();
  items.forEach((item, index) => update(parent.children[index] ?? parent.appendChild(create(index)), item, index));
}

/** In characters, of each column. A heading that is too long widens the first of its columns. */
function widthsOf(head, body) {
  const widths = [];
  for (const { cells } of [...body, ...head.toReversed()]) {
    let column = 0;
    for (const { text, span = 1 } of cells) {
      widths[column] = (widths[column] ?? 0) + Math.max(text.length - roomIn(widths, column, span), 0);
      column += span;
    }
  }
  return widths;
}

/** With the space on each side of a cell, where it spans several. */
function roomIn(widths, column, span) {
  let room = 2 * (span - 1);
  for (let at = column; at < column + span; at++) room += widths[at] ?? 0;
  return room;
}

function fillRow(node, { className = "", cells }, widths, roleAt) {
  if (node.className !== className) node.className = className;
  let column = 0;
  const create = (index) => element("span", { role: roleAt(index) }, " ");
  refill(node, cells, create, (cell, { text, span = 1, isLeft, className = "", title = "", background = "" }) => {
    const room = roomIn(widths, column, span);
    cell.firstChild.data = ` ${isLeft ? text.padEnd(room) : text.padStart(room)} `;
    if (cell.className !== className) cell.className = className;
    if (cell.title !== title) cell.title = title;
    if (background || cell.hasAttribute("style")) cell.style.background = background;
    column += span;
  });
}

/** `onClick(row, column)` counts in the body, where column 0 has the rows' headings. */
export function textTable(className, onClick = () => {}) {
  const [head, body] = ["rr-head", "rr-body"].map((className) => element("div", { className, role: "rowgroup" }));
  const node = element("div", { className: `rr-text-table ${className}`, role: "table" }, head, body);
  const indexOf = (child) => [...child.parentNode.children].indexOf(child);
  body.onclick = ({ target }) => {
    const row = target.closest("[role=row]");
    if (row) onClick(indexOf(row), target === row ? 0 : indexOf(target));
  };
  const createRow = () => element("div", { role: "row" });
  return {
    node,
    /**
     * A row is `{ cells, className }`, and a cell `{ text, className, title, background }`, in the head also with a
     * `span` and `isLeft`. Of the body the first `most` rows are laid out, with room for the others.
     */
    show(headRows, bodyRows, most = Infinity) {
      const widths = widthsOf(headRows, bodyRows);
      node.style.setProperty("--rr-heading-width", `${(widths[0] ?? 0) + 2}ch`);
      body.style.setProperty("height", `${bodyRows.length}lh`);
      refill(head, headRows, createRow, (node, row) => fillRow(node, row, widths, () => "columnheader"));
      refill(body, bodyRows.slice(0, most), createRow, (node, row) => fillRow(node, row, widths, (column) => (column ? "cell" : "rowheader")));
    },
  };
}
