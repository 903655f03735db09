// The two sides, a field for a port's path, and the verdict.
import { element, view } from "./base.js";
import { traitMenus } from "./controls.js";
import { iconButton } from "./panes.js";

export default view((context) => {
  const { model, root, watch, command, ask } = context;
  const completions = element("datalist", { id: `rr-paths-${Math.random()}` });
  const path = element("input", {
    className: "rr-path",
    placeholder: "a port, or its output folder",
    title: "The path of SPIR-V, a code object or PTX, or of the folder that a port wrote. Enter opens it.",
    "aria-label": "Port",
    spellcheck: false,
    dataset: { field: "open" },
  });
  path.setAttribute("list", completions.id);
  path.oninput = path.onfocus = async () => {
    const found = await ask("complete", path.value);
    completions.replaceChildren(...found.map((value) => element("option", { value })));
  };
  path.onkeydown = (event) => event.key === "Enter" && path.value && void command("open", path.value);
  const reload = iconButton("M13.5 8A5.5 5.5 0 1 1 11.8 4M12.5 1.5v3h-3", "Read the port again", { onclick: () => command("reload") });

  const verdict = element("b", { role: "status" });
  const lines = element("div", { className: "rr-notes", hidden: true });
  const count = element("button", { className: "rr-link", onclick: () => (lines.hidden = !lines.hidden) });
  root.addEventListener("focusout", () => setTimeout(() => root.parentElement?.matches(":focus-within") || (lines.hidden = true)));
  root.append(
    element("div", { className: "rr-toolbar rr-picker" }, traitMenus(context), path, completions, reload),
    element("div", { className: "rr-caption rr-verdict" }, verdict, count),
    lines,
  );
  watch(["_verdict", "_status"], () => {
    verdict.textContent = verdict.title = model.get("_verdict");
    verdict.className = `rr-${model.get("_status") || "unjudged"}`;
  });
  watch("_can_reload", () => (reload.hidden = !model.get("_can_reload")));
  watch("_notes", () => {
    const notes = model.get("_notes");
    Object.assign(count, { hidden: !notes.length, textContent: `${notes.length} ${notes.length === 1 ? "note" : "notes"}` });
    lines.replaceChildren(...notes.map((note) => element("p", {}, note)));
    lines.hidden = true;
  });
});
