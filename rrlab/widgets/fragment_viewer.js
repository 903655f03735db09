// A matrix beside the lanes that hold it. Elements and slots are numbered in row-major order, and `held` links them.
import { element, view } from "./base.js";

const TINTS = 8;
const LABELS = { layout: "Layout", values: "Values", origins: "Offsets" };

const numbersIn = (Type, bytes) =>
  bytes ? new Type(bytes.buffer.slice(bytes.byteOffset, bytes.byteOffset + bytes.byteLength)) : null;
const ravel = (index, shape) => index.reduce((number, each, axis) => number * shape[axis] + each, 0);
const sequence = (length, make) => Array.from({ length }, (_, number) => make(number));
const hexOffset = (offset) => `0x${offset.toString(16)}`;
const exactly = (value) => (Object.is(value, -0) ? "-0" : String(value));
const briefly = (value) => exactly(Number.isInteger(value) ? value : Number(value.toPrecision(3)));

function unravel(number, shape) {
  return shape.map((size, axis) => Math.floor(number / shape.slice(axis + 1).reduce((a, b) => a * b, 1)) % size);
}

/** The lookups both ways, and the words for what they find. */
class Sheet {
  constructor(data) {
    Object.assign(this, data);
    this.held = numbersIn(Int32Array, data.held);
    for (const name of ["values", "offsets", "allocations"]) this[name] = numbersIn(Float64Array, data[name]);
    this.slotsOf = sequence(this.shape.reduce((a, b) => a * b), () => []);
    this.held.forEach((number, slot) => this.slotsOf[number]?.push(slot));
  }

  place(slot) {
    const [lane, register, part] = unravel(slot, this.slots);
    return [lane, register, part * this.bits];
  }

  registerName(register) {
    return this.names?.[register] ?? `r${register}`;
  }

  bitsFrom(low) {
    return `${low + this.bits - 1}:${low}`;
  }

  /** What both sides show of an element, or null for the layout itself. */
  label(slot, show) {
    if (show === "layout") return null;
    const found = this.datum(show === "values" ? this.values : this.offsets, slot);
    if (found === undefined) return "";
    if (show === "values") return briefly(found);
    return found < 0 ? "·" : found.toString(16);
  }

  /** Undefined where it is not known, as in a warpgroup's other warps, and in copies, which a kernel need not fill. */
  datum(array, slot) {
    const number = this.held[slot];
    return slot === this.slotsOf[number][0] ? array?.[number - (this.span?.[0] ?? 0)] : undefined;
  }

  describe(slot) {
    const number = this.held[slot];
    const [lane, register, low] = this.place(slot);
    const where = `lane ${lane}, ${this.registerName(register)}, bits ${this.bitsFrom(low)}`;
    if (number < 0) return `${where}: not used`;
    const copies = this.slotsOf[number].length - 1;
    const known = this.datum(this.values, slot);
    const value = known === undefined ? "" : ` = ${exactly(known)}`;
    const name = `${this.matrix}[${unravel(number, this.shape).join(", ")}]`;
    return `${name}${value} is in ${where}${copies ? ` (and ${copies} more)` : ""}${this.origin(slot)}`;
  }

  origin(slot) {
    const [allocation, offset] = [this.allocations, this.offsets].map((array) => this.datum(array, slot));
    if (offset === undefined) return "";
    if (allocation === undefined) return `, at byte ${hexOffset(offset)}`;
    return allocation < 0 ? ", and was not loaded from a buffer" : `, loaded from alloc ${allocation} + ${hexOffset(offset)}`;
  }
}

/** Both tables, with their cells by element and by slot. */
function drawTables(sheet, show) {
  const [lanes, registers, parts] = sheet.slots;
  const [rows, columns] = sheet.shape.slice(-2);
  const head = (text, colSpan = 1) => element("th", { colSpan }, String(text));
  const line = (name, cells) => element("tr", {}, head(name), cells);
  const table = (heads, lines) => element("table", {}, element("thead", {}, heads), element("tbody", {}, lines));
  const cell = (slot, text) => {
    const className = sheet.held[slot] < 0 ? "rr-unused" : `rr-tint-${sheet.place(slot)[1] % TINTS}`;
    return element("td", { className, dataset: { slot } }, text);
  };

  const byElement = sheet.slotsOf.map(([slot]) => cell(slot, sheet.label(slot, show) ?? String(sheet.place(slot)[0])));
  const bySlot = Array.from(sheet.held, (number, slot) =>
    cell(slot, number < 0 ? "" : (sheet.label(slot, show) ?? unravel(number, sheet.shape).join(","))),
  );
  const cut = (cells, length, number) => cells.slice(number * length, (number + 1) * length);
  const matrices = sequence(byElement.length / (rows * columns), (matrix) =>
    table(
      line(sheet.shape.length > 2 ? `#${matrix}` : "", sequence(columns, (column) => head(column))),
      sequence(rows, (row) => line(row, cut(byElement, columns, matrix * rows + row))),
    ),
  );
  const heads = [
    line("", sequence(registers, (register) => head(sheet.registerName(register), parts))),
    parts > 1 && line("", sequence(registers * parts, (part) => head(sheet.bitsFrom((part % parts) * sheet.bits)))),
  ];
  const inLanes = table(heads, sequence(lanes, (lane) => line(lane, cut(bySlot, registers * parts, lane))));
  return { matrices, inLanes, byElement, bySlot };
}

