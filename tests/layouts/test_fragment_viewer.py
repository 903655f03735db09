"""The viewer's traits, what it reads from a debugger, and clicks in JupyterLab."""

import numpy as np
import pytest

import rrlab
from rrlab.layouts import live
from rrlab.widgets.fragment_viewer import FragmentViewer

MMA = "mma.m16n8k16.f32.f16.f16.f32"
# Element i of the input is i. Each warp's registers then show where they came from.
KERNEL = """
.version 8.0
.target sm_90a
.address_size 64
.visible .entry k(.param .u64 source) {
    .reg .b32 %r<32>;
    .reg .b64 %rd<4>;
    .shared .align 16 .b8 tile[2048];
    ld.param.u64 %rd0, [source];
    mov.u32 %r20, %tid.x;
    mad.wide.u32 %rd1, %r20, 16, %rd0;
    ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%rd1];
    mov.u32 %r21, tile;
    mad.lo.u32 %r22, %r20, 16, %r21;
    st.shared.v4.b32 [%r22], {%r0, %r1, %r2, %r3};
    bar.sync 0;
    ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%r4, %r5, %r6, %r7}, [%r22];
    movmatrix.sync.aligned.m8n8.trans.b16 %r8, %r4;
    wmma.load.a.sync.aligned.row.m16n16k16.global.f16 {%r10, %r11, %r12, %r13, %r14, %r15, %r16, %r17}, [%rd0];
    cvt.u64.u32 %rd2, %r21;
    shr.u64 %rd2, %rd2, 4;
    wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%r18, %r19}, {%r0, %r1, %r2, %r3}, %rd2, 0, 1, 1, 0;
    wgmma.commit_group.sync.aligned;
    wgmma.wait_group.sync.aligned 0;
    bar.sync 0;
    stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r22], {%r8};
    ret;
}
"""


@pytest.fixture
def moves():
    launch = rrlab.Launch.from_arrays(KERNEL, "k", grid=1, block=128, args=[np.arange(1024, dtype=np.float16)])
    return rrlab.debug(launch, numerics="sm_90")


def shown(viewer, name):
    return np.frombuffer(viewer._sheet[name], "<f8")


def test_element_and_slot_set_each_other():
    viewer = FragmentViewer(MMA, element=(9, 3))
    assert viewer.slot == (5, 1, 16)
    viewer.slot = [0, 2, 3]
    assert (viewer.element, viewer.slot) == ((0, 8), (0, 2, 0))
    viewer.instruction = "rdna3.v_wmma_f16_16x16x16_f16"
    assert (viewer.element, viewer.slot) == ((0, 8), (0, 4, 0))
    viewer.slot = (16, 4, 0)
    assert (viewer.element, viewer.slot) == ((0, 8), (16, 4, 0))
    viewer.instruction = "m-tile"
    assert (viewer.matrix, viewer.element, viewer.slot) == ("W", None, None)


def test_the_chosen_matrix_outlasts_an_instruction_without_it():
    viewer = FragmentViewer(MMA, "B")
    viewer.instruction = "ldmatrix.m8n8.x4.b16"
    assert viewer.fragment.matrix == "D"
    viewer.instruction = MMA
    assert viewer.fragment.matrix == "B"


@pytest.mark.parametrize(
    "keywords", [{"elment": (0, 0)}, {"element": (16, 0)}, {"slot": (0, 0)}, {"matrix": "E"}, {"instruction": "add"}]
)
def test_bad_keywords_are_refused(keywords):
    with pytest.raises(rrlab.Error):
        FragmentViewer(**keywords)


def test_a_bad_name_from_the_browser_shows_in_place():
    viewer = FragmentViewer(MMA)
    viewer.set_state({"instruction": "<b>"})
    assert viewer.instruction == MMA
    assert "has no fragments" in viewer._error


def test_it_follows_a_debugger_to_the_weights():
    launch = rrlab.example_capture("m_enc1").launches[0]
    debugger, weights = rrlab.debug(launch, (1, 1)), rrlab.weights(launch)
    viewer = FragmentViewer(debugger, "B", show="origins")
    assert "values" not in viewer._sheet
    debugger.run_to(opcode="mma")
    assert viewer.instruction == debugger.statement.split()[0]
    offsets = shown(viewer, "offsets")
    assert (offsets == debugger.origins("B").offset.data.ravel()).all()
    assert (offsets - offsets[0] == (weights.Wq_offset[:32, :8] - weights.Wq_offset[0, 0]).data.ravel()).all()
    assert (shown(viewer, "values") == debugger.matrices().B.data.ravel()).all()
    assert viewer._picture() == rrlab.fragments(viewer.instruction, "B")._repr_html_()
    viewer.close()
    assert debugger.cursor.listeners == []


def test_moves_and_warpgroups_have_values_and_origins(moves):
    viewer, seen = FragmentViewer(moves, show="origins"), set()
    while live.run_to_matrix(moves, backwards=False):
        mnemonic, first = viewer.instruction.partition(".")[0], 256 * moves.warp
        seen.add(mnemonic)
        if mnemonic == "wgmma":
            viewer.matrix = "A"
            assert viewer._sheet["span"] == (first, first + 256)
            expected = first + np.argsort(rrlab.fragments(MMA).held.ravel())
        else:
            expected = {
                "ldmatrix": first + np.arange(256),
                "movmatrix": first + np.arange(64).reshape(8, 8).T.ravel(),
                "stmatrix": first + np.arange(64),
                "wmma": np.arange(256),
            }[mnemonic]
        assert viewer._error == ""
        assert (shown(viewer, "offsets") == 2 * expected).all(), mnemonic
        values = shown(viewer, "values")
        assert (values == expected).all() or (values == expected.astype(np.float16).view(np.uint16)).all()
    assert seen == {"ldmatrix", "movmatrix", "wmma", "wgmma", "stmatrix"}
