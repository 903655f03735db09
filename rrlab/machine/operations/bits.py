"""Operations that move, select, shift and combine bits."""

import functools
import operator
from collections.abc import Callable, Iterator

import numpy as np

from rrlab.machine.effects import Effects, Execution, Lanewise, Relation, Wire, inputs, items, part_of, results, whole
from rrlab.machine.program import Form, Operation, require
from rrlab.numerics.formats import unsigned
from rrlab.numerics.lanes import Value, interleave, minimum, where

LOGIC: dict[str, Callable[[Value, Value], Value]] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_ABSORBING = {"and": 0, "or": 1}


def _move(form: Form, a: Value | list[Value]) -> list[Value]:
    """The bits of `a` as `d`. Either may be a list of parts, the lowest first."""
    parts, d = a if isinstance(a, list) else [a], form.operand("d")
    bits = len(parts) * form.operand("a").type.bits
    require(bits == len(d.widths) * d.type.bits, f"its result takes {len(parts)} registers, not {len(d.widths)}")
    return parts if len(parts) == len(d.widths) else interleave(parts).view(unsigned(d.type.bits)).split(len(d.widths))


def _moved(run: Execution) -> Iterator[Wire]:
    targets, sources = results(run), items(run, "a")
    count = max(len(targets), len(sources))
    target_parts, source_parts = (
        [part_of(bits, part, count // len(each)) for bits in each for part in range(count // len(each))]
        for each in (targets, sources)
    )
    for target, source in zip(target_parts, source_parts, strict=True):
        yield Wire(Relation.COPY, target, source)


def _select(a: Value, b: Value, c: Value) -> Value:
    return where(c, a, b)


def _selected(run: Execution) -> Iterator[Wire]:
    d, is_a = whole(run, "d"), run.values("c") != 0
    yield Wire(Relation.COPY, d, whole(run, "a"), is_a)
    yield Wire(Relation.COPY, d, whole(run, "b"), ~is_a)
    yield Wire(Relation.CHOOSE, d, whole(run, "c"))


def bitwise(run: Execution, absorbing: int | None = None) -> Iterator[Wire]:
    for source in inputs(run):
        yield Wire(Relation.BITWISE, whole(run, "d"), source, absorbing=absorbing)


def _logic(name: str) -> Operation:
    flow = functools.partial(bitwise, absorbing=_ABSORBING.get(name))
    return Operation(lambda a, b: LOGIC[name](a, b), Effects(flow, stays_in_lane=True))


def shift_left(a: Value, b: Value) -> Value:
    """A shift past the width leaves no bit."""
    return where(b < a.format.bits, a << b.to(a.format), 0)


def shift_right(a: Value, b: Value) -> Value:
    """A shift past the width leaves no bit, or only the sign."""
    if a.format.is_signed:
        return a >> minimum(b, a.format.bits - 1).to(a.format)
    return where(b < a.format.bits, a >> b.to(a.format), 0)


def wrapped_amount(a: Value, b: Value) -> Value:
    """The low bits of `b`, which are all that some shifts of `a` heed."""
    return b.to(a.format) & a.format.bits - 1


def extract_field(a: Value, start: Value, length: Value) -> Value:
    """Extended as the sign of `a` says. No bits give 0."""
    unused = a.format.bits - minimum(length, a.format.bits)
    return shift_right(shift_left(shift_right(a, start), unused), unused)


def insert_field(base: Value, field: Value, start: Value, length: Value) -> Value:
    """The low bits of `field`, as far as they fit."""
    mask = shift_left(~shift_left(base.like(-1), length), start)
    return base & ~mask | shift_left(field, start) & mask


def field_inserted(run: Execution, base: str, field: str, start: Lanewise, length: Lanewise) -> Iterator[Wire]:
    """The operands `c` and `e` gave the start and the length."""
    yield field_moved(run, base, 0, 0, start)
    yield field_moved(run, field, 0, start, length)
    yield field_moved(run, base, start + length, start + length, whole(run, "d").width)
    yield from choices(run, "c", "e")


def field_moved(run: Execution, operand: str, low: Lanewise, to: Lanewise, width: Lanewise) -> Wire:
    """`width` bits of an operand from `low` on are those of `d` from `to` on, as far as both have them."""
    target, source = whole(run, "d"), whole(run, operand)
    width = np.minimum(width, np.minimum(source.width - low, target.width - to))
    return Wire(Relation.COPY, target._replace(low=to, width=width), source._replace(low=low, width=width))


def sign_extended(run: Execution, operand: str, sign: Lanewise, to: Lanewise) -> Wire:
    """The bits of `d` from `to` on repeat one bit of an operand."""
    d = whole(run, "d")
    return Wire(
        Relation.COMPUTE, d._replace(low=to, width=d.width - to), whole(run, operand)._replace(low=sign, width=1)
    )


def choices(run: Execution, *operands: str) -> Iterator[Wire]:
    for target in results(run):
        yield from (Wire(Relation.CHOOSE, target, whole(run, name)) for name in operands)


def _amount(run: Execution, wraps: bool) -> Lanewise:
    return run.values("b") & whole(run, "a").width - 1 if wraps else run.values("b")


def shifted_left(run: Execution, wraps: bool = False) -> Iterator[Wire]:
    """With `wraps`, only the low bits of the amount count."""
    yield field_moved(run, "a", 0, _amount(run, wraps), whole(run, "a").width)
    yield from choices(run, "b")


def shifted_right(run: Execution, wraps: bool = False) -> Iterator[Wire]:
    amount, width = _amount(run, wraps), whole(run, "a").width
    yield field_moved(run, "a", amount, 0, width)
    if run.operands["a"].type.element.is_signed:
        yield sign_extended(run, "a", width - 1, np.maximum(width - amount, 0))
    yield from choices(run, "b")


def extracted(run: Execution, start: Lanewise, length: Lanewise) -> Iterator[Wire]:
    """A field of `a`, which the other inputs describe."""
    width = whole(run, "a").width
    yield field_moved(run, "a", start, 0, length)
    if run.operands["a"].type.element.is_signed:
        inside = np.clip(width - start, 0, length)
        yield sign_extended(run, "a", np.clip(start + length - 1, 0, width - 1), inside)
    yield from choices(run, *(each.operand for each in inputs(run) if each.operand != "a"))


def _resize(form: Form, a: Value) -> Value:
    return a.to(form.operand("d").type.element)


def _resized(run: Execution) -> Iterator[Wire]:
    element = run.operands["a"].type.element
    yield field_moved(run, "a", 0, 0, element.bits)
    if element.is_signed:
        yield sign_extended(run, "a", element.bits - 1, element.bits)


def converted(run: Execution) -> Iterator[Wire]:
    """Each element of `d` is one of the inputs' in another format. The last input gives the lowest."""
    d, parts = whole(run, "d"), run.operands["d"].type.packed
    sources = inputs(run)[::-1]
    each = parts // len(sources)
    for part in range(parts):
        yield Wire(Relation.CONVERT, part_of(d, part, parts), part_of(sources[part // each], part % each, each))


MOVE = Operation(_move, Effects(_moved, only_moves=True, stays_in_lane=True))
SELECT = Operation(_select, Effects(_selected, only_moves=True, stays_in_lane=True))  # `a` where `c` holds, else `b`
INVERT = Operation(lambda a: ~a, Effects(bitwise, stays_in_lane=True))
COMBINE = {name: _logic(name) for name in LOGIC}
SHIFT_LEFT = Operation(shift_left, Effects(shifted_left, stays_in_lane=True))
SHIFT_RIGHT = Operation(shift_right, Effects(shifted_right, stays_in_lane=True))
RESIZE = Operation(_resize, Effects(_resized, stays_in_lane=True))  # an integer, cut or extended as its own sign says
