import { element, view } from "./base.js";
import { traitMenus } from "./controls.js";

export default view((context) => {
  const { model, root, watch } = context;
  const caption = element("div", { className: "rr-muted rr-clipped rr-caption" });
  root.append(element("div", { className: "rr-toolbar rr-picker" }, traitMenus(context)), caption);
  watch("_caption", () => (caption.textContent = model.get("_caption")));
});
