"""Parses what follows the `=` of a variable."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from rrlab.ptx.constants import constant, integer, starts_constant
from rrlab.ptx.operands import offset
from rrlab.ptx.scopes import Scope
from rrlab.ptx.syntax import AddressOf, Float, Function, Variable
from rrlab.ptx.tokens import Tokens

Element: TypeAlias = int | Float | AddressOf

MAX_IMPLIED_ZEROS = 1 << 24
_BYTE_MASKS = {0xFF << 8 * byte: byte for byte in range(8)}


class InitialiserReader:
    """Reads the initialisers of one module. It counts the zeros that short rows imply, since they take no text."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._implied_zeros = 0

    def read(self, scope: Scope, shape: Sequence[int]) -> tuple[list[Element], int]:
        """The elements in row-major order, and how many rows were given. A first extent of 0 means any number."""
        tokens = self._tokens
        if not shape:
            return [_element(tokens, scope)], 1
        elements: list[Element] = []
        rows, row_size = 0, math.prod(shape[1:])
        tokens.expect("{")
        while not tokens.accept("}"):
            if rows:
                tokens.expect(",")
            if len(shape) == 1:
                elements.append(_element(tokens, scope))
            else:
                elements += self._zeros(rows * row_size - len(elements))
                elements += self.read(scope, shape[1:])[0]
            rows += 1
            if 0 < shape[0] < rows:
                raise tokens.error(f"this initialiser has more than {shape[0]} items. Enlarge the array.")
        return elements, rows

    def _zeros(self, count: int) -> list[Element]:
        self._implied_zeros += count
        if self._implied_zeros > MAX_IMPLIED_ZEROS:
            raise self._tokens.error(
                f"short rows in initialisers imply more than {MAX_IMPLIED_ZEROS:,} zeros. Use smaller arrays."
            )
        return [0] * count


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
