"""Record the forms of mma.sync and wmma that ptxas accepts: python -m tests.hardware.record_matrices [FILE ROUNDS]

It needs a card and ptxas. It rewrites tests/data/matrices.npz, or writes a file with ROUNDS times as many operands.
Nothing here knows a fragment's layout: products take and give bare registers, and transfers move numbered bytes.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count, product
from pathlib import Path

import numpy as np

FLOATS = {"e4m3": (4, 3), "e5m2": (5, 2), "f16": (5, 10), "bf16": (8, 7), "tf32": (8, 23), "f32": (8, 23)}
FLOATS |= {"f64": (11, 52)}  # bits of the exponent and of the fraction
KINDS = ("normal", "wide", "cancelling", "subnormal", "special", "sparse", "bits", "huge")
ORDERS, ACCUMULATORS, MODES = ("row", "col"), ("f16", "f32"), ("", ".rn", ".rz", ".rm", ".rp")
WMMA_SHAPES = ("m16n16k16", "m32n8k16", "m8n32k16")
AREA = 8192  # bytes of memory that a transfer may reach

KERNEL = """.version 8.7
.target sm_90
.address_size 64
.visible .entry k(.param .u64 in, .param .u64 out) {{
.reg .b{bits} a<8>, b<8>, c<8>, d<8>; .reg .b64 %in, %out, %p, %q; .reg .b32 %t, %b, %i, %s, %v; .reg .pred %more;
ld.param.u64 %in, [in]; ld.param.u64 %out, [out]; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; mad.lo.u32 %i, %b, 32, %t;
{body}
}}"""


def bits_of(kind):
    return 1 + sum(FLOATS[kind]) if kind in FLOATS else int(kind[1:])


def register_count(instruction, shape, role, kind):
    m, n, k = map(int, re.findall(r"\d+", shape))
    if instruction == "wmma" and kind == "f16" and role in "ab":
        return 8
    products = 4 if shape == "m8n8k4" and kind != "f64" else 1
    return products * {"a": m * k, "b": k * n}.get(role, m * n) * bits_of(kind) // 32 // max(32, bits_of(kind))


def products():
    """Candidates: (opcode, shape, the types of A, B, C and D)."""

    def mma(shape, a, b, c, d, orders="row.col", suffix=""):
        return f"mma.sync.aligned.{shape}.{orders}.{d}.{a}.{b}.{c}{suffix}", shape, a, b, c, d

    def wmma(shape, a, c, d, orders="row.col", suffix=""):
        types = f"{d}.{c}" if a == "f16" else f"{d}.{a}.{a}.{c}"
        return f"wmma.mma.sync.aligned.{orders}.{shape}.{types}{suffix}", shape, a, a, c, d

    all_orders = [".".join(pair) for pair in product(ORDERS, ORDERS)]
    for c, d in product(ACCUMULATORS, ACCUMULATORS):
        yield from (mma("m8n8k4", "f16", "f16", c, d, orders) for orders in all_orders)
        yield from (wmma(shape, "f16", c, d, orders) for shape in WMMA_SHAPES for orders in all_orders)
        if c != d:
            yield from (mma(shape, "f16", "f16", c, d) for shape in ("m16n8k8", "m16n8k16"))
            yield from (mma(shape, "e4m3", "e4m3", c, d) for shape in ("m16n8k16", "m16n8k32"))
    for shape, mode in product(("m8n8k4", "m16n8k4", "m16n8k8", "m16n8k16"), MODES):
        yield mma(shape, *["f64"] * 4, suffix=mode)
    yield from (wmma("m8n8k4", *["f64"] * 3, suffix=mode) for mode in MODES[1:])
    for orders in all_orders:
        yield wmma("m8n8k4", *["f64"] * 3, orders)
        yield wmma("m16n16k8", "tf32", "f32", "f32", orders)
        yield from (wmma(shape, "bf16", "f32", "f32", orders) for shape in WMMA_SHAPES)
        yield from (wmma(shape, "s8", "s32", "s32", orders) for shape in WMMA_SHAPES)
    for suffix in ("", ".satfinite"):
        for shape, a, b in product(("m8n8k32", "m16n8k32", "m16n8k64"), ("s4", "u4"), ("s4", "u4")):
            yield mma(shape, a, b, "s32", "s32", suffix=suffix)
        yield from (mma(shape, "s8", "u8", "s32", "s32", suffix=suffix) for shape in ("m8n8k16", "m16n8k32"))
        yield from (wmma("m8n8k32", a, "s32", "s32", suffix=suffix) for a in ("s4", "u4"))
        yield from (wmma(shape, "u8", "s32", "s32", suffix=suffix) for shape in WMMA_SHAPES)
    yield from (wmma(shape, "s8", "s32", "s32", suffix=".satfinite") for shape in WMMA_SHAPES)
    for suffix in (".xor.popc", ".and.popc"):
        for shape in ("m8n8k128", "m16n8k128", "m16n8k256"):
            yield mma(shape, "b1", "b1", "s32", "s32", suffix=suffix)
        opcode, *rest = wmma("m8n8k128", "b1", "s32", "s32")
        yield opcode.replace(".mma", f".mma{suffix}"), *rest


def transfers():
    """Candidates: (role, shape, type, order)."""
    families = [(shape, "f16 bf16 s8 u8", "f16 f32 s32") for shape in WMMA_SHAPES]
    families += [("m16n16k8", "tf32", "f32"), ("m8n8k4", "f64", "f64")]
    families += [("m8n8k32", "s4 u4", "s32"), ("m8n8k128", "b1", "s32")]
    for shape, factors, accumulators in families:
        yield from product("ab", [shape], factors.split(), ORDERS)
        yield from product("cd", [shape], accumulators.split(), ORDERS)


def floats(rng, kind, flavour, size, is_addend):
    exponent_bits, fraction_bits = FLOATS[kind]
    bias, top = (1 << exponent_bits - 1) - 1, (1 << exponent_bits) - 1
    spread, degree = min(bias // 2, 30), 1 + is_addend
    low, high = {
        "wide": (bias - spread, bias + spread),
        "cancelling": (bias, bias),
        "subnormal": (0, 2) if is_addend else (0, bias // 2 + 2) if bias < 16 else (bias // 2 - 12, bias // 2),
        "bits": (0, top - 1),
        "huge": (bias + degree * (bias // 2) - 2, bias + degree * (bias // 2)),
    }.get(flavour, (bias - 2, bias + 1))
    exponent = rng.integers(low, high + 1, size, np.uint64)
    fraction = rng.integers(0, 4 if flavour == "cancelling" else 1 << fraction_bits, size, np.uint64)
    chance = rng.random(size)
    if flavour == "special":
        exponent[chance < 0.08], exponent[chance > 0.9] = top, 0
        fraction[(chance < 0.05) | (chance > 0.9)] = 0
    if flavour == "sparse":
        exponent[chance < 0.8], fraction[chance < 0.75] = 0, 0
    sign = rng.integers(0, 2, size, np.uint64)
    return ((sign << exponent_bits | exponent) << fraction_bits | fraction).astype(f"u{bits_of(kind) // 8}")


def operands(a, c, rounds):
    """For each tile and lane, eight registers of each of A, B and C."""
    rng, size = np.random.default_rng(0), 32 * 8 * (8 if a == "f64" else 4)

    def part(kind, flavour, is_addend):
        if kind in FLOATS:
            return floats(rng, kind, flavour, size * 8 // bits_of(kind), is_addend)
        if is_addend and flavour == "huge":  # on both sides of the limits of s32
            return ((rng.integers(-64, 64, size // 4) << rng.integers(0, 12, size // 4)) + (1 << 31)).astype("u4")
        return rng.integers(0, 256, size, np.uint8)

    flavours = (KINDS if a in FLOATS else ("bits", "huge")) * rounds
    tiles = [[part(a, each, False), part(a, each, False), part(c, each, True)] for each in flavours]
    return np.array([np.hstack([each.view(np.uint8).reshape(32, -1) for each in tile]) for tile in tiles])


def listed(role, number):
    return "{" + ", ".join(f"{role}{index}" for index in range(number)) + "}"


def moves(load, role, number, size, place):
    template = "ld.global.b{0} {1}, [{2}];" if load else "st.global.b{0} [{2}], {1};"
    return " ".join(template.format(8 * size, f"{role}{index}", f"{place}+{index * size}") for index in range(number))


def product_form(opcode, shape, a, b, c, d, rounds):
    instruction, size, types = opcode.partition(".")[0], 8 if a == "f64" else 4, {"a": a, "b": b, "c": c, "d": d}
    counts = {role: register_count(instruction, shape, role, kind) for role, kind in types.items()}
    lines = [f"mad.wide.u32 %in, %i, {24 * size}, %in; mad.wide.u32 %out, %i, {counts['d'] * size}, %out;"]
    lines += [moves(True, role, counts[role], size, f"%in+{8 * size * n}") for n, role in enumerate("abc")]
    lines += [f"{opcode} {', '.join(listed(role, counts[role]) for role in 'dabc')};"]
    lines += [moves(False, "d", counts["d"], size, "%out")]
    data, ptx = operands(a, c, rounds), KERNEL.format(bits=8 * size, body="\n".join(lines))
    form = {"name": opcode, "family": "product", "ptx": ptx, "grid": len(data), "matrix": {"shape": shape, **types}}
    return form, data, len(data) * 32 * counts["d"] * size


def transfer_form(role, shape, kind, order, turn):
    """Block 0 moves the low byte of each byte's number, from 1, and block 1 the high byte."""
    m, n, k = map(int, re.findall(r"\d+", shape))
    line = {"a": (m, k), "b": (k, n)}.get(role, (m, n))[order == "row"]
    space, padding = (".global", ".shared", "")[turn % 3], (0, 16, 48, 0, 32)[turn % 5]
    stride = line + 8 * padding // bits_of(kind)
    size, number = 8 if kind == "f64" else 4, register_count("wmma", shape, role, kind)
    opcode = f"wmma.{'store' if role == 'd' else 'load'}.{role}.sync.aligned.{order}.{shape}{space}.{kind}"
    place, registers = "tile" if space == ".shared" else "%out" if role == "d" else "%in", listed("d", number)
    statement = f"{opcode} [{place}], {registers}" if role == "d" else f"{opcode} {registers}, [{place}]"
    statement += f", {stride};" if padding else ";"

    def each_word(label, work):
        return f"shl.b32 %s, %t, 2; {label}: mov.u32 %i, tile; add.u32 %i, %i, %s; cvt.u64.u32 %q, %s; {work}" + (
            f" add.u32 %s, %s, 128; setp.lt.u32 %more, %s, {AREA}; @%more bra {label}; bar.sync 0;"
        )

    lines = [f".shared .align 128 .b8 tile[{AREA}]; mad.wide.u32 %in, %b, {AREA}, %in;"]
    if role == "d":
        lines += [f"mad.wide.u32 %out, %b, {AREA}, %out; mad.wide.u32 %p, %t, {number * size}, %in;"]
        lines += [moves(True, "d", number, size, "%p"), statement]
        if space == ".shared":
            lines.insert(1, each_word("clear", "st.shared.b32 [%i], 0;"))
            copy = "ld.shared.b32 %v, [%i]; add.u64 %q, %q, %out; st.global.b32 [%q], %v;"
            lines += ["bar.sync 0;", each_word("copy", copy)]
    else:
        lines += [f"mad.wide.u32 %p, %i, {number * size}, %out;"]
        if space == ".shared":
            lines += [each_word("copy", "add.u64 %q, %q, %in; ld.global.b32 %v, [%q]; st.shared.b32 [%i], %v;")]
        lines += [statement, moves(False, "d", number, size, "%p")]
    form = {"name": opcode, "family": "transfer", "ptx": KERNEL.format(bits=8 * size, body="\n".join(lines))}
    form |= {"grid": 2, "matrix": {"shape": shape, "role": role, "type": kind, "order": order, "stride": stride}}
    numbers = np.arange(1, AREA + 1, dtype="<u2").view(np.uint8).reshape(-1, 2).T
    return form, numbers, 2 * (AREA if role == "d" else 32 * number * size)


