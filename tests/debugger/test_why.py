import numpy as np
import pytest

import rrlab
from tests.support.kernels import HEADER, launch_of
from tests.support.recordings import capture_path
from tests.support.stepped import PTX

LOAD = "mad.wide.u32 %rd1, %t, 4, %in; ld.global.u32 %r1, [%rd1];\n"


def test_a_chain_goes_through_shared_memory_and_a_shuffle_to_the_load():
    body = f""".shared .u32 tile[64]; {LOAD} add.u32 %r1, %r1, 1000;
        shfl.sync.bfly.b32 %r2, %r1, 5, 31, -1;
        mov.u32 %r3, tile; mad.lo.u32 %r4, %t, 4, %r3; st.shared.u32 [%r4], %r2; bar.sync 0;
        mad.lo.s32 %r4, %t, -4, %r3; ld.shared.u32 %r5, [%r4+252];
        st.global.u32 [%mine], %r5;"""
    found = rrlab.why(launch_of(body, np.arange(64, dtype=np.uint32), grid=3, block=64), "arg1", 128 + 2)
    assert (found.block, found.thread, found.debugger.line) == ((2, 0, 0), 2, 10)
    assert [(link.line, link.thread, link.register or link.memory, link.value) for link in found.chain] == [
        (10, 2, "alloc 1 + 0x208", 1056),
        (9, 2, "%r5", 1056),
        (8, 61, "shared memory 0x4f4", 1056),
        (7, 61, "%r2", 1056),
        (6, 56, "%r1", 1056),
        (5, 56, "%r1", 56),
        (None, 56, "alloc 0 + 0xe0", 56),
    ]
    assert "arg0[56]" in found._repr_html_()


def test_a_shuffle_from_another_branch_names_what_that_branch_offered():
    body = f"""{LOAD} setp.lt.u32 %p1, %t, 16; @%p1 bra LOW;
        add.u32 %r2, %r1, 100; shfl.sync.bfly.b32 %r3, %r2, 16, 31, -1; bra DONE;
        LOW: shfl.sync.bfly.b32 %r3, %r1, 16, 31, -1;
        DONE: st.global.u32 [%mine], %r3;"""
    launch = launch_of(body, np.arange(32, dtype=np.uint32))
    for thread, values in ((3, [119, 119, 119, 19, 19]), (20, [4, 4, 4, 4])):
        assert [link.value for link in rrlab.why(launch, "arg1", thread).chain] == values


def test_a_chain_follows_the_nan_and_names_undefined_registers():
    body = f"{LOAD} sqrt.rn.f32 %r2, %r1;\n add.f32 %r3, %r9, %r1;\n mul.f32 %r4, %r2, %r3;"
    debugger = rrlab.debug(launch_of(body, np.full(32, -4, np.float32)))
    debugger.resume()
    found = debugger.why("%r4", 0)
    assert [link.line for link in found.chain] == [8, 6, 5, None]
    assert ("%r9", "undefined") in [(link.register, link.statement) for link in found.links]


def test_an_element_of_a_product_comes_from_its_row_and_its_column():
    launch = rrlab.example_capture().launches[0]
    found = rrlab.why(launch, "out", (13, 30, 5))
    assert found.links[0].value == launch.recorded.view("out")[13, 30, 5]
    product = next(number for number, link in enumerate(found.links) if link.statement.startswith("mma"))
    addend, *factors = [link.value for link in found.links if link.parent == product]
    assert len(factors) == 32
    assert addend + np.dot(factors[::2], factors[1::2]) == pytest.approx(found.links[product].value, abs=2e-3)
    assert found.chain[-1].memory.startswith("alloc")
    assert {"shfl", "ex2", "rsqrt"} <= {link.statement.partition(".")[0] for link in found.chain}


