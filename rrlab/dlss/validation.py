"""Validating a port of one launch of a K or M layer.

`validate_call` computes the model, and replays the PTX if there is any. Each `Check` holds two of port, model and PTX
to the limits, and the `Validation` draws the verdict from its checks.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from rrlab.capture.launch import Launch, Result
from rrlab.comparison.advice import FIND_THE_LINE, blame_facts, file_blame_facts
from rrlab.comparison.comparison import Comparison, json_ready
from rrlab.comparison.verdict import Status, Verdict
from rrlab.display import Summary, Table, count_text
from rrlab.dlss.call import LayerCall
from rrlab.dlss.checks import Check, Limits, NamedResult, stray_stores
from rrlab.dlss.networks import VARIANTS
from rrlab.dlss.reference import choose_variant, reference
from rrlab.dlss.scripts import model_lines, ptx_lines, sample_blocks, statistics
from rrlab.errors import Error
from rrlab.executors import RunOptions
from rrlab.languages.rdna.files import holds_code_object
from rrlab.languages.replaying import replay
from rrlab.machine.replay import Replay
from rrlab.model.defaults import PtxSource
from rrlab.model.launch import has_code
from rrlab.model.memory import Dim3, Lookup
from rrlab.model.result import losses_of
from rrlab.options import call_of, positive

if TYPE_CHECKING:
    import xarray as xr

_SHOWN = 5
_WORST = 2


@dataclass(frozen=True, kw_only=True)
class ValidationOptions:
    """The keywords of `validate` that decide its verdict."""

    numerics: str
    layer: str | None = None
    ptx: PtxSource | Literal[False] | None = None
    variant: str | None = None
    real_capture: bool = False
    blocks: Sequence[Sequence[int]] | None = None
    sample: int | None = None
    worst: int | None = None
    architecture: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.real_capture, bool):
            raise Error(f"real_capture must be True or False, not {self.real_capture!r}.")
        if self.blocks is not None and self.sample is not None:
            raise Error("Give blocks= or sample=, not both.")
        if self.architecture is not None and str(self.architecture).split() != [self.architecture]:
            raise Error(f"architecture must be one word, such as gfx1201, not {self.architecture!r}.")
        for name in ("sample", "worst"):
            positive(name, getattr(self, name), 1)

    def ptx_for(self, launch: Launch) -> PtxSource | None:
        return None if self.ptx is False else launch.defaults.ptx if self.ptx is None else self.ptx


class Validation(Verdict):
    """What `rrlab.validate` found. The port is judged against the PTX if that was replayed, or else the model."""

    def __init__(
        self,
        port_model: Check,
        port_ptx: Check | None = None,
        model_ptx: Check | None = None,
        *,
        variant: str,
        architecture: str | None,
        listed: Sequence[Dim3] = (),
        count_statements: Callable[[Dim3], int] | None = None,
        notes: Sequence[str] = (),
        gaps: Sequence[str] = (),
    ) -> None:
        self._port_model, self._model_ptx = port_model, model_ptx
        self.port_check = port_ptx or port_model
        self._checks = [check for check in (port_ptx, model_ptx, port_model) if check]
        self.gates = [check for check in (self.port_check, model_ptx) if check]
        self.call = port_model.call
        self._variant, self._architecture = variant, architecture
        self._listed = listed
        self._count_statements = count_statements
        self._notes = tuple(dict.fromkeys(notes))
        self.gap = " ".join(dict.fromkeys(gaps))  # why some of the port's result could not be looked at
        # Settled now, since the port may run again before anyone asks.
        self._at_fault = tuple(check.actual.name for check in self.gates if not check.passed)

    @property
    def status(self) -> Status:
        """Passed if every checked block of the port meets the limits, and with PTX every block of the model too."""
        if self.at_fault:
            return Status.FAILED
        return Status.UNJUDGED if self.gap else Status.PASSED

    @property
    def notes(self) -> tuple[str, ...]:
        return self._notes

    @property
    def at_fault(self) -> tuple[str, ...]:
        """Which of "port" and "model" failed. The model can fail only against PTX."""
        return self._at_fault

    @property
    def verdict(self) -> str:
        """The outcome in one line, with how much was covered."""
        if self.status is Status.UNJUDGED:
            return f"{Status.UNJUDGED}: {self.gap}"
        if self.passed:
            differing = self.port_check.count("differing")
            outcome, findings = "passed", f"{differing:,} not byte-identical" if differing else "all byte-identical"
        else:
            outcome, findings = "failed", " and ".join(map(_finding, self.gates))
        verdict = f"{outcome} against the {self.port_check.expected.name}: {self.coverage}, {findings}"
        return f"{verdict}. Not all could be checked: {self.gap}" if self.gap else verdict

    @property
    def comparison(self) -> Comparison:
        """The comparison that judges the port, for `rrlab.error_map` and `differences`."""
        return self.port_check.comparison

    @property
    def comparisons(self) -> Mapping[str, Comparison]:
        """By name: "port against model", and with PTX "port against PTX" and "model against PTX"."""
        return Lookup("comparison", {check.name: check.comparison for check in self._checks})

    @property
    def blocks(self) -> xr.Dataset:
        """`comparison.blocks`, with `failed`, and `untouched`: tokens that the port left as before the launch."""
        return self.port_check.blocks

    def worst_blocks(self, n: int = 5) -> list[Dim3]:
        """Up to `n` blocks of the port that fail or differ: those with a NaN, then other failures, then by error."""
        if not isinstance(n, int) or n < 0:
            raise Error(f"n must be a whole number that is not negative, not {n!r}.")
        return self.port_check.having("failed", "differing")[:n]

    def lines(self) -> list[str]:
        """The lines that d4r's scripts print, of which the last starts with PASS or FAIL."""
        if self._model_ptx is None or self._count_statements is None:
            return model_lines(self.port_check, self._reason, self._architecture)
        return ptx_lines(self.port_check, self._model_ptx, self._listed, self._count_statements, self._reason)

    def statistics(self) -> dict[str, float]:
        """Figures of the port against the model that no limit applies to, over the blocks that were checked."""
        return statistics(self._port_model)

    def summary(self) -> dict[str, Any]:
        """Plain data for strict JSON, where non-finite numbers are the strings "inf", "-inf" and "nan"."""
        content = {
            "layer": self.call.layer.name,
            "kernel": self.call.launch.kernel,
            "variant": self._variant,
            "numerics": self._port_model.expected.result.numerics,
            "architecture": self._architecture,
            "against": self.port_check.expected.name,
            "real_capture": self.port_check.limits.real_capture,
            "limits": str(self.port_check.limits),
            "verdict": self.verdict,
            "passed": self.passed,
            "status": self.status.value,
            "at_fault": self.at_fault,
            "blocks": {"total": self._total, **_block_counts(self.port_check), "worst": self.worst_blocks()},
            "checks": {
                check.name: {
                    "gated": check in self.gates,
                    "passed": check.passed,
                    "faults": check.faults,
                    "blocks": _block_counts(check),
                    "comparison": check.comparison.summary(),
                }
                for check in self._checks
            },
            "notes": self.notes,
        }
        return {name: json_ready(value) for name, value in content.items()}

    @property
    def _total(self) -> int:
        return math.prod(self.call.launch.grid)

    @property
    def coverage(self) -> str:
        checked, scanned = self.port_check.count("ran"), self._port_model.count("ran")
        if checked == self._total:
            return f"{checked:,} of {count_text(self._total, 'block')} checked"
        chosen = f" (the worst of {scanned:,} against the model)" if scanned > checked else ""
        return f"only {checked:,} of {self._total:,} blocks checked{chosen}"

    @property
    def _reason(self) -> str | None:
        """Why it did not pass."""
        if self.status is Status.UNJUDGED:
            return self.verdict
        reasons = [f"{check.name}: {'; '.join(check.faults)}" for check in self.gates if not check.passed]
        if self.at_fault == ("model",):
            reasons.insert(0, "the port agrees with the PTX, but the model does not")
        return "; ".join(reasons) or None

    def describe(self) -> Summary:
        launch, limits = self.call.launch, self.port_check.limits
        facts: list[tuple[str, object]] = [
            ("layer", f"{self.call.layer.name}, {launch.path.name if launch.path else launch.kernel}"),
            ("port", ", on ".join(filter(None, (self.port_check.actual.result.origin, self._architecture)))),
            ("model", f"variant={self._variant}, numerics={self._port_model.expected.result.numerics}"),
            ("limits", f"{limits} in each block ({'real capture' if limits.real_capture else 'synthetic input'})"),
        ]
        facts += [(f"{check.actual.name} fault", fault) for check in self.gates for fault in check.faults]
        facts += self._blame_facts()
        checks = [
            (check.name, self._outcome_of(check), *(f"{count:,}" for count in _block_counts(check).values()))
            for check in self._checks
        ]
        # When only the model fails, its blocks are the ones to look at.
        shown = next((check for check in self.gates if not check.passed), self.port_check)
        worst = [_block_row(shown, block) for block in shown.having("failed", "differing")[:_SHOWN]]
        tables = [
            Table("Checks", ("check", "outcome", "blocks", "failing", "not byte-identical"), checks),
            Table(f"Worst blocks, {shown.name}", ("block", "differing", "max_abs", "steps", "psnr", "outcome"), worst),
        ]
        return Summary("Validation", self.verdict, facts, tables, self.notes)

    def _blame_facts(self) -> list[tuple[str, object]]:
        if "port" not in self.at_fault or not has_code(self.call.launch) or not (call := call_of(self, "validate")):
            return []
        options = {"numerics": self._port_model.expected.result.numerics, "fuse": False, **blame_tolerance(self)}
        port = call.arguments["port"]
        if isinstance(port, str | os.PathLike) and holds_code_object(call.folder / port):
            return file_blame_facts(call.folder / port, options)
        without_code = "give the port's PTX, SPIR-V or code object to rrlab.open_port, and that to rrlab.blame"
        return blame_facts(port, options) or [(FIND_THE_LINE, without_code)]

    def _outcome_of(self, check: Check) -> str:
        return "not gated" if check not in self.gates else "passed" if check.passed else "failed"


