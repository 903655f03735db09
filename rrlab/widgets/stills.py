"""The outputs that follow a view's widget, and stand in for it in a notebook without a kernel and in an export.

An export prints the tags `img` and `style` as text, and leaves scripts out. So a PNG is an output of its own, and the
style that shows either the widget or its pictures comes with the caption, which is a script.
"""

import base64
import json

from rrlab.display import FAINT, div, notebook_output


def bundle_of(picture: bytes | str, view_id: str) -> dict[str, str]:
    """Of a PNG, or of HTML as `rrlab.display` makes it."""
    if isinstance(picture, bytes):
        return {"image/png": base64.b64encode(picture).decode()}
    return {"text/html": _of_view(view_id, picture)}


def caption_after(pictures: int, view_id: str) -> dict[str, str]:
    """Until loader.js marks the widget's output as `rr-live`, that is blank or says only "model not found"."""
    name = f"rr-after-{pictures}"
    widget = f".jp-OutputArea-child:has({'+ * ' * (pictures + 1)}.{name})"
    stand_ins = (f"{widget}:has(.rr-live){' + *' * distance}" for distance in range(1, pictures + 2))
    style = f"<style class='{name}'>{widget}:not(:has(.rr-live)), {', '.join(stand_ins)} {{ display: none; }}</style>"
    words = notebook_output("font-size: 11px", div(FAINT, "A saved picture. Run the cell for the live view."))
    markup = json.dumps(style + _of_view(view_id, words))
    return {"application/javascript": f"element.innerHTML = {markup};", "text/plain": ""}


def _of_view(view_id: str, markup: str) -> str:
    """By this class the live view hides it in any front end."""
    return div("", markup, classes=f"rr-still-{view_id}")
