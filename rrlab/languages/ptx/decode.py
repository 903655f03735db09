"""Find the definition that a statement means, and pair its operands with the declared ones."""

import functools
import re
from collections.abc import Sequence

import rrlab.languages.ptx.instructions  # noqa: F401 (importing it fills DEFINITIONS)
from rrlab.errors import suggestion
from rrlab.languages.ptx.declare import DEFINITIONS, Modifiers, Parameter, Trait
from rrlab.languages.ptx.syntax import Address, AddressOf, Operand, TwoResults, Variable, Vector
from rrlab.machine.effects import Passing
from rrlab.machine.program import Refusal
from rrlab.machine.registers import TYPES, Register, Type
from rrlab.numerics.formats import signed, unsigned

ABSENT = Vector(())  # stands for an operand that is left out; None is the sink

# What rrlab leaves out, by a pattern for the opcode, so that a refusal names the feature and not a near spelling.
_LEFT_OUT = {
    r"tcgen05\b": "Blackwell's tensor memory and tensor cores (tcgen05)",
    r"cvt\b(?!.*\.bf16x2).*\.rs\b": "stochastic rounding, other than to bf16",
    r"multimem\b": "memory that spans several GPUs (multimem)",
    r"clusterlaunchcontrol\b": "cluster launch control",
}


def decode(opcode: str, operands: Sequence[Operand]) -> tuple[Modifiers, Sequence[Operand]]:
    """The statement's modifiers, and an operand for each parameter that is not hidden."""
    candidates = readings(opcode)
    for op in candidates:
        if Trait.EXPANDS in op.definition.traits:
            return op, operands
        if (paired := _pair(op.definition.parameters, operands)) is not None:
            return op, paired
    forms = " or ".join(dict.fromkeys(op.definition.syntax.partition(" ")[2].partition(";")[0] for op in candidates))
    raise Refusal(f"its operands do not fit; it takes {forms.strip() or 'none'}")


@functools.lru_cache(maxsize=4096)
def readings(opcode: str) -> tuple[Modifiers, ...]:
    """The definitions that the opcode fits."""
    if feature := next((name for pattern, name in _LEFT_OUT.items() if re.match(pattern, opcode)), None):
        raise Refusal(f"rrlab does not implement {feature}")
    mnemonic, *words = opcode.split(".")
    definitions = DEFINITIONS.get(mnemonic)
    if not definitions:
        raise Refusal(f"rrlab does not implement the instruction {mnemonic}.{suggestion(mnemonic, DEFINITIONS)}")
    if found := tuple(op for definition in definitions if (op := definition.match(words))):
        return found
    known = {word for definition in definitions for place in definition.places for word in place.words}
    if unknown := [word for word in words if word not in known]:
        raise Refusal(f"rrlab does not implement the modifier .{unknown[0]} of {mnemonic}")
    nearest = max(
        definitions, key=lambda each: sum(any(word in place.words for place in each.places) for word in words)
    )
    raise Refusal(f"rrlab implements no form with these modifiers; the nearest is {nearest.syntax.split()[0]}")


@functools.lru_cache(maxsize=4096)
def parameter_types(op: Modifiers) -> tuple[Type, ...]:
    return tuple(_type_of(parameter, op) for parameter in op.definition.parameters)


def _type_of(parameter: Parameter, op: Modifiers) -> Type:
    own = TYPES.get(op.type_name, TYPES["b32"])
    if parameter.type in (None, "part", "generic"):
        return own
    if parameter.type == "wide":
        return Type((signed if own.element.is_signed else unsigned)(2 * own.bits))
    return TYPES[op.named.get(parameter.type, parameter.type)]


def _pair(parameters: Sequence[Parameter], operands: Sequence[Operand]) -> list[Operand] | None:
    pending = list(reversed(operands))
    paired: list[Operand] = []
    second: Operand = ABSENT
    for parameter in parameters:
        if parameter.hidden:
            break
        if parameter.paired:
            paired.append(second)
            second = ABSENT
            continue
        if second is not ABSENT or not (pending or parameter.optional):
            return None
        operand = pending.pop() if pending else ABSENT
        if isinstance(operand, TwoResults):
            operand, second = operand
        if (
            isinstance(operand, Address)
            and isinstance(operand.base, Variable)
            and parameter.passing is not Passing.ADDRESS
        ):
            operand = AddressOf(operand.base, operand.offset)  # as in mov %r, name[3]
        if isinstance(operand, Address):
            pending += reversed(operand.rest)
        elif isinstance(operand, Vector) and len(operand.items) == 1:
            operand = operand.items[0]
        if operand is not ABSENT and not _has_shape(operand, parameter):
            return None
        paired.append(operand)
    return None if pending or second is not ABSENT else paired


def _has_shape(operand: Operand, parameter: Parameter) -> bool:
    if isinstance(operand, Vector):
        return parameter.passing is Passing.LIST
    if parameter.type == "part":
        return False
    if parameter.type and isinstance(operand, Register) and not parameter.is_written:
        return parameter.passing is not Passing.ADDRESS and (operand.type == "pred") == (parameter.type == "pred")
    return isinstance(operand, Address) == (parameter.passing is Passing.ADDRESS)
