// The workbench's one screen. At the left is what is wrong, and at the right why. Python names the view for each pane.

import { element, view } from "./base.js";
import { asScreen, split, tabbedPane } from "./panes.js";

/** A pane for the views that Python names. One that is taken away stays mounted, out of sight, for when it comes back. */
function slotOf({ model, watch, mount }, name, { fills = true, instead = null } = {}) {
  const host = element("div", { className: "rr-host" });
  const message = element("p", { className: "rr-hint" });
  const node = element("div", { className: "rr-slot", dataset: { pane: name } }, host, message, instead);
  let mounted = null;
  watch("_panes", () => {
    const pane = model.get("_panes")[name] ?? {};
    if (pane.view) mounted ??= mount(pane.view, host, { fills });
    host.hidden = !pane.view;
    Object.assign(message, { hidden: !pane.message, textContent: pane.message ?? "" });
    if (instead) instead.hidden = Boolean(pane.view);
  });
  return { node, close: () => mounted?.then((remove) => remove()) };
}

/** Until there is a step to show: the block's worst elements, and the other ways to begin. */
function leadOf({ model, watch, command }) {
  const node = element("div", { className: "rr-lead" });
  const order = (...values) => () => {
    node.closest(".rr-widget").focus({ preventScroll: true }); // or the focus would vanish with this, into the notebook
    command(...values);
  };
  const row = ({ output, index, cells }) =>
    element(
      "tr",
      { onclick: order("pick", output, index) },
      element("th", {}, element("button", {}, `${output}[${index.join(", ")}]`)),
      cells.map((cell) => element("td", {}, cell)),
    );
  watch(["_lead", "_note"], () => {
    const { title, differences = [], hasElements, canStep, canBlame } = model.get("_lead");
    const goal = canBlame ? "find the line of the port that makes it wrong" : "go to the store that wrote it";
    const head = element("tr", {}, ["worst elements", "expected", "actual", "error"].map((each) => element("th", {}, each)));
    const parts = [
      model.get("_note") && element("p", { className: "rr-error" }, model.get("_note")),
      title && element("h3", {}, title),
      hasElements && canStep && element("p", { className: "rr-muted" }, `Click an element, ${differences.length ? "here or " : ""}at the left, to ${goal}.`),
      element(
        "div",
        { className: "rr-toolbar" },
        canBlame && element("button", { onclick: order("find_suspects") }, "Find the faulty line"),
        canStep && element("button", { onclick: order("open_block") }, "Step through this block"),
      ),
      differences.length && element("table", { className: "rr-mono" }, element("thead", {}, head), element("tbody", {}, differences.map(row))),
    ];
    node.replaceChildren(...parts.filter(Boolean));
  });
  return node;
}

/** What blame says. The chosen suspect shows its evidence. */
function suspectsOf({ model, watch, pick }) {
  const node = element("div", { className: "rr-suspects", role: "listbox", "aria-label": "Suspects", tabIndex: -1 });
  const option = (index, ...content) => {
    const onclick = () => {
      node.focus({ preventScroll: true });
      pick("suspect", index);
    };
    return element("button", { role: "option", ariaSelected: index === model.get("suspect"), onclick }, content);
  };
  const row = ({ place, message, confirmed, evidence }, index) =>
    option(
      index,
      element("b", { className: "rr-mono" }, place),
      element("span", { className: confirmed ? "rr-badge rr-confirmed" : "rr-badge" }, confirmed ? "confirmed" : "only ranked"),
      element("span", {}, message, " ", element("span", { className: "rr-evidence rr-muted" }, evidence)),
    );
  const paragraph = (className) => (text) => text && element("p", { className, role: "status" }, text);
  watch(["_suspects", "suspect"], () => {
    const { working, verdict, rows = [], store, notes = [] } = model.get("_suspects");
    const parts = [paragraph("rr-working")(working), paragraph("")(verdict), ...rows.map(row), rows.length && store && option(null, store), ...notes.map(paragraph("rr-muted"))];
    node.replaceChildren(...parts.filter(Boolean));
    node.hidden = !node.children.length;
  });
  return node;
}

export default view((context) => {
  const { model, root, watch } = context;
  const slots = [];
  const slot = (...options) => slots[slots.push(slotOf(context, ...options)) - 1].node;

  const [launches, sides, blocks] = ["launches", "sides", "blocks"].map((name) => slot(name, { fills: false }));
  const symptoms = tabbedPane(context, "symptoms");
  const pages = Object.fromEntries(["Elements", "Images", "Stages"].map((name) => [name, slot(name)]));
  const map = element("div", { className: "rr-pane" }, blocks, slot("map"));
  const left = split(context, "map and elements", [map, symptoms.node], { down: 0.4 });

  const [stepper, original] = [slot("stepper", { instead: leadOf(context) }), slot("original")];
  const programs = split(context, "port and original", [stepper, original], { across: 0.52 });
  const code = split(context, "suspects and code", [suspectsOf(context), programs.node], { down: 0.17 });
  const causes = tabbedPane(context, "causes");
  const fragments = slot("Fragments");
  watch(["_panes", "_has_fragments"], () => {
    const hasFragments = model.get("_panes").stepper && model.get("_has_fragments");
    causes.offer({ Code: code.node, ...(hasFragments && { Fragments: fragments }) });
    causes.node.firstChild.hidden = !hasFragments; // one tab is no choice, and the code needs the room
  });

  root.classList.add("rr-explorer", "tex2jax_ignore", "mathjax_ignore");
  root.append(
    element("header", {}, launches, sides, asScreen(context, "Workbench")),
    split(context, "symptoms and causes", [left.node, causes.node], { across: 0.3 }).node,
  );
  watch(["_panes", "_tabs"], () => {
    const panes = model.get("_panes");
    symptoms.offer(Object.fromEntries(["Elements", ...model.get("_tabs")].map((name) => [name, pages[name]])));
    [launches.hidden, blocks.hidden, original.hidden] = [!panes.launches, !panes.blocks, !panes.original];
    symptoms.node.hidden = !panes.map;
  });

  // A notebook may have scrolled part of the screen away, and with it what a click has done.
  watch(["_panes", "suspect"], () => root.parentElement.matches(":focus-within") && root.scrollIntoView({ block: "nearest" }));

  // Keys that no pane has used go to the stepper, so that they work straight after the click that opened it.
  root.parentElement.addEventListener("keydown", (event) => {
    const frame = stepper.querySelector(".rr-host:not([hidden]) > .rr-widget");
    if (!frame || event.defaultPrevented || event.target.closest("input, select, .rr-stepper")) return;
    const { key, ctrlKey, metaKey, altKey } = event;
    if (!frame.dispatchEvent(new KeyboardEvent("keydown", { key, ctrlKey, metaKey, altKey, cancelable: true }))) event.preventDefault();
  });
  return () => slots.forEach((each) => each.close());
});
