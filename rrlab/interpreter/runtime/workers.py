"""Run the blocks of a launch on several threads."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Launch
from rrlab.comparison.spans import Spans
from rrlab.errors import ReplayError
from rrlab.interpreter import limits
from rrlab.interpreter.compiler.assemble import Program
from rrlab.interpreter.runtime.diagnosis import Diagnosis
from rrlab.interpreter.runtime.findings import Findings
from rrlab.interpreter.runtime.image_table import ImageTable
from rrlab.interpreter.runtime.machine import Machine, build_machine
from rrlab.interpreter.runtime.memory import Memory, compact_log
from rrlab.interpreter.runtime.printing import Printer
from rrlab.interpreter.runtime.reads import CannotSplit, ReadLog, is_private
from rrlab.interpreter.runtime.scheduler import run_blocks
from rrlab.interpreter.state import LOG_LENGTH, LOG_RESERVE, Outcome
from rrlab.numerics.native import check_float_mode
from rrlab.numerics.profiles import Profile

_BUDGET = 1 << 19  # rows between two looks at the world: some tens of milliseconds at worst
_ALL = 1 << 62
_FIRST_PATIENCE = 64  # idle turns before a block is parked
_TOTAL_PATIENCE = 1 << 23  # idle turns of all blocks together before the wait counts as endless


@dataclass(frozen=True)
class Options:
    threads: int
    tolerant: bool
    max_steps: int
    profile: Profile


class Run:
    """Workers claim blocks in rising order. A block that waits for another is parked while others start.

    With `is_apart`, the other blocks run elsewhere: reads are noted, and a wait for another block ends the run.
    """

    def __init__(
        self,
        program: Program,
        launch: Launch,
        blocks: NDArray[np.int64] | None,
        options: Options,
        is_apart: bool = False,
    ) -> None:
        self._program, self._launch, self._options, self._is_apart = program, launch, options, is_apart
        self.memory = Memory(launch, program.linked, ImageTable(launch, program, options.profile))
        self.total = int(np.prod(launch.grid, dtype=object)) if blocks is None else len(blocks)
        self._chosen = np.empty(0, np.int64) if blocks is None else blocks
        self._queue = np.array([0, self.total], np.int64)
        self._diagnosis = Diagnosis(program, launch, is_partial=blocks is not None)
        self._printer = Printer(program)
        self._machines: list[Machine] = []
        self._read_logs: dict[int, ReadLog] = {}  # by id of the machine
        self._logged: list[NDArray[np.void]] = []
        self._first_strays: dict[int, tuple[int, str]] = {}  # by row: the lowest block, and what happened there
        self._failure: tuple[int, BaseException] | None = None  # of the lowest block, so that it is always the same
        self._lock = threading.Lock()

    def execute(self, report: Callable[[int], None]) -> None:
        """Run all blocks. The calling thread only reports how many have started, so it can always be interrupted."""
        workers = min(self._options.threads, self.total)
        self._program.rows  # noqa: B018 (compile here, where Ctrl-C arrives)
        with ThreadPoolExecutor(workers, "rrlab") as pool:
            try:
                jobs = [pool.submit(self._work, workers) for _ in range(workers)]
                self._await(jobs, report)
                parked = sorted((machine for job in jobs for machine in job.result()), key=_block_number)
                if parked and not self._failure:
                    self._await([pool.submit(self._finish, deque(parked))], report)
            except BaseException as error:
                self._fail(-1, error)
                raise
        if self._failure:
            raise self._failure[1]
        for machine in self._machines:
            self._empty_log(machine)

    def findings(self) -> Findings:
        runs = np.sum([machine.runs for machine in self._machines], axis=0)
        strays = np.sum([machine.strays for machine in self._machines], axis=0)
        return Findings(runs, strays, self._first_strays, self._printer.printout, self._logged)

    def reads(self) -> Spans:
        """The device addresses that blocks which ran apart may have read."""
        sampled = [(store.address, store.address + store.rows.size) for store in self.memory.images.sampled]
        ranges = [(start % (1 << 64), stop % (1 << 64)) for start, stop in (*self._printer.reads, *sampled)]
        others = Spans.of(*np.array(ranges, np.uint64).view(np.int64).reshape(-1, 2).T)
        return Spans.union(
            [others.where(others.start < others.stop), *(log.spans() for log in self._read_logs.values())]
        )

    def _await(self, jobs: list[Future[Any]], report: Callable[[int], None]) -> None:
        while wait(jobs, timeout=0.1, return_when="FIRST_EXCEPTION").not_done:
            for job in jobs:
                if job.done():
                    job.result()
            report(min(int(self._queue[0]), self.total))
        for job in jobs:
            job.result()

    def _work(self, workers: int) -> deque[Machine]:
        """Returns the blocks that still wait when no more can start."""
        check_float_mode()
        parked: deque[Machine] = deque()
        spare: list[Machine] = []
        while self._start_more(parked, spare, workers):
            while parked and self._drive(parked[0]):
                spare.append(parked.popleft())
        return parked

    def _finish(self, parked: deque[Machine]) -> None:
        """Let the parked blocks take turns until all have finished, or until none has moved for long."""
        spare: list[Machine] = []
        patience = _FIRST_PATIENCE
        while not self._failure:
            before = len(parked), sum(map(_progress, parked))
            for _ in range(len(parked)):
                machine = parked.popleft()
                (spare if self._drive(machine, patience=patience) else parked).append(machine)
            is_stuck = before == (len(parked), sum(map(_progress, parked)))
            if self._start_more(parked, spare, 1) or not is_stuck:
                patience = _FIRST_PATIENCE
            elif not parked:
                return
            elif patience * len(parked) < _TOTAL_PATIENCE:
                patience *= 4
            else:
                raise ReplayError(self._diagnosis.endless_wait(parked, all_started=self._queue[0] >= self.total))

    def _start_more(self, parked: deque[Machine], spare: list[Machine], workers: int) -> bool:
        """Run new blocks: one if others are parked, or else until one waits. Returns whether any could start."""
        room = min(limits.WAITING_BLOCKS, limits.WAITING_BYTES // parked[0].size) // workers if parked else 1
        if self._queue[0] >= self._queue[1] or len(parked) >= room:
            return False
        machine = spare.pop() if spare else self._new_machine()
        (spare if self._drive(machine, new_blocks=1 if parked else _ALL) else parked).append(machine)
        return True

    def _new_machine(self) -> Machine:
        machine = build_machine(self._program, self._launch, self.memory, self._options.tolerant)
        self._machines.append(machine)
        if self._is_apart:
            self._read_logs[id(machine)] = ReadLog(machine)
        return machine

    def _drive(self, machine: Machine, new_blocks: int = 0, patience: int = _FIRST_PATIENCE) -> bool:
        """Run until the machine has no block left (True), or its block waits (False)."""
        block, max_steps = machine.block[0], self._options.max_steps
        block["patience"] = patience
        while True:
            if self._failure and self._failure[0] <= block["number"]:
                block["number"] = -1
                return True
            outcome = run_blocks(machine, self._queue, self._chosen, min(_BUDGET, max_steps + 1), new_blocks)
            new_blocks = _ALL if new_blocks == _ALL else 0
            if self._is_apart:
                self._watch(machine, outcome)
            if block["log_count"] > LOG_LENGTH - LOG_RESERVE:
                self._empty_log(machine)
            if outcome in (Outcome.FINISHED, Outcome.WAITING) and (block["number"] < 0 or block["steps"] <= max_steps):
                return bool(outcome == Outcome.FINISHED)
            if outcome == Outcome.FIRST_STRAY:
                self._note_stray(machine)
            elif outcome == Outcome.PRINT:
                self._printer.serve(machine)
            elif outcome == Outcome.FAULT:
                self._fail(block["number"], ReplayError(self._diagnosis.fault(machine) + self._last_words(machine)))
            elif outcome == Outcome.DEADLOCK:
                self._fail(block["number"], ReplayError(self._diagnosis.deadlock(machine)))
            if block["steps"] > max_steps:
                self._fail(block["number"], ReplayError(self._diagnosis.too_long(machine, max_steps)))

    def _watch(self, machine: Machine, outcome: Outcome) -> None:
        self._read_logs[id(machine)].collect()
        address, row = int(machine.block["polled_address"][0]), int(machine.block["polled_row"][0])
        if outcome == Outcome.WAITING and address and not is_private(address):
            raise CannotSplit(f"{self._program.where(row)} waits for another block")

    def _fail(self, number: int, error: BaseException) -> None:
        with self._lock:
            self._queue[1] = 0
            if not self._failure or number < self._failure[0]:
                self._failure = number, error

    def _last_words(self, machine: Machine) -> str:
        printed = self._printer.printout.text(_block_number(machine))
        return printed and f"\nThe block had printed:\n{printed[-2000:].rstrip()}"

    def _note_stray(self, machine: Machine) -> None:
        row, stray = int(machine.block["row"][0]), (_block_number(machine), self._diagnosis.stray(machine))
        with self._lock:
            self._first_strays[row] = min(stray, self._first_strays.get(row, stray))

    def _empty_log(self, machine: Machine) -> None:
        self._logged.append(compact_log(machine.log[: machine.block["log_count"][0]], self.memory.log_span))
        machine.block["log_count"] = 0


def _block_number(machine: Machine) -> int:
    return int(machine.block["number"][0])


def _progress(machine: Machine) -> int:
    return int(machine.block["progress"][0] + machine.block["stores"][0])
