"""Two runs of a program: each launch as both made it, and the first whose inputs agree and whose outputs differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import cached_property
from itertools import takewhile, zip_longest
from typing import Any, Literal, TypeAlias

from rrlab.capture.capture import Capture, occurrences, why_unordered
from rrlab.capture.launch import Launch, Result
from rrlab.comparison.building import Borrow, Ownership, compare_pairing
from rrlab.comparison.comparison import Comparison, SideNames
from rrlab.comparison.elements import Tolerance
from rrlab.comparison.pair import Pair, differs
from rrlab.comparison.pairing import Pairing
from rrlab.comparison.roles import Roles, find_roles
from rrlab.comparison.verdict import Status, Verdict
from rrlab.display import Summary, Table, count_text, kernel_text, shape_text
from rrlab.errors import CaptureError, Error
from rrlab.progress import progress_bar

Outcome: TypeAlias = Literal[
    "identical", "within tolerance", "diverges", "may diverge", "inputs differ", "not compared"
]

_NOTHING_CHANGED = "Neither side changed any recorded memory."
_NO_BLOCKS = Ownership((), "inputs have no blocks")
_AT_FAULT = ("diverges", "may diverge")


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
    method: Method = field(kw_only=True)
    is_idle: bool = field(default=False, kw_only=True)  # all memory is recorded and agrees, and none of it changed
    outputs_differ: bool = field(default=False, kw_only=True)  # whatever the cause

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
        return _compared(recordings, roles.inputs, "before the launch", self.method.tolerance, None)

    @cached_property
    def outputs(self) -> Comparison:
        """What either side changed, after the launch. Places and blocks are those of the expected side."""
        recordings, roles = self._roles()
        method = self.method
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
            "LaunchComparison", self.outcome, [*facts, (role, shown.verdict)], shown.describe().tables, self.notes
        )


def compare_launches(expected: Launch, actual: Launch, method: Method, frame: int | None = None) -> LaunchComparison:
    """Judge by the recordings alone."""
    try:
        recordings = expected.recorded, actual.recorded
        roles = find_roles(*recordings)
        failing = _failing(roles.outputs, method.tolerance)
        outcome, reasons = _judge(roles, failing, method.tolerance, _is_machine_code(expected, actual))
    except CaptureError as error:
        if not (expected.expects_recording and actual.expects_recording):
            raise
        return LaunchComparison(expected.kernel, frame, expected, actual, "not compared", str(error), method=method)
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
        expected.kernel,
        frame,
        expected,
        actual,
        outcome,
        " ".join(reasons),
        others,
        method=method,
        is_idle=is_idle,
        outputs_differ=bool(failing),
    )


def _is_machine_code(*launches: Launch) -> bool:
    return any(launch.defaults.has_only_machine_code for launch in launches)


def settle(launch: LaunchComparison) -> LaunchComparison:
    """Decide a launch that may diverge: if replays of both sides agree, so do the inputs that matter."""
    method = launch.method
    assert launch.expected
    assert launch.actual
    if _is_machine_code(launch.expected, launch.actual):
        return launch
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


def _judge(roles: Roles, outputs: list[str], tolerance: Tolerance, is_machine_code: bool) -> tuple[Outcome, list[str]]:
    """`outputs` are those that differ. A library's arguments are structures with stale bytes in their unused parts."""
    inputs = [f"Input {name} differs." for name in _failing(roles.inputs, tolerance)]
    if outputs:
        found = (
            f"{'Outputs' if outputs[1:] else 'Output'} {', '.join(outputs)} {'differ' if outputs[1:] else 'differs'}."
        )
        if inputs or (roles.settings and not is_machine_code):
            return "inputs differ", [*inputs, *roles.settings, found]
        doubts = [*roles.settings, *roles.doubts, *roles.gaps]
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
        comparison = compare_pairing(SideNames(None, "", ""), Pairing(unequal), (), tolerance, lambda _: _NO_BLOCKS)
        unequal = [pair for pair in unequal if not comparison.outputs[pair.name].passed]
    return [repr(pair.name) for pair in unequal]


def _compared(
    recordings: tuple[Result, Result],
    pairs: list[Pair],
    when: str,
    tolerance: Tolerance,
    borrow: Borrow | None,
    gaps: Sequence[str] = (),
) -> Comparison:
    expected, actual = (f"{result.launch.path or result.origin}, {when}" for result in recordings)
    names = SideNames(recordings[0].launch.kernel, expected, actual)
    pairing = Pairing([pair for pair in pairs if pair.size], list(gaps), tuple(gap.removesuffix(".") for gap in gaps))
    sides = recordings[:1]
    return compare_pairing(
        names, pairing, sides, tolerance, lambda needed: borrow([sides[0].launch], needed) if borrow else _NO_BLOCKS
    )


