"""Stages on a real Vulkan driver, against results that NumPy computed."""

import shutil

import numpy as np
import pytest

import rrlab
from tests.support.stages import OUTPUT, PTX, SURFACE, command, write_capture, write_shader
from tests.support.vulkan import compute_shader, needs_vulkan

pytestmark = needs_vulkan

STORE = "arena[args[2].x / 4 + i] = v;"
SKIP_A_STORE = {STORE: f"if (i != 37) {STORE}"}  # of thread (5, 0) in block (0, 1)


@pytest.fixture
def capture(tmp_path):
    return write_capture(tmp_path / "my capture é")


@pytest.fixture
def ports(tmp_path):
    return tmp_path / "my ports"


def test_a_correct_shader_is_identical_with_spaces_in_every_path(capture, ports, tmp_path):
    shader, work, out = write_shader(ports, name="my stage"), tmp_path / "my work", tmp_path / "my result"
    lines = command("stage", capture, "demo", 2, shader, work, "--out", out, "--time", 2).splitlines()
    assert "replay-000002-demo" in lines[0]
    assert "us per dispatch" in lines[1]
    assert f"identical: {4 * (600 + 256 + 66 + 64):,} bytes" in lines[2]
    assert lines[-1] == "IDENTICAL"
    assert "identical" in command("compare", capture, out, "--frame", 2)
    assert np.fromfile(work / "params.bin", "<u8").tolist() == [0, 64, 512, 8, 0, 16, 1, 1]
    assert (work / "manifest").read_text("utf-8").splitlines()[-1] == "bindings 0 3 4 5 1 2 6"


@pytest.mark.parametrize(
    ("edits", "output", "block"),
    [
        (SKIP_A_STORE, "alloc 0", (0, 1, 0)),
        ({"+= v;": "+= v + uint(i == 9);"}, "alloc 1", (1, 0, 0)),
        ({"float(v)": "float(v + uint(i == 60))"}, f"surface {SURFACE}", (1, 1, 0)),
    ],
)
def test_a_fault_is_placed_in_its_output_and_block(capture, ports, edits, output, block):
    document = command("stage", capture, "demo", 1, write_shader(ports, edits), "--json", status=1)
    comparison = document["comparison"]
    assert document["verdict"] == "DIFFERENT"
    assert [name for name, figures in comparison["outputs"].items() if figures["differing"]] == [output]
    assert comparison["blocks"]["worst"] == [list(block)]


@pytest.mark.parametrize("edits", [SKIP_A_STORE, {"at.x < 15": "at.x < 15 && i != 37"}])
def test_poison_shows_a_missing_store_that_the_last_frame_hides(capture, ports, edits):
    arguments = "stage", capture, "demo", 2, write_shader(ports, edits), "--json"
    assert command(*arguments)["verdict"] == "IDENTICAL"
    assert command(*arguments, "--poison", status=1)["comparison"]["blocks"]["worst"] == [[0, 1, 0]]


def test_a_pass_that_needed_no_store_says_so(capture, ports):
    launches, shader = rrlab.open_capture(capture).launches, write_shader(ports)
    first, still = (" ".join(rrlab.run_shader(launch, shader).notes) for launch in launches)
    assert "changed nothing" not in first
    assert f"changed nothing in surface {SURFACE}" in still
    idle = shutil.copy(compute_shader("", ""), ports / "idle.spv")
    launch = rrlab.Launch.from_arrays(None, "k", [np.zeros(4)], 1, 1)
    assert "changed nothing in any buffer" in rrlab.run_shader(launch, idle).notes[-1]


def test_poison_spares_what_the_kernel_reads(capture, ports):
    launch = rrlab.open_capture(capture).launch(frame=2)
    run = rrlab.run_shader(launch, write_shader(ports), poison=True)
    assert rrlab.compare(launch.recorded, run).identical
    assert [note.partition(".")[0] for note in run.notes if "Poisoned" in note] == [
        "Poisoned 256 of the 256 bytes written in alloc 0",
        "Poisoned 0 of the 256 bytes written in alloc 1",
        f"Poisoned 240 of the 240 bytes written in surface {SURFACE}",
    ]


