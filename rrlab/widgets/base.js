// What every widget's module shares. `script` in base.py inlines `import { a, b } from "./NAME.js";`, so the top-level
// names of a module and of those that it imports must differ.

/** A new element. Strings among the children stay text. `dataset` and `style` are merged; "aria-*" are attributes. */
export function element(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  for (const name in properties) {
    const value = properties[name];
    if (name === "dataset" || name === "style") Object.assign(node[name], value);
    else if (name.includes("-")) node.setAttribute(name, value);
    else node[name] = value;
  }
  node.append(...children.flat().filter((child) => child !== null && child !== undefined && child !== false && child !== ""));
  return node;
}

/** Calls `redraw` when the theme changes, for a canvas, which CSS cannot recolour. Returns how to stop. */
export function onThemeChange(redraw) {
  // JupyterLab hides everything while it changes the theme, and a hidden canvas has no size.
  const observer = new MutationObserver(() => requestAnimationFrame(redraw));
  observer.observe(document.body, { attributeFilter: ["data-jp-theme-name", "data-jp-theme-light"] });
  const scheme = matchMedia("(prefers-color-scheme: dark)");
  scheme.addEventListener("change", redraw);
  return () => {
    observer.disconnect();
    scheme.removeEventListener("change", redraw);
  };
}

/** Shows a message below the control of one of the `fields`, which is marked by `data-field`, or else above the view. */
function errorNote(frame) {
  const node = element("div", { className: "rr-error", role: "alert", hidden: true });
  let marked = null;
  function show(message, fields = "") {
    marked?.removeAttribute("aria-invalid");
    const controls = fields.split(" ").flatMap((name) => (name ? [...frame.querySelectorAll(`[data-field~="${CSS.escape(name)}"]`)] : []));
    marked = message ? controls.find((each) => each.closest(".rr-widget") === frame && each.offsetParent) : null;
    Object.assign(node, { textContent: message ?? "", hidden: !message });
    node.classList.toggle("rr-beside", Boolean(marked));
    node.style.cssText = "";
    if (!marked) return;
    marked.setAttribute("aria-invalid", "true");
    const [control, whole] = [marked.getBoundingClientRect(), frame.getBoundingClientRect()];
    const left = Math.max(Math.min(control.left - whole.left, whole.width - node.offsetWidth), 0);
    Object.assign(node.style, { left: `${left}px`, top: `${control.bottom - whole.top}px` });
  }
  node.onclick = () => marked && getSelection().isCollapsed && show("");
  return { node, show };
}

/** Calls a method that is marked `@command`, and promises what it returns. It may overtake changes of traits. */
export function askKernel(model, name, ...values) {
  const nonce = Math.random();
  return new Promise((resolve, reject) => {
    const listener = (reply, buffers) => {
      if (reply.nonce !== nonce) return;
      model.off("msg:custom", listener);
      if (reply.error) reject(new Error(reply.error));
      else resolve(buffers?.[0] ?? reply.answer);
    };
    model.on("msg:custom", listener);
    model.send({ nonce, name, values });
  });
}

const REPEATED_COMMANDS = 32; // see `View.set_state`

/**
 * A module's default export. `build(context)` fills `context.root`, and may return how to clean up. It may run many
 * times for one model, as after a reload, so what must last belongs in a trait. The context has:
 *
 * - `model`, and `watch(names, draw)`, which draws now and whenever one of those traits changes. A third
 *   argument gives what the drawing depends on, as a list, if that changes less often than the traits.
 * - `change({ trait: value })`, and `pick(trait, value)`, which Python's observers hear of even if the value is the same.
 * - `command(name, ...values)`, in order with the changes, and `ask(name, ...values)`. Both need `hasKernel`.
 * - `fills`: the view is in a pane, so `root` is a flex column of a given height. Otherwise it chooses its own.
 * - `mount(id, node, { fills })`, which shows another View inside this one, and promises how to remove it.
 */
export function view(build) {
  return {
    render({ model, el, mount, fills = false }) {
      const root = element("div", { className: "rr-root" });
      const frame = element("div", { className: fills ? "rr-widget rr-fills" : "rr-widget", tabIndex: -1 });
      const note = errorNote(frame);
      const busy = element("div", { className: "rr-busy", role: "status", hidden: true });
      frame.append(note.node, root, busy);
      el.append(frame);
      // To a notebook, letters cut or convert cells, and it cancels the Enter that would commit an input.
      frame.onkeydown = (event) => {
        const isForNotebook = event.ctrlKey || event.metaKey || event.altKey || (event.key === "Enter" && event.shiftKey);
        if (!isForNotebook && event.key !== "Escape" && !frame.parentElement.closest(".rr-widget")) event.stopPropagation();
      };

      const guarded = (action) => () => {
        try {
          return action();
        } catch (error) {
          note.show(String(error));
          console.error(error);
        }
      };
      const listeners = [];
      const watch = (names, draw, read = () => [names].flat().map((name) => model.get(name))) => {
        let drawn = null; // one message may change several of the traits, and each has its event
        const listener = guarded(() => {
          const values = read();
          if (drawn?.every((value, at) => value === values[at])) return;
          drawn = values;
          draw();
        });
        for (const name of [names].flat()) {
          model.on(`change:${name}`, listener);
          listeners.push([`change:${name}`, listener]);
        }
        listener();
      };
      const change = (traits) => {
        for (const [name, value] of Object.entries(traits)) model.set(name, value);
        model.save_changes();
      };
      const command = (name, ...values) => {
        const earlier = (model.get("_commands") ?? []).slice(1 - REPEATED_COMMANDS);
        change({ _commands: [...earlier, [Math.random(), name, ...values]] });
      };
      const pick = (name, value) =>
        JSON.stringify(model.get(name)) === JSON.stringify(value) ? command("pick_again", name) : change({ [name]: value });
      const ask = (...question) => askKernel(model, ...question);

      const context = { model, root, watch, change, pick, command, ask, hasKernel: Boolean(model.send), fills, mount };
      const cleanUp = guarded(() => build(context))();
      let isBuilding = true; // an error of the script itself stays
      watch(["_error", "_error_field"], () => (model.get("_error") || !isBuilding) && note.show(model.get("_error"), model.get("_error_field")));
      isBuilding = false;
      watch("_busy", () => Object.assign(busy, { textContent: model.get("_busy") ?? "", hidden: !model.get("_busy") }));
      return () => {
        for (const [event, listener] of listeners) model.off(event, listener);
        cleanUp?.();
        frame.remove();
      };
    },
  };
}