@pytest.mark.parametrize(
    "case", ["mma_f16", "mma_e4m3", "mma_bf16_tf32_int8", "wmma_gemm", "triton_matmul_mma", "triton_attention_wgmma"]
)
@pytest.mark.parametrize("matrix", ["A", "B"])
def test_every_factor_is_found_where_it_was_loaded_from(case, matrix):
    launch = rrlab.open_capture(capture_path(case)).launches[0]
    debugger = rrlab.debug(launch)
    assert any(debugger.run_to(opcode=each) for each in ("mma", "wmma.mma", "wgmma.mma_async"))
    values, origins = debugger.matrices()[matrix], debugger.origins(matrix)
    (allocation,) = np.unique(origins.allocation)
    assert len(np.unique(origins.offset)) == origins.offset.size
    stored = debugger.memory(int(allocation), values.attrs["format"])
    np.testing.assert_array_equal(stored.sel(offset=origins.offset), values)


def test_the_layout_of_weights_is_recovered():
    launch = rrlab.example_capture("k_enc2").launches[0]
    debugger, weights = rrlab.debug(launch, (1, 1)), rrlab.weights(launch)
    debugger.run_to(opcode="wmma.mma")
    offsets = debugger.origins("B").offset.values - launch.pointers[64].delta
    assert any(np.array_equal(offsets, weights[f"W{name}_offset"][:16, :16]) for name in "qkv")
    assert (debugger.origins("A").allocation == -1).all()


def test_a_texel_leads_to_its_store():
    launch = rrlab.example_capture("temporal_filter").launches[1]
    offset = next(offset for offset, image in launch.images.items() if image.kind == "surface")
    found = rrlab.why(launch, f"surface {offset}", (9, 17, 0))
    assert found.debugger.statement.startswith("sust")
    assert (found.block, found.thread) == ((1, 1, 0), 16 * 1 + 1)
    assert any(link.statement.startswith("tex") for link in found.links)


@pytest.mark.parametrize(("offset", "channel", "register"), [(64, 2, "%rs3"), (72, 1, "%r21"), (80, 0, "%r24")])
def test_a_texel_comes_from_its_channel_and_not_from_the_coordinates(offset, channel, register):
    launch = rrlab.example_capture("temporal_filter").launches[1]
    found = rrlab.why(launch, f"surface {offset}", (9, 17, channel))
    assert found.chain[1].statement.split()[1].strip("{,") == register


def test_any_channel_of_a_packed_texel_leads_to_its_store():
    ptx = f"""{HEADER}.entry k(.param .u64 image) {{
        .reg .u32 %x, %v; .reg .u64 %image; ld.param.u64 %image, [image]; mov.u32 %x, %tid.x;
        shl.b32 %v, %x, 20; shl.b32 %x, %x, 2; sust.b.2d.b32.trap [%image, {{%x, 0}}], {{%v}}; }}"""
    surface = rrlab.Surface(np.zeros((1, 4), np.uint32), format="unorm10_10_10_2")
    launch = rrlab.Launch.from_arrays(ptx, "k", [surface], 1, 4)
    diff = rrlab.compare(rrlab.replay(launch), rrlab.Result.from_arrays(launch))
    assert diff.differences()[0].index == (0, 3, 2)
    found = rrlab.why(launch, diff)
    assert (found.thread, found.links[0].bits) == (3, 3 << 20)


@pytest.mark.parametrize(
    ("output", "index", "message"),
    [("arg0", 0, "No block writes"), ("arg1", 99, "no element"), ("alloc 1", (1, 2), "no element"), ("arg", 0, "arg1")],
)
def test_what_nothing_wrote_is_refused(output, index, message):
    with pytest.raises(rrlab.Error, match=message):
        rrlab.why(launch_of("st.global.u32 [%mine], 1;"), output, index)


def test_tensors_in_one_allocation_are_named_by_element():
    pool = np.zeros(100, np.float32)
    launch = rrlab.Launch.from_arrays(PTX, "flip", [pool[:64].reshape(8, 8), pool[60:]], 1, 64)
    chain = rrlab.why(launch, "arg1", 10).chain
    assert (chain[0].where, chain[-1].where, chain[-1].memory) == ("arg1[10]", "arg0[6, 5]", "alloc 0 + 0xd4")


def steering(found, via, parent=0):
    return [(link.register, link.value) for link in found.links if (link.via, link.parent) == (via, parent)]


