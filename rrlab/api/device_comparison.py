"""`compare_device`: a port's output on a device against its replay, and the instruction that explains a difference.

It works by experiment. The approximated instructions are run as other profiles define them, and then with their results
a step higher or lower. Only a change that gives all of the device's bytes counts as an explanation.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.api.comparing import compare
from rrlab.capture.launch import Launch, Result, check_is_launch, load_result
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.spans import Spans
from rrlab.comparison.verdict import Status, Verdict
from rrlab.debugger.checks.check import check_blocks
from rrlab.debugger.checks.findings import Finding
from rrlab.debugger.names import SourceMap, Sources
from rrlab.debugger.variations import FAR, VariedCode, approximated
from rrlab.display import Summary, Table, count_text, list_text
from rrlab.errors import Error
from rrlab.files import PathLike
from rrlab.languages.replaying import ReplayOptions
from rrlab.machine.program import Origin
from rrlab.machine.replay import run_replay
from rrlab.machine.setup import Setup
from rrlab.model.memory import Dim3
from rrlab.numerics.profiles import IDEAL, PROFILES, Profile
from rrlab.progress import progress_bar

_WHOLE_GRID = 16  # blocks; a larger grid is sampled
_SAMPLE = 6
_CHECKED = 2  # blocks that are searched for races and undefined values
_MOST_GROUPS = 100  # of instructions that are tried
_MOST_AMPLIFIED = 4  # times the error from a step in every result, all the same way; more is not rounding
_NEARLY_ALL = 0.98  # a change may by chance leave an element that depends on it as it was
_SHOWN = 6


@dataclass(frozen=True)
class DeviceCause:
    """Some instructions with one opcode, and how well a change to them accounts for the device's output.

    - `where`: a line of source or of the listing; empty for all with that opcode.
    - `change`: what gives all of the device's bytes, or None.
    - `reached`, `mended`: the differing elements that depend on them, and that get the device's bits from one step.
    - `spared`: the elements that depend on them, and are equal all the same.
    """

    opcode: str
    where: str
    change: str | None
    reached: int | None = None
    mended: int | None = None
    spared: int | None = None

    def __str__(self) -> str:
        return f"{self.opcode} at {self.where}" if self.where else self.opcode


@dataclass(frozen=True, repr=False)
class DeviceComparison(Verdict):
    """It passed if the device gave the replay's bytes. `causes` are the likeliest first, and `is_explained` if proven.

    `profiles` has the number of differing elements under each, and `findings` those of `check` that may bear on it.
    """

    comparison: Comparison
    numerics: str
    explanation: str = ""
    causes: tuple[DeviceCause, ...] = ()
    profiles: Mapping[str, int] | None = None
    findings: tuple[Finding, ...] = ()
    remarks: tuple[str, ...] = ()

    @property
    def status(self) -> Status:
        return self.comparison.status

    @property
    def verdict(self) -> str:
        return ". ".join(filter(None, (self.comparison.verdict, self.explanation)))

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.remarks, *self.comparison.notes)))

    @property
    def is_explained(self) -> bool:
        """Whether changing some instructions gives all of the device's bytes."""
        return any(cause.change for cause in self.causes)

    def summary(self) -> dict[str, Any]:
        """Plain data for strict JSON. It holds no value of any element."""
        return {
            "status": self.status.value,
            "verdict": self.verdict,
            "numerics": self.numerics,
            "is_explained": self.is_explained,
            "causes": [vars(each) for each in self.causes],
            "profiles": dict(self.profiles or {}),
            "findings": [each.lines()[0] for each in self.findings],
            "notes": list(self.notes),
            "comparison": self.comparison.summary(),
        }

    def describe(self) -> Summary:
        facts = [("replay", f"numerics={self.numerics}")]
        facts += [(each.kind, f"{each.where()}. {each.story()}") for each in self.findings[:_SHOWN]]
        if self.profiles:
            facts.append(("differing", ", ".join(f"{count:,} under {name}" for name, count in self.profiles.items())))
        rows = [
            (
                each,
                *("" if n is None else f"{n:,}" for n in (each.reached, each.mended, each.spared)),
                each.change or "",
            )
            for each in self.causes[:_SHOWN]
        ]
        columns = ("instruction", "behind differing", "mends by a step", "behind equal", "gives the device's bytes")
        return Summary("DeviceComparison", self.verdict, facts, [Table("Causes", columns, rows)], self.notes)


