// A picture that Python develops, with its controls and the thumbnails of the others.
import { element, view } from "./base.js";
import { cellCanvas, layerOf, zoomButtons } from "./cells.js";
import { typed } from "./colours.js";
import { traitMenus } from "./controls.js";

const STOPS = 12; // how far the slider reaches each way
const SETTLING_MILLISECONDS = 120; // before the part in sight is asked for
const REACH = 2; // pixels of the screen, within which a click or the pointer finds the strongest of a shrunk picture

/** A thumbnail is asked for when it comes into sight, since Python must read the whole picture for it. */
function thumbnailsOf({ model, watch, change, ask }) {
  const node = element("div", { className: "rr-thumbnails", role: "listbox", "aria-label": "Image" });
  const appearing = new IntersectionObserver((entries) => {
    for (const { target } of entries.filter(({ isIntersecting }) => isIntersecting)) {
      appearing.unobserve(target);
      ask("thumbnail", target.value).then((source) => (target.firstChild.style.backgroundImage = `url("${source}")`), () => {});
    }
  });
  const option = ({ name, subject, moment, title }) =>
    element(
      "button",
      { role: "option", value: name, title, onclick: () => change({ image: name }) },
      element("i"),
      element("span", { className: "rr-clipped" }, subject),
      " ",
      element("span", { className: "rr-clipped rr-muted" }, moment),
    );
  const mark = () => {
    for (const each of node.children) each.ariaSelected = each.value === model.get("image");
  };
  watch("_catalogue", () => {
    const [{ pictures = [] }, { scrollTop }] = [model.get("_catalogue"), node];
    appearing.disconnect();
    node.replaceChildren(...pictures.map(option));
    Object.assign(node, { scrollTop, hidden: pictures.length < 2 });
    for (const each of node.children) appearing.observe(each);
    mark();
  });
  watch("image", mark);
  return node;
}

function exposureControl({ model, watch, change }) {
  const stops = element("span", { className: "rr-stops" });
  const showStops = () => (stops.textContent = `${slider.value > 0 ? "+" : ""}${slider.value} stops`);
  const slider = element("input", { type: "range", step: 0.5, "aria-label": "Exposure", title: "Exposure", oninput: showStops });
  slider.onchange = () => change({ exposure: slider.valueAsNumber });
  watch("exposure", () => {
    const value = model.get("exposure");
    if (!slider.max || value <= Number(slider.min) || value >= Number(slider.max)) Object.assign(slider, { min: value - STOPS, max: value + STOPS });
    slider.value = value;
    showStops();
  });
  return element("label", { className: "rr-control" }, element("span", { className: "rr-muted" }, "Exposure"), slider, stops);
}

export default view((context) => {
  const { model, root, watch, command, ask, fills } = context;
  let frame, overview, timer, wanted;
  const place = (cell) => [Math.floor(cell / frame.columns), cell % frame.columns];
  const reach = () => (picture.sight().across < 1 ? Math.ceil(REACH / picture.sight().across) : 0);
  const picture = cellCanvas("Picture", {
    fills,
    pick: (cell, { isExact }) => command("click", ...place(cell), isExact ? 0 : reach()),
    onPaint: (sight) => {
      clearTimeout(timer);
      timer = setTimeout(() => sharpen(sight).catch(console.warn), SETTLING_MILLISECONDS);
    },
  });
  const [caption, readout] = ["rr-muted rr-clipped rr-picture-caption", "rr-reading rr-mono"].map((className) => element("div", { className }));
  root.classList.add("rr-plot", "rr-images");
  root.append(
    element("div", { className: "rr-toolbar" }, traitMenus(context), exposureControl(context), zoomButtons(() => picture)),
    element("div", { className: "rr-figures" }, element("div", { className: "rr-figure" }, picture.node), thumbnailsOf(context)),
    caption,
    readout,
  );

  function draw(...patches) {
    const [{ rows, columns }, tick] = [frame, (at) => at];
    const describe = (cell) => ask("texts_at", ...place(cell), reach()).catch(() => "");
    picture.draw({ rows, columns, layers: [overview, ...patches], height: rows > 100 ? 520 : 300, describe, rowTick: tick, columnTick: tick });
    select();
  }

  function select() {
    const pixel = model.get("pixel");
    picture.select(pixel ? pixel[0] * frame.columns + pixel[1] : -1);
  }

  /** Covers what is in sight with a patch at the screen's resolution: the overview may be too coarse, or too fine to show whole. */
  async function sharpen({ left, top, across, down, width, height }) {
    const step = Math.ceil(1 / across);
    const corner = { top: step * Math.floor(top / step), left: step * Math.floor(left / step), step };
    const [bottom, right] = [Math.min(Math.ceil(top + height / down), frame.rows), Math.min(Math.ceil(left + width / across), frame.columns)];
    const request = [corner.top, corner.left, bottom, right, step];
    if (String(request) === String(wanted) || (step === frame.step && !wanted)) return;
    wanted = request;
    const bytes = await ask("patch", ...request);
    if (wanted === request) draw(layerOf(typed(Uint8Array, bytes), Math.ceil((right - corner.left) / step), corner));
  }

  watch("_frame", () => {
    [frame, wanted] = [model.get("_frame"), null];
    overview = layerOf(typed(Uint8Array, frame.pixels), Math.ceil(frame.columns / frame.step), { step: frame.step });
    draw();
  });
  watch("pixel", select);
  watch("_frame", () => (caption.textContent = caption.title = frame.caption));
  watch("_readout", () => (readout.textContent = model.get("_readout")));
  return () => clearTimeout(timer);
});
