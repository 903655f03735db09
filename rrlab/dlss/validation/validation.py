"""The outcome of validating one launch."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rrlab.capture.geometry import Dim3
from rrlab.capture.lookup import Lookup
from rrlab.comparison.comparison import Comparison, json_ready
from rrlab.comparison.verdict import Status, Verdict
from rrlab.display import Summary, Table, count_text
from rrlab.dlss.validation.check import Check
from rrlab.dlss.validation.lines import model_lines, ptx_lines
from rrlab.dlss.validation.statistics import statistics
from rrlab.errors import Error

if TYPE_CHECKING:
    import xarray as xr

_SHOWN = 5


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
        self._port = port_ptx or port_model
        self._checks = [check for check in (port_ptx, model_ptx, port_model) if check]
        self._gates = [check for check in (self._port, model_ptx) if check]
        self._call = port_model.call
        self._variant, self._architecture = variant, architecture
        self._listed = listed
        self._count_statements = count_statements
        self._notes = tuple(dict.fromkeys(notes))
        self._gap = " ".join(dict.fromkeys(gaps))  # why some of the port's result could not be looked at
        # Settled now, since the port may run again before anyone asks.
        self._at_fault = tuple(check.actual.name for check in self._gates if not check.passed)

    @property
    def status(self) -> Status:
        """Passed if every checked block of the port meets the limits, and with PTX every block of the model too."""
        if self.at_fault:
            return Status.FAILED
        return Status.UNJUDGED if self._gap else Status.PASSED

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
            return f"{Status.UNJUDGED}: {self._gap}"
        if self.passed:
            differing = self._port.count("differing")
            outcome, findings = "passed", f"{differing:,} not byte-identical" if differing else "all byte-identical"
        else:
            outcome, findings = "failed", " and ".join(map(_finding, self._gates))
        verdict = f"{outcome} against the {self._port.expected.name}: {self._coverage}, {findings}"
        return f"{verdict}. Not all could be checked: {self._gap}" if self._gap else verdict

    @property
    def comparison(self) -> Comparison:
        """The comparison that judges the port, for `rrlab.error_map` and `differences`."""
        return self._port.comparison

    @property
    def comparisons(self) -> Mapping[str, Comparison]:
        """By name: "port against model", and with PTX "port against PTX" and "model against PTX"."""
        return Lookup("comparison", {check.name: check.comparison for check in self._checks})

    @property
    def blocks(self) -> xr.Dataset:
        """`comparison.blocks`, with `failed`, and `untouched`: tokens that the port left as before the launch."""
        return self._port.blocks

    def worst_blocks(self, n: int = 5) -> list[Dim3]:
        """Up to `n` blocks of the port that fail or differ: those with a NaN, then other failures, then by error."""
        if not isinstance(n, int) or n < 0:
            raise Error(f"n must be a whole number that is not negative, not {n!r}.")
        return self._port.having("failed", "differing")[:n]

    def lines(self) -> list[str]:
        """The lines that d4r's scripts print, of which the last starts with PASS or FAIL."""
        if self._model_ptx is None or self._count_statements is None:
            return model_lines(self._port, self._reason, self._architecture)
        return ptx_lines(self._port, self._model_ptx, self._listed, self._count_statements, self._reason)

    def statistics(self) -> dict[str, float]:
        """Figures of the port against the model that no limit applies to, over the blocks that were checked."""
        return statistics(self._port_model)

    def summary(self) -> dict[str, Any]:
        """Plain data for strict JSON, where non-finite numbers are the strings "inf", "-inf" and "nan"."""
        content = {
            "layer": self._call.layer.name,
            "kernel": self._call.launch.kernel,
            "variant": self._variant,
            "numerics": self._port_model.expected.result.numerics,
            "architecture": self._architecture,
            "against": self._port.expected.name,
            "real_capture": self._port.limits.real_capture,
            "limits": str(self._port.limits),
            "verdict": self.verdict,
            "passed": self.passed,
            "status": self.status.value,
            "at_fault": self.at_fault,
            "blocks": {"total": self._total, **_block_counts(self._port), "worst": self.worst_blocks()},
            "checks": {
                check.name: {
                    "gated": check in self._gates,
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
        return math.prod(self._call.launch.grid)

    @property
    def _coverage(self) -> str:
        checked, scanned = self._port.count("ran"), self._port_model.count("ran")
        if checked == self._total:
            return f"{checked:,} of {count_text(self._total, 'block')} checked"
        chosen = f" (the worst of {scanned:,} against the model)" * (scanned > checked)
        return f"only {checked:,} of {self._total:,} blocks checked{chosen}"

    @property
    def _reason(self) -> str | None:
        """Why it did not pass."""
        if self.status is Status.UNJUDGED:
            return self.verdict
        reasons = [f"{check.name}: {'; '.join(check.faults)}" for check in self._gates if not check.passed]
        if self.at_fault == ("model",):
            reasons.insert(0, "the port agrees with the PTX, but the model does not")
        return "; ".join(reasons) or None

    def describe(self) -> Summary:
        launch, limits = self._call.launch, self._port.limits
        facts = [
            ("layer", f"{self._call.layer.name}, {launch.path.name if launch.path else launch.kernel}"),
            ("port", ", on ".join(filter(None, (self._port.actual.result.origin, self._architecture)))),
            ("model", f"variant={self._variant}, numerics={self._port_model.expected.result.numerics}"),
            ("limits", f"{limits} in each block ({'real capture' if limits.real_capture else 'synthetic input'})"),
        ]
        facts += [(f"{check.actual.name} fault", fault) for check in self._gates for fault in check.faults]
        checks = [
            (check.name, self._outcome_of(check), *(f"{count:,}" for count in _block_counts(check).values()))
            for check in self._checks
        ]
        # When only the model fails, its blocks are the ones to look at.
        shown = next((check for check in self._gates if not check.passed), self._port)
        worst = [_block_row(shown, block) for block in shown.having("failed", "differing")[:_SHOWN]]
        tables = [
            Table("Checks", ("check", "outcome", "blocks", "failing", "not byte-identical"), checks),
            Table(f"Worst blocks, {shown.name}", ("block", "differing", "max_abs", "steps", "psnr", "outcome"), worst),
        ]
        return Summary("Validation", self.verdict, facts, tables, self.notes)

    def _outcome_of(self, check: Check) -> str:
        return "not gated" if check not in self._gates else "passed" if check.passed else "failed"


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
