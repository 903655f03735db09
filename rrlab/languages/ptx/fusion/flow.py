"""Which statement wrote the value that another one reads, and which values NVIDIA's assembler works out by itself."""

import functools
import itertools
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from rrlab.languages.ptx.decode import readings
from rrlab.languages.ptx.link import literal_bits
from rrlab.languages.ptx.syntax import (
    Address,
    Arguments,
    Computed,
    Float,
    Function,
    Operand,
    Statement,
    TwoResults,
    Vector,
)
from rrlab.machine.program import Refusal
from rrlab.machine.registers import TYPES, Not, Register

# A register as the statement at some position leaves it, or with ~n as block n receives it.
Version: TypeAlias = tuple[int, Register]
Instruction: TypeAlias = tuple[str, tuple[Operand, ...]]

_JUMPS = ("bra", "brx", "ret", "exit", "trap")
_MERGES_SEARCHED = 64  # for one version, which keeps the work linear
# It leaves fma, directed rounding, IEEE division and roots, tanh and 16-bit arithmetic to the card.
_FOLDED = re.compile(
    r"(mov|cvt|selp|and|or|xor|not|shl|shr|prmt)\..*"
    r"|(add|sub|mul|mad|neg|abs|min|max|div|rem|setp)(\.\w+)*\.[sub](16|32|64)"
    r"|(add|sub|mul|neg|abs|min|max)(\.rn)?(\.ftz)?(\.sat)?\.f(32|64)"
    r"|(ex2|lg2|rcp|rsqrt|sqrt|sin|cos|div)\.(approx|full)(\.ftz)?\.f32"
)


class Flow:
    """The statements that can be reached, block by block. A position is an index into `statements`."""

    def __init__(self, function: Function) -> None:
        self.kernel_parameters = set(function.parameters if function.is_entry else ())
        written = [*function.statements, Statement("ret", (), function.line)]
        blocks, self._predecessors = _blocks(written)
        self.indices = [index for block in blocks for index in block]  # in the function
        self.statements = [written[index] for index in self.indices]
        self.blocks = [number for number, block in enumerate(blocks) for _ in block]
        self._starts = [0, *itertools.accumulate(map(len, blocks))]
        # For each block, the last one that jumps to it or to one before it. Only one that is so spanned is in a loop.
        self._spans = list(itertools.accumulate((max(each, default=-1) for each in self._predecessors), max))
        self._returned = [each for each in function.returns if isinstance(each, Register)]
        # Parameters in registers are written by the caller, which is how block 0 receives them.
        self._passed = {(~0, each) for each in function.parameters if isinstance(each, Register)}
        self._writers: dict[Register, list[int]] = {register: [start] for start, register in self._passed}
        for position, statement in enumerate(self.statements):
            for register in results_of(statement):
                self._writers.setdefault(register, []).append(position)

    def version(self, register: Register, position: int) -> Version:
        """What the statement at that position finds in the register."""
        writers = self._writers.get(register, ())
        if len(writers) == 1 and writers[0] < position:
            return writers[0], register
        return self._latest(register, self.blocks[position], position)

    def merged(self, version: Version) -> list[Version]:
        """The versions that the predecessors of a block hand to it."""
        if len(writers := self._writers.get(version[1], ())) <= 1:
            return [(writer, version[1]) for writer in writers]
        return self._handed(version)

    def origins(self, version: Version) -> list[Version]:
        """The written versions that may reach this one; or itself, if they are too far to look for."""
        if (found := _behind(version, self.merged)) is None:
            return [version]
        return [each for each in found if each[0] >= 0 or each in self._passed]

    def may_be_stale(self, version: Version, position: int) -> bool:
        """Whether the only written version that reaches a statement may be that of an earlier iteration of a loop.

        That takes a way to the statement on which nothing writes the register.
        """
        writer, register = version
        if self._spans[self.blocks[writer]] < self.blocks[writer]:
            return False
        found = _behind(self._latest(register, self.blocks[position], position), self._handed)
        return found is None or (~0, register) in found

    def reads(self, position: int) -> list[Register]:
        """A guarded statement also reads its results, since it may leave them as they are."""
        opcode, operands, _, guard, _ = statement = self.statements[position]
        if opcode.startswith("ret"):
            return _registers((*self._returned, guard))
        if guard is not None:
            return _registers((*operands, guard))
        return _registers(operands[1:] if _first_operand(statement.opcode) == (False, True) else operands)

    def _handed(self, version: Version) -> list[Version]:
        block, register = ~version[0], version[1]
        return [self._latest(register, each, self._starts[each + 1]) for each in self._predecessors[block]]

    def _latest(self, register: Register, block: int, before: int) -> Version:
        writers = self._writers.get(register, ())
        count = bisect_left(writers, before)
        return writers[count - 1] if count and writers[count - 1] >= self._starts[block] else ~block, register


def _behind(version: Version, merged: Callable[[Version], list[Version]]) -> list[Version] | None:
    """The version and all that are merged into it, or None if they are too many."""
    seen, found = {version}, [version]
    for each in found:
        if len(found) > _MERGES_SEARCHED:
            return None
        if each[0] < 0:
            found += (fresh := [other for other in dict.fromkeys(merged(each)) if other not in seen])
            seen.update(fresh)
    return found


