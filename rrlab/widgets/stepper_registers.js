// The stepper's page of registers: a row for each lane or, on a matrix instruction, its operands as matrices.

import { element } from "./base.js";
import { NONFINITE, classes, labelled, optionsOf, scrollBox, watchSceneOn } from "./stepper_panels.js";
import { refill, textTable } from "./text_table.js";

export const LANES = 32;
const ROW_HEIGHT = 15;
const THUMBNAIL_SIDE = 48;
const SIGNS = { B: "×", C: "+", D: "=" };

/** The cells of one lane's register, lowest part first. */
function valueCells({ values, before, bits }, lane) {
  return values[lane].map((text, part) => {
    const old = before?.[lane][part] ?? text;
    const className = classes({ "rr-opens": !part, "rr-changed": old !== text, "rr-nonfinite": NONFINITE.test(text) });
    return { text, className, title: old === text ? bits[lane] : `${bits[lane]}, was ${old}` };
  });
}

const registersOf = ({ groups }) => groups.flatMap((group) => group.registers);

/** The head and the body of a table with a row for each lane, and a column for each part of each register. */
function laneRows(scene, chosenLane, threads) {
  const { shownWarp, active, groups } = scene;
  const registers = registersOf(scene);
  const spanOf = (spanned) => spanned.reduce((sum, { values }) => sum + values[0].length, 0);
  const titles = groups.map((group) => ({ text: group.title, span: spanOf(group.registers), className: "rr-opens", isLeft: true }));
  const names = registers.map((each) => ({ text: `${each.label} ${each.format}`.trim(), span: spanOf([each]), className: "rr-opens rr-label" }));
  const body = Array.from({ length: Math.min(LANES, threads - shownWarp * LANES) }, (_, lane) => {
    const isActive = (active >>> lane) & 1;
    const heading = { text: `${shownWarp * LANES + lane} ${isActive ? "●" : "○"}`, title: `Lane ${lane} ${isActive ? "runs" : "does not run"} this step` };
    const className = classes({ "rr-idle": !isActive, "rr-chosen": lane === chosenLane });
    return { className, cells: [heading, ...registers.flatMap((register) => valueCells(register, lane))] };
  });
  return [[{ cells: [{ text: "" }, ...titles] }, { cells: [{ text: "thread" }, ...names] }], body];
}

/** For each element [r, g, b, a]: blue below zero and orange above, as strong as it is large. It suits either theme. */
function shadesOf({ values }) {
  const numbers = values.map(Number);
  const limit = numbers.reduce((most, each) => (Number.isFinite(each) ? Math.max(most, Math.abs(each)) : most), 0) || 1;
  return numbers.map((each) =>
    Number.isFinite(each) ? [...(each < 0 ? [60, 150, 220] : [230, 159, 0]), Math.round((255 * Math.abs(each)) / limit)] : [213, 60, 0, 255],
  );
}

function drawThumbnail(canvas, matrix) {
  const { columns, values } = matrix;
  const rows = values.length / columns;
  const scale = THUMBNAIL_SIDE / Math.max(rows, columns / 2);
  Object.assign(canvas, { width: columns, height: rows });
  Object.assign(canvas.style, { width: `${columns * scale}px`, height: `${rows * scale}px` });
  canvas.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(shadesOf(matrix).flat()), columns), 0, 0);
}

/** The head and the body of a table. */
function matrixRows(matrix) {
  const { name, columns, values } = matrix;
  const shades = shadesOf(matrix);
  const cell = (row, column) => {
    const value = values[row * columns + column];
    const [red, green, blue, strength] = shades[row * columns + column];
    return {
      text: Number.isFinite(Number(value)) && /[.e]/.test(value) ? String(Number(Number(value).toPrecision(3))) : value,
      className: classes({ "rr-nonfinite": NONFINITE.test(value) }),
      title: `${name}[${row}, ${column}] = ${value}`,
      background: `rgb(${red} ${green} ${blue} / ${strength / 600})`,
    };
  };
  const rowOf = (text, make) => ({ cells: [{ text }, ...Array.from({ length: columns }, (_, column) => make(column))] });
  const body = Array.from({ length: values.length / columns }, (_, row) => rowOf(String(row), (column) => cell(row, column)));
  return [[rowOf(name, (column) => ({ text: String(column) }))], body];
}

/** `explain(command, ...values)` is called for a click on a value. */
export function registersPage(context, explain) {
  const { model, watch, change, hasKernel, scene, chosenThread } = context;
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

  const lanes = textTable("rr-lane-table", (lane, column) => {
    const thread = scene().shownWarp * LANES + lane;
    const parts = registersOf(scene()).flatMap(({ name, step, values }) => values[0].map((_, part) => [name, thread, part, step]));
    change({ thread });
    if (column) explain("explain", ...parts[column - 1]);
  });
  const shownMatrix = () => scene().matrices.find(({ name }) => name === chosenMatrix) ?? scene().matrices[0];
  const elements = textTable("rr-matrix", (row, column) => {
    const { name, columns } = shownMatrix();
    if (column) explain("explain_element", name, row * columns + column - 1, scene().step);
  });
  const formula = element("div", { className: "rr-formula" });

  function createOperand(index) {
    const onclick = () => {
      chosenMatrix = scene().matrices[index].name;
      box.node.focus({ preventScroll: true });
      draw();
    };
    return element("span", {}, element("button", { onclick }, element("canvas"), element("small")));
  }

  function drawMatrices(matrices) {
    refill(formula, matrices, createOperand, (operand, matrix, index) => {
      const button = operand.firstChild;
      operand.dataset.sign = (index > 0 && SIGNS[matrix.name]) || "";
      button.ariaPressed = matrix === shownMatrix();
      button.lastChild.textContent = `${matrix.name} ${matrix.values.length / matrix.columns}×${matrix.columns} ${matrix.format}`;
      drawThumbnail(button.firstChild, matrix);
    });
    elements.show(...matrixRows(shownMatrix()));
    if (formula.parentNode) return;
    revealed = null;
    box.show(formula, elements.node);
    box.node.scrollTo(0, 0);
  }

  function draw() {
    const [shown, lane] = [scene(), chosenThread() % LANES];
    laneChoice.hidden = !shown.isOnMatrices;
    if (!shown.groups) return;
    if (shown.matrices.length) return drawMatrices(shown.matrices);
    lanes.show(...laneRows(shown, lane, model.get("_program").threads), Math.max(inSight, lane + 1));
    if (!lanes.node.parentNode) box.show(lanes.node);
    if (lane === revealed || !box.node.clientHeight) return;
    revealed = lane;
    const [row, room] = [(revealed + 2) * ROW_HEIGHT - box.node.scrollTop, box.node.clientHeight];
    if (row < 2 * ROW_HEIGHT || row + ROW_HEIGHT > room) box.node.scrollTop += row - (room + ROW_HEIGHT) / 2;
  }

  watchSceneOn(context, node, ["thread"], draw);
  const lanesInSight = () => (box.node.scrollTop ? LANES : Math.ceil(box.node.clientHeight / ROW_HEIGHT) - 1);
  box.node.addEventListener("scroll", () => {
    const before = inSight;
    inSight = lanesInSight();
    if (inSight > before && !scene().matrices?.length) draw();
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
