"""Moves between registers whose numbers are offset by M0, which is how compilers index arrays in registers.

M0 is the same in all lanes, so the wave branches to a plain move of the register that it names.
"""

from collections.abc import Callable, Iterator, Sequence

from rrlab.languages.rdna.builder import WaveBuilder
from rrlab.languages.rdna.declare import lowers
from rrlab.languages.rdna.instructions.bits import extract
from rrlab.machine.building import Scalar, operation_of
from rrlab.machine.program import require
from rrlab.machine.registers import Label
from rrlab.machine.state import Kind
from rrlab.numerics.formats import U32, U64
from rrlab.numerics.lanes import Value, minimum

_SCALAR_REGISTERS = 106


@lowers("s_movrels_b{32,64}", "v_movrels_b32")
def move_from_indexed(code: WaveBuilder) -> None:
    code.write_words(0, _read(code, 1, code.register("m0")))


@lowers("s_movreld_b32", "v_movreld_b32")
def move_to_indexed(code: WaveBuilder) -> None:
    _write(code, 0, code.register("m0"), [code.read(1)])


@lowers("s_movreld_b64")
def move_pair_to_indexed(code: WaveBuilder) -> None:
    _write(code, 0, code.register("m0"), code.parted(code.read(1, U64)))


@lowers("v_movrelsd_b32")
def move_between_indexed(code: WaveBuilder) -> None:
    _write(code, 0, code.register("m0"), _read(code, 1, code.register("m0")))


@lowers("{s,v}_{how=mov}relsd_2_b32", "v_{how=swap}rel_b32")
def move_with_two_offsets(code: WaveBuilder, how: str) -> None:
    source, target = (_in_all_lanes(code, extract, code.register("m0"), low, 10) for low in (0, 16))
    moved = _read(code, 1, source)
    if how == "swap":
        _write(code, 1, source, _read(code, 0, target))
    _write(code, 0, target, moved)


def _read(code: WaveBuilder, position: int, offset: Scalar) -> list[Scalar]:
    """A source that is out of range stands for the first register."""
    require(not code.statement.has_dpp, "DPP is not implemented for an indexed source")
    words = [code.fresh(U32) for _ in code.operands[position].registers]
    for registers in _cases(code, position, offset, otherwise=0):
        for word, register in zip(words, registers, strict=True):
            code.move(word, register)
    return words


def _write(code: WaveBuilder, position: int, offset: Scalar, words: Sequence[Scalar]) -> None:
    """A target that is out of range is not written."""
    for registers in _cases(code, position, offset, otherwise=None):
        for register, word in zip(registers, words, strict=True):
            code.move(register, word)


def _in_all_lanes(code: WaveBuilder, function: Callable[..., Value], word: Scalar, *constants: int) -> Scalar:
    """Whatever EXEC is, since the idle lanes branch too."""
    guard, code.guard = code.guard, None
    result = code.apply(operation_of(function), U32, word, *map(Scalar.of, constants))
    code.guard = guard
    return result


def _bounded_sum(a: Value, b: Value, c: Value) -> Value:
    return minimum(a + b, c)


def _cases(code: WaveBuilder, position: int, offset: Scalar, otherwise: int | None) -> Iterator[list[Scalar]]:
    """The registers that an operand may stand for. The steps that are added for each run only if it does."""
    operand = code.operands[position]
    file, first = (operand.registers[0][0], operand.registers[0][1:]) if operand.registers else ("", "")
    require(file in ("s", "v") and first.isdigit(), f"{operand.text} cannot be indexed")
    size = len(operand.registers)
    count = (code.reach.vector_registers if operand.is_vector else _SCALAR_REGISTERS) - size + 1
    index = _in_all_lanes(code, _bounded_sum, offset, int(first), count)
    labels, end = [Label("case") for _ in range(count)], Label("end")
    code.control(Kind.SWITCH, index.item, count + 1, *labels, end if otherwise is None else labels[otherwise])
    for number, label in enumerate(labels):
        code.place(label)
        yield [code.register(f"{file}{number + word}") for word in range(size)]
        code.control(Kind.BRANCH, target=end)
    code.place(end)