def test_against_a_replay_a_stray_store_counts_though_the_start_is_assumed(capture, ports):
    arguments = "stage", capture, "demo", 1, "--against", "replay", "--json"
    assert command(*arguments, write_shader(ports))["against"] == "replay"
    stray = write_shader(ports, {"at.x < 15": "at.x < 16"})
    assert command(*arguments, stray, status=1)["comparison"]["figures"]["unowned"] == 4


def test_without_a_recording_the_replay_judges(ports, tmp_path):
    launch = rrlab.open_capture(write_capture(tmp_path / "whole")).launch(frame=2)
    bare = launch.replace(args={0: np.uint32(1)}).save(tmp_path / "bare")
    assert command("stage", bare, "demo", 1, write_shader(ports), "--json")["against"] == "replay"


def test_there_is_no_verdict_when_the_recording_lacks_an_output(capture, ports):
    next((capture / "dump").glob("launch-002-*arg008*")).unlink()
    shader = write_shader(ports, {STORE: "arena[args[2].x / 4 + i] = 0;"})
    assert "lacks alloc 0" in command("stage", capture, "demo", 2, shader, status=2)
    command("stage", capture, "demo", 2, shader, "--against", "replay", status=1)


def test_memory_that_the_sidecar_leaves_out_is_still_compared(capture, ports):
    edits = {"layout(binding = 5, r32f)": "//", "if (at.x < 15)": "//", "binding = 6": "binding = 5"}
    printed = command("stage", capture, "demo", 1, write_shader(ports, edits, surfaces=[]), status=1)
    assert f"Surface {SURFACE} is not in the sidecar" in printed
    edits = {"layout(std430, binding = 6)": "//", "totals[args": "//"}
    shader = write_shader(ports, edits, buffers=[], written_buffers=[])
    assert "not bound keeps its start state: alloc 1." in command(
        "stage", capture, "demo", 1, shader, "--arena", OUTPUT, status=1
    )


def test_stale_outputs_cannot_pass_for_a_run(capture, ports, tmp_path):
    work = tmp_path / "work"
    arguments = "stage", capture, "demo", 1
    command(*arguments, write_shader(ports), work)
    (work / "notes.txt").write_text("mine")
    passing = shutil.copytree(work, tmp_path / "passing")
    command(*arguments, write_shader(ports, SKIP_A_STORE), work, status=1)
    if idle := shutil.which("true"):  # a runner that succeeds and writes nothing
        shutil.copytree(passing, work, dirs_exist_ok=True)
        assert "did not write" in command(*arguments, write_shader(ports), work, "--kvk", idle, status=2)
        assert not (work / "arena.out.bin").exists()
    assert (work / "notes.txt").read_text() == "mine"


def test_a_file_that_no_run_left_in_the_work_folder_is_kept(capture, ports):
    shader = write_shader(ports)
    (ports / "weights.bin").write_text("mine")
    assert "weights.bin is in the way" in command("stage", capture, "demo", 1, shader, ports, status=2)
    assert (ports / "weights.bin").read_text() == "mine"


def test_a_file_that_was_put_among_those_of_a_run_is_kept(capture, ports, tmp_path):
    work = tmp_path / "work"
    arguments = "stage", capture, "demo", 1, write_shader(ports), work
    command(*arguments)
    (work / "debug.bin").write_text("mine")
    assert "debug.bin is in the way" in command(*arguments, status=2)
    (work / "manifest").write_text("")  # as a killed run leaves it
    command(*arguments)
    (work / "manifest").write_text("my list")
    assert "is in the way" in command(*arguments, status=2)
    assert (work / "manifest").read_text() == "my list"


@pytest.mark.parametrize("kept", [0, 100])
@pytest.mark.parametrize("pattern", ["*arg008*", "*surface*", "*"])
def test_a_recording_that_is_cut_short_gives_no_verdict(capture, ports, pattern, kept):
    for file in (capture / "dump").glob(f"launch-001-{pattern}"):
        if "texture" not in file.name:
            file.write_bytes(file.read_bytes()[:kept]) if kept else file.unlink()
    printed = command("stage", capture, "demo", 1, write_shader(ports), "--min-psnr=1", status=2)
    assert "DIFFERENT" not in printed
    assert not kept or "launch-001-" in printed.splitlines()[-1]


