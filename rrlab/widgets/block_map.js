// The error map. It has the figures of every layer, so nothing but a click needs Python, and a report can inline it.
import { element, view } from "./base.js";
import { cellCanvas, colourBar, figureText, keepDrawn, paletteOf, swatch, typed } from "./cells.js";
import { blockText, menu, plainOptions } from "./controls.js";

// A block's state, as block_map.py numbers them.
const [NOT_RUN, NO_OUTPUT, IDENTICAL, DIFFERS, NONFINITE] = [0, 1, 2, 3, 4];
const STATE_NAMES = ["not run", "nothing compared", "identical", "differs", "NaN or infinity"];
const FEWEST_CELLS = 16; // a side, at the greatest zoom
const MOST_WITHOUT_ZOOM = 50;

/** A layer with its bytes decoded. Only blocks that differ have figures, in the order of their numbers. */
function decodeLayer(layer) {
  const states = typed(Uint8Array, layer.states);
  const slots = new Int32Array(states.length);
  const differing = [];
  states.forEach((state, number) => (slots[number] = state >= DIFFERS ? differing.push(number) - 1 : -1));
  const figures = Object.fromEntries(Object.entries(layer.figures).map(([name, bytes]) => [name, typed(Float32Array, bytes)]));
  const [width, height] = layer.grid ?? [];
  return {
    ...layer,
    states,
    differing,
    figure: (metric, number) => figures[metric][slots[number]],
    label: (number) => layer.tiles?.[number] ?? [number % width, Math.floor(number / width) % height, Math.floor(number / width / height)],
    number: (block) => (!block ? -1 : layer.tiles ? layer.tiles.indexOf(block) : block[0] + width * (block[1] + height * block[2])),
  };
}

function numbersOf(panel, count) {
  const consecutive = (_, cell) => (panel.first + cell < count ? panel.first + cell : -1);
  return panel.cells ?? Int32Array.from({ length: panel.rows * panel.columns }, consecutive);
}

/** The part of a panel that a zoom shows, around one of its cells. */
function windowOn(panel, numbers, zoom, centre) {
  const span = (count, middle) => {
    const length = Math.min(Math.max(Math.ceil(count / zoom), FEWEST_CELLS), count);
    return [Math.min(Math.max(middle - (length >> 1), 0), count - length), length];
  };
  const [top, rows] = span(panel.rows, Math.floor(centre / panel.columns));
  const [left, columns] = span(panel.columns, centre % panel.columns);
  const numberAt = (_, cell) => numbers[(top + Math.floor(cell / columns)) * panel.columns + left + (cell % columns)];
  const isInner = (place, start, length, count) => (place > 0 || !start) && (place < length - 1 || start + length === count);
  return {
    rows,
    columns,
    numbers: Int32Array.from({ length: rows * columns }, numberAt),
    rowTick: panel.rowTicks.length ? (row) => panel.rowTicks[top + row] : null,
    columnTick: (column) => panel.columnTicks[left + column],
    /** Whether all the neighbours of a cell of the window are in sight. */
    surrounds: (cell) => cell >= 0 && isInner(Math.floor(cell / columns), top, rows, panel.rows) && isInner(cell % columns, left, columns, panel.columns),
  };
}

/** `shade(number)` runs from 0 to 1, which is the worst. It is NaN for a block that the metric does not measure. */
function shading(layer, metric, isLog) {
  const isPsnr = metric === "psnr";
  const measured = (number) => {
    const value = layer.states[number] === DIFFERS ? layer.figure(metric, number) : NaN;
    return Number.isFinite(value) && (value > 0 || isPsnr) ? value : NaN;
  };
  const values = layer.differing.map(measured).filter((value) => !Number.isNaN(value));
  let [low, high] = [values.reduce((a, b) => Math.min(a, b), Infinity), values.reduce((a, b) => Math.max(a, b), -Infinity)];
  if (isPsnr) [low, high] = [Math.max(high, low + 1), low];
  else low = isLog ? Math.min(low, high / 10) : 0;
  const scaled = isLog && !isPsnr ? Math.log : (value) => value;
  const shade = (number) => (scaled(measured(number)) - scaled(low)) / (scaled(high) - scaled(low));
  return { low, high, shade, count: values.length };
}

