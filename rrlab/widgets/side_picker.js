import { element, view } from "./base.js";
import { commitOnEnter, traitMenus } from "./controls.js";

export default view((context) => {
  const { model, root, watch, change } = context;
  const folder = element("input", { placeholder: "a port's output folder", size: 24, "aria-label": "A port's output folder" });
  folder.onchange = () => folder.value && change({ _typed_folder: folder.value });
  commitOnEnter(folder);
  const verdict = element("b", { role: "status" });
  const count = element("summary", { style: { cursor: "pointer" } });
  const lines = element("div", { className: "rr-reading" });
  const notes = element("details", { className: "rr-muted" }, count, lines);
  root.append(element("div", { className: "rr-toolbar" }, traitMenus(context), folder), verdict, notes);
  watch("_verdict", () => (verdict.textContent = model.get("_verdict")));
  watch("_notes", () => {
    const { length } = model.get("_notes");
    notes.hidden = !length;
    count.textContent = `${length} ${length === 1 ? "note" : "notes"} on this comparison`;
    lines.textContent = model.get("_notes").join("\n");
  });
});
