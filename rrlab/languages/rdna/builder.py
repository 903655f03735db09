"""The Builder that rules add steps to: it reads and writes operands, with their halves, constants and modifiers.

A wave is a warp whose 32 lanes never part. EXEC is the guard of each vector instruction, and SCC is a predicate. A
scalar register is an ordinary one with the same bits in all lanes, so scalar and vector instructions share meanings.

An instruction reads all its operands before it writes any. So `write` only notes a value, and `finish` puts it in
place, mostly by having the step that makes it write there.
"""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rrlab.languages.rdna import modifiers
from rrlab.languages.rdna.flow import Reach
from rrlab.languages.rdna.mode import FloatModes
from rrlab.languages.rdna.packing import AS_FLAGS, AS_WORD, HIGH_HALF, pair_of
from rrlab.languages.rdna.syntax import RdnaInstruction, RdnaOperand, RdnaStatement
from rrlab.machine.building import Scalar, StepWriter
from rrlab.machine.operations.bits import MOVE
from rrlab.machine.program import Step, require
from rrlab.machine.registers import Label, Register, Type
from rrlab.machine.state import WINDOW_SIZE, WINDOWS
from rrlab.numerics.formats import BF16, F16, F32, F64, PRED, U16, U32, U64, Format, dtype_of

_APERTURES = {
    "src_shared_base": WINDOWS["shared"],
    "src_shared_limit": WINDOWS["shared"] + WINDOW_SIZE - 1,
    "src_private_base": WINDOWS["local"],
    "src_private_limit": WINDOWS["local"] + WINDOW_SIZE - 1,
}
_FACTORS = {("mul", "2"): 2.0, ("mul", "4"): 4.0, ("div", "2"): 0.5}
_FILLS_PAIRS = re.compile(r"v_pk_fmac_f16|v_dot2(?!_f32_f16)\w+")
_INVERSE_TURN_F64 = 0x3FC45F306DC9C882  # the inline constant, which is one below the nearest to 1 / (2 pi)


class _Write(NamedTuple):
    register: str
    value: Scalar
    half: int
    guard: Register | None