export default view(({ model, root, watch, change }) => {
  let layers, layer, shown, panelNumber = 0;
  const outputs = menu("Output", (output) => change({ output }));
  const metrics = menu("Metric", (metric) => change({ metric }));
  const scales = menu("Scale", (scale) => change({ scale }));
  const zooms = menu("Zoom", (zoom) => change({ zoom }));
  const panels = menu("Part", (chosen) => ((panelNumber = chosen), draw()));
  const map = cellCanvas("Error map", (cell) => shown.numbers[cell] >= 0 && change({ block: layer.label(shown.numbers[cell]) }));
  const legend = element("div", { className: "rr-legend" });
  const readout = element("div", { className: "rr-reading" });
  const toolbar = element("div", { className: "rr-toolbar" }, [outputs, metrics, scales, zooms, panels].map((each) => each.node));
  const caveat = element("b", {}, model.get("_caveat") ?? "");
  root.append(caveat, toolbar, element("div", { className: "rr-figures" }, element("div", {}, map.node, legend), readout));

  function describe(number) {
    if (number < 0) return "";
    const title = `${layer.tiles ? "tile" : "block"} ${blockText(layer.label(number))}`;
    if (layer.states[number] < DIFFERS) return `${title}\n${STATE_NAMES[layer.states[number]]}`;
    const lines = Object.keys(layer.figures).map((metric) => [metric, layer.figure(metric, number)]);
    return [title, ...lines.filter(([, value]) => !Number.isNaN(value)).map(([metric, value]) => `${metric}: ${figureText(value)}`)].join("\n");
  }

  function draw() {
    const [metric, panel, palette] = [model.get("metric"), layer.panels[panelNumber], paletteOf(root)];
    outputs.offer(layers.map(({ output }) => [output, output ?? "all"]), layer.output);
    metrics.offer(plainOptions(Object.keys(layer.figures)), metric);
    scales.offer(plainOptions(["linear", "log"]), model.get("scale"));
    scales.select.disabled = metric === "psnr";
    panels.offer(layer.panels.map(({ title, differing }, at) => [at, `${title}: ${differing} differ`]), panelNumber);

    const { low, high, shade, count } = shading(layer, metric, model.get("scale") === "log");
    const fixed = [null, palette.idle, palette.same, palette.unmeasured, palette.nonfinite];
    const [all, zoom] = [numbersOf(panel, layer.states.length), model.get("zoom") ?? 1];
    const side = Math.max(panel.rows, panel.columns);
    const levels = side > MOST_WITHOUT_ZOOM ? Math.floor(Math.log2(side / FEWEST_CELLS)) + 1 : 1;
    zooms.offer(Array.from({ length: levels }, (_, level) => [2 ** level, `${2 ** level}×`]), zoom);
    shown = windowOn(panel, all, zoom, Math.max(all.indexOf(focus()), 0));
    const { numbers } = shown;
    const shades = Float32Array.from(numbers, (number) => shade(number));
    const severity = (cell) => layer.states[numbers[cell]] + (shades[cell] / 2 || 0);
    const colour = (cell) => (Number.isNaN(shades[cell]) ? fixed[layer.states[numbers[cell]]] : palette.ramp(shades[cell]));
    const marks = [...numbers.keys()].filter((cell) => severity(cell) >= DIFFERS).sort((a, b) => severity(a) - severity(b));
    const [width, height] = [Math.max((root.clientWidth || 900) - 230, 300), all.length > 1000 ? 440 : 200];
    map.draw({ ...shown, width, height, colour, marks, describe: (cell) => describe(numbers[cell]) });

    legend.style.maxWidth = `${width}px`;
    const present = new Set(layer.states);
    const unmeasured = layer.differing.filter((number) => layer.states[number] === DIFFERS).length > count;
    legend.replaceChildren(
      ...(count ? [colourBar(palette.ramp, low, high)] : []),
      ...(unmeasured ? [swatch(fixed[DIFFERS], metric === "failing" ? "within the tolerance" : `differs, but not in ${metric}`)] : []),
      ...[NONFINITE, IDENTICAL, NO_OUTPUT, NOT_RUN].filter((state) => present.has(state)).map((state) => swatch(fixed[state], STATE_NAMES[state])),
      element("span", {}, panel.axes),
    );
    select();
  }

  function select() {
    const number = layer.number(model.get("block"));
    map.select(number < 0 ? -1 : shown.numbers.indexOf(number));
    readout.textContent = describe(number);
  }

  /** The picked block, or else the worst one. */
  function focus() {
    const picked = layer.number(model.get("block"));
    return picked < 0 ? layer.number(layer.worst) : picked;
  }

  /** Turns to the part that holds it. */
  function turn() {
    const number = focus();
    const holds = (panel) => panel.cells?.includes(number) ?? number < panel.first + panel.rows * panel.columns;
    panelNumber = Math.max(layer.panels.findIndex(holds), 0);
  }

  watch(["_layers", "output"], () => {
    layers = model.get("_layers");
    layer = decodeLayer(layers.find(({ output }) => output === model.get("output")) ?? layers[0]);
    turn();
    draw();
  });
  let isDrawn = false; // `watch` also calls at once
  watch(["metric", "scale", "zoom"], () => isDrawn && draw());
  watch("block", () => {
    const before = panelNumber;
    turn();
    (panelNumber === before && shown.surrounds(shown.numbers.indexOf(focus())) ? select : draw)();
  });
  isDrawn = true;

  return keepDrawn(root, draw);
});
