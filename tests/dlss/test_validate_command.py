"""`rrlab validate`, for one launch and for a whole capture."""

import json
import shutil
import struct

import pytest
from click.testing import CliRunner

import rrlab
from rrlab.cli import main
from tests.support.fatbins import empty_module, library
from tests.support.layers import layer_launch, write_layer_launch
from tests.support.ports import edited, stand_in


def validate(*arguments, status=0):
    result = CliRunner().invoke(main, ["validate", *map(str, arguments)], catch_exceptions=False)
    assert "Traceback" not in result.output, result.output
    assert result.exit_code == status, result.output
    assert status == 0 or "PASS" not in result.output or "CaptureValidation" in result.output or "--json" in arguments
    return result


@pytest.fixture
def script(tmp_path, monkeypatch):
    """A command line of d4r's script, in the current folder, for a port that is one step off."""
    launch, correct = stand_in("m_enc1")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(launch.path, "launch")
    edited(correct, "output", (9, 17, 3), lambda bits: bits ^ 1).save("native")
    [module] = rrlab.find_modules(launch.defaults.ptx)
    (tmp_path / "dlss.dll").write_bytes(library([empty_module(launch.kernel), module.text, empty_module("other")]))
    return ["--layer", "enc1", "--capture-dir", "launch", "--native-dir", "native", "--dlss-dll", "dlss.dll"]


@pytest.mark.parametrize(
    ("options", "checked"),
    [
        ("", 12),
        ("--blocks 3", 3),
        ("--candidate-blocks 9", 2),
        ("--blocks 1 --block 0,0 --block 1,1 --block 2,1", 3),
    ],
)
def test_a_command_line_of_the_script_works(script, options, checked, tmp_path):
    output = validate(*script, "--output-dir", "out/ptx", *options.split()).stdout
    assert output.splitlines()[-1] == f"PASS M_PTX_REFERENCE layer=enc1 blocks={checked} nan_inf=0"
    [module] = rrlab.find_modules(stand_in("m_enc1")[0].defaults.ptx)
    assert (tmp_path / "out/ptx/rrlite_enc1_4x4.ptx").read_text() == module.text


def test_an_edited_copy_of_the_ptx_is_not_replaced(script, tmp_path):
    for _ in range(2):
        validate(*script, "--output-dir", "out")
    (file := tmp_path / "out/rrlite_enc1_4x4.ptx").write_text(mine := file.read_text() + "// my notes")
    assert "left as it is" in validate(*script, "--output-dir", "out", status=2).stderr
    assert file.read_text() == mine


def test_nothing_is_written_unless_asked_for_and_never_into_the_capture(script, tmp_path):
    before = sorted(tmp_path.rglob("*"))
    validate(*script)
    assert "part of a capture" in validate(*script, "--output-dir", "launch/out", status=2).stderr
    assert "part of a capture" in validate(*script, "--map", "launch/map.png", status=2).stderr
    assert sorted(tmp_path.rglob("*")) == before


def test_a_mismatch_and_unusable_input_have_different_statuses(script, tmp_path):
    strict = [*script[:-2], "--ptx", "dlss.dll"]
    assert validate(*strict, "--map", "map.png", status=1).stderr.startswith("FAIL M_PTX_REFERENCE port against PTX")
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    (tmp_path / "native/alloc-0.bin").unlink()
    (tmp_path / "native/alloc-1.bin").write_bytes(b"short")
    [line] = validate(*script, status=2).stderr.splitlines()
    assert line.startswith("FAIL M_PTX_REFERENCE ")
    assert "alloc-0.bin" in line
    assert "alloc-1.bin" in line


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--layer enc2", "kernel is rrlite_enc1_4x4"),
        ("--layer k-enc1", "dltss_pwin_enc1_layer"),
        ("--layer enc9", "Unknown layer"),
        ("--block 4,0", "outside the grid"),
        ("--blocks 0", "--blocks"),
        ("--no-ptx", "only one of"),
        ("another", "CAPTURE PORT"),
        ("--dlss-dll other.dll", "has no kernel rrlite_enc1_4x4"),
    ],
)
def test_bad_options_are_refused(script, options, cause, tmp_path):
    (tmp_path / "other.dll").write_bytes(library([empty_module("other")]))
    assert cause in validate(*script, *options.split(), status=2).stderr


