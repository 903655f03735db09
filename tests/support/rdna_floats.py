"""Floats as bits, rounded with exact fractions, and a way to hold many instructions to their models in one run."""

import inspect
import itertools
import math
import re
from fractions import Fraction

import numpy as np

from tests.support.rdna import run

ROUNDINGS = ("rn", "rp", "rm", "rz")  # in the order of MODE


class Float:
    def __init__(self, bits, fraction_bits):
        self.bits, self.fraction_bits = bits, fraction_bits
        self.sign, self.quiet = 1 << bits - 1, 1 << fraction_bits - 1
        self.bias = (1 << bits - fraction_bits - 2) - 1
        self.one, self.infinity = self.bias << fraction_bits, self.sign - (1 << fraction_bits)
        self.invalid = self.sign | self.infinity | self.quiet

    def __str__(self):
        return f"f{self.bits}"

    def is_nan(self, bits):
        return bits & ~self.sign > self.infinity

    def first_nan(self, *operands):
        return next((each | self.quiet for each in operands if self.is_nan(each)), None)

    def nan_from(self, source, bits):
        payload = bits % (1 << source.fraction_bits) << self.fraction_bits >> source.fraction_bits
        return self.infinity | self.quiet | payload | (self.sign if bits & source.sign else 0)

    def number(self, bits):
        return math.nan if self.is_nan(bits) else float(np.array(bits, f"u{self.bits // 8}").view(f"f{self.bits // 8}"))

    def encoded(self, x, rounding="rn"):
        """Of a float or a Fraction."""
        if not isinstance(x, Fraction) and not (x and math.isfinite(x)):
            sign = self.sign if math.copysign(1, x) < 0 else 0
            return self.invalid if math.isnan(x) else sign | (self.infinity if x else 0)
        size = abs(Fraction(x))
        power = size.numerator.bit_length() - size.denominator.bit_length()
        power = max(power - 1 if size < Fraction(2) ** power else power, 1 - self.bias) if size else 1 - self.bias
        goes_out = rounding == ("rm" if x < 0 else "rp")
        whole = round if rounding == "rn" else math.ceil if goes_out else math.floor
        code = (power + self.bias - 1 << self.fraction_bits) + whole(size / Fraction(2) ** (power - self.fraction_bits))
        highest = self.infinity if goes_out or rounding == "rn" else self.infinity - 1
        return min(code, highest) | (self.sign if x < 0 else 0)


F16, F32, F64 = Float(16, 10), Float(32, 23), Float(64, 52)


def operands(kind, count=512):
    """Three columns: all pairs of special values, then numbers near 1, and then any bits."""
    random = np.random.default_rng(kind.bits)
    positive = [0, 1, 1 << kind.fraction_bits, kind.one, kind.infinity - 1, kind.infinity, kind.infinity + 5]
    special = [*positive, *(each | kind.sign for each in positive[:-1]), kind.invalid | 3]
    rows = [(a, b, special[random.integers(len(special))]) for a, b in itertools.product(special, repeat=2)]
    anything = random.integers(0, 1 << kind.bits, (count - len(rows), 3), np.uint64)
    half, reach = len(anything) // 2, 8 << kind.fraction_bits
    anything[:half] = anything[:half] & kind.sign | anything[:half] % reach + (kind.one - reach // 2)
    return list(np.concatenate([np.array(rows, np.uint64), anything]).T)


def in_modes(text, rounding):
    return f"s_round_mode {5 * ROUNDINGS.index(rounding)}\n{text}"


def computed(texts, kind, columns, target="gfx1100", result=None, **options):
    """The bits that each text leaves in `d`, from the columns as `a`, `b` and `c`."""
    result, inputs, places = result or kind, {}, {}
    for number, (name, column) in enumerate(zip("abc", columns, strict=False)):
        column = np.asarray(column, np.uint64)
        inputs |= {f"v{2 * number + 2}": column.astype("u4"), f"v{2 * number + 3}": (column >> 32).astype("u4")}
        places[name] = _register(2 * number + 2, kind)
    firsts = range(8, 8 + 2 * len(texts), 2)
    lines = [
        re.sub(r"\b[abcd]\b", lambda found, first=first: places.get(found[0], _register(first, result)), text)
        for text, first in zip(texts, firsts, strict=True)
    ]
    outputs = [f"v{first + word}" for first in firsts for word in range(2 if result.bits == 64 else 1)]
    words = np.array(list(run("\n".join(lines), inputs, outputs, target, **options).values()), np.uint64)
    values = words[::2] | words[1::2] << 32 if result.bits == 64 else words % (1 << result.bits)
    return dict(zip(texts, values[:, : len(columns[0])], strict=True))


def check(models, kind, columns, target="gfx1100", result=None):
    """A model takes the bits of as many columns as it has parameters without a default."""
    wrong = {}
    for text, found in computed(list(models), kind, columns, target, result).items():
        parameters = inspect.signature(models[text]).parameters.values()
        takes_all = any(each.kind is each.VAR_POSITIONAL for each in parameters)
        count = len(columns) if takes_all else sum(each.default is each.empty for each in parameters)
        for bits, *row in zip(found.tolist(), *(np.asarray(each).tolist() for each in columns[:count]), strict=True):
            if bits != (expected := models[text](*row)):
                wrong[text] = f"{[hex(each) for each in row]} give {bits:#x}, not {expected:#x}"
    assert not wrong, wrong


def _register(first, kind):
    return f"v[{first}:{first + 1}]" if kind.bits == 64 else f"v{first}"
