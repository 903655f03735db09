"""Which bytes of a statement's results depend on which bytes of its operands.

Marks are arrays [lane][byte] of sets, kept as the bits of Python integers. Where no rule is known, every byte of a
lane's results depends on every byte of that lane's operands.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.checks import fragments
from rrlab.debugger.checks.history import Event, History, operands_of, size_of
from rrlab.debugger.operands import shuffle_sources
from rrlab.languages.ptx.declare import Modifiers
from rrlab.machine.register_types import TYPES
from rrlab.machine.state import LANES, Kind
from rrlab.numerics.layouts import moved_layout

Marks: TypeAlias = NDArray[Any]
Operands: TypeAlias = Mapping[str, list[Marks]]

_LANE = np.arange(LANES)


def union(marks: Marks, axis: int = -1) -> Marks:
    return np.bitwise_or.reduce(marks, axis=axis, keepdims=True)


def union_of_all(marks: Marks) -> int:
    return int(np.bitwise_or.reduce(marks, axis=None))


def by_lane(operands: Operands, names: str | None = None) -> Marks:
    """The union over all operands, or over those with the names of these letters."""
    chosen = [operands.get(name, []) for name in names] if names else operands.values()
    return union(np.hstack([np.zeros((LANES, 1), object), *itertools.chain(*chosen)]))


def spread(history: History, event: Event, operands: Operands) -> list[Marks]:
    """The marks of the results of a statement that does not access memory. They may need broadcasting."""
    assert event.step.form
    op = event.step.form.op
    rule = _RULES.get(op.mnemonic, _halves)
    results = rule(_Statement(history, event, op), operands)
    if results is None:
        whole = by_lane(operands)
        if event.step.kind is not Kind.COMPUTE:
            whole = union(whole[event.lanes], axis=0)
        return [whole] * len(event.step.results)
    return results


class _Statement:
    def __init__(self, history: History, event: Event, op: Modifiers) -> None:
        self._history, self._event, self.op = history, event, op
        self.sizes = [size_of(register) for register in event.step.results]

    def bytes(self, name: str) -> NDArray[np.uint8]:
        return self._history.bytes(self._event, operands_of(self._event.step)[name][0])

    def numbers(self, name: str) -> NDArray[np.int64]:
        return self._history.numbers(self._event, operands_of(self._event.step)[name][0])


_Rule: TypeAlias = Callable[[_Statement, Operands], list[Marks] | None]


def _mov(statement: _Statement, operands: Operands) -> list[Marks]:
    return np.hsplit(np.hstack(operands["a"])[:, : sum(statement.sizes)], len(statement.sizes))


def _logic(statement: _Statement, operands: Operands) -> list[Marks]:
    """A defined byte of zeros decides an and, and one of ones an or."""
    marks = np.bitwise_or.reduce([each[0] for each in operands.values()])
    if statement.op.mnemonic in ("and", "or"):
        decisive = 0 if statement.op.mnemonic == "and" else 1 if statement.op.type_name == "pred" else 0xFF
        for name in "ab":
            marks = np.where((statement.bytes(name) == decisive) & (operands[name][0] == 0), 0, marks)
    return [marks]


def _shift(statement: _Statement, operands: Operands) -> list[Marks]:
    a, size = operands["a"][0], statement.sizes[0]
    bits = statement.numbers("b")[:, None] * (-1 if statement.op.mnemonic == "shl" else 1)
    above = a[:, -1:] * statement.op.type_name.startswith("s")
    padded = np.hstack([np.zeros((LANES, 1), object), a, above])
    low, high = (np.clip(np.arange(size) + (bits + last) // 8, -1, size) + 1 for last in (0, 7))
    return [padded[_LANE[:, None], low] | padded[_LANE[:, None], high] | by_lane(operands, "b")]


def _prmt(statement: _Statement, operands: Operands) -> list[Marks] | None:
    if statement.op.mode:
        return None
    picks = statement.numbers("c")[:, None] >> 4 * np.arange(4) & 7
    return [np.hstack(operands["a"] + operands["b"])[_LANE[:, None], picks] | by_lane(operands, "c")]


def _selp(statement: _Statement, operands: Operands) -> list[Marks]:
    return [np.where(statement.bytes("c"), operands["a"][0], operands["b"][0]) | operands["c"][0]]


def _cvt(statement: _Statement, operands: Operands) -> list[Marks] | None:
    types = [TYPES[word] for word in statement.op.words if word in TYPES]
    if len(types) != 2 or "pack" in statement.op.words:
        return None
    target, source = types
    a = operands["a"][0][:, : source.bits // 8]
    if target.packed == 2 and statement.sizes[0] * 8 == target.bits:
        halves = [operands["b"][0], a] if operands.get("b") else np.hsplit(a, 2)
        return [np.hstack([union(half) for half in halves]).repeat(target.bits // 16, axis=1)]
    if target.element.is_float or source.element.is_float or "sat" in statement.op.words:
        return [union(a)]
    kept = a[:, : target.bits // 8]
    extension = kept[:, -1:] * (source.element.is_signed or target.element.is_signed)
    return [np.hstack([kept, extension.repeat(statement.sizes[0] - kept.shape[1], axis=1)])]


def _halves(statement: _Statement, operands: Operands) -> list[Marks] | None:
    """The two halves of packed arithmetic do not mix."""
    every = list(itertools.chain(*operands.values()))
    if not statement.op.type_name.endswith("16x2") or {*statement.sizes, *(each.shape[1] for each in every)} != {4}:
        return None
    halves = union(np.bitwise_or.reduce(every).reshape(LANES, 2, 2))
    return [halves.repeat(2, axis=-1).reshape(LANES, 4)] * len(statement.sizes)


def _shfl(statement: _Statement, operands: Operands) -> list[Marks]:
    source = shuffle_sources(statement.op, statement.numbers("b"), statement.numbers("c"))
    choice = by_lane(operands, "bc")
    return [operands["a"][0][source] | choice, choice][: len(statement.sizes)]


def _movmatrix(statement: _Statement, operands: Operands) -> list[Marks]:
    return list(
        fragments.loaded(moved_layout(transposed=True), fragments.stored(moved_layout(), np.array(operands["a"])))
    )


def _product(statement: _Statement, operands: Operands) -> list[Marks]:
    layouts = fragments.product_layouts(statement.op)
    return list(fragments.through_product(layouts, *(np.array(operands[name]) for name in "abc")))


_RULES: dict[str, _Rule] = {
    "mov": _mov,
    **dict.fromkeys(("and", "or", "xor", "not"), _logic),
    **dict.fromkeys(("shl", "shr"), _shift),
    "prmt": _prmt,
    "selp": _selp,
    "cvt": _cvt,
    "shfl": _shfl,
    "movmatrix": _movmatrix,
    **dict.fromkeys(("mma", "wmma"), _product),
}
