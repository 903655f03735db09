"""Subgroup operations, and barriers. The invocations that take part are those of maximal reconvergence."""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rrlab.languages.spirv import grammar
from rrlab.languages.spirv.builder import Builder, FloatMode, lowers
from rrlab.languages.spirv.instructions import arithmetic, atomics
from rrlab.languages.spirv.module import Instruction
from rrlab.machine.building import Scalar, meaning, operation_of
from rrlab.machine.effects import Effects, Order, Undefined
from rrlab.machine.operations import bits, subgroups
from rrlab.machine.operations.subgroups import Span
from rrlab.machine.program import Operation, Role, require
from rrlab.machine.state import LANES
from rrlab.numerics.arithmetic import add, extreme, multiply
from rrlab.numerics.comparison import compare_floats
from rrlab.numerics.floats import flush
from rrlab.numerics.formats import PRED, U32, U64, Format
from rrlab.numerics.integers import find_lsb, find_msb
from rrlab.numerics.lanes import Value, count_ones, maximum, minimum, where

_SPANS = {"Reduce": Span.CLUSTER, "InclusiveScan": Span.INCLUSIVE, "ExclusiveScan": Span.EXCLUSIVE}


def invocation_in_subgroup(code: Builder) -> Scalar:
    size = code.pipeline.subgroup
    return code.preset("gl_SubgroupInvocationID", lambda geometry: geometry.thread % size)


class _Group:
    """The invocations that run one instruction together. `operands` are those after its scope."""

    def __init__(self, code: Builder, instruction: Instruction) -> None:
        self._code, self.size, self.lane = code, code.pipeline.subgroup, invocation_in_subgroup(code)
        self.operands = instruction.operands
        if not instruction.name.startswith(("OpSubgroup", "OpGroupNonUniformQuadA")):
            scope, self.operands = _scope(code, instruction.operands[0]), instruction.operands[1:]
            require(scope == "Subgroup", f"its scope is {scope}, and rrlab implements only Subgroup")

    @functools.cached_property
    def members(self) -> dict[str, Scalar]:
        """The operands that say who they are."""
        if self.size == LANES:
            return {"lane": self.lane}
        return {"lane": self.lane, "others": self._code.apply(subgroups.OTHERS, U32)}

    def apply(self, operation: Operation, result: Format, offered: Scalar, *rest: Scalar) -> Scalar:
        other = {"other": offered} if self.size > LANES else {}
        return self._code.apply(operation, result, offered, *rest, **self.members, **other)

    def first(self) -> Scalar:
        return self._code.apply(subgroups.FIRST_LANE, U32, **self.members)

    def shuffled(self, source: Scalar) -> list[Scalar]:
        """The first operand, as the invocation `source` has it."""
        return [
            self.apply(subgroups.SHUFFLE, each.format, each, source) for each in self._code.scalars(self.operands[0])
        ]

    def nobody(self, condition: Scalar) -> Scalar:
        ayes = self.apply(subgroups.BALLOT, U64, condition)
        return self._code.compute(arithmetic.equal, ayes, Scalar.of(0, U64), result=PRED)

    def integer(self, position: int) -> Scalar:
        return self._code.resized(self._code.scalar(self.operands[position]).unsigned, U32)

    def cluster(self, position: int) -> int:
        """An optional operand."""
        size = self._code.number(self.operands[position]) if position < len(self.operands) else self.size
        require(size > 0 and size.bit_count() == 1, f"its clusters have the size {size}, which is no power of two")
        return size

    def ballot(self, position: int) -> Scalar:
        """The bits of an operand that stand for the subgroup's invocations, as a u64."""
        low, high, _, _ = (each.unsigned for each in self._code.scalars(self.operands[position]))
        ballot = self._code.fresh(U64)
        self._code.emit(bits.MOVE, [ballot], a=[low, high if self.size > LANES else Scalar.of(0)])
        return ballot


def _scope(code: Builder, operand: int) -> str:
    return grammar.name_of("Scope", code.number(operand))


# Barriers.


@lowers("OpMemoryBarrier")
def memory_barrier(code: Builder, instruction: Instruction) -> None:
    code.emit(atomics.fence(code, Order.FENCES, *instruction.operands))


@lowers("OpControlBarrier")
def control_barrier(code: Builder, instruction: Instruction) -> None:
    execution, scope, semantics = instruction.operands
    if atomics.names_global_memory(code, semantics):
        code.emit(atomics.fence(code, Order.FENCES, scope, semantics))
    if _scope(code, execution) == "Workgroup":
        code.role = Role.CONVERGENT
        code.block_barrier()
    elif _scope(code, execution) != "Invocation":  # a subgroup runs in step, so this only tells the checks
        code.emit(subgroups.BARRIER, **_Group(code, instruction).members)


# Votes.


@lowers("OpGroupNonUniformElect")
def elect(code: Builder, instruction: Instruction) -> list[Scalar]:
    group = _Group(code, instruction)
    return [code.compute(arithmetic.equal, group.lane, group.first(), result=PRED)]


