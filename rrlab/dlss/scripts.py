"""What d4r's scripts do around a validation: the blocks they sample, the PTX they save, and the lines they print.

The lines are theirs to the letter, because users grep for them.
"""

import math
import os
import random
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Launch, refuse_inside_its_capture
from rrlab.capture.ptx import find_modules
from rrlab.comparison.elements import ElementType, Reals, bits_of
from rrlab.dlss.checks import Check
from rrlab.errors import Error
from rrlab.files import absolute, read_bytes, write_file
from rrlab.model.memory import Dim3
from rrlab.numerics.formats import Format, encode

_LEAST_DIVISOR = 0.001
_BLOCK_WORD = {"K": "window", "M": "block"}
_M_METRICS = ("elements", "max_abs", "max_rel", "rms", "psnr_db", "identical", "max_fp8_steps")
_MODEL_METRICS = {"K": ("elements", "max_abs", "max_rel", "rms", "psnr_db"), "M": _M_METRICS}
_PTX_METRICS = {"K": ("max_abs", "max_rel", "rms", "peak", "psnr_db"), "M": _M_METRICS}
_FORMATS = {"elements": ".0f", "max_fp8_steps": ".0f", "psnr_db": ".6g"}
_LEAST_MAGNITUDE = 2.0**-10
_F16_FRACTION_BITS = 10
_LEAST_MEAN_SQUARE = 1e-30
_LONGEST_NAME = 200


