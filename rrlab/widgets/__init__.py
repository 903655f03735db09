"""Views of launches and comparisons. Each is thin: what it shows is also available as plain Python."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rrlab.widgets.block_detail import BlockDetail
    from rrlab.widgets.block_map import ErrorMap
    from rrlab.widgets.fragment_viewer import FragmentViewer
    from rrlab.widgets.image_viewer import ImageViewer
    from rrlab.widgets.linked_views import Explorer
    from rrlab.widgets.pickers import BlockPicker, LaunchPicker
    from rrlab.widgets.stage_viewer import StageViewer
    from rrlab.widgets.stepper import Stepper

__all__ = [
    "BlockDetail",
    "BlockPicker",
    "ErrorMap",
    "Explorer",
    "FragmentViewer",
    "ImageViewer",
    "LaunchPicker",
    "StageViewer",
    "Stepper",
]

# Each name is imported on first use, so that a script that shows nothing does not wait for ipywidgets.
_HOMES = {
    "Explorer": "rrlab.widgets.linked_views",
    "BlockPicker": "rrlab.widgets.pickers",
    "LaunchPicker": "rrlab.widgets.pickers",
    "ImageViewer": "rrlab.widgets.image_viewer",
    "StageViewer": "rrlab.widgets.stage_viewer",
    "BlockDetail": "rrlab.widgets.block_detail",
    "ErrorMap": "rrlab.widgets.block_map",
    "FragmentViewer": "rrlab.widgets.fragment_viewer",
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
