"""Two captures of the same frames."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rrlab.capture.capture import Capture, occurrences, why_unordered
from rrlab.capture.launch import Launch
from rrlab.comparison.runs.launches import LaunchComparison, Method, compare_launches, settle
from rrlab.comparison.verdict import Status, Verdict
from rrlab.display import Summary, Table, count_text
from rrlab.errors import Error
from rrlab.progress import progress_bar

_AT_FAULT = ("diverges", "may diverge")


class CaptureComparison(Verdict):
    """What `rrlab.compare` found in two captures. `launches` has a LaunchComparison for each kernel and frame."""

    def __init__(
        self, expected: Capture, actual: Capture, launches: Sequence[LaunchComparison], disorder: str | None
    ) -> None:
        self.expected = expected
        self.actual = actual
        self.launches = tuple(launches)
        self._is_ordered = disorder is None
        self._nameless = [each for capture in (expected, actual) for each in capture.broken if each.kernel is None]
        self._notes = tuple(
            [f"{disorder} Launches are listed by frame."] * (not self._is_ordered)
            + [f"A broken launch of an unknown kernel is left out: {each.reason}" for each in self._nameless]
        )
        # A launch that changes nothing in either run, such as one that clears zeros, hides no fault among the others.
        self._counted = [launch for launch in launches if not launch._is_idle] or list(launches)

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
        return self._notes

    @property
    def first(self) -> LaunchComparison | None:
        """The first launch whose outputs differ though its inputs agree, or agree as far as is known."""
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
            which = "the first launch" if self._is_ordered else "a launch"
            inputs = "inputs" if first.outcome == "diverges" else "known inputs"
            order = "" if self._is_ordered else "; the order of launches is unknown"
            return f"{_named(first)} is {which} whose {inputs} agree and whose outputs differ{order}"
        example = next(launch for launch in self.launches if launch.outcome == "inputs differ")
        where = f"{'from' if self._is_ordered else 'as in'} {_named(example)}"
        which = "launch that was compared" if self._gaps() else "launch"
        return f"inputs differ, {where}; no {which} has equal inputs and different outputs"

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
            (index, launch.kernel, launch.frame, launch.outcome, launch.reason)
            for index, launch in enumerate(self.launches)
            if not launch.identical
        ]
        table = Table("Launches that are not identical", ("index", "kernel", "frame", "outcome", "reason"), rows)
        return Summary("CaptureComparison", self.verdict, facts, [table], notes)


def compare_captures(expected: Capture, actual: Capture, method: Method) -> CaptureComparison:
    leader, other = (actual, expected) if why_unordered(expected) and not why_unordered(actual) else (expected, actual)
    disorder = why_unordered(leader)
    keys = list(dict.fromkeys([*occurrences(leader), *occurrences(other)]))
    if disorder:
        keys.sort(key=lambda key: key[1])
    counts = [Counter(kernel for kernel, _ in occurrences(capture)) for capture in (expected, actual)]

    launches: list[LaunchComparison] = []
    settled: set[str] = set()
    is_found = False
    with progress_bar("Comparing", len(keys), "launch") as report:
        for kernel, frame in keys:
            launch = _compare_frame((expected, actual), counts, kernel, frame, method)
            # Replays are slow, so they go only to what could be the first fault, and once to each kernel.
            if launch.outcome == "may diverge" and not is_found and kernel not in settled:
                launch = settle(launch)
                settled.add(kernel)
            is_found |= launch.outcome == "diverges" and not disorder
            launches.append(launch)
            report(len(launches))
    return CaptureComparison(expected, actual, launches, disorder)


def _compare_frame(
    captures: Sequence[Capture], counts: Sequence[Counter[str]], kernel: str, frame: int, method: Method
) -> LaunchComparison:
    """One launch that cannot be compared does not stop the others."""
    found: list[Launch | None] = []
    problems = []
    for role, capture, count in zip(("expected", "actual"), captures, counts, strict=True):
        launch = None
        if frame > count[kernel]:
            problems.append(f"The {role} capture has {count_text(count[kernel], 'launch', 'launches')} of this kernel.")
        else:
            try:
                launch = capture.launch(kernel, frame)
                _ = launch.recorded  # raises with the cause, when there is none
            except Error as error:
                problems.append(f"In the {role} capture: {error}")
        found.append(launch)
    expected, actual = found
    if expected and actual and not problems:
        try:
            return compare_launches(expected, actual, method, frame)
        except Error as error:
            problems.append(str(error))
    return LaunchComparison(kernel, frame, expected, actual, "not compared", " ".join(problems), (), _method=method)


def _named(launch: LaunchComparison) -> str:
    return f"frame {launch.frame} of {launch.kernel}"
