"""Record real programs, and replay them on the CPU. These run only where an NVIDIA GPU and the framework are."""

import importlib.util
import os
import shutil
import subprocess
import sys
from collections import Counter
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


def built(folder, source, *options):
    """For an H100, unless the options say otherwise."""
    if shutil.which("nvcc") is None:
        pytest.skip("nvcc is not installed.")
    run(["nvcc", *(options or ["-arch=sm_90a"]), PROGRAMS / source, "-o", folder / "program"])
    return folder / "program"


def architecture():
    return run(["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]).split()[0].replace(".", "")


@pytest.fixture
def executable(tmp_path):
    return built(tmp_path, "program.cu", f"-arch=sm_{architecture()}")


@pytest.fixture
def hopper():
    if architecture() != "90":
        pytest.skip("This needs an H100 or H200.")


@pytest.fixture
def awkward(hopper, tmp_path):
    return built(tmp_path, "awkward.cu")


def test_an_executable(executable, tmp_path):
    capture = recorded_unchanged(tmp_path / "a capture", [executable])
    assert (len(capture.launches), capture.unrecorded) == (5, ())
    third = capture.launch("weigh", frame=3)
    (calls,) = (each for each in third.allocations.values() if each.variable == "calls")
    assert (calls.read().view(np.int32), third.recorded.buffers[calls.id].view(np.int32)) == (2, 3)
    assert {offset: each.kind for offset, each in capture.launch("resample").images.items()} == {
        8: "texture",
        16: "surface",
    }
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
    command = python("triton", "with_expandable.py")
    record(tmp_path / "capture", command, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
    (launch,) = exact_capture(tmp_path / "capture").launches
    assert [(each.size, each.is_part) for each in launch.allocations.values()] == [(2 << 20, False)] * 3


def test_cupy_with_textures(tmp_path):
    capture = recorded_unchanged(tmp_path / "capture", python("cupy", "with_cupy.py"))
    assert (len(capture.launches), capture.unrecorded) == (4, ())
    launch = capture.launch("rotate")
    assert (launch.images[8].sampler.address, launch.regions["rotated"].shape) == (("mirror", "mirror"), (24, 32))
    assert_runs_again(launch)


def test_3d_and_layered_images_and_linear_memory(tmp_path):
    command = python("numpy", "with_volumes.py")
    capture = recorded_unchanged(tmp_path / "capture", command, PYTHONPATH=os.pathsep.join(sys.path))
    images = [launch.images[0] for launch in capture.launches]
    assert [each.texels.geometry for each in images] == ["3d", "3d", "a1d", "a1d", "a2d", "a2d", "linear"]
    assert images[0].sampler.address == ("wrap", "mirror", "border")
    for launch in capture.launches:
        assert_runs_again(launch)


def test_jax(tmp_path):
    recorded_unchanged(tmp_path / "capture", python("jax", "with_jax.py"), XLA_PYTHON_CLIENT_PREALLOCATE="false")


def test_flax_with_its_autotuner_and_graphs(tmp_path):
    command = python("flax", "with_flax.py")
    capture = recorded_unchanged(tmp_path / "capture", command, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    assert all("no PTX" in each.reason for each in capture.unrecorded)


def test_reduce_overhead(tmp_path):
    capture = recorded_unchanged(tmp_path / "capture", python("torch", "with_graphs.py"))
    assert set(Counter(launch.kernel for launch in capture.launches).values()) == {3}
    assert all(launch.regions for launch in capture.launches)


@pytest.mark.parametrize(
    ("part", "launches"), [("threads", 16), ("ends", 2), ("large", 1), ("memories", 3), ("graphs", 11)]
)
def test_awkward_programs(awkward, part, launches, tmp_path):
    capture = recorded_unchanged(tmp_path / "capture", [awkward, part])
    assert (len(capture.launches), capture.unrecorded) == (launches, ())


def test_a_kernel_that_waits_for_the_host(awkward, tmp_path):
    assert record(tmp_path / "capture", [awkward, "waits"]) == run([awkward, "waits"])
    assert [each.has_recording for each in rrlab.open_capture(tmp_path / "capture").launches] == [True, False, True]


def test_native_threads_for_which_python_waits_with_the_gil(hopper, tmp_path):
    library = built(tmp_path, "awkward.cu", "-arch=sm_90", "-shared", "-Xcompiler=-fPIC")
    script = f"import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0); ctypes.PyDLL({str(library)!r}).threads()"
    assert record(tmp_path / "capture", [sys.executable, "-c", script], status=2) == run([sys.executable, "-c", script])
    with pytest.raises(rrlab.Error, match="GIL"):
        rrlab.open_capture(tmp_path / "capture")


@pytest.mark.parametrize(
    ("options", "fuse"),
    [
        ("-arch=sm_90a", True),
        ("-arch=sm_90 -Xptxas -fmad=false", False),
        ("-arch=compute_90 -Xptxas -fmad=false", False),  # which the driver assembles
        ("-arch=native -lineinfo -Xptxas -O0", False),
    ],
)
def test_the_code_that_ran_and_its_options(hopper, options, fuse, tmp_path):
    program = built(tmp_path, "awkward.cu", *options.split())
    (launch,) = recorded_unchanged(tmp_path / "capture", [program, "builds"]).launches
    assert launch.defaults.fuse is fuse
    assert not rrlab.compare(launch.recorded, rrlab.replay(launch, fuse=not fuse)).identical


def test_triton_without_optimisation(tmp_path):
    record(tmp_path / "capture", python("triton", "with_triton.py"), DISABLE_PTXAS_OPT="1")
    assert exact_capture(tmp_path / "capture").launch("blend").defaults.fuse is False


def test_multicast(hopper, tmp_path):
    program = built(tmp_path, "multicast.cu", "-gencode=arch=compute_90a,code=[sm_90a,compute_90a]")
    (launch,) = recorded_unchanged(tmp_path / "capture", [program]).launches
    assert_runs_again(launch)


@pytest.mark.parametrize(
    "variant",
    [f"{kernel} {kind}" for kernel in ("matmul", "attention") for kind in ("host plain", "device specialised")]
    + ["matmul host clustered", "matmul device clustered", "attention device plain"],
)
def test_triton_with_descriptors(hopper, variant, tmp_path):
    record(tmp_path / "capture", python("triton", "with_descriptors.py", *variant.split()))
    assert len(exact_capture(tmp_path / "capture").launches) == 1


@pytest.mark.parametrize(("change", "kernel"), [("none", None), ("epsilon", "layer_norm"), ("activation", "Gelu")])
def test_the_first_bad_launch_of_an_eager_step(change, kernel, tmp_path):
    for name, each in (("expected", "none"), ("actual", change)):
        command = python("torch", "with_eager.py", each)
        record(tmp_path / name, command, "--machine-code")
    diff = rrlab.compare(*(rrlab.open_capture(tmp_path / name) for name in ("expected", "actual")))
    print(diff)
    if kernel:
        assert kernel in diff.first.kernel
        assert all(each.passed or each.is_idle for each in diff.launches[: diff.launches.index(diff.first)])
    else:
        assert diff.identical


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
