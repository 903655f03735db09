// The stepper: its buttons and keys, and the panes of code and values.
//
// Without a kernel, give it a stand-in model over the JSON of `excerpt` in stepper_data.py, whose `set` calls the
// listeners of "change:NAME". That state has `step`, `thread`, `_program`, `_text` and `_scenes`, a scene for
// each step of the excerpt. The controls that need a kernel are then left out.

import { element, view } from "./base.js";
import { asScreen, iconButton, split, tabbedPane } from "./panes.js";
import { codePane } from "./stepper_code.js";
import { followScenes } from "./stepper_scenes.js";
import { labelled, memoryPage, variablesPage, whyPage } from "./stepper_panels.js";
import { LANES, registersPage } from "./stepper_registers.js";
import { createTimeline } from "./stepper_timeline.js";

const LEAP = 100;
const LEAST_WIDTH_ACROSS = 700; // pixels: in less, or in less than the height, the values go below the code
const ICONS = {
  Start: "M3.5 3v10M12.5 3.5 6.5 8l6 4.5z",
  Reverse: "M8 3.5 2.5 8 8 12.5zM14 3.5 8.5 8l5.5 4.5z",
  Back: "M10.5 3 5.5 8l5 5",
  Step: "M5.5 3l5 5-5 5",
  Continue: "M8 3.5 13.5 8 8 12.5zM2 3.5 7.5 8 2 12.5z",
  End: "M12.5 3v10M3.5 3.5l6 4.5-6 4.5z",
  "Line back": "M8 11V2.5M4.5 6 8 2.5 11.5 6M4 14h8",
  Line: "M8 2v8.5M4.5 7 8 10.5 11.5 7M4 14h8",
  Over: "M2 9a6 5.5 0 0 1 11.5-1.5M14 3.5V8H9.5M6.5 13h3",
  "First NaN": "M8 2 14.5 13.5h-13zM8 6.5v3M8 11.5v.1",
};

/** What the buttons and the keys do. Those with a `label` have a button, which a narrow pane drops if it `isSpare`. */
function actionsOf({ model, command, hasKernel }, goTo, code) {
  const move = (steps) => () => goTo(model.get("step") + steps);
  const order = (...values) => ({ needsKernel: true, run: () => command(...values) });
  const byLine = (over, backwards) => ({ needsLines: true, ...order("next_line", over, backwards) });
  return [
    { label: "Start", keys: ["Home"], help: "To the start", isSpare: true, run: () => goTo(0) },
    { label: "Reverse", keys: ["C"], help: "To the previous breakpoint", ...order("resume", true) },
    { label: "Back", keys: ["ArrowUp", "ArrowLeft"], help: "Back by one instruction", run: move(-1) },
    { label: "Step", keys: ["ArrowDown", "ArrowRight"], help: "On by one instruction", run: move(1) },
    { label: "Continue", keys: ["c"], help: "To the next breakpoint", ...order("resume", false) },
    { label: "End", keys: ["End"], help: "To the end", isSpare: true, run: () => goTo(Infinity) },
    { label: "Line back", keys: ["L"], help: "Back by a line of source", ...byLine(false, true) },
    { label: "Line", keys: ["l"], help: "To the next line of source, into calls", ...byLine(false, false) },
    { label: "Over", keys: ["o"], help: "To the next line of source, over calls", ...byLine(true, false) },
    { label: "First NaN", keys: ["n"], help: "To the first NaN or infinity", isSpare: true, ...order("find_nonfinite") },
    { keys: ["O"], ...byLine(true, true) },
    { keys: ["PageUp"], run: move(-LEAP) },
    { keys: ["PageDown"], run: move(LEAP) },
    { keys: ["b"], needsKernel: true, run: () => command("toggle_breakpoint", code.currentLine()) },
    { keys: ["."], run: code.reveal },
  ].filter(({ needsKernel }) => hasKernel || !needsKernel);
}

function buttonOf({ label, keys, help, run, isSpare, needsLines }) {
  const key = keys[0].replace("Arrow", "").replace(/^[A-Z]$/, "Shift+$&");
  const button = iconButton(ICONS[label], label, { title: `${help}. Key: ${key}`, onclick: run });
  button.classList.toggle("rr-spare", Boolean(isSpare));
  button.classList.toggle("rr-by-line", Boolean(needsLines));
  return button;
}

/** The statement, what it gives in the chosen thread, and what there is to say of this step. */
function statusLine({ model, watchScene, change, scene, chosenThread }) {
  const statement = element("span", { className: "rr-mono rr-clipped" });
  const result = element("span", { className: "rr-mono rr-clipped rr-result" });
  const group = element("span", { className: "rr-muted rr-group" });
  const notice = element("div", { className: "rr-notice", role: "status" });
  const landmark = () => model.get("_landmark") ?? {};
  const back = element("button", { onclick: (event) => (event.target.closest(".rr-stepper").focus(), change({ step: landmark().step, thread: landmark().thread })) });
  watchScene(["thread", "_notice", "_landmark"], () => {
    const shown = scene();
    const lane = chosenThread() % LANES;
    const written = (shown.active >>> lane) & 1 ? (shown.groups.find(({ title }) => title === "will write")?.registers ?? []) : [];
    statement.textContent = statement.title = shown.statement ?? "";
    result.textContent = result.title = written.map(({ label, values }) => `${label} ← ${values[lane].join(" ")}`).join(", ");
    group.textContent = shown.group ? `${shown.group} · ${shown.mask}` : "";
    const isAtLandmark = shown.step === landmark().step;
    const ifHere = (said) => said?.step === shown.step && said?.text;
    notice.textContent = ifHere(model.get("_notice")) || shown.ending || ifHere(landmark()) || "";
    notice.hidden = !notice.textContent;
    Object.assign(back, { hidden: isAtLandmark || !landmark().name, textContent: `Back to ${landmark().name}` });
  });
  return [element("div", { className: "rr-statement" }, statement, result, group, back), notice];
}

