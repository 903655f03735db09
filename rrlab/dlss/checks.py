"""Two results of a layer, held to the limits of d4r's scripts block by block, and searched for stray stores."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Result
from rrlab.comparison.building import Ownership, build_comparison
from rrlab.comparison.elements import ElementType, Reals, Tolerance, bits_differ
from rrlab.comparison.spans import Spans
from rrlab.display import count_text
from rrlab.dlss.call import LayerCall
from rrlab.model.memory import Dim3
from rrlab.numerics.formats import decode

if TYPE_CHECKING:
    import xarray as xr


Columns = Mapping[str, NDArray[Any]]
_FLAGS_ARGUMENT, _FLAG_SPACING = 80, 32
_PIECE = 1 << 16  # elements at a time, so that their values stay in the cache


@dataclass(frozen=True)
class Limits:
    """How far a block may be from what is expected."""

    real_capture: bool
    max_abs: float = math.inf
    share_of_peak: float = 0  # raises max_abs for a block with large values
    max_ulps: float = math.inf
    min_psnr: float = -math.inf

    @classmethod
    def of(cls, network: str, real_capture: bool) -> Self:
        if network == "K":
            return cls(real_capture, max_abs=0.001, share_of_peak=0.005 if real_capture else 0, min_psnr=60)
        return cls(real_capture, max_ulps=1, min_psnr=50) if real_capture else cls(real_capture, max_abs=0)

    def max_abs_at(self, peak: Any) -> Any:
        return np.maximum(self.max_abs, self.share_of_peak * peak)

    def are_met(self, figures: Columns) -> NDArray[np.bool_]:
        """For each block. A figure that is NaN meets no limit."""
        close = (figures["max_abs"] <= self.max_abs_at(figures["peak"])) & (figures["max_steps"] <= self.max_ulps)
        return np.asarray(close & (figures["psnr"] >= self.min_psnr))

    def breaches(self, figures: Mapping[str, float]) -> list[str]:
        """The limits that one block misses, in words."""
        max_abs, ulps, psnr = figures["max_abs"], figures["max_steps"], figures["psnr"]
        allowed = self.max_abs_at(figures["peak"])
        missed = {
            f"max_abs {max_abs:.4g} > {allowed:.4g}": max_abs > allowed,
            f"{ulps:.0f} steps > {self.max_ulps:.0f}": ulps > self.max_ulps,
            f"psnr {psnr:.2f} dB < {self.min_psnr:g}": psnr < self.min_psnr,
        }
        return [text for text, is_missed in missed.items() if is_missed]

    def __str__(self) -> str:
        allowed = f"max({self.max_abs:g}, {self.share_of_peak:g} peak)" if self.share_of_peak else f"{self.max_abs:g}"
        terms = {
            f"max_abs <= {allowed}" if self.max_abs else "equal values": self.max_abs,
            f"at most {self.max_ulps:g} step": self.max_ulps,
            f"psnr >= {self.min_psnr:g} dB": self.min_psnr,
        }
        return " and ".join(text for text, limit in terms.items() if math.isfinite(limit))


class Stray(NamedTuple):
    """Bytes of one allocation that changed, and lie outside the layer's outputs."""

    allocation: int
    first: int
    size: int

    def __str__(self) -> str:
        return f"{count_text(self.size, 'byte')} from alloc {self.allocation} + {self.first:#x}"


class NamedResult(NamedTuple):
    name: Literal["port", "model", "PTX"]
    result: Result


