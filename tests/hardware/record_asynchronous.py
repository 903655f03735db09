"""Record tests/data/asynchronous.npz on an sm_90 card: wgmma, mbarrier and bulk copies.

usage: python -m tests.hardware.record_asynchronous FILE
"""

import itertools
import json
import re
import sys

import numpy as np

_OPENING = """.version 8.7
.target sm_90a
.address_size 64
.visible .entry k(.param .u64 in, .param .u64 out) {
.shared .align 1024 .b8 tile[40960];
.shared .align 16 .b64 bars[4];
.reg .pred %p<4>; .reg .b32 %r<8>, %a<4>, %d<128>, %t, %b, %tile, %bar, %hash; .reg .b64 %rd<6>, %in, %out;
ld.param.u64 %in, [in]; ld.param.u64 %out, [out]; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x;
mov.u32 %tile, tile; mov.u32 %bar, bars; mov.u32 %hash, 0; setp.eq.u32 %p0, %t, 0;
"""
_PUBLISH = "fence.proxy.async; bar.sync 0;\n"
_COMPLETES = "mbarrier::complete_tx::bytes"
_ROW_BYTES = (16, 128, 64, 32)  # by swizzle mode

# For each type, its K and the bits to keep and to set in random words, so that values are finite and alike in size.
_TYPES = {
    "f16": (16, 0x8FFF8FFF, 0x30003000),
    "bf16": (16, 0x83FF83FF, 0x3C003C00),
    "tf32": (8, 0x83FFFFFF, 0x3C000000),
    "e4m3": (32, 0xBFBFBFBF, 0),
    "e5m2": (32, 0xBFBFBFBF, 0),
    "s8": (32, 0xFFFFFFFF, 0),
    "u8": (32, 0xFFFFFFFF, 0),
    "b1": (256, 0xFFFFFFFF, 0),
    "f32": (0, 0x83FFFFFF, 0x3C000000),
    "s32": (0, 0x8001FFFF, 0),
}


def _kernel(name, family, body, data, size, grid=1, block=32):
    data = np.ascontiguousarray(data).view(np.uint8).ravel()
    ptx = f"{_OPENING}{body}\n}}\n"
    if family == "cluster":  # a card takes these instructions only in a launch of clusters
        ptx = ptx.replace("out) {", "out) .reqnctapercluster 1, 1, 1 {")
    return {"name": name, "family": family, "ptx": ptx, "grid": grid, "block": block, "data": data, "size": size}


def _random_word(word, seed, kind):
    _, keep, add = _TYPES[kind]
    mix = f"mul.lo.u32 {word}, {word}, 0x9E3779B1; shr.u32 %r7, {word}, 15; xor.b32 {word}, {word}, %r7;"
    return f"mov.u32 {word}, {seed}; {mix} {mix} and.b32 {word}, {word}, {keep}; or.b32 {word}, {word}, {add};\n"


def _wait(label, barrier, parity):
    return f"{label}: mbarrier.try_wait.parity.shared::cta.b64 %p3, [{barrier}], {parity}; @!%p3 bra {label};\n"


def _store_hash(registers):
    """A thread's results as one word, which keeps the recording small."""
    folds = "".join(
        f"mad.lo.u32 %hash, %hash, 0x01000193, {each}; shf.l.wrap.b32 %hash, %hash, %hash, 5;\n" for each in registers
    )
    return f"""{folds}mov.u32 %r0, %ntid.x; mad.lo.u32 %r0, %b, %r0, %t;
mad.wide.u32 %rd0, %r0, 4, %out; st.global.u32 [%rd0], %hash;"""


