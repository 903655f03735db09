"""The MODE register, which says how floats round and whether subnormals are flushed.

Compilers set it only to constants, so its value at each instruction is worked out before the run.
"""

import re
from typing import NamedTuple

from rrlab.languages.rdna.code_object import KernelDescriptor
from rrlab.languages.rdna.syntax import RdnaStatement
from rrlab.machine.program import Refusal, require
from rrlab.numerics.formats import Format

_ROUNDINGS = ("rn", "rp", "rm", "rz")
_CLAMPS_NAN, _IEEE, _F16_SATURATES = 1 << 8, 1 << 9, 1 << 23
_FOR_FLOATS = 0xFF | _CLAMPS_NAN | _IEEE | _F16_SATURATES
_FIELD = re.compile(r"hwreg\((\w+)(?:, (\d+), (\d+))?\)")


class HardwareField(NamedTuple):
    """The operand of s_getreg and s_setreg."""

    register: str
    low: int = 0
    width: int = 32

    @staticmethod
    def named(text: str) -> "HardwareField":
        if not (found := _FIELD.fullmatch(text)):
            raise Refusal(f"{text} is no field of a hardware register")
        register = found[1].removeprefix("HW_REG_").removeprefix("WAVE_")
        return HardwareField(register, int(found[2]), int(found[3])) if found[2] else HardwareField(register)

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1 << self.low


class FormatMode(NamedTuple):
    """What MODE says for one format."""

    rounding: str = "rn"
    ftz: bool = False
    is_ieee: bool = True  # signalling NaNs are made quiet
    saturates: bool = False  # an overflow gives the largest value, and not infinity


class FloatModes(NamedTuple):
    """`unknown` has the bits that come from a register, or that differ with the way to an instruction."""

    bits: int
    unknown: int = 0

    @staticmethod
    def at_start(kernel: KernelDescriptor, generation: int) -> "FloatModes":
        """RDNA 4 has no bits for IEEE mode and for clamping NaN, and behaves as if both were set."""
        resources = kernel.resources_1
        bits = resources >> 12 & 0xFF
        for flag, position in ((_CLAMPS_NAN, 21), (_IEEE, 23)):
            bits |= flag if generation >= 12 or resources >> position & 1 else 0
        return FloatModes(bits | _F16_SATURATES if resources >> 26 & 1 else bits)

    def after(self, statement: RdnaStatement) -> "FloatModes":
        if statement.mnemonic in ("s_round_mode", "s_denorm_mode"):
            field = HardwareField("MODE", 0 if statement.mnemonic == "s_round_mode" else 4, 4)
        elif statement.mnemonic.startswith("s_setreg"):
            field = HardwareField.named(statement.operands[0].text)
        else:
            return self
        mask, value = field.mask & _FOR_FLOATS if field.register == "MODE" else 0, statement.operands[-1].number
        if not isinstance(value, int):
            return FloatModes(self.bits & ~mask, self.unknown | mask)
        return FloatModes(self.bits & ~mask | value << field.low & mask, self.unknown & ~mask)

    def joined(self, other: "FloatModes") -> "FloatModes":
        unknown = self.unknown | other.unknown | self.bits ^ other.bits
        return FloatModes(self.bits & ~unknown, unknown)

    def read(self, mask: int) -> int:
        require(not self.unknown & mask, "the float mode here is known only at run time, which is not implemented")
        return self.bits & mask

    def of(self, element: Format) -> FormatMode:
        saturates = element.bits <= 16 and self.saturates_f16
        return FormatMode(self.rounding(element), self.flushes(element), self.is_ieee, saturates)

    def rounding(self, element: Format) -> str:
        low = 0 if element.bits == 32 else 2
        return _ROUNDINGS[self.read(3 << low) >> low]

    def flushes(self, element: Format) -> bool:
        low = 4 if element.bits == 32 else 6
        kept = self.read(3 << low) >> low
        require(kept in (0, 3), "flushing only the inputs or only the outputs is not implemented")
        return kept == 0

    @property
    def is_ieee(self) -> bool:
        return bool(self.read(_IEEE))

    @property
    def clamps_nan(self) -> bool:
        """To zero."""
        return bool(self.read(_CLAMPS_NAN))

    @property
    def saturates_f16(self) -> bool:
        """An overflow gives the largest value, and not infinity."""
        return bool(self.read(_F16_SATURATES))
