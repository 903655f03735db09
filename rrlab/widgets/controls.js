// Small form controls that are bound to traits.
import { element } from "./base.js";

/** A labelled menu. `offer(options, chosen)` takes [value, text] pairs, and hides the menu if there is no choice. */
export function menu(label, choose) {
  let values = [];
  const select = element("select", { "aria-label": label, onchange: () => choose(values[select.selectedIndex]) });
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
