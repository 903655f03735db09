import { element, view } from "./base.js";
import { blockText, commitOnEnter } from "./controls.js";

export default view(({ model, root, watch, change }) => {
  const onchange = () => inputs.every((input) => input.reportValidity()) && change({ block: inputs.map((input) => input.valueAsNumber) });
  const inputs = [..."xyz"].map((axis) =>
    element("input", { type: "number", min: 0, required: true, "aria-label": `Block ${axis}`, dataset: { field: "block" }, onchange }),
  );
  inputs.forEach(commitOnEnter);
  const label = (text) => element("span", { className: "rr-muted" }, text);
  const worst = element("span", { className: "rr-worst-blocks" });
  root.append(element("div", { className: "rr-toolbar rr-picker" }, element("span", { className: "rr-control" }, label("Block"), inputs), worst));
  watch("_grid", () =>
    model.get("_grid").forEach((size, axis) => {
      Object.assign(inputs[axis], { max: size - 1, hidden: axis > 0 && size === 1 });
      inputs[axis].style.width = `${String(size).length + 5}ch`;
    }),
  );
  watch("_suggested", () => {
    const buttons = model.get("_suggested").map((block) => element("button", { onclick: () => change({ block }) }, blockText(block)));
    worst.replaceChildren(...(buttons.length ? [label("Worst"), ...buttons] : []));
  });
  watch("block", () => model.get("block").forEach((at, axis) => (inputs[axis].value = at)));
});
