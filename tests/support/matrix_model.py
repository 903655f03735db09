"""One element of D = A B + C in rational arithmetic, written from the published rules. It shares no code with rrlab."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "tf32": np.float32, "f64": np.float64}
DTYPES |= {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
LOWEST_EXPONENT = {"f16": -14, "e5m2": -14, "e4m3": -6, "bf16": -126, "tf32": -126, "f32": -126}
# For 16-bit, tf32 and fp8 operands: the block length and the kept bits. Then the floors for f16 and f32 results.
CHIPS = {
    "sm_80": ((8, 24), (4, 24), None, (-20, -132)),
    "sm_89": ((8, 24), (4, 24), (16, 13), (-20, -132)),
    "sm_90": ((16, 25), (8, 25), "through f16", (-21, -133)),
    "sm_100": ((16, 25), (8, 25), "through f16", (-21, -133)),
    "sm_120": ((16, 25), (8, 25), (32, 25), (-21, -133)),
}
TWO = Fraction(2)


def product(profile, a, b, c, types):
    """`a` is a row and `b` a column, of Python floats. `types` has the type names of a, b, c and d."""
    is_fp8 = types["a"] in ("e4m3", "e5m2")
    if profile == "zluda" and is_fp8:
        for first in range(0, len(a), 16):
            c = exact_sum(a[first : first + 16], b[first : first + 16], c, "f32")
        return exact_sum([], [], c, types["d"])
    if profile in ("ideal", "zluda"):
        return exact_sum(a, b, c, types["d"])
    half, tf32, fp8, floors = CHIPS[profile]
    rule = fp8 if is_fp8 else tf32 if types["a"] == "tf32" else half
    if rule == "through f16":
        total, as_f16 = 0.0, types | {"a": "f16", "b": "f16"}
        for remainders in ((0, 1), (2, 3)):
            chosen = [k for k in range(len(a)) if k % 4 in remainders]
            total = fused_step([a[k] for k in chosen], [b[k] for k in chosen], total, as_f16, half[1], floors)
        return exact_sum([total], [1.0], c, types["d"])
    length, kept = rule
    for first in range(0, len(a), length):
        c = fused_step(a[first : first + length], b[first : first + length], c, types, kept, floors)
    return c


def exact_sum(a, b, c, result):
    terms = [*(x * y for x, y in zip(a, b, strict=True)), c]  # exact, as no factor has over 24 bits
    return rounded(sum(map(Fraction, terms)), result) if all(map(math.isfinite, terms)) else sum(terms)


def fused_step(a, b, c, types, kept, floors):
    terms = [*(x * y for x, y in zip(a, b, strict=True)), c]
    if not all(map(math.isfinite, terms)):
        return sum(terms)
    exponents = [_exponent(x, types["a"]) + _exponent(y, types["b"]) for x, y in zip(a, b, strict=True) if x * y]
    exponents += [_exponent(c, types["c"])] if c else []
    unit = TWO ** (max([floors[types["c"] == "f32"], *exponents]) - kept)
    total = unit * sum(math.trunc(Fraction(term) / unit) for term in terms)
    return 0.0 + (rounded(total, "f16") if types["c"] == "f16" else rounded(total, "f32", math.trunc, min(kept, 23)))


def rounded(exact, kind, to_integer=round, fraction_bits=None):
    limits = np.finfo(DTYPES[kind])
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < TWO**exponent
    unit = TWO ** (max(exponent, limits.minexp) - (fraction_bits or limits.nmant))
    size = abs(to_integer(exact / unit)) * unit
    return (-1 if exact < 0 else 1) * (math.inf if size >= TWO**limits.maxexp else float(size))


def _exponent(x, kind):
    return max(math.frexp(x)[1] - 1, LOWEST_EXPONENT[kind])