def test_addresses_are_followed_on_request():
    body = """xor.b32 %r2, %t, 5; mad.wide.u32 %rd1, %r2, 4, %in; ld.global.u32 %r1, [%rd1];
        st.global.u32 [%mine], %r1;"""
    launch = launch_of(body, np.arange(100, 132, dtype=np.uint32))
    plain = rrlab.why(launch, "arg1", 3)
    assert [(link.via, link.value) for link in plain.links] == [("data", 106)] * 3
    found = rrlab.why(launch, "arg1", 3, follow="addresses")
    assert steering(found, "address") == [("%mine", launch.allocations[1].base + 4 * 3)]
    assert steering(found, "address", parent=1) == [("%rd1", launch.allocations[0].base + 4 * 6)]
    assert ("%r2", 6) in [(link.register, link.value) for link in found.links]
    assert found.chain == plain.chain
    assert "Addresses and conditions" in repr(found)


@pytest.mark.parametrize(("thread", "conditions"), [(3, [("%p3", 1), ("%p2", 0), ("%p1", 0)]), (20, [("%p1", 1)])])
def test_conditions_are_those_that_the_thread_met(thread, conditions):
    body = """setp.eq.u32 %p0, %t, 3; @%p0 bra JOINED; mov.u32 %r1, 1;
        JOINED: setp.ge.u32 %p1, %t, 16; setp.ge.u32 %p2, %t, 8; setp.lt.u32 %p3, %t, 4;
        @%p1 bra HIGH; @%p2 bra DONE; @%p3 st.global.u32 [%mine], 7; bra DONE;
        HIGH: st.global.u32 [%mine], 9;
        DONE:"""
    found = rrlab.why(launch_of(body, np.zeros(32, np.uint32)), "arg1", thread, follow=["conditions"])
    assert steering(found, "condition") == conditions
    assert "address" not in {link.via for link in found.links}


def test_a_loop_gives_its_latest_test_and_the_branch_around_it():
    body = """setp.eq.u32 %p1, %t, 0; mov.u32 %r1, 0; @%p1 bra DONE;
        AGAIN: add.u32 %r1, %r1, 1; setp.lt.u32 %p2, %r1, %t; @%p2 bra AGAIN;
        DONE: setp.eq.u32 %p3, %t, 5; selp.b32 %r2, %r1, 0, %p3;"""
    debugger = rrlab.debug(launch_of(body, np.zeros(32, np.uint32)))
    debugger.resume()
    found = debugger.why("%r1", 5, follow="conditions")
    assert steering(found, "condition") == [("%p2", 1), ("%p1", 0)]
    test = next(number for number, link in enumerate(found.links) if link.register == "%p2")
    assert ("%t", 5) in steering(found, "data", parent=test)
    assert steering(debugger.why("%r2", 5, follow="conditions"), "condition") == [("%p3", 1)]


def test_a_comparison_or_a_difference_names_the_element():
    launch = launch_of(f"{LOAD} st.global.u32 [%mine], %r1;", np.arange(32, dtype=np.uint32))
    run = rrlab.replay(launch)
    other = np.arange(32, dtype=np.uint32)
    other[[4, 9]] += np.array([1, 50], np.uint32)
    diff = rrlab.compare(run.replace({"arg1": other}), run)
    assert rrlab.why(launch, diff).thread == 9
    assert rrlab.why(launch, diff.differences()[1]).thread == 4
    for arguments, message in (
        ((diff, 3), "no index"),
        (("arg1",), "its index"),
        ((rrlab.compare(run, run),), "no element"),
    ):
        with pytest.raises(rrlab.Error, match=message):
            rrlab.why(launch, *arguments)
    with pytest.raises(rrlab.Error, match="not 'address'"):
        rrlab.why(launch, diff, follow="address")


def test_an_unsigned_load_of_a_signed_element_shows_its_sign():
    launch = launch_of("ld.global.u32 %r0, [%in]; st.global.u32 [%mine], %r0;", np.array([-4], np.int32))
    assert [(link.where, link.value) for link in rrlab.why(launch, "arg1", 0).chain[-1:]] == [("arg0[0]", -4)]