class CaptureComparison(Verdict):
    """What `rrlab.compare` found in two captures. `launches` has a LaunchComparison for each kernel and frame."""

    def __init__(
        self, expected: Capture, actual: Capture, launches: Sequence[LaunchComparison], disorder: str | None
    ) -> None:
        self.expected = expected
        self.actual = actual
        self.launches = tuple(launches)
        self._is_ordered = disorder is None
        self._is_whole_run = _are_whole_runs(expected, actual)
        self._nameless = [each for capture in (expected, actual) for each in capture.broken if each.kernel is None]
        self._notes = [f"{disorder} Launches are listed by frame."] if disorder else []
        self._notes += [f"A broken launch of an unknown kernel is left out: {each.reason}" for each in self._nameless]
        for role, capture in (("expected", expected), ("actual", actual)):
            if self._is_whole_run and (count := sum(each.launches for each in capture.unrecorded)):
                launches_text = count_text(count, "launch", "launches")
                self._notes.append(f"The {role} capture lists {launches_text} that it did not record whole.")
        # A launch that changes nothing in either run, such as one that clears zeros, hides no fault among the others.
        self._counted = [launch for launch in launches if not launch.is_idle] or list(launches)

    @property
    def identical(self) -> bool:
        """Whether every launch has a partner, and is identical to it."""
        return self.passed and all(launch.identical for launch in self._counted)

    @property
    def status(self) -> Status:
        """A launch that differs fails, even if others could not be compared."""
        statuses = {launch.status for launch in self._counted}
        if Status.FAILED in statuses:
            return Status.FAILED
        return Status.PASSED if statuses == {Status.PASSED} and not self._nameless else Status.UNJUDGED

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(self._notes)

    @property
    def first(self) -> LaunchComparison | None:
        """The first launch whose outputs differ though its inputs agree, or agree as far as is known.

        Of whole runs it is the first whose outputs differ at all, since no other kernel can be the cause.
        """
        if self._is_whole_run:
            return next((launch for launch in self.launches if launch.outputs_differ), None)
        suspects = [launch for launch in self.launches if launch.outcome in _AT_FAULT]
        if not self._is_ordered:  # within a frame, a certain one is then the better lead
            suspects.sort(key=lambda launch: (launch.frame, launch.outcome != "diverges"))
        return suspects[0] if suspects else None

    @property
    def verdict(self) -> str:
        """The outcome in one line."""
        if self.status is Status.FAILED:
            return f"different: {self._difference()}" + (f"; also, {gaps}" if (gaps := self._gaps()) else "")
        if self.status is Status.UNJUDGED:
            is_any_compared = any(launch.passed for launch in self.launches)
            gaps = self._gaps()
            return (
                f"{Status.UNJUDGED}: {gaps}" if is_any_compared else f"{Status.UNJUDGED}: nothing was compared; {gaps}"
            )
        text = count_text(len(self._counted), "launch", "launches")
        if partial := sum(bool(launch.reason) for launch in self._counted):
            text += f", {partial:,} of them only in the bytes that changed"
        if idle := len(self.launches) - len(self._counted):
            text += f", and {idle:,} more that changed no memory"
        return f"{'identical' if self.identical else 'within tolerance'}: {text}"

    def summary(self) -> dict[str, Any]:
        """Plain data for strict JSON. `first` comes with the figures of its outputs."""
        first = self.first
        return {
            "expected": str(self.expected.path),
            "actual": str(self.actual.path),
            "status": self.status.value,
            "verdict": self.verdict,
            "identical": self.identical,
            "passed": self.passed,
            "ordered": self._is_ordered,
            "first": None if first is None else first.summary() | {"outputs": first.outputs.summary()},
            "launches": [launch.summary() for launch in self.launches],
            "notes": list(self.notes),
        }

    def _difference(self) -> str:
        if (first := self.first) is not None:
            if first.outcome == "inputs differ":
                words = "the first launch whose outputs differ, and its inputs differ already"
            else:
                which = "the first launch" if self._is_ordered else "a launch"
                inputs = "inputs" if first.outcome == "diverges" else "known inputs"
                order = "" if self._is_ordered else "; the order of launches is unknown"
                words = f"{which} whose {inputs} agree and whose outputs differ{order}"
            return f"{_named(first)} is {words}{self._unpaired_before(first)}"
        example = next(launch for launch in self.launches if launch.outcome == "inputs differ")
        where = f"{'from' if self._is_ordered else 'as in'} {_named(example)}"
        which = "launch that was compared" if self._gaps() else "launch"
        return f"inputs differ, {where}; no {which} has equal inputs and different outputs"

    def _unpaired_before(self, first: LaunchComparison) -> str:
        """In whole runs, the last launch that only one side made may be why `first` differs."""
        if self._is_whole_run and first.outcome != "diverges":
            for launch in reversed(self.launches[: self.launches.index(first)]):
                if launch.expected is None or launch.actual is None:
                    return f"; it follows {_named(launch)}, which has no partner"
        return ""

    def _gaps(self) -> str:
        """How many launches were not compared, and why not the first. Empty when all were."""
        causes = [f"{_named(each)}: {each.reason}" for each in self._counted if each.status is Status.UNJUDGED]
        causes += [f"{each.path.name}: {each.reason}" for each in self._nameless]
        if not causes:
            return ""
        count = count_text(len(causes), "launch", "launches")
        return f"{count} not compared, {'such as' if causes[1:] else 'namely'} {causes[0]}"

    def describe(self) -> Summary:
        counts = Counter(launch.outcome for launch in self.launches)
        facts: list[tuple[str, object]] = [("expected", self.expected.path), ("actual", self.actual.path)]
        facts.append(("launches", ", ".join(f"{outcome}: {count:,}" for outcome, count in counts.items())))
        notes = self.notes
        if (first := self.first) is not None:
            facts.append(("first", f"launches[{self.launches.index(first)}]. {first.reason}"))
            notes += first.notes
        rows = [
            (index, kernel_text(launch.kernel), launch.frame, launch.outcome, launch.reason)
            for index, launch in enumerate(self.launches)
            if not launch.identical and not (launch.is_idle and self._is_whole_run)
        ]
        table = Table("Launches that are not identical", ("index", "kernel", "frame", "outcome", "reason"), rows)
        return Summary("CaptureComparison", self.verdict, facts, [table], notes)


