"""What modifiers do to a float: `neg` and `abs` before an operation, and `mul`, `div` and `clamp` after it."""

import functools

from rrlab.languages.rdna.arithmetic import multiply, number
from rrlab.languages.rdna.mode import FormatMode
from rrlab.machine.effects import Effects
from rrlab.machine.program import Operation
from rrlab.machine.state import LANES
from rrlab.numerics.floats import is_nan, is_tiny, replace_bits, saturate
from rrlab.numerics.lanes import Value, constant, where


@functools.cache
def with_signs(absolute: tuple[bool, ...], negated: tuple[bool, ...]) -> Operation:
    """There is a flag for each packed element. They change only its sign bit."""

    def meaning(a: Value) -> Value:
        bits, sign = a.bits, a.format.sign_bit
        cleared, flipped = (
            constant([sign if flag else 0 for flag in flags] * LANES, bits.format) for flags in (absolute, negated)
        )
        return bits & ~cleared ^ flipped

    return Operation(meaning, Effects())


@functools.cache
def scaling(factor: float, mode: FormatMode) -> Operation:
    """Of a result that is already rounded. Zeros and subnormals become +0, and what becomes subnormal is flushed."""

    def meaning(a: Value) -> Value:
        return replace_bits(is_tiny(a), 0, multiply(a, number(factor, a), mode._replace(ftz=True)))

    return Operation(meaning)


@functools.cache
def clamping(clamps_nan: bool) -> Operation:
    return Operation(lambda a: saturate(a) if clamps_nan else where(is_nan(a), a, saturate(a)))
