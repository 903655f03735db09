// The stepper. It uses only get, set, on, off and save_changes of its model.
//
// Without a kernel, give it a stand-in model over the JSON of `excerpt` in stepper_data.py, whose `set` calls the
// listeners of "change:NAME". That state has `step`, `thread`, `_program`, `_text` and `_frames`, a frame for
// each step of the excerpt. Where `_frames` is present, the controls that need a kernel are left out.

import { element, view } from "./base.js";
import { createListing } from "./stepper_listing.js";
import { NONFINITE, classes, labelled, memoryPanel, optionsOf, scrollBox, sourcePanel, variablesPanel, whyPanel } from "./stepper_panels.js";
import { createTimeline } from "./stepper_timeline.js";

const LANES = 32;
const LEAP = 100;

const counted = (number) => number.toLocaleString("en");
const textOf = (data) => (typeof data === "string" ? data : new TextDecoder().decode(data));
const wordsOf = (data) => new Uint32Array(data.buffer.slice(data.byteOffset, data.byteOffset + data.byteLength));

/** The cells of one lane's register, lowest part first. */
function valueCells({ name, step, values, before, bits }, lane) {
  return values[lane].map((value, part) => {
    const old = before?.[lane][part] ?? value;
    const className = classes({ "rr-opens": !part, "rr-changed": old !== value, "rr-nonfinite": NONFINITE.test(value) });
    const title = old === value ? bits[lane] : `${bits[lane]}, was ${old}`;
    return element("td", { className, title, dataset: { register: name, part, step } }, value);
  });
}

/** A row for each lane, and a column for each part of each register. */
function laneTable({ shownWarp, active, groups }, chosen, threads) {
  const registers = groups.flatMap((group) => group.registers);
  const heading = (spanned, ...content) => {
    const colSpan = spanned.reduce((sum, { values }) => sum + values[0].length, 0);
    return element("th", { colSpan, className: "rr-opens" }, content);
  };
  const titles = groups.map((group) => heading(group.registers, group.title));
  const names = registers.map((each) => heading([each], each.label, " ", element("small", {}, each.format)));
  const rows = Array.from({ length: Math.min(LANES, threads - shownWarp * LANES) }, (_, lane) => {
    const thread = shownWarp * LANES + lane;
    const isActive = (active >>> lane) & 1;
    const title = `Lane ${lane} ${isActive ? "runs" : "does not run"} this step`;
    return element(
      "tr",
      { className: classes({ "rr-idle": !isActive, "rr-chosen": thread === chosen }), dataset: { thread } },
      element("th", { title }, `${thread} ${isActive ? "●" : "○"}`),
      registers.flatMap((register) => valueCells(register, lane)),
    );
  });
  const head = [element("tr", {}, element("th"), titles), element("tr", {}, element("th", {}, "thread"), names)];
  return element("table", {}, element("thead", {}, head), element("tbody", {}, rows));
}

