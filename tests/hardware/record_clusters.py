"""Record tests/data/clusters.npz on an sm_90 card: kernels whose blocks work together.

usage: python -m tests.hardware.record_clusters FILE
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import rrlab

# %own is the thread's 16 bytes of the tile, and %far those in the next block; %bar and %farbar are mbarriers likewise.
_OPENING = """.version 8.7
.target sm_90a
.address_size 64
.visible .entry k(.param .u64 in, .param .u64 out) DIRECTIVE {
.shared .align 1024 .b8 tile[4096];
.shared .align 16 .b64 bars[2];
.reg .pred %p<4>; .reg .b16 %h<2>; .reg .b64 %rd<6>, %in, %out, %mine;
.reg .b32 %r<8>, %v<4>, %t, %b, %rank, %size, %next, %own, %far, %bar, %farbar;
ld.param.u64 %in, [in]; ld.param.u64 %out, [out]; mov.u32 %t, %tid.x; setp.eq.u32 %p0, %t, 0;
mov.u32 %b, %ctaid.z; mov.u32 %r0, %nctaid.y; mov.u32 %r1, %ctaid.y; mad.lo.u32 %b, %b, %r0, %r1;
mov.u32 %r0, %nctaid.x; mov.u32 %r1, %ctaid.x; mad.lo.u32 %b, %b, %r0, %r1;
mov.u32 %r0, %ntid.x; mad.lo.u32 %r0, %b, %r0, %t; mad.wide.u32 %mine, %r0, BYTES, %out;
mov.u32 %rank, %cluster_ctarank; mov.u32 %size, %cluster_nctarank; add.u32 %next, %rank, 1; rem.u32 %next, %next, %size;
mov.u32 %own, tile; mad.lo.u32 %own, %t, 16, %own; mov.u32 %bar, bars;
mapa.shared::cluster.u32 %far, %own, %next; mapa.shared::cluster.u32 %farbar, %bar, %next;
and.b32 %r0, %r0, 127; mad.wide.u32 %rd0, %r0, 16, %in; ld.global.v4.u32 {%v0, %v1, %v2, %v3}, [%rd0];
"""
SYNC = "barrier.cluster.arrive; barrier.cluster.wait;\n"
_V, _R = "{%v0, %v1, %v2, %v3}", "{%r0, %r1, %r2, %r3}"
_SIGNALS = "mbarrier::complete_tx::bytes"
_FILL = f"st.shared.v4.u32 [%own], {_V};\n"
_GENERIC = "cvt.u64.u32 %rd1, %own; cvta.shared.u64 %rd1, %rd1; mapa.u64 %rd2, %rd1, %next;\n"
_AWKWARD = [1, 0x80000003, 0x007FFFFF, 0x7FC01234, 0xFFF80001, 0x7F800000, 0x00010002, 0x7E017D02, 0, 5, 0x7FF00001]


def _inputs():
    random = np.random.default_rng(17)
    words = random.integers(1 << 32, size=1024, dtype=np.uint32)
    return np.where(random.random(1024) < 0.5, random.choice(np.array(_AWKWARD, np.uint32), 1024), words)


def kernel(name, body, grid=8, block=8, cluster=4, directive=""):
    """Each `PUT x;` of the body stores one more word of the thread's results."""
    first, *rest = body.split("PUT ")
    stores = "".join(f"st.global.u32 [%mine+{4 * number}], {each}" for number, each in enumerate(rest))
    opening = _OPENING.replace("DIRECTIVE", directive).replace("BYTES", str(4 * len(rest)))
    size = 4 * len(rest) * int(np.prod(grid)) * block
    ptx = f"{opening}{first}{stores}\n}}\n"
    return {"name": name, "ptx": ptx, "grid": grid, "block": block, "cluster": cluster, "size": size}


def _put(count=4):
    return "".join(f"PUT %r{number}; " for number in range(count)) + "\n"


_PUT_OWN = f"ld.shared.v4.u32 {_R}, [%own]; {_put()}"


def _initialise(count):
    return (
        f"@%p0 mbarrier.init.shared.b64 [%bar], {count}; fence.mbarrier_init.release.cluster; fence.proxy.async; {SYNC}"
    )


def _wait(parity):
    test = f"mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 %p3, [%bar], {parity % 2}"
    return f"{{ again: {test}; @!%p3 bra again; }}\n"


def _registers():
    vectors = ("clusterid", "nclusterid", "cluster_ctaid", "cluster_nctaid")
    body = "".join(f"mov.u32 %r0, %{name}.{axis}; PUT %r0;\n" for name in vectors for axis in "xyz")
    body += "PUT %rank; PUT %size; mov.pred %p1, %is_explicit_cluster; selp.u32 %r0, 1, 0, %p1; PUT %r0;"
    yield kernel("registers in three dimensions", body, (4, 6, 4), 1, (2, 2, 2))
    yield kernel("registers by directive", body, (2, 6), 1, None, ".reqnctapercluster 1, 3")
    yield kernel("registers of 16 blocks", body, (8, 4), 1, (4, 4), ".explicitcluster")
    yield kernel("registers of one block", body, (2, 2), 1, 1, ".maxclusterrank 4")
    yield kernel("registers without clusters", body, (2, 2), 1, None)


def _addresses():
    body = f"""PUT %own; PUT %far; PUT %bar; mapa.shared::cluster.u32 %r0, tile, %t; PUT %r0;
mapa.shared::cluster.u32 %r0, %far, 0; PUT %r0; getctarank.shared::cluster.u32 %r0, %far; PUT %r0;
getctarank.shared::cluster.u32 %r0, tile; PUT %r0; {_GENERIC} getctarank.u64 %r0, %rd2; PUT %r0;
sub.u64 %rd3, %rd2, %rd1; mov.b64 {{%r0, %r1}}, %rd3; {_put(2)}
cvta.to.shared::cluster.u64 %rd3, %rd2; cvt.u32.u64 %r0, %rd3; PUT %r0;
cvta.to.shared.u64 %rd3, %rd1; cvt.u32.u64 %r0, %rd3; PUT %r0;
cvt.u64.u32 %rd3, %far; cvta.shared::cluster.u64 %rd3, %rd3; sub.u64 %rd3, %rd3, %rd2; cvt.u32.u64 %r0, %rd3; PUT %r0;
mov.u64 %rd3, bars; mapa.shared::cluster.u64 %rd3, %rd3, %next; mov.b64 {{%r0, %r1}}, %rd3; {_put(2)}"""
    for space in ("shared", "shared::cta", "shared::cluster", "global"):
        for address in ("%rd1", "%rd2", "%in"):
            body += f"isspacep.{space} %p1, {address}; selp.u32 %r0, 1, 0, %p1; PUT %r0;\n"
    yield kernel("addresses", body, block=4)
    yield kernel("addresses without clusters", body, 2, 1, None)


def _loads_and_stores():
    body = f"""{_FILL}{_GENERIC}{SYNC} ld.shared::cluster.v4.u32 {_R}, [%far]; {_put()}
ld.u8 %r0, [%rd2+3]; ld.shared::cluster.s16 %r1, [%far+6]; ld.shared::cluster.u32 %r2, [tile+4]; ld.u32 %r3, [tile+8];
{_put()} rem.u32 %r0, %t, %size; mapa.shared::cluster.u32 %r0, %own, %r0; ld.volatile.shared::cluster.u32 %r0, [%r0];
PUT %r0; {SYNC} st.shared::cluster.v2.u32 [%far], {{%b, %t}}; st.u16 [%rd2+10], %b; st.shared::cluster.u8 [%far+13], %t;
{SYNC}{_PUT_OWN}"""
    yield kernel("loads and stores", body, 6, 40, 3)
    yield kernel("loads and stores of 16 blocks", body, 16, 2, 16)


def _atomics():
    words = "add.u32 min.s32 max.u32 inc.u32 dec.u32 and.b32 or.b32 xor.b32 exch.b32 add.f32 add.noftz.f16x2"
    forms = [f"{each} %r4, [A], %v2" for each in (*words.split(), "add.noftz.bf16x2")]
    forms += [f"{each} %rd4, [A], %rd3" for each in ("add.u64", "max.s64", "xor.b64", "exch.b64", "add.f64")]
    forms += ["cas.b32 %r4, [A], 5, %v3", "cas.b64 %rd4, [A], %rd3, 7"]
    places = {"remote": (".shared::cluster", "%far"), "generic": ("", "%rd2"), "own": (".shared::cluster", "%own")}
    for name, (space, address) in places.items():
        body = f"{_GENERIC} mov.b64 %rd3, {{%v2, %v3}};"
        for form in forms:
            body += f"{_FILL}{SYNC} atom{space}.{form.replace('A', address)}; {SYNC}"
            body += f"ld.shared.v2.u32 {{%r0, %r1}}, [%own]; {_put(2 if '64' in form else 1)}"
            body += "cvt.u32.u64 %r4, %rd4; PUT %r4;" if "64" in form else "PUT %r4;"
        yield kernel(f"{name} atomics", body, 2, 64, 2)
    body = f"""{_FILL}{SYNC} rem.u32 %r0, %t, %size; mapa.shared::cluster.u32 %r0, tile, %r0;
red.relaxed.cluster.shared::cluster.add.u32 [%r0], %v0; red.shared::cluster.max.s32 [%r0+4], %v1; {SYNC}{_PUT_OWN}"""
    yield kernel("reductions of all threads", body, block=40)


def _barriers():
    body = f"""mov.u32 %r5, 0; round: {_FILL} barrier.cluster.arrive.release.aligned; add.u32 %r5, %r5, 1;
barrier.cluster.wait.acquire.aligned; ld.shared::cluster.u32 %r0, [%far]; mad.lo.u32 %v0, %v0, 3, %r0;
barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned; setp.lt.u32 %p1, %r5, 9; @%p1 bra round; PUT %v0;"""
    yield kernel("barrier in a loop", body, block=64)
    body = f"""setp.gt.u32 %p1, %rank, 1; setp.ge.or.u32 %p1, %t, 20, %p1; @%p1 exit; {_FILL}{SYNC}
xor.b32 %r0, %rank, 1; mapa.shared::cluster.u32 %r0, %own, %r0; ld.shared::cluster.u32 %r0, [%r0]; {SYNC} PUT %r0;"""
    yield kernel("barrier after exits", body, block=64)
    body = f"""{_FILL} and.b32 %r0, %t, 1; setp.eq.u32 %p1, %r0, 0; @%p1 bra even;
{SYNC} ld.shared::cluster.u32 %r0, [%far]; bra done;
even: {SYNC} ld.shared::cluster.u32 %r0, [%far+4]; done: {SYNC} PUT %r0;"""
    yield kernel("barrier in two branches", body, block=40)
    body = """mov.u32 %r5, 0; mov.u32 %r1, 0; round: add.u32 %r0, %b, %r5; setp.lt.u32 %p1, %t, %r0;
bar.red.popc.u32 %r0, 1, %p1; add.u32 %r1, %r1, %r0; add.u32 %r5, %r5, 1;
setp.le.u32 %p1, %r5, %rank; @%p1 bra round;"""
    yield kernel("barriers of each block", f"{body}{SYNC} PUT %r1;", block=96)


def _mbarriers():
    arrive = "mbarrier.arrive.release.cluster"
    generic = "cvt.u64.u32 %rd3, %farbar; cvta.shared::cluster.u64 %rd3, %rd3;"
    signals = [
        f"{arrive}.shared::cluster.b64 _, [%farbar];",
        f"{generic} {arrive}.b64 _, [%rd3];",
        f"{SYNC} @%p0 {arrive}.shared::cluster.b64 _, [%farbar], 8;",
        "mbarrier.arrive.expect_tx.release.cluster.shared::cluster.b64 _, [%farbar], 4;"
        "mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [%farbar], 4;",
        f"mbarrier.expect_tx.relaxed.cluster.shared::cluster.b64 [%farbar], 4;"
        f"{arrive}.shared::cluster.b64 _, [%farbar];"
        "mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [%farbar], 4;",
        f"setp.lt.u32 %p1, %t, 3; @!%p1 {arrive}.shared::cluster.b64 _, [%farbar];"
        "@%p1 mbarrier.arrive_drop.release.cluster.shared::cluster.b64 _, [%farbar];",
    ]
    body = _initialise(8)
    for phase, signal in enumerate(signals):
        body += f"add.u32 %v0, %v0, %b; st.shared::cluster.u32 [%far], %v0; {signal} {_wait(phase)}"
        body += f"ld.shared.u32 %r0, [%own]; PUT %r0; {SYNC}"
    yield kernel("remote mbarriers", body)


def _handed_over(name, statements, senders=""):
    """Each statement brings some bytes for each thread to the next block."""
    body = f"{_GENERIC} mov.b64 %rd3, {{%v2, %v3}}; cvt.u64.u32 %rd4, %farbar; cvta.shared::cluster.u64 %rd4, %rd4;"
    body += f"st.shared.v4.u32 [%own+2048], {{%v3, %v2, %b, %v1}}; {_initialise(8)}"
    for phase, (statement, size) in enumerate(statements.items()):
        body += f"{_FILL} fence.proxy.async; {SYNC} mbarrier.arrive.expect_tx.shared.b64 _, [%bar], {size};"
        body += f"{senders} {statement}; {_wait(phase)}{_PUT_OWN}"
    return kernel(name, body + SYNC)


def _asynchronous():
    remote, ends = f"shared::cluster.{_SIGNALS}", "[%farbar]"
    stores = {
        f"st.async.weak.{remote}.u32 [%far+4], %b, {ends}": 4,
        f"st.async.{remote}.b64 [%far+8], %rd3, {ends}": 8,
        f"st.async.{remote}.v2.f32 [%far], {{%v3, %v0}}, {ends}": 8,
        f"st.async.{remote}.v4.b32 [%far], {{%b, %t, %v0, %v1}}, {ends}": 16,
        f"st.async.{remote}.v2.u64 [%far], {{%rd3, %rd3}}, {ends}": 16,
        f"st.async.{_SIGNALS}.u32 [%rd2], %b, [%rd4]": 4,
    }
    yield _handed_over("st.async", stores)
    words = ("add.u32", "add.s32", "min.s32", "max.u32", "inc.u32", "dec.u32", "and.b32", "or.b32", "xor.b32")
    reductions = {f"red.async.relaxed.cluster.{remote}.{each} [%far], %v2, {ends}": 4 for each in words}
    reductions[f"red.async.relaxed.cluster.{remote}.add.u64 [%far], %rd3, {ends}"] = 8
    reductions[f"red.async.relaxed.cluster.{_SIGNALS}.add.u32 [%rd2], %v2, [%rd4]"] = 4
    yield _handed_over("red.async", reductions)
    between, operands = f"async.bulk.shared::cluster.shared::cta.{_SIGNALS}", f"[%far], [%own+2048], 128, {ends}"
    copies = {f"cp.{between} {operands}": 16}
    copies |= {f"cp.reduce.{between}.{each} {operands}": 16 for each in (*words, "add.u64")}
    copies[f"cp.async.bulk.shared::cluster.global.{_SIGNALS} [%far], [%rd0+256], 128, {ends}"] = 16
    yield _handed_over("bulk copies", copies, senders="@%p0")


def _multicast():
    copy = f"cp.async.bulk.shared::cluster.global.{_SIGNALS}.multicast::cluster"
    cases = [  # who sends, the mask, and the statement
        (0, 0b1111, f"{copy} [tile], [%rd0+512], 128, [bars], %h0"),
        (2, 0b1001, f"{copy} [%own], [%rd0+640], 128, [%bar], 9"),
        (1, 0b0010, f"{copy}.L2::cache_hint [%own], [%rd0+768], 128, [%bar], %h0, %rd5"),
        (3, 0b0110, f"{copy} [%far], [%rd0+896], 128, [%farbar], %h0"),
    ]
    body = f"createpolicy.fractional.L2::evict_first.b64 %rd5, 1.0; {_initialise(8)}"
    for phase, (sender, mask, statement) in enumerate(cases):
        body += f"""{_FILL} fence.proxy.async; {SYNC} shr.u32 %r0, {mask}, %rank; and.b32 %r0, %r0, 1;
mul.lo.u32 %r0, %r0, 16; mbarrier.arrive.expect_tx.shared.b64 _, [%bar], %r0; mov.u16 %h0, {mask};
setp.eq.and.u32 %p1, %rank, {sender}, %p0; @%p1 {statement}; {_wait(phase)}{_PUT_OWN}"""
    yield kernel("multicast", body + SYNC)


def _tensor_copies():
    """Each block makes a map of the input, as 30 rows of 24 words, and a box is 8 rows of 16."""
    fields = [
        "global_address.b64 %in",
        "rank.b32 1",
        "elemtype.b32 2",
        "swizzle_mode.b32 2",
        "global_stride.b64 0, 128",
    ]
    for name, sizes in {"box_dim": (16, 8), "global_dim": (24, 30), "element_stride": (1, 1)}.items():
        fields += [f"{name}.b32 {axis}, {size}" for axis, size in enumerate(sizes)]
    body = """.global .align 128 .b8 maps[1024]; mov.u64 %rd1, maps; mad.wide.u32 %rd1, %b, 128, %rd1;
st.shared.v4.u32 [%own+2048], {0, 0, 0, 0}; bar.sync 0;\n"""
    for field in fields:
        name, kind, operands = field.replace(".", " ").split(maxsplit=2)
        body += f"@%p0 tensormap.replace.tile.{name}.shared::cta.b1024.{kind} [tile+2048], {operands};\n"
    body += f"""bar.sync 0;
tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%rd1], [tile+2048], 128;
cvta.global.u64 %rd1, %rd1; fence.proxy.tensormap::generic.acquire.gpu [%rd1], 128; mad.lo.u32 %r5, %b, 5, -3;
createpolicy.fractional.L2::evict_first.b64 %rd5, 1.0; {_initialise(1)}"""
    copy = f"cp.async.bulk.tensor.2d.shared::cluster.global.{_SIGNALS}"
    cases = [  # who sends, who receives, and the statement
        (1, 0b1111, f"{copy}.multicast::cluster [tile], [%rd1, {{0, %r5}}], [bars], 15"),
        (2, 0b1001, f"{copy}.multicast::cluster.L2::cache_hint [%own], [%rd1, {{12, %r5}}], [%bar], 9, %rd5"),
        (3, 0b0001, f"{copy} [%far], [%rd1, {{-4, %r5}}], [%farbar]"),
    ]
    for phase, (sender, mask, statement) in enumerate(cases):
        body += f"""{_FILL} fence.proxy.async; {SYNC} shr.u32 %r0, {mask}, %rank; and.b32 %r0, %r0, 1;
mul.lo.u32 %r0, %r0, 512; @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%bar], %r0;
setp.eq.and.u32 %p1, %rank, {sender}, %p0; @%p1 {statement}; {_wait(phase)}{_PUT_OWN}"""
    yield kernel("tensor copies", body + SYNC, block=32)


def _products():
    """A fifth warp shifts the warpgroups of the later blocks, and a descriptor has no room for a rank."""
    body = f"""and.b32 %v0, %v0, 0x8FFF8FFF; and.b32 %v1, %v1, 0x8FFF8FFF; or.b32 %v0, %v0, 0x30003000;
or.b32 %v1, %v1, 0x30003000; st.shared.v4.u32 [%own], {{%v0, %v1, %v1, %v0}}; fence.proxy.async; bar.sync 0;
setp.ge.u32 %p1, %t, 128; @%p1 exit; mov.u32 %r0, tile; bfe.u32 %r0, %r0, 4, 14; or.b32 %r0, %r0, 0x80000;
mov.b64 %rd1, {{%r0, 16}}; wgmma.fence.sync.aligned;
wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {_R}, %rd1, %rd1, 0, 1, 1, 0, 0;
wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; {_put()}"""
    yield kernel("wgmma", body, 3, 160, 3)


def kernels():
    families = (_registers, _addresses, _loads_and_stores, _atomics, _barriers, _mbarriers, _asynchronous, _multicast)
    return [each for family in (*families, _tensor_copies, _products) for each in family()]


def record(form):
    arrays = [_inputs(), np.zeros(form["size"], np.uint8)]
    launch = rrlab.Launch.from_arrays(form["ptx"], "k", arrays, form["grid"], form["block"], cluster=form["cluster"])
    return rrlab.run_cuda(launch, timeout=25).buffers[1]


def save(path, recordings):
    """`recordings` pairs kernels with their output."""
    index = [form | {"input": "in", "output": f"out{number}"} for number, (form, _) in enumerate(recordings)]
    outputs = {f"out{number}": output for number, (_, output) in enumerate(recordings)}
    np.savez_compressed(path, index=json.dumps(index), **{"in": _inputs()}, **outputs)


if __name__ == "__main__":
    with ThreadPoolExecutor(8) as pool:
        save(sys.argv[1], list(zip(kernels(), pool.map(record, kernels()), strict=True)))
