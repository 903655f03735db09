"""Two results of a layer, held to the limits block by block."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.api.comparing import compare
from rrlab.capture import Result
from rrlab.capture.geometry import Dim3
from rrlab.comparison.elements import ElementType, Reals
from rrlab.display import count_text
from rrlab.dlss.call import LayerCall
from rrlab.dlss.validation.limits import Limits
from rrlab.dlss.validation.stores import Stray, outgoing_flags, untouched_tokens
from rrlab.numerics.formats import decode

if TYPE_CHECKING:
    import xarray as xr

_PIECE = 1 << 16  # elements at a time, so that their values stay in the cache


class Side(NamedTuple):
    name: Literal["port", "model", "PTX"]
    result: Result


class Check:
    """`strays` are stores outside the layer's outputs, which fail the check whatever its blocks hold."""

    def __init__(
        self, call: LayerCall, actual: Side, expected: Side, limits: Limits, strays: Sequence[Stray] = ()
    ) -> None:
        self.call, self.actual, self.expected, self.limits, self.strays = call, actual, expected, limits, strays
        self.name = f"{actual.name} against {expected.name}"
        flags = outgoing_flags(call)  # these bytes are left to `strays`
        ignore = [(flags[0], range(flags[1].start, flags[1][-1] + 1))] if flags else []
        self.comparison = compare(expected.result, actual.result, regions=call.launch.regions.values(), ignore=ignore)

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
            more = f", and {count_text(len(self.strays) - 1, 'other place')}" * (len(self.strays) > 1)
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
