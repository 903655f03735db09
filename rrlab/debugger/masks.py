"""The conditions that a step runs under, where a program keeps lanes idle by a mask and not by branches.

Such a program narrows its mask by comparisons, and widens it again by logic on masks that it has saved. So the last
step to write the mask says little. The logic is done on truth tables, in which a condition that is over cancels.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.machine.operations.bits import COMBINE, INVERT, SELECT
from rrlab.machine.program import Item, Operation, Program, Step
from rrlab.machine.registers import Constant, Register
from rrlab.machine.state import ALL_LANES, LANES

_MOST_CONDITIONS = 12  # of one mask. With more, it counts as a new condition

_Table = NDArray[np.bool_]
_LOGIC: dict[Operation, Callable[..., _Table]] = {
    COMBINE["and"]: np.logical_and,
    COMBINE["or"]: np.logical_or,
    COMBINE["xor"]: np.logical_xor,
    INVERT: np.logical_not,
    SELECT: lambda a, b, c: c & a | ~c & b,
}


class _Mask(NamedTuple):
    """Whether a lane is on. The table has an axis for each of the rows that make its conditions."""

    rows: tuple[int, ...]
    table: _Table

    @classmethod
    def made_by(cls, row: int) -> "_Mask":
        return cls((row,), np.array([False, True]))

    @classmethod
    def combined(cls, logic: Callable[..., _Table], masks: Sequence["_Mask"]) -> "_Mask":
        rows = sorted({row for each in masks for row in each.rows})
        table = np.asarray(logic(*(each.table.reshape([1 + (row in each.rows) for row in rows]) for each in masks)))
        matters = [bool(np.diff(table, axis=axis).any()) for axis in range(len(rows))]
        kept = tuple(row for row, each in zip(rows, matters, strict=True) if each)
        return cls(kept, np.asarray(table[tuple(slice(None) if each else 0 for each in matters)]))


_ALL, _NONE = _Mask((), np.array(True)), _Mask((), np.array(False))


class LaneMasks:
    """It is empty for a program that has no lane mask. `successors` gives the rows that can run after one.

    `upkeep` has the rows that only save, narrow and restore the mask.
    """

    def __init__(self, program: Program, start: int, successors: Callable[[int], Iterable[int]]) -> None:
        self._steps, self._mask = program.steps, program.lane_mask
        self._read: dict[tuple[int, Register], _Mask] = {}
        self._logic: set[int] = set()
        # Masks agree wherever paths meet, so the first path to reach a row stands for all.
        pending: list[tuple[int, dict[Item, _Mask]]] = [(start, {})] if self._mask else []
        seen = {len(self._steps)}
        while pending:
            row, held = pending.pop()
            if row not in seen:
                seen.add(row)
                self._run(row, held)
                following = list(successors(row))
                pending += [(each, dict(held) if len(following) > 1 else held) for each in following]
        handling = {step.origin for step in self._steps if self._mask in (*step.sources, *step.results)}
        self.upkeep = {row for row in self._logic if self._steps[row].origin in handling}

    def conditions(self, row: int, predicate: Register | None) -> tuple[int, ...] | None:
        """The rows on which a predicate depends when a row reads it, the last first. None if it is no mask."""
        mask = self._read.get((row, predicate)) if predicate else None
        return mask.rows[::-1] if mask else None

    def innermost(self, row: int, predicate: Register | None) -> list[int] | None:
        """Those of its conditions that no other one is tested under."""
        if (rows := self.conditions(row, predicate)) is None:
            return None
        outer = {each for inner in rows for each in self.conditions(inner, self._steps[inner].predicate) or ()}
        return [each for each in rows if each not in outer]

    def bars(self, row: int, condition: int, outcome: bool) -> bool:
        """Whether that outcome of one of a row's conditions can keep a lane from it."""
        assert self._mask
        rows, table = self._read[row, self._mask]
        given, otherwise = (table.take(int(each), rows.index(condition)) for each in (outcome, not outcome))
        return bool(np.any(otherwise > given))

    def _run(self, row: int, held: dict[Item, _Mask]) -> None:
        step = self._steps[row]
        for item in (*step.sources, step.predicate):
            if isinstance(item, Register) and item.width == 1 and item in held:
                self._read[row, item] = held[item]
        made = self._result(row, step, held)
        for register in step.results:
            held.pop(register, None)
        if made:
            held[step.results[0]] = made if len(made.rows) <= _MOST_CONDITIONS else _Mask.made_by(row)

    def _result(self, row: int, step: Step, held: dict[Item, _Mask]) -> _Mask | None:
        """A mask is a predicate, or a word that is the same in all lanes and has a bit for each."""
        if not (step.form and len(step.results) == 1):
            return None
        is_predicate = step.results[0].width == 1
        if not is_predicate and (step.guard or step.results[0].width != LANES):
            return None
        sources = [_constant(each) if isinstance(each, Constant) else held.get(each) for each in step.sources]
        logic = _LOGIC.get(step.form.operation, _all_of if step.effects.only_moves else None)
        if logic and any(sources):
            self._logic.add(row)
            made = _Mask.combined(logic, [each or _Mask.made_by(row) for each in sources])
        elif is_predicate:
            made = _Mask.made_by(row) if step.role.is_the_users else _ALL
        else:
            return None
        guard = held.get(step.predicate) if step.predicate else None
        return _Mask.combined(_all_of, [made, guard]) if guard else made


def _constant(constant: Constant) -> _Mask | None:
    return {0: _NONE, ALL_LANES: _ALL}.get(constant.bits)


def _all_of(first: _Table, *others: _Table) -> _Table:
    return first & _all_of(*others) if others else first
