"""Step through one block, forwards and backwards."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from rrlab.capture.geometry import block_numbers
from rrlab.capture.launch import Launch
from rrlab.capture.result import Result
from rrlab.capture.samplers import Samplers
from rrlab.debugger import searches, views
from rrlab.debugger.cells import Held, Stored
from rrlab.debugger.explanation import Explanation, operand_origins
from rrlab.debugger.operands import is_product, results_of, sources_of
from rrlab.debugger.player import Player
from rrlab.debugger.registers import RegisterNames
from rrlab.display import Summary
from rrlab.errors import Error
from rrlab.interpreter.compiler.bind import width_of
from rrlab.interpreter.setup import announce_compiling, set_up
from rrlab.interpreter.state import LANES
from rrlab.numerics.arrays import format_of
from rrlab.options import positive
from rrlab.ptx.sources import PtxSource
from rrlab.ptx.syntax import Statement

_MOST_STEPS = 1 << 22


class Debugger:
    """One block, stopped before a step. A step is one statement, run by some lanes of one warp.

    The block is run to its end at once, so any step can be reached from any other. The options are those of `replay`.
    It sees memory as it was before the launch, unless `earlier_first` runs the earlier blocks first. Threads are
    numbered x + nx * (y + ny * z), or given as (x, y, z).
    """

    def __init__(
        self,
        launch: Launch,
        block: Sequence[int] = (0, 0, 0),
        ptx: PtxSource | None = None,
        numerics: str | None = None,
        fuse: bool | None = None,
        *,
        samplers: Samplers | None = None,
        out_of_range: Literal["error", "zero"] = "error",
        max_steps: int | None = None,
        earlier_first: bool = False,
    ) -> None:
        limit = positive("max_steps", max_steps, _MOST_STEPS)
        setup = set_up(launch, ptx, numerics, fuse, samplers, out_of_range, limit, keep_registers=True)
        (number,) = block_numbers(launch.grid, [block]).tolist()
        announce_compiling(setup.program)
        self._player = Player(setup, number, earlier_first)
        self._trace, self._names, self._step = self._player.trace, RegisterNames(self._player.trace), 0
        self.launch = setup.launch
        self.block = tuple(int(each) for each in np.unravel_index(number, launch.grid, order="F"))
        self.threads = math.prod(launch.block)
        self.breakpoints: set[int] = set()  # lines, for `resume`
        self.listeners: list[Callable[[], object]] = []  # called after each move

    @property
    def step(self) -> int:
        """The step that is about to run; `steps` at the end."""
        return self._step

    @property
    def steps(self) -> int:
        return len(self._trace.starts) - 1

    @property
    def line(self) -> int:
        """Of the step that is about to run; at the end, of the last. So are the next four."""
        return self._statement.line

    @property
    def statement(self) -> str:
        return self._names.text(self._statement)

    @property
    def source(self) -> tuple[str, int] | None:
        """The file and line that the statement was compiled from, if the PTX says."""
        location = self._statement.location
        return location and (self._player.program.module.files.get(location.file, "?"), location.line)

    @property
    def warp(self) -> int:
        return self._trace.warp_of(self._entries[-1])

    @property
    def mask(self) -> int:
        """A bit for each lane that runs the statement. Lanes whose guard is false have none."""
        return int(self._trace.entries["active"][self._entries[-1]])

    @property
    def text(self) -> str:
        return self._player.program.module.text

    @property
    def error(self) -> str | None:
        """Why the block stopped early."""
        return self._player.error

    @property
    def result(self) -> Result:
        """The memory at the end of the block."""
        return self._player.result

    @cached_property
    def timeline(self) -> xr.Dataset:
        """The line, warp and mask of every step."""
        return views.timeline(self._trace)

    def goto(self, step: int) -> None:
        """A negative step counts from the end."""
        if not isinstance(step, Integral) or not -self.steps <= step <= self.steps:
            raise Error(f"There is no step {step!r}: the block has {self.steps:,}.")
        self._step = int(step + self.steps if step < 0 else step)
        for listener in list(self.listeners):
            listener()

    def forward(self, n: int = 1) -> None:
        self.goto(min(max(self._step + n, 0), self.steps))

    def back(self, n: int = 1) -> None:
        self.forward(-n)

    def run_to(
        self,
        line: int | Iterable[int] | None = None,
        *,
        opcode: str | None = None,
        condition: Callable[[Debugger], object] | None = None,
        write: int | tuple[int | str, int] | None = None,
        thread: int | Sequence[int] | None = None,
        backwards: bool = False,
    ) -> bool:
        """Go to the next step that meets all that is given. If there is none, stay and return False.

        - `opcode`: a mnemonic with any of its modifiers, as "mma" or "st.shared".
        - `write`: the step writes this byte: a device address, (allocation, offset) or ("shared", address).
        - `condition`: is called with this Debugger, stopped at each step that meets the rest.
        """
        number = None if thread is None else self._thread(thread)
        address = None if write is None else views.address_of(self.launch, write)
        candidates = searches.matching_steps(self._trace, line, opcode, address, number)
        return self._first(candidates, condition or (lambda _: True), backwards)

    def resume(self, backwards: bool = False) -> bool:
        """Go to the next breakpoint, or else to the end and return False."""
        if not (found := self.run_to(self.breakpoints, backwards=backwards)):
            self.goto(0 if backwards else self.steps)
        return found

    def run_to_nonfinite(self, *, infinities: bool = True, backwards: bool = False) -> bool:
        """Go to the next step that computes or loads a NaN or an infinity."""
        return self._first(
            searches.steps_making_floats(self._trace),
            lambda _: searches.makes_nonfinite(self._player, self._entries, infinities),
            backwards,
        )

    def walk(
        self,
        on_statement: Callable[[Debugger], object] | None = None,
        on_matrix: Callable[[Debugger, xr.Dataset], object] | None = None,
    ) -> None:
        """Run on, calling the hooks before each step; the second with `matrices()`. One that returns True stops."""
        products = set(searches.steps_with(self._trace, is_product).tolist())

        def visit(_: Debugger) -> bool:
            if on_statement and on_statement(self) is True:
                return True
            return bool(on_matrix and self._step in products and on_matrix(self, self.matrices()) is True)

        steps = np.arange(self.steps) if on_statement else np.array(sorted(products), np.int64)
        if not self._first(steps, visit, backwards=False, including_this=True):
            self.goto(self.steps)

    def operands(self) -> list[str]:
        """The registers that this step reads."""
        return self._names.visible(self._entries, sources_of, with_guard=True)

    def changed(self) -> list[str]:
        """The registers that the previous step wrote."""
        return self._names.visible(self._entries_of(self._step - 1), results_of) if self._step else []

    def register(self, name: str, dtype: DTypeLike | None = None) -> xr.DataArray:
        """In every thread. `dtype` is "hex" or a type such as "e4m3"; by default what the kernel takes it for."""
        register, own = self._names.find(name, self._time)
        return views.register(self._player, register, self._time, own if dtype is None else dtype, self.threads)

    def memory(
        self,
        space: int | str,
        dtype: DTypeLike = "u8",
        start: int | None = None,
        count: int | None = None,
        thread: int | Sequence[int] = 0,
    ) -> xr.DataArray:
        """`count` elements from byte `start` of an allocation, or of "shared", "local", "const" or "param" memory."""
        return views.memory(self._player, self._time, space, dtype, start, count, self._thread(thread))

    def matrices(self) -> xr.Dataset:
        """A, B, C and D of the product that is about to run. Of a wgmma, the current warp's 16 rows."""
        return views.matrices(self._player, self._product())

    def origins(self, matrix: str) -> xr.Dataset:
        """For each element of this product's "A", "B" or "C", the allocation and offset that it was loaded from."""
        if matrix not in ("A", "B", "C"):
            raise Error(f'origins takes "A", "B" or "C", not {matrix!r}.')
        return operand_origins(self._player, self._product(), matrix.lower())

    def why(
        self, name: str, thread: int | Sequence[int] | None = None, *, part: int = 0, dtype: DTypeLike | None = None
    ) -> Explanation:
        """The statements and values behind a register, or behind one `part` of a packed one, as it is now."""
        register, element = self._names.find(name, self._time)
        element = element if dtype is None else format_of(dtype)
        if not 0 <= part < max(width_of(register) // element.bits, 1):
            raise Error(f"{name} has no part {part} of type {element}.")
        number = LANES * self.warp if thread is None else self._thread(thread)
        return Explanation(self, Held(self._time, number, register, part * element.bits, element))

    def why_stored(self, space: int | str, offset: int, dtype: DTypeLike = "u8") -> Explanation:
        """The same for an element of an allocation or of "shared" memory, as the block leaves it."""
        return Explanation(
            self, Stored(len(self._trace), 0, 8 * views.address_of(self.launch, (space, offset)), format_of(dtype))
        )

    def __repr__(self) -> str:
        facts = [
            ("step", f"{self._step:,} of {self.steps:,}"),
            ("warp", f"{self.warp}, lanes {self.mask:#010x}"),
            (f"line {self.line}", self.statement),
            *([("source", "{}:{}".format(*self.source))] if self.source else []),
        ]
        return Summary(
            "Debugger", f"{self.launch.kernel}, block {self.block}", facts, (), [self.error] if self.error else []
        ).text()

    @property
    def _time(self) -> int:
        return int(self._trace.starts[self._step])

    @property
    def _entries(self) -> range:
        return self._entries_of(min(self._step, self.steps - 1))

    @property
    def _statement(self) -> Statement:
        return self._trace.step_of(self._entries[0]).statement

    def _entries_of(self, step: int) -> range:
        return range(*self._trace.starts[step : step + 2].tolist())

    def _product(self) -> int:
        if not is_product(self._trace.step_of(entry := self._entries[-1])) or self.mask != (1 << LANES) - 1:
            raise Error(f'Step {self._step:,} is no matrix product of a whole warp. Try run_to(opcode="mma").')
        return entry

    def _thread(self, thread: Any) -> int:
        if isinstance(thread, Sequence) and 1 <= len(thread) <= 3:
            place = (*thread, 0, 0)[:3]
            if all(
                isinstance(each, Integral) and 0 <= int(each) < size
                for each, size in zip(place, self.launch.block, strict=True)
            ):
                return int(np.ravel_multi_index(place, self.launch.block, order="F"))
        elif isinstance(thread, Integral) and 0 <= int(thread) < self.threads:
            return int(thread)
        raise Error(f"There is no thread {thread!r} in a block of {self.launch.block}.")

    def _first(
        self, steps: Any, holds: Callable[[Debugger], object], backwards: bool, including_this: bool = False
    ) -> bool:
        """Listeners hear only of where the search ends."""
        start, found = self._step, None
        ahead = steps[steps < start][::-1] if backwards else steps[steps > start - including_this]
        try:
            for self._step in ahead.tolist():
                if holds(self):
                    found = self._step
                    break
        finally:
            self._step = start
        if found is not None:
            self.goto(found)
        return found is not None
