import { element, view } from "./base.js";
import { traitMenus } from "./controls.js";

export default view((context) => {
  const { model, root, watch, change } = context;
  const folder = element("input", { placeholder: "a port's output folder", size: 24, "aria-label": "A port's output folder" });
  folder.onchange = () => folder.value && change({ _typed_folder: folder.value });
  const verdict = element("b", { role: "status" });
  const notes = element("div", { className: "rr-reading rr-muted", style: { minHeight: 0 } });
  root.append(element("div", { className: "rr-toolbar" }, traitMenus(context), folder), verdict, notes);
  watch("_verdict", () => (verdict.textContent = model.get("_verdict")));
  watch("_notes", () => (notes.textContent = model.get("_notes")));
});
