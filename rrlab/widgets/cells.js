// A picture of cells on a canvas, with ticks, hover text, and a selection that follows clicks and the arrow keys.
import { element, onThemeChange } from "./base.js";

const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
const LEAST_MARK = 4; // pixels: a smaller cell would be overlooked, and hard to hit
const MOST_MARKS = 20000;

/** The bytes of a trait as a typed array. They are copied, since they may lie unaligned in a message. */
export function typed(Type, bytes) {
  return new Type(bytes.buffer.slice(bytes.byteOffset, bytes.byteOffset + bytes.byteLength));
}

export function figureText(value, digits = 4) {
  if (Number.isInteger(value) && Math.abs(value) < 1e15) return value.toLocaleString("en");
  return Number.isFinite(value) ? String(Number(value.toPrecision(digits))) : String(value).replace("Infinity", "∞");
}

/** Colours as [r, g, b]. `ramp` rises in contrast with the page, and `diverging` runs from blue through grey to brown. */
export function paletteOf(node) {
  const isDark = getComputedStyle(node).color.match(/[\d.]+/g)?.[1] > 128;
  const through = (...stops) => (share) => {
    const place = Math.min(Math.max(share, 0), 1) * (stops.length - 1);
    const below = Math.min(Math.floor(place), stops.length - 2);
    return stops[below].map((low, part) => Math.round(low + (stops[below + 1][part] - low) * (place - below)));
  };
  const shared = { nonfinite: [213, 94, 0], unmeasured: [240, 212, 66] };
  if (isDark) {
    const ramp = through([44, 98, 150], [86, 180, 233], [222, 242, 255]);
    const diverging = through([120, 200, 250], [44, 110, 165], [48, 48, 48], [160, 112, 36], [250, 205, 110]);
    return { ...shared, ramp, diverging, same: [56, 56, 56], idle: [112, 112, 112] };
  }
  const ramp = through([148, 196, 223], [46, 126, 188], [8, 48, 107]);
  const diverging = through([8, 60, 125], [90, 160, 208], [245, 245, 245], [216, 170, 84], [110, 64, 8]);
  return { ...shared, ramp, diverging, same: [234, 234, 234], idle: [176, 176, 176] };
}

/** Draws again in another theme or width, both unknown until `node` is in the page. Returns how to stop. */
export function keepDrawn(node, draw) {
  let width = node.clientWidth;
  const resizing = new ResizeObserver(() => {
    if (node.clientWidth === width) return;
    width = node.clientWidth;
    requestAnimationFrame(draw);
  });
  resizing.observe(node);
  const stopTheme = onThemeChange(() => {
    width = NaN; // JupyterLab hides the page while it changes theme, so wait until there is a width again
    resizing.unobserve(node);
    resizing.observe(node);
  });
  return () => {
    resizing.disconnect();
    stopTheme();
  };
}

export const cssColour = (colour) => (colour ? `rgb(${colour})` : "transparent");

export function swatch(colour, name) {
  const square = element("i", { className: "rr-swatch", style: { background: cssColour(colour) } });
  return element("span", {}, square, name);
}

export function colourBar(colours, low, high) {
  const stops = Array.from({ length: 9 }, (_, stop) => cssColour(colours(stop / 8)));
  const bar = element("i", { className: "rr-bar", style: { background: `linear-gradient(to right, ${stops})` } });
  return element("span", {}, figureText(low, 3), bar, figureText(high, 3));
}

/**
 * `draw` takes `rows`, `columns`, the `width` and `height` that it may fill, `colour(cell)` or RGBA `pixels`,
 * `describe(cell)`, the `marks` that must stay visible (worst last), and `rowTick(row)` and `columnTick(column)`.
 * A cell is `row * columns + column`. `pick(cell)` is called on a click or an arrow key.
 */
