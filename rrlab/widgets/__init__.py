"""Views of launches and comparisons. Each is thin: what it shows is also available as plain Python."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rrlab.widgets.block_map import ErrorMap
    from rrlab.widgets.stepper import Stepper

__all__ = [
    "ErrorMap",
    "Stepper",
]

# Each name is imported on first use, so that a script that shows nothing does not wait for ipywidgets.
_HOMES = {
    "ErrorMap": "rrlab.widgets.block_map",
    "Stepper": "rrlab.widgets.stepper",
}

if not TYPE_CHECKING:  # so that type checkers still catch a misspelt name

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'rrlab.widgets' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_HOMES[name]), name)
        return value

    def __dir__():
        return __all__
