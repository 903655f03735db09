// The error map. It has the figures of every layer, so nothing but a click needs Python, and a report can inline it.
import { element, view } from "./base.js";
import { cellCanvas, zoomButtons } from "./cells.js";
import { colourBar, figureText, keepColoured, paletteOf, swatch, typed } from "./colours.js";
import { blockText, menu, plainOptions } from "./controls.js";

// A block's state, as blocks.py numbers them.
const [NOT_RUN, NO_OUTPUT, IDENTICAL, DIFFERS, NONFINITE] = [0, 1, 2, 3, 4];
const STATE_NAMES = ["not run", "nothing compared", "identical", "differs", "NaN or infinity"];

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

export default view(({ model, root, watch, change, fills }) => {
  let layers, layer, numbers, panelNumber = 0;
  const outputs = menu("Output", (output) => change({ output }));
  const metrics = menu("Metric", (metric) => change({ metric }));
  const scales = menu("Scale", (scale) => change({ scale }));
  const panels = menu("Part", (chosen) => ((panelNumber = chosen), draw()));
  const map = cellCanvas("Error map", {
    fills,
    pick: (cell) => numbers[cell] >= 0 && change({ block: layer.label(numbers[cell]) }),
    onMove: ({ zoom }) => Math.round(zoom) !== model.get("zoom") && change({ zoom: Math.round(zoom) }),
  });
  const legend = element("div", { className: "rr-legend" });
  const readout = element("div", { className: "rr-reading", hidden: fills });
  const toolbar = element("div", { className: "rr-toolbar" }, [outputs, metrics, scales, panels].map((each) => each.node), zoomButtons(() => map));
  const caveat = element("b");
  watch("_caveat", () => (caveat.textContent = model.get("_caveat") ?? ""));
  root.classList.add("rr-plot");
  root.append(caveat, toolbar, map.node, legend, readout);

  function describe(number) {
    if (number < 0) return [];
    const title = `${layer.tiles ? "tile" : "block"} ${blockText(layer.label(number))}`;
    if (layer.states[number] < DIFFERS) return [title, STATE_NAMES[layer.states[number]]];
    const lines = Object.keys(layer.figures).map((metric) => [metric, layer.figure(metric, number)]);
    return [title, ...lines.filter(([, value]) => !Number.isNaN(value)).map(([metric, value]) => `${metric}: ${figureText(value)}`)];
  }

  function draw() {
    const [metric, panel, palette] = [model.get("metric"), layer.panels[panelNumber], paletteOf(root)];
    outputs.offer(layers.map(({ output }) => [output, output ?? "all outputs"]), layer.output);
    metrics.offer(plainOptions(Object.keys(layer.figures)), metric);
    scales.offer(plainOptions(["linear", "log"]), model.get("scale"));
    scales.select.disabled = metric === "psnr";
    panels.offer(layer.panels.map(({ title, differing }, at) => [at, `${title}: ${differing} differ`]), panelNumber);

    const { low, high, shade, count } = shading(layer, metric, model.get("scale") === "log");
    const fixed = [null, palette.idle, palette.same, palette.unmeasured, palette.nonfinite];
    const present = new Set(layer.states);
    const unmeasured = layer.differing.filter((number) => layer.states[number] === DIFFERS).length > count;
    legend.replaceChildren(
      ...(count ? [colourBar(palette.ramp, low, high)] : []),
      ...(unmeasured ? [swatch(fixed[DIFFERS], metric === "failing" ? "within the tolerance" : `differs, but not in ${metric}`)] : []),
      ...[NONFINITE, IDENTICAL, NO_OUTPUT, NOT_RUN].filter((state) => present.has(state)).map((state) => swatch(fixed[state], STATE_NAMES[state])),
      element("span", {}, panel.axes),
    );

    numbers = numbersOf(panel, layer.states.length);
    const shades = Float32Array.from(numbers, (number) => shade(number));
    const severity = (cell) => layer.states[numbers[cell]] + (shades[cell] / 2 || 0);
    map.draw({
      rows: panel.rows,
      columns: panel.columns,
      height: numbers.length > 1000 ? 440 : 200,
      stretch: panel.rows === 1 ? 8 : 2,
      colour: (cell) => (Number.isNaN(shades[cell]) ? fixed[layer.states[numbers[cell]]] : palette.ramp(shades[cell])),
      label: (cell) => (Number.isNaN(shades[cell]) ? "" : figureText(layer.figure(metric, numbers[cell]), 3)),
      marks: [...numbers.keys()].filter((cell) => severity(cell) >= DIFFERS).sort((a, b) => severity(a) - severity(b)),
      describe: (cell) => describe(numbers[cell]).join("\n"),
      rowTick: panel.rowTicks.length ? (row) => panel.rowTicks[row] : null,
      columnTick: (column) => panel.columnTicks[column],
    });
    select();
    magnify();
  }

  function select() {
    const number = layer.number(model.get("block"));
    map.select(number < 0 ? -1 : numbers.indexOf(number));
    readout.textContent = describe(number).join(" · ");
  }

  function magnify() {
    const zoom = model.get("zoom") ?? 1;
    if (zoom !== Math.round(map.sight().zoom)) map.zoomOn(Math.max(numbers.indexOf(focus()), 0), zoom);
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
  watch(["metric", "scale"], () => isDrawn && draw());
  watch("zoom", magnify);
  watch("block", () => {
    const before = panelNumber;
    turn();
    (panelNumber === before ? select : draw)();
  });
  isDrawn = true;

  return keepColoured(root, draw);
});