def candidates(rounds):
    yield from (product_form(*each, rounds) for each in products())
    yield from (transfer_form(*each, turn) for each, turn in zip(transfers(), count()))


def is_accepted(candidate):
    command = ["ptxas", "-arch=sm_90a", "-o", os.devnull, "--input-as-string", candidate[0]["ptx"]]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print("refused:", candidate[0]["name"], done.stderr.splitlines()[0].rpartition(" : ")[2])
    return done.returncode == 0


def record(path, forms):
    from tests.hardware.gpu import run_on_gpu

    arrays, index, everything = {}, [], list(forms)

    def kept(array):
        key = hashlib.sha256(array.tobytes()).hexdigest()[:10]
        arrays[key] = array.ravel()
        return key

    with ThreadPoolExecutor() as pool:
        verdicts = list(pool.map(is_accepted, everything))
    for (form, data, size), accepted in zip(everything, verdicts, strict=True):
        if accepted:
            output = run_on_gpu(form["ptx"], data, size, form["grid"], form.get("block", 32))
            index.append({"block": 32} | form | {"input": kept(data), "output": kept(output)})
    np.savez_compressed(path, index=json.dumps(index), **arrays)


if __name__ == "__main__":
    path, rounds = sys.argv[1:] or (Path(__file__).parents[1] / "data" / "matrices.npz", 1)
    record(path, candidates(int(rounds)))
