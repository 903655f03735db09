"""Gather what the machines of a run log of their writes, in memory that does not grow with rewriting."""

import threading

import numpy as np
from numpy.typing import NDArray

from rrlab.machine import limits
from rrlab.machine.runtime.block import Machine
from rrlab.machine.runtime.memory import compact_log
from rrlab.machine.state import WRITE
from rrlab.model.writes import Ranges
from rrlab.progress import shielded

_SLACK = 4  # it merges after growing by this part of the limit, and by as much as it kept the last time


class WriteLog:
    def __init__(self, span: int) -> None:
        self.parts: list[NDArray[np.void]] = []
        self._span, self._kept, self._added = span, 0, 0
        self._lock = threading.Lock()

    @property
    def is_full(self) -> bool:
        return self._kept > limits.WRITTEN_RANGES

    def take_from(self, machine: Machine) -> None:
        part = compact_log(machine.log[: machine.block["log_count"][0]], self._span)
        machine.block["log_count"] = 0
        with self._lock:
            self.parts.append(part)
            self._added += len(part)
            room = limits.WRITTEN_RANGES - self._kept
            if self._added > max(limits.WRITTEN_RANGES // _SLACK, min(self._kept, room)):
                shielded(self._merge)

    def _merge(self) -> None:
        columns = [np.concatenate([part[name] for part in self.parts]) for name in ("start", "stop", "block")]
        self.parts.clear()
        ranges = Ranges.merged(*columns)
        merged = np.empty(len(ranges), WRITE)
        merged["start"], merged["stop"], merged["block"] = ranges.start, ranges.stop, ranges.block
        self.parts.append(merged)
        self._kept, self._added = len(merged), 0
