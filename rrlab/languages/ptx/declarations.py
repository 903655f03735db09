"""Read the declarations of registers, variables and parameters, with their initialisers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from rrlab.errors import suggestion
from rrlab.languages.ptx import limits
from rrlab.languages.ptx.constants import constant, integer, natural, starts_constant
from rrlab.languages.ptx.directives import skip_attribute
from rrlab.languages.ptx.operands import offset
from rrlab.languages.ptx.scopes import Bank, LexicalScope, Symbol
from rrlab.languages.ptx.syntax import TYPE_SIZES, AddressOf, Float, Function, Variable, Vector
from rrlab.languages.ptx.tokens import Tokens
from rrlab.machine.registers import Register

Element: TypeAlias = int | Float | AddressOf

_BYTE_MASKS = {0xFF << 8 * byte: byte for byte in range(8)}
SPACES = frozenset({".reg", ".global", ".const", ".shared", ".local", ".param", ".tex"})
LINKAGES = frozenset({".extern", ".visible", ".weak", ".common"})
_OPAQUE_TYPES = ("texref", "samplerref", "surfref")
_VECTOR_LENGTHS = {".v2": 2, ".v4": 4, ".v8": 8}


def initialiser(tokens: Tokens, scope: LexicalScope, shape: Sequence[int]) -> tuple[list[Element], int]:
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


def _element(tokens: Tokens, scope: LexicalScope) -> Element:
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


def _address(tokens: Tokens, scope: LexicalScope) -> AddressOf:
    name = tokens.name()
    generic = name == "generic" and tokens.accept("(")
    if generic:
        name = tokens.name()
        tokens.expect(")")
    target = scope.resolve(name)
    if not isinstance(target, Variable | Function):
        raise tokens.error(f"{name} has no address. An initialiser takes numbers, variables and functions.")
    return AddressOf(target, offset(tokens), generic)


@dataclass(slots=True)
class _Specifiers:
    """What stands before the names in a declaration."""

    space: str
    type: str = ""
    vector: int = 1
    align: int = 0
    extern: bool = False


def declare_variables(tokens: Tokens, scope: LexicalScope, owned: list[Variable], *, extern: bool = False) -> None:
    """One declaration, from its state space to its `;`. What takes memory is added to `owned`."""
    specifiers = _specifiers(tokens)
    specifiers.extern = extern
    while True:
        name = tokens.name()
        if tokens.accept("<"):
            scope.declare_bank(name, Bank(natural(tokens), _maker(tokens, specifiers, owned)))
            tokens.expect(">")
        elif specifiers.space == "reg":
            scope.declare(name, _register(specifiers, name))
        else:
            _variable(tokens, specifiers, name, scope, owned)
        if not tokens.accept(","):
            break
    tokens.expect(";")


def declare_parameters(tokens: Tokens, scope: LexicalScope) -> list[Variable | Register]:
    """A list in parentheses, or nothing. A vector register counts as its components."""
    parameters: list[Variable | Register] = []
    if not tokens.accept("("):
        return parameters
    while not tokens.accept(")"):
        if parameters:
            tokens.expect(",")
        if tokens.peek() not in (".param", ".reg"):
            raise tokens.unexpected("'.param' or '.reg'")
        specifiers = _specifiers(tokens)
        name = "_" if tokens.accept("_") else tokens.name()
        symbol: Variable | Register | Vector
        if specifiers.space == "reg":
            symbol = _register(specifiers, name)
        else:
            symbol = _memory(specifiers, name, tokens.line, math.prod(_shape(tokens)))
        parts = symbol.items if isinstance(symbol, Vector) else (symbol,)
        parameters += [part for part in parts if isinstance(part, Variable | Register)]
        if name == "_":
            tokens.count_symbols(len(parts))
        else:
            scope.declare(name, symbol)
    return parameters


def _maker(tokens: Tokens, specifiers: _Specifiers, owned: list[Variable]) -> Callable[[str], Symbol]:
    if specifiers.space == "reg":
        return partial(_register, specifiers)

    def make(line: int, name: str) -> Variable:
        owned.append(_memory(specifiers, name, line, 1))
        return owned[-1]

    return partial(make, tokens.line)


def _variable(tokens: Tokens, specifiers: _Specifiers, name: str, scope: LexicalScope, owned: list[Variable]) -> None:
    line = tokens.line
    shape = _shape(tokens)
    variable = _memory(specifiers, name, line, math.prod(shape))
    earlier = scope.names.get(name)
    if isinstance(earlier, Variable) and variable.extern:
        return
    if isinstance(earlier, Variable) and earlier.extern:  # its definition; statements already refer to `earlier`
        earlier.size, earlier.align, earlier.extern = variable.size, variable.align, False
        variable = earlier
    else:
        scope.declare(name, variable)
        owned.append(variable)

    if not tokens.accept("="):
        return
    if variable.type in _OPAQUE_TYPES:
        tokens.skip_group("{", "}")
    elif variable.space in ("global", "const"):
        components = [specifiers.vector] if specifiers.vector > 1 else []
        elements, rows = initialiser(tokens, scope, shape + components)
        variable.initial = tuple(elements)
        if shape and not shape[0]:
            variable.size = rows * math.prod(shape[1:] + components) * TYPE_SIZES[variable.type]
    else:
        raise tokens.error(f"{name} is in .{variable.space}, and only .global and .const take an initialiser.")


def _specifiers(tokens: Tokens) -> _Specifiers:
    if tokens.peek() not in SPACES:
        raise tokens.unexpected("a state space such as '.global'")
    specifiers = _Specifiers(tokens.take()[1:])
    is_pointer = False
    while (word := tokens.peek()).startswith("."):
        tokens.take()
        if word[1:] in TYPE_SIZES and not specifiers.type:
            specifiers.type = word[1:]
        elif word in _VECTOR_LENGTHS:
            specifiers.vector = _VECTOR_LENGTHS[word]
        elif word == ".align":
            align = natural(tokens)
            if align.bit_count() != 1:
                raise tokens.error(f".align {align} is not a power of two. Correct it.")
            if not is_pointer:  # after .ptr it describes what is pointed to
                specifiers.align = align
        elif word == ".attribute":
            skip_attribute(tokens)
        elif word == ".ptr":
            is_pointer = True
        elif not (is_pointer and (word in SPACES or word[1:] in _OPAQUE_TYPES)):
            advice = suggestion(word, (f".{name}" for name in TYPE_SIZES)) or " Remove it."
            raise tokens.error(f"{word} does not belong in this declaration.{advice}")
    if not specifiers.type:
        raise tokens.unexpected("a type such as '.b32'")
    if specifiers.space == "reg" and specifiers.type in _OPAQUE_TYPES:
        raise tokens.error(f"a register cannot be a .{specifiers.type}. Hold the handle in a .b64.")
    if specifiers.space == "tex":  # the old spelling
        specifiers.space, specifiers.type = "global", "texref"
    return specifiers


def _shape(tokens: Tokens) -> list[int]:
    """The extents in brackets; 0 for `[]`."""
    shape: list[int] = []
    while tokens.accept("["):
        extent = 0 if tokens.peek() == "]" else integer(tokens)
        tokens.expect("]")
        if extent < 0 or (shape and not extent):
            raise tokens.error("an array extent must be positive. Only the first may be left out.")
        shape.append(extent)
        if len(shape) > limits.DIMENSIONS:
            raise tokens.error(f"this array has more than {limits.DIMENSIONS} dimensions. Flatten it.")
    return shape


def _register(specifiers: _Specifiers, name: str) -> Register | Vector:
    if specifiers.vector == 1:
        return Register(name, specifiers.type, is_visible=True)
    return Vector(
        tuple(Register(f"{name}.{part}", specifiers.type, is_visible=True) for part in "xyzw4567"[: specifiers.vector])
    )


def _memory(specifiers: _Specifiers, name: str, line: int, count: int) -> Variable:
    size = TYPE_SIZES[specifiers.type] * specifiers.vector
    align = specifiers.align or size
    return Variable(name, specifiers.space, specifiers.type, size * count, align, line, specifiers.extern)
