// Code, of which only the lines in sight are in the page, so that its length does not matter.

import { element } from "./base.js";
import { tooltip } from "./controls.js";

const LINE_HEIGHT = 17;
const SPARE_LINES = 16; // drawn beyond each edge, since the browser scrolls before it tells us
const MARGIN_LINES = 3; // the current line keeps this far from the edges
const LONGEST_LINE = 400; // initialisers of tables can fill megabytes

// What to colour: a pattern with a group for each class. A "register" and a "name" may have a value to show.
export const INSTRUCTIONS = {
  pattern:
    /(\/\/.*|^\s*\.(?:loc|file)\b.*)|(%[\w.$]+|\b[sv](?:\d+\b|\[\d+:\d+\])|\b(?:vcc|exec)(?:_lo|_hi)?\b)|(\bOp[A-Z]\w*|(?<=^\s*(?:\{\s*)?(?:@!?\S+\s+)?)[a-z][\w.:]*(?=\s|;|$))/,
  classes: ["rr-comment", "rr-register", "rr-opcode"],
};
export const SOURCE = {
  pattern:
    /(\/\/.*|\/\*.*?(?:\*\/|$)|^\s*\*\s.*|#\s.*)|(^\s*#\w+|\b(?:if|else|for|while|do|switch|case|default|break|continue|return|struct|const|static|void|def|layout|uniform|shared|buffer|template|typedef|auto|bool|u?int|unsigned|float|double|half|[biud]?vec[234]|__\w+__)\b)|(\b\d[\w.]*)|([A-Za-z_]\w*)/,
  classes: ["rr-comment", "rr-opcode", "rr-number", "rr-name"],
};

function highlighted(text, { pattern, classes }) {
  const shown = text.length > LONGEST_LINE ? `${text.slice(0, LONGEST_LINE)}…` : text;
  return shown.split(pattern).map((part, index) => {
    const className = classes[(index % (classes.length + 1)) - 1];
    return part && className ? element("span", { className }, part) : part;
  });
}

/** What a token stands for: each register of `v[4:7]`, or a member with what it is selected from, as in `lights[2].colour`. */
function namesOf(token) {
  const [, file, low, high] = token.textContent.match(/^([sv])\[(\d+):(\d+)\]$/) ?? [];
  if (file) return Array.from({ length: high - low + 1 }, (_, offset) => `${file}${Number(low) + offset}`);
  let before = "";
  for (let node = token.previousSibling; node && !node.matches?.(".rr-gutter"); node = node.previousSibling) before = node.textContent + before;
  const [owner] = before.match(/[\w.[\]]*\.$/) ?? [""];
  return [owner + token.textContent];
}

/** Shows what `lookUp(names)` promises for the token under the pointer. Returns how to hide it. */
function showValuesOnHover(node, lookUp) {
  const tip = tooltip(node);
  let pointed = null;
  const hide = () => {
    pointed = null;
    tip.hide();
  };
  node.onmouseleave = hide;
  node.onmouseover = async ({ target }) => {
    hide();
    if (!target.matches(".rr-register, .rr-name")) return;
    pointed = target;
    const text = await lookUp(namesOf(target)).catch(() => "");
    if (pointed === target) tip.show(text, target.getBoundingClientRect());
  };
  return hide;
}

/** `onToggle(line)` is called for a click in the gutter, `onVisit(line, backwards)` for a double click on the text. */
export function createListing(className, syntax, { onToggle, onVisit, lookUp }) {
  const sheet = element("div", { className: "rr-sheet" });
  const node = element("div", { className: `${className} rr-code rr-mono`, tabIndex: -1 }, sheet);
  const hideValue = lookUp ? showValuesOnHover(node, lookUp) : () => {};
  const rows = new Map();
  let lines = [];
  let runs = null;
  let marks = { breakpoints: [] };
  let height = 0;
  let revealedTop = null; // after a leap, the spare lines wait until the user scrolls
  const inView = () => (marks.isAtLandmark && marks.landmark) || marks.current;

  function rowOf(line) {
    const count = runs?.[line];
    const title = count ? `Runs in ${count.toLocaleString("en")} steps. Click to set or clear a breakpoint.` : "";
    return element(
      "div",
      {
        className: runs && !count ? "rr-line rr-never" : "rr-line",
        dataset: { line },
      },
      element("span", { className: "rr-gutter", title }, String(line)),
      highlighted(lines[line - 1], syntax),
    );
  }

  function draw(top = node.scrollTop, spare = SPARE_LINES) {
    const first = Math.max(1, Math.floor(top / LINE_HEIGHT) - spare);
    const last = Math.min(lines.length, Math.ceil((top + height) / LINE_HEIGHT) + spare);
    sheet.style.paddingTop = `${(first - 1) * LINE_HEIGHT}px`;
    for (const [line, row] of rows) {
      if (line < first || line > last) {
        row.remove();
        rows.delete(line);
      }
    }
    for (let line = last, next = null; line >= first; line--) {
      // In order, so that a selection copies as it reads.
      if (!rows.has(line)) rows.set(line, sheet.insertBefore(rowOf(line), next));
      next = rows.get(line);
      next.classList.toggle("rr-current", line >= marks.current && line <= (marks.currentEnd ?? marks.current));
      next.classList.toggle("rr-landmark", line === marks.landmark);
      next.classList.toggle("rr-breakpoint", marks.breakpoints.includes(line));
    }
  }

  function reveal({ inMiddle = false } = {}) {
    if (!height) return;
    let top = node.scrollTop;
    if (inView()) {
      const own = (inView() - 1) * LINE_HEIGHT;
      const margin = Math.min(MARGIN_LINES * LINE_HEIGHT, (height - LINE_HEIGHT) / 2);
      const nearest = Math.min(Math.max(top, own + LINE_HEIGHT + margin - height), own - margin);
      const wanted = !inMiddle && Math.abs(nearest - top) < MARGIN_LINES * LINE_HEIGHT ? nearest : own - (height - LINE_HEIGHT) / 2;
      if (wanted !== top) [node.scrollTop, top] = [wanted, Math.min(wanted, lines.length * LINE_HEIGHT - height)];
    }
    revealedTop = node.scrollTop;
    draw(Math.max(top, 0), rows.has(inView()) ? SPARE_LINES : 1);
  }

  const lineAt = (event) => Number(event.target.closest(".rr-line")?.dataset.line);
  const isInGutter = (event) => event.target.matches(".rr-gutter");
  node.onscroll = () => {
    node.classList.toggle("rr-panned", node.scrollLeft > 0);
    if (node.scrollTop !== revealedTop) draw();
    revealedTop = null;
  };
  node.onclick = (event) => isInGutter(event) && onToggle(lineAt(event));
  node.ondblclick = (event) => !isInGutter(event) && lineAt(event) && onVisit(lineAt(event), event.shiftKey);

  // The widget is built before it is in the page, and a hidden tab has no size.
  const observer = new ResizeObserver(() => {
    if (height === node.clientHeight) return;
    const inMiddle = Math.abs(node.clientHeight - height) > MARGIN_LINES * LINE_HEIGHT; // not for a notice that comes or goes
    height = node.clientHeight;
    reveal({ inMiddle });
  });
  observer.observe(node);

  return {
    node,
    reveal,
    close: () => observer.disconnect(),
    /** `counts[line]` is how many steps run that line. */
    setText(text, counts) {
      [lines, runs] = [text.split(/\r?\n/), counts];
      sheet.style.height = `${lines.length * LINE_HEIGHT}px`;
      sheet.style.setProperty("--rr-digits", String(lines.length).length);
      sheet.replaceChildren();
      rows.clear();
      reveal();
    },
    /** Lines: the `current` one, perhaps up to `currentEnd`; the `landmark`, which stays in view while it `isAtLandmark`; and `breakpoints`. */
    mark(changed) {
      const before = inView();
      marks = { ...marks, ...changed };
      hideValue();
      if (inView() !== before) reveal();
      else if (height) draw();
    },
  };
}
