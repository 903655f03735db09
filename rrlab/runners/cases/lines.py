"""The lines that d4r's kcase.py prints, for scripts that search for them."""

from collections.abc import Iterator

import numpy as np

from rrlab.comparison.comparison import Comparison
from rrlab.comparison.pair import Pair, chunks


def surface_lines(comparison: Comparison) -> Iterator[str]:
    for pair in comparison.pairing.pairs:
        if pair.place and pair.place.target.kind == "surface" and pair.size:
            figures = comparison.outputs[pair.name].figures
            differing = int(figures["differing"])
            yield (
                f"{pair.name}: {pair.size} values, {differing} differ ({100 * differing / pair.size:.4f}%), "
                f"max |diff| {figures['max_abs']:.6g}, mean |ref| {_mean_magnitude(pair):.4g}"
            )


def _mean_magnitude(pair: Pair) -> float:
    """Of the expected values that are compared and finite."""
    assert pair.element
    total, count = 0.0, 0
    for window in chunks(pair):
        values = pair.element.values(window.of(pair.expected.bits), np.arange(window.low, window.high))
        counted = np.isfinite(values) & (True if window.compared is None else window.compared)
        total += np.abs(values[counted]).sum()
        count += int(counted.sum())
    return total / count if count else np.nan
