// A picture of cells on a canvas. It can be zoomed and panned, and has ticks, hover text and a selection.
import { element } from "./base.js";
import { cssColour } from "./colours.js";
import { tooltip } from "./controls.js";
import { iconButton } from "./panes.js";

const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
const ZOOM_KEYS = { "+": 2, "=": 2, "-": 0.5, 0: 0 };
const MOST_MARKS = 20000;
const SPARSE = 1 / 16; // the share of the cells up to which marks hide little else
// In pixels:
const LEAST_MARK = 4; // a smaller cell would be overlooked, and hard to hit
const LEAST_RULED = 10;
const LEAST_LABELLED = { across: 44, down: 14 };
const LARGEST_CELL = { across: 112, down: 112 };
const LEAST_STRIP = 48;
const LEAST_DRAG = 4;
const WHEEL_TO_DOUBLE = 240;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** RGBA bytes, as a layer for `draw`. Each pixel stands for `step` cells a side, from row `top` and column `left` on. */
export function layerOf(bytes, columns, { top = 0, left = 0, step = 1 } = {}) {
  const image = new ImageData(new Uint8ClampedArray(bytes), columns);
  const source = element("canvas", { width: image.width, height: image.height });
  source.getContext("2d").putImageData(image, 0, 0);
  return { source, top, left, step };
}

function colouredLayer({ rows, columns, colour }) {
  const bytes = new Uint8Array(4 * rows * columns);
  for (let cell = 0; cell < rows * columns; cell++) {
    const own = colour(cell);
    if (own) bytes.set([...own, 255], 4 * cell);
  }
  return layerOf(bytes, columns);
}

/** The size of a cell when all are in sight. */
function fitted({ rows, columns, stretch = 1, largest, colour }, room) {
  const [wide, high] = [Math.min(room.width / columns, largest.across), Math.min(room.height / rows, largest.down)];
  const atLeastStrip = (size, count, most) => (colour ? clamp(Math.min(LEAST_STRIP / count, 16), size, most) : size);
  return { across: atLeastStrip(Math.min(wide, high * stretch), columns, wide), down: atLeastStrip(Math.min(high, wide * stretch), rows, high) };
}

function tickLabels(side, first, size, length, text, widest) {
  if (!text) return [];
  const every = 2 ** Math.max(Math.ceil(Math.log2((side === "left" ? 7 * widest + 12 : 18) / size)), 0);
  const labels = [];
  for (let at = every * Math.max(Math.ceil((first - 0.5) / every), 0); (at + 0.5 - first) * size < length; at += every) {
    labels.push(element("span", { className: `rr-tick-${side}`, style: { [side]: `${(at + 0.5 - first) * size}px` } }, String(text(at))));
  }
  return labels;
}

/** `target()` gives the `cellCanvas` that they zoom. */
export function zoomButtons(target) {
  const button = (path, label, help, factor) => iconButton(path, label, { title: `${label}. ${help}`, onclick: () => target().zoomBy(factor) });
  return element(
    "span",
    { className: "rr-zoom" },
    button("M4 8h8", "Zoom out", "Key: -", 0.5),
    button("M4 8h8M8 4v8", "Zoom in", "Key: +, or Ctrl and the wheel. Drag to pan.", 2),
    button("M2.5 3.5h11v9h-11zM5.5 6.5h5v3h-5z", "Fit", "Key: 0", 0),
  );
}

/**
 * A cell is `row * columns + column`. `pick(cell, { isExact })` hears of a click or an arrow key, `onMove(sight)` of zooming
 * and panning, and `onPaint(sight)` of all that changes what is in sight. If it `fills`, the style gives its height.
 *
 * `draw` takes `rows` and `columns`; `colour(cell)` or else `layers`; `describe(cell)`, which may promise its text; and
 * perhaps `rowTick(row)`, `columnTick(column)`, a `label(cell)` for large cells, the `marks` that must stay visible (worst
 * last), how far cells may `stretch` from square, their `largest` size, and the `height` that it may take if it does not fill.
 */
