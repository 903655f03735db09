"""Parses what follows the `=` of a variable."""

from collections.abc import Sequence
from typing import TypeAlias

from rrlab.languages.ptx.constants import constant, integer, starts_constant
from rrlab.languages.ptx.operands import offset
from rrlab.languages.ptx.scopes import Scope
from rrlab.languages.ptx.syntax import AddressOf, Float, Function, Variable
from rrlab.languages.ptx.tokens import Tokens

Element: TypeAlias = int | Float | AddressOf

_BYTE_MASKS = {0xFF << 8 * byte: byte for byte in range(8)}


def initialiser(tokens: Tokens, scope: Scope, shape: Sequence[int]) -> tuple[list[Element], int]:
    """The elements in order, and how many rows were given. A first extent of 0 means any number.

    Measured with ptxas 13.0: a short row is not padded as in C; the next row's elements follow it directly.
    """
    if not shape:
        return [_element(tokens, scope)], 1
    elements: list[Element] = []
    rows, row_shape = 0, shape[1:]
    tokens.expect("{")
    while not tokens.accept("}"):
        if rows:
            tokens.expect(",")
        elements += initialiser(tokens, scope, row_shape)[0]
        rows += 1
        if 0 < shape[0] < rows:
            raise tokens.error(f"this initialiser has more than {shape[0]} items. Enlarge the array.")
    return elements, rows


def _element(tokens: Tokens, scope: Scope) -> Element:
    if not starts_constant(tokens.peek()):
        return _address(tokens, scope)
    value = constant(tokens)
    if not tokens.accept("("):
        return value
    if isinstance(value, Float) or value not in _BYTE_MASKS:
        raise tokens.error("a mask takes one whole byte. Use 0xFF, 0xFF00 and so on.")
    byte = _BYTE_MASKS[value]
    masked: Element
    if starts_constant(tokens.peek()):
        masked = integer(tokens) >> 8 * byte & 0xFF
    else:
        masked = _address(tokens, scope)._replace(byte=byte)
    tokens.expect(")")
    return masked


def _address(tokens: Tokens, scope: Scope) -> AddressOf:
    name = tokens.name()
    generic = name == "generic" and tokens.accept("(")
    if generic:
        name = tokens.name()
        tokens.expect(")")
    target = scope.resolve(name)
    if not isinstance(target, Variable | Function):
        raise tokens.error(f"{name} has no address. An initialiser takes numbers, variables and functions.")
    return AddressOf(target, offset(tokens), generic)