def compare_device(
    port: Launch,
    observed: Result | PathLike,
    *,
    numerics: str | None = None,
    out_of_range: str = "error",
    max_steps: int | None = None,
    sources: Sources = (),
    progress: bool | None = None,
) -> DeviceComparison:
    """Compare what a port gave on a device with its replay, and name the instruction that explains a difference.

    - `port`: from `open_port`. `observed`: its Result on the device, or its folder of alloc-ID.bin files.
    - `numerics`: the profile to start from, by default "ideal". The other options are those of `debug`.
    """
    check_is_launch(port, "compare_device")
    device = observed if isinstance(observed, Result) else load_result(port.original or port, observed)
    setup = ReplayOptions(None, numerics or IDEAL.name, None, None, out_of_range, max_steps).set_up(port)
    replayed = run_replay(setup, None, progress is not False, None)
    found = DeviceComparison(compare(replayed, device), setup.profile.name, remarks=replayed.notes)
    if found.status is not Status.FAILED:
        return found
    with progress_bar("experiments", _MOST_GROUPS, "instruction", progress is not False) as report:
        found = _Experiments(setup, device, found, sources).run(report)
    return found if found.is_explained else _with_findings(found, setup, sources)


def _with_findings(found: DeviceComparison, setup: Setup, sources: Sources) -> DeviceComparison:
    blocks = [each for each in found.comparison.worst_blocks(_CHECKED) if isinstance(each, tuple)]
    checked = check_blocks(replace(setup, tolerant=True), blocks or None, False, sources, shown=False)
    findings = tuple(each for each in checked if each.severity != "note")
    if not findings:
        return replace(found, remarks=(*found.remarks, f"Races, undefined values and bad accesses: {checked.verdict}."))
    hazard = f"The port's result is not defined, which may be the cause ({findings[0].kind}, {findings[0].where()})"
    return replace(found, explanation=f"{hazard}. {found.explanation}", findings=findings)


class _Tried(NamedTuple):
    cause: DeviceCause
    origins: Sequence[Origin]
    nudge: int | None  # that gives the device's bytes
    error: float  # the largest that one step causes


