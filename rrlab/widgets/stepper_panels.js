// The panels around the stepper's listing, which need a kernel: the source, its variables, why a value is what it is, and memory.

import { element } from "./base.js";

const DEEPEST = 24; // levels of indentation
export const NONFINITE = /nan|inf/i;

export const labelled = (text, control) => element("label", {}, element("span", { className: "rr-muted" }, text), " ", control);
export const optionsOf = (names) => names.map((name) => element("option", {}, name));
export const classes = (flags) => Object.keys(flags).filter((name) => flags[name]).join(" ");
const hint = (text) => element("p", { className: "rr-hint rr-muted" }, text);

/** Each link is followed by those that it was computed from. */
function chainTable(links) {
  const rows = links.map(({ step, line, thread, where, value, bits, statement, source, depth }, index) =>
    element(
      "tr",
      { dataset: step === null ? {} : { link: index, place: `${step} ${thread}` } },
      element("td", { style: { paddingLeft: `${6 + 10 * Math.min(depth, DEEPEST)}px` } }, depth ? "└ " : "", where),
      element("td", { className: classes({ "rr-nonfinite": NONFINITE.test(value) }), title: bits }, value),
      [thread, step, line, source].map((each) => element("td", {}, String(each ?? ""))),
      element("td", { title: statement }, statement),
    ),
  );
  const source = links.some((link) => link.source) ? "source" : "";
  const titles = ["where", "value", "thread", "step", "line", source, "made by"].map((title) => element("th", {}, title));
  return element("table", {}, element("thead", {}, element("tr", {}, titles)), element("tbody", {}, rows));
}

function memoryTable(rows) {
  const cell = (value) => element("td", { className: classes({ "rr-nonfinite": NONFINITE.test(value) }) }, value);
  const row = ([offset, ...values]) => element("tr", {}, element("th", {}, offset), values.map(cell));
  return element("table", {}, element("tbody", {}, rows.map(row)));
}

/** A box that keeps its place when its content is replaced. */
export function scrollBox(className) {
  const node = element("div", { className: `${className} rr-box rr-mono`, tabIndex: -1 });
  return { node, show: (...content) => node.replaceChildren(...content) };
}

export function whyPanel({ model, watch, change }) {
  const title = element("span");
  const branching = element("input", { type: "checkbox", onchange: () => change({ _branching: branching.checked }) });
  const choice = element("label", { className: "rr-muted" }, branching, " every input, not one path");
  const box = scrollBox("rr-chain");
  const remarks = element("div", { className: "rr-muted", style: { whiteSpace: "pre-wrap" } });
  const node = element("details", { className: "rr-why" }, element("summary", {}, "Why ", title), remarks, choice, box.node);
  box.node.onclick = (event) => {
    const link = model.get("_chain").links?.[event.target.closest("[data-link]")?.dataset.link];
    if (link) change({ step: link.step, thread: link.thread });
  };
  watch("_branching", () => (branching.checked = model.get("_branching")));
  watch("_chain", () => {
    const { question, links, notes = [] } = model.get("_chain");
    remarks.textContent = notes.join("\n");
    title.textContent = question ?? "";
    choice.hidden = !links;
    box.show(links ? chainTable(links) : hint("Click a lane's value to see the statements and values behind it."));
    box.node.scrollTop = 0;
    node.open = true;
  });
  watch(["_chain", "step", "thread"], () => {
    const here = `${model.get("step")} ${model.get("thread")}`;
    for (const row of box.node.querySelectorAll(`.rr-chosen, [data-place="${here}"]`)) {
      row.classList.toggle("rr-chosen", row.dataset.place === here);
    }
  });
  return node;
}

export function memoryPanel({ model, watch, change }) {
  const { spaces, memoryFormats } = model.get("_program");
  const space = element("select", {}, optionsOf(spaces));
  const format = element("select", {}, optionsOf(memoryFormats));
  const start = element("input", { className: "rr-mono", size: 10, value: "0x0" });
  const ask = () =>
    change({ _memory_view: node.open ? { space: space.value, format: format.value, start: start.value } : {} });
  const pageButton = (label, name) => {
    const onclick = () => {
      start.value = model.get("_memory")[name] ?? start.value;
      ask();
    };
    return element("button", { onclick }, label);
  };
  const extent = element("span", { className: "rr-muted" });
  const controls = [labelled("space", space), labelled("offset", start), labelled("as", format)];
  const pages = [pageButton("Previous", "previous"), pageButton("Next", "next")];
  const toolbar = element("div", { className: "rr-toolbar", onchange: ask }, controls, pages, extent);
  const box = scrollBox("rr-bytes");
  const summary = element("summary", {}, "Memory");
  const node = element("details", { className: "rr-memory", ontoggle: ask }, summary, toolbar, box.node);
  space.onchange = () => (start.value = "0x0");
  watch("_memory", () => {
    const { rows = [], note = "" } = model.get("_memory");
    extent.textContent = note;
    box.show(memoryTable(rows));
  });
  return node;
}

/** The variables in scope, in the chosen thread. `onAsk(name)` is called for a click on a value. */
export function variablesPanel({ model, watch }, onAsk) {
  const box = scrollBox("rr-variables");
  box.node.hidden = true;
  const part = ([name, value]) =>
    element("span", { className: classes({ "rr-nonfinite": NONFINITE.test(value) }), title: name, onclick: () => onAsk(name) }, value);
  const row = ({ name, parts, isCut }) =>
    element("tr", {}, element("th", {}, name), element("td", {}, parts.length ? parts.map(part) : "not kept", isCut ? "…" : ""));
  watch("_variables", () => {
    const variables = model.get("_variables");
    box.node.hidden &&= !variables.length;
    box.show(element("table", {}, element("tbody", {}, variables.map(row))));
  });
  return box.node;
}

/** Once it has been shown it keeps its room, so that a statement without a source does not move the listing. */
export function sourcePanel({ model, watch }, onVisit, onToggle) {
  const box = scrollBox("rr-source");
  box.node.hidden = true;
  watch(["_source", "breakpoints"], () => {
    const { file, line, rows = [] } = model.get("_source");
    const row = ([number, text]) => {
      const place = `${file}:${number}`;
      const className = classes({ "rr-chosen": number === line, "rr-stops": model.get("breakpoints").includes(place) });
      const gutter = element("th", { title: "Click to set or clear a breakpoint.", onclick: () => onToggle(place) }, String(number));
      return element("tr", { className }, gutter, element("td", { ondblclick: (event) => onVisit(number, event.shiftKey) }, text));
    };
    box.node.hidden &&= !rows.length;
    box.show(element("table", {}, element("tbody", {}, rows.map(row))));
  });
  return box.node;
}
