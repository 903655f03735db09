// The one module that anywidget loads. It runs a View's script on the View's own model, and keeps its saved picture new.
import { askKernel, element } from "./base.js";

const QUIET_MILLISECONDS = 700; // before a new picture is asked for

// Each loader is a copy of this module, so what they share is kept on the page.
const loaded = (globalThis[Symbol.for("rrlab.loaded")] ??= new Map());

function once(text, load) {
  if (!loaded.has(text)) loaded.set(text, load());
  return loaded.get(text);
}

async function moduleOf(loader) {
  const [script, stylesheet] = [loader.get("_script"), loader.get("_stylesheet")];
  once(stylesheet, () => document.head.append(element("style", {}, stylesheet)));
  return (await once(script, () => import(URL.createObjectURL(new Blob([script], { type: "text/javascript" }))))).default;
}

/**
 * Rewrites the outputs that `View._ipython_display_` made for the picture. The kernel cannot: after a reload, JupyterLab
 * no longer knows where an update of a display belongs. Only JupyterLab's widget manager has the notebook.
 */
async function renewStill(model) {
  const isOurs = (output) => output?.metadata.rrlab?.still === model.model_id;
  const places = [...(model.widget_manager.context?.model.cells ?? [])].flatMap(({ outputs }) =>
    Array.from({ length: outputs?.length ?? 0 }, (_, index) => [outputs, index]).filter(([, index]) => isOurs(outputs.get(index))),
  );
  if (!places.length || !model.comm_live) return;
  const pictures = await askKernel(model, "still");
  for (const [outputs, index] of places) {
    const output = outputs.get(index);
    const data = isOurs(output) && pictures[output.metadata.rrlab.number];
    if (data && JSON.stringify(output.data) !== JSON.stringify(data)) outputs.set(index, { ...output.toJSON(), data });
  }
}

export default {
  async render({ model: loader, el }) {
    const id = loader.get("_view_id");
    const outermost = await loader.widget_manager.get_model(id);
    if (!outermost.comm) return; // a saved state, as in an export: the picture says more
    let timer;
    const onChange = () => {
      clearTimeout(timer);
      timer = setTimeout(() => renewStill(outermost).catch(console.warn), QUIET_MILLISECONDS);
    };

    async function mount(id, node, options = {}) {
      const model = await loader.widget_manager.get_model(id);
      const remove = (await moduleOf(model.get("children")[0])).render({ model, el: node, mount, ...options });
      model.on("change", onChange);
      return () => {
        model.off("change", onChange);
        remove();
      };
    }

    el.append(element("style", { className: "rr-live" }, `.rr-still-${id} { display: none; }`));
    const showLiveness = () => el.classList.toggle("rr-orphaned", !outermost.comm_live);
    outermost.on("comm_live_update", showLiveness);
    showLiveness();
    const remove = await mount(id, el);
    onChange();
    return () => {
      clearTimeout(timer);
      outermost.off("comm_live_update", showLiveness);
      remove();
    };
  },
};