def descriptors(seed):
    """For each swizzle mode: an ordinary layout, two that start in a later row with a base offset, and any fields."""
    rng, made = np.random.default_rng(seed), []
    for style, mode in itertools.product((0, 1, 1, 2), range(4)):
        row = _ROW_BYTES[mode]
        start, base = 1024 * rng.integers(3) + 32 * rng.integers(max(row // 32, 1)), 0
        leading, stride = (8 * row * rng.integers(1, 1024 // (8 * row) + 1) for _ in range(2))
        if style:
            start, base = start + 128 * rng.integers(8), rng.integers(8)
        if style == 2:
            start, leading, stride = 16 * rng.integers(64, size=3)
        made.append(int(start) >> 4 | int(leading) << 12 | int(stride) << 28 | int(base) << 49 | mode << 62)
    return np.array(made, np.uint64)


def _product(n, types, in_registers, immediates="", suffix="", selector=None):
    """Each block takes two descriptors from the input. Every third one leaves D out. A selector makes A sparse."""
    of_d, of_a, _ = types.split(".")
    d = [f"%d{number}" for number in range(n // (4 if of_d == "f16" else 2))]
    opcode, metadata = f"wgmma.mma_async.sync.aligned.m64n{n}k{_TYPES[of_a][0]}.{types}{suffix}", ""
    if selector is not None:
        opcode = f"wgmma.mma_async.sp.sync.aligned.m64n{n}k{2 * _TYPES[of_a][0]}.{types}{suffix}"
        metadata = f", %r6, {selector}"
    near_limit = (
        "shr.s32 %r2, %r1, 31; xor.b32 %r2, %r2, 0x7FFE0000; and.b32 %r2, %r2, 0x7FFE0000; or.b32 %r1, %r1, %r2;"
    )
    body = f"""mov.u32 %r0, %t;
fill: {_random_word("%r1", "%r0", of_a)} mad.lo.u32 %r2, %r0, 4, %tile; st.shared.u32 [%r2], %r1;
add.u32 %r0, %r0, 128; setp.lt.u32 %p1, %r0, 10240; @%p1 bra fill;
{_PUBLISH} mad.wide.u32 %rd0, %b, 16, %in; ld.global.v2.u64 {{%rd1, %rd2}}, [%rd0];
shr.u32 %r1, %tile, 4; cvt.u64.u32 %rd3, %r1; add.u64 %rd1, %rd1, %rd3; add.u64 %rd2, %rd2, %rd3;
rem.u32 %r1, %b, 3; setp.ne.u32 %p1, %r1, 2;
{"".join(f"add.u32 %r0, %r0, 128; {_random_word(f'%a{number}', '%r0', of_a)}" for number in range(4))}
{_random_word("%r1", "%t", of_d)} {near_limit if of_d == "s32" else ""}
{"".join(f"xor.b32 {each}, %r1, {number * 0x101};" for number, each in enumerate(d))}
{_metadata(of_a) if metadata else ""}wgmma.fence.sync.aligned;
{opcode} {{{", ".join(d)}}}, {"{%a0, %a1, %a2, %a3}" if in_registers else "%rd1"}, %rd2{metadata}, %p1{immediates};
wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
{_store_hash(d)}"""
    data = np.stack([np.roll(descriptors(n), 1), descriptors(n + 1)], axis=1)
    name = f"n{n}.{types}{suffix} A in {'registers' if in_registers else 'shared'}{immediates}{metadata}"
    return _kernel(name, "wgmma", body, data, 512 * len(data), len(data), 128)


def _metadata(kind):
    """Random and valid, in %r6. Each nibble is drawn from a table of eight."""
    table = 0x4E4EE44E if kind == "tf32" else 0x489CDE9C
    draw = f"and.b32 %r2, %r1, 28; shr.u32 %r1, %r1, 3; shr.u32 %r2, {table}, %r2; bfi.b32 %r6, %r2, %r6, {{}}, 4;"
    draws = "".join(draw.format(4 * number) for number in range(8))
    return f"mov.u32 %r6, 0; {_random_word('%r1', '%r0', 's8')}{draws}"


def sparse_products():
    yield _product(256, "f32.f16.f16", False, ", 1, 1, 0, 0", selector=0)
    yield _product(24, "f16.f16.f16", False, ", -1, 1, 1, 1", selector=1)
    yield _product(40, "f32.bf16.bf16", True, ", 1, -1, 1", selector=0)
    yield _product(8, "f32.bf16.bf16", False, ", 1, 1, 1, 0", selector=1)
    yield _product(24, "f32.tf32.tf32", False, ", 1, -1", selector=1)
    yield _product(16, "f32.tf32.tf32", True, ", 1, 1", selector=0)
    yield _product(32, "f32.e4m3.e5m2", False, ", -1, 1", selector=0)
    yield _product(16, "f16.e5m2.e4m3", True, ", 1, -1", selector=0)
    yield _product(48, "s32.s8.u8", False, suffix=".satfinite", selector=0)
    yield _product(8, "s32.u8.s8", True, selector=0)


def _products():
    yield _product(256, "f32.f16.f16", False, ", 1, 1, 0, 0")
    yield _product(256, "f16.f16.f16", False, ", -1, 1, 1, 1")
    yield _product(40, "f32.f16.f16", True, ", 1, -1, 1")
    yield _product(8, "f32.bf16.bf16", False, ", -1, -1, 1, 0")
    yield _product(136, "f32.bf16.bf16", True, ", -1, 1, 0")
    yield _product(24, "f32.tf32.tf32", False, ", 1, -1")
    yield _product(64, "f32.tf32.tf32", True, ", 1, 1")
    yield _product(128, "f32.e4m3.e5m2", False, ", -1, 1")
    yield _product(16, "f16.e5m2.e4m3", True, ", 1, -1")
    yield _product(48, "s32.s8.u8", False, suffix=".satfinite")
    yield _product(224, "s32.u8.s8", True)
    yield _product(32, "s32.b1.b1", False, suffix=".and.popc")
    yield _product(80, "s32.b1.b1", True, suffix=".and.popc")


def _barrier_states():
    """One thread. After each operation: the defined half of the state returned, and what the waits say."""
    operations = [
        "mbarrier.init.shared.b64 [%bar], 7",
        "mbarrier.arrive.shared.b64 %rd1, [%bar]",
        "mbarrier.arrive.noComplete.shared.b64 %rd1, [%bar], 2; mbarrier.pending_count.b64 %r3, %rd1",
        "mbarrier.arrive_drop.noComplete.b64 %rd1, [%rd5], 1; mbarrier.pending_count.b64 %r3, %rd1",
        "mbarrier.expect_tx.relaxed.cta.shared.b64 [%bar], 100",
        "mbarrier.arrive.expect_tx.b64 %rd1, [%rd5], 28",
        "mbarrier.arrive.release.cta.shared::cta.b64 %rd1, [%bar], 2",
        "mbarrier.complete_tx.relaxed.cta.shared.b64 [%bar], 120",
        "mbarrier.complete_tx.relaxed.cta.b64 [%rd5], 8",
        "mbarrier.complete_tx.relaxed.cta.shared.b64 [%bar], 48",
        "mbarrier.arrive_drop.expect_tx.shared.b64 %rd1, [%bar], 48",
        "cp.async.mbarrier.arrive.shared.b64 [%bar]; cp.async.wait_all; nanosleep.u32 20000",
        "cp.async.mbarrier.arrive.noinc.b64 [%rd5]; cp.async.wait_all; nanosleep.u32 20000",
        "mbarrier.arrive_drop.shared.b64 %rd1, [%bar], 2",
        "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%bar]",
        "mbarrier.arrive_drop.shared.b64 %rd1, [%bar]",
        "mbarrier.arrive.shared.b64 %rd1, [%bar]",
        "mbarrier.complete_tx.relaxed.cta.shared.b64 [%bar], 16",
        "mbarrier.arrive.shared.b64 %rd1, [%bar], 1",
        "mbarrier.expect_tx.relaxed.cta.shared.b64 [%bar], 16",
        "mbarrier.inval.shared.b64 [%bar]",
        "mbarrier.init.b64 [%rd5], 1048575",
        "mbarrier.arrive.noComplete.shared.b64 %rd1, [%bar], 1000000; mbarrier.pending_count.b64 %r3, %rd1",
    ]
    body = (
        "cvta.shared.u64 %rd5, bars; mov.u64 %rd1, 0; mov.u32 %r3, 0; mov.u32 %r0, 0; mov.u32 %r1, 0; mov.u32 %r2, 0;\n"
    )
    tests = """mbarrier.test_wait.shared.b64 %p1, [%bar], %rd1; selp.u32 %r0, 1, 0, %p1;
mbarrier.test_wait.parity.b64 %p1, [%rd5], 0; selp.u32 %r1, 1, 0, %p1;
mbarrier.try_wait.parity.acquire.cta.shared.b64 %p1, [%bar], 1, 100; selp.u32 %r2, 1, 0, %p1;"""
    for number, operation in enumerate(operations):
        body += f"""{operation}; {"" if "inval" in operation else tests} shr.u64 %rd2, %rd1, 32;
st.global.u64 [%out+{32 * number}], %rd2; st.global.v4.u32 [%out+{32 * number + 16}], {{%r0, %r1, %r2, %r3}};\n"""
    return _kernel("states", "mbarrier", body, np.zeros(4, np.uint32), 32 * len(operations), block=1)


def _warp_arrival():
    """The lanes of a warp arrive at three barriers with counts of their own, twice, and store what was pending."""
    arrive = "mbarrier.arrive.noComplete.shared.b64 %rd1, [%r0], %r1; mbarrier.pending_count.b64"
    body = f"""rem.u32 %r0, %t, 3; mad.lo.u32 %r0, %r0, 8, %bar; add.u32 %r1, %t, 1; add.u32 %r2, %t, 1000;
setp.lt.u32 %p1, %t, 3; @%p1 mbarrier.init.shared.b64 [%r0], %r2; bar.sync 0;
{arrive} %r2, %rd1; bar.sync 0; {arrive} %r3, %rd1;
mad.wide.u32 %rd0, %t, 8, %out; st.global.v2.u32 [%rd0], {{%r2, %r3}};"""
    return _kernel("arrival of a warp", "mbarrier", body, np.zeros(4, np.uint32), 256)


def _pipeline():
    """A producer warp feeds two warpgroups through two stages. One thread releases a stage for its whole warpgroup."""
    d = [f"%d{number}" for number in range(8)]
    stage = (
        "and.b32 %r1, %r0, 1; mad.lo.u32 %r2, %r1, 8, %bar; mad.lo.u32 %r3, %r1, 3072, %tile; bfe.u32 %r4, %r0, 1, 1;"
    )
    body = f"""@%p0 mbarrier.init.shared.b64 [%bar], 1; @%p0 mbarrier.init.shared.b64 [%bar+8], 1;
@%p0 mbarrier.init.shared.b64 [%bar+16], 2; @%p0 mbarrier.init.shared.b64 [%bar+24], 2;
fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;
mov.u32 %r0, 0; setp.lt.u32 %p1, %t, 256; @%p1 bra consumer;
elect.sync _|%p1, -1; @!%p1 ret;
produce: {stage} xor.b32 %r4, %r4, 1; {_wait("empty", "%r2+16", "%r4")}
mbarrier.arrive.expect_tx.shared.b64 _, [%r2], 3072; add.u32 %r5, %r0, %b; mad.wide.u32 %rd0, %r5, 112, %in;
cp.async.bulk.shared::cluster.global.{_COMPLETES} [%r3], [%rd0], 3072, [%r2];
add.u32 %r0, %r0, 1; setp.lt.u32 %p1, %r0, 7; @%p1 bra produce; ret;
consumer: {"".join(f"mov.u32 {each}, 0;" for each in d)} and.b32 %r5, %t, 127; setp.eq.u32 %p2, %r5, 0;
consume: {stage} {_wait("full", "%r2", "%r4")}
shr.u32 %r3, %r3, 4; cvt.u64.u32 %rd1, %r3; or.b64 %rd1, %rd1, 0xC000001000010000;
shr.u32 %r5, %t, 7; mad.wide.u32 %rd2, %r5, 32, %rd1; add.u64 %rd2, %rd2, 128; wgmma.fence.sync.aligned;
wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {{{", ".join(d)}}}, %rd1, %rd2, 1, 1, 1, 0, 0;
wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
@%p2 mbarrier.arrive.shared.b64 _, [%r2+16];
add.u32 %r0, %r0, 1; setp.lt.u32 %p1, %r0, 7; @%p1 bra consume;
{_store_hash(d)}"""
    data = np.random.default_rng(1).normal(size=2048).astype(np.float16)
    return _kernel("warp-specialised pipeline", "mbarrier", body, data, 3 * 288 * 4, 3, 288)


def reduction_operands(kind):
    """1,024 bytes for the target, and as many to combine with them. Floats start with pairs of edge cases."""
    bits = int(kind.lstrip("busf"))
    words = np.random.default_rng(bits).integers(1 << bits, size=(2, 8192 // bits), dtype=f"u{bits // 8}")
    if "f" in kind:
        fraction = {"f16": 10, "bf16": 7, "f32": 23, "f64": 52}[kind]
        sign, normal = 1 << bits - 1, 1 << fraction
        edges = [0, sign, 3, sign | normal + 1, normal, sign - normal, sign - normal + 5, 2 * sign - 3]
        words[1] = words[0] ^ words[1] & (sign | 4 * normal - 1)
        words[:, :64] = np.array(list(itertools.product(edges, edges)), words.dtype).T
    else:
        words[:, :16] %= 3
    return words


def _replacements():
    """Each thread changes one field of a copy of its own 128 bytes at a time, with a value that follows them."""
    fields = ["global_address.b64 %rd1", "rank.b32 %r1", *(f"rank.b32 {rank}" for rank in range(5))]
    for field, count in {"box_dim": 5, "global_dim": 5, "element_stride": 5}.items():
        fields += [f"{field}.b32 {axis}, %r1" for axis in range(count)]
    fields += [f"global_stride.b64 {axis}, %rd1" for axis in range(4)]
    for field, count in {"elemtype": 13, "interleave_layout": 3, "swizzle_mode": 4, "fill_mode": 2}.items():
        fields += [f"{field}.b32 {value}" for value in range(count)]
    body = """mad.wide.u32 %in, %t, 144, %in; mad.wide.u32 %out, %t, 128, %out; mad.lo.u32 %tile, %t, 128, %tile;
ld.global.u64 %rd1, [%in+128]; cvt.u32.u64 %r1, %rd1;\n"""

    def copy(label, load, store):
        return f"""mov.u32 %r2, 0; {label}: cvt.u64.u32 %rd2, %r2; add.u64 %rd3, %rd2, %in; add.u64 %rd2, %rd2, %out;
add.u32 %r3, %r2, %tile; ld.{load}; st.{store}; add.u32 %r2, %r2, 4; setp.lt.u32 %p1, %r2, 128; @%p1 bra {label};\n"""

    given, to_shared, to_out = "global.u32 %r4, [%rd3]", "shared.u32 [%r3], %r4", "global.u32 [%rd2], %r4"
    for number, field in enumerate(fields):
        name, kind, operands = re.split("[. ]", field, maxsplit=2)
        space, place = ((".shared::cta", "%tile"), (".global", "%out"), ("", "%out"))[number % 3]
        statement = f"tensormap.replace.tile.{name}{space}.b1024.{kind} [{place}], {operands};\n"
        if place == "%tile":
            body += copy(f"in{number}", given, to_shared) + statement
            body += copy(f"out{number}", "shared.u32 %r4, [%r3]", to_out)
        else:
            body += copy(f"in{number}", given, to_out) + statement
        body += "add.u64 %out, %out, 768;\n"
    data = np.zeros((6, 18), np.uint64)
    data[1::2, :16] = (1 << 64) - 1
    data[:, 16] = 3, 2, 0x7F12_3456_7A90, 0xAB_CDEF_1230, 0xFEDC_BA98_7654_321F, 0
    return _kernel("tensormap.replace", "tensormap", body, data, 768 * len(fields), block=6)


def _fill_products():
    """fma.oob on all triples of some values. The first is the NaN with which a tensor copy fills."""
    values = np.array([0x7FF7, 0xFFF7, 0x7FFF, 0x7FF6, 0x3E01, 0xC203, 0x7C00, 0x8001], np.uint16)
    triples = np.array([(*each, 0) for each in itertools.product(values, repeat=3)], np.uint16)
    forms = [f"{relu}.{kind}" for relu in ("", ".relu") for kind in ("f16", "bf16", "f16x2", "bf16x2")]
    body = """.reg .b16 %x<4>; mad.wide.u32 %in, %t, 16, %in; mad.wide.u32 %out, %t, 4, %out;
ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%in]; cvt.u16.u32 %x0, %r0; cvt.u16.u32 %x1, %r1; cvt.u16.u32 %x2, %r2;\n"""
    for number, form in enumerate(forms):
        name, bits = ("%r", 32) if form.endswith("x2") else ("%x", 16)
        body += (
            f"fma.rn.oob{form} {name}3, {name}0, {name}1, {name}2; st.global.b{bits} [%out+{2048 * number}], {name}3;"
        )
    data = np.stack([triples, np.roll(triples, 77, axis=0)], axis=2)
    return _kernel("fma.oob", "tensormap", body, data, 2048 * len(forms), block=512)


def _reductions():
    """Into global memory, or into shared memory that is then copied out."""
    into_global = {
        "add": "u32 s32 u64 f32 f64",
        "add.noftz": "f16 bf16",
        "min": "s32 u64 f16 bf16",
        "max": "u32 s64 f16 bf16",
        "inc": "u32",
        "dec": "u32",
        "and": "b32",
        "or": "b64",
        "xor": "b64",
    }
    fetch = f"""mbarrier.init.shared.b64 [%bar], 1; fence.proxy.async; cp.async.bulk.prefetch.L2.global [%in], 2048;
cp.async.bulk.shared::cta.global.{_COMPLETES} [%tile], [%in], 2048, [%bar];
mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 2048; {_wait("fetched", "%bar", 0)}"""
    finish = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;\n"
    copy_out = f"fence.proxy.async; cp.async.bulk.global.shared::cta.bulk_group [%out], [%tile], 1024; {finish}"
    for operation, kinds in into_global.items():
        for kind in kinds.split():
            opcode = f"cp.reduce.async.bulk.global.shared::cta.bulk_group.{operation}.{kind}"
            body = f"{fetch}{copy_out}{opcode} [%out], [%tile+1024], 1024; {finish}"
            yield _kernel(opcode, "bulk", body, reduction_operands(kind), 1024, block=1)

    within = f"shared::cluster.shared::cta.{_COMPLETES}"
    remote = f"shared::cluster.{_COMPLETES}"
    for statement, size in {
        f"cp.async.bulk.{within} [%r0+16], [%tile+1024], 496": 496,
        f"cp.reduce.async.bulk.{within}.min.s32 [%r0], [%tile+1024], 1024": 1024,
        f"cp.reduce.async.bulk.{within}.add.u64 [%r0], [%tile+1024], 1024": 1024,
        f"st.async.weak.{remote}.v4.b32 [%r0+32], {{%r2, %r2, %t, %r2}}": 16,
        f"st.async.{remote}.b64 [%r0+8], %rd1": 8,
        f"red.async.relaxed.cluster.{remote}.add.u64 [%r0+512], %rd1": 8,
        f"red.async.relaxed.cluster.{remote}.inc.u32 [%r0+512], %r2": 4,
    }.items():
        body = f"""{fetch}getctarank.shared::cluster.u32 %r2, %tile;
mapa.shared::cluster.u32 %r0, %tile, %r2; mapa.shared::cluster.u32 %r1, %bar, 0; ld.global.u64 %rd1, [%in+1000];
sub.u32 %r2, 77, %r2; mbarrier.arrive.expect_tx.shared.b64 _, [%bar], {size};
{statement}, [%r1]; {_wait("done", "%bar", 1)}{copy_out}"""
        yield _kernel(statement.split()[0], "cluster", body, reduction_operands("u32"), 1024, block=1)


def kernels():
    return [
        *_products(),
        _barrier_states(),
        _warp_arrival(),
        _pipeline(),
        *_reductions(),
        *sparse_products(),
        _replacements(),
        _fill_products(),
    ]


def save(path, recordings):
    """`recordings` pairs kernels with their output."""
    arrays, index, inputs = {}, [], {}
    for number, (kernel, output) in enumerate(recordings):
        keys = {"input": inputs.setdefault(kernel["data"].tobytes(), f"in{number}"), "output": f"out{number}"}
        arrays[keys["input"]], arrays[keys["output"]] = kernel["data"], output
        index.append({name: kernel[name] for name in ("name", "family", "ptx", "grid", "block")} | keys)
    np.savez_compressed(path, index=json.dumps(index), **arrays)


def record(kernel):
    from tests.hardware.gpu import run_on_gpu

    first, second = (run_on_gpu(*(kernel[key] for key in ("ptx", "data", "size", "grid", "block"))) for _ in range(2))
    assert np.array_equal(first, second), f"{kernel['name']} does not repeat"
    return first


if __name__ == "__main__":
    save(sys.argv[1], [(kernel, record(kernel)) for kernel in kernels()])
