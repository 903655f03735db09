"""Tabs whose views are made only when they are wanted."""

from collections.abc import Callable, Mapping
from html import escape
from typing import Any

import ipywidgets

from rrlab.errors import Error


class Tabs(ipywidgets.Tab):  # type: ignore[misc]
    def __init__(self, makers: Mapping[str, Callable[[], Any]]) -> None:
        self._makers = makers
        self._made: dict[str, Any] = {}
        self._pages = {title: ipywidgets.VBox() for title in makers}
        super().__init__(list(self._pages.values()), titles=list(makers))
        self.observe(lambda _: self.show(), "selected_index")

    def view(self, title: str) -> Any:
        if title not in self._made:
            view = self._makers[title]()
            self._made[title], self._pages[title].children = view, [view]
        return self._made[title]

    def show(self) -> None:
        """Fill the open tab with its view, or with why there is none."""
        title = self.titles[self.selected_index or 0]
        try:
            self.view(title)
        except Error as error:
            self._pages[title].children = [ipywidgets.HTML(escape(str(error)))]

    def forget(self, *titles: str) -> None:
        for title in titles:
            self._made.pop(title, None)
            shown, self._pages[title].children = self._pages[title].children, []
            for view in shown:
                view.close()
