// A picture that Python has developed, with its controls.
import { element, view } from "./base.js";
import { cellCanvas, keepDrawn, typed } from "./cells.js";
import { traitMenus } from "./controls.js";

const STOPS = 12; // how far the slider reaches each way

export default view((context) => {
  const { model, root, watch, change } = context;
  let frame;
  const place = (cell) => [Math.floor(cell / frame.columns), cell % frame.columns];
  const picture = cellCanvas("Picture", (cell) => change({ _clicked: place(cell) }));
  const stops = element("span");
  const showStops = () => (stops.textContent = `${slider.value > 0 ? "+" : ""}${slider.value} stops`);
  const slider = element("input", { type: "range", step: 0.5, "aria-label": "Exposure", oninput: showStops });
  slider.onchange = () => change({ exposure: slider.valueAsNumber });
  const exposure = element("label", { className: "rr-control" }, element("span", { className: "rr-muted" }, "Exposure"), slider, stops);
  const readout = element("div", { className: "rr-reading rr-mono" });
  root.append(element("div", { className: "rr-toolbar" }, traitMenus(context), exposure), picture.node, readout);

  function draw() {
    frame = model.get("_frame");
    if (!frame.pixels) return;
    const tick = (at) => at * frame.step;
    const describe = (cell) => place(cell).map((at, axis) => `${"yx"[axis]} ${tick(at)}`).join(", ");
    const [width, height] = [(root.clientWidth || 900) - 60, frame.rows > 100 ? 600 : 290];
    picture.draw({ ...frame, pixels: typed(Uint8Array, frame.pixels), width, height, describe, rowTick: tick, columnTick: tick });
    select();
  }

  function select() {
    const [row, column] = model.get("pixel")?.map((at) => Math.floor(at / frame.step)) ?? [];
    picture.select(row === undefined ? -1 : row * frame.columns + column);
  }

  watch("_frame", draw);
  watch("pixel", select);
  watch("_readout", () => (readout.textContent = model.get("_readout")));
  watch("exposure", () => {
    const value = model.get("exposure");
    if (!slider.max || value <= Number(slider.min) || value >= Number(slider.max)) Object.assign(slider, { min: value - STOPS, max: value + STOPS });
    slider.value = value;
    showStops();
  });
  return keepDrawn(root, draw);
});
