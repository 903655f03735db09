// The stepper's page of registers: a row for each lane or, on a matrix instruction, its operands as matrices.

import { element } from "./base.js";
import { NONFINITE, classes, labelled, optionsOf, scrollBox, watchFrameOn } from "./stepper_panels.js";

export const LANES = 32;
const ROW_HEIGHT = 15;
const THUMBNAIL_SIDE = 48;
const SIGNS = { B: "×", C: "+", D: "=" };

/** The cells of one lane's register, lowest part first. */
function valueCells({ name, step, values, before, bits }, lane) {
  return values[lane].map((value, part) => {
    const old = before?.[lane][part] ?? value;
    const className = classes({ "rr-opens": !part, "rr-changed": old !== value, "rr-nonfinite": NONFINITE.test(value) });
    const title = old === value ? bits[lane] : `${bits[lane]}, was ${old}`;
    return element("td", { className, title, dataset: { register: name, part, step } }, value);
  });
}

/** A row for each of the first `most` lanes, with room for the others, and a column for each part of each register. */
function laneTable({ shownWarp, active, groups }, chosenLane, threads, most) {
  const registers = groups.flatMap((group) => group.registers);
  const heading = (spanned, ...content) => {
    const colSpan = spanned.reduce((sum, { values }) => sum + values[0].length, 0);
    return element("th", { colSpan, className: "rr-opens" }, content);
  };
  const titles = groups.map((group) => heading(group.registers, group.title));
  const names = registers.map((each) => heading([each], each.label, " ", element("small", {}, each.format)));
  const lanes = Math.min(LANES, threads - shownWarp * LANES);
  const rows = Array.from({ length: Math.min(lanes, most) }, (_, lane) => {
    const thread = shownWarp * LANES + lane;
    const isActive = (active >>> lane) & 1;
    const title = `Lane ${lane} ${isActive ? "runs" : "does not run"} this step`;
    return element(
      "tr",
      { className: classes({ "rr-idle": !isActive, "rr-chosen": lane === chosenLane }), dataset: { thread } },
      element("th", { title }, `${thread} ${isActive ? "●" : "○"}`),
      registers.flatMap((register) => valueCells(register, lane)),
    );
  });
  const head = [element("tr", {}, element("th"), titles), element("tr", {}, element("th", {}, "thread"), names)];
  const style = { marginBottom: `${(lanes - rows.length) * ROW_HEIGHT}px` };
  return element("table", { style }, element("thead", {}, head), element("tbody", {}, rows));
}

/** For each element [r, g, b, a]: blue below zero and orange above, as strong as it is large. It suits either theme. */
function shadesOf({ values }) {
  const numbers = values.map(Number);
  const limit = numbers.reduce((most, each) => (Number.isFinite(each) ? Math.max(most, Math.abs(each)) : most), 0) || 1;
  return numbers.map((each) =>
    Number.isFinite(each) ? [...(each < 0 ? [60, 150, 220] : [230, 159, 0]), Math.round((255 * Math.abs(each)) / limit)] : [213, 60, 0, 255],
  );
}

function thumbnail(matrix) {
  const { columns, values } = matrix;
  const rows = values.length / columns;
  const scale = THUMBNAIL_SIDE / Math.max(rows, columns / 2);
  const style = { width: `${columns * scale}px`, height: `${rows * scale}px` };
  const canvas = element("canvas", { width: columns, height: rows, style });
  canvas.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(shadesOf(matrix).flat()), columns), 0, 0);
  return canvas;
}

function matrixTable(matrix) {
  const { name, columns, values } = matrix;
  const shades = shadesOf(matrix);
  const cell = (index) => {
    const [red, green, blue, strength] = shades[index];
    const style = { background: `rgb(${red} ${green} ${blue} / ${strength / 600})` };
    const title = `${name}[${Math.floor(index / columns)}, ${index % columns}] = ${values[index]}`;
    const brief = Number.isFinite(Number(values[index])) && /[.e]/.test(values[index]) ? String(Number(Number(values[index]).toPrecision(3))) : values[index];
    return element("td", { title, style, className: classes({ "rr-nonfinite": NONFINITE.test(values[index]) }), dataset: { matrix: name, index } }, brief);
  };
  const across = (make) => Array.from({ length: columns }, (_, column) => make(column));
  const head = element("tr", {}, element("th", {}, name), across((column) => element("th", {}, String(column))));
  const rows = Array.from({ length: values.length / columns }, (_, row) =>
    element("tr", {}, element("th", {}, String(row)), across((column) => cell(row * columns + column))),
  );
  return element("table", { className: "rr-matrix" }, element("thead", {}, head), element("tbody", {}, rows));
}

