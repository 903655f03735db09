"""Literals and constant expressions. The integers are what ptxas 13.0 stores for the same text."""

import pytest

from rrlab.errors import PtxError
from rrlab.languages.ptx.parse import parse
from rrlab.languages.ptx.syntax import Float


def evaluate(expression):
    return parse(f".global .b64 a = {expression};", "t.ptx").variables[0].initial[0]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("0x1f + 0X1FU + 017 + 0b101 + 0", 82),
        ("2 + 3 * 4 << 1 | 1", 29),
        ("10 - 4 - 3", 3),
        ("-7 / 2", -3),
        ("-7 % 3", 0),  # the remainder is unsigned
        ("-8 >> 1", -4),
        ("(.u64)-8 >> 62", 3),
        ("1 << 65", 2),
        ("~0 >> 63", 1),
        ("-1 < 0", 1),
        ("-1 < 0U", 0),
        ("0x8000000000000000 > 0", 1),
        ("9223372036854775807 + 1", -(2**63)),
        ("(1 ? -1 : 1U) < 0", 1),
        ("0 ? 1 : 0 ? 2 : WARP_SZ", 32),
        ("!5 || 2 && 3", 1),
        ("1.5 < 2.", 1),
    ],
)
def test_integers(expression, value):
    assert evaluate(expression) == value


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("0F3f800000", Float(0x3F800000, 32)),
        ("0d7FF0000000000001", Float(0x7FF0000000000001, 64)),
        ("-0.0", Float(1 << 63, 64)),
        (".5", Float(0x3FE0000000000000, 64)),
        ("1e1", Float(0x4024000000000000, 64)),
        ("25e-2 * 4. / 3.0", Float(0x3FD5555555555555, 64)),
    ],
)
def test_floats(expression, value):
    assert evaluate(expression) == value


@pytest.mark.parametrize("expression", ["1 / 0", "1. / 0.", "1 + 1.0", "1.0 & 2.0", "0f3F800000 * 2.0", "08", "(1"])
def test_refusals(expression):
    with pytest.raises(PtxError, match=r"^t\.ptx:1: "):
        evaluate(expression)
