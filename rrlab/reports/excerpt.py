"""The section that can be stepped through."""

from typing import Any

from rrlab.errors import Error
from rrlab.reports.privacy import Privacy
from rrlab.reports.section import Baked, Section

_REACH = 100  # steps on each side of the debugger's own


def excerpt_section(debugger: object, privacy: Privacy) -> Section:
    if not (privacy.ptx and privacy.values):
        raise Error(
            'An excerpt shows PTX and registers, which may hold weights. Allow that with include=["ptx", "values"] '
            "(--include ptx --include values)."
        )
    from rrlab.debugger.debugger import Debugger  # slow to import, and few reports have an excerpt
    from rrlab.widgets.stepper_data import excerpt

    if not isinstance(debugger, Debugger):
        raise Error(f"excerpt= takes a debugger, such as one from rrlab.debug, not a {type(debugger).__name__}.")
    steps = range(debugger.step - _REACH, debugger.step + _REACH + 1)
    traits = _cleaned(excerpt(debugger, steps), privacy)
    program = traits["_program"]
    return Section(
        f"{debugger.launch.kernel}, block {debugger.block}",
        "skipped",
        f"steps {program['first']:,} to {program['last']:,} of {debugger.steps:,}",
        views=[Baked("Excerpt", "stepper", "stepper", traits)],
        launches=[debugger.launch],
    )


def _cleaned(value: Any, privacy: Privacy) -> Any:
    """PTX names the files that it was compiled from."""
    if isinstance(value, dict):
        return {key: _cleaned(each, privacy) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_cleaned(each, privacy) for each in value]
    return privacy.text(value) if isinstance(value, str) else value
