// Panes: splitters, tabs, and a screen that can be maximised. How they stand is kept in the trait `_arrangement`.
import { element } from "./base.js";

const LEAST_SHARE = 0.08;
const KEY_SHARE = 0.03; // by which an arrow key moves a splitter
const ROOM_FOR_TWO = 1900; // pixels of a window that holds a notebook and a panel side by side

export const arranged = ({ model }, name) => model.get("_arrangement")?.[name];
export const arrange = ({ model, change }, name, value) => change({ _arrangement: { ...model.get("_arrangement"), [name]: value } });

/** A button that shows a drawing: an SVG path that is stroked on a square of 16. */
export function iconButton(path, label, properties) {
  const [svg, line] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 16 16");
  line.setAttribute("d", path);
  svg.append(line);
  return element("button", { className: "rr-icon", "aria-label": label, title: label, ...properties }, svg, element("span", {}, label));
}

/**
 * Two panes and a bar to drag between them; a double click puts it back. If one is hidden, the other has all the room.
 * `shares` has the first pane's, `across` or `down` or both, and `orient(way)` chooses between those.
 */
export function split(context, name, [first, second], shares) {
  const bar = element("div", { className: "rr-splitter", role: "separator", tabIndex: 0, "aria-label": `Resize ${name}` });
  const node = element("div", { className: "rr-split" }, first, bar, second);
  let [way] = Object.keys(shares);
  let share;
  const place = (wanted) => {
    share = Math.min(Math.max(wanted, LEAST_SHARE), 1 - LEAST_SHARE);
    [first.style.flexGrow, second.style.flexGrow, bar.ariaValueNow] = [100 * share, 100 * (1 - share), Math.round(100 * share)];
  };
  const keep = (wanted) => arrange(context, `${name} ${way}`, wanted);
  const orient = (chosen) => {
    node.dataset.way = way = chosen;
    bar.ariaOrientation = way === "across" ? "vertical" : "horizontal";
    place(arranged(context, `${name} ${way}`) ?? shares[way]);
  };

  bar.onpointerdown = (event) => bar.setPointerCapture(event.pointerId);
  bar.onpointermove = (event) => {
    if (!bar.hasPointerCapture(event.pointerId)) return;
    const box = node.getBoundingClientRect();
    place(way === "across" ? (event.clientX - box.left) / box.width : (event.clientY - box.top) / box.height);
  };
  bar.onpointerup = () => keep(share);
  bar.ondblclick = () => keep(shares[way]);
  bar.onkeydown = (event) => {
    const direction = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    event.stopPropagation();
    keep(share + direction * KEY_SHARE);
  };
  context.watch("_arrangement", () => orient(way));
  return { node, orient };
}

/**
 * A row of tabs. `offer(titles)` says which there are, the usual one first, and `onChoose(title)` hears which is open.
 * `extras` stand at the row's end.
 */
export function tabRow(context, name, onChoose, ...extras) {
  const list = element("div", { className: "rr-tabs", role: "tablist" });
  const node = element("div", { className: "rr-tab-row" }, list, extras);
  const choose = (title) => arrange(context, name, title);
  let titles = [];
  function draw() {
    const open = titles.includes(arranged(context, name)) ? arranged(context, name) : titles[0];
    for (const tab of list.children) tab.ariaSelected = tab.textContent === open;
    if (open) onChoose(open);
  }
  function offer(offered) {
    if (String(offered) === String(titles)) return;
    titles = offered;
    list.replaceChildren(...titles.map((title) => element("button", { role: "tab", onclick: () => choose(title) }, title)));
    draw();
  }
  context.watch("_arrangement", draw);
  return { node, offer, reveal: (title) => titles.includes(title) && choose(title) };
}

/** A pane of tabs over their pages. `offer(pages)` takes nodes by title, and may take them from another such pane. */
export function tabbedPane(context, name, ...extras) {
  const body = element("div", { className: "rr-pages" });
  let pages = {};
  const open = (title) => {
    for (const [each, page] of Object.entries(pages)) {
      const wasHidden = page.hidden;
      page.hidden = each !== title;
      if (wasHidden && !page.hidden) page.dispatchEvent(new Event("shown"));
    }
  };
  const row = tabRow(context, name, open, ...extras);
  const node = element("div", { className: "rr-pane" }, row.node, body);
  const offer = (offered) => {
    pages = offered;
    for (const page of Object.values(pages)) if (page.parentNode !== body) body.append(page);
    for (const page of [...body.children]) if (!Object.values(pages).includes(page)) page.remove();
    node.hidden = !body.children.length;
    row.offer(Object.keys(pages));
  };
  return { node, offer, reveal: row.reveal };
}

/** As `watch`, for a page of tabs: it is not drawn while it is hidden. */
export function watchPage({ watch }, page, names, draw) {
  page.addEventListener("shown", draw);
  watch(names, () => page.hidden || draw());
}

/** Another view of the model, in a tab of JupyterLab's that closes with the notebook. */
async function openPanel(model, title) {
  const manager = model.widget_manager;
  const panel = (await manager.create_view(model)).luminoWidget;
  panel.addClass("rr-own-panel");
  manager.context.addSibling(panel, { mode: innerWidth < ROOM_FOR_TWO ? "tab-after" : "split-right" });
  panel.title.label = title;
}

/** Gives a view that is in no pane the height of a screen. Returns the buttons that give it more. */
export function asScreen({ model, root, fills }, title) {
  if (fills) return [];
  const frame = root.parentElement;
  frame.classList.add("rr-fills", "rr-screen");
  // As a popover it lies over the whole window, which nothing inside a notebook's cell otherwise can.
  const toggle = () => {
    frame.popover = frame.popover ? null : "manual";
    if (frame.popover) frame.showPopover();
    maximise.ariaPressed = Boolean(frame.popover);
    frame.focus({ preventScroll: true });
  };
  frame.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || !frame.popover) return;
    event.stopPropagation();
    toggle();
  });
  const maximise = iconButton("M2 6V2h4M10 2h4v4M14 10v4h-4M6 14H2v-4", "Maximise", { title: "Fill the window. Escape goes back.", onclick: toggle });
  const detach = () => {
    if (frame.popover) toggle();
    openPanel(model, title);
  };
  const panel = iconButton("M7 3H2v11h11V9M10 2h4v4M14 2 8 8", "Open in a panel", { onclick: detach });
  panel.classList.add("rr-to-panel");
  return element("span", { className: "rr-screen-buttons" }, maximise, model.widget_manager?.context && panel);
}
