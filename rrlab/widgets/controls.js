// Small form controls that are bound to traits.
import { element } from "./base.js";

/** A labelled menu. `offer(options, chosen)` takes [value, text] pairs, and hides the menu if there is no choice. */
export function menu(label, choose, field = "") {
  let values = [];
  const select = element("select", { "aria-label": label, title: label, dataset: { field }, onchange: () => choose(values[select.selectedIndex]) });
  const node = element("label", { className: "rr-control" }, element("span", { className: "rr-muted" }, label), select);
  const offer = (options, chosen, least = 2) => {
    values = options.map(([value]) => value);
    select.replaceChildren(...options.map(([, text]) => element("option", {}, text)));
    select.selectedIndex = values.indexOf(chosen);
    node.hidden = options.length < least;
  };
  return { node, select, offer };
}

export const plainOptions = (values) => values.map((value) => [value, String(value)]);

/** A block as people write it, or a tile's label. */
export const blockText = (block) => (Array.isArray(block) ? `(${block.join(", ")})` : block);

/** The menus that Python lists in `_menus`, each as its trait, its label, and [value, text] options. */
export function traitMenus({ model, watch, change }) {
  const node = element("span", { style: { display: "contents" } });
  const made = new Map(); // kept, so that a menu holds the focus while its options change
  watch("_menus", () => {
    for (const each of made.values()) each.node.hidden = true;
    for (const { trait, label, options, chosen } of model.get("_menus")) {
      if (!made.has(trait)) node.append(made.set(trait, menu(label, (value) => change({ [trait]: value }), trait)).get(trait).node);
      made.get(trait).offer(options, chosen, 1);
    }
  });
  return node;
}

/** Makes Enter commit an input. A notebook would otherwise take the key, and edit the cell. */
export function commitOnEnter(input) {
  input.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.stopPropagation();
    event.preventDefault();
    input.onchange();
  };
}

/** Text that lies over the whole page, so that no pane cuts it off. `show` puts it below a box of the window, or else above. */
export function tooltip(owner) {
  const node = element("div", { className: "rr-tip", role: "tooltip", popover: "manual" });
  const hide = () => node.remove();
  function show(text, { left, top, bottom }) {
    if (!text || !owner.isConnected) return hide();
    node.textContent = text;
    if (!node.isConnected) {
      owner.append(node);
      node.showPopover();
    }
    node.style.left = `${Math.min(left, innerWidth - node.offsetWidth)}px`;
    node.style.top = `${bottom + node.offsetHeight < innerHeight ? bottom + 2 : top - node.offsetHeight - 2}px`;
  }
  return { show, hide };
}
