"""debugPrintfEXT, as a call of the machine's printf."""

import re
from collections.abc import Iterator

from rrlab.languages.spirv.builder import Builder
from rrlab.languages.spirv.instructions import arithmetic
from rrlab.languages.spirv.instructions.memory import address_of, as_scalars, store
from rrlab.languages.spirv.module import Instruction
from rrlab.languages.spirv.values import DataType, Sort
from rrlab.languages.spirv.variables import Variables
from rrlab.machine import limits
from rrlab.machine.building import Scalar
from rrlab.machine.operations.printing import PRINT
from rrlab.machine.program import require
from rrlab.numerics.formats import F32, F64, PRED, U32, U64

_CONVERSION = re.compile(
    r"%(?:%|(?P<shape>[-+ #0]{0,5}\d{0,4}(?:\.\d{0,4})?)(?:v\d)?l{0,2}(?P<letter>[diouxXpaAeEfFgG])|)"
)


def debug_printf(code: Builder, variables: Variables, instruction: Instruction) -> None:
    """The type of each argument decides its width, and the components of a vector get commas between them."""
    text, *operands = instruction.operands
    pattern, arguments = code.module.strings[text], [as_scalars(code, each) for each in operands]
    count = sum(map(len, arguments))
    require(count <= limits.PRINTED_ARGUMENTS, f"it prints more than {limits.PRINTED_ARGUMENTS} numbers, the limit")
    code.spend(len(pattern))
    waiting, numbers = iter(arguments), list[Scalar]()

    def in_c(found: re.Match[str]) -> Iterator[str]:
        letter, scalars = found["letter"], next(waiting, None) if found["letter"] else None
        if scalars is None:
            yield "%%" + found[0].lstrip("%")
            return
        for scalar in scalars:
            is_float = letter in "aAeEfFgG"
            numbers.append(_widened(code, scalar, is_float, is_signed=letter in "di"))
            yield f"%{found['shape']}{'' if is_float or letter == 'p' else 'll'}{letter}"

    in_memory = variables.in_module_memory(
        _CONVERSION.sub(lambda found: ", ".join(in_c(found)), pattern).encode() + b"\0"
    )
    listed = variables.in_local_memory(DataType(Sort.ARRAY, U64, DataType(Sort.SCALAR, U64), len(numbers) or 1))
    store(code, listed, numbers or [Scalar.of(0, U64)])
    code.apply(PRINT, U32, pattern=Scalar.of(in_memory, U64), arguments=address_of(code, listed))


def _widened(code: Builder, scalar: Scalar, is_float: bool, is_signed: bool) -> Scalar:
    """To 64 bits. A number that its conversion does not fit is taken by its bits."""
    if scalar.format is PRED:
        scalar = code.select(scalar, Scalar.of(1), Scalar.of(0))
    if not is_float:
        return code.resized(scalar.signed if is_signed else scalar.unsigned, U64)
    if scalar.format.bits == 64:
        return scalar
    if not scalar.format.is_float:
        scalar = code.resized(scalar, U32).view(F32)
    return arithmetic.converted(code, scalar, F64)
