"""Find the executions of a block for which the language defines no result, as for a division by zero."""

from collections import defaultdict
from functools import cached_property
from typing import cast

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.cells import TracedExecution
from rrlab.debugger.checks.history import History
from rrlab.debugger.names import sources_of
from rrlab.debugger.player import Player
from rrlab.debugger.trace import lane_flags
from rrlab.machine.effects import LANE, Execution, Flags, Numbers
from rrlab.machine.program import Step
from rrlab.machine.registers import Register
from rrlab.machine.state import LANES

_AT_ONCE = 1 << 14  # executions


def open_results(history: History, rows: set[int]) -> dict[int, int]:
    """By entry, the mask of the lanes whose result is undefined. Only these rows are looked at."""
    player, steps, entries = history.player, history.program.steps, history.trace.entries[: history.length]
    chosen = np.flatnonzero(np.isin(entries["row"], list(rows)) & (entries["active"] != 0))
    words = {row: _words_read(player, steps[row]) for row in rows if _can_wait(steps[row])}
    numbers: dict[object, int] = {}
    forms = {row: numbers.setdefault(steps[row].form, len(numbers)) for row in words}  # hashing a form is slow
    always_defined, found = set[int](), dict[int, int]()
    for part in np.array_split(chosen, len(chosen) // _AT_ONCE + 1):
        is_open, waiting = np.zeros((len(part), LANES), bool), defaultdict(list)
        columns = part.tolist(), entries["row"][part].tolist(), entries["warp"][part].tolist()
        for index, (entry, row, warp) in enumerate(zip(*columns, strict=True)):
            if row in words:
                player.seek(entry)
                waiting[forms[row]].append((index, row, player.machine.registers[warp].take(words[row])))
            elif row not in always_defined:
                run = _WatchedExecution(player, entry)
                is_open[index] = _lanes_of(run.step, run)
                if not (run.varies or is_open[index].any() or run.effects.reads or run.effects.writes):
                    always_defined.add(row)  # such as a shift by a constant
        for alike in waiting.values():
            indices, (row, *_), held = zip(*alike, strict=True)
            is_open[list(indices)] = _lanes_of(steps[row], cast(Execution, _Executions(steps[row], np.array(held))))
        masks = (is_open & lane_flags(entries["active"][part])) @ (1 << LANE)
        found |= dict(zip(part[masks != 0].tolist(), masks[masks != 0].tolist(), strict=True))
    return found


def _lanes_of(step: Step, run: Execution) -> Flags:
    assert step.effects.undefined
    return step.effects.undefined.lanes(run)


def _can_wait(step: Step) -> bool:
    """Whether its operands can be put aside, and judged with those of other executions."""
    is_elementwise = step.effects.undefined is not None and step.effects.undefined.is_elementwise
    return is_elementwise and all(8 <= item.width <= 64 for each in sources_of(step).values() for item in each.items)


def _words_read(player: Player, step: Step) -> NDArray[np.intp]:
    """Those of a register file that hold its sources."""
    items = [item for each in sources_of(step).values() for item in each.items]
    offsets = player.executable.slots.offsets
    return np.concatenate([offsets[item] // 4 + np.arange(item.size * LANES // 4) for item in items])


class _Executions:
    """Many of one form, from their `_words_read`. Values have a first axis for the execution."""

    def __init__(self, step: Step, words: NDArray[np.uint32]) -> None:
        assert step.form
        self.operands = {each.name: each for each in step.form.operands if each.widths or each.value is not None}
        self._held: dict[tuple[str, int], NDArray[np.unsignedinteger]] = {}
        for name, (items, _) in sources_of(step).items():
            for number, item in enumerate(items):
                own, words = np.hsplit(words, [item.size * LANES // 4])
                self._held[name, number] = own.copy().view(f"u{item.size}")

    def values(self, operand: str, item: int = 0) -> Numbers:
        bits = self.operands[operand].type.bits
        return self._held[operand, item].astype(f"u{bits // 8}").astype(np.int64)


class _WatchedExecution(TracedExecution):
    """It notes whether it was asked for anything that differs between executions of its step."""

    varies = False

    def values(self, operand: str, item: int = 0) -> Numbers:
        self.varies |= isinstance(self.sources[operand].items[item], Register)
        return super().values(operand, item)

    @cached_property
    def members(self) -> Flags:
        self.varies = True
        return super().members
