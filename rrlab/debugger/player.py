"""Record one block with its cluster, and then put a machine in the state that it had at any time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Result
from rrlab.debugger.lines import SourceLines
from rrlab.debugger.names import RegisterNames, SourceMap, Sources, variable_at
from rrlab.debugger.trace import Trace, lane_flags, writing_masks
from rrlab.machine import limits
from rrlab.machine.assemble import Executable
from rrlab.machine.clusters import Clusters
from rrlab.machine.program import Origin
from rrlab.machine.registers import Constant, Register
from rrlab.machine.runtime.block import Machine, build_machine, read_bytes, view_of
from rrlab.machine.runtime.diagnosis import Diagnosis, Trouble, Whereabouts
from rrlab.machine.runtime.memory import Memory
from rrlab.machine.runtime.printing import Printer
from rrlab.machine.runtime.scheduler import run_blocks
from rrlab.machine.runtime.workers import Pace, Run
from rrlab.machine.runtime.writes import RangeLog, empty_into
from rrlab.machine.setup import Setup, announce_compiling
from rrlab.machine.state import ACCESSED, LANES, LOG_RESERVE, TRACED, Allows, Pause
from rrlab.model.memory import Dim3, Lookup
from rrlab.numerics.native import check_float_mode
from rrlab.progress import shielded
from rrlab.text import printable

_CHUNK = 1 << 15  # rows that are recorded in one go
_PATIENCE = 1 << 14  # idle turns after which a block that runs alone waits in vain
_CHECKPOINT_BYTES = 256 << 20
_LEAST_INTERVAL = 1 << 12  # running this many rows takes about as long as restoring a checkpoint
_PAGE = 256
_ACCESSES_AT_ONCE = 1 << 14  # arrays with an element for each lane would dwarf the trace


class _Block:
    """A machine with one block started on it, or the cluster that begins with it."""

    def __init__(self, setup: Setup, executable: Executable, number: int, earlier_first: bool) -> None:
        check_float_mode()
        # On one thread, so that the recording and every later seek start from the same memory even if blocks race.
        blocks = range(number if earlier_first else 0)
        earlier = Run(replace(setup, threads=1), executable, blocks)
        if earlier.total:
            earlier.execute(lambda _: None)
        self.memory: Memory = earlier.memory
        self.machine: Machine = build_machine(executable, setup.launch, self.memory, setup.tolerant)
        self.state: Any = self.machine.block[0]
        self.state["patience"] = _PATIENCE
        self._printer = Printer(executable)
        self._arguments = self.machine, np.array([0, 1], np.int64), np.array([number], np.int64)
        run_blocks(*self._arguments, 0, 1)
        # Going round Numba's dispatcher makes a single step several times quicker.
        self._run: Callable[..., int] = run_blocks.get_overload(run_blocks.signatures[0])  # type: ignore[attr-defined]

    def run(self, rows: int) -> int:
        self.state["log_count"] = 0
        pause = self._run(*self._arguments, rows, 0)
        if pause == Pause.PRINT:
            self._printer.serve(self.machine)
        return pause


class Player:
    """`error` says why the block stopped early. Its last entry is then the one that failed, or the last that ran.

    `is_unfinished` tells a block that might have gone on, at a limit or in a wait, from one that faulted or deadlocked.
    Warps and threads are numbered through the cluster, here and in cells. Users number them in each block.
    """

    def __init__(self, setup: Setup, number: int, earlier_first: bool, sources: Sources) -> None:
        self.setup, self.executable = setup, setup.executable(keep_registers=True)
        self.program = self.executable.program
        self.number, self.earlier_first = number, earlier_first
        self.clusters = Clusters.of(self.program, setup.launch)
        self.blocks = self.clusters.members(number)  # by rank
        self.source_map = SourceMap(self.program.listing, sources, setup.launch.code_folder)
        self.diagnosis = Diagnosis(self.executable, setup.launch)
        announce_compiling(self.executable)
        self.fault: Trouble | None = None
        self.error: str | None = None
        self._max_steps = setup.max_steps or limits.RECORDED_STEPS
        self.is_at_a_limit = self.is_unfinished = False
        self.strays: list[str] = []
        self.trace, self.result = self._record(_Block(setup, self.executable, self.blocks[0], earlier_first))
        self.names, self.lines = RegisterNames(self.trace), SourceLines(self.trace, self.source_map)

        self._block = _Block(setup, self.executable, self.blocks[0], earlier_first)
        self.machine, self.memory = self._block.machine, self._block.memory
        machine = self.machine
        self._arrays = [
            machine.block,
            machine.warps,
            machine.registers,
            machine.shared,
            machine.local,
            machine.segments,
        ]
        self._written = self._written_bytes()
        size = sum(each.nbytes for each in self._arrays) + sum(len(indices) for _, indices in self._written)
        self._interval = max(len(self.trace) * size // _CHECKPOINT_BYTES + 1, _LEAST_INTERVAL)
        self._checkpoints = [self._checkpoint()]

    @property
    def time(self) -> int:
        return int(self._block.state["steps"])

    @cached_property
    def steps_by_rank(self) -> list[NDArray[np.int64]]:
        ranks = self.trace.entries["warp"][self.trace.starts[:-1]] // self.clusters.warps
        return [np.flatnonzero(ranks == rank) for rank in range(self.clusters.size)]

    def seek(self, time: int) -> None:
        nearest = min(time // self._interval, len(self._checkpoints) - 1)
        if not nearest * self._interval <= self.time <= time:
            self._restore(self._checkpoints[nearest])
        while self.time < time:
            next_checkpoint = len(self._checkpoints) * self._interval
            self._block.run(min(time - self.time, next_checkpoint - self.time, _CHUNK))
            if self.time == next_checkpoint:
                self._checkpoints.append(self._checkpoint())

    def warm_up(self) -> None:
        """Build now the checkpoints that would hold up some later step."""
        self.seek(len(self.trace))

    def register(self, item: Register | Constant, time: int) -> NDArray[Any]:
        """[warp][lane] of unsigned bits, or of bools. 128 bits come as two u64 on a last axis. Copy it to keep it."""
        self.seek(time)
        start, width = self.executable.slots.offsets[item], item.width
        data = self.machine.registers.view(np.uint8)[:, start : start + LANES * width // 8]
        if width == 1:
            return lane_flags(data.view(np.uint32)[:, 0])
        return data.view(np.uint64).reshape(-1, LANES, 2) if width == 128 else data.view(f"u{width // 8}")

    def register_bytes(self, item: Register | Constant, time: int, warp: int) -> NDArray[np.uint8]:
        """A copy, as [lane][byte]. A predicate has one byte."""
        held = self.register(item, self.time if isinstance(item, Constant) else time)[warp]
        return np.array(held).reshape(LANES, -1).view(np.uint8)

    def instruction(self, origin: Origin) -> str:
        return printable(self.program.listing.instruction(origin))

    def place(self, address: int) -> Whereabouts:
        return self.diagnosis.place(address)

    def first_thread(self, rank: int) -> int:
        return rank * self.clusters.warps * LANES

    def cluster_thread(self, block: Sequence[int], thread: int) -> int:
        """The reverse of `thread_at`."""
        places = [list(self.clusters.coordinates(each)) for each in self.blocks]
        return self.first_thread(places.index(list(block))) + thread

    def thread_at(self, thread: int) -> tuple[Dim3, int]:
        """A thread of the cluster as users know it: its block, and its number there."""
        return self.clusters.thread_at(self.blocks[0], int(thread))

    def variable_at(self, address: int) -> str | None:
        return variable_at(self.program.listing, self.place(address), address)

    def read(self, address: int, size: int, time: int, thread: int = 0) -> bytes:
        self.seek(time)
        return read_bytes(self.machine, thread, address, size)

    def _record(self, block: _Block) -> tuple[Trace, Result]:
        setup, state, machine = self.setup, block.state, block.machine
        entries, accesses = np.empty(_CHUNK, TRACED), np.empty(_CHUNK + LOG_RESERVE, ACCESSED)
        state["accesses_end"] = accesses[_CHUNK:].ctypes.data
        all_entries, all_accesses, logged = bytearray(), bytearray(), RangeLog()
        logged.start(block.memory)
        pace, max_steps = Pace(self.program), self._max_steps
        most_seconds, most_bytes = (
            (math.inf, math.inf) if setup.max_steps else (limits.RECORDING_SECONDS, limits.RECORDED_BYTES)
        )
        while state["number"] >= 0 and self.error is None:
            state["trace"], state["accesses"], time = entries.ctypes.data, accesses.ctypes.data, int(state["steps"])
            pause = block.run(min(_CHUNK, max_steps - time))
            new = accesses[: (state["accesses"] - accesses.ctypes.data) // ACCESSED.itemsize]
            new["entry"] = time + (new["entry"] - entries.ctypes.data) // TRACED.itemsize - 1
            all_accesses += new.tobytes()
            all_entries += entries[: state["steps"] - time].tobytes()
            empty_into(logged, machine)
            pace.note_slice(has_finished_a_block=False)
            is_spent = pace.stalled > most_seconds or len(all_accesses) > most_bytes
            self.error = self._explain(pause, machine, is_spent or state["steps"] >= max_steps)
        result = Result(
            setup.launch,
            Lookup("allocation", block.memory.buffers),
            block.memory.images.surfaces(),
            origin="debugged replay",
            numerics=setup.profile.name,
            fuse=setup.fuse,
            blocks=sorted(self.blocks),
            writes=shielded(logged.writes),
            notes=[*setup.code.notes, *block.memory.notes, *self.strays, *filter(None, [self.error])],
        )
        return Trace(self.program, np.frombuffer(all_entries, TRACED), np.frombuffer(all_accesses, ACCESSED)), result

    def _explain(self, pause: int, machine: Machine, is_at_a_limit: bool) -> str | None:
        if pause == Pause.FIRST_STRAY:
            self.strays.append(f"Out of range: {self.diagnosis.fault(machine).as_stray()}.")
        if pause == Pause.FAULT:
            self.fault = self.diagnosis.fault(machine)
            return str(self.fault)
        if pause == Pause.DEADLOCK:
            return self.diagnosis.deadlock(machine)
        if pause == Pause.WAITING:
            self.is_unfinished = True
            unit = "block" if self.clusters.size == 1 else "cluster"
            remedy = f"The {unit} runs alone; earlier_first=True runs the earlier blocks before it."
            return str(self.diagnosis.endless_wait(machine, remedy))
        if pause != Pause.FINISHED and is_at_a_limit:
            self.is_at_a_limit = self.is_unfinished = True
            return str(self.diagnosis.too_long(machine, self._max_steps))
        return None

    def _written_bytes(self) -> list[tuple[NDArray[np.uint8], NDArray[np.int64]]]:
        """Of the memory outside the machine, the pages that the block writes: all that a checkpoint needs of it."""
        segments = self.memory.segments[self.memory.segments["allows"] & Allows.WRITE != 0]
        pages = [np.zeros(-(-size // _PAGE), np.bool_) for size in segments["size"]]
        for first in range(0, len(self.trace.accesses), _ACCESSES_AT_ONCE):
            accesses = self.trace.accesses[first : first + _ACCESSES_AT_ONCE]
            flags = lane_flags(writing_masks(accesses))
            starts, sizes = accesses["addresses"][flags], np.repeat(accesses["size"], flags.sum(axis=1))
            for i, segment in enumerate(segments):
                pages[i][_pages_touched(segment, starts, sizes)] = True
        written = []
        for segment, touched in zip(segments, pages, strict=True):
            indices = (_PAGE * np.flatnonzero(touched)[:, None] + np.arange(_PAGE)).ravel()
            written.append((view_of(segment), indices[indices < segment["size"]]))
        return written

    def _checkpoint(self) -> list[NDArray[Any]]:
        return [*(each.copy() for each in self._arrays), *(data[indices] for data, indices in self._written)]

    def _restore(self, checkpoint: list[NDArray[Any]]) -> None:
        for array, saved in zip(self._arrays, checkpoint, strict=False):
            array[...] = saved
        for (data, indices), saved in zip(self._written, checkpoint[len(self._arrays) :], strict=True):
            data[indices] = saved


def _pages_touched(segment: np.void, starts: NDArray[np.uint64], sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    offsets = (starts - segment["base"].view(np.uint64)).view(np.int64)
    inside = (offsets >= 0) & (offsets < segment["size"])
    firsts, lasts = offsets[inside] // _PAGE, (offsets + sizes - 1)[inside] // _PAGE
    spans = np.unique(np.stack([firsts, lasts])[:, lasts > firsts], axis=1).T
    return np.concatenate([firsts, *(np.arange(first, last + 1) for first, last in spans)])
