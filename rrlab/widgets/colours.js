// The colours of heat maps, their legends, and the numbers that they stand for.
import { element, onThemeChange } from "./base.js";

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

/** Draws again once `node` is in the page, and in each new theme: only then is its palette known. Returns how to stop. */
export function keepColoured(node, draw) {
  const appearing = new ResizeObserver(() => {
    if (!node.clientWidth) return; // JupyterLab hides the page while it changes theme
    appearing.unobserve(node);
    requestAnimationFrame(draw);
  });
  appearing.observe(node);
  const stopTheme = onThemeChange(() => appearing.observe(node));
  return () => {
    appearing.disconnect();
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