class Check:
    """`strays` are stores outside the layer's outputs, which fail the check whatever its blocks hold."""

    def __init__(
        self, call: LayerCall, actual: NamedResult, expected: NamedResult, limits: Limits, strays: Sequence[Stray] = ()
    ) -> None:
        self.call, self.actual, self.expected, self.limits, self.strays = call, actual, expected, limits, strays
        self.name = f"{actual.name} against {expected.name}"
        flags = outgoing_flags(call)  # these bytes are left to `strays`
        ignore = [(flags[0], range(flags[1].start, flags[1][-1] + 1))] if flags else []
        regions, unowned = list(call.launch.regions.values()), Ownership((), "neither side lists its writes")
        self.comparison = build_comparison(
            expected.result, actual.result, Tolerance(), ignore, regions, lambda *_: unowned
        )

    @property
    def passed(self) -> bool:
        return not self.faults

    @cached_property
    def faults(self) -> list[str]:
        """Why it fails, in words."""
        faults = []
        if failed := self.count("failed"):
            x, y, _ = worst = self.ranking[0]
            share = f"{failed:,} of {count_text(self.count('ran'), 'block')} {'fails' if failed == 1 else 'fail'}"
            faults.append(f"{share}, worst ({x}, {y}): {self.failure_of(worst)}")
        if self.strays:
            more = f", and {count_text(len(self.strays) - 1, 'other place')}" if len(self.strays) > 1 else ""
            faults.append(f"stray stores outside the layer's outputs: {self.strays[0]}{more}")
        elif unowned := int(self.comparison.figures["unowned"]):
            faults.append(f"{count_text(unowned, 'element')} changed that the {self.expected.name} does not store")
        return faults

    @cached_property
    def blocks(self) -> xr.Dataset:
        compared = self.comparison.blocks
        added = {
            name: (compared["ran"].dims, self.columns[name].reshape(compared["ran"].shape))
            for name in ("untouched", "failed")
        }
        return compared.assign(added)

    @cached_property
    def columns(self) -> dict[str, NDArray[Any]]:
        """The comparison's figures by block number, with `nonfinite`, `untouched` and `failed`."""
        columns = {str(name): each.values.ravel() for name, each in self.comparison.blocks.data_vars.items()}
        untouched = np.zeros(0, np.int64)
        if columns["unchanged_in_actual"].any():
            untouched = untouched_tokens(self.call, self.expected.result, self.actual.result)
        columns["untouched"] = np.bincount(untouched, minlength=len(columns["ran"]))
        columns["nonfinite"] = columns["nonfinite_expected"] + columns["nonfinite_actual"]
        is_sound = sum(columns[name] for name in ("nonfinite", "untouched", "missing", "stray", "untyped")) == 0
        columns["failed"] = columns["ran"] & ~(is_sound & self.limits.are_met(columns))
        return columns

    @cached_property
    def ranking(self) -> list[Dim3]:
        """Every block that was checked, worst first: NaNs, then failures, then by error, then by x and y."""
        columns = self.columns
        y, x = np.divmod(np.arange(len(columns["ran"])), self.call.launch.grid[0])
        error = np.nan_to_num(columns["max_abs"], nan=np.inf)
        order = np.lexsort((y, x, -error, ~columns["failed"], columns["nonfinite"] == 0))
        return [(int(x[number]), int(y[number]), 0) for number in order[columns["ran"][order]]]

    def count(self, name: str) -> int:
        """In how many blocks a figure is not zero."""
        return int(np.count_nonzero(self.columns[name]))

    def having(self, *names: str) -> list[Dim3]:
        """The blocks in which any of these figures is not zero, worst first."""
        found = np.logical_or.reduce([self.columns[name] != 0 for name in names])
        return [block for block in self.ranking if found[self._number(block)]]

    def figures_of(self, block: Dim3) -> dict[str, float]:
        return {name: column[self._number(block)].item() for name, column in self.columns.items()}

    def failure_of(self, block: Dim3) -> str:
        """Why a block fails, or nothing if it passes."""
        figures, actual, expected = self.figures_of(block), self.actual.name, self.expected.name
        if not figures["elements"]:
            return f"the {expected} stores nothing"
        causes = {
            "untouched": ("token", f"left unchanged by the {actual}"),
            "missing": ("element", f"never stored by the {actual}"),
            "stray": ("element", f"stored by the {actual} and not by the {expected}"),
            "untyped": ("byte", "changed outside the layer's tensors"),
            "nonfinite_expected": ("value", f"NaN or infinite in the {expected}"),
            "nonfinite_actual": ("value", f"NaN or infinite in the {actual}"),
        }
        for name, (noun, text) in causes.items():
            if figures[name]:
                return f"{count_text(int(figures[name]), noun)} {text}"
        return " and ".join(self.limits.breaches(figures))

    def stored_lists(self, block: Dim3) -> tuple[Reals, Reals]:
        """What a block stores, in the order of d4r's scripts: as expected, and as found."""
        element, offsets = self.call.layer.format, self.call.stored_offsets(block)
        byte_offsets = {name: (each[:, None] + np.arange(element.size)).ravel() for name, each in offsets.items()}
        expected, actual = (
            decode(np.concatenate([memory[name].take(each) for name, each in byte_offsets.items()]), element)
            for memory in self._output_memory
        )
        return expected.astype(np.float64), actual.astype(np.float64)

    def differing_values(self) -> Iterator[tuple[Reals, Reals]]:
        """Pieces of the stored lists, in any order, that take in every differing element."""
        if self.expected.result.blocks is not None or self.actual.result.blocks is not None:
            yield from map(self.stored_lists, self.having("differing"))
            return
        element = ElementType.plain(self.call.layer.format)
        for name, place in self.call.outputs.items():
            expected, actual = (
                memory[name][place.start : place.stop].view(f"u{element.format.size}") for memory in self._output_memory
            )
            for start in range(0, len(expected), _PIECE):
                piece = slice(start, start + _PIECE)
                at = start + np.flatnonzero(expected[piece] != actual[piece])
                yield element.values(expected[at], at), element.values(actual[at], at)

    @cached_property
    def _output_memory(self) -> list[dict[str, NDArray[np.uint8]]]:
        """Each side's allocation for each output. A port's folder would be read again at every lookup."""
        return [
            {name: side.result.buffers[place.allocation] for name, place in self.call.outputs.items()}
            for side in (self.expected, self.actual)
        ]

    def _number(self, block: Dim3) -> int:
        return block[0] + self.call.launch.grid[0] * block[1]


