"""Record tests/data/tensor_maps.npz on an sm_90 card: the driver's descriptors, and what copies through them do.

usage: python -m tests.hardware.record_tensor_maps FILE [ROUNDS]

Nothing here knows a descriptor's layout. With ROUNDS, the file has that many times the cases, and whole outputs.
"""

import ctypes
import functools
import itertools
import json
import math
import multiprocessing
import sys
import zlib

import numpy as np

from tests.hardware.record_asynchronous import reduction_operands
from tests.support import record_on_gpu as driver

TYPES = "u8 u16 u32 s32 u64 s64 f16 f32 f64 bf16 f32.ftz tf32 tf32.ftz".split()  # noqa: SIM905 (by CUtensorMapDataType)
SIZES = dict(zip(TYPES, (1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4), strict=True))
TENSOR_BYTES, TILE_BYTES = 1 << 16, 1 << 13
START = 4096  # of a map's tensor in its buffer, so that stray accesses on both sides show
_WORKERS = 8

_KERNEL = """.version 8.7
.target sm_90a
.address_size 64
.visible .entry k(.param .u64 map, .param .u64 out) {{
.shared .align 1024 .b8 tile[{size}]; .shared .align 8 .b64 bar;
.reg .pred %p; .reg .b16 %o<3>; .reg .b32 %c<5>, %i, %v, %at, %n; .reg .b64 %map, %out, %q;
ld.param.u64 %map, [map]; ld.param.u64 %out, [out];
mov.u32 %i, %tid.x; shl.b32 %i, %i, 2;
fill: cvt.u64.u32 %q, %i; add.u64 %q, %q, %out; ld.global.u32 %v, [%q];
mov.u32 %at, tile; add.u32 %at, %at, %i; st.shared.u32 [%at], %v;
add.u32 %i, %i, 1024; setp.lt.u32 %p, %i, {size}; @%p bra fill;
fence.proxy.async; bar.sync 0; mov.u32 %i, %tid.x; setp.ne.u32 %p, %i, 0; @%p bra done;
ld.global.v4.u32 {{%c0, %c1, %c2, %c3}}, [%map+128]; ld.global.v4.u32 {{%c4, %at, %n, %v}}, [%map+144];
ld.global.u16 %o0, [%map+160]; ld.global.u16 %o1, [%map+164]; ld.global.u16 %o2, [%map+168];
mov.u32 %v, tile; add.u32 %at, %at, %v; mbarrier.init.shared.b64 [bar], 1; fence.proxy.async;
fence.proxy.tensormap::generic.acquire.gpu [%map], 128;
{copy}
done: bar.sync 0; shl.b32 %i, %i, 2;
drain: mov.u32 %at, tile; add.u32 %at, %at, %i; ld.shared.u32 %v, [%at];
cvt.u64.u32 %q, %i; add.u64 %q, %q, %out; st.global.u32 [%q], %v;
add.u32 %i, %i, 1024; setp.lt.u32 %p, %i, {size}; @%p bra drain;
}}"""
# A load waits for a time. It then counts the bytes that it must expect for its mbarrier's phase to end.
_LOADED = f"""mov.u32 %n, 0; wait: nanosleep.u32 20000; add.u32 %n, %n, 1; setp.lt.u32 %p, %n, 20; @%p bra wait;
mbarrier.arrive.shared.b64 _, [bar]; mov.u32 %n, 0;
count: mbarrier.expect_tx.shared.b64 [bar], 16; add.u32 %n, %n, 16; mbarrier.test_wait.parity.shared.b64 %p, [bar], 0;
setp.ge.or.u32 %p, %n, {TILE_BYTES}, %p; @!%p bra count; st.global.u32 [%out+{TILE_BYTES}], %n;"""


def kernel(case):
    rank, is_im2col = len(case["shape"]), "pixels" in case
    place = "[%map, {" + ", ".join(f"%c{axis}" for axis in range(rank)) + "}]"
    if case["does"] == "load":
        offsets = ", {" + ", ".join(f"%o{axis}" for axis in range(rank - 2)) + "}" if is_im2col else ""
        opcode = f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.{'im2col' if is_im2col else 'tile'}"
        copy = f"{opcode}.mbarrier::complete_tx::bytes [%at], {place}, [bar]{offsets};\n{_LOADED}"
    else:
        opcode = f"async.bulk.tensor.{rank}d.global.shared::cta"
        opcode = f"cp.{opcode}" if case["does"] == "store" else f"cp.reduce.{opcode}.{case['does']}"
        copy = f"{opcode}{'.im2col_no_offs' if is_im2col else ''}.bulk_group {place}, [%at];"
        copy += "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
    return _KERNEL.format(size=TILE_BYTES, copy=copy)


