// What every widget's module shares. `script` in base.py inlines `import { a, b } from "./NAME.js";`, so the top-level
// names of a module and of those that it imports must differ.

/** A new element. Strings among the children stay text. `dataset` and `style` are merged; "aria-*" are attributes. */
export function element(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name === "dataset" || name === "style") Object.assign(node[name], value);
    else if (name.includes("-")) node.setAttribute(name, value);
    else node[name] = value;
  }
  node.append(...children.flat().filter((child) => child !== null && child !== undefined && child !== false));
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

/**
 * A module's default export. `build({ model, root, watch, change })` fills `root`, and may return how to clean up.
 * `watch(names, draw)` draws now and whenever one of those traits changes; `change({ trait: value })` tells Python.
 */
export function view(build) {
  return {
    render({ model, el }) {
      const root = element("div");
      const banner = element("div", { className: "rr-error", role: "alert", hidden: true });
      const frame = element("div", { className: "rr-widget" }, banner, root);
      el.append(frame);
      // JupyterLab cancels a plain Enter, and then no input would take what was typed.
      frame.onkeydown = (event) => {
        if (event.key === "Enter" && !(event.shiftKey || event.ctrlKey || event.metaKey)) event.stopPropagation();
      };

      const show = (message) => Object.assign(banner, { textContent: message ?? "", hidden: !message });
      const guarded = (action) => () => {
        try {
          return action();
        } catch (error) {
          show(String(error));
          console.error(error);
        }
      };
      const listeners = [];
      const watch = (names, draw) => {
        const listener = guarded(draw);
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

      watch("_error", () => show(model.get("_error")));
      const cleanUp = guarded(() => build({ model, root, watch, change }))();
      return () => {
        for (const [event, listener] of listeners) model.off(event, listener);
        cleanUp?.();
        frame.remove();
      };
    },
  };
}