def stray_stores(call: LayerCall, result: Result) -> Iterator[Stray]:
    outputs, flags = call.outputs.values(), outgoing_flags(call)
    for key, after in result.buffers.items():
        if call.launch.allocations[key].problem:
            continue
        before = call.launch.allocations[key].read()
        held = Spans.union(Spans.of(each.start, each.stop) for each in outputs if each.allocation == key)
        gaps = Spans.of(0, after.size).without(held)
        for start, stop in zip(gaps.start.tolist(), gaps.stop.tolist(), strict=True):
            if not bits_differ(before[start:stop], after[start:stop]):
                continue
            changed = before[start:stop] != after[start:stop]
            if flags and flags[0] == key:
                raised = np.array([at for at in flags[1] if start <= at < stop and after[at] == 1], np.int64)
                changed[raised - start] = False
            if size := int(np.count_nonzero(changed)):
                yield Stray(key, start + int(changed.argmax()), size)


def outgoing_flags(call: LayerCall) -> tuple[int, range] | None:
    """The allocation and bytes that M's tube sets to 1 as its blocks end. A port need not; the model does not."""
    launch = call.launch
    if call.layer.short != "enc3_tube" or _FLAGS_ARGUMENT not in launch.pointers:
        return None
    allocation, start = launch.pointers[_FLAGS_ARGUMENT]
    stop = min(start + _FLAG_SPACING * launch.grid[0] * launch.grid[1], launch.allocations[allocation].size)
    return allocation, range(start, stop, _FLAG_SPACING)


def untouched_tokens(call: LayerCall, expected: Result, actual: Result) -> NDArray[np.int64]:
    """The block of each token that `expected` changed, and that `actual` left as it was in every channel.

    The last frame's values can be within the limits of this frame's, so the error alone may not show a missing store.
    """
    assert expected.writes is not None
    blocks, bits = [], f"u{call.layer.format.size}"
    for place in call.outputs.values():
        before = place.read(call.launch.allocations[place.allocation].read()).view(bits)
        should_change, changed = (
            (place.read(side.buffers[place.allocation]).view(bits) != before).any(axis=-1)
            for side in (expected, actual)
        )
        y, x = np.nonzero(should_change & ~changed)
        blocks.append(expected.writes.of_buffer(place.allocation).owners(place.offsets((y, x, np.zeros_like(x)))))
    owners = np.concatenate(blocks)
    return owners[owners >= 0]