def results_of(statement: Statement) -> list[Register]:
    if not statement.operands:
        return []
    first = statement.operands[0]
    return _registers((first,)) if _first_operand(statement.opcode)[1] or type(first) is Arguments else []


@functools.lru_cache(maxsize=4096)
def _first_operand(opcode: str) -> tuple[bool, bool]:
    """Whether it is read, and whether it is written."""
    try:
        parameters = readings(opcode)[0].definition.parameters
    except Refusal:
        parameters = ()
    return (parameters[0].is_read, parameters[0].is_written) if parameters else (True, False)


def _registers(operands: Iterable[Operand]) -> list[Register]:
    found = []
    for operand in operands:
        if type(operand) is Register:
            found.append(operand)
        elif type(operand) is Vector or type(operand) is Arguments:
            found += _registers(operand.items)
        elif type(operand) is Address:
            found += _registers((operand.base, *operand.rest))
        elif type(operand) is TwoResults or type(operand) is Not:
            found += _registers(operand)
        elif type(operand) is Computed:
            found += _registers((operand.operand, operand.argument))
    return found


def _blocks(statements: list[Statement]) -> tuple[list[list[int]], list[list[int]]]:
    """The statements and the predecessors of each block. A jump that is the only way to its target ends no block."""
    jumps = {
        index: set(_targets(each, index)) for index, each in enumerate(statements) if each.opcode.startswith(_JUMPS)
    }
    bounds = sorted({0, *(index + 1 for index in jumps), *itertools.chain.from_iterable(jumps.values())})
    ends = dict(itertools.pairwise(bounds))
    successors = {start: jumps.get(end - 1, {end}) for start, end in ends.items()}

    predecessors: dict[int, list[int]] = {0: []}
    pending = [0]
    for start in pending:
        for successor in successors[start]:
            if successor not in predecessors:
                pending.append(successor)
            predecessors.setdefault(successor, []).append(start)
    sequels = {
        only[0]: start for start, only in predecessors.items() if start and len(only) == len(successors[only[0]]) == 1
    }

    heads = sorted(predecessors.keys() - sequels.values())
    blocks: list[list[int]] = [[] for _ in heads]
    numbers = {}
    for number, head in enumerate(heads):
        piece: int | None = head
        while piece is not None:
            blocks[number] += range(piece, ends[piece])
            numbers[piece], piece = number, sequels.get(piece)
    return blocks, [[numbers[each] for each in predecessors[head]] for head in heads]


def _targets(jump: Statement, index: int) -> Iterator[int]:
    if jump.guard is not None:
        yield index + 1
    yield from (mark.index for mark in jump.marks)


class Constants:
    """Tells which operands are constant. It knows the bits only of copied literals; the run computes the rest."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._bits: dict[int, int | None] = {}  # by the position of each statement whose results are constant
        self._registers: set[Register] = set()  # that any of those writes
        for position, statement in enumerate(flow.statements):
            if statement.guard is None and _is_folded(statement.opcode):
                for operand in statement.operands[1:]:
                    if not self.has(operand, position):
                        break
                else:
                    self._bits[position] = self._result(statement, position)
                    self._registers.update(results_of(statement))

    def has(self, operand: Operand, position: int) -> bool:
        if type(operand) is Register:
            return operand in self._registers and self._origin(operand, position) is not None
        if type(operand) is Vector:
            return all(self.has(item, position) for item in operand.items)
        return self.has(operand.predicate, position) if type(operand) is Not else isinstance(operand, int | Float)

    def bits(self, operand: Operand, position: int, type_name: str) -> int | None:
        if type(operand) is Register:
            origin = self._origin(operand, position) if operand in self._registers else None
            return None if origin is None else self._bits[origin]
        try:
            return literal_bits(operand, TYPES[type_name]) if isinstance(operand, int | Float) else None
        except Refusal:
            return None

    def _result(self, statement: Statement, position: int) -> int | None:
        mnemonic, *_, type_name = statement.opcode.split(".")
        if len(statement.operands) != 2 or type(statement.operands[0]) is not Register or type_name not in TYPES:
            return None
        bits = self.bits(statement.operands[1], position, type_name)
        if bits is not None and mnemonic == "neg" and TYPES[type_name].element.is_float:
            return bits ^ TYPES[type_name].element.sign_bit
        return bits if mnemonic == "mov" else None

    def _origin(self, register: Register, position: int) -> int | None:
        """The position of a statement that gives the register its value, if that is the same constant on every path."""
        origins = [writer for writer, _ in self._flow.origins(self._flow.version(register, position))]
        if not all(origin in self._bits for origin in origins):
            return None
        values = {self._bits[origin] for origin in origins}
        return origins[0] if len(origins) == 1 or (len(values) == 1 and None not in values) else None


@functools.lru_cache(maxsize=4096)
def _is_folded(opcode: str) -> bool:
    return bool(_FOLDED.fullmatch(opcode))