def blame_tolerance(validation: Validation) -> dict[str, float]:
    """A limit on single elements, if the port breaks it. Otherwise `blame` would pass a port that failed by PSNR."""
    limits, figures = validation.port_check.limits, validation.comparison.figures
    if 0 < limits.max_abs < figures["max_abs"]:
        return {"atol": limits.max_abs}
    return {"steps": int(limits.max_ulps)} if limits.max_ulps < figures["max_steps"] else {}


def _finding(check: Check) -> str:
    failed = check.count("failed")
    finding = f"fails in {failed:,}" if failed else "passes" if check.passed else "fails by stray stores"
    return f"the {check.actual.name} {finding}"


def _block_counts(check: Check) -> dict[str, int]:
    return {"checked": check.count("ran"), "failed": check.count("failed"), "differing": check.count("differing")}


def _block_row(check: Check, block: Dim3) -> tuple[object, ...]:
    figures = check.figures_of(block)
    errors = f"{figures['max_abs']:.4g}", f"{figures['max_steps']:,.0f}", f"{figures['psnr']:.1f} dB"
    return (
        block,
        f"{figures['differing']:,} of {figures['elements']:,}",
        *(("",) * len(errors) if figures["nonfinite"] or not figures["elements"] else errors),
        check.failure_of(block) or "within the limits",
    )


