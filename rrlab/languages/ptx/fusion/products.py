"""Find the products of a function, and follow each through copies and negations to the statements that use it."""

import functools
import re
from dataclasses import dataclass
from typing import NamedTuple

from rrlab.languages.ptx.fusion.flow import Constants, Flow, Version
from rrlab.languages.ptx.syntax import Address, Operand, Statement, Variable, Vector
from rrlab.machine.registers import Register
from rrlab.numerics.formats import FORMATS

_ARITHMETIC = re.compile(
    r"(?P<mnemonic>mul|add|sub|neg|div|rcp)(?:\.(?P<mode>rn|approx|full))?(?P<ftz>\.ftz)?(?P<sat>\.sat)?"
    r"\.(?P<type>f32|f64|b?f16(?:x2)?)"
)
_COPY = re.compile(r"mov\.[busf]\d+|cvt\.f32\.f32|cvt\.f64\.f64")
# These only compute: the assembler drops them if nothing needs the result, and turns their guards into selections.
_COMPUTING = re.compile(
    r"(abs|add|and|bfe|bfi|bfind|bmsk|brev|clz|cnot|copysign|cos|cvt|cvta|div|dp2a|dp4a|ex2|fma|lg2|lop3|mad|mad24|max"
    r"|min|mov|mul|mul24|neg|not|or|popc|prmt|rcp|rem|rsqrt|sad|selp|set|setp|shf|shl|shr|sin|slct|sqrt|sub|szext|tanh"
    r"|testp|xor)\.(?!.*\bcc\b)"
)
# The assembler writes these out as code with branches.
_BRANCHING = re.compile(r"(div|rcp|sqrt)\.r[nzmp]\.|(div|rem)\.[su]64|call|(membar|fence)\.(?!proxy|mbarrier)")


class Arithmetic(NamedTuple):
    mnemonic: str
    mode: str | None
    ftz: bool
    sat: bool
    type: str


@dataclass(eq=False, slots=True)
class Multiplication:
    position: int
    arithmetic: Arithmetic
    travels: bool  # to other basic blocks
    uses: int = 0  # meeting other versions of its register, at a guard or a label, is one too


