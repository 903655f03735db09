import { element, view } from "./base.js";
import { traitMenus } from "./controls.js";

export default view((context) => {
  const { model, root, watch } = context;
  const caption = element("span", { className: "rr-muted" });
  root.append(element("div", { className: "rr-toolbar" }, traitMenus(context), caption));
  watch("_caption", () => (caption.textContent = model.get("_caption")));
});
