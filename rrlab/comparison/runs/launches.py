"""One launch, as two runs made it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

from rrlab.capture.launch import Launch, Result
from rrlab.comparison.building import Borrow, Ownership, compare_lineup
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.pair import Pair
from rrlab.comparison.pairing import Lineup
from rrlab.comparison.runs.roles import Roles, find_roles
from rrlab.comparison.summaries import Parties, summarise
from rrlab.comparison.tolerance import Tolerance
from rrlab.comparison.verdict import Status, Verdict
from rrlab.comparison.windows import differs
from rrlab.display import Summary, shape_text
from rrlab.errors import CaptureError, Error

Outcome: TypeAlias = Literal[
    "identical", "within tolerance", "diverges", "may diverge", "inputs differ", "not compared"
]

_NOTHING_CHANGED = "Neither side changed any recorded memory."


@dataclass(frozen=True)
class Method:
    """How launches are compared. The two functions come from above, as they run the interpreter."""

    tolerance: Tolerance
    borrow: Borrow
    replay: Callable[[Launch, Launch], tuple[Result, Result] | None]  # both under one PTX and profile, if possible


@dataclass(frozen=True, eq=False, repr=False)
class LaunchComparison(Verdict):
    """What became of one launch in two runs. It keeps no memory open until `inputs` or `outputs` is used."""

    kernel: str
    frame: int | None  # None when the launches were given by themselves
    expected: Launch | None  # None when that side lacks the launch
    actual: Launch | None
    outcome: Outcome
    reason: str
    notes: tuple[str, ...] = ()  # without a default, the base's property would be taken for one
    _method: Method = field(kw_only=True)
    _is_idle: bool = field(default=False, kw_only=True)  # all memory is recorded and agrees, and none of it changed

    @property
    def identical(self) -> bool:
        return self.outcome == "identical"

    @property
    def status(self) -> Status:
        if self.outcome == "not compared":
            return Status.UNJUDGED
        return Status.PASSED if self.outcome in ("identical", "within tolerance") else Status.FAILED

    @property
    def verdict(self) -> str:
        return f"{self._heading}: {self.reason}" if self.reason else self._heading

    @property
    def _heading(self) -> str:
        return Status.UNJUDGED.value if self.status is Status.UNJUDGED else self.outcome

    @cached_property
    def inputs(self) -> Comparison:
        """The tensors of known extent that neither side changed."""
        recordings, roles = self._roles()
        return _compared(recordings, roles.inputs, "before the launch", self._method.tolerance, None)

    @cached_property
    def outputs(self) -> Comparison:
        """What either side changed, after the launch. Places and blocks are those of the expected side."""
        recordings, roles = self._roles()
        method = self._method
        return _compared(recordings, roles.outputs, "after the launch", method.tolerance, method.borrow, roles.gaps)

    def summary(self) -> dict[str, Any]:
        """Plain data for JSON."""
        folders = {
            role: str(launch.path) if launch and launch.path else None
            for role, launch in (("expected", self.expected), ("actual", self.actual))
        }
        words = {"status": self.status.value, "outcome": self.outcome, "reason": self.reason, "notes": list(self.notes)}
        return {"kernel": self.kernel, "frame": self.frame, **folders, **words}

    def _roles(self) -> tuple[tuple[Result, Result], Roles]:
        if self.expected is None or self.actual is None:
            raise Error(f"There is nothing to compare. {self.reason}")
        recordings = self.expected.recorded, self.actual.recorded
        return recordings, find_roles(*recordings)

    def describe(self) -> Summary:
        content = self.summary()
        facts = [(name, content[name]) for name in ("kernel", "frame", "expected", "actual", "reason") if content[name]]
        if self.outcome in ("identical", "not compared"):
            return Summary("LaunchComparison", self._heading, facts, notes=self.notes)
        inputs_differ = self.outcome == "inputs differ" and self.inputs.outputs and not self.inputs.passed
        role, shown = ("inputs", self.inputs) if inputs_differ else ("outputs", self.outputs)
        return Summary(
            "LaunchComparison", self.outcome, [*facts, (role, shown.verdict)], summarise(shown).tables, self.notes
        )


def compare_launches(expected: Launch, actual: Launch, method: Method, frame: int | None = None) -> LaunchComparison:
    """Judge by the recordings alone."""
    try:
        recordings = expected.recorded, actual.recorded
        roles = find_roles(*recordings)
        outcome, reasons = _judge(roles, method.tolerance)
    except CaptureError as error:
        if not (expected.expects_recording and actual.expects_recording):
            raise
        return LaunchComparison(expected.kernel, frame, expected, actual, "not compared", str(error), _method=method)
    is_idle = False
    if outcome in ("identical", "within tolerance") and not roles.outputs:
        outcome, reasons = "not compared", [_NOTHING_CHANGED]
        is_idle = not (expected.possible_handles or actual.possible_handles)
    notes = [*roles.gaps, *roles.settings, *roles.doubts]
    for name in ("kernel", "grid", "block"):
        first, second = (getattr(launch, name) for launch in (expected, actual))
        if first != second:
            text = str if name == "kernel" else shape_text
            notes.append(f"The {name} is {text(first)} on the expected side and {text(second)} on the actual side.")
    notes += [note for each in (expected, actual, *recordings) for note in each.notes]
    others = tuple(note for note in dict.fromkeys(notes) if note not in reasons)
    return LaunchComparison(
        expected.kernel, frame, expected, actual, outcome, " ".join(reasons), others, _method=method, _is_idle=is_idle
    )


def settle(launch: LaunchComparison) -> LaunchComparison:
    """Decide a launch that may diverge: if replays of both sides agree, so do the inputs that matter."""
    method = launch._method
    assert launch.expected
    assert launch.actual
    try:
        if (replays := method.replay(launch.expected, launch.actual)) is None:
            return replace(launch, notes=(*launch.notes, "With ptx=, a replay of both sides would settle this."))
        roles = find_roles(*replays)
    except Error as error:
        return replace(launch, notes=(*launch.notes, f"A replay to settle this failed: {error}"))
    if roles.gaps or not roles.outputs:
        return launch
    notes = (*launch.notes, launch.reason)
    if _failing(roles.outputs, method.tolerance):
        return replace(launch, outcome="inputs differ", reason="Replays of both sides differ too.", notes=notes)
    reason = "The outputs differ, though replays of both sides agree."
    return replace(launch, outcome="diverges", reason=reason, notes=notes)


def _judge(roles: Roles, tolerance: Tolerance) -> tuple[Outcome, list[str]]:
    outputs = _failing(roles.outputs, tolerance)
    inputs = [f"Input {name} differs." for name in _failing(roles.inputs, tolerance)]
    if outputs:
        found = (
            f"{'Outputs' if outputs[1:] else 'Output'} {', '.join(outputs)} {'differ' if outputs[1:] else 'differs'}."
        )
        if inputs or roles.settings:
            return "inputs differ", [*inputs, *roles.settings, found]
        doubts = [*roles.doubts, *roles.gaps]
        return ("may diverge", [found, *doubts]) if doubts else ("diverges", [found])

    # Storing what was there already leaves no trace, so a tensor that looks like an input may be an output.
    inputs += [f"{name} differs where neither side changed it." for name in _failing(roles.leftovers, tolerance)]
    if inputs:
        return "inputs differ", [*inputs, *roles.settings]
    if roles.gaps:
        return "not compared", roles.gaps
    if not roles.outputs and (roles.omissions or roles.doubts or not roles.inputs):
        return "not compared", [_NOTHING_CHANGED]
    is_exact = not tolerance or not any(map(differs, (*roles.inputs, *roles.outputs, *roles.leftovers)))
    left_out = [f"Bytes that neither side changed are left out at {', '.join(roles.omissions)}."]
    return "identical" if is_exact else "within tolerance", left_out if roles.omissions else []


def _failing(pairs: Sequence[Pair], tolerance: Tolerance) -> list[str]:
    """The quoted names of those that differ beyond the tolerance."""
    unequal = [pair for pair in pairs if differs(pair)]
    if tolerance and unequal:
        comparison = compare_lineup(Parties(None, "", ""), Lineup(unequal), (), tolerance, lambda _: _NO_BLOCKS)
        unequal = [pair for pair in unequal if not comparison.outputs[pair.name].passed]
    return [repr(pair.name) for pair in unequal]


_NO_BLOCKS = Ownership((), "inputs have no blocks")


def _compared(
    recordings: tuple[Result, Result],
    pairs: list[Pair],
    when: str,
    tolerance: Tolerance,
    borrow: Borrow | None,
    gaps: Sequence[str] = (),
) -> Comparison:
    expected, actual = (f"{result.launch.path or result.origin}, {when}" for result in recordings)
    parties = Parties(recordings[0].launch.kernel, expected, actual)
    lineup = Lineup([pair for pair in pairs if pair.size], list(gaps), tuple(gap.removesuffix(".") for gap in gaps))
    sides = recordings[:1]
    return compare_lineup(
        parties, lineup, sides, tolerance, lambda needed: borrow(sides, needed) if borrow else _NO_BLOCKS
    )