def validate_call(
    call: LayerCall, port: Launch | Result, options: ValidationOptions, running: RunOptions
) -> Validation:
    replay_alike = partial(_replay, options.numerics, running)
    if isinstance(port, Launch):
        if port.original is None:
            raise Error("This Launch is not a port. Open one with rrlab.open_port(launch, code), or give a Result.")
        port = replay_alike(port)
    port = _as_result_of(call, port)
    launch, variant = call.launch, choose_variant(call, options.variant)
    blocks = options.blocks if options.sample is None else sample_blocks(launch.grid, options.sample)
    source = options.ptx_for(launch)
    if source is None and options.worst is not None:
        raise Error("worst= says how many blocks to replay, and there is no PTX.")

    def model_of(variant: str, blocks: Sequence[Sequence[int]] | None) -> NamedResult:
        result = reference(launch, variant, options.numerics, blocks, layer=call.layer.name, **running._asdict())
        return NamedResult("model", result)

    limits, strays = Limits.of(call.layer.network, options.real_capture), list(stray_stores(call, port))
    model = model_of(variant, blocks)
    port_model = Check(call, NamedResult("port", port), model, limits, strays)
    notes, gaps = [*port.notes, *_unchecked_memory(launch, port)], _gaps(launch, port)
    if source is None:
        if _fails_widely(port_model):
            notes += _variant_advice(port_model, port_model.actual, variant, model_of)
        notes += _numerics_advice(port_model, options)
        return Validation(port_model, variant=variant, architecture=options.architecture, notes=notes, gaps=gaps)

    replayed, listed = blocks, None if blocks is None else port_model.ranking
    if options.sample is not None:
        # A block that is known to fail against the model must not escape by having a small error.
        kept = {*port_model.ranking[: options.worst or _WORST], *port_model.having("failed")}
        replayed = listed = [block for block in port_model.ranking if block in kept]
    ptx = NamedResult("PTX", replay_alike(launch, source, replayed))
    port_ptx = Check(call, port_model.actual, ptx, limits, strays)
    model_ptx = Check(call, model, ptx, limits, list(stray_stores(call, ptx.result)))
    notes += [
        *ptx.result.notes,
        *_variant_advice(model_ptx, ptx, variant, model_of),
        *_numerics_advice(port_ptx, options),
    ]
    telling = model_ptx if port_ptx.passed and not model_ptx.passed else port_ptx
    return Validation(
        port_model,
        port_ptx,
        model_ptx,
        variant=variant,
        architecture=options.architecture,
        listed=listed or telling.ranking[: options.worst or _WORST],
        count_statements=partial(_statements, partial(replay_alike, launch, source)),
        notes=notes,
        gaps=gaps,
    )