export function cellCanvas(name, pick) {
  const canvas = element("canvas", { tabIndex: 0, role: "img", "aria-label": name });
  const cursor = element("div", { className: "rr-picked-cell", hidden: true });
  const tip = element("div", { className: "rr-tip", role: "tooltip", hidden: true });
  const ticks = element("div", { className: "rr-ticks" });
  const area = element("div", { className: "rr-area" }, canvas, ticks, cursor);
  const node = element("div", { className: "rr-cells" }, area, tip);
  let shown, across, down, marks, selected = -1;

  const centre = (cell) => [((cell % shown.columns) + 0.5) * across, (Math.floor(cell / shown.columns) + 0.5) * down];

  function cellAt({ offsetX: x, offsetY: y }) {
    const within = (place, count) => Math.min(Math.max(Math.floor(place), 0), count - 1);
    let found = within(y / down, shown.rows) * shown.columns + within(x / across, shown.columns);
    let nearest = LEAST_MARK;
    for (const cell of marks) {
      const [markX, markY] = centre(cell);
      const distance = Math.hypot(markX - x, markY - y);
      if (distance <= nearest) [found, nearest] = [cell, distance];
    }
    return found;
  }

  canvas.onclick = (event) => pick(cellAt(event));
  canvas.onmouseleave = () => (tip.hidden = true);
  canvas.onmousemove = (event) => {
    tip.textContent = shown.describe(cellAt(event));
    tip.hidden = !tip.textContent;
    const [x, y] = [area.offsetLeft + event.offsetX, area.offsetTop + event.offsetY];
    const [left, top] = [x - 12 - tip.offsetWidth, y - 12 - tip.offsetHeight];
    const fitsBelow = y + 12 + tip.offsetHeight < node.offsetHeight;
    Object.assign(tip.style, { left: `${left > 0 ? left : x + 14}px`, top: `${fitsBelow ? y + 12 : Math.max(top, -24)}px` });
  };
  canvas.onkeydown = (event) => {
    if (!(event.key in ARROWS)) return;
    event.preventDefault();
    event.stopPropagation();
    const [rows, columns] = selected < 0 ? [0, 0] : ARROWS[event.key];
    const from = Math.max(selected, 0);
    const [row, column] = [Math.floor(from / shown.columns) + rows, (from % shown.columns) + columns];
    if (row >= 0 && row < shown.rows && column >= 0 && column < shown.columns) pick(row * shown.columns + column);
  };

  function select(cell) {
    if (!shown) return;
    selected = cell;
    cursor.hidden = cell < 0;
    const [[x, y], width, height] = [centre(cell), Math.max(across, 8), Math.max(down, 8)];
    cursor.style.cssText = `left:${x - width / 2}px; top:${y - height / 2}px; width:${width}px; height:${height}px`;
  }

  function paint(context) {
    const { rows, columns } = shown;
    const image = new ImageData(columns, rows);
    if (shown.pixels) image.data.set(shown.pixels);
    for (let cell = 0; !shown.pixels && cell < rows * columns; cell++) {
      const colour = shown.colour(cell);
      if (colour) image.data.set([...colour, 255], 4 * cell);
    }
    const source = element("canvas", { width: columns, height: rows });
    source.getContext("2d").putImageData(image, 0, 0);
    context.imageSmoothingEnabled = false;
    context.drawImage(source, 0, 0, columns * across, rows * down);
    if (!shown.pixels && Math.min(across, down) >= 10) {
      for (let column = 1; column < columns; column++) context.clearRect(column * across, 0, 1, rows * down);
      for (let row = 1; row < rows; row++) context.clearRect(0, row * down, columns * across, 1);
    }
    const [width, height] = [Math.max(across, LEAST_MARK), Math.max(down, LEAST_MARK)];
    for (const cell of marks) {
      const [x, y] = centre(cell);
      context.fillStyle = cssColour(shown.colour(cell));
      context.fillRect(x - width / 2, y - height / 2, width, height);
    }
  }

  function tickLabels(side, count, size, text) {
    if (!text) return [];
    const room = side === "left" ? 8 * String(text(count - 1)).length + 14 : 22;
    const every = 2 ** Math.max(Math.ceil(Math.log2(room / size)), 0);
    return Array.from({ length: Math.ceil(count / every) }, (_, tick) => {
      const style = { [side]: `${(tick * every + 0.5) * size}px` };
      return element("span", { className: `rr-tick-${side}`, style }, String(text(tick * every)));
    });
  }

  function draw(picture) {
    shown = picture;
    const { rows, columns, width, height, largest = 36 } = shown;
    const whole = (size) => (size >= 2 ? Math.floor(Math.min(size, largest)) : size);
    across = down = whole(Math.min(width / columns, height / rows));
    if (!shown.pixels) { // square cells, unless that makes a sliver
      if (rows * down < 48) down = Math.max(down, whole(Math.min(48 / rows, 16)));
      if (columns * across < 48) across = Math.max(across, whole(Math.min(48 / columns, 16)));
    }
    marks = Math.min(across, down) < LEAST_MARK ? (shown.marks ?? []).slice(-MOST_MARKS) : [];
    canvas.width = Math.ceil(columns * across * devicePixelRatio);
    canvas.height = Math.ceil(rows * down * devicePixelRatio);
    canvas.style.cssText = `width:${columns * across}px; height:${rows * down}px`;
    Object.assign(canvas.dataset, { rows, columns });
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    paint(context);
    area.style.marginLeft = `${shown.rowTick ? 7 * String(shown.rowTick(rows - 1)).length + 8 : 0}px`;
    ticks.replaceChildren(...tickLabels("left", columns, across, shown.columnTick), ...tickLabels("top", rows, down, shown.rowTick));
  }

  return { node, draw, select };
}
