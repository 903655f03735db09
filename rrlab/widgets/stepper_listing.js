// A listing that keeps only the lines in sight in the page, so that its length does not matter.

import { element } from "./base.js";

const LINE_HEIGHT = 17;
const SPARE_LINES = 16; // drawn beyond each edge, since the browser scrolls before it tells us
const MARGIN_LINES = 4; // the current line keeps this far from the edges
const TOKENS = /(\/\/.*|^\s*\.(?:loc|file)\b.*)|(%[\w.$]+)|(\bOp[A-Z]\w*|(?<=^\s*(?:\{\s*)?(?:@!?\S+\s+)?)[a-z][\w.:]*(?=\s|;|$))/;
const TOKEN_CLASSES = [null, "rr-comment", "rr-register", "rr-opcode"];
const LONGEST_LINE = 400; // initialisers of tables can fill megabytes

function highlighted(text) {
  const shown = text.length > LONGEST_LINE ? `${text.slice(0, LONGEST_LINE)}…` : text;
  return shown.split(TOKENS).map((part, index) => {
    const className = TOKEN_CLASSES[index % TOKEN_CLASSES.length];
    return part && className ? element("span", { className }, part) : part;
  });
}

/** `onToggle(line)` is called for a click in the gutter, `onVisit(line, backwards)` for a double click on the text. */
export function createListing({ onToggle, onVisit }) {
  const sheet = element("div", { className: "rr-sheet" });
  const node = element("div", { className: "rr-listing rr-mono", tabIndex: -1 }, sheet);
  const rows = new Map();
  let lines = [];
  let runs = null;
  let breakpoints = new Set();
  let current = null;
  let hasBeenSeen = false;

  function rowOf(line) {
    const count = runs?.[line];
    const title = count ? `Runs in ${count.toLocaleString("en")} steps. Click to set or clear a breakpoint.` : "";
    return element(
      "div",
      {
        className: runs && !count ? "rr-line rr-never" : "rr-line",
        dataset: { line },
        style: { top: `${(line - 1) * LINE_HEIGHT}px` },
      },
      element("span", { className: "rr-gutter", title }, String(line)),
      highlighted(lines[line - 1]),
    );
  }

  function draw() {
    const first = Math.max(1, Math.floor(node.scrollTop / LINE_HEIGHT) - SPARE_LINES);
    const last = Math.min(lines.length, Math.ceil((node.scrollTop + node.clientHeight) / LINE_HEIGHT) + SPARE_LINES);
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
      next.classList.toggle("rr-current", line === current);
      next.classList.toggle("rr-breakpoint", breakpoints.has(line));
    }
  }

  function reveal() {
    if (current && node.clientHeight) {
      const top = (current - 1) * LINE_HEIGHT;
      const highest = top - MARGIN_LINES * LINE_HEIGHT;
      const lowest = top + (MARGIN_LINES + 1) * LINE_HEIGHT - node.clientHeight;
      const nearest = Math.min(Math.max(node.scrollTop, lowest), highest);
      const isNear = Math.abs(nearest - node.scrollTop) < MARGIN_LINES * LINE_HEIGHT;
      node.scrollTop = isNear ? nearest : top - node.clientHeight / 2;
    }
    draw();
  }

  const lineAt = (event) => Number(event.target.closest(".rr-line")?.dataset.line);
  const isInGutter = (event) => event.target.matches(".rr-gutter");
  node.onscroll = draw;
  node.onclick = (event) => isInGutter(event) && onToggle(lineAt(event));
  node.ondblclick = (event) => !isInGutter(event) && lineAt(event) && onVisit(lineAt(event), event.shiftKey);

  // The widget is built before it is in the page, and a notebook hides cells that are out of sight.
  const observer = new ResizeObserver(() => {
    (hasBeenSeen ? draw : reveal)();
    hasBeenSeen = node.clientHeight > 0;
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
    setCurrent(line) {
      if (line === current) return;
      current = line;
      reveal();
    },
    setBreakpoints(chosen) {
      breakpoints = new Set(chosen);
      draw();
    },
  };
}
