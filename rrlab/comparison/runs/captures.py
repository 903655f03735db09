"""Two captures of the same frames."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rrlab.capture.capture import Capture, occurrences, why_unordered
from rrlab.capture.launch import Launch
from rrlab.comparison.runs.launches import LaunchComparison, Method, compare_launches, settle
from rrlab.display import Summary, Table, count_text
from rrlab.errors import Error
from rrlab.progress import progress_bar

_AT_FAULT = ("diverges", "may diverge")


class CaptureComparison:
    """What `rrlab.compare` found in two captures. `launches` has a LaunchComparison for each kernel and frame."""

    def __init__(
        self, expected: Capture, actual: Capture, launches: Sequence[LaunchComparison], disorder: str | None
    ) -> None:
        self.expected = expected
        self.actual = actual
        self.launches = tuple(launches)
        self._is_ordered = disorder is None
        self._nameless = [each for capture in (expected, actual) for each in capture.broken if each.kernel is None]
        self.notes = tuple(
            [f"{disorder} Launches are listed by frame."] * (not self._is_ordered)
            + [f"A broken launch of an unknown kernel is left out: {each.reason}" for each in self._nameless]
        )

    @property
    def identical(self) -> bool:
        """Whether every launch has a partner, and is identical to it."""
        return self.passed and all(launch.identical for launch in self.launches)

    @property
    def passed(self) -> bool:
        """As `identical`, but allowing differences that are within the tolerance."""
        return not self._nameless and all(launch.passed for launch in self.launches)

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
        counts = Counter(launch.outcome for launch in self.launches)
        total = count_text(len(self.launches), "launch", "launches")
        if (first := self.first) is not None:
            which = "the first launch" if self._is_ordered else "a launch"
            inputs = "inputs" if first.outcome == "diverges" else "known inputs"
            order = "" if self._is_ordered else "; the order of launches is unknown"
            return f"different: {_named(first)} is {which} whose {inputs} agree and whose outputs differ{order}"
        if counts["inputs differ"]:
            example = next(launch for launch in self.launches if launch.outcome == "inputs differ")
            where = f"{'from' if self._is_ordered else 'as in'} {_named(example)}"
            return f"different: inputs differ, {where}; no launch has equal inputs and different outputs"
        if counts["not compared"] == len(self.launches):
            return "nothing was compared"
        if not self.passed:
            left_out = counts["not compared"] + len(self._nameless)
            return f"incomplete: {count_text(left_out, 'launch', 'launches')} not compared, and the others agree"
        partial = sum(bool(launch.reason) for launch in self.launches)
        caveat = f", {partial:,} of them only in the bytes that changed" if partial else ""
        return f"{'identical' if self.identical else 'within tolerance'}: {total}{caveat}"

    def summary(self) -> dict[str, Any]:
        """Plain data for strict JSON. `first` comes with the figures of its outputs."""
        first = self.first
        return {
            "expected": str(self.expected.path),
            "actual": str(self.actual.path),
            "verdict": self.verdict,
            "identical": self.identical,
            "passed": self.passed,
            "ordered": self._is_ordered,
            "first": None if first is None else first.summary() | {"outputs": first.outputs.summary()},
            "launches": [launch.summary() for launch in self.launches],
            "notes": list(self.notes),
        }

    def __bool__(self) -> bool:
        raise Error("A comparison is neither true nor false. Ask for .identical or .passed.")

    def __repr__(self) -> str:
        return self._summary().text()

    def _repr_html_(self) -> str:
        return self._summary().html()

    def _summary(self) -> Summary:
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