def _replay(
    numerics: str,
    running: RunOptions,
    launch: Launch,
    ptx: PtxSource | None = None,
    blocks: Sequence[Sequence[int]] | None = None,
) -> Replay:
    """A port and the PTX get the same arithmetic, so that only their code can make them differ."""
    return replay(launch, ptx, numerics, fuse=False, blocks=blocks, **running._asdict())


def _statements(run: Callable[..., Replay], block: Dim3) -> int:
    return run(blocks=[block]).statements


def _as_result_of(call: LayerCall, port: Result) -> Result:
    """Checked to be whole and of the call. A port's list of writes is dropped, as its blocks are not the layer's."""
    launch, own = call.launch, port.launch.original or port.launch
    sizes = [{key: each.size for key, each in side.allocations.items()} for side in (launch, own)]
    if (own.kernel, own.args) != (launch.kernel, launch.args) or sizes[0] != sizes[1]:
        raise Error(f"The port's result ({port.origin}) is of another launch, of {own.kernel}.")
    if port.blocks is not None:
        raise Error(f"The port's result ({port.origin}) ran only some blocks. To check only some, pass blocks=.")
    for name, place in call.outputs.items():
        if place.allocation not in port.buffers:
            raise Error(f"The port's result ({port.origin}) lacks alloc {place.allocation}, which holds {name!r}.")
    if own is port.launch:
        return port
    return Result(own, port.buffers, port.surfaces, origin=port.origin, numerics=port.numerics, notes=port.notes)


def _unchecked_memory(launch: Launch, port: Result) -> Iterator[str]:
    for key, allocation in launch.allocations.items():
        if key not in port.buffers or allocation.problem:
            yield f"Alloc {key} is not known both before and after the launch, so a stray store there goes unseen."


def _gaps(launch: Launch, port: Result) -> list[str]:
    """Memory that damage keeps from the search for stray stores. What was left out on purpose only gets a note."""
    before = [problem for allocation in launch.allocations.values() if (problem := allocation.problem)]
    return before + [loss.cause for loss in losses_of(port.buffers).values() if loss.is_damage]


def _fails_widely(check: Check) -> bool:
    """Then the cause is more often a setting than a bug."""
    return 2 * check.count("failed") > check.count("ran")


def _variant_advice(
    check: Check, other: NamedResult, variant: str, model_of: Callable[..., NamedResult]
) -> Iterator[str]:
    """`check` is of the model and `other`."""
    call = check.call
    for worst in check.having("failed")[:1]:
        for each in VARIANTS[call.layer.network]:
            if each != variant and Check(call, other, model_of(each, [worst]), check.limits).passed:
                yield f'Try variant="{each}": the {other.name} agrees with it in block {worst}, the worst.'


def _numerics_advice(port_check: Check, options: ValidationOptions) -> Iterator[str]:
    own = port_check.call.launch.defaults.numerics
    if own not in (None, options.numerics) and _fails_widely(port_check):
        yield f'If the port ran on the chip of the capture, try numerics="{own}".'