@lowers("OpGroupNonUniformAll", "OpSubgroupAllKHR", "OpGroupAll")
def vote_all(code: Builder, instruction: Instruction) -> list[Scalar]:
    group = _Group(code, instruction)
    return [group.nobody(code.apply(bits.INVERT, PRED, code.scalar(group.operands[0]).view(PRED)))]


@lowers("OpGroupNonUniformAny", "OpSubgroupAnyKHR", "OpGroupAny")
def vote_any(code: Builder, instruction: Instruction) -> list[Scalar]:
    group = _Group(code, instruction)
    return [code.apply(bits.INVERT, PRED, group.nobody(code.scalar(group.operands[0]).view(PRED)))]


def _differs(a: Value, b: Value, ftz: bool) -> Value:
    """Floats are compared as numbers, so the zeros are equal, and a NaN differs from itself."""
    if not a.format.is_float:
        return a != b
    return compare_floats("neu", flush(a, ftz), flush(b, ftz))


@lowers("OpGroupNonUniformAllEqual", "OpSubgroupAllEqualKHR")
def all_equal(code: Builder, instruction: Instruction) -> list[Scalar]:
    group = _Group(code, instruction)
    pairs = zip(code.scalars(group.operands[0]), group.shuffled(group.first()), strict=True)
    differences = [code.compute(_differs, own, first, result=PRED) for own, first in pairs]
    return [group.nobody(functools.reduce(functools.partial(code.apply, bits.COMBINE["or"], PRED), differences))]


# Ballots.


@lowers("OpGroupNonUniformBallot", "OpSubgroupBallotKHR")
def ballot(code: Builder, instruction: Instruction) -> list[Scalar]:
    group, words = _Group(code, instruction), [code.fresh(U32), code.fresh(U32)]
    code.emit(bits.MOVE, words, a=group.apply(subgroups.BALLOT, U64, code.scalar(group.operands[0]).view(PRED)))
    return [*words, Scalar.of(0), Scalar.of(0)]


_PAST_THE_END = Undefined(
    "names a bit outside the subgroup", lambda run: np.greater_equal(run.values("b"), run.values("c"))
)
_EMPTY = Effects(undefined=Undefined("searches a ballot without any bit", lambda run: np.equal(run.values("a"), 0)))


@meaning(Effects(undefined=_PAST_THE_END))
def _bit(a: Value, b: Value, c: Value) -> Value:
    return (b < c) & (bits.shift_right(a, b) & 1 != 0)


@lowers("OpGroupNonUniformInverseBallot", "OpGroupNonUniformBallotBitExtract")
def bit_of_ballot(code: Builder, instruction: Instruction) -> list[Scalar]:
    group = _Group(code, instruction)
    index = group.lane if instruction.name.endswith("InverseBallot") else group.integer(1)
    return [code.compute(_bit, group.ballot(0), index, Scalar.of(group.size), result=PRED)]


def _count(a: Value, b: Value, span: Span) -> Value:
    below = (1 << b.to(U64)) - 1
    counted = {Span.CLUSTER: a, Span.INCLUSIVE: a & (below << 1 | 1), Span.EXCLUSIVE: a & below}[span]
    return count_ones(counted).to(U32)


@lowers("OpGroupNonUniformBallotBitCount")
def count_of_ballot(code: Builder, instruction: Instruction) -> list[Scalar]:
    group = _Group(code, instruction)
    operation = operation_of(_count, span=_SPANS[grammar.name_of("GroupOperation", group.operands[0])])
    return [code.resized(code.apply(operation, U32, group.ballot(1), group.lane), code.type(instruction.type).format)]


@meaning(_EMPTY)
def _lowest_bit(a: Value) -> Value:
    return find_lsb(a, U32)


@meaning(_EMPTY)
def _highest_bit(a: Value) -> Value:
    return find_msb(a, U32)


@lowers("OpGroupNonUniformBallotFindLSB", "OpGroupNonUniformBallotFindMSB")
def find_in_ballot(code: Builder, instruction: Instruction) -> list[Scalar]:
    find = _lowest_bit if instruction.name.endswith("LSB") else _highest_bit
    found = code.compute(find, _Group(code, instruction).ballot(0), result=U32)
    return [code.resized(found, code.type(instruction.type).format)]


# Shuffles. Each is a function from an invocation `a` and the operand `b` to the invocation that it reads.


