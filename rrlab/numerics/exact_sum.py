"""A matrix product whose sums are exact, and rounded once."""

from rrlab.numerics.factors import STRIP, Factors, Tiles
from rrlab.numerics.floats import is_finite, narrow, round_to_odd, two_sum, widen
from rrlab.numerics.formats import E4M3, F64, PRED, Format
from rrlab.numerics.fragments import SIDE
from rrlab.numerics.lanes import Buffer, Cell, Value, constant, loop, repeat, rounding, scratch, when, where


def exact_sum(a: Tiles, b: Tiles, c: Value, result: Format) -> Value:
    """Sums rounded down and up in f64 enclose the exact one, and nearly always round to the same result."""
    factors, addends = Factors(a, b, F64), Buffer.holding(widen(c, F64))
    depths = range(SIDE * len(a))
    is_always_exact = a[0].format is b[0].format is E4M3  # its products span 36 bits
    lower, negated_upper, results = scratch(F64, len(c)), scratch(F64, len(c)), scratch(result, len(c))
    with rounding("rm"), loop(len(c), STRIP) as start:
        products = factors.plain_sums(start, depths)
        lower[start] = products + addends.read(start, STRIP)
        negated = -products if is_always_exact else factors.plain_sums(start, depths, negated=True)
        negated_upper[start] = negated - addends.read(start, STRIP)
    with loop(len(c), STRIP) as start:
        low, high = lower.read(start, STRIP), -negated_upper.read(start, STRIP)
        results[start] = narrow(low + 0, result)
        with when((low < high).any(), likely=False):
            unsure = results.read(start, STRIP).bits != narrow(high + 0, result).bits
            with when(unsure.any(), likely=False):
                exact = _distil(_terms(factors, start, depths), addends.read(start, STRIP), len(depths))
                results[start] = where(unsure, narrow(exact + 0, result), results.read(start, STRIP))
    return results.read(0, len(c))


def _terms(factors: Factors, start: Value, depths: range) -> Buffer:
    """The products of two rows, one strip for each k, with room for one more."""
    terms = scratch(F64, STRIP * (len(depths) + 1))
    with loop(STRIP, SIDE) as row:
        for pair, (a, b) in enumerate(factors.of_row(start + row, depths)):
            terms[row + STRIP * 2 * pair], terms[row + STRIP * (2 * pair + 1)] = (a * b).split(2)
    return terms


def _distil(terms: Buffer, addend: Value, count: int) -> Value:
    """The exact sum, rounded to odd. Error-free additions move it into the last terms, until nothing changes."""
    terms[STRIP * count] = addend
    changed = Cell(constant(1, PRED))
    with repeat(lambda: changed.value):
        changed.value = 0
        with loop(STRIP * count, STRIP) as index:
            before = terms.read(index + STRIP, STRIP)
            total, error = two_sum(terms.read(index, STRIP), before)
            changed.value |= ((total != before) & is_finite(total)).any()
            terms[index], terms[index + STRIP] = error, total
    return round_to_odd(terms.read(STRIP * count, STRIP), terms.read(STRIP * (count - 1), STRIP))
