"""Literals and constant expressions, evaluated in .s64, .u64 and .f64 as the PTX manual defines."""

import operator
import re
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from rrlab.languages.ptx import limits
from rrlab.languages.ptx.syntax import Float
from rrlab.languages.ptx.tokens import Tokens


class _Integer(NamedTuple):
    value: int
    unsigned: bool = False


_Value: TypeAlias = _Integer | Float

_INTEGER = re.compile(r"(?:0[xX]([0-9a-fA-F]+)|0[bB]([01]+)|(0[0-7]*)|([1-9][0-9]{0,19}))(U?)")
_FLOAT_BITS = re.compile(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}")
_DECIMAL_FLOAT = re.compile(r"(?:[0-9]++\.[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]+)?|[0-9]++[eE][+-]?[0-9]+")

_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS, 1) for symbol in symbols.split()}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_BITWISE = {"&": operator.and_, "|": operator.or_, "^": operator.xor}


def starts_constant(token: str) -> bool:
    return token[:1].isdigit() or token in ("-", "+", "!", "~", "(") or _literal(token) is not None


def constant(tokens: Tokens) -> int | Float:
    value = _literal(tokens.peek())
    if value is not None and tokens.items[tokens.at + 1] in (",", ";"):  # an initialiser may list millions
        tokens.at += 1
    else:
        value = _conditional(tokens, 0)
    return value.value if isinstance(value, _Integer) else value


def integer(tokens: Tokens) -> int:
    return _as_integer(tokens, _conditional(tokens, 0)).value


def natural(tokens: Tokens) -> int:
    """One integer literal, for the places where the grammar takes no expression."""
    value = _literal(tokens.peek())
    if not isinstance(value, _Integer):
        raise tokens.unexpected("an integer")
    tokens.take()
    return value.value


@lru_cache(maxsize=4096)
def _literal(token: str) -> _Value | None:
    if match := _INTEGER.fullmatch(token):
        *spellings, suffix = match.groups()
        value = next(int(digits, base) for digits, base in zip(spellings, (16, 2, 8, 10), strict=True) if digits)
        return _Integer(value, bool(suffix) or value >= 1 << 63) if value < 1 << 64 else None
    if _FLOAT_BITS.fullmatch(token):
        return Float(int(token[2:], 16), 4 * len(token[2:]))
    if _DECIMAL_FLOAT.fullmatch(token):
        return _double(float(token))
    return _Integer(32) if token == "WARP_SZ" else None


def _conditional(tokens: Tokens, depth: int) -> _Value:
    condition = _binary(tokens, 1, depth + 1)
    if not tokens.accept("?"):
        return condition
    if_true = _conditional(tokens, depth + 1)
    tokens.expect(":")
    if_false = _conditional(tokens, depth + 1)
    # Measured with ptxas 13.0: the chosen value keeps its own type, though the manual would convert it.
    return if_true if _as_integer(tokens, condition).value else if_false


def _binary(tokens: Tokens, lowest: int, depth: int) -> _Value:
    left = _unary(tokens, depth + 1)
    while (level := _PRECEDENCE.get(tokens.peek(), 0)) >= lowest:
        symbol = tokens.take()
        right = _binary(tokens, level + 1, depth + 1)
        if isinstance(left, Float) and isinstance(right, Float):
            left = _apply_to_floats(tokens, symbol, _as_double(tokens, left), _as_double(tokens, right))
        else:
            left = _apply_to_integers(tokens, symbol, _as_integer(tokens, left), _as_integer(tokens, right))
    return left


def _unary(tokens: Tokens, depth: int) -> _Value:
    if depth > limits.EXPRESSION_DEPTH:
        raise tokens.error("this expression is nested too deeply. Write its value instead.")
    if (value := _literal(tokens.peek())) is not None:
        tokens.take()
        return value
    if tokens.accept("+"):
        return _unary(tokens, depth + 1)
    if tokens.accept("-"):
        value = _unary(tokens, depth + 1)
        if isinstance(value, Float):
            return Float(value.bits ^ (1 << value.width - 1), value.width)
        return _wrap(-value.value, value.unsigned)
    if tokens.accept("!"):
        return _Integer(int(not _as_integer(tokens, _unary(tokens, depth + 1)).value))
    if tokens.accept("~"):
        return _wrap(~_as_integer(tokens, _unary(tokens, depth + 1)).value, unsigned=True)
    if not tokens.accept("("):
        raise tokens.unexpected("a number of at most 64 bits")
    if tokens.peek() in (".s64", ".u64"):
        unsigned = tokens.take() == ".u64"
        tokens.expect(")")
        return _wrap(_as_integer(tokens, _unary(tokens, depth + 1)).value, unsigned)
    value = _conditional(tokens, depth + 1)
    tokens.expect(")")
    return value


def _apply_to_integers(tokens: Tokens, symbol: str, left: _Integer, right: _Integer) -> _Integer:
    if symbol in ("<<", ">>"):
        count = right.value % 64
        return _wrap(left.value << count if symbol == "<<" else left.value >> count, left.unsigned)
    unsigned = left.unsigned or right.unsigned or symbol == "%"
    a, b = _wrap(left.value, unsigned).value, _wrap(right.value, unsigned).value
    if symbol in _COMPARISONS:
        return _Integer(int(_COMPARISONS[symbol](a, b)))
    if symbol in ("&&", "||"):
        return _Integer(int(bool(a and b if symbol == "&&" else a or b)))
    if symbol in ("/", "%"):
        if b == 0:
            raise tokens.error("this expression divides by zero. Correct the divisor.")
        quotient = abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)
        return _wrap(quotient if symbol == "/" else a % b, unsigned)
    return _wrap((_ARITHMETIC.get(symbol) or _BITWISE[symbol])(a, b), unsigned)


def _apply_to_floats(tokens: Tokens, symbol: str, a: float, b: float) -> _Value:
    if symbol in _COMPARISONS:
        return _Integer(int(_COMPARISONS[symbol](a, b)))
    if symbol in _ARITHMETIC:
        return _double(_ARITHMETIC[symbol](a, b))
    if symbol != "/":
        raise tokens.error(f"{symbol} takes integers, not floating-point numbers. Correct the expression.")
    if b == 0:
        raise tokens.error("this expression divides by zero. Write an infinity or NaN as 0d and its bits.")
    return _double(a / b)


def _wrap(value: int, unsigned: bool) -> _Integer:
    lowest = 0 if unsigned else -(1 << 63)
    return _Integer((value - lowest) % (1 << 64) + lowest, unsigned)


def _double(value: float) -> Float:
    return Float(int.from_bytes(struct.pack("<d", value), "little"), 64)


def _as_double(tokens: Tokens, value: Float) -> float:
    if value.width != 64:
        raise tokens.error("a 0f literal cannot be part of an expression. Write it in decimal or as 0d.")
    return float(struct.unpack("<d", value.bits.to_bytes(8, "little"))[0])


def _as_integer(tokens: Tokens, value: _Value) -> _Integer:
    if isinstance(value, Float):
        raise tokens.error("a floating-point number stands where an integer is needed. PTX does not convert it.")
    return value