def memory_before(case, descriptor):
    """The map with the operands after it, the buffer of its tensor, and the tile with room for a count."""
    operands = np.zeros(12, np.int32)
    operands[: len(case["at"])], operands[5] = case["at"], case["tile"]
    operands[8:][: len(case.get("offsets", ()))] = case.get("offsets", ())
    tensor = np.arange(1, TENSOR_BYTES // 2 + 1, dtype=np.uint16).view(np.uint8)
    tile = np.arange(0xC000, 0xC000 + TILE_BYTES // 2 + 2, dtype=np.uint16).view(np.uint8)
    if case.get("edges"):
        old, new = reduction_operands(case["type"].partition(".")[0].lstrip("t")).view(np.uint8)
        if "tf32" in case["type"]:  # ties, the largest numbers, and NaNs with low bits only
            ties = [0x3F801000, 0x3F803000, 0xBF801000, 0x3F800FFF, 0x7F7FFFFF, 0x7F7FF000, 0x7F800001, 0x1000]
            ties += [0x3000, 0x7FF000, 0x807FFFFF, 0x80001001, 0xFFC00000, 0x7FFFFFFF, 0x7FA12345, 0x2000]
            old[256:320] = new[320:384] = np.array(ties, np.uint32).view(np.uint8)
        tensor[START:][:1024], tile[:1024] = old, new
    return np.concatenate([descriptor, operands.view(np.uint8)]), tensor, tile


def _common(rng, rank, does, interleave):
    kind = str(rng.choice(TYPES if does == "load" else TYPES[:10]))
    swizzle = 1 if interleave == 2 else int(rng.integers(4))
    span = 16 << swizzle if swizzle else 16 * int(rng.integers(1, 9))
    row = span if rng.random() < 0.6 else 16 * int(rng.integers(1, span // 16 + 1))
    size, each = SIZES[kind], 16 // SIZES[kind]
    shape = [int(rng.integers(1, 2 * row // size + 2)), *rng.integers(1, (0, 0, 24, 8, 5, 4)[rank] + 1, rank - 1)]
    if interleave:
        shape[0] = int(rng.integers(1, 12))
    strides, reach = [], shape[0] * (16 * interleave or size)
    for length in shape[1:]:
        unit = 32 if interleave == 2 else 16
        strides.append((-(-reach // unit) + int(rng.integers(2))) * unit)
        reach = strides[-1] * int(length)
    lowest = -2 if does == "load" else 0
    return {
        "does": does,
        "type": kind,
        "shape": [int(length) for length in shape],
        "strides": strides,
        "steps": [int(step) for step in rng.choice([1, 1, 1, 2, 3], rank)] if rng.random() < 0.4 else [1] * rank,
        "interleave": interleave,
        "swizzle": swizzle,
        "promotion": int(rng.integers(4)),
        "fill": int("f" in kind and rng.random() < 0.5),
        "box": [row // size],
        "at": [each * int(rng.integers(lowest, 3)) if rng.random() < 0.5 else 0],
        "tile": 128 * int(rng.integers(8)) if rng.random() < 0.4 else 0,
        "reach": reach,
    }


def _tiled(rng, rank, does, interleave=0):
    case = _common(rng, rank, does, interleave)
    case["box"] += [int(length) for length in rng.integers(1, (0, 0, 20, 6, 4, 3)[rank] + 1, rank - 1)]
    case["at"] += [int(rng.integers(-(does == "load"), length // 2 + 1)) for length in case["shape"][1:]]
    if interleave:
        case["box"][0] = int(rng.choice([1, 3, 4, 8, 16]))
        case["at"][0] = int(rng.integers(-(does == "load"), 3))
    rows = math.prod(case["box"][1:]) * (case["box"][0] if interleave else 1)
    return case if rows * (32 if interleave else 128) <= TILE_BYTES - 1024 else None


def _im2col(rng, rank, does, interleave=0):
    case, is_load = _common(rng, rank, does, interleave), does == "load"
    lengths = case["shape"][: rank - 2] if interleave else case["shape"][1:-1]
    lower = [int(rng.integers(-2 * is_load, 2)) for _ in lengths]
    upper = [int(rng.integers(-2, 1 + 2 * is_load)) for _ in lengths]
    if any(length + high <= low for length, low, high in zip(lengths, lower, upper, strict=True)):
        return None
    inside = [int(rng.integers(low, length + high)) for length, low, high in zip(lengths, lower, upper, strict=True)]
    if interleave:
        case["box"] = [int(rng.choice([16, 32, 64])) // SIZES[case["type"]]]
        case["at"] = [*inside, int(rng.integers(2))]
    else:
        case["at"] += inside
    case["at"].append(int(rng.integers(case["shape"][-1])))
    offsets = [int(rng.integers(3)) * is_load for _ in lengths]
    return case | {"lower": lower, "upper": upper, "pixels": int(rng.integers(1, 50)), "offsets": offsets}


def _plain(kind, does, **changes):
    """A box of 1,024 bytes that is the whole tensor."""
    length = 128 // SIZES[kind]
    case = {"does": does, "type": kind, "shape": [length, 8], "strides": [128], "box": [length, 8], "at": [0, 0]}
    return case | {"steps": [1, 1], "interleave": 0, "swizzle": 0, "promotion": 0, "fill": 0, "tile": 0} | changes


def _drawn(make, count, *arguments):
    rng = np.random.default_rng(zlib.crc32(repr((make.__name__, arguments)).encode()))
    cases = (make(rng, *arguments) for _ in itertools.count())
    return itertools.islice((each for each in cases if each and each.pop("reach") < TENSOR_BYTES // 2), count)


def copies(rounds):
    for rank, does in itertools.product(range(1, 6), ("load", "store")):
        yield from _drawn(_tiled, (16 if does == "load" else 8) * rounds, rank, does)
        if rank >= 3:
            yield from _drawn(_im2col, (12 if does == "load" else 6) * rounds, rank, does)
    for kind in TYPES:
        yield from (_plain(kind, does, edges=True) for does in ("load", "store", "add", "min"))
        if "f" in kind:
            yield _plain(kind, "load", fill=1, at=[0, 4])
    for does, kinds in {"max": "u32 s32 u64 s64 f16 bf16", "inc dec": "u32 s32", "and or xor": "u32 s32 u64"}.items():
        yield from (_plain(kind, each, edges=True) for each in does.split() for kind in kinds.split())
    yield _plain("u32", "add", shape=[29, 7], swizzle=3, at=[4, 2])
    for length in (1 << 31, (1 << 31) + 1, 1 << 32):
        yield from (_plain("f16", "load", shape=shape) for shape in ([64, length], [length, 8]))
    yield from (_plain("f16", "load", at=at) for at in ([0, -(1 << 31)], [-(1 << 31), 0], [0, (1 << 31) - 1]))
    yield _plain("f16", "load", strides=[0])
    yield _plain("f16", "load", strides=[48])
    for rank, does, interleave in itertools.product((3, 4, 5), ("load", "store"), (1, 2)):
        yield from _drawn(_tiled, 5 * rounds, rank, does, interleave)
        yield from _drawn(_im2col, 3 * rounds, rank, does, interleave)
    ragged = {"shape": [64, 8, 1 << 30], "strides": [128, 1 << 35], "box": [64, 8, 1], "steps": [1] * 3}
    yield _plain("f16", "load", **ragged, at=[0, 0, 1 << 29])  # its address wraps around
    yield from (_plain(kind, "load", fill=1, shape=[7, 3], at=[-4, -1]) for kind in ("tf32", "f32", "f64"))
    # What a card may refuse.
    yield from (_plain("f16", does, at=at) for does in ("load", "store") for at in ([4, 0], [-8, 0], [0, -1]))
    yield from (_plain("f16", "load", tile=tile) for tile in (16, 64))
    yield from (_plain(kind, does, edges=True) for does in ("inc", "xor") for kind in ("u16", "s64", "f32", "f16"))
    column = {"shape": [64, 6, 4], "strides": [128, 768], "steps": [1] * 3, "box": [64], "pixels": 9, "offsets": [0]}
    for does, lower, upper, w in (("load", 1, -1, 0), ("load", 1, -1, 5), ("store", -1, 0, 0), ("store", 0, 1, 0)):
        yield _plain("f16", does, **column, lower=[lower], upper=[upper], at=[0, w, 0])


def encodings(rounds):
    """Arguments of any size, which are only encoded."""
    rng = np.random.default_rng(0)

    def numbers(count, bits):
        return [int(rng.integers(1 << rng.integers(1, bits + 1))) + 1 for _ in range(count)]

    for _ in range(120 * rounds):
        rank = int(rng.integers(1, 6))
        case = _common(rng, rank, "load", int(rng.integers(3)) if rank > 2 and rng.random() < 0.3 else 0)
        case |= {"does": "nothing", "steps": numbers(rank, 3), "shape": numbers(rank, int(rng.choice([6, 10, 32])))}
        case["strides"] = [32 * each for each in numbers(rank - 1, int(rng.choice([8, 34])))]
        if rank > 2 and rng.random() < 0.4:
            half = 1 << (0, 0, 0, 15, 7, 4)[rank]
            lower, upper = np.sort(rng.integers(-half, half, (2, rank - 2)), axis=0).tolist()
            case |= {"lower": lower, "upper": upper, "pixels": numbers(1, 10)[0]}
        else:
            case["box"] += numbers(rank - 1, 8 if rank < 4 else 4)
        yield case


def _encode(case, address):
    """None if the driver refuses."""

    def array(kind, key):
        return (kind * 5)(*case[key])

    spare = np.zeros(256, np.uint8)
    descriptor = spare[-spare.ctypes.data % 128 :][:128]
    tensor = TYPES.index(case["type"]), len(case["shape"]), ctypes.c_uint64(address)
    tensor += array(ctypes.c_uint64, "shape"), array(ctypes.c_uint64, "strides")
    modes = array(ctypes.c_uint32, "steps"), case["interleave"], case["swizzle"], case["promotion"], case["fill"]
    library = ctypes.CDLL("libcuda.so.1")
    if "pixels" in case:
        function = library.cuTensorMapEncodeIm2col
        box = array(ctypes.c_int, "lower"), array(ctypes.c_int, "upper"), case["box"][0], case["pixels"]
    else:
        function, box = library.cuTensorMapEncodeTiled, (array(ctypes.c_uint32, "box"),)
    return None if function(ctypes.c_void_p(descriptor.ctypes.data), *tensor, *box, *modes) else descriptor.copy()


@functools.cache
def _loaded(ptx):
    return driver.load_kernel(ptx.encode(), "k")


def _work(cases, pipe):
    """Sends each case's descriptor, and then its output. A fault spoils the context, and so ends the process."""
    driver.open_device()
    places = [driver.upload(bytes(TENSOR_BYTES)) for _ in range(3)]
    for case in cases:
        pipe.send(descriptor := _encode(case, places[1].value + START))
        if descriptor is None or case["does"] == "nothing":
            pipe.send(np.zeros(0, np.uint8))
            continue
        before = memory_before(case, descriptor)
        for place, data in zip(places, before, strict=True):
            driver.call("cuMemcpyHtoD_v2", place, data.tobytes(), ctypes.c_size_t(data.size))
        arguments = (ctypes.c_void_p * 2)(ctypes.addressof(places[0]), ctypes.addressof(places[2]))
        driver.call("cuLaunchKernel", _loaded(kernel(case)), 1, 1, 1, 256, 1, 1, 0, None, arguments, None)
        driver.call("cuCtxSynchronize")
        written = 2 if case["does"] == "load" else 1
        pipe.send(np.frombuffer(driver.download(places[written], before[written].size), np.uint8))


def _record(cases):
    """For each case, its descriptor and its output, which is None after a fault."""
    received = []
    while len(received) < 2 * len(cases):
        reader, writer = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=_work, args=(cases[len(received) // 2 :], writer))
        child.start()
        writer.close()
        count = len(received)
        try:
            while True:
                received.append(reader.recv())
        except EOFError:
            assert len(received) > count, "the card cannot be opened"
            received += [None] * (len(received) % 2)
        child.join()
    return list(zip(received[::2], received[1::2], strict=True))


def record(path, cases, keep_outputs):
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(_WORKERS) as pool:
        shares = list(pool.map(_record, [cases[first::_WORKERS] for first in range(_WORKERS)]))
    index, descriptors, outputs = [], [], {}
    for number, case in enumerate(cases):
        descriptor, output = shares[number % _WORKERS][number // _WORKERS]
        if descriptor is not None:
            if keep_outputs and output is not None and output.size:
                before = memory_before(case, descriptor)[2 if case["does"] == "load" else 1]
                outputs[f"changes{len(index)}"] = output ^ before
            index.append(case | {"crc": None if output is None else zlib.crc32(output)})
            descriptors.append(descriptor)
    np.savez_compressed(path, index=json.dumps(index), descriptors=descriptors, **outputs)


if __name__ == "__main__":
    rounds = int(sys.argv[2]) if sys.argv[2:] else 1
    record(sys.argv[1], [*encodings(rounds), *copies(rounds)], keep_outputs=rounds > 1)
