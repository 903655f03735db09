"""The operations that an edit may bring into a port, whichever language that is in."""

import functools
import operator
from collections.abc import Callable, Iterator

from rrlab.machine.effects import Operand, Passing, Strength
from rrlab.machine.operations import memory, subgroups
from rrlab.machine.operations.bits import MOVE, shift_left, shift_right
from rrlab.machine.operations.subgroups import Span
from rrlab.machine.program import Form, Operation
from rrlab.machine.registers import Type
from rrlab.machine.state import LANES, Kind
from rrlab.numerics.floats import narrow, widen
from rrlab.numerics.formats import F16, F32, F64, PRED, Format, signed, unsigned
from rrlab.numerics.lanes import Value, library_function, maximum, minimum, to_integral

_Binary = Callable[[Value, Value], Value]

_ARITHMETIC: dict[str, _Binary] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "min": minimum,
    "max": maximum,
}
_LOGIC: dict[str, _Binary] = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
_OF_FLOATS = _ARITHMETIC | {"/": operator.truediv}
_OF_INTEGERS = _ARITHMETIC | _LOGIC | {"<<": shift_left, ">>": shift_right}
_COMPARISONS: dict[str, _Binary] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_HEED_THE_SIGN = ("min", "max", ">>", "<", "<=", ">", ">=")

_FUNCTIONS_OF_INTEGERS: dict[str, Callable[[Value], Value]] = {"-": operator.neg, "abs": abs}
_FUNCTIONS = _FUNCTIONS_OF_INTEGERS | {
    "floor": lambda a: to_integral(a, "rm"),
    "ceil": lambda a: to_integral(a, "rp"),
    "trunc": lambda a: to_integral(a, "rz"),
    "rint": lambda a: to_integral(a, "rn"),
    "f16": lambda a: widen(narrow(a, F16), a.format),
    "sqrt": lambda a: library_function("sqrt", a),
    "1 / ": lambda a: a.like(1) / a,
}
_SPANS = {Span.CLUSTER: "", Span.INCLUSIVE: "inclusive ", Span.EXCLUSIVE: "exclusive "}


@functools.cache
def is_pure(form: Form) -> bool:
    """Whether it makes registers of registers."""
    has_result = any(each.is_written and each.widths for each in form.operands)
    return form.operation.kind is Kind.COMPUTE and has_result and form.operation.needs_only_registers


@functools.cache
def only_computes(form: Form) -> bool:
    """Whether it is pure, and each operand is one register."""
    return is_pure(form) and all(each.passing in (Passing.VALUE, Passing.IMMEDIATE) for each in form.operands)


def shape_of(form: Form) -> list[tuple[bool, tuple[int, ...], bool]]:
    """Forms of one shape can stand for each other."""
    return [(each.is_written, each.widths, each.type.element.is_float) for each in form.operands if each.widths]


def arithmetic_format(element: Format) -> Format | None:
    """The format in which edits calculate with such numbers, if they do."""
    if element.is_float:
        return element if element in (F32, F64) else None
    return signed(element.bits) if element.bits < 64 else None  # those are nearly always addresses


@functools.cache
def binary(symbol: str, element: Format) -> Form:
    meaning = (_OF_FLOATS | _OF_INTEGERS | _COMPARISONS)[symbol]
    return _form(Operation(lambda a, b: meaning(a, b)), PRED if symbol in _COMPARISONS else element, element, "ab")


@functools.cache
def multiply_add(element: Format) -> Form:
    """a + b * c"""
    return _form(Operation(lambda a, b, c: a + b * c), element, element, "abc")


@functools.cache
def functions(element: Format) -> dict[str, Form]:
    """By what is written before their operand."""
    meanings = _FUNCTIONS if element.is_float else _FUNCTIONS_OF_INTEGERS
    return {name: _form(_applying(each), element, element, "a") for name, each in meanings.items()}


@functools.cache
def move(width: int) -> Form:
    element = PRED if width == 1 else unsigned(width)
    return _form(MOVE, element, element, "a")


@functools.cache
def alternatives(form: Form, subgroup: int) -> dict[Form, str]:
    """What can run on the operands of a form, each with its words."""
    names = {each.name for each in form.operands if each.widths}
    if only_computes(form):
        return {each: f"`{name}` as its operator" for name, each in _operators(form)}
    if form.operation.effects.strength is Strength.ATOMIC and "c" not in names and {"a", "b"} <= names:
        return dict(_atomics(form))
    if form.operation.effects.reads_other_half and names - {"other", "others"} == {"d", "a", "lane"}:
        return dict(_reductions(form, subgroup or LANES))
    return {}


def _form(operation: Operation, result: Format, element: Format, names: str) -> Form:
    operands = (Operand(name, Type(element), (element.bits,)) for name in names)
    return Form(operation, (Operand("d", Type(result), (result.bits,), is_read=False, is_written=True), *operands))


def _applying(meaning: Callable[[Value], Value]) -> Operation:
    return Operation(lambda a: meaning(a))


def _operators(form: Form) -> Iterator[tuple[str, Form]]:
    result, *operands = (each for each in form.operands if each.widths)
    element = operands[0].type.element if operands else PRED
    if any(each.is_written or each.widths != (element.bits,) for each in operands):
        return
    if len(operands) == 1 and element in (F32, F64) and result.type == Type(element):
        yield from functions(element).items()
    if len(operands) != 2:
        return
    if result.widths != (element.bits,):
        symbols = _COMPARISONS if result.widths == (1,) else {}
    else:
        symbols = _LOGIC if element is PRED else _OF_FLOATS if element.is_float else _OF_INTEGERS
    if element in (PRED, F32, F64):
        yield from ((symbol, binary(symbol, element)) for symbol in symbols)
    elif not element.is_float and element.bits == 32:
        yield from ((symbol, binary(symbol, signed(32))) for symbol in symbols)
        yield from ((f"unsigned {each}", binary(each, unsigned(32))) for each in symbols if each in _HEED_THE_SIGN)


def _atomics(form: Form) -> Iterator[tuple[Form, str]]:
    own, given = form.operation, form.operand("b")
    for update in ("add", "min", "max", "or") if given.type in map(Type, (signed(32), unsigned(32))) else ():
        combine = functools.partial(memory.combine, update)
        operation = memory.atomic(own.effects.space, len(given.widths), combine, returns=own.polls)
        yield Form(operation, form.operands), f"an atomic {update} as its operation"


def _reductions(form: Form, size: int) -> Iterator[tuple[Form, str]]:
    element = form.operand("a").type.element
    if element.bits != 32 or form.operand("d").widths != (32,):
        return
    if element.is_float:
        lowest, highest = element.infinity | element.sign_bit, element.infinity
    else:
        lowest, highest = element.lowest, element.highest
    for name, combine, identity in (
        ("sum", operator.add, 0),
        ("minimum", minimum, highest),
        ("maximum", maximum, lowest),
    ):
        for span, adjective in _SPANS.items():
            operation = subgroups.combining(combine, identity, span, size, size, rounds=False)
            yield Form(operation, form.operands), f"the subgroup's {adjective}{name} as its operation"