def _shuffles(name: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    def declare(source_of: Callable[..., Value]) -> Callable[..., Value]:
        @lowers(f"OpGroupNonUniform{name}")
        def rule(code: Builder, instruction: Instruction) -> list[Scalar]:
            group = _Group(code, instruction)
            operation = operation_of(source_of, size=group.size, cluster=group.cluster(2))
            return group.shuffled(code.apply(operation, U32, group.lane, group.integer(1)))

        return source_of

    return declare


@_shuffles("ShuffleXor")
def _flipped(a: Value, b: Value) -> Value:
    return a ^ b


@_shuffles("ShuffleUp")
def _below(a: Value, b: Value, size: int) -> Value:
    return a - minimum(b, size)


@_shuffles("ShuffleDown")
def _above(a: Value, b: Value, size: int) -> Value:
    return a + minimum(b, size)


@_shuffles("RotateKHR")
def _rotated(a: Value, b: Value, cluster: int) -> Value:
    return a & -cluster | (a + b) & cluster - 1


@_shuffles("QuadBroadcast")
def _in_quad(a: Value, b: Value, size: int) -> Value:
    return (a & -4 | b & 3) + where(b < 4, 0, a.like(size))


@_shuffles("QuadSwap")
def _across_quad(a: Value, b: Value) -> Value:
    """Horizontally, vertically or diagonally."""
    return a ^ b + 1


@lowers("OpGroupNonUniformShuffle", "OpGroupNonUniformBroadcast", "OpSubgroupReadInvocationKHR", "OpGroupBroadcast")
def shuffle(code: Builder, instruction: Instruction) -> list[Scalar]:
    group = _Group(code, instruction)
    return group.shuffled(group.integer(1))


@lowers("OpGroupNonUniformBroadcastFirst", "OpSubgroupFirstInvocationKHR")
def broadcast_first(code: Builder, instruction: Instruction) -> list[Scalar]:
    group = _Group(code, instruction)
    return group.shuffled(group.first())


# Reductions and scans.


class _Monoid(NamedTuple):
    combine: Callable[..., Value]  # for floats it also takes a FloatMode's fields
    identity: Callable[[Format], int]  # its bits
    view: Callable[[Scalar], Scalar] = lambda each: each


def _extreme(greatest: bool) -> Callable[..., Value]:
    return lambda a, b, rounding, ftz: extreme(flush(a, ftz), flush(b, ftz), greatest=greatest)


_signed, _unsigned = operator.attrgetter("signed"), operator.attrgetter("unsigned")
_MONOIDS = {
    "IAdd": _Monoid(operator.add, lambda _: 0, _unsigned),
    "IMul": _Monoid(operator.mul, lambda _: 1, _unsigned),
    "SMin": _Monoid(minimum, lambda element: element.highest, _signed),
    "UMin": _Monoid(minimum, lambda element: element.highest, _unsigned),
    "SMax": _Monoid(maximum, lambda element: element.lowest, _signed),
    "UMax": _Monoid(maximum, lambda element: element.lowest, _unsigned),
    "FAdd": _Monoid(add, lambda _: 0),
    "FMul": _Monoid(multiply, lambda element: element.one),
    "FMin": _Monoid(_extreme(greatest=False), lambda element: element.infinity),
    "FMax": _Monoid(_extreme(greatest=True), lambda element: element.infinity | element.sign_bit),
    "BitwiseAnd": _Monoid(operator.and_, lambda _: -1, _unsigned),
    "BitwiseOr": _Monoid(operator.or_, lambda _: 0, _unsigned),
    "BitwiseXor": _Monoid(operator.xor, lambda _: 0, _unsigned),
    "LogicalAnd": _Monoid(operator.and_, lambda _: 1),
    "LogicalOr": _Monoid(operator.or_, lambda _: 0),
    "LogicalXor": _Monoid(operator.xor, lambda _: 0),
}


@functools.cache
def _combining(name: str, element: Format, mode: FloatMode, span: Span, cluster: int, size: int) -> Operation:
    combine, identity, _ = _MONOIDS[name]
    require(element.is_float == name.startswith("F"), f"it cannot combine values of type {element}")
    options = (mode.rounding, mode.ftz) if element.is_float else ()
    rounds = combine in (add, multiply)
    return subgroups.combining(
        lambda a, b: combine(a, b, *options), identity(element), span, cluster, size, rounds=rounds
    )


def _combined(code: Builder, group: _Group, name: str, operand: int, span: Span, cluster: int) -> list[Scalar]:
    return [
        group.apply(
            _combining(name, each.format, code.float_mode(each.format), span, cluster, group.size), each.format, each
        )
        for each in map(_MONOIDS[name].view, code.scalars(operand))
    ]


def _combine(name: str, code: Builder, instruction: Instruction) -> list[Scalar]:
    group = _Group(code, instruction)
    operation = grammar.name_of("GroupOperation", group.operands[0])
    require(span := _SPANS.get(operation.removeprefix("Clustered")), f"rrlab does not implement {operation}")
    assert span
    return _combined(code, group, name, group.operands[1], span, group.cluster(2))


for _name in _MONOIDS:
    # The last two are those of SPV_AMD_shader_ballot, which has only sums and extremes.
    _opcodes = [f"OpGroupNonUniform{_name}"]
    if _name.endswith(("Add", "Min", "Max")):
        _opcodes += [f"OpGroup{_name}", f"OpGroup{_name}NonUniformAMD"]
    lowers(*_opcodes)(functools.partial(_combine, _name))


@lowers("OpGroupNonUniformQuadAllKHR", "OpGroupNonUniformQuadAnyKHR")
def vote_in_quad(code: Builder, instruction: Instruction) -> list[Scalar]:
    name = "LogicalAnd" if instruction.name.endswith("AllKHR") else "LogicalOr"
    return _combined(code, _Group(code, instruction), name, instruction.operands[0], Span.CLUSTER, 4)
