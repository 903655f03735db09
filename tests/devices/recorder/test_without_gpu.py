"""What needs no GPU, and what is said when there is none."""

import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

import rrlab
from rrlab.cli import main
from rrlab.devices.cuda import driver
from rrlab.devices.cuda.child import place
from rrlab.devices.cuda.run import without_contraction
from rrlab.devices.recorder.sources import DeviceTensor, regions_of, source_in
from tests.support.fatbins import container, cubin, entry

NO_GPU = "needs an NVIDIA GPU and its driver"


def module(architecture):
    return f".version 8.0\n.target sm_{architecture}\n.address_size 64\n.entry k()\n{{\nret;\n}}\n"


@pytest.fixture
def no_driver(monkeypatch):
    monkeypatch.setattr(driver, "_LIBRARY", "no-such-driver")


def test_the_lack_of_a_gpu_is_named_and_nothing_is_written(no_driver, tmp_path):
    with pytest.raises(rrlab.Error, match=NO_GPU), rrlab.record(tmp_path / "capture"):
        pass
    with pytest.raises(rrlab.Error, match=NO_GPU):
        rrlab.run_cuda(rrlab.example_capture().launches[0])
    done = CliRunner().invoke(main, ["record", "-o", str(tmp_path / "capture"), "--", sys.executable, "-V"])
    assert (done.exit_code, NO_GPU in done.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == []


def test_a_driver_that_is_too_old_is_named():
    old = driver.Driver.__new__(driver.Driver)
    old._library = SimpleNamespace(cuInit=lambda flags: 0)
    for use in (old.use_first_device, lambda: old.parameters(1)):
        with pytest.raises(rrlab.Error, match=r"needs one for CUDA 12\.4 or later"):
            use()


@pytest.mark.parametrize(
    "option", [{"skip": -1}, {"limit": 0}, {"max_bytes": 1.5}, {"kernel": None}, {"machine_code": 1}]
)
def test_a_bad_option_is_named(option, tmp_path):
    with pytest.raises(rrlab.Error, match=f"{next(iter(option))} must be"), rrlab.record(tmp_path, **option):
        pass


def test_the_recorder_does_not_load_numba_into_the_program():
    code = "import sys, rrlab.devices.recorder.recorder; print(*{'numba', 'xarray', 'matplotlib'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split() == []


def test_the_newest_ptx_that_the_gpu_can_run_is_taken():
    image = container(*(entry(module(each)) for each in (75, 80, 120)))
    assert [source_in(image, "k", each).ptx for each in (90, 75)] == [module(80), module(75)]
    assert source_in(image, "k", 70) is source_in(image, "other", 90) is None


@pytest.mark.parametrize(
    ("options", "fuse"), [(b"-lineinfo  -arch sm_90 ", True), (b"-arch sm_90 -fmad false ", False)]
)
def test_a_cubin_with_line_information_gives_its_ptx_and_how_it_was_assembled(options, fuse, tmp_path):
    image = cubin({b".nv_debug_ptx_txt": module(90).replace("\n", "\0").encode(), b".note.nv.tkinfo": options})
    assert source_in(image, "k", 90)[:2] == (module(90), fuse)
    (tmp_path / "k.cubin").write_bytes(image)
    assert rrlab.find_modules(tmp_path / "k.cubin")[0].entries == ("k",)
    assert [source_in(image[:size], "k", 90) for size in range(0, len(image) - 128, 7)].count(None) > 20


def test_tensors_become_regions_where_an_argument_points_to_them():
    launch = rrlab.Launch.from_arrays(None, "k", [np.zeros(24, np.float32) for _ in range(3)], 1, 1)
    first, second, third = (each.base for each in launch.allocations.values())
    tensors = [
        DeviceTensor("transposed", second, "bfloat16", (4, 6), (1, 4)),
        DeviceTensor("mask", first, "bool", (2, 3), (3, 1)),
        DeviceTensor("same_again", first, "int8", (6,), (1,)),
        DeviceTensor("broadcast", third, "float32", (4, 6), (0, 1)),
        DeviceTensor("elsewhere", 64, "float32", (1,), (1,)),
    ]
    assert regions_of(tensors, launch) == [
        rrlab.Region("mask", 0, "u8", (2, 3)),
        rrlab.Region("transposed", 8, "bf16", (4, 6), strides=(1, 4)),
    ]


def test_only_floating_point_sums_and_products_get_a_rounding_mode():
    changed = "mul{0}.f32 a; add{0}.ftz.sat.f32 a; sub{0}.f64 a; mul{0}.f16x2\ta; add{0}.bf16 a; "
    kept = "mul.rz.f32 a; add.s32 a; atom.add.f32 a; red.global.add.f32 a; atom.add.noftz.f16 a; fma.rn.f32 a;"
    assert without_contraction(changed.format("") + kept) == changed.format(".rn") + kept


def test_allocations_that_share_a_page_are_mapped_once_and_move_together():
    class Reserving:
        def __init__(self):
            self.mapped = []

        def get(self, function, *arguments):
            return arguments[2] + (1 << 30) if function == "cuMemAddressReserve" else 4096

        def call(self, function, address, size, *_):
            if function == "cuMemMap":
                self.mapped.append((address - (1 << 30), size))

    launch = rrlab.Launch.from_arrays(None, "k", [np.zeros(100, np.uint8) for _ in range(3)], 1, 1)
    bases = (1 << 40, (1 << 40) + 4090, (1 << 40) + (1 << 20))
    allocations = [replace(each, base=base) for each, base in zip(launch.allocations.values(), bases, strict=True)]
    assert place(reserving := Reserving(), allocations) == {key: base + (1 << 30) for key, base in enumerate(bases)}
    assert reserving.mapped == [(bases[0], 8192), (bases[2], 4096)]


def launch_and_port():
    """In the port, each thread stores the number of its block."""
    ptx = """.version 7.0
    .target sm_70
    .address_size 64
    .entry NAME(.param .u64 out) {
    .reg .b64 p; .reg .b32 b, t, n;
    ld.param.u64 p, [out]; mov.u32 b, %ctaid.x; mov.u32 t, %tid.x; mov.u32 n, %ntid.x;
    mad.lo.u32 t, b, n, t; mad.wide.u32 p, t, 4, p; st.global.u32 [p], b; ret; }"""
    launch = rrlab.Launch.from_arrays(ptx.replace("NAME", "k"), "k", [np.full(6, 9, np.uint32)], 1, 6)
    return launch, rrlab.open_port(launch, ptx.replace("NAME", "ported"), grid=2, block=3)


def test_the_child_of_run_cuda_is_given_a_port_with_its_own_code_grid_and_block(monkeypatch):
    def replaying(command, **_):
        (given,) = rrlab.open_capture(command[-2]).launches
        assert given.kernel == "ported"
        (rrlab.replay(given).save(command[-1]) / "notes.txt").touch()
        return 0

    monkeypatch.setattr("rrlab.devices.cuda.run.Driver", object)
    monkeypatch.setattr("rrlab.devices.cuda.run.run_child", replaying)
    assert rrlab.run_cuda(launch_and_port()[1]).view("arg0").data.tolist() == [0, 0, 0, 1, 1, 1]
