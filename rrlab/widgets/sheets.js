// Values as heat maps: one, or expected, actual and their difference. Clicking a cell picks its `element`.
import { element, view } from "./base.js";
import { cellCanvas, zoomButtons } from "./cells.js";
import { colourBar, figureText, keepColoured, paletteOf, swatch, typed } from "./colours.js";
import { menu, plainOptions, traitMenus } from "./controls.js";
import { arrange, arranged } from "./panes.js";

const LEAST_FIGURE = { width: 230, height: 200 }; // pixels: where three do not fit, a menu chooses one
const LARGEST_VALUE = { across: 64, down: 24 }; // pixels of a cell

const largestFinite = (values) => values.reduce((most, value) => (Number.isFinite(value) ? Math.max(most, Math.abs(value)) : most), 0);

export default view((context) => {
  const { model, root, watch, pick, fills } = context;
  let sheet = {}, flat, differs, values;
  const indexOf = (cell) => {
    let rest = flat[cell];
    return sheet.shape.toReversed().map((length) => [rest % length, (rest = Math.floor(rest / length))][0]).reverse();
  };
  const figures = ["expected", "actual", "difference"].map((name) => {
    const cells = cellCanvas(name, {
      fills,
      pick: (cell) => flat[cell] >= 0 && pick("element", indexOf(cell)),
      onMove: (sight) => figures.forEach((other) => other.cells !== cells && other.cells.follow(sight)),
    });
    const [title, legend] = [element("b", {}, name === "difference" ? "|difference|" : name), element("div", { className: "rr-legend" })];
    return { name, cells, title, legend, node: element("div", { className: "rr-figure" }, title, cells.node, legend) };
  });
  const choice = menu("Show", (name) => arrange(context, "figure", name));
  const zoom = zoomButtons(() => figures.find(({ node }) => !node.hidden).cells);
  const row = element("div", { className: "rr-figures" }, figures.map(({ node }) => node));
  const readout = element("div", { className: "rr-reading" });
  root.classList.add("rr-plot");
  root.append(element("div", { className: "rr-toolbar" }, traitMenus(context), choice.node, zoom), row, readout);

  function describe(cell) {
    if (flat[cell] < 0) return "";
    const lines = Object.entries(values).map(([name, each]) => `${values.actual ? name : "value"}: ${figureText(each[cell], 9)}`);
    return [`${sheet.name}[${indexOf(cell).join(", ")}]`, ...lines].join("\n");
  }

  function layOut() {
    const names = Object.keys(sheet.values ?? {});
    const isStrip = sheet.values && sheet.columnTicks.length >= 8 * sheet.rowTicks.length;
    const fitAcross = row.clientWidth >= names.length * LEAST_FIGURE.width && !(isStrip && !fills);
    const allFit = fitAcross || !fills || row.clientHeight >= names.length * LEAST_FIGURE.height;
    const usual = names.length > 1 && differs.includes(1) ? "difference" : "expected";
    const chosen = names.find((name) => name === arranged(context, "figure")) ?? usual;
    row.dataset.way = fitAcross ? "across" : "down";
    choice.offer(allFit ? [] : plainOptions(names), chosen);
    zoom.hidden = !names.length;
    for (const { name, node, title } of figures) {
      node.hidden = !names.includes(name) || !(allFit || name === chosen);
      title.hidden = !allFit || names.length < 2;
    }
  }

  function drawFigure({ name, cells, legend }, palette) {
    const [own, isDifference] = [values[name], name === "difference"];
    const limit = (isDifference ? largestFinite(own) : largestFinite(values.expected) || largestFinite(own)) || 1;
    const colour = (cell) => {
      if (flat[cell] < 0) return null;
      if (!Number.isFinite(own[cell])) return palette.nonfinite;
      if (!isDifference) return palette.diverging(0.5 + own[cell] / limit / 2);
      if (!differs[cell]) return palette.same;
      return own[cell] ? palette.ramp(Math.abs(own[cell]) / limit) : palette.unmeasured;
    };
    const severity = (cell) => (Number.isFinite(own[cell]) ? Math.abs(own[cell]) : Number.MAX_VALUE);
    const wrong = isDifference ? [...flat.keys()].filter((cell) => differs[cell]).sort((a, b) => severity(a) - severity(b)) : [];
    const hasNonfinite = own.some((value, cell) => flat[cell] >= 0 && !Number.isFinite(value));
    legend.replaceChildren(
      !isDifference ? colourBar(palette.diverging, -limit, limit) : wrong.length ? colourBar(palette.ramp, 0, limit) : swatch(palette.same, "equal"),
      ...(hasNonfinite ? [swatch(palette.nonfinite, "NaN or infinity")] : []),
      ...(wrong.some((cell) => own[cell] === 0) ? [swatch(palette.unmeasured, "other bits")] : []),
      element("span", {}, sheet.axes),
    );
    cells.draw({
      rows: sheet.rowTicks.length,
      columns: sheet.columnTicks.length,
      height: 260,
      largest: LARGEST_VALUE,
      stretch: 3,
      colour,
      label: (cell) => (flat[cell] < 0 || (isDifference && !differs[cell]) ? "" : figureText(own[cell], 3)),
      marks: wrong,
      describe,
      rowTick: (at) => sheet.rowTicks[at],
      columnTick: (at) => sheet.columnTicks[at],
    });
  }

  function draw() {
    sheet = model.get("_sheet");
    if (sheet.values) {
      [flat, differs] = [typed(Float64Array, sheet.flat), typed(Uint8Array, sheet.differs)];
      values = Object.fromEntries(Object.entries(sheet.values).map(([name, bytes]) => [name, typed(Float64Array, bytes)]));
    }
    layOut();
    for (const figure of figures) if (sheet.values?.[figure.name]) drawFigure(figure, paletteOf(root));
    select();
  }

  function select() {
    const index = model.get("element");
    const cell = index && sheet.values ? flat.indexOf(index.reduce((sum, each, axis) => sum * sheet.shape[axis] + each, 0)) : -1;
    for (const { cells } of figures) cells.select(cell);
  }

  watch("_sheet", draw);
  watch("element", select);
  watch("_arrangement", layOut);
  watch(["_readout", "_sheet"], () => {
    readout.textContent = model.get("_readout") || (sheet.caption ?? "");
    readout.className = `rr-reading ${model.get("_readout") ? "rr-mono" : "rr-muted"}`;
  });
  new ResizeObserver(() => requestAnimationFrame(layOut)).observe(row);
  return keepColoured(root, draw);
});
