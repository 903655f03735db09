// Values as heat maps: one, or expected, actual and their difference. Clicking a cell picks its `element`.
import { element, view } from "./base.js";
import { cellCanvas, colourBar, figureText, keepDrawn, paletteOf, swatch, typed } from "./cells.js";
import { traitMenus } from "./controls.js";

const largestFinite = (values) => values.reduce((most, value) => (Number.isFinite(value) ? Math.max(most, Math.abs(value)) : most), 0);

export default view((context) => {
  const { model, root, watch, change } = context;
  let sheet, flat, differs, values;
  const indexOf = (cell) => {
    let rest = flat[cell];
    return sheet.shape.toReversed().map((length) => [rest % length, (rest = Math.floor(rest / length))][0]).reverse();
  };
  const figures = ["expected", "actual", "difference"].map((name) => {
    const cells = cellCanvas(name, (cell) => flat[cell] >= 0 && change({ element: indexOf(cell) }));
    const [title, legend] = [element("b"), element("div", { className: "rr-legend" })];
    return { name, cells, title, legend, node: element("div", {}, title, cells.node, legend) };
  });
  const caption = element("span", { className: "rr-muted" });
  const readout = element("div", { className: "rr-reading rr-mono" });
  const toolbar = element("div", { className: "rr-toolbar" }, traitMenus(context), caption);
  root.append(toolbar, element("div", { className: "rr-figures" }, figures.map(({ node }) => node)), readout);

  function describe(cell) {
    if (flat[cell] < 0) return "";
    const lines = Object.entries(values).map(([name, each]) => `${values.actual ? name : "value"}: ${figureText(each[cell], 7)}`);
    return [`${sheet.name}[${indexOf(cell).join(", ")}]`, ...lines].join("\n");
  }

  function draw() {
    sheet = model.get("_sheet");
    caption.textContent = sheet.caption ?? "";
    for (const { name, node } of figures) node.hidden = !sheet.values?.[name];
    if (!sheet.values) return;
    [flat, differs] = [typed(Float64Array, sheet.flat), typed(Uint8Array, sheet.differs)];
    values = Object.fromEntries(Object.entries(sheet.values).map(([name, bytes]) => [name, typed(Float64Array, bytes)]));
    const [palette, rows, columns] = [paletteOf(root), sheet.rowTicks.length, sheet.columnTicks.length];
    const room = (root.clientWidth || 900) - 8;
    const margin = 7 * String(sheet.rowTicks.at(-1)).length + 38;
    const width = (values.actual && columns < 8 * rows ? Math.max(room / 3, 200) : room) - margin;

    for (const { name, cells, title, legend } of figures.filter(({ node }) => !node.hidden)) {
      const isDifference = name === "difference";
      const limit = (isDifference ? largestFinite(values.difference) : largestFinite(values.expected) || largestFinite(values[name])) || 1;
      const colour = (cell) => {
        const value = values[name][cell];
        if (flat[cell] < 0) return null;
        if (!Number.isFinite(value)) return palette.nonfinite;
        if (!isDifference) return palette.diverging(0.5 + value / limit / 2);
        if (!differs[cell]) return palette.same;
        return value ? palette.ramp(Math.abs(value) / limit) : palette.unmeasured;
      };
      const wrong = isDifference ? [...flat.keys()].filter((cell) => differs[cell]) : [];
      const [rowTick, columnTick] = [(row) => sheet.rowTicks[row], (column) => sheet.columnTicks[column]];
      cells.draw({ rows, columns, width, height: 260, largest: 24, colour, marks: wrong, rowTick, columnTick, describe });
      title.textContent = values.actual ? (isDifference ? "|difference|" : name) : "";
      const hasNonfinite = values[name].some((value, cell) => flat[cell] >= 0 && !Number.isFinite(value));
      legend.replaceChildren(
        !isDifference ? colourBar(palette.diverging, -limit, limit) : wrong.length ? colourBar(palette.ramp, 0, limit) : swatch(palette.same, "equal"),
        ...(hasNonfinite ? [swatch(palette.nonfinite, "NaN or infinity")] : []),
        ...(wrong.some((cell) => values[name][cell] === 0) ? [swatch(palette.unmeasured, "other bits")] : []),
      );
    }
    select();
  }

  function select() {
    const index = model.get("element");
    const cell = index && sheet.values ? flat.indexOf(index.reduce((sum, each, axis) => sum * sheet.shape[axis] + each, 0)) : -1;
    for (const { cells, node } of figures) if (!node.hidden) cells.select(cell);
  }

  watch("_sheet", draw);
  watch("element", select);
  watch("_readout", () => (readout.textContent = model.get("_readout")));
  return keepDrawn(root, draw);
});
