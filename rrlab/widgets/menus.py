"""Choices: menus whose options Python decides, for `traitMenus` in controls.js, and checks of what is chosen."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import traitlets

from rrlab.errors import Error, suggestion
from rrlab.widgets.base import Refused, View


class MenuView(View):
    _menus: traitlets.List[dict[str, Any]] = traitlets.List().tag(sync=True)

    def _offer(self, **menus: Iterable[Any] | Mapping[Any, str]) -> None:
        """Show a menu for each named trait that has options: its values, or texts by value."""
        texts = {
            trait: options if isinstance(options, Mapping) else {each: str(each) for each in options}
            for trait, options in menus.items()
        }
        self._menus = [
            {"trait": trait, "label": trait.title(), "options": list(options.items()), "chosen": getattr(self, trait)}
            for trait, options in texts.items()
            if options
        ]


def one_of(noun: str, value: Any, known: Iterable[Any]) -> Any:
    known = list(known)
    if value not in known:
        names = list(map(str, known))
        raise Error(f"There is no {noun} {value!r}.{suggestion(str(value), names)} There are: {', '.join(names)}.")
    return value


def checks(*traits: str) -> Callable[[Callable[[Any, Any], Any]], Any]:
    """As `traitlets.validate`, for a method that takes the value and may raise any Error to refuse it."""

    def decorate(check: Callable[[Any, Any], Any]) -> Any:
        def validate(view: View, proposal: Any) -> Any:
            try:
                return check(view, proposal.value)
            except Error as error:
                raise Refused(str(error)) from None

        return traitlets.validate(*traits)(validate)

    return decorate
