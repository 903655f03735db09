// The block's whole run as a strip: steps go right, lines go down, and neighbouring warps differ in colour.

import { element, onThemeChange } from "./base.js";

/** `onSeek(step)` is called while the pointer is down. */
export function createTimeline(onSeek) {
  const canvas = element("canvas");
  const cursor = element("div", { className: "rr-cursor" });
  const landmark = element("div", { className: "rr-cursor rr-landmark", hidden: true });
  const node = element("div", { className: "rr-timeline", role: "slider", "aria-label": "Timeline" }, canvas, landmark, cursor);
  const leftOf = (step) => `${(100 * (step - course.first)) / (course.last - course.first || 1)}%`;
  let course = { first: 0, last: 0, lines: [], warps: [] };

  function draw() {
    if (!node.clientWidth) return;
    const { lines, warps } = course;
    const width = (canvas.width = node.clientWidth * devicePixelRatio);
    const height = (canvas.height = node.clientHeight * devicePixelRatio);
    const style = getComputedStyle(node);
    const colours = ["--rr-accent", "--rr-warning"].map((name) => style.getPropertyValue(name));
    const [lowest, highest] = [Math.min(...lines), Math.max(...lines)];
    const dot = 2 * devicePixelRatio;
    const context = canvas.getContext("2d");
    lines.forEach((line, index) => {
      const y = dot + ((line - lowest) / (highest - lowest || 1)) * (height - 3 * dot);
      context.fillStyle = colours[warps[index] % 2];
      context.fillRect((index / lines.length) * width, y, Math.max(dot / 2, width / lines.length), dot);
    });
  }

  function fractionAt(event) {
    const box = node.getBoundingClientRect();
    return Math.min(Math.max((event.clientX - box.left) / box.width, 0), 1);
  }

  const stepAt = (event) => course.first + Math.round(fractionAt(event) * (course.last - course.first));
  const seek = (event) => {
    cursor.style.left = leftOf(stepAt(event));
    onSeek(stepAt(event));
  };
  let isHeld = false;
  node.onlostpointercapture = () => (isHeld = false);
  node.onpointerdown = (event) => {
    node.setPointerCapture(event.pointerId);
    isHeld = true;
    seek(event);
  };
  node.onpointermove = (event) => {
    const warp = course.warps[Math.round(fractionAt(event) * (course.warps.length - 1))];
    node.title = `Step ${stepAt(event).toLocaleString("en")}, warp ${warp}. Lines go down; the colour changes with the warp.`;
    if (isHeld) seek(event);
  };

  const observer = new ResizeObserver(draw);
  observer.observe(node);
  const stopFollowingTheme = onThemeChange(draw);

  return {
    node,
    close() {
      observer.disconnect();
      stopFollowingTheme();
    },
    /** `lines` and `warps` are those of evenly spaced steps from `first` to `last`. */
    setCourse(next) {
      course = next;
      Object.assign(node, { ariaValueMin: course.first, ariaValueMax: course.last });
      draw();
    },
    setStep(step) {
      node.ariaValueNow = step;
      if (!isHeld) cursor.style.left = leftOf(step);
    },
    setLandmark(step) {
      landmark.hidden = step === undefined;
      landmark.style.left = leftOf(step);
    },
  };
}
