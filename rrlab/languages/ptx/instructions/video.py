"""The video instructions: arithmetic on chosen bytes and halfwords, with a second operation built in."""

import operator
import re
from collections.abc import Callable

from rrlab.languages.ptx.declare import Declarer, Modifiers, Trait, instruction
from rrlab.machine.program import Form, require
from rrlab.numerics.formats import S32, S64, U32, Format, signed, unsigned
from rrlab.numerics.lanes import Value, clamp, maximum, minimum, where

_OPERATIONS: dict[str, Callable[[Value, Value], Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "absdiff": lambda a, b: abs(a - b),
    "min": minimum,
    "max": maximum,
    "avrg": lambda a, b: (a + b + (a + b >= 0).to(a.format)) >> 1,  # ties away from zero
    "shl": operator.lshift,
    "shr": operator.rshift,
}
_TYPES = "u32 s32"
_SCALAR = "{vadd,vsub,vabsdiff,vmin,vmax}.dtype.atype.btype{.sat}"
_SHIFT = "{vshl,vshr}.dtype.atype.btype{.sat}.{clamp,wrap}"
_PACKED = ",".join(f"v{name}{ways}" for name in ("add", "sub", "avrg", "absdiff", "min", "max") for ways in (2, 4))


def _video(opcode: str, operands: str = "d:u32, a:atype, b:btype, c:u32", **choices: str) -> Declarer:
    words = {"dtype": _TYPES, "atype": _TYPES, "btype": _TYPES, "test": "eq ne lt le gt ge", "second": "add min max"}
    return instruction(f"{opcode} {operands}", Trait.SELECTS, **words | choices)


@_video(_SCALAR, "d:u32, a:atype, b:btype")
@_video(_SCALAR + "{.second}")
@_video(_SHIFT, "d:u32, a:atype, b:btype", btype="u32")
@_video(_SHIFT + "{.second}", btype="u32")
@_video("vset.atype.btype.test", "d:u32, a:atype, b:btype")
@_video("vset.atype.btype.test{.second}")
def scalar(op: Modifiers, form: Form, a: Value, b: Value, c: Value | None) -> Value:
    """The result is combined with `c`, or replaces the part of `c` that the destination selects."""
    into, from_a, from_b = map(_selector, (form, form, form), "dab")
    require(not into or (c is not None and not op.second), "a part of d needs an operand c and no second operation")
    departs = op.second in ("min", "max") or into == "h1" or (op.sat and (into or op.mnemonic == "vshl"))
    require(not departs, "an H100 departs from the manual in this form, in ways that rrlab does not model")
    x, y = _part(a, from_a), _part(b, from_b)
    if op.clamp or op.wrap:
        y = minimum(y, 32) if op.clamp else y & 31
    start, bits = _field(into)
    result = _apply(op, x, y, bits)
    if c is None:
        return result.to(U32)
    if op.second:
        return _OPERATIONS[op.second](result, c.view(_result_type(op, 32)).to(S64)).to(U32)
    return _merged(c, result, start, bits)


@_video("vmad.dtype.atype.btype{.po}{.sat}{.shr7,.shr15}")
def vmad(op: Modifiers, form: Form, a: Value, b: Value, c: Value) -> Value:
    """The result is unsigned only if nothing is signed or negated. Else an H100 takes whole words as signed."""
    minus_a, minus_b, minus_c = ("negate" in form.operand(name).selectors for name in "abc")
    negated = minus_a != minus_b
    require(not (negated and minus_c) and not (op.po and (minus_a or minus_b or minus_c)), "it negates too much")
    final = S32 if negated or minus_c or "s32" in (op.atype, op.btype) else U32
    x, y = (_part(each, _selector(form, name)).to(final).to(signed(128)) for each, name in ((a, "a"), (b, "b")))
    product = x * y
    addend = c.view(final).to(product.format)
    total = (-product if negated else product) + (-addend if minus_c else addend) + op.po
    total >>= 7 if op.shr7 else 15 if op.shr15 else 0
    return (clamp(total, final.lowest, final.highest) if op.sat else total).to(U32)


@_video(f"{{{_PACKED}}}.dtype.atype.btype{{.sat,.add}}")
@_video("{vset2,vset4}.atype.btype.test{.add}")
def packed(op: Modifiers, form: Form, a: Value, b: Value, c: Value) -> Value:
    """Each operand picks its parts from b:a. The results in the mask are added to `c`, or replace its parts."""
    ways = int(op.mnemonic[-1])
    letter, bits = "h" if ways == 2 else "b", 32 // ways

    def digits(name: str, default: range) -> list[int]:
        selector = _selector(form, name)
        shape = f"{letter}[0-{ways - 1}]+" if name == "d" else f"{letter}[0-{2 * ways - 1}]{{{ways}}}"
        require(not selector or re.fullmatch(shape, selector), f".{selector} does not select its parts")
        return [int(digit) for digit in reversed(selector[1:])] or list(default)

    def parts(name: str, like: Value, default: range) -> list[Value]:
        return [
            _part((a, b)[each // ways].view(like.format), f"{letter}{each % ways}") for each in digits(name, default)
        ]

    xs, ys = parts("a", a, range(ways)), parts("b", b, range(ways, 2 * ways))
    for number in digits("d", range(ways)):
        result = _apply(op, xs[number], ys[number], bits)
        c = c + result.to(U32) if op.add else _merged(c, result, bits * number, bits)
    return c


def _apply(op: Modifiers, a: Value, b: Value, bits: int) -> Value:
    if op.test:
        return where(getattr(operator, op.test)(a, b), a.like(1), 0)
    result = _OPERATIONS[op.mnemonic[1:].rstrip("24")](a, b)
    return clamp(result, _result_type(op, bits).lowest, _result_type(op, bits).highest) if op.sat else result


def _result_type(op: Modifiers, bits: int) -> Format:
    return signed(bits) if op.dtype == "s32" else unsigned(bits)


def _selector(form: Form, name: str) -> str:
    return next((each for each in form.operand(name).selectors if each != "negate"), "")


def _field(selector: str) -> tuple[int, int]:
    """Its lowest bit and its width."""
    require(re.fullmatch("(b[0-3]|h[01])?", selector), f".{selector} does not select a byte or a halfword")
    bits = {"b": 8, "h": 16, "": 32}[selector[:1]]
    return bits * int(selector[1:] or 0), bits


def _part(x: Value, selector: str) -> Value:
    start, bits = _field(selector)
    return (x << 32 - bits - start >> 32 - bits).to(S64)


def _merged(c: Value, result: Value, start: int, bits: int) -> Value:
    field = (1 << bits) - 1 << start
    return c & ~field | result.to(U32) << start & field
