// The stepper's pages that need a kernel: the source's variables, why a value is what it is, and memory.

import { element } from "./base.js";
import { watchPage } from "./panes.js";
import { textTable } from "./text_table.js";

const DEEPEST = 24; // levels of indentation
export const NONFINITE = /nan|inf/i;

export const labelled = (text, control) => element("label", {}, element("span", { className: "rr-muted" }, text), " ", control);
export const optionsOf = (names) => names.map((name) => element("option", {}, name));
export const classes = (flags) => Object.keys(flags).filter((name) => flags[name]).join(" ");
const hint = (text) => element("p", { className: "rr-hint" }, text);

/** Each link is followed by those that it was computed from. */
function chainTable(links) {
  const rows = links.map(({ step, line, thread, where, value, bits, statement, source, depth }, index) =>
    element(
      "tr",
      { dataset: step === null ? {} : { link: index, place: `${step} ${thread}` } },
      element("td", { style: { paddingLeft: `${6 + 10 * Math.min(depth, DEEPEST)}px` } }, depth ? "└ " : "", where),
      element("td", { className: classes({ "rr-nonfinite": NONFINITE.test(value) }), title: bits }, value),
      [source ?? line, thread, step].map((each) => element("td", {}, String(each ?? ""))),
      element("td", { title: statement }, statement),
    ),
  );
  const titles = ["where", "value", "line", "thread", "step", "made by"].map((title) => element("th", {}, title));
  return element("table", {}, element("thead", {}, element("tr", {}, titles)), element("tbody", {}, rows));
}

function memoryRow([offset, ...values]) {
  return { cells: [{ text: offset }, ...values.map((text) => ({ text, className: classes({ "rr-nonfinite": NONFINITE.test(text) }) }))] };
}

/** A box that keeps its place when its content is replaced. */
export function scrollBox(className) {
  const node = element("div", { className: `${className} rr-box rr-mono`, tabIndex: -1 });
  node.onscroll = () => node.classList.toggle("rr-panned", node.scrollLeft > 0);
  return { node, show: (...content) => node.replaceChildren(...content) };
}

/** As `watchPage`, and it also draws whenever another scene is to show. */
export const watchSceneOn = ({ watchScene }, node, names, draw) => watchPage({ watch: watchScene }, node, names, draw);

const page = (...content) => element("div", { className: "rr-page", hidden: true }, content);

export function whyPage(context) {
  const { model, watch, change } = context;
  const title = element("span", { className: "rr-clipped rr-grow" });
  const branching = element("input", { type: "checkbox", onchange: () => change({ _branching: branching.checked }) });
  const choice = element("label", { className: "rr-muted", title: "Show the tree of inputs, and not one path" }, branching, " every input");
  const toolbar = element("div", { className: "rr-toolbar" }, title, choice);
  const box = scrollBox("rr-chain");
  const node = page(toolbar, box.node);
  box.node.onclick = (event) => {
    const link = model.get("_chain").links?.[event.target.closest("[data-link]")?.dataset.link];
    if (link) change({ step: link.step, thread: link.thread });
  };
  watch("_branching", () => (branching.checked = model.get("_branching")));
  watch("_chain", () => {
    const { question, links, notes = [] } = model.get("_chain");
    title.textContent = title.title = `Why ${question}`;
    toolbar.hidden = !links;
    box.show(...notes.map(hint), links ? chainTable(links) : hint("Click a value to see the statements and values behind it."));
    box.node.scrollTop = 0;
  });
  watchPage(context, node, ["_chain", "step", "thread"], () => {
    const here = `${model.get("step")} ${model.get("thread")}`;
    for (const row of box.node.querySelectorAll(`.rr-chosen, [data-place="${here}"]`)) {
      row.classList.toggle("rr-chosen", row.dataset.place === here);
    }
  });
  return node;
}

export function memoryPage(context) {
  const { model, watch, change, scene } = context;
  const space = element("select", { "aria-label": "Space" });
  const format = element("select", {}, optionsOf(model.get("_program").memoryFormats));
  const start = element("input", { className: "rr-mono", size: 8, dataset: { field: "_memory_view" } });
  const request = () => change({ _memory_view: { space: space.value, format: format.value, start: start.value } });
  const pageButton = (label, name) => {
    const onclick = () => {
      start.value = scene().memory?.[name] ?? start.value;
      request();
    };
    return element("button", { onclick, "aria-label": `The ${name} page` }, label);
  };
  const extent = element("span", { className: "rr-muted rr-clipped" });
  const controls = [space, labelled("at", start), labelled("as", format), pageButton("‹", "previous"), pageButton("›", "next")];
  const [box, table] = [scrollBox("rr-bytes"), textTable("rr-memory")];
  box.show(table.node);
  const node = page(element("div", { className: "rr-toolbar", onchange: request }, controls, extent), box.node);
  space.onchange = () => (start.value = "0x0");
  watch(["_program", "_memory_view"], () => {
    const [{ spaces }, shown] = [model.get("_program"), model.get("_memory_view")];
    space.replaceChildren(...optionsOf(spaces));
    [space.value, format.value] = [shown.space ?? spaces[0], shown.format ?? "hex"];
    if (!start.ariaInvalid) start.value = shown.start ?? "0x0";
  });
  watchSceneOn(context, node, ["_memory_view"], () => {
    if (!model.get("_memory_view").space) request();
    const { rows = [], note = "" } = scene().memory ?? {};
    extent.textContent = note;
    table.show([], rows.map(memoryRow));
  });
  return node;
}

/** The variables in scope, in the chosen thread, with those of the current line first. `onAsk(name)` hears of a click on a value. */
export function variablesPage(context, onAsk) {
  const { model, scene } = context;
  const box = scrollBox("rr-variables");
  const node = page(box.node);
  let [now, before, moment] = [new Map(), new Map(), {}]; // values by name, at this step and at the one shown before it
  const currentSource = () => {
    const [{ place }, { name, text }] = [scene(), model.get("_source")];
    return (place && place.file === name && text.split("\n", place.line)[place.line - 1]) || "";
  };
  box.node.onclick = ({ target }) => target.dataset.name && onAsk(target.dataset.name);
  const part = ([name, value]) => {
    const old = before.get(name) ?? value;
    const className = classes({ "rr-nonfinite": NONFINITE.test(value), "rr-changed": old !== value });
    return element("span", { className, title: old === value ? name : `${name}, was ${old}`, dataset: { name } }, value);
  };
  watchSceneOn(context, node, [], () => {
    const { step, thread, variables = [] } = scene();
    if (step !== moment.step || thread !== moment.thread) before = thread === moment.thread ? now : new Map();
    [now, moment] = [new Map(variables.flatMap(({ parts }) => parts)), { step, thread }];
    const named = new Set(currentSource().match(/\w+/g));
    const row = ({ name, parts, isCut }) =>
      element(
        "tr",
        { className: classes({ "rr-named": named.has(name) }) },
        element("th", {}, name),
        element("td", {}, parts.length ? parts.map(part) : "not kept", isCut ? "…" : ""),
      );
    const rows = variables.toSorted((one, other) => named.has(other.name) - named.has(one.name)).map(row);
    box.show(rows.length ? element("table", {}, element("tbody", {}, rows)) : hint("No variable is in scope at this step."));
  });
  return node;
}