class WaveBuilder(StepWriter):
    """Operands are named by their positions in the statement that is being lowered."""

    instruction: RdnaInstruction
    statement: RdnaStatement
    modes: FloatModes
    guard: Register | None

    def __init__(self, generation: int, reach: Reach) -> None:
        super().__init__()
        self.generation, self.reach = generation, reach
        self.labels: dict[int, Label] = defaultdict(lambda: Label("target"))  # by address
        self.exec, self.scc = (Scalar(Register(name, "pred", is_visible=True), PRED) for name in ("exec", "scc"))
        self.exchanged: dict[int, Callable[[Scalar], Scalar]] = {}  # by position: how DPP fetches a word
        self._registers: dict[str, Scalar] = {}
        self._flags: dict[str, Scalar] = {}  # for each scalar register, a predicate that can hold its bits
        self._fresh_flags: set[str] = set()  # those that do, in the lanes of EXEC
        self._halved: set[str] = set()  # the registers of which some instruction writes one half
        self._pool: dict[int, list[Register]] = defaultdict(list)  # of temporaries, by width
        self._taken: dict[int, int] = defaultdict(int)
        self._writes: list[_Write] = []
        self._unheeded: set[str] = set()
        self._first_step = 0

    # Statements.

    def begin(self, statement: RdnaStatement) -> None:
        self.statement, self.exchanged = statement, {}
        self._unheeded = set(statement.modifiers)
        is_scalar = statement.mnemonic.startswith(("s_", "v_s_"))
        assert isinstance(self.exec.item, Register)
        self.guard = None if is_scalar else self.exec.item

    def end(self) -> None:
        verb = "is" if len(self._unheeded) == 1 else "are"
        require(not self._unheeded, f"{' and '.join(sorted(self._unheeded))} {verb} not implemented for it")

    def finish(self) -> None:
        """Of an instruction."""
        while self._writes:
            self._put(self._writes.pop(0))
        self._taken.clear()
        self._first_step = len(self.items)

    def place(self, label: Label) -> None:
        self.add(label)
        self._fresh_flags.clear()
        self._first_step = len(self.items)

    def fresh(self, element: Format, *, packed: int = 1) -> Scalar:
        """It lasts to the end of the instruction. Guarded registers cannot share slots, so all use the same few."""
        width = element.bits * packed
        pool, number = self._pool[width], self._taken[width]
        if number == len(pool):
            pool.append(Register(f"temporary {number}", "pred" if element is PRED else f"b{width}"))
        self._taken[width] += 1
        return Scalar(pool[number], element, packed)

    # Modifiers. One that no rule has asked for is refused.

    def option(self, name: str) -> str | None:
        self._unheeded.discard(name)
        return self.statement.modifiers.get(name)

    def flag(self, name: str) -> bool:
        return self.option(name) is not None

    def number(self, name: str, default: int = 0) -> int:
        return default if (text := self.option(name)) is None else int(text, 0)

    def numbers(self, name: str) -> list[int]:
        """Of a modifier such as op_sel:[0,1,0]; none if it is absent."""
        return [int(each, 0) for each in text.strip("[]").split(",")] if (text := self.option(name)) else []

    def chosen(self, name: str, position: int, default: int = 0) -> int:
        """What a modifier such as op_sel has for an operand. It lists the sources first, and the result last."""
        numbers = self.numbers(name)
        return numbers[position - self.first_source] if numbers else default

    # Reading.

    @property
    def operands(self) -> Sequence[RdnaOperand]:
        return self.statement.operands

    def require_operands(self, count: int) -> None:
        require(len(self.operands) == count, f"it takes {count} operands, not {len(self.operands)}")

    @property
    def first_source(self) -> int:
        return 0 if self.statement.mnemonic.startswith("v_cmpx") else 1

    def register(self, name: str) -> Scalar:
        """The word in it."""
        if name == "exec_lo":
            return self.apply(AS_WORD, U32, self.exec)
        if name == "src_scc":
            return self.select(self.scc, Scalar.of(1), Scalar.of(0))
        if name not in self._registers:
            self._registers[name] = Scalar(Register(name, "b32", is_visible=True), U32)
        return self._registers[name]

    def used_register(self, name: str) -> Register | None:
        item = self._registers[name].item if name in self._registers else None
        return item if isinstance(item, Register) else None

    def partly_written(self) -> list[Register]:
        """Those that correct code reads before it has written all their bits, and that so count as written.

        A scalar register's lane mask is merged under EXEC, and 16 bits are worked on with the other half beside them.
        """
        names = (name for name in self._registers if not re.fullmatch(r"v\d+", name) or name in self._halved)
        return [register for name in names if (register := self.used_register(name))]

    def words(self, position: int) -> list[Scalar]:
        """Those of an operand's registers, whatever its modifiers."""
        operand = self.operands[position]
        require(operand.registers, f"{operand.text} is no register")
        return [self._fetched(position, register) for register in operand.registers]

    def read(self, position: int, kind: Format | Type = U32) -> Scalar:
        """An operand with its modifiers applied. As PRED, each lane gets its own bit of a mask."""
        element, packed = (kind, 1) if isinstance(kind, Format) else kind
        operand = self.operands[position]
        if element is PRED:
            return self.flags_of(operand.registers[0]) if operand.registers else self._as_flags(self.read(position))
        if element.bits == 64:
            value = self._wide(position, element)
        elif element.bits * packed == 16:
            register, half = self._half_at(position)
            word = self._fetched(position, register) if register else self.word(position, element)
            value = self.half(word, half, element)
        elif element.bits == 16:
            value = self.pair(position, element).view(element, packed)
        else:
            value = self.word(position, element).view(element, packed)
        if element.bits != 16 or packed == 1:
            return self.with_signs(value, (operand.is_absolute,), (operand.is_negated,))
        halves = self.chosen("op_sel", position), self.chosen("op_sel_hi", position, default=1)
        if halves != (0, 1):
            value = self.apply(pair_of(*halves), value.type, value.view(U32), value.view(U32))
        negated = tuple(bool(self.chosen(name, position)) for name in ("neg_lo", "neg_hi"))
        return self.with_signs(value, (False, False), negated)

    def word(self, position: int, element: Format = U32) -> Scalar:
        """An operand's 32 bits without modifiers. The element decides what an inline float such as 0.5 means."""
        operand = self.operands[position]
        if operand.registers:
            return self._fetched(position, operand.registers[0])
        if isinstance(operand.number, float):
            return Scalar.of(_float_bits(operand.number, element if element in (F16, BF16) else F32))
        return Scalar.of(self._integer(operand))

    def pair(self, position: int, element: Format) -> Scalar:
        """Like `word`, for two elements of 16 bits. In a few instructions, an inline constant is both of them."""
        word, is_literal = self.word(position, element), self.operands[position].is_literal
        if word.number is None or is_literal or not _FILLS_PAIRS.fullmatch(self.statement.mnemonic):
            return word
        return Scalar.of(0x10001 * (word.number & 0xFFFF))

    def half(self, word: Scalar, half: int, element: Format) -> Scalar:
        if word.number is not None:
            return Scalar.of(word.number >> 16 * half, element)
        return self.apply(HIGH_HALF, element, word) if half else word.low(element)

    def joined(self, words: Sequence[Scalar], element: Format = U64) -> Scalar:
        require(len(words) == 2, "it takes a pair of registers")
        return self.apply(MOVE, element, a=list(words))

    def parted(self, value: Scalar) -> list[Scalar]:
        """The two words of 64 bits."""
        words = [self.fresh(U32), self.fresh(U32)]
        self.emit(MOVE, words, a=value)
        return words

    def flags_of(self, register: str) -> Scalar:
        """A lane mask as a predicate."""
        if register == "exec_lo":
            return self.exec
        return self._flags[register] if register in self._fresh_flags else self._as_flags(self.register(register))

    def with_signs(self, value: Scalar, absolute: tuple[bool, ...], negated: tuple[bool, ...]) -> Scalar:
        """With a flag of each kind for each element. An integer's top bit is taken for a float's sign."""
        if not any(absolute + negated):
            return value
        element = value.format if value.format.is_float else {16: F16, 32: F32, 64: F64}[value.format.bits]
        as_float = value.view(element, value.packed)
        return self.apply(modifiers.with_signs(absolute, negated), as_float.type, as_float).view(*value.type)

    def _fetched(self, position: int, register: str) -> Scalar:
        word = self.register(register)
        return self.exchanged[position](word) if position in self.exchanged else word

    def _as_flags(self, word: Scalar) -> Scalar:
        return self.apply(AS_FLAGS, PRED, word)

    def _integer(self, operand: RdnaOperand) -> int:
        if isinstance(operand.number, int):
            return operand.number
        require(operand.text == "null" or operand.text in _APERTURES, f"the operand {operand.text} is not implemented")
        return _APERTURES.get(operand.text, 0)

    def _wide(self, position: int, element: Format) -> Scalar:
        """A literal is the high word of a float, and is extended as an integer's sign says."""
        operand = self.operands[position]
        if operand.registers:
            return self.joined(self.words(position), element)
        if isinstance(number := operand.number, float):
            is_turn = math.isclose(number, 1 / math.tau, rel_tol=1e-6)
            return Scalar.of(_INVERSE_TURN_F64 if is_turn else _float_bits(number, F64), element)
        bits = self._integer(operand)
        if operand.is_literal and bits < 1 << 32:
            bits = bits << 32 if element.is_float else bits - (bits >> 31 << 32) if element.is_signed else bits
        return Scalar.of(bits, element)

    def _half_at(self, position: int) -> tuple[str, int]:
        """The register of a 16-bit operand, and which half. LLVM before 20 writes v1.h as v129 in short encodings."""
        operand = self.operands[position]
        register = operand.registers[0] if operand.registers else ""
        selected = self.chosen("op_sel", position)
        if (op_sel := self.instruction.op_sel) is not None:
            return register, op_sel >> (3 if position < self.first_source else position - self.first_source) & 1
        if operand.half is not None:
            return register, operand.half
        if self.statement.is_short and operand.is_vector and int(register[1:]) >= 128:
            return f"v{int(register[1:]) - 128}", 1
        return register, selected

    # Writing.

    def modified(self, value: Scalar) -> Scalar:
        """A float result after its output modifiers. RDNA 3 scales only what it flushes, and not in IEEE mode."""
        for name in ("mul", "div"):
            if (text := self.option(name)) and value.packed == 1:
                mode = self.modes.of(value.format)
                if self.generation >= 12 or (mode.ftz and not mode.is_ieee):
                    value = self.apply(modifiers.scaling(_FACTORS[name, text], mode), value.type, value)
        return self.apply(modifiers.clamping(self.modes.clamps_nan), value.type, value) if self.flag("clamp") else value

    def write(self, position: int, value: Scalar) -> None:
        """16 bits leave the other half of a vector register as it is. A predicate becomes a lane mask."""
        operand, bits = self.operands[position], value.type.bits
        if operand.text == "null":
            return
        if bits == 64:
            self.write_words(position, self.parted(value))
        elif bits == 16 and operand.is_vector:
            register, half = self._half_at(position)
            self.assign(register, value, half)
        else:
            self.write_words(position, [self.resized(value.view(U16), U32) if bits == 16 else value])

    def write_words(self, position: int, words: Sequence[Scalar]) -> None:
        operand = self.operands[position]
        if operand.text != "null":
            require(len(operand.registers) == len(words), f"{operand.text} cannot take its result")
            for register, word in zip(operand.registers, words, strict=True):
                self.assign(register, word)

    def assign(self, register: str, value: Scalar, half: int = 0) -> None:
        """Like `write`, for a register that may be no operand, such as "scc" or "exec_lo"."""
        if isinstance(value.item, Register) and value.item.is_visible:
            value = self.copy(value)
        self._writes.append(_Write(register, value, half, self.guard))

    def _put(self, write: _Write) -> None:
        name, value, half, guard = write
        self.guard = guard
        self._fresh_flags.discard(name)
        if name == "scc":
            self._move(self.scc, value)
        elif name == "exec_lo":
            self._fresh_flags.clear()
            if value.format is not PRED:
                self.emit(AS_FLAGS, [self.exec], a=value.view(U32))
            elif guard is self.exec.item:
                self._move(self.exec, value)
            else:  # the lanes that DPP has turned off are cleared too
                self.guard = None
                self.move(self.exec, self.select(Scalar(guard, PRED), value, Scalar.of(0, PRED)) if guard else value)
        elif value.format is PRED:
            self._put_mask(name, value)
        elif value.type.bits == 16:
            self._halved.add(name)
            word, new = self.register(name), value.view(U16)
            self.emit(pair_of(0, 1 - half), [word], a=word if half else new, b=new if half else word)
        else:
            self._move(self.register(name), value)

    def _put_mask(self, name: str, value: Scalar) -> None:
        """It is kept as a predicate too, which spares the next instruction a step and explanations a detour."""
        flags = self._flags.setdefault(name, Scalar(Register(name, "pred"), PRED))
        self._move(flags, value)
        guard, self.guard = self.guard, None
        self.emit(AS_WORD, [self.register(name)], a=flags, **({"b": Scalar(guard, PRED)} if guard else {}))
        if guard in (None, self.exec.item):
            self._fresh_flags.add(name)

    def _move(self, target: Scalar, value: Scalar) -> None:
        """Without a step, if the one that made the value can write the target and no later one minds."""
        steps: list[Step] = []
        is_temporary = value.item in self._pool[value.item.width]
        for step in reversed(self.items[self._first_step :] if is_temporary else ()):
            assert isinstance(step, Step)
            if value.item in step.results and step.guard is self.guard and target.item not in step.results:
                assert isinstance(target.item, Register)
                step.results = [target.item if each is value.item else each for each in step.results]
                for later in steps:
                    later.sources = [target.item if each is value.item else each for each in later.sources]
                self._rename_pending(value, target)
                return
            if target.item in (*step.sources, *step.results, step.guard) or value.item is step.guard:
                break
            steps.append(step)
        self.move(target, value)

    def _rename_pending(self, old: Scalar, new: Scalar) -> None:
        for position, each in enumerate(self._writes):
            if each.value.item is old.item:
                self._writes[position] = each._replace(value=each.value._replace(item=new.item))


@functools.cache
def _float_bits(number: float, element: Format) -> int:
    return int(np.array(number, dtype_of(element)).view(f"u{element.size}"))
