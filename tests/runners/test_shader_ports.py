"""A shader as a port: the stage contract, bindings of its own, manifests, and all that takes a Launch."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import rrlab
from rrlab.cli import main
from tests.support.reports import report_of, reproduced
from tests.support.shaders import compiled, glsl, needs_compilers
from tests.support.vulkan import needs_vulkan

PORTS = Path(__file__).parents[1] / "data" / "ports"
GRIDS = {name: case["grid"] for name, case in json.loads((PORTS / "index.json").read_text()).items()}
FILTER = rrlab.example_port("temporal_filter")
SCALING = glsl(
    """
    layout(constant_id = 3) const int SHIFT = 0;
    layout(buffer_reference) buffer Floats { float at[]; };
    layout(push_constant) uniform Push { Floats source; float scale; };
    layout(binding = 0) buffer Out { float o[]; };
    layout(set = 1, binding = 2) buffer Extra { float extra[]; };
    """,
    "o[i] = source.at[i] * scale + SHIFT + extra[i]; extra[i] = -float(i);",
    width=4,
    extensions="EXT_buffer_reference",
)


def case(name, file="good/port.spv", **options):
    launch = rrlab.open_capture(PORTS / name / "capture").launch()
    return launch, rrlab.open_port(launch, PORTS / name / "glsl" / file, grid=GRIDS[name], **options)


def command(*words, status=0):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def written(folder, text):
    (folder / "own.spv").write_bytes(compiled(text))
    return folder / "own.spv"


@pytest.mark.parametrize("name", GRIDS)
@pytest.mark.parametrize("file", ["good/port", "good/rich", "good/optimised", "bug-1/port", "bug-4/port"])
def test_only_the_good_ports_give_the_bytes_of_the_card(name, file):
    launch, port = case(name, f"{file}.spv")
    run = rrlab.replay(port)
    assert list(run.buffers) == list(launch.allocations)
    assert rrlab.compare(launch.recorded, run).identical == file.startswith("good")


def test_the_example_stage_with_its_images_and_probes():
    launch = rrlab.example_capture("temporal_filter").launch(frame=3)
    assert rrlab.compare(launch, rrlab.open_port(launch, FILTER / "correct.spv", poison=True)).identical
    run = rrlab.replay(rrlab.open_port(launch, FILTER / "faulty.spv"))
    assert rrlab.compare(launch.recorded, run).status == "failed"
    probes = json.loads((FILTER / "faulty.json").read_text())["probes"]
    assert rrlab.compare_probes(rrlab.debug(launch, (0, 0)), probes, run.view("probes").values).first.line == 120


@pytest.mark.parametrize(("name", "status", "last"), [("correct", 0, "IDENTICAL"), ("faulty", 1, "DIFFERENT")])
def test_a_stage_runs_on_the_interpreter(name, status, last):
    capture = rrlab.example_capture("temporal_filter").path
    output = command("stage", capture, "temporal", 3, FILTER / f"{name}.spv", "--device=rrlab", status=status)
    assert "Ran on rrlab's interpreter" in output
    assert output.split()[-1] == last


@needs_vulkan
def test_the_interpreter_is_suggested_when_no_device_serves():
    launch, _ = case("blur")
    with pytest.raises(rrlab.Error, match="--device rrlab"):
        rrlab.run_shader(launch, PORTS / "blur/glsl/good/port.spv", device="no such card")


@needs_compilers
def test_a_last_word_may_reach_past_its_allocation(tmp_path):
    shader = written(tmp_path, glsl("layout(binding = 2) buffer A { uint a[]; };", "a[i] += 0x10001;", width=2))
    port = rrlab.open_port(rrlab.Launch.from_arrays(None, "k", [np.uint16([1, 2, 3])], 1, 1), shader)
    run = rrlab.replay(port)
    assert run.view("arg0").values.tolist() == [2, 3, 4]
    assert rrlab.compare(rrlab.Result.from_arrays(port.original, {"arg0": [2, 3, 4]}), run).identical
    assert rrlab.check(port).passed
    assert "OpStore" in repr(rrlab.why(port, "arg0", (2,)))


@needs_compilers
class TestBindingsOfItsOwn:
    @pytest.fixture
    def launch(self):
        return rrlab.Launch.from_arrays(None, "k", [np.float32([1, 2, 3, 4]), np.zeros(4, np.float32)], 1, 1)

    @pytest.mark.parametrize(("out", "key"), [("arg1", "SHIFT"), (8, 3)])
    def test_regions_arrays_addresses_and_constants(self, launch, tmp_path, out, key):
        bindings = {0: out, (1, 2): np.float32([0, 0, 0, 100])}
        options = {"bindings": bindings, "push": ["arg0", np.float32(2)], "constants": {key: -10}}
        run = rrlab.replay(rrlab.open_port(launch, written(tmp_path, SCALING), **options))
        assert run.view("binding 2 of set 1").values.tolist() == [0, -1, -2, -3]
        assert rrlab.compare(rrlab.Result.from_arrays(launch, {"arg1": [-8, -6, -4, 98]}), run).identical

    def test_from_a_shell(self, launch, tmp_path):
        launch.save(tmp_path / "capture", rrlab.Result.from_arrays(launch, {"arg1": [10, 12, 14, 16]}))
        np.ones(4, np.float32).tofile(extra := tmp_path / "extra")
        port = ["--port", written(tmp_path, SCALING), "--port-binding=0=arg1", f"--port-binding=1.2=@{extra}"]
        for shift, status in ((7, 0), (8, 1)):
            flags = "--port-push=arg0,f32:2", f"--port-constant=SHIFT={shift}"
            command("replay", tmp_path / "capture", *port, *flags, status=status)
        assert np.fromfile(extra, np.float32).tolist() == [1] * 4

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"bindings": {0: "arg2"}}, "For binding 0: There is no region 'arg2'"),
            ({"bindings": {0: 4}}, "offset 4 has no captured memory"),
            ({"bindings": {0: 1.5}}, "not a float"),
            ({"bindings": {"out": 0}}, "for a key"),
            ({"bindings": {0: 0}, "push": "args"}, "nothing is bound to binding 2 of set 1"),
            ({"bindings": {0: 0, (1, 2): 8}}, "push="),
            ({"bindings": {}, "arena": 0}, "arena= belongs to the stage contract"),
            ({"push": [1]}, "np.int32"),
            ({"constants": {"SHIFTS": 1}}, "no specialisation constant 'SHIFTS'"),
            ({"block": 8}, r"its own, .* \(4, 1, 1\)"),
            ({"subgroup": 8}, "32 or 64"),
            ({"fragments": "cdna"}, "rdna4"),
        ],
    )
    def test_what_does_not_fit(self, launch, tmp_path, options, message):
        with pytest.raises(rrlab.Error, match=message):
            rrlab.replay(rrlab.open_port(launch, written(tmp_path, SCALING), **options))


@needs_compilers
def test_a_manifest_is_a_launch_and_a_dispatch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    declarations = """
        layout(buffer_reference) buffer Words { uint at[]; };
        layout(binding = 0) buffer P { uint first; Words words; };
        layout(binding = 5) buffer O { uint o[]; };
    """
    text = glsl(declarations, "o[i] = first + words.at[i]++;", width=1, extensions="EXT_buffer_reference")
    shader = written(tmp_path, text)
    np.uint32([100, 0, 0, 0]).tofile("param")
    np.uint32([1, 2, 3]).tofile("words")
    Path("manifest").write_text("param param\ngrid 2 1\nbuf 8 words 4\nbufout 8 after\noutbuf out 6\nbindings 0 5\n")
    launch = rrlab.open_port("manifest", shader)
    for each in (launch, rrlab.open_port(launch, shader)):
        assert rrlab.replay(each).view("binding 5").values.tolist() == [102, 0, 0, 0, 103, 0]
    command("dispatch", shader, "manifest", "--device", "rrlab")
    assert list(Path("out").read_bytes()) == [102, 0, 0, 0, 103, 0]
    assert np.fromfile("after", np.uint32).tolist() == [1, 3, 4]


def test_a_port_keeps_its_code_and_travels(tmp_path):
    launch, _ = case("blur")
    folder = shutil.copytree(PORTS / "blur/glsl/good", tmp_path / "good")
    port = rrlab.open_port(launch, folder / "port.spv", grid=GRIDS["blur"])
    shutil.rmtree(folder)
    assert "port.spv" in repr(port)
    assert rrlab.compare(launch, pickle.loads(pickle.dumps(port))).identical
    assert {(trial.numerics, trial.fuse) for trial in rrlab.find_numerics(port).matches} >= {("ideal", False)}


def test_what_cannot_take_a_shader_says_so(tmp_path):
    launch, port = case("blur")
    for call, message in [
        (lambda: port.save(tmp_path / "capture"), "only PTX"),
        (lambda: rrlab.run_cuda(port), "run_shader"),
        (lambda: rrlab.replay(port, ptx=launch.defaults.ptx), "ptx= does not apply"),
        (lambda: port.replace(args={24: np.int32(1)}), "open the port again"),
        (lambda: rrlab.open_port(launch, launch.defaults.ptx, subgroup=32), "is for shaders"),
        (lambda: rrlab.open_port(launch, PORTS / "blur/glsl/good/port.comp"), "Compile it"),
    ]:
        with pytest.raises(rrlab.Error, match=message):
            call()


def test_a_report_runs_the_shader_again_and_keeps_its_source(tmp_path):
    launch, port = case("blur", "bug-1/port.spv", subgroup=64)
    paths = {"CAPTURE": PORTS / "blur/capture", "PORT": PORTS / "blur/glsl/bug-1/port.spv"}
    diff = rrlab.compare(launch.recorded, rrlab.replay(port, fuse=True))
    report = report_of(diff, tmp_path)
    assert "the port's shader, port.spv" in report.text
    assert b"gl_" not in report.everything
    assert reproduced(report, tmp_path, 1, **paths) == diff.verdict
