"""Record real programs, and replay them on the CPU. These run only where an NVIDIA GPU and the framework are."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rrlab
from rrlab.devices.cuda.driver import CudaError, Driver
from tests.devices.recorder.test_without_gpu import launch_and_port

PROGRAMS = Path(__file__).parent / "programs"

try:
    Driver().initialise()
except CudaError as error:
    pytestmark = pytest.mark.skip(reason=str(error))


def python(framework, script, *arguments):
    if importlib.util.find_spec(framework) is None:
        pytest.skip(f"{framework} is not installed.")
    return [sys.executable, PROGRAMS / script, *arguments]


def run(command, status=0, **variables):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | variables)
    print(done.stderr)
    assert done.returncode == status
    return done.stdout


def record(folder, command, *options, status=0, **variables):
    return run([sys.executable, "-m", "rrlab", "record", "-o", folder, *options, "--", *command], status, **variables)


def exact_capture(folder):
    capture = rrlab.open_capture(folder)
    print(capture)
    for launch in capture.launches:
        print(launch)
        diff = rrlab.compare(launch.recorded, rrlab.replay(launch))
        assert diff.identical, diff
    assert not all(rrlab.compare(each.recorded, rrlab.Result.from_arrays(each)).identical for each in capture.launches)
    return capture


def recorded_unchanged(folder, command, **variables):
    assert record(folder, command, **variables) == run(command, **variables) != ""
    return exact_capture(folder)


def assert_runs_again(launch):
    again = rrlab.run_cuda(launch)
    print(again)
    assert rrlab.compare(launch.recorded, again).identical


@pytest.fixture
def executable(tmp_path):
    if shutil.which("nvcc") is None:
        pytest.skip("nvcc is not installed.")
    architecture = run(["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]).split()[0].replace(".", "")
    run(["nvcc", f"-arch=sm_{architecture}", PROGRAMS / "program.cu", "-o", tmp_path / "program"])
    return tmp_path / "program"


def test_an_executable(executable, tmp_path):
    capture = recorded_unchanged(tmp_path / "a capture", [executable])
    assert len(capture.launches) == 4
    third = capture.launch("weigh", frame=3)
    (calls,) = (each for each in third.allocations.values() if each.variable == "calls")
    assert (calls.read().view(np.int32), third.recorded.buffers[calls.id].view(np.int32)) == (2, 3)
    assert {offset: each.kind for offset, each in capture.launch("resample").images.items()} == {
        8: "texture",
        16: "surface",
    }
    assert ["graph" in each.reason for each in capture.unrecorded] == [True, True]
    assert run([sys.executable, "-m", "rrlab", "replay", capture.path]).lower().count("identical") >= 4
    assert_runs_again(capture.launch("resample"))
    assert_runs_again(third)


def test_choosing_launches(executable, tmp_path):
    record(tmp_path / "capture", [executable], "--kernel", "weigh", "--skip", "1", "--limit", "1")
    assert [launch.path.name[:13] for launch in exact_capture(tmp_path / "capture").launches] == ["replay-000002"]


def test_a_kernel_that_faults(executable, tmp_path):
    record(tmp_path / "capture", [executable, "fault"], status=1)
    launch = rrlab.open_capture(tmp_path / "capture").launch("stray")
    assert not launch.has_recording
    with pytest.raises(rrlab.Error, match=r"st\.global"):
        rrlab.replay(launch)
    with pytest.raises(rrlab.Error, match="ILLEGAL_ADDRESS"):
        rrlab.run_cuda(launch)


def test_triton_and_two_builds_of_one_kernel(tmp_path):
    fused = recorded_unchanged(tmp_path / "fused", python("triton", "with_triton.py")).launch("blend")
    record(tmp_path / "unfused", python("triton", "with_triton.py", "unfused"))
    unfused = exact_capture(tmp_path / "unfused").launch("blend")
    assert (fused.defaults.fuse, unfused.defaults.fuse) == (True, False)
    assert {name: each.shape for name, each in fused.regions.items()} == dict.fromkeys(("x", "y", "out"), (1000,))
    print(rrlab.compare(rrlab.open_capture(tmp_path / "fused"), rrlab.open_capture(tmp_path / "unfused")))
    apart = unfused.recorded.view("out")
    assert (fused.recorded.view("out") != apart).any()
    assert (rrlab.replay(fused, fuse=False).view("out") == apart).all()
    assert (rrlab.run_cuda(fused, fuse=False).view("out") == apart).all()
    assert_runs_again(fused)


def test_torch_compile(tmp_path):
    capture = recorded_unchanged(tmp_path / "capture", python("torch", "with_torch.py"))
    assert len(capture.launches) == 2
    assert all(launch.regions for launch in capture.launches)
    assert any("no PTX" in each.reason for each in capture.unrecorded)


def test_a_killed_program_leaves_a_capture(tmp_path):
    script = f"import os, runpy; runpy.run_path({str(PROGRAMS / 'with_cupy.py')!r})['main'](); os.kill(os.getpid(), 9)"
    record(tmp_path / "capture", [python("cupy", "")[0], "-c", script], status=1)
    assert len(exact_capture(tmp_path / "capture").launches) == 2


def test_memory_that_is_mapped_in_pieces(tmp_path):
    record(tmp_path / "capture", python("triton", "with_triton.py"), PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
    assert len(exact_capture(tmp_path / "capture").launches) == 2


def test_cupy_with_textures(tmp_path):
    capture = recorded_unchanged(tmp_path / "capture", python("cupy", "with_cupy.py"))
    assert (len(capture.launches), capture.unrecorded) == (4, ())
    launch = capture.launch("rotate")
    assert (launch.images[8].sampler.address, launch.regions["rotated"].shape) == (("mirror", "mirror"), (24, 32))
    assert_runs_again(launch)


def test_jax(tmp_path):
    flags = "--xla_gpu_generate_line_info=true --xla_gpu_enable_command_buffer="
    options = {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform", "XLA_FLAGS": flags}
    recorded_unchanged(tmp_path / "capture", python("jax", "with_jax.py"), **options)


def test_numba(tmp_path):
    launch = recorded_unchanged(tmp_path / "capture", python("numba_cuda", "with_numba.py")).launch("smooth")
    assert [(each.name, each.dtype, each.shape) for each in launch.regions.values()] == [
        ("image", "f32", (30, 20)),
        ("out", "f64", (30, 20)),
    ]


@pytest.mark.parametrize(("framework", "launches"), [("triton", 2), ("torch", 2), ("cupy", 2), ("numba", 1)])
def test_a_with_block_after_a_first_run(framework, launches, tmp_path):
    run(python(framework.replace("numba", "numba_cuda"), "in_a_block.py", framework, tmp_path / "capture"))
    assert len(exact_capture(tmp_path / "capture").launches) == launches


@pytest.mark.parametrize("kernel", ["window_f16", "temporal_filter"])
def test_run_cuda_repeats_a_recording(kernel):
    assert_runs_again(rrlab.open_capture(Path(__file__).parents[3] / "data.example/captures" / kernel).launches[0])


def test_run_cuda_with_edited_ptx():
    ptx = """.version 7.0
    .target sm_70
    .address_size 64
    .entry k(.param .u64 out) { .reg .b64 p; ld.param.u64 p, [out]; st.global.u32 [p], 7; ret; }"""
    launch = rrlab.Launch.from_arrays(ptx, "k", [np.zeros(1, np.uint32)], 1, 1)
    assert rrlab.run_cuda(launch, ptx.replace("7;", "9;")).view("arg0").item() == 9
    with pytest.raises(rrlab.Error, match="line 4"):
        rrlab.run_cuda(launch, ptx.replace("st.global", "st.nowhere"))


def test_run_cuda_runs_a_port_with_its_own_grid_and_block():
    launch, port = launch_and_port()
    assert rrlab.run_cuda(port).view("arg0").data.tolist() == [0, 0, 0, 1, 1, 1]
    assert rrlab.run_cuda(launch).view("arg0").data.tolist() == [0] * 6