def sample_blocks(grid: Dim3, count: int) -> list[Dim3]:
    """The corners and the middles of the edges, however small `count` is, and then blocks at random."""
    width, height, _ = grid
    left, right, top, bottom = 0, width - 1, 0, height - 1
    chosen = {(x, y) for x in (left, width // 2, right) for y in (top, bottom)}
    chosen |= {(left, height // 2), (right, height // 2)}
    generator = random.Random(1)
    while len(chosen) < min(count, width * height):
        chosen.add((generator.randrange(width), generator.randrange(height)))
    return [(x, y, 0) for x, y in sorted(chosen)]


def save_ptx(launch: Launch, folder: Path) -> None:
    """The PTX that a validation replayed. It is the vendor's, so it is saved only on request."""
    launch = launch.original or launch
    assert launch.defaults.ptx is not None
    refuse_inside_its_capture(launch, folder)
    module = find_modules(launch.defaults.ptx, launch.kernel)[-1]
    name = re.sub(r"[^A-Za-z0-9_]", "_", launch.kernel)[:_LONGEST_NAME]
    target = absolute(folder) / f"{name}.ptx"
    if not os.path.lexists(target):
        write_file(target, module.data)
    elif read_bytes(target) != module.data:  # it may be an edited copy, and nothing in it would tell
        raise Error(f"{target} exists and is not this PTX, so it is left as it is. Move it, or name another folder.")


def fail_line(network: str, has_ptx: bool, reason: str) -> str:
    return f"FAIL {network}_{'PTX_REFERENCE' if has_ptx else 'REPLAY'} {' '.join(reason.split())}"


def model_lines(check: Check, reason: str | None, architecture: str | None) -> list[str]:
    """Of the port against the model. The metrics pool every checked block, though each is gated by itself."""
    network, limits, checked = check.call.layer.network, check.limits, check.count("ran")
    label = f"{network}_REPLAY_REFERENCE kernel={check.call.layer.short}"
    lines = []
    if not check.count("nonfinite"):
        figures = _pooled(check)
        lines.append(_metrics_line(label, _MODEL_METRICS[network], figures, check.differing_values()))
        if network == "K":
            lines.append(
                f"K_REPLAY_LIMIT windows={checked} max_abs_limit={limits.max_abs_at(figures['peak']):.9g} "
                f"min_psnr_db={limits.min_psnr:g} real_capture={limits.real_capture:d}"
            )
    if reason:
        return [*lines, fail_line(network, False, reason + _largest_error(check))]
    words = [f"blocks={checked}"] if network == "M" else []
    if architecture:
        words.append(f"architecture={architecture}")
    return [*lines, " ".join(["PASS", label, *words, "nan_inf=0"])]


def ptx_lines(
    port: Check, model: Check, blocks: Sequence[Dim3], statements: Callable[[Dim3], int], reason: str | None
) -> list[str]:
    """Of the three-way check: three lines for each of `blocks`, as far as the first in which the port fails."""
    network, layer = port.call.layer.network, f"layer={port.call.layer.short}"
    lines = []
    for block in blocks:
        lines.append(
            f"PTX_REFERENCE {layer} {_BLOCK_WORD[network]}={block[0]},{block[1]} statements={statements(block)}"
        )
        for label, check in (("PTX_VS_NATIVE", port), ("PTX_VS_NUMPY", model)):
            figures = check.figures_of(block)
            if figures["nonfinite"] or not figures["elements"]:
                break
            lines.append(_metrics_line(label, _PTX_METRICS[network], figures, [check.stored_lists(block)]))
        if port.figures_of(block)["failed"]:
            break
    if reason:
        return [*lines, fail_line(network, True, reason)]
    return [*lines, f"PASS {network}_PTX_REFERENCE {layer} {_BLOCK_WORD[network]}s={port.count('ran')} nan_inf=0"]


def _pooled(check: Check) -> dict[str, float]:
    """The figures of the outputs together. The comparison's own take in the inputs and the weights too."""
    outputs = [each.figures for name, each in check.comparison.outputs.items() if name in check.call.outputs]
    figures = {name: sum(each[name] for each in outputs) for name in ("elements", "differing", "signed_zero")}
    figures |= {name: max(each[name] for each in outputs) for name in ("max_abs", "max_steps", "peak")}
    rms = math.sqrt(sum(each["rms"] ** 2 * each["elements"] for each in outputs) / figures["elements"])
    return figures | {"rms": rms, "psnr": 20 * math.log10(figures["peak"] / rms) if rms else math.inf}


def _metrics_line(
    label: str, names: Sequence[str], figures: Mapping[str, float], lists: Iterable[tuple[Reals, Reals]]
) -> str:
    """`lists` are for `max_rel`, whose least divisor a Comparison does not have."""
    relative = (np.abs(actual - expected) / np.maximum(np.abs(expected), _LEAST_DIVISOR) for expected, actual in lists)
    metrics = {
        **figures,
        "max_rel": max((each.max(initial=0) for each in relative), default=0),
        "psnr_db": figures["psnr"],
        "identical": 1 - (figures["differing"] - figures["signed_zero"]) / figures["elements"],
        "max_fp8_steps": figures["max_steps"],
    }
    return " ".join([label, *(f"{name}={metrics[name]:{_FORMATS.get(name, '.9g')}}" for name in names)])


def _largest_error(check: Check) -> str:
    """Where it first occurs when the stored lists of the checked blocks are joined, in the order of x and then y."""
    if not check.count("failed") or check.count("nonfinite"):
        return ""
    grid = check.call.launch.grid
    errors, sizes = (check.columns[name].reshape(grid[1], grid[0]).T for name in ("max_abs", "elements"))
    first = int(np.nanargmax(errors))
    x, y = divmod(first, grid[1])
    expected, actual = check.stored_lists((x, y, 0))
    at = int(np.abs(actual - expected).argmax())
    index = sizes.ravel()[:first].sum() + at
    return f"; largest error at index={index} expected={expected[at]:.9g} actual={actual[at]:.9g}"


def statistics(check: Check) -> dict[str, float]:
    """Shares count every element. Errors and the PSNR, which has no least peak, leave out pairs that are not finite."""
    is_k, element = check.call.layer.network == "K", check.call.layer.format
    finite = within_1 = within_4 = 0
    largest = total = squares = peak = 0.0
    for block in check.ranking:
        expected, actual = check.stored_lists(block)
        kept = np.isfinite(expected) & np.isfinite(actual)
        expected, actual = expected[kept], actual[kept]
        distance = _ulps(expected, actual) if is_k else _codes_apart(expected, actual, element)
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


def _codes_apart(expected: Reals, actual: Reals, element: Format) -> Reals:
    return ElementType.plain(element).ulps(bits_of(encode(expected, element)), bits_of(encode(actual, element)))