@pytest.mark.parametrize(
    ("size", "shift", "cause"),
    [((18, 12), (3, 2), "even"), ((18, 12), (8, 2), "0 to 7"), ((2, 2), (4, 2), "too small")],
)
def test_an_undefined_launch_is_refused(size, shift, cause, tmp_path):
    folder = write_layer_launch(tmp_path / "launch", "k-enc2", size=size, shift=shift)
    port = rrlab.Result.from_arrays(layer_launch("k-enc2", size=size, shift=shift)).save(tmp_path / "port")
    error = validate(folder, port, status=2).stderr
    assert error.startswith("FAIL K_REPLAY ")
    assert cause in error


def test_a_short_weight_buffer_is_refused():
    launch = layer_launch("k-enc2")
    launch = launch.replace(args={64: struct.pack("<Q", launch.allocations[0].base + 4096)})
    with pytest.raises(rrlab.Error, match="weights"):
        rrlab.validate(launch, rrlab.Result.from_arrays(launch))


def test_json_is_one_document(script):
    document = json.loads(validate(*script, "--json", "--statistics").stdout)
    assert document["validation"]["blocks"]["worst"] == [[2, 1, 0]]
    assert document["validation"]["architecture"] is None
    assert document["statistics"]["max_steps"] == 1
    assert "Unknown layer" in json.loads(validate(*script, "--json", "--layer", "x", status=2).stdout)["error"]


@pytest.fixture
def frame(tmp_path):
    """A capture of four layers and another kernel, and correct ports of the layers."""
    capture, ports = tmp_path / "capture", tmp_path / "ports"
    for number, name in enumerate(("k-enc1", "k-dec5", "m-enc1", "m-dec2"), 1):
        folder = write_layer_launch(capture / "replay" / f"replay-{number}-{name}", name)
        rrlab.reference(layer_launch(name)).save(ports / folder.name)
    shutil.copytree(rrlab.example_capture("window_fp8").launches[0].path, capture / "replay/replay-5-window_fp8")
    return capture, ports


def test_a_whole_capture_makes_one_table(frame):
    output = validate(*frame).stdout
    assert [line.split()[2] for line in output.splitlines() if line.startswith("PASS")] == [
        f"kernel={name}" for name in ("enc1", "dec5", "enc1", "dec2")
    ]
    assert "passed: of 5 launches, 4 passed, 1 skipped" in output
    assert "architecture" not in output


def test_a_broken_launch_hides_no_other(frame):
    capture, ports = frame
    rrlab.reference(layer_launch("k-dec5"), "legacy").save(ports / "replay-2-k-dec5")
    validate(*frame, status=1)
    (capture / "replay/replay-1-k-enc1/manifest.txt").write_text("kernel")
    shutil.rmtree(ports / "replay-3-m-enc1")
    rows = json.loads(validate(*frame, "--json", status=2).stdout)["launches"]
    outcomes = {row["folder"].partition("replay-")[2][0]: row["outcome"] for row in rows}
    assert outcomes == {"1": "error", "2": "failed", "3": "error", "4": "passed", "5": "skipped"}
    table = rrlab.validate(rrlab.open_capture(capture), ports)
    assert not table.passed
    assert "replay-3-m-enc1 is not a folder" in table._repr_html_()


def test_the_kernel_settles_a_bare_layer_name(frame):
    capture, ports = frame
    assert "PASS K_REPLAY" in validate(capture / "replay/replay-1-k-enc1", ports, "--layer", "enc1").stdout
    assert "PASS M_REPLAY" in validate(*frame, "--layer", "dec2").stdout
    assert "k-enc1 or m-enc1" in validate(*frame, "--layer", "enc1", status=2).stderr


def test_a_capture_without_layers_never_passes(tmp_path):
    with pytest.raises(rrlab.Error, match="no launch of a K or M layer"):
        rrlab.validate(rrlab.example_capture("temporal_filter"), tmp_path)
