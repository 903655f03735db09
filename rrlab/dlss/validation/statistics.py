"""The summaries that d4r's scripts print without a verdict. Their PSNR has no least peak, and is always finite."""

import math

import numpy as np
from numpy.typing import NDArray

from rrlab.comparison.elements import ElementType, Reals, bits_of
from rrlab.dlss.validation.check import Check
from rrlab.numerics.formats import Format, encode

_LEAST_MAGNITUDE = 2.0**-10
_F16_FRACTION_BITS = 10
_LEAST_MEAN_SQUARE = 1e-30


def statistics(check: Check) -> dict[str, float]:
    """Shares count every element. Errors and the PSNR leave out pairs that are not finite."""
    is_k, element = check.call.layer.network == "K", check.call.layer.format
    finite = within_1 = within_4 = 0
    largest = total = squares = peak = 0.0
    for block in check.ranking:
        expected, actual = check.stored_lists(block)
        kept = np.isfinite(expected) & np.isfinite(actual)
        expected, actual = expected[kept], actual[kept]
        distance = _ulps(expected, actual) if is_k else _steps(expected, actual, element)
        finite += len(distance)
        within_1 += int((distance <= 1).sum())
        within_4 += int((distance <= 4).sum())
        total += float(distance.sum())
        squares += float(np.square(actual - expected).sum())
        largest = max(largest, float(distance.max(initial=0)))
        peak = max(peak, float(np.abs(expected).max(initial=0)))

    elements, differing, zeros = (int(check.columns[name].sum()) for name in ("elements", "differing", "signed_zero"))
    psnr = 10 * math.log10(peak**2 / max(squares / finite, _LEAST_MEAN_SQUARE)) if peak else math.nan
    if not is_k:
        equal = 1 - (differing - zeros) / elements
        return {"equal_values": equal, "within_1_step": within_1 / elements, "max_steps": largest, "psnr_db": psnr}
    return {
        "equal_bits": 1 - differing / elements,
        "within_1_ulp": within_1 / elements,
        "within_4_ulp": within_4 / elements,
        "max_ulp": largest,
        "mean_ulp": total / finite if finite else math.nan,
        "finite": finite / elements,
        "psnr_db": psnr,
    }


def _ulps(expected: Reals, actual: Reals) -> NDArray[np.float64]:
    exponent = np.floor(np.log2(np.maximum(np.abs(expected), _LEAST_MAGNITUDE)))
    return np.asarray(np.abs(actual - expected) / np.exp2(exponent - _F16_FRACTION_BITS))


def _steps(expected: Reals, actual: Reals, element: Format) -> Reals:
    return ElementType.plain(element).steps(bits_of(encode(expected, element)), bits_of(encode(actual, element)))