export function cellCanvas(name, { fills, pick, onMove, onPaint }) {
  const canvas = element("canvas", { tabIndex: 0, role: "img", "aria-label": name });
  const cursor = element("div", { className: "rr-picked-cell", hidden: true });
  const ticks = element("div", { className: "rr-ticks" });
  const area = element("div", { className: "rr-area" }, canvas, ticks, cursor);
  const node = element("div", { className: "rr-cells" }, area);
  const tip = tooltip(node);
  let shown, layers, fit, room, marks = [], selected = -1;
  // `left` and `top` count cells. `across` and `down` are a cell's size in pixels, and `width` and `height` the canvas's.
  let sight = { zoom: 1, left: 0, top: 0 };

  const placeOf = (cell) => [(cell % shown.columns) + 0.5, Math.floor(cell / shown.columns) + 0.5];
  const centreOf = (cell) => {
    const [column, row] = placeOf(cell);
    return [(column - sight.left) * sight.across, (row - sight.top) * sight.down];
  };
  const isInSight = ([x, y]) => x >= 0 && x <= sight.width && y >= 0 && y <= sight.height;

  /** Zooms so that a place, in cells, lies under a point of the canvas, by default its middle. */
  function aim(wanted, [column, row], point) {
    const { largest } = shown;
    const zoom = clamp(wanted, 1, Math.max(largest.across / fit.across, largest.down / fit.down));
    const [across, down] = [Math.min(fit.across * zoom, largest.across), Math.min(fit.down * zoom, largest.down)];
    const [width, height] = [Math.min(shown.columns * across, room.width), Math.min(shown.rows * down, room.height)];
    const [x, y] = point ?? [width / 2, height / 2];
    const [left, top] = [clamp(column - x / across, 0, shown.columns - width / across), clamp(row - y / down, 0, shown.rows - height / down)];
    sight = { zoom, left, top, across, down, width, height };
    paint();
  }

  let aimed = null; // by `zoomOn`, before there was room
  function layOut() {
    if (!shown || !node.clientWidth) return;
    const margin = shown.rowTick ? 6 * String(shown.rowTick(shown.rows - 1)).length + 12 : 0;
    area.style.marginLeft = `${margin}px`;
    room = { width: Math.max(node.clientWidth - margin - 10, 20), height: Math.max(fills ? node.clientHeight - 20 : shown.height, 20) };
    fit = fitted(shown, room);
    if (aimed) aim(sight.zoom, aimed);
    else aim(sight.zoom, [sight.left, sight.top], [0, 0]);
    aimed = null;
  }

  function paint() {
    const { left, top, across, down, width, height } = sight;
    Object.assign(canvas, { width: Math.ceil(width * devicePixelRatio), height: Math.ceil(height * devicePixelRatio) });
    canvas.style.cssText = `width:${width}px; height:${height}px`;
    canvas.dataset.sight = JSON.stringify(sight);
    const context = canvas.getContext("2d");
    context.scale(canvas.width / width, canvas.height / height);
    context.imageSmoothingEnabled = false;
    for (const { source, step, ...corner } of layers) {
      context.drawImage(source, (corner.left - left) * across, (corner.top - top) * down, source.width * step * across, source.height * step * down);
    }
    if (shown.colour) paintMarks(context);
    if (shown.colour && Math.min(across, down) >= LEAST_RULED) {
      for (let x = (1 - (left % 1)) * across; x < width - 1; x += across) context.clearRect(Math.round(x), 0, 1, height);
      for (let y = (1 - (top % 1)) * down; y < height - 1; y += down) context.clearRect(0, Math.round(y), width, 1);
    }
    if (shown.label && across >= LEAST_LABELLED.across && down >= LEAST_LABELLED.down) paintLabels(context);
    const widest = String(shown.columnTick?.(shown.columns - 1)).length;
    ticks.replaceChildren(...tickLabels("left", left, across, width, shown.columnTick, widest), ...tickLabels("top", top, down, height, shown.rowTick));
    placeCursor();
    onPaint?.(sight);
  }

  function paintMarks(context) {
    const [size, all] = [Math.min(sight.across, sight.down), shown.marks ?? []];
    const areNeeded = size < 1 || (size < LEAST_MARK && all.length <= SPARSE * shown.rows * shown.columns);
    marks = areNeeded ? all.slice(-MOST_MARKS) : [];
    const [width, height] = [Math.max(sight.across, LEAST_MARK), Math.max(sight.down, LEAST_MARK)];
    for (const cell of marks) {
      const [x, y] = centreOf(cell);
      context.fillStyle = cssColour(shown.colour(cell));
      context.fillRect(x - width / 2, y - height / 2, width, height);
    }
  }

  function paintLabels(context) {
    Object.assign(context, { font: `11px ${getComputedStyle(node).fontFamily}`, textAlign: "center", textBaseline: "middle" });
    const { left, top, across, down, width, height } = sight;
    for (let row = Math.floor(top); row < Math.min(top + height / down, shown.rows); row++) {
      for (let column = Math.floor(left); column < Math.min(left + width / across, shown.columns); column++) {
        const cell = row * shown.columns + column;
        context.fillStyle = shown.colour(cell)?.[1] > 140 ? "#000" : "#fff";
        context.fillText(shown.label(cell), ...centreOf(cell), across - 4);
      }
    }
  }

  function placeCursor() {
    const [[x, y], width, height] = [centreOf(selected), Math.max(sight.across, 8), Math.max(sight.down, 8)];
    cursor.hidden = selected < 0 || !isInSight([x, y]);
    const [left, right] = [x - width / 2, x + width / 2].map((each) => clamp(each, 0, sight.width));
    const [top, bottom] = [y - height / 2, y + height / 2].map((each) => clamp(each, 0, sight.height));
    cursor.style.cssText = `left:${left}px; top:${top}px; width:${right - left}px; height:${bottom - top}px`;
  }

  const placeUnder = ([x, y]) => [sight.left + x / sight.across, sight.top + y / sight.down];

  function cellAt({ offsetX: x, offsetY: y }) {
    const [column, row] = placeUnder([x, y]).map(Math.floor);
    let found = clamp(row, 0, shown.rows - 1) * shown.columns + clamp(column, 0, shown.columns - 1);
    let nearest = LEAST_MARK;
    for (const cell of marks) {
      const [markX, markY] = centreOf(cell);
      const distance = Math.hypot(markX - x, markY - y);
      if (distance <= nearest) [found, nearest] = [cell, distance];
    }
    return found;
  }

  /** Around a point of the canvas; or else around the selection, or the middle. */
  function zoomBy(factor, point) {
    if (!fit) return;
    const isOnSelection = !point && selected >= 0 && isInSight(centreOf(selected));
    aim(sight.zoom * factor, isOnSelection ? placeOf(selected) : placeUnder(point ?? [sight.width / 2, sight.height / 2]), point);
    onMove?.(sight);
  }

  let grip = null; // where the pointer went down
  let pointed = null; // the cell that is described, and the promise of its text
  const leave = () => {
    pointed = null;
    tip.hide();
  };
  async function describe(event) {
    const cell = cellAt(event);
    const own = (pointed = { cell, text: pointed?.cell === cell ? pointed.text : shown.describe(cell) });
    const text = await own.text;
    if (pointed === own) tip.show(text, { left: event.clientX + 14, top: event.clientY - 10, bottom: event.clientY + 14 });
  }
  canvas.onpointerdown = (event) => {
    if (event.button || !fit) return;
    canvas.setPointerCapture(event.pointerId);
    grip = { x: event.clientX, y: event.clientY, place: placeUnder([event.offsetX, event.offsetY]), isDragging: false };
  };
  canvas.onpointermove = (event) => {
    if (!canvas.hasPointerCapture(event.pointerId)) return void (fit && describe(event));
    grip.isDragging ||= sight.zoom > 1 && Math.hypot(event.clientX - grip.x, event.clientY - grip.y) > LEAST_DRAG;
    if (!grip.isDragging) return;
    leave();
    aim(sight.zoom, grip.place, [event.offsetX, event.offsetY]);
    onMove?.(sight);
  };
  canvas.onpointerleave = leave;
  // A click's place is rounded to a whole pixel, so it might pick another cell than the one that is described.
  canvas.onpointerup = (event) => canvas.hasPointerCapture(event.pointerId) && !grip.isDragging && pick(cellAt(event), { isExact: false });
  canvas.onwheel = (event) => {
    // Outside a pane the plain wheel is the page's, and so it is once there is nothing to zoom out of.
    if (!event.ctrlKey && (!fills || (event.deltaY > 0 && sight.zoom === 1))) return;
    event.preventDefault();
    leave();
    zoomBy(2 ** (-event.deltaY / WHEEL_TO_DOUBLE), [event.offsetX, event.offsetY]);
  };
  canvas.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || !(event.key in ARROWS || event.key in ZOOM_KEYS)) return;
    event.preventDefault();
    event.stopPropagation();
    if (event.key in ZOOM_KEYS) return zoomBy(ZOOM_KEYS[event.key]);
    const [rows, columns] = selected < 0 ? [0, 0] : ARROWS[event.key];
    const from = Math.max(selected, 0);
    const [row, column] = [Math.floor(from / shown.columns) + rows, (from % shown.columns) + columns];
    if (row >= 0 && row < shown.rows && column >= 0 && column < shown.columns) pick(row * shown.columns + column, { isExact: true });
  };
  new ResizeObserver(() => requestAnimationFrame(layOut)).observe(node);

  return {
    node,
    zoomBy,
    sight: () => sight,
    /** The zoom and the place stay if the picture keeps its shape. */
    draw(picture) {
      if (picture.rows !== shown?.rows || picture.columns !== shown?.columns) [sight, fit] = [{ zoom: 1, left: 0, top: 0 }, null];
      [shown, layers, pointed] = [{ largest: LARGEST_CELL, ...picture }, picture.layers ?? [colouredLayer(picture)], null];
      layOut();
    },
    /** A cell that is out of sight is panned to. -1 selects none. */
    select(cell) {
      const isNew = cell !== selected;
      selected = cell;
      if (!fit) return;
      if (isNew && cell >= 0 && !isInSight(centreOf(cell))) aim(sight.zoom, placeOf(cell));
      else placeCursor();
    },
    zoomOn(cell, zoom) {
      [sight, aimed] = [{ ...sight, zoom }, placeOf(cell)];
      layOut();
    },
    /** Takes the zoom and the place of another canvas of the same shape. */
    follow({ zoom, left, top }) {
      sight = { ...sight, zoom, left, top };
      layOut();
    },
  };
}
