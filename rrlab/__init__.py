"""Replay captured CUDA launches on a CPU, bit for bit, and find where a port goes wrong."""

from importlib import import_module
from typing import TYPE_CHECKING

from rrlab import widgets as widgets  # its own names are lazy too
from rrlab.errors import Error

if TYPE_CHECKING:
    from rrlab.api.checking import check
    from rrlab.api.comparing import compare
    from rrlab.api.examples import example_capture, example_port
    from rrlab.api.numerics_search import find_numerics
    from rrlab.batch.scan import scan
    from rrlab.capture import Capture, Launch, Region, Result, Surface, Texture, load_result, open_capture
    from rrlab.comparison import Comparison
    from rrlab.comparison.runs import CaptureComparison, LaunchComparison
    from rrlab.debugger.divergence import first_divergence
    from rrlab.debugger.probes import compare_probes, propose_probes
    from rrlab.devices.cuda.run import run_cuda
    from rrlab.devices.recorder.record import record
    from rrlab.dlss.references.custom import register_reference
    from rrlab.dlss.references.inspection import stages, weights
    from rrlab.dlss.references.reference import reference
    from rrlab.dlss.references.stage_comparison import compare_stages
    from rrlab.dlss.validation.validate import validate
    from rrlab.dlss.validation.validation import Validation
    from rrlab.languages.ptx.sources import find_modules
    from rrlab.languages.replaying import open_port, replay
    from rrlab.layouts.fragment import Fragment
    from rrlab.layouts.lookup import fragments
    from rrlab.reports.report import report
    from rrlab.runners.candidates.schedule import run_candidates
    from rrlab.runners.cases.judging import compare_case
    from rrlab.runners.cases.making import make_case
    from rrlab.runners.stage.run import run_shader
    from rrlab.widgets.debug import debug
    from rrlab.widgets.error_map import error_map
    from rrlab.widgets.explorer import explore
    from rrlab.widgets.timing_plot import timing_plot
    from rrlab.widgets.why import why

__all__ = [
    "Capture",
    "CaptureComparison",
    "Comparison",
    "Error",
    "Fragment",
    "Launch",
    "LaunchComparison",
    "Region",
    "Result",
    "Surface",
    "Texture",
    "Validation",
    "check",
    "compare",
    "compare_case",
    "compare_probes",
    "compare_stages",
    "debug",
    "error_map",
    "example_capture",
    "example_port",
    "explore",
    "find_modules",
    "find_numerics",
    "first_divergence",
    "fragments",
    "load_result",
    "make_case",
    "open_capture",
    "open_port",
    "propose_probes",
    "record",
    "reference",
    "register_reference",
    "replay",
    "report",
    "run_candidates",
    "run_cuda",
    "run_shader",
    "scan",
    "stages",
    "timing_plot",
    "validate",
    "weights",
    "why",
]

# Each name is imported on first use, so that `import rrlab` does not wait for Numba or xarray.
_HOMES = {
    "Capture": "rrlab.capture",
    "CaptureComparison": "rrlab.comparison.runs",
    "Comparison": "rrlab.comparison",
    "Fragment": "rrlab.layouts.fragment",
    "Launch": "rrlab.capture",
    "LaunchComparison": "rrlab.comparison.runs",
    "Region": "rrlab.capture",
    "Result": "rrlab.capture",
    "Surface": "rrlab.capture",
    "Texture": "rrlab.capture",
    "Validation": "rrlab.dlss.validation.validation",
    "check": "rrlab.api.checking",
    "compare": "rrlab.api.comparing",
    "compare_case": "rrlab.runners.cases.judging",
    "compare_probes": "rrlab.debugger.probes",
    "compare_stages": "rrlab.dlss.references.stage_comparison",
    "debug": "rrlab.widgets.debug",
    "error_map": "rrlab.widgets.error_map",
    "example_capture": "rrlab.api.examples",
    "example_port": "rrlab.api.examples",
    "explore": "rrlab.widgets.explorer",
    "find_modules": "rrlab.languages.ptx.sources",
    "find_numerics": "rrlab.api.numerics_search",
    "first_divergence": "rrlab.debugger.divergence",
    "fragments": "rrlab.layouts.lookup",
    "load_result": "rrlab.capture",
    "make_case": "rrlab.runners.cases.making",
    "open_capture": "rrlab.capture",
    "open_port": "rrlab.languages.replaying",
    "propose_probes": "rrlab.debugger.probes",
    "record": "rrlab.devices.recorder.record",
    "reference": "rrlab.dlss.references.reference",
    "register_reference": "rrlab.dlss.references.custom",
    "replay": "rrlab.languages.replaying",
    "report": "rrlab.reports.report",
    "run_candidates": "rrlab.runners.candidates.schedule",
    "run_cuda": "rrlab.devices.cuda.run",
    "run_shader": "rrlab.runners.stage.run",
    "scan": "rrlab.batch.scan",
    "stages": "rrlab.dlss.references.inspection",
    "timing_plot": "rrlab.widgets.timing_plot",
    "validate": "rrlab.dlss.validation.validate",
    "weights": "rrlab.dlss.references.inspection",
    "why": "rrlab.widgets.why",
}

if not TYPE_CHECKING:  # so that type checkers still catch a misspelt name

    def __getattr__(name):
        if name == "testing":
            return import_module("rrlab.testing")
        if name not in _HOMES:
            raise AttributeError(f"module 'rrlab' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_HOMES[name]), name)
        return value

    def __dir__():
        return __all__