class _Experiments:
    """Experiments on a sample of the blocks. Elements are those that the replay writes there, and any that differ."""

    def __init__(self, setup: Setup, device: Result, found: DeviceComparison, sources: Sources) -> None:
        self._setup, self._device, self._found = replace(setup, tolerant=True), device, found
        self._program = setup.executable(keep_registers=True).program
        self._source_map = SourceMap(self._program.listing, sources, setup.launch.code_folder)
        self._opcodes = _grouped(approximated(self._program), lambda each: each.opcode)
        self._profiles: dict[str, Profile] = {}
        self._blocks = _sample(setup.launch, found.comparison)

    def run(self, report: Callable[[int], None]) -> DeviceComparison:
        found = self._found
        if not self._opcodes:
            return replace(found, explanation="No instruction of the port is approximated, so arithmetic is no cause")
        if (start := self._trial({})) is None or not start.unequal:
            return replace(found, explanation="No instruction was tried, as the blocks that differ cannot run alone")
        if self._blocks:
            sampled = f"The instructions were tried on {count_text(len(self._blocks), 'block')}, and counted there."
            found = replace(found, remarks=(sampled, *found.remarks))
        counts = {name: self._count(dict.fromkeys(self._opcodes, each)) for name, each in PROFILES.items()}
        ran = {name: int(count) for name, count in counts.items() if count < math.inf}
        found = replace(found, profiles=dict(sorted(ran.items(), key=lambda entry: entry[1])))

        left = self._fit_profiles(counts)
        changes = [
            DeviceCause(opcode, "", f"computing as under {self._alike(opcode, left)}") for opcode in self._profiles
        ]
        if left == 0:
            return self._confirmed(found, changes, {})
        if changes:
            fitted = "; ".join(f"{each}, {each.change}" for each in changes)
            found = replace(found, remarks=(f"This leaves {left:,.0f} differing: {fitted}.", *found.remarks))
        fitted_run = self._replay(self._profiles)
        assert fitted_run is not None
        elements = _Elements(fitted_run, self._device)
        tried = self._nudge_all(elements, report)
        if exact := [each for each in tried if each.nudge]:
            assert exact[0].nudge
            rivals = [each.cause for each in exact[1:] if not set(exact[0].origins) <= set(each.origins)]
            if rivals:
                found = replace(found, remarks=(f"So would a step in {list_text(map(str, rivals))}.", *found.remarks))
            nudges = dict.fromkeys(exact[0].origins, exact[0].nudge)
            return self._confirmed(found, [*changes, exact[0].cause], nudges)
        return replace(found, explanation=_likeliest(elements, tried), causes=tuple(each.cause for each in tried))

    def _confirmed(
        self, found: DeviceComparison, causes: list[DeviceCause], nudges: Mapping[Origin, int]
    ) -> DeviceComparison:
        """What holds in the sample must hold in the whole grid."""
        changes = " and ".join(f"{each}, {each.change}," for each in causes)
        self._blocks = None
        if (whole := self._trial(self._profiles, nudges)) is None or not whole.identical:
            explanation = f"Not confirmed: with {changes} only some of the blocks have the device's bytes"
            return replace(found, explanation=explanation, causes=tuple(replace(each, change=None) for each in causes))
        verb = "give" if causes[1:] else "gives"
        return replace(found, explanation=f"Explained: {changes} {verb} the device's bytes", causes=tuple(causes))

    def _fit_profiles(self, counts: Mapping[str, float]) -> float:
        """Give each opcode the profile that fits best. Returns how many elements still differ."""
        own = self._setup.profile
        best = min([own.name, *counts], key=counts.__getitem__)
        profiles, left = dict.fromkeys(self._opcodes, PROFILES[best]), counts[best]
        for opcode in self._opcodes:
            if (count := self._count(profiles | {opcode: own})) <= left:
                profiles[opcode], left = own, count
            for each in PROFILES.values() if left else ():
                if (count := self._count(profiles | {opcode: each})) < left:
                    profiles[opcode], left = each, count
        if 2 * left > counts[own.name]:  # so small a gain may be chance
            return counts[own.name]
        self._profiles = {opcode: each for opcode, each in profiles.items() if each is not own}
        return left

    def _alike(self, opcode: str, left: float) -> str:
        names = [name for name, each in PROFILES.items() if self._count(self._profiles | {opcode: each}) <= left]
        return " or ".join(names)

    def _nudge_all(self, elements: "_Elements", report: Callable[[int], None]) -> list[_Tried]:
        """Opcodes first. Of one that lies behind all that differs, its lines, and then its single instructions."""
        tried = [self._nudge(elements, each, "") for each in self._opcodes.values()]
        pending = [] if elements.exceeds_rounding(tried) else list(tried)
        while pending and len(tried) < _MOST_GROUPS:
            pending.sort(key=_rank)
            parent = pending.pop(0)
            if any(each.nudge for each in tried) and not parent.nudge:
                break
            for where, origins in self._parts(parent.origins).items() if elements.are_behind(parent.cause) else ():
                if len(tried) < _MOST_GROUPS:
                    tried.append(self._nudge(elements, origins, where))
                    pending.append(tried[-1])
                    report(len(tried))
        return sorted((each for each in tried if each.cause.reached), key=_rank)

    def _parts(self, origins: Sequence[Origin]) -> Mapping[str, list[Origin]]:
        if len(by_line := _grouped(origins, self._line_of)) > 1:
            return by_line
        name = self._program.listing.name
        single = _grouped(origins, lambda each: f"{self._line_of(each)} ({name}:{each.line})")
        return single if len(single) > 1 else {}

    def _line_of(self, origin: Origin) -> str:
        source = self._source_map.line_of(origin)
        return source.place if source else "no line of source"

    def _nudge(self, elements: "_Elements", origins: Sequence[Origin], where: str) -> _Tried:
        reach, mended = np.zeros((2, len(elements.differs)), np.bool_)
        nudge, error = None, 0.0
        for steps in (FAR, 1, -1):
            if (run := self._replay(self._profiles, dict.fromkeys(origins, steps))) is None:
                continue
            changes = compare(run, elements.replay)
            bits = elements.replayed_in(changes)
            reach |= bits != elements.replayed
            if steps != FAR:
                mended |= bits == elements.observed
                error = max(error, changes.figures["max_abs"])
                nudge = steps if np.array_equal(bits, elements.observed) else nudge
        change = nudge and f"one step {'farther from' if nudge > 0 else 'nearer to'} zero"
        cause = DeviceCause(
            origins[0].opcode,
            where or self._only_line(origins),
            change or None,
            reached=int(np.count_nonzero(reach & elements.differs)),
            mended=int(np.count_nonzero(mended & elements.differs)),
            spared=int(np.count_nonzero(reach & ~elements.differs)),
        )
        return _Tried(cause, origins, nudge, error)

    def _only_line(self, origins: Sequence[Origin]) -> str:
        line, *others = {self._source_map.line_of(each) for each in origins}
        return line.place if line and not others else ""

    def _count(self, profiles: Mapping[str, Profile]) -> float:
        trial = self._trial(profiles)
        return math.inf if trial is None else trial.figures["differing"]

    def _trial(self, profiles: Mapping[str, Profile], nudges: Mapping[Origin, int] = {}) -> Comparison | None:
        run = self._replay(profiles, nudges)
        return None if run is None else compare(run, self._device)

    def _replay(self, profiles: Mapping[str, Profile], nudges: Mapping[Origin, int] = {}) -> Result | None:
        """None if the code cannot run so: a profile may lack an instruction, and a value may steer a loop."""
        setup = replace(self._setup, code=VariedCode(self._program, profiles, nudges))
        try:
            return run_replay(setup, self._blocks, False, None)
        except Error:
            return None


