import { element, view } from "./base.js";
import { blockText, commitOnEnter } from "./controls.js";

export default view(({ model, root, watch, change }) => {
  const onchange = () => inputs.every((input) => input.reportValidity()) && change({ block: inputs.map((input) => input.valueAsNumber) });
  const inputs = model.get("_grid").map((size, axis) =>
    element("input", { type: "number", min: 0, max: size - 1, required: true, hidden: axis > 0 && size === 1, "aria-label": `Block ${"xyz"[axis]}`, onchange }),
  );
  inputs.forEach(commitOnEnter);
  const buttons = model.get("_suggested").map((block) => element("button", { onclick: () => change({ block }) }, blockText(block)));
  const label = (text) => element("span", { className: "rr-muted" }, text);
  root.append(element("div", { className: "rr-toolbar" }, element("span", { className: "rr-control" }, label("Block"), inputs), buttons.length > 0 && label("Worst"), buttons));
  watch("block", () => model.get("block").forEach((at, axis) => (inputs[axis].value = at)));
});