export default view(({ model, root, watch, change, command }) => {
  const list = element("datalist", { id: `rr-instructions-${Math.random().toString(36).slice(2)}` });
  const instruction = element("input", {
    className: "rr-mono",
    spellcheck: false,
    "aria-label": "Instruction",
    title: "Type or paste an instruction, or clear the box to see examples",
    dataset: { lmSuppressShortcuts: true, field: "instruction" },
    onchange: () => instruction.value && change({ instruction: instruction.value }),
    onkeydown: ({ key }) => {
      if (key === "Enter") instruction.onchange();
    },
  });
  instruction.setAttribute("list", list.id);
  const choices = (name) => element("span", { className: "rr-choices", role: "group", "aria-label": name });
  const [matrixChoice, showChoice] = [choices("Matrix"), choices("Show")];
  const seek = (text, title, backwards) => element("button", { title, dataset: { field: "seek" }, onclick: () => command("seek", backwards) }, text);
  const status = element("span", { className: "rr-muted" });
  const following = element(
    "div",
    { className: "rr-toolbar" },
    seek("◀ Previous", "Run back to the previous matrix instruction", true),
    seek("Next ▶", "Run to the next matrix instruction", false),
    status,
  );
  const readout = element("div", { className: "rr-readout rr-mono", role: "status" });
  const [left, right] = ["rr-matrix", "rr-lanes"].map((name) => element("div", { className: `rr-side ${name}` }));
  const [leftTitle, rightTitle, notes] = sequence(3, () => element("div", { className: "rr-muted" }));
  const sides = element(
    "div",
    { className: "rr-sides" },
    element("section", {}, leftTitle, left),
    element("section", {}, rightTitle, right),
  );
  root.classList.add("rr-fragments");
  root.append(element("div", { className: "rr-toolbar" }, instruction, list, matrixChoice, showChoice));
  root.append(following, readout, sides, notes);

  let sheet, cells;
  const marked = {};
  const mark = (className, chosen) => {
    for (const cell of marked[className] ?? []) cell.classList.remove(className);
    marked[className] = chosen.filter(Boolean);
    for (const cell of marked[className]) cell.classList.add(className);
  };
  const linked = (slot) => {
    if (slot === null) return [];
    const number = sheet.held[slot];
    return [cells.byElement[number], ...(sheet.slotsOf[number] ?? [slot]).map((each) => cells.bySlot[each])];
  };
  const selected = () => {
    const place = model.get("slot");
    const slot = place && ravel([place[0], place[1], place[2] / sheet.bits], sheet.slots);
    return place && slot in sheet.held ? slot : null;
  };
  const point = (slot) => {
    const shown = slot ?? selected();
    const each = sheet.slots[1] * sheet.slots[2];
    const ofLane = shown === null ? [] : sequence(each, (part) => shown - (shown % each) + part);
    mark("rr-pointed", linked(slot));
    mark("rr-same-lane", ofLane.flatMap((other) => [cells.bySlot[other], cells.byElement[sheet.held[other]]]));
    readout.textContent = shown === null ? "Point at a cell on either side, or click one." : sheet.describe(shown);
  };
  const select = () => {
    const chosen = linked(selected());
    mark("rr-chosen", chosen);
    [left, right].forEach((side, number) => reveal(side, number ? cells.bySlot[selected()] : chosen[0]));
    point(null);
  };
  const slotUnder = ({ target }) => ("slot" in target.dataset ? Number(target.dataset.slot) : null);
  sides.onpointerover = (event) => point(slotUnder(event));
  sides.onpointerleave = () => point(null);
  sides.onclick = (event) => {
    const slot = slotUnder(event);
    if (slot !== null) change({ slot: slot === selected() ? null : sheet.place(slot) });
  };

  const offer = (group, trait, names, chosen) =>
    group.replaceChildren(
      ...names.map((name) => {
        const onclick = () => change({ [trait]: name });
        return element("button", { "aria-pressed": name === chosen, onclick }, LABELS[name] ?? name);
      }),
    );
  watch("_examples", () => list.replaceChildren(...model.get("_examples").map((value) => element("option", { value }))));
  watch("instruction", () => (instruction.value = model.get("instruction")));
  watch("_status", () => {
    status.textContent = model.get("_status");
    following.hidden = !status.textContent;
  });
  watch("_sheet", () => {
    sheet = new Sheet(model.get("_sheet"));
    cells = drawTables(sheet, sheet.show);
    left.replaceChildren(...cells.matrices);
    right.replaceChildren(cells.inLanes);
    offer(matrixChoice, "matrix", sheet.matrices, sheet.matrix);
    offer(showChoice, "show", sheet.shows, sheet.show);
    showChoice.hidden = sheet.shows.length < 2;
    const content = { values: "values", origins: "byte offsets in hex" }[sheet.show];
    leftTitle.textContent = `${sheet.matrix}, ${sheet.shape.join(" × ")} of ${sheet.type}: ${content ?? "lanes"}`;
    rightTitle.textContent = `Lanes: ${content ?? (sheet.shape.length > 2 ? "matrix, " : "") + "row, column"}`;
    notes.textContent = ["Colours tell registers apart.", ...sheet.notes].join(" ");
    select();
  });
  watch("slot", select);
});

/** Scrolls one side, and not the page, until a cell is in sight. */
function reveal(side, cell) {
  if (!cell) return;
  const [outer, inner] = [side.getBoundingClientRect(), cell.getBoundingClientRect()];
  if (inner.top < outer.top || inner.bottom > outer.bottom) side.scrollTop += inner.top - outer.top - outer.height / 2;
  if (inner.left < outer.left || inner.right > outer.right) side.scrollLeft += inner.left - outer.left - outer.width / 2;
}