class _Elements:
    """The bits of the elements that a replay wrote or that differ, as flat arrays."""

    def __init__(self, replay: Result, device: Result) -> None:
        self.replay, self._positions = replay, {}
        self._base = base = compare(replay, device)
        for pair in base.pairing.pairs:
            differing = Spans.of_mask(pair.expected.bits != pair.actual.bits)
            spans = Spans.union([differing, pair.expected.written or differing]).intersection(pair.scope)
            self._positions[pair.name] = np.flatnonzero(spans.mask(len(pair.expected.bits)))
        self.replayed = self.replayed_in(base)
        self.observed = np.concatenate([each.actual.bits[self._positions[each.name]] for each in base.pairing.pairs])
        self.differs = self.replayed != self.observed
        self.error = math.inf if base.figures["nonfinite_differing"] else base.figures["max_abs"]

    def replayed_in(self, trial: Comparison) -> NDArray[Any]:
        bits = {pair.name: pair.expected.bits for pair in (*self._base.pairing.pairs, *trial.pairing.pairs)}
        return np.concatenate([bits[name][positions] for name, positions in self._positions.items()])

    def are_behind(self, cause: DeviceCause) -> bool:
        return (cause.reached or 0) >= _NEARLY_ALL * int(np.count_nonzero(self.differs))

    def exceeds_rounding(self, tried: Iterable[_Tried]) -> bool:
        errors = (each.error for each in tried if self.are_behind(each.cause))
        return bool(self.error > _MOST_AMPLIFIED * max(errors, default=0))


def _likeliest(elements: _Elements, tried: Sequence[_Tried]) -> str:
    if not (behind := [each for each in tried if elements.are_behind(each.cause)]):
        return "Not explained: no approximated instruction lies behind all of the differing elements"
    if elements.exceeds_rounding(behind):
        return "Not explained: the error is far greater than any that an approximated instruction's rounding makes"
    rivals = dict.fromkeys(each.cause.opcode for each in behind if each.cause.opcode != behind[0].cause.opcode)
    others = f" So may {list_text(rivals)}" if rivals else ""
    return f"Not confirmed: the rounding of {behind[0].cause} is the likeliest cause.{others}".removesuffix(".")


def _rank(tried: _Tried) -> tuple[object, ...]:
    cause = tried.cause
    return not tried.nudge, -(cause.reached or 0), -(cause.mended or 0), cause.spared, len(tried.origins)


def _sample(launch: Launch, comparison: Comparison) -> list[Dim3] | None:
    """From the worst of the differing blocks to the best. None stands for the whole grid."""
    differing = [each for each in comparison.worst_blocks(len(comparison.ranking)) if isinstance(each, tuple)]
    if math.prod(launch.grid) <= _WHOLE_GRID or not differing:
        return None
    return differing[:: -(-len(differing) // _SAMPLE)]


def _grouped(origins: Iterable[Origin], key: Callable[[Origin], str]) -> dict[str, list[Origin]]:
    groups = defaultdict(list)
    for each in origins:
        groups[key(each)].append(each)
    return dict(groups)
