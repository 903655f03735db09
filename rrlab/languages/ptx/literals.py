"""The bits that a literal stands for in a given type."""

import numpy as np

from rrlab.languages.ptx.syntax import Float
from rrlab.machine.program import Refusal
from rrlab.machine.registers import Type
from rrlab.machine.state import ALL_LANES
from rrlab.numerics.formats import F16, F32, F64, PRED

_DTYPES = {F16: np.float16, F32: np.float32, F64: np.float64}


def literal_bits(literal: int | Float, kind: Type) -> int:
    element = kind.element
    if isinstance(literal, int):
        if element is PRED:
            return ALL_LANES if literal else 0
        if element.is_float and literal:
            raise Refusal(f"the integer {literal} stands where a value of type {element} belongs")
        return literal % (1 << kind.bits)
    if literal.width == kind.bits:
        return literal.bits
    if element.kind == "unsigned" and kind.bits in (32, 64):
        element = F32 if kind.bits == 32 else F64
    if element not in _DTYPES or kind.packed > 1:
        raise Refusal(f"a floating-point literal stands where a value of type {element} belongs")
    value = np.array(literal.bits, f"u{literal.width // 8}").view(f"f{literal.width // 8}")
    with np.errstate(all="ignore"):
        return int(value.astype(_DTYPES[element]).view(f"u{element.size}"))
