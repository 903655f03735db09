"""Step through one block, forwards and backwards."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, MutableSet, Sequence
from functools import cached_property

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from rrlab.capture.launch import Result
from rrlab.debugger import views
from rrlab.debugger.cells import Held, Stored, TracedExecution
from rrlab.debugger.cursor import Cursor, Line, makes_nonfinite, matching_steps, steps_making_floats, steps_with
from rrlab.debugger.explanation import Explanation, operand_origins
from rrlab.debugger.names import SourceLine, Sources, results_of, sources_of
from rrlab.debugger.player import Player
from rrlab.debugger.steering import Follow, vias_of
from rrlab.debugger.variables import cell_of, find_variable, in_scope, read_variable, variable_named
from rrlab.display import Summary
from rrlab.errors import Error
from rrlab.machine.setup import Setup
from rrlab.machine.state import LANES
from rrlab.model.memory import block_numbers
from rrlab.numerics.formats import format_of


class Debugger:
    """One block, stopped before a step. A step is one statement, run by some lanes of one warp.

    The block is run to its end at once, so any step can be reached from any other.
    Threads are numbered x + nx * (y + ny * z), or given as (x, y, z).

    In a cluster, the steps are those of all its blocks. Threads, registers, shared memory, stepping and searches are
    those of `block`, and `goto` changes that to the block that runs its step.
    """

    def __init__(
        self, setup: Setup, block: int | Sequence[int] = (0, 0, 0), earlier_first: bool = False, sources: Sources = ()
    ) -> None:
        self.launch = launch = setup.launch
        (number,) = block_numbers(launch.grid, [(block,) if isinstance(block, int | np.integer) else block]).tolist()
        self._player = Player(setup, number, earlier_first, sources)
        self._trace, self._names = self._player.trace, self._player.names
        self.cursor = Cursor(self._player)  # how the rest of rrlab reads beneath the public names
        self.threads = math.prod(launch.block)

    @property
    def block(self) -> tuple[int, ...]:
        return self._player.thread_at(self.cursor.first_thread)[0]

    @property
    def step(self) -> int:
        """The step that is about to run; `steps` at the end."""
        return self.cursor.step

    @property
    def steps(self) -> int:
        return self.cursor.steps

    @property
    def line(self) -> int:
        """Of the step that is about to run; at the end, of the last. So are the next four."""
        return self.cursor.origin.line

    @property
    def statement(self) -> str:
        return self._player.instruction(self.cursor.origin)

    @property
    def source(self) -> SourceLine | None:
        """The file, line and text that the statement was compiled from, if the code says."""
        return self._player.source_map.line_of(self.cursor.origin)

    @property
    def warp(self) -> int:
        return self._trace.warp_of(self.cursor.entries[-1]) % self._player.clusters.warps

    @property
    def mask(self) -> int:
        """A bit for each lane that runs the statement. Lanes whose guard is false have none."""
        return self.cursor.mask

    @property
    def text(self) -> str:
        return self._player.program.listing.text

    @property
    def error(self) -> str | None:
        """Why the block stopped early."""
        return self._player.error

    @property
    def result(self) -> Result:
        """The memory at the end of the block."""
        return self._player.result

    @property
    def breakpoints(self) -> MutableSet[Line]:
        """For `resume`: lines of `text`, and lines of source such as "port.comp:19"."""
        return self.cursor.breakpoints

    @breakpoints.setter
    def breakpoints(self, lines: Iterable[Line]) -> None:
        self.cursor.breakpoints.replace(lines)

    @cached_property
    def timeline(self) -> xr.Dataset:
        """The line, warp and mask of every step, and in a cluster the rank of its block."""
        return views.timeline(self._trace, self._player.clusters)

    def goto(self, step: int) -> None:
        """A negative step counts from the end."""
        self.cursor.goto(step)

    def forward(self, n: int = 1) -> None:
        self.cursor.move(n)

    def back(self, n: int = 1) -> None:
        self.forward(-n)

    def next_line(self, *, over: bool = False, backwards: bool = False) -> bool:
        """Go to where this warp begins another line of source. If there is none, stay and return False.

        With `over`, the lines of the functions that it calls are passed over.
        """
        if (step := self._player.lines.following(self.step, over, backwards, self.cursor.own_steps)) is not None:
            self.goto(step)
        return step is not None

    def run_to(
        self,
        line: Line | Iterable[Line] | None = None,
        *,
        opcode: str | None = None,
        condition: Callable[[Debugger], object] | None = None,
        write: int | tuple[int | str, int] | None = None,
        thread: int | Sequence[int] | None = None,
        backwards: bool = False,
    ) -> bool:
        """Go to the next step that meets all that is given. If there is none, stay and return False.

        - `line`: of `text`, or of the source, as in "port.comp:19".
        - `opcode`: a mnemonic with any of its modifiers, as "mma" or "st.shared"; or its first words, as "v_wmma".
        - `write`: the step writes this byte: a device address, (allocation, offset) or ("shared", address).
          Without `thread`, the step may be that of any block of the cluster.
        - `condition`: is called with this Debugger, stopped at each step that meets the rest.
        """
        number = None if thread is None else self._thread(thread)
        address = None if write is None else views.address_of(self.launch, write, self.cursor.rank)
        candidates = matching_steps(self._player, line, opcode, address, number)
        anywhere = write is not None and thread is None
        return self.cursor.search(
            candidates, lambda: not condition or condition(self), backwards=backwards, in_any_block=anywhere
        )

    def resume(self, *, backwards: bool = False) -> bool:
        """Go to the next breakpoint, or else to the end and return False."""
        if not (found := self.run_to(self.breakpoints, backwards=backwards)):
            self.goto(self.cursor.first_step if backwards else self.steps)
        return found

    def run_to_nonfinite(self, *, infinities: bool = True, backwards: bool = False) -> bool:
        """Go to the next step that computes or loads a NaN or an infinity."""
        return self.cursor.search(
            steps_making_floats(self._trace),
            lambda: makes_nonfinite(self._player, self.cursor.entries, infinities),
            backwards=backwards,
        )

    def walk(
        self,
        *,
        on_statement: Callable[[Debugger], object] | None = None,
        on_matrix: Callable[[Debugger, xr.Dataset], object] | None = None,
    ) -> None:
        """Run on, calling the hooks before each step; the second with `matrices()`. One that returns True stops."""
        products = set(steps_with(self._trace, lambda step: step.effects.product).tolist())

        def visit() -> bool:
            if on_statement and on_statement(self) is True:
                return True
            return bool(on_matrix and self.step in products and on_matrix(self, self.matrices()) is True)

        steps = np.arange(self.steps) if on_statement else np.array(sorted(products), np.int64)
        if not self.cursor.search(steps, visit, including_this=True):
            self.goto(self.steps)

    def operands(self) -> list[str]:
        """The registers that this step reads."""
        return self._names.visible(self.cursor.entries, sources_of, with_guard=True)

    def changed(self) -> list[str]:
        """The registers that the previous step wrote."""
        step = self.cursor.previous_step
        return [] if step is None else self._names.visible(self._trace.entries_of_step(step), results_of)

    def register(self, name: str, dtype: DTypeLike | None = None) -> xr.DataArray:
        """In every thread. `dtype` is "hex" or a type such as "e4m3"; by default what the kernel takes it for."""
        register, own = self._names.find(name, self.cursor.time)
        return views.register(self.cursor, register, own if dtype is None else dtype, self.threads)

    def variables(self) -> list[str]:
        """The names of the source's variables that are in scope at this step, the innermost first."""
        return list(in_scope(self._player.program.listing, self.cursor.origin))

    def variable(self, name: str) -> xr.DataArray | xr.Dataset:
        """A variable of the source, or a part such as "lights[2].colour.x". A structure is a Dataset of its members.

        It has the dimension "thread", unless all threads share it.
        """
        found = find_variable(self._player.program.listing, self.cursor.origin, name)
        return read_variable(self.cursor, found)

    def memory(
        self,
        space: int | str,
        dtype: DTypeLike = "u8",
        start: int | None = None,
        count: int | None = None,
        *,
        thread: int | Sequence[int] = 0,
    ) -> xr.DataArray:
        """`count` elements from byte `start` of an allocation, or of "shared", "local", "const" or "param" memory."""
        return views.memory(self.cursor, space, dtype, start, count, self._thread(thread))

    def matrices(self) -> xr.Dataset:
        """A, B, C and D of the product that is about to run. Of a warpgroup's, the current warp's 16 rows."""
        return views.matrices(self._product())

    def origins(self, matrix: str) -> xr.Dataset:
        """For each element of this product's "A", "B" or "C", the allocation and offset that it was loaded from."""
        if matrix not in ("A", "B", "C"):
            raise Error(f'origins takes "A", "B" or "C", not {matrix!r}.')
        return operand_origins(self._product(), matrix.lower())

    def why(
        self,
        name: str,
        thread: int | Sequence[int] | None = None,
        *,
        part: int = 0,
        dtype: DTypeLike | None = None,
        follow: Follow = (),
    ) -> Explanation[Debugger]:
        """The statements and values behind a register or a variable as it is now, or behind one `part` of it.

        `follow` names what to follow besides data: "addresses", "conditions" or both.
        """
        vias = vias_of(follow)
        number = self._thread(LANES * self.warp if thread is None else thread)
        if variable := variable_named(self._player, self.cursor.origin, name):
            cell = cell_of(self._player, variable, part, self.cursor.time, number)
            if dtype is not None and format_of(dtype).bits > cell.format.bits:
                raise Error(f"{name} has {cell.format.bits} bits, too few for {format_of(dtype)}.")
            cell = cell if dtype is None else cell._replace(format=format_of(dtype))
            return Explanation(self, self._player, cell, (), vias)
        register, element = self._names.find(name, self.cursor.time)
        element = element if dtype is None else format_of(dtype)
        if not 0 <= part < max(register.width // element.bits, 1):
            raise Error(f"{name} has no part {part} of type {element}.")
        cell = Held(self.cursor.time, number, register, part * element.bits, element)
        return Explanation(self, self._player, cell, (), vias)

    def why_stored(
        self, space: int | str, offset: int, dtype: DTypeLike = "u8", *, follow: Follow = ()
    ) -> Explanation[Debugger]:
        """The same for an element of an allocation or of "shared" memory, as the block leaves it."""
        address = views.address_of(self.launch, (space, offset), self.cursor.rank)
        cell = Stored(len(self._trace), self.cursor.first_thread, 8 * address, format_of(dtype))
        return Explanation(self, self._player, cell, (), vias_of(follow))

    def __repr__(self) -> str:
        listing = self._player.program.listing
        facts = [
            ("step", f"{self.step:,} of {self.steps:,}"),
            (listing.conventions.group, f"{listing.warp_name(self.warp)}, lanes {self.mask:#010x}"),
            (f"line {self.line}", self.statement),
            *([("source", self.source)] if self.source else []),
        ]
        return Summary(
            "Debugger", f"{self.launch.kernel}, block {self.block}", facts, (), [self.error] if self.error else []
        ).text()

    def twin_at(self, step: int) -> Debugger:
        """A second position in the same run, whose moves nobody hears of."""
        twin = copy.copy(self)
        twin.cursor = Cursor(self._player)
        twin.cursor.rank = self.cursor.rank
        twin.goto(step)
        return twin

    def _thread(self, thread: int | Sequence[int]) -> int:
        """Its number in the cluster."""
        return self.cursor.first_thread + views.thread_number(self.launch, thread)

    def _product(self) -> TracedExecution:
        if not (self._trace.step_of(entry := self.cursor.entries[-1]).effects.product and self.cursor.is_whole_warp):
            words = self._player.program.listing.conventions
            raise Error(
                f"Step {self.step:,} is no matrix product of a whole {words.group}. "
                f'Try run_to(opcode="{words.product}").'
            )
        return TracedExecution(self._player, entry)