/** `explain(command, ...values)` is called for a click on a value. */
export function registersPage(context, explain) {
  const { model, watch, change, hasKernel, frame } = context;
  const format = element("select", { onchange: () => change({ format: format.value }) }, optionsOf(model.get("_program").formats));
  const watched = element("input", { className: "rr-mono", size: 10, placeholder: "names", dataset: { field: "watched" } });
  watched.onchange = () => change({ watched: watched.value.split(/[\s,]+/).filter(Boolean) });
  const byLane = element("input", { type: "checkbox", onchange: () => change({ _by_lane: byLane.checked }) });
  const laneChoice = element("label", { className: "rr-muted" }, byLane, " by lane");
  const toolbar = element("div", { className: "rr-toolbar", hidden: !hasKernel }, labelled("format", format), labelled("watch", watched), laneChoice);
  const box = scrollBox("rr-lanes");
  const node = element("div", { className: "rr-page", hidden: true }, toolbar, box.node);
  let chosenMatrix = "D";
  let revealed = null; // the lane that was last scrolled to
  let inSight = LANES; // from the first lane on. To lay out the others would slow every step

  function drawMatrices(matrices) {
    const chosen = matrices.find(({ name }) => name === chosenMatrix) ?? matrices[0];
    const button = (matrix) => {
      const onclick = () => {
        chosenMatrix = matrix.name;
        box.node.focus({ preventScroll: true });
        draw();
      };
      const caption = `${matrix.name} ${matrix.values.length / matrix.columns}×${matrix.columns} ${matrix.format}`;
      return element("button", { onclick, ariaPressed: matrix === chosen }, thumbnail(matrix), element("small", {}, caption));
    };
    const formula = matrices.flatMap((matrix, at) => [at > 0 && (SIGNS[matrix.name] ?? ""), button(matrix)]);
    if (!box.node.querySelector(".rr-formula")) box.node.scrollTo(0, 0); // it has shown lanes until now
    revealed = null;
    box.show(element("div", { className: "rr-formula" }, formula), matrixTable(chosen));
  }

  function draw() {
    const [shown, lane] = [frame(), model.get("thread") % LANES];
    laneChoice.hidden = !shown.isOnMatrices;
    if (!shown.groups) return;
    if (shown.matrices.length) return drawMatrices(shown.matrices);
    box.show(laneTable(shown, lane, model.get("_program").threads, Math.max(inSight, lane + 1)));
    if (lane === revealed || !box.node.clientHeight) return;
    revealed = lane;
    const [row, room] = [(revealed + 2) * ROW_HEIGHT - box.node.scrollTop, box.node.clientHeight];
    if (row < 2 * ROW_HEIGHT || row + ROW_HEIGHT > room) box.node.scrollTop += row - (room + ROW_HEIGHT) / 2;
  }

  box.node.onclick = ({ target }) => {
    const { register, part, step, matrix, index } = target.dataset;
    if (matrix) explain("explain_element", matrix, Number(index));
    const row = target.closest("[data-thread]");
    if (!row) return;
    const thread = Number(row.dataset.thread);
    change({ thread });
    if (register) explain("explain", register, thread, Number(part), Number(step));
  };
  watchFrameOn(context, node, ["thread"], draw);
  const lanesInSight = () => (box.node.scrollTop ? LANES : Math.ceil(box.node.clientHeight / ROW_HEIGHT) - 1);
  box.node.addEventListener("scroll", () => {
    const before = inSight;
    inSight = lanesInSight();
    if (inSight > before && !frame().matrices?.length) draw();
  });
  const observer = new ResizeObserver(() => {
    [revealed, inSight] = [null, lanesInSight()];
    if (box.node.clientHeight) draw();
  });
  observer.observe(box.node);
  if (hasKernel) {
    watch("format", () => (format.value = model.get("format")));
    watch("_by_lane", () => (byLane.checked = model.get("_by_lane")));
    watch("watched", () => watched.ariaInvalid || (watched.value = model.get("watched").join(" "))); // a typing error stays, to be mended
  }
  return { node, close: () => observer.disconnect() };
}
