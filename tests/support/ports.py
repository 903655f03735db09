"""Ports with planted faults, and the stored lists and metrics of d4r's scripts worked out apart from rrlab's."""

import ml_dtypes
import numpy as np

import rrlab

SHIFT = (4, 2)


def edited(result, name, index, change):
    """A copy of `result` in which `change` maps the stored bits of some elements of an output to new ones."""
    place = result.launch.regions[name].place(result.launch)
    buffer = result.buffers[place.allocation].copy()
    values = place.read(buffer).copy()
    bits = values.view(f"u{values.itemsize}")
    bits[index] = change(bits[index])
    place.write(buffer, values)
    return result.replace(buffers={place.allocation: buffer}, origin="port")


def with_byte(result, allocation, offset, value):
    buffer = result.buffers[allocation].copy()
    buffer[offset] = value
    return result.replace(buffers={allocation: buffer}, origin="port")


def tokens_of(block, side=8):
    """The rows and columns of a block in a full-size output; with a side of 4, in a merged one."""
    left, top = (side * at - shift * side // 8 for at, shift in zip(block[:2], SHIFT, strict=True))
    return np.s_[max(top, 0) : top + side, max(left, 0) : left + side]


def stored_list(result, regions, blocks):
    """Of an encoder. `regions` are those of a reference's launch."""
    outputs = {
        side: result.view(regions[name]).values.astype(np.float64) for name, side in (("output", 8), ("merged", 4))
    }
    return np.concatenate(
        [values[tokens_of(block, side)].ravel() for block in blocks for side, values in outputs.items()]
    )


def metrics(expected, actual, names):
    error, peak = np.abs(actual - expected), max(1, np.abs(expected).max())
    rms = np.sqrt(np.mean(error**2))
    codes = (each.astype(ml_dtypes.float8_e4m3fn).view(np.uint8).astype(int) for each in (expected, actual))
    ranks = [np.where(each & 0x80, -(each & 0x7F), each) for each in codes]
    texts = {
        "elements": error.size,
        "max_abs": f"{error.max():.9g}",
        "max_rel": f"{(error / np.maximum(np.abs(expected), 0.001)).max():.9g}",
        "rms": f"{rms:.9g}",
        "peak": f"{peak:.9g}",
        "psnr_db": f"{20 * np.log10(peak / rms):.6g}" if rms else "inf",
        "identical": f"{np.mean(error == 0):.9g}",
        "max_fp8_steps": np.abs(ranks[0] - ranks[1]).max(),
    }
    return " ".join(f"{name}={texts[name]}" for name in names.split())


def stand_in(name):
    """An example's launch, and a correct port of it."""
    launch = rrlab.example_capture(name).launches[0]
    return launch, rrlab.reference(launch, "vendor" if name == "k_enc2" else None, "ideal")