_Key: TypeAlias = tuple[str, int]  # a kernel and a frame
_Keys: TypeAlias = tuple[_Key | None, _Key | None]  # on the expected and the actual side


def compare_captures(expected: Capture, actual: Capture, method: Method) -> CaptureComparison:
    leader, other = (actual, expected) if why_unordered(expected) and not why_unordered(actual) else (expected, actual)
    disorder = why_unordered(leader)
    pairs: list[_Keys]
    if _are_whole_runs(expected, actual):
        pairs = _aligned(occurrences(expected), occurrences(actual))
    else:
        keys = list(dict.fromkeys([*occurrences(leader), *occurrences(other)]))
        if disorder:
            keys.sort(key=lambda key: key[1])
        pairs = [(key, key) for key in keys]
    counts = [Counter(kernel for kernel, _ in occurrences(capture)) for capture in (expected, actual)]

    launches: list[LaunchComparison] = []
    settled: set[str] = set()
    is_found = False
    with progress_bar("Comparing", len(pairs), "launch") as report:
        for pair in pairs:
            launch = _compare_frame((expected, actual), counts, pair, method)
            # Replays are slow, so they go only to what could be the first fault, and once to each kernel.
            if launch.outcome == "may diverge" and not is_found and launch.kernel not in settled:
                launch = settle(launch)
                settled.add(launch.kernel)
            is_found |= launch.outcome == "diverges" and not disorder
            launches.append(launch)
            report(len(launches))
    return CaptureComparison(expected, actual, launches, disorder)


def _are_whole_runs(*captures: Capture) -> bool:
    """Whether they were recorded with the kernels that have no PTX."""
    has_machine_code = (any(entry.manifest.is_machine_code for entry in each.usable_entries) for each in captures)
    return all(has_machine_code) and not any(map(why_unordered, captures))


def _aligned(expected: list[_Key], actual: list[_Key]) -> list[_Keys]:
    """Launches paired as a diff pairs lines. A library's kernel serves many operations, so its frames may shift."""
    names = [[kernel for kernel, _ in keys] for keys in (expected, actual)]
    # Layers repeat, so the longest match need not be the one at the start.
    same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(*names, strict=False)))
    pairs: list[_Keys] = list(zip(expected[:same], actual[:same], strict=True))
    expected, actual = expected[same:], actual[same:]
    matcher = SequenceMatcher(None, names[0][same:], names[1][same:], autojunk=False)
    for _, start, stop, other_start, other_stop in matcher.get_opcodes():
        pairs += zip_longest(expected[start:stop], actual[other_start:other_stop])
    return pairs


def _compare_frame(
    captures: Sequence[Capture], counts: Sequence[Counter[str]], keys: _Keys, method: Method
) -> LaunchComparison:
    """One launch that cannot be compared does not stop the others."""
    found: list[Launch | None] = []
    problems = []
    for role, capture, count, key in zip(("expected", "actual"), captures, counts, keys, strict=True):
        launch = None
        if key is None:
            problems.append(f"The {role} capture has no launch in its place.")
        elif key[1] > count[key[0]]:
            problems.append(f"The {role} capture has {count_text(count[key[0]], 'launch', 'launches')} of this kernel.")
        else:
            try:
                launch = capture.launch(*key)
                _ = launch.recorded  # raises with the cause, when there is none
            except Error as error:
                problems.append(f"In the {role} capture: {error}")
        found.append(launch)
    expected, actual = found
    kernel, frame = next(filter(None, keys))
    if expected and actual and not problems:
        try:
            return compare_launches(expected, actual, method, frame)
        except Error as error:
            problems.append(str(error))
    return LaunchComparison(kernel, frame, expected, actual, "not compared", " ".join(problems), (), method=method)


def _named(launch: LaunchComparison) -> str:
    return f"frame {launch.frame} of {launch.kernel}"