function buildStepper(given) {
  const { model, root, watch, change, hasKernel } = given;
  const program = () => model.get("_program");
  const { close: stopFollowing, ...scenes } = followScenes(given);
  const context = { ...given, ...scenes, command: hasKernel ? given.command : () => {} };

  const numberInput = (field, take) => {
    const input = element("input", { type: "number", min: 0, title: field, dataset: { field } });
    input.onchange = () => {
      if (Number.isInteger(input.valueAsNumber)) take(input.valueAsNumber);
      input.value = model.get(field);
    };
    return input;
  };
  const goTo = (step) => change({ step: Math.min(Math.max(step, program().first), program().last) });
  const stepInput = numberInput("step", goTo);
  const threadInput = numberInput("thread", (thread) => change({ thread }));
  scenes.watchScene(["thread"], () => (threadInput.value = scenes.chosenThread()));

  const timeline = createTimeline(goTo);
  const code = codePane(context);
  code.node.append(...statusLine(context));
  const values = tabbedPane(context, "values", hasKernel && labelled("thread", threadInput));
  const details = tabbedPane(context, "details");
  const explain = (...order) => {
    context.command(...order);
    if (hasKernel) for (const pane of [values, details]) pane.reveal("Why");
  };
  const registers = registersPage(context, explain);
  const variables = hasKernel && variablesPage(context, (name) => explain("explain", name, scenes.chosenThread(), 0, scenes.scene().step));
  const further = hasKernel ? { Why: whyPage(context), Memory: memoryPage(context) } : {};
  const both = split(context, "values and details", [values.node, details.node], { down: 0.6 });
  const panes = split(context, "code and values", [code.node, both.node], { across: 0.54, down: 0.64 });

  let isWide = true;
  function layOut() {
    const usual = { ...(hasKernel && program().hasVariables && { Variables: variables }), Registers: registers.node };
    values.offer(isWide ? usual : { ...usual, ...further });
    details.offer(isWide ? further : {});
    panes.orient(isWide ? "across" : "down");
  }
  const observer = new ResizeObserver(() => {
    if (root.clientWidth) root.classList.toggle("rr-narrow", root.clientWidth < LEAST_WIDTH_ACROSS);
    if (!root.clientWidth || isWide === root.clientWidth >= Math.max(LEAST_WIDTH_ACROSS, root.clientHeight)) return;
    isWide = !isWide;
    requestAnimationFrame(layOut);
  });
  observer.observe(root);

  const actions = actionsOf(context, goTo, code);
  const role = element("b", { className: "rr-role" });
  const total = element("span", { className: "rr-muted rr-spare" });
  const title = element("span", { className: "rr-clipped rr-grow rr-title" });
  const buttons = element("span", { className: "rr-buttons" }, actions.filter(({ label }) => label).map(buttonOf));
  const toolbar = element("div", { className: "rr-toolbar" }, role, buttons, labelled("step", stepInput), total, title, asScreen(context, "Stepper"));
  root.classList.add("rr-stepper", "tex2jax_ignore", "mathjax_ignore");
  root.tabIndex = 0;
  root.append(toolbar, timeline.node, panes.node);

  const onKey = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Enter" && event.target.matches("input")) root.focus({ preventScroll: true });
    const action = actions.find(({ keys, needsLines }) => keys.includes(event.key) && (program().hasLines || !needsLines));
    if (!action || event.target.matches("input:not([type=checkbox]), select")) return;
    event.preventDefault();
    event.stopPropagation();
    action.run();
  };
  root.parentElement.addEventListener("keydown", onKey);

  watch("_program", () => {
    const { steps, last, threads, hasLines } = program();
    total.textContent = `of ${steps.toLocaleString("en")}`;
    title.replaceChildren(element("span", { className: "rr-spare" }, `${program().kernel}, `), program().block);
    title.title = `${program().kernel}, ${program().block}`;
    for (const [input, max] of [[stepInput, last], [threadInput, threads - 1]]) {
      input.max = max;
      input.style.width = `${String(max).length + 3}ch`;
    }
    root.classList.toggle("rr-has-lines", hasLines);
    timeline.setCourse(program());
    layOut();
  });
  watch("_role", () => Object.assign(role, { textContent: model.get("_role") ?? "", hidden: !model.get("_role") }));
  // The step shows together with its values. To draw it sooner would keep the page busy just when those arrive.
  scenes.watchScene(["_program"], () => {
    const { step } = scenes.scene();
    stepInput.value = step ?? model.get("step");
    timeline.setStep(stepInput.valueAsNumber);
    if (step !== undefined) root.dataset.step = step;
  });
  watch(["_program", "_landmark"], () => timeline.setLandmark(model.get("_landmark")?.step));
  if (hasKernel) change({ _shown: true });
  return () => {
    observer.disconnect();
    stopFollowing();
    for (const part of [code, registers, timeline]) part.close();
  };
}

export default view(buildStepper);
