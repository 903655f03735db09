"""Valid PTX that today's compilers hardly write: old versions, vectors in calls, and the last special registers."""

import numpy as np
import pytest

import rrlab
from tests.support import vectors
from tests.support.kernels import HEADER, launch_of, output, run

PAIR = """.func (.reg .v2 .u32 %y) both(.reg .u32 %z, .reg .v2 .u32 %x) {
sub.u32 %y.x, %x.x, %x.y; mul.lo.u32 %y.y, %x.y, %z; ret; }"""


def under(header, body, **shape):
    launch = launch_of(body, **shape)
    return output(rrlab.replay(launch, launch.defaults.ptx.replace(HEADER, header), progress=False))


@pytest.mark.parametrize("form", vectors.forms("old_ptx.npz"), ids=lambda form: form["name"])
def test_an_old_version_gives_the_cards_bytes(form):
    np.testing.assert_array_equal(vectors.replayed(form), vectors.recorded(form))


def test_old_wmma_is_aligned_without_saying_so():
    body = """wmma.load.c.sync.row.m16n16k16.f16 {%r0, %r1, %r2, %r3}, [%in];
    wmma.store.d.sync.col.m16n16k16.f16 [%out], {%r0, %r1, %r2, %r3};"""
    matrix = np.arange(256, dtype=np.uint16).reshape(16, 16)
    assert under(".version 6.0\n.target sm_70\n", body, data=matrix, words=128).tobytes() == matrix.T.tobytes()


def test_a_target_that_narrows_doubles_is_refused():
    with pytest.raises(rrlab.Error, match="does not implement the target option map_f64_to_f32"):
        under(".version 1.4\n.target sm_10, map_f64_to_f32\n", "ret;")


def test_a_call_takes_and_gives_vectors():
    body = """.reg .v2 .u32 %v, %w; mov.u32 %v.x, 50; mov.u32 %v.y, %t; call (%w), both, (3, %v);
    mad.wide.u32 %rd0, %t, 8, %out; st.global.v2.u32 [%rd0], %w;"""
    assert run(body, block=3, words=6, declarations=PAIR).tolist() == [50, 0, 49, 3, 48, 6]


def test_a_local_variable_of_the_module_is_each_threads_own_in_all_functions():
    declarations = """.local .u32 kept; .func twice() { .local .u32 own; .reg .b32 %x; st.local.u32 [own], 77;
    ld.local.u32 %x, [kept]; add.u32 %x, %x, %x; st.local.u32 [kept], %x; ret; }"""
    body = """.local .u32 other; st.local.u32 [kept], %t; st.local.u32 [other], 100; call twice; bar.sync 0;
    ld.local.u32 %r0, [kept]; ld.local.u32 %r1, [other]; add.u32 %r0, %r0, %r1; st.global.u32 [%mine], %r0;"""
    np.testing.assert_array_equal(run(body, block=40, declarations=declarations), 100 + 2 * np.arange(40))


def test_opaque_parameters_of_a_neighbour_do_not_matter():
    neighbour = ".entry other(.param .u64 .ptr .texref a, .param .u64 .ptr .surfref b, .param .samplerref c) { ret; }"
    assert run("st.global.u32 [%mine], 9;", block=1, declarations=neighbour).tolist() == [9]


def test_the_fourth_element_of_a_special_register_is_zero():
    body = "mov.v4.u32 {%r0, %r1, %r2, %r3}, %ntid; st.global.v4.u32 [%out], {%r0, %r1, %r2, %r3};"
    assert run(body, block=(4, 3, 2), words=4).tolist() == [4, 3, 2, 0]


def test_registers_of_the_driver_and_counters_are_said_to_be_made_up():
    result = rrlab.replay(launch_of("mov.b32 %r0, %envreg3; mov.u64 %rd0, %pm2_64; mov.u64 %rd0, %current_graph_exec;"))
    assert "reads %current_graph_exec, %envreg3, %pm2_64. A card's values vary" in " ".join(result.notes)