def test_memory_that_was_never_captured_gives_no_verdict(capture, ports):
    with (capture / "replay" / "replay-000001-demo" / "manifest.txt").open("a") as manifest:
        manifest.write("pointer 0 3 0\n")
    assert "IDENTICAL" in command("stage", capture, "demo", 1, write_shader(ports))  # a replay shows that it is unused
    shutil.rmtree(capture / "ptx")
    assert "behind argument 0" in command("stage", capture, "demo", 1, write_shader(ports), status=2).splitlines()[-1]


def test_ignoring_every_output_gives_no_verdict(capture, ports):
    ignored = [f"--ignore={each}" for each in ("alloc0", "alloc1", f"{SURFACE}:0")]
    assert "only inputs" in command("stage", capture, "demo", 1, write_shader(ports), *ignored, status=2)


def test_a_missing_driver_is_named(capture, ports, tmp_path, monkeypatch):
    arguments = "stage", capture, "demo", 1, write_shader(ports), tmp_path / "work"
    command(*arguments)
    for variable in ("VK_ICD_FILENAMES", "VK_DRIVER_FILES"):
        monkeypatch.setenv(variable, str(tmp_path / "no driver.json"))
    assert "Vulkan driver" in command(*arguments, status=2)


@pytest.mark.parametrize(("kept", "message"), [(slice(0), "SPIR-V"), (slice(4, None), "SPIR-V"), (slice(-40), "short")])
def test_an_invalid_shader_is_named(capture, ports, kept, message):
    shader = write_shader(ports)
    shader.write_bytes(shader.read_bytes()[kept])
    assert message in command("stage", capture, "demo", 1, shader, status=2)


def test_a_sidecar_that_shifts_the_bindings_is_refused(capture, ports):
    assert "binding" in command("stage", capture, "demo", 1, write_shader(ports, textures=[48]), status=2)


def test_other_weights_another_grid_and_no_sidecar(capture, ports, tmp_path):
    launch = rrlab.open_capture(capture).launch()
    shader, doubled = write_shader(ports), tmp_path / "my weights.bin"
    (launch.allocations[2].read().view("<u4")[4:20] * 2).tofile(doubled)
    products = launch.recorded.buffers[0].view("<u4")[128:192]
    run = rrlab.run_shader(launch, shader, weights=doubled, grid=(2, 1))
    assert (run.buffers[0].view("<u4")[128:160] == 2 * products[:32]).all()
    assert (run.buffers[0][640:] == launch.allocations[0].read()[640:]).all()

    edits = {"layout(binding = 3)": "//", "optional, centre, 0).r": "source, centre, 0).g", "totals[args": "//"}
    edits |= {"binding = 4": "binding = 3", "binding = 5": "binding = 4", "layout(std430, binding = 6)": "//"}
    write_shader(ports, edits).with_suffix(".json").unlink()
    assert "--arena" in command("stage", capture, "demo", 1, shader, "--ignore", "alloc1")


def test_the_module_s_arrays_go_to_binding_1(capture, ports):
    launch = rrlab.open_capture(capture).launch()
    shader = write_shader(ports)
    np.full(16, 3, "<u4").tofile(shader.with_suffix(".globals.bin"))
    arena = rrlab.run_shader(launch, shader, arena=OUTPUT).buffers[0].view("<u4")
    assert (arena[128:192] == 3 * arena[16:80]).all()


def test_the_out_of_range_report(capture, ports):
    report = "if (i >= 61) { atomicAdd(oob[3], 1); atomicMin(oob[4], 4096 + i); atomicMax(oob[5], 4096 + i); }"
    edits = {"// declarations": "layout(std430, binding = 7) buffer Oob { uint oob[]; };", STORE: STORE + report}
    lines = command("stage", capture, "demo", 1, write_shader(ports, edits, oob=True)).splitlines()
    assert lines[-4:-1] == [
        "Out of range weight reads: 0",
        "Out of range arena reads: 3, from byte 0x103d to 0x103f",
        "Out of range arena writes: 0",
    ]


def test_a_port_stands_for_its_original(capture, ports):
    launch = rrlab.open_capture(capture).launch()
    port = rrlab.open_port(launch, PTX.replace("demo", "ported"), grid=1)
    assert rrlab.compare(launch.recorded, rrlab.run_shader(port, write_shader(ports), poison=True)).identical