function buildStepper(context) {
  const { model, root, watch, change } = context;
  const program = model.get("_program");
  const baked = model.get("_frames");
  const frame = () => (baked ? baked[model.get("step")] : model.get("_frame")) ?? {};

  // The nonce makes the same command twice a change.
  const command = (name, ...values) => baked || change({ _command: { name, values, nonce: Math.random() } });
  const goTo = (step) => change({ step: Math.min(Math.max(step, program.first), program.last) });
  const move = (steps) => goTo(model.get("step") + steps);
  const toggleBreakpoint = (line) => {
    if (baked || !line) return;
    const lines = new Set(model.get("breakpoints"));
    if (!lines.delete(line)) lines.add(line);
    change({ breakpoints: [...lines] });
  };
  const byLine = (over, backwards) => ({ live: true, run: () => command("line", over, backwards) });
  const lineActions = [
    { label: "◂ Line", keys: ["L"], help: "Back by a line of source", ...byLine(false, true) },
    { label: "Line ▸", keys: ["l"], help: "To the next line of source, into calls", ...byLine(false, false) },
    { label: "Over ▸", keys: ["o"], help: "To the next line of source, over calls", ...byLine(true, false) },
    { keys: ["O"], ...byLine(true, true) },
  ];
  const actions = [
    { label: "Start", keys: ["Home"], run: () => goTo(program.first) },
    { label: "◂◂ Reverse", keys: ["C"], help: "To the previous breakpoint", live: true, run: () => command("resume", true) },
    { label: "◂ Back", keys: ["ArrowUp", "ArrowLeft"], run: () => move(-1) },
    { label: "Step ▸", keys: ["ArrowDown", "ArrowRight"], run: () => move(1) },
    ...(program.hasLines ? lineActions : []),
    { label: "Continue ▸▸", keys: ["c"], help: "To the next breakpoint", live: true, run: () => command("resume", false) },
    { label: "End", keys: ["End"], run: () => goTo(program.last) },
    { label: "First NaN", keys: ["n"], help: "To the first NaN or infinity", live: true, run: () => command("nonfinite") },
    { keys: ["PageUp"], run: () => move(-LEAP) },
    { keys: ["PageDown"], run: () => move(LEAP) },
    { keys: ["b"], live: true, run: () => toggleBreakpoint(frame().line) },
    { keys: ["."], run: () => listing.reveal() },
  ].filter(({ live }) => !(live && baked));
  const buttons = actions
    .filter(({ label }) => label)
    .map(({ label, keys, help, run }) => {
      const key = keys[0].replace("Arrow", "").replace(/^[A-Z]$/, "Shift+$&");
      return element("button", { title: `${help ? `${help}. ` : ""}Key: ${key}`, onclick: run }, label);
    });

  const numberInput = (min, max, take) => {
    const input = element("input", { type: "number", min, max, style: { width: `${String(max).length + 7}ch` } });
    input.onchange = () => Number.isInteger(input.valueAsNumber) && take(input.valueAsNumber);
    return input;
  };
  const stepInput = numberInput(program.first, program.last, goTo);
  const threadInput = numberInput(0, program.threads - 1, (thread) => change({ thread }));
  const format = element("select", { onchange: () => change({ format: format.value }) }, optionsOf(program.formats));
  const watched = element("input", { className: "rr-mono", size: 14, placeholder: "names" });
  watched.onchange = () => change({ watched: watched.value.split(/[\s,]+/).filter(Boolean) });

  const timeline = createTimeline(goTo);
  const listing = createListing({ onToggle: toggleBreakpoint, onVisit: (...values) => command("visit", ...values) });
  const status = element("span", { className: "rr-grow" });
  const statement = element("span", { className: "rr-mono" });
  const notice = element("span", { className: "rr-notice", role: "status" });
  const lanes = scrollBox("rr-lanes");
  lanes.node.onclick = (event) => {
    const row = event.target.closest("[data-thread]");
    if (!row) return;
    const { register, part, step } = event.target.dataset;
    const thread = Number(row.dataset.thread);
    change({ thread });
    if (register) command("explain", register, thread, Number(part), Number(step));
  };

  const sourceRow = () => {
    const source = sourcePanel(context, (...values) => command("visit source", ...values), toggleBreakpoint);
    const variables = variablesPanel(context, (name) => command("explain", name, model.get("thread"), 0, model.get("step")));
    return element("div", { className: "rr-columns rr-upper" }, source, variables);
  };

  Object.assign(root, { className: "rr-stepper tex2jax_ignore mathjax_ignore", tabIndex: 0 });
  root.append(
    element(
      "div",
      { className: "rr-toolbar" },
      element("span", { className: "rr-buttons" }, buttons),
      labelled("step", stepInput),
      element("span", { className: "rr-muted rr-grow" }, `of ${counted(program.steps)}`),
      element("b", {}, program.title),
    ),
    timeline.node,
    element(
      "div",
      { className: "rr-toolbar" },
      status,
      !baked && [labelled("thread", threadInput), labelled("format", format), labelled("watch", watched)],
    ),
    element("div", { className: "rr-statement" }, statement, notice),
    ...(baked ? [] : [sourceRow()]),
    element("div", { className: "rr-columns" }, listing.node, lanes.node),
    ...(baked ? [] : [whyPanel(context), memoryPanel(context)]),
  );

  root.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Enter" && event.target.matches("input")) root.focus({ preventScroll: true });
    const action = actions.find(({ keys }) => keys.includes(event.key));
    // To a notebook, arrows select cells and letters cut or convert them.
    if (action || event.key.length === 1) event.stopPropagation();
    if (!action || event.target.matches("input, select")) return;
    event.preventDefault();
    action.run();
  };

  function drawStatus() {
    const { line, group, mask, source, ending } = frame();
    const facts = line ? [`line ${line}`, group, `mask ${mask}`, source] : [];
    status.textContent = facts.filter(Boolean).join(" · ");
    status.title = source && !baked && !model.get("_source").rows ? "To see the source, pass its file or folder as sources=." : "";
    statement.textContent = statement.title = frame().statement ?? "";
    notice.textContent = model.get("_notice") || ending || "";
    notice.hidden = !notice.textContent;
  }

  timeline.setCourse(program);
  watch(["_text", "_runs"], () => {
    const runs = model.get("_runs");
    listing.setText(textOf(model.get("_text")), runs?.byteLength ? wordsOf(runs) : null);
  });
  watch("step", () => {
    stepInput.value = model.get("step");
    timeline.setStep(model.get("step"));
  });
  watch([baked ? "step" : "_frame", "thread"], () => {
    const shown = frame();
    threadInput.value = model.get("thread");
    if (!shown.groups) return;
    listing.setCurrent(shown.line);
    lanes.show(laneTable(shown, model.get("thread"), program.threads));
    root.dataset.step = shown.step;
  });
  watch([baked ? "step" : "_frame", "_notice"], drawStatus);
  if (!baked) {
    watch("breakpoints", () => listing.setBreakpoints(model.get("breakpoints")));
    watch("format", () => (format.value = model.get("format")));
    watch("watched", () => (watched.value = model.get("watched").join(" ")));
    change({ _shown: true });
  }
  return () => {
    listing.close();
    timeline.close();
  };
}

export default view(buildStepper);
