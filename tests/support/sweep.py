"""Scalar statements applied to edge cases and random operands, many to a kernel.

A form is [statement, result types, operand types]. Its results are d and e, and its operands a, b, c and f.
"""

import functools
import gzip
import hashlib
import itertools
import json
from pathlib import Path

import numpy as np

import rrlab
from rrlab.machine.registers import TYPES
from tests.support.kernels import HEADER

DIGESTS = Path(__file__).parents[1] / "data" / "sweep_digests.json.gz"
RESULTS, OPERANDS = "de", "abcf"
BLOCK, GRID = 128, 16
THREADS = BLOCK * GRID
_BATCH = 100


def recorded_digests():
    """Pairs of a form and the digest of what the card gave."""
    return json.loads(gzip.decompress(DIGESTS.read_bytes()))


def digest(results):
    return hashlib.sha256(results.tobytes()).hexdigest()[:12]


def batches(forms):
    """Forms that can share a kernel."""
    for _, alike in itertools.groupby(sorted(forms, key=lambda form: form[2]), key=lambda form: form[2]):
        alike = list(alike)
        yield from (alike[first : first + _BATCH] for first in range(0, len(alike), _BATCH))


def results(batch, run=None):
    """u64[form][thread][result], from a replay or from `run(ptx, data, size, grid, block)`."""
    out = (run or _replay)(kernel(batch), operands(tuple(batch[0][2])), len(batch) * THREADS * 16, GRID, BLOCK)
    return out.view(np.uint64).reshape(len(batch), THREADS, 2)


def kernel(batch):
    """Each form takes one line, from line 6."""
    text = f"{HEADER}.visible .entry k(.param .u64 in, .param .u64 out) {{\n.reg .b64 %in, %out; .reg .b32 %i, %t, %w;"
    text += f"mov.u32 %i, %ctaid.x; mov.u32 %t, %tid.x; mad.lo.u32 %i, %i, {BLOCK}, %t; ld.param.u64 %in, [in];"
    text += "ld.param.u64 %out, [out]; mad.wide.u32 %in, %i, 32, %in; mad.wide.u32 %out, %i, 16, %out;"
    for number, (name, kind) in enumerate(zip(OPERANDS, batch[0][2], strict=False)):
        load = f"ld.global.{_register(kind)} {name}, [%in+{8 * number}];"
        test = f"ld.global.u32 %w, [%in+{8 * number}]; setp.ne.u32 {name}, %w, 0;"
        text += f".reg .{_register(kind)} {name}; {test if kind == 'pred' else load}"
    for number, (statement, kinds, _) in enumerate(batch):
        declared, stored = "", ""
        for position, (name, kind) in enumerate(zip(RESULTS, kinds, strict=False)):
            place = f"[%out+{16 * THREADS * number + 8 * position}]"
            declared += f".reg .{_register(kind)} {name};"
            stored += (
                f"@{name} st.global.u8 {place}, 1;"
                if kind == "pred"
                else f"st.global.{_register(kind)} {place}, {name};"
            )
        text += f"\n{{ {declared} {statement}; {stored} }}"
    return text + "\n}"


@functools.cache
def operands(kinds):
    """u64[thread][4]. The first half pairs every edge case with every other."""
    table = np.zeros((THREADS, 4), np.uint64)
    for position, kind in enumerate(kinds):
        element, packed = TYPES[kind]
        for part in range(packed):
            noise = np.frombuffer(hashlib.shake_128(f"{kind} {position} {part}".encode()).digest(16 * THREADS), "<u8")
            table[:, position] |= _elements(element, position + 2 * part, *noise.reshape(2, -1)) << part * element.bits
    return table


def _elements(element, position, noise, choice):
    if element.bits == 1:
        return noise & 1
    edges, thread = np.array(_edges(element), np.uint64), np.arange(THREADS)
    values = noise >> 64 - element.bits
    if element.is_float:  # of moderate size or near the ends of the range, and often with ties
        top = element.infinity >> element.fraction_bits
        centres = np.array([element.bias] * 4 + [3, top - 3, element.bias - min(20, element.bias), top // 4])
        exponent = np.clip(centres[choice % 8] + (choice >> 8 & 15).astype(int) - 4, 0, top - 1).astype(np.uint64)
        dropped = np.where(choice >> 16 & 1, (choice >> 24) % element.fraction_bits, 0)
        fraction = values % (1 << element.fraction_bits) >> dropped << dropped
        values = values & element.sign_bit | exponent << element.fraction_bits | fraction
    else:
        values = np.where(choice & 1, values >> (choice >> 8) % element.bits, values)
    index = (thread % 32, thread // 32 % 32, choice % 32, choice // 32 % 32)[position % 4]
    return np.where(thread < 32 * 32, edges[index], values)


def _edges(element):
    sign, ones = element.sign_bit, (1 << element.bits) - 1
    if not element.is_float:
        numbers = [0, 1, 2, 3, 7, 8, 15, 16, 24, 31, 32, 33, 63, 64, 127, 128, 255, 256, 257, 0x7FFF, 0x8000, 0xFFFF]
        return [
            each & ones
            for each in (*numbers, (1 << 24) + 1, sign - 1, sign, sign + 1, -1, -2, -32, -128, -129, -0x8001)
        ]
    least, one = 1 << element.fraction_bits, element.one
    magnitudes = [0, 1, least - 1, least, least + 1, one - least, one - 1, one, one + 1, one + least // 2]
    magnitudes += [one + least + least // 4, element.largest, element.infinity, element.infinity + 1, sign - 2]
    magnitudes.append(min(one + 31 * least, element.largest - 1))
    return [each & ones for each in magnitudes] + [each & ones | sign for each in magnitudes]


def _register(kind):
    return kind if kind == "pred" else f"b{max(TYPES[kind].bits, 16)}"


def _replay(ptx, data, size, grid, block):
    launch = rrlab.Launch.from_arrays(ptx, "k", [data, np.zeros(size, np.uint8)], grid, block)
    return rrlab.replay(launch, numerics="sm_90", progress=False).buffers[1]
