"""Replay captured CUDA launches on a CPU, bit for bit, and find where a port goes wrong."""

from importlib import import_module
from typing import TYPE_CHECKING

from rrlab.errors import Error

if TYPE_CHECKING:
    from rrlab.capture import Capture, Launch, Region, Result, load_result, open_capture
    from rrlab.comparison import Comparison
    from rrlab.examples import example_capture
    from rrlab.interpreter.replay import replay
    from rrlab.judge import compare
    from rrlab.ptx.sources import find_modules
    from rrlab.references.custom import register_reference
    from rrlab.widgets.error_map import error_map

__all__ = [
    "Capture",
    "Comparison",
    "Error",
    "Launch",
    "Region",
    "Result",
    "compare",
    "error_map",
    "example_capture",
    "find_modules",
    "load_result",
    "open_capture",
    "register_reference",
    "replay",
]

# Each name is imported on first use, so that `import rrlab` does not wait for Numba or xarray.
_HOMES = {
    "Capture": "rrlab.capture",
    "Comparison": "rrlab.comparison",
    "Launch": "rrlab.capture",
    "Region": "rrlab.capture",
    "Result": "rrlab.capture",
    "compare": "rrlab.judge",
    "error_map": "rrlab.widgets.error_map",
    "example_capture": "rrlab.examples",
    "find_modules": "rrlab.ptx.sources",
    "load_result": "rrlab.capture",
    "open_capture": "rrlab.capture",
    "register_reference": "rrlab.references.custom",
    "replay": "rrlab.interpreter.replay",
}

if not TYPE_CHECKING:  # so that type checkers still catch a misspelt name

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'rrlab' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_HOMES[name]), name)
        return value

    def __dir__():
        return __all__