class Multiplications:
    def __init__(self, flow: Flow, constants: Constants, has_function_unit: bool) -> None:
        self._flow, self._constants, self._has_function_unit = flow, constants, has_function_unit
        self._products: dict[int, Multiplication] = {}
        self._copies: dict[Version, tuple[Version, bool]] = {}  # the original, and whether the copy is negated
        self._holders: set[Register] = set()  # of a product, at some time
        self._packed: dict[Version, list[tuple[Version, bool]]] = {}
        self._unpacked: dict[Version, tuple[Version, int, int]] = {}  # the whole, which part, and of how many
        for position, statement in enumerate(flow.statements):
            if statement.guard is None and len(statement.operands) > 1:
                if arithmetic := arithmetic_of(statement):
                    self._note_arithmetic(position, arithmetic, *statement.operands)
                elif _is_copy(statement.opcode):
                    self._note_move(position, *statement.operands[:2])
        self.live = self._count_uses()

    def behind(self, operand: Operand, position: int) -> tuple[Multiplication | None, bool]:
        """The product that an operand holds, and whether it is negated."""
        if type(operand) is not Register:
            return None, False
        (writer, _), negated = self._original(operand, position)
        return self._products.get(writer), negated

    def _original(self, register: Register, position: int) -> tuple[Version, bool]:
        version = self._flow.version(register, position)
        if version[0] < 0 and register in self._holders and len(origins := self._flow.origins(version)) == 1:
            version = origins[0]
        if self._is_followed(version) and self._flow.may_be_stale(version, position):
            return (~self._flow.blocks[position], register), False
        return self._copies.get(version) or (version, False)

    def _is_followed(self, version: Version) -> bool:
        return (
            version[0] in self._products
            or version in self._copies
            or version in self._packed
            or version in self._unpacked
        )

    def _note_arithmetic(self, position: int, arithmetic: Arithmetic, *operands: Operand) -> None:
        result, *sources = operands
        assert type(result) is Register
        mnemonic, mode, ftz, sat, type_name = arithmetic
        is_quotient = self._has_function_unit and type_name == "f32" and mode in ("approx", "full")
        if sat or not (mnemonic in ("mul", "neg") or is_quotient):
            return
        if copied := self._copied(position, arithmetic, sources):
            source, negates = copied
            original, negated = self._original(source, position)
            product = self._products.get(original[0])
            if not ftz or (product and product.arithmetic.ftz):
                self._note_copy((position, result), original, negated != negates)
                return
        if type_name in ("f32", "f64") and all(self._constants.has(source, position) for source in sources):
            return
        if mnemonic == "div" and mode == "approx" and ftz and self._unit(sources[0], position, type_name) is not None:
            return
        if (mnemonic == "mul" and not mode) or (is_quotient and (mnemonic == "div" or not ftz)):
            if mnemonic == "mul":
                travels = any(self._needs_no_register(source, position) for source in sources)
            else:
                is_unscaled = mode == "approx" and ftz and self._needs_no_register(sources[0], position)
                travels = is_unscaled or self._constants.has(sources[-1], position)
            self._products[position] = Multiplication(position, arithmetic, travels)
            self._holders.add(result)

    def _needs_no_register(self, operand: Operand, position: int) -> bool:
        """A constant, a parameter of the kernel, or a fixed place in constant memory."""
        if self._constants.has(operand, position):
            return True
        if type(operand) is not Register:
            return False
        (writer, _), _ = self._original(operand, position)
        if writer < 0:
            return False
        load = self._flow.statements[writer]
        address = load.operands[-1]
        if not load.opcode.startswith("ld.") or type(address) is not Address or type(address.base) is not Variable:
            return False
        return address.base.space == "const" or address.base in self._flow.kernel_parameters

    def _note_copy(self, copy: Version, original: Version, negated: bool) -> None:
        self._copies[copy] = original, negated
        if original[0] in self._products:
            self._holders.add(copy[1])

    def _copied(self, position: int, arithmetic: Arithmetic, sources: list[Operand]) -> tuple[Register, bool] | None:
        """The operand that a neg, or a scaling by 1 or -1, hands on, and whether it changes the sign."""
        if arithmetic.mnemonic == "neg":
            is_free = arithmetic.type == "f32" or not (arithmetic.ftz or arithmetic.type == "bf16x2")
            return (sources[0], True) if type(sources[0]) is Register and is_free else None
        for source, factor in {"mul": (sources, sources[::-1]), "div": (sources,)}.get(arithmetic.mnemonic, ()):
            if type(source) is Register and (negates := self._unit(factor, position, arithmetic.type)) is not None:
                return source, negates
        return None

    def _unit(self, operand: Operand, position: int, type_name: str) -> bool | None:
        """False for 1, True for -1, and None for anything else."""
        if type_name not in FORMATS or (bits := self._constants.bits(operand, position, type_name)) is None:
            return None
        element = FORMATS[type_name]
        return {element.one: False, element.one | element.sign_bit: True}.get(bits)

    def _note_move(self, position: int, result: Operand, source: Operand) -> None:
        if type(result) is Register and type(source) is Register:
            self._note_copy((position, result), *self._original(source, position))
        elif type(result) is Register and type(source) is Vector:
            parts = [self._original(item, position) for item in source.items if type(item) is Register]
            if parts and len(parts) == len(source.items):
                self._note_packing((position, result), parts)
        elif type(result) is Vector and type(source) is Register:
            whole, negated = self._original(source, position)
            parts = self._packed.get(whole, [])
            for number, item in enumerate(result.items):
                if type(item) is Register and not negated:
                    if len(parts) == len(result.items):
                        self._copies[position, item] = parts[number]
                    else:
                        self._unpacked[position, item] = whole, number, len(result.items)

    def _note_packing(self, version: Version, parts: list[tuple[Version, bool]]) -> None:
        """Parts that are put back as they were make a copy."""
        origins = [None if negated else self._unpacked.get(part) for part, negated in parts]
        if origins[0] and origins == [(origins[0][0], number, len(parts)) for number in range(len(parts))]:
            self._copies[version] = origins[0][0], False
        else:
            self._packed[version] = parts

    def _count_uses(self) -> set[int]:
        """Walk back from the statements that have effects, so that dead code uses nothing. Returns those reached."""
        flow, copies, products = self._flow, self._copies, self._products
        live = {position for position, each in enumerate(flow.statements) if not only_computes(each.opcode)}
        merges: set[Version] = set()
        pending: list[int | Version] = list(live)
        for user in pending:
            if isinstance(user, int):
                versions = [self._original(register, user)[0] for register in flow.reads(user)]
            else:
                versions = [copies[each][0] if each in copies else each for each in flow.merged(user)]
            for original in versions:
                writer = original[0]
                if writer in products:
                    products[writer].uses += 1
                if writer >= 0 and writer not in live:
                    live.add(writer)
                    pending.append(writer)
                elif writer < 0 and original not in merges:
                    merges.add(original)
                    pending.append(original)
        return live


def arithmetic_of(statement: Statement) -> Arithmetic | None:
    """None also for a malformed statement, which lowering will refuse."""
    arithmetic = _parse(statement.opcode)
    if arithmetic is None or len(statement.operands) != (2 if arithmetic.mnemonic in ("neg", "rcp") else 3):
        return None
    return arithmetic if type(statement.operands[0]) is Register else None


@functools.lru_cache(maxsize=4096)
def only_computes(opcode: str) -> bool:
    return bool(_COMPUTING.match(opcode)) and not branches(opcode)


@functools.lru_cache(maxsize=4096)
def branches(opcode: str) -> bool:
    return bool(_BRANCHING.match(opcode))


@functools.lru_cache(maxsize=4096)
def _is_copy(opcode: str) -> bool:
    return bool(_COPY.fullmatch(opcode))


@functools.lru_cache(maxsize=4096)
def _parse(opcode: str) -> Arithmetic | None:
    if not (found := _ARITHMETIC.fullmatch(opcode)):
        return None
    return Arithmetic(found["mnemonic"], found["mode"], bool(found["ftz"]), bool(found["sat"]), found["type"])
