"""The values that steered one thread through a step: those that made its addresses, and those that let it run."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Literal, TypeAlias

import numpy as np

from rrlab.debugger.cells import Held, TracedExecution
from rrlab.debugger.player import Player
from rrlab.debugger.slices import Slices
from rrlab.errors import Error, suggestion
from rrlab.machine.effects import Passing, Relation
from rrlab.machine.registers import TYPES, Register
from rrlab.machine.state import LANES
from rrlab.options import as_list

Via: TypeAlias = Literal["data", "address", "condition"]
Follow: TypeAlias = str | Iterable[str]
_VIAS: dict[str, Via] = {"addresses": "address", "conditions": "condition"}


def vias_of(follow: Follow) -> frozenset[Via]:
    """What the words of `follow=` ask for."""
    words = as_list(follow)
    for word in words:
        if not (isinstance(word, str) and word in _VIAS):
            raise Error(f'follow= takes "addresses" and "conditions", not {word!r}.{suggestion(str(word), _VIAS)}')
    return frozenset(_VIAS[word] for word in words)


class Steering:
    def __init__(self, player: Player) -> None:
        self._player, self._trace = player, player.trace
        self._slices = Slices(player.trace, range(len(player.program.steps)))
        self._deciding_branch = cache(self._find_deciding_branch)  # the steps of a loop share most of their past

    def cells(self, via: Via, entry: int, thread: int) -> list[Held]:
        choosers = self._choosers(entry, thread)
        if via == "address":
            found = [(entry, each) for each in choosers if each.width > 1]
        else:
            own = [self._trace.step_of(entry).predicate, *choosers]
            found = [(entry, each) for each in own if each and each.width == 1]
            for branch in self._branches(entry, thread):
                jump = self._trace.step_of(branch)
                found += [(branch, each) for each in (jump.predicate, *jump.sources) if isinstance(each, Register)]
            found = list(dict.fromkeys(each for read in found for each in self._unmasked(*read, thread)))
        return [Held(time, thread, register, 0, TYPES[register.type].element) for time, register in found]

    def _unmasked(self, entry: int, register: Register, thread: int) -> Iterator[tuple[int, Register]]:
        """In place of a lane mask, the results of its conditions, each with a time."""
        conditions = self._slices.masks.conditions(int(self._trace.entries["row"][entry]), register)
        if conditions is None:
            yield entry, register
        for row in conditions or ():
            if (visit := self._last_visit(row, entry, thread)) is not None:
                yield visit + 1, self._trace.program.steps[row].results[0]

    def _choosers(self, entry: int, thread: int) -> list[Register]:
        """What decides which bits a step takes: addresses, a shuffle's lane, a selector, or a select's predicate."""
        run = TracedExecution(self._player, entry, thread % LANES)
        names = {name for name, each in run.operands.items() if each.passing is Passing.ADDRESS}
        names |= {
            *run.effects.controls,
            *(each.source.operand for each in run.wires if each.relation is Relation.CHOOSE),
        }
        items = (item for name, operand in run.sources.items() if name in names for item in operand.items)
        return [item for item in items if isinstance(item, Register)]

    def _branches(self, entry: int, thread: int) -> list[int]:
        """The entries of the branches that led a thread to an entry, the last first. Of a loop, only its last turn."""
        by_row: dict[int, int] = {}
        while branch := self._deciding_branch(entry, thread):
            entry, row = branch
            by_row.setdefault(row, entry)
        return list(by_row.values())

    def _find_deciding_branch(self, entry: int, thread: int) -> tuple[int, int] | None:
        """Its entry and row. Of several branches that can lead here, the one that did is the thread's last."""
        rows = self._slices.deciding(int(self._trace.entries["row"][entry]))
        visits = ((self._last_visit(row, entry, thread), row) for row in rows)
        return max(((visit, row) for visit, row in visits if visit is not None), default=None)

    def _last_visit(self, row: int, before: int, thread: int) -> int | None:
        """Whether or not the thread's guard held there."""
        entries, (warp, lane) = self._trace.entries_of_row(row), divmod(thread, LANES)
        for entry in entries[: np.searchsorted(entries, before)][::-1]:
            record = self._trace.entries[entry]
            if record["warp"] == warp and record["mask"] >> lane & 1:
                return int(entry)
        return None
