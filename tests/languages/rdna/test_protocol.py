"""Opening a code object as a port: the choice of kernel, and d4r's preparation and geometry."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rrlab
from tests.support.rdna import compiled, needs_clang, on_both_targets

pytestmark = needs_clang

_SOURCE = """
#define KERNEL extern "C" __attribute__((global)) void
#define EXPORTED extern "C" __attribute__((device, used)) unsigned
#define THREAD __builtin_amdgcn_workitem_id_x()
#define BLOCK __builtin_amdgcn_workgroup_id_x()
__attribute__((device)) int table[256];
#ifndef NO_BLOCKS
EXPORTED d4r_prep_blocks = 2;
#endif
KERNEL test_prep(int* given, int* out) {
    int at = 128 * BLOCK + THREAD;
    table[255 - at] = 3 * given[at];
#ifdef WRITES
    given[at] = at;
#endif
}
KERNEL test(int* given, int* out) {
    int at = 32 * (BLOCK * DEPTH + __builtin_amdgcn_workitem_id_z()) + THREAD;
    out[at] = table[at]++ + given[at];
}
#ifdef GRID_X
EXPORTED d4r_grid_x = GRID_X;
EXPORTED d4r_block_z = DEPTH;
#endif
#ifdef OTHER
KERNEL OTHER() {}
#endif
"""
GIVEN = np.arange(256, dtype=np.int32) ** 2
EXPECTED = 3 * GIVEN[::-1] + GIVEN


def built(*defines, target="gfx1201", depth=1):
    return compiled(_SOURCE, target, "-O2", f"-DDEPTH={depth}", *(f"-D{each}" for each in defines))


def launch_of(given=GIVEN, kernel="test", grid=8):
    return rrlab.Launch.from_arrays(None, kernel, [given, np.zeros(256, np.int32)], grid, 32)


def output_of(port, **options):
    return rrlab.replay(port, **options).view("arg1").values


@on_both_targets
def test_the_preparation_runs_before_every_replay(target):
    port = rrlab.open_port(launch_of(), built(target=target))
    for _ in range(2):  # the kernel changes the table
        assert np.array_equal(output_of(port), EXPECTED)
    assert "test_prep runs first, in 2 blocks" in rrlab.replay(port).notes[0]


def test_the_preparation_follows_the_inputs():
    port = rrlab.open_port(launch_of(), built())
    output_of(port)
    assert np.array_equal(output_of(port.replace({"arg0": GIVEN + 1})), EXPECTED + 4)


def test_the_debugger_and_the_checks_start_from_the_preparation():
    port = rrlab.open_port(launch_of(), built())
    assert np.array_equal(rrlab.debug(port, 1).result.view("arg1").values[32:64], EXPECTED[32:64])
    assert rrlab.why(port, "arg1", 40).chain[0].value == EXPECTED[40]
    assert rrlab.check(port).passed


def test_a_port_can_be_pickled_and_split():
    port = pickle.loads(pickle.dumps(rrlab.open_port(launch_of(), built())))
    with ThreadPoolExecutor(2) as executor:
        assert np.array_equal(output_of(port, executor=executor), EXPECTED)


def test_what_the_preparation_writes_to_the_launch_is_seen():
    result = rrlab.replay(rrlab.open_port(launch_of(), built("WRITES")))
    assert np.array_equal(result.view("arg0").values, np.arange(256))
    assert np.array_equal(result.view("arg1").values, 3 * GIVEN[::-1] + np.arange(256))
    assert any("wrote to the launch's own memory" in note for note in result.notes)


def test_the_preparation_opens_as_a_port():
    port = rrlab.open_port(launch_of(), built("WRITES"), kernel="test_prep")
    assert (port.grid, port.block) == ((2, 1, 1), (128, 1, 1))
    assert np.array_equal(rrlab.replay(port).view("arg0").values, np.arange(256))


def test_a_fault_in_the_preparation_is_named_or_tolerated():
    port = rrlab.open_port(launch_of(GIVEN[:128], grid=4), built())
    with pytest.raises(rrlab.Error, match=r'in test_prep, which runs before test.*kernel="test_prep"'):
        rrlab.replay(port)
    result = rrlab.replay(port, out_of_range="zero")
    assert np.array_equal(result.view("arg1").values[:128], GIVEN[:128])
    assert any(note.startswith("test_prep: Out of range") for note in result.notes)


def test_the_exported_geometry_holds_unless_one_is_given():
    code, launch = built("GRID_X=2", depth=4), launch_of(grid=(5, 3))
    port = rrlab.open_port(launch, code)
    assert (port.grid, port.block) == ((2, 1, 1), (32, 1, 4))
    assert np.array_equal(output_of(port), EXPECTED)
    assert port.notes[:2] == ("d4r_grid_x makes the grid 2x1x1.", "d4r_block_z makes the block 32x1x4.")
    own = rrlab.open_port(launch, code, grid=1, block=(32, 1, 2))
    assert (own.grid, own.block, len(own.notes)) == ((1, 1, 1), (32, 1, 2), 1)
    assert rrlab.open_port(launch, built("GRID_X=0")).grid == (5, 3, 1)


def test_the_only_kernel_is_chosen_apart_from_its_preparation():
    assert rrlab.open_port(launch_of(kernel="original"), built()).kernel == "test"


def test_a_name_of_cpp_need_not_be_mangled():
    code = compiled("__attribute__((global)) void blur(int*) {}\n__attribute__((global)) void blurs() {}", "gfx1100")
    assert rrlab.open_port(launch_of(kernel="blur"), code).kernel == "_Z4blurPi"


def test_an_object_is_known_by_its_contents(tmp_path):
    assert np.array_equal(output_of(rrlab.open_port(launch_of(), shutil.copy(built(), tmp_path / "a.out"))), EXPECTED)


@pytest.mark.parametrize(
    ("defines", "name", "options", "message"),
    [
        (["OTHER=more"], "original", {}, "has the kernels test, more. Choose the port with kernel="),
        ([], "test", {"kernel": "tset"}, "has no kernel 'tset'. Did you mean test"),
        (["NO_BLOCKS"], "test", {}, "d4r_prep_blocks, the u32 that gives its grid, is missing"),
        (["OTHER=test_post1"], "test", {}, "d4r runs test_post1 after test"),
        ([], "test", {"subgroup": 64}, "subgroup= is for shaders, and this port is a code object"),
        ([], "test", {"poison": True}, "poison= is for shaders"),
        ([], "test", {"fuse": True}, "fuse= does not apply to a code object"),
        ([], "test", {"target": "gfx1100"}, "no code for gfx1100"),
    ],
)
def test_refusals(defines, name, options, message):
    with pytest.raises(rrlab.Error, match=message):
        rrlab.open_port(launch_of(kernel=name), built(*defines), **options)


def test_what_is_no_code_object(tmp_path):
    with pytest.raises(rrlab.Error, match="is a HIP source"):
        rrlab.open_port(launch_of(), rrlab.example_port("k_enc2") / "k_enc2.hip")
    with pytest.raises(rrlab.Error, match=r"absent\.hsaco is missing"):
        rrlab.open_port(launch_of(), tmp_path / "absent.hsaco")
    with pytest.raises(rrlab.Error, match="target= chooses an AMD code object"):
        rrlab.open_port(launch_of(), rrlab.example_port("k_enc2") / "correct.spv", target="gfx1201")
