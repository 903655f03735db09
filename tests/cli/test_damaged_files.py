"""Whatever happens to a file of a capture, a port's output or a case, no command crashes or claims what is not so.

Bulk data is damaged where all agrees, and NumPy says what then follows from the files. Descriptions (manifests, logs,
PTX) are damaged where one output is known to differ, so that no pass can be right.
"""

import shutil
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from click.testing import CliRunner

import rrlab
from rrlab.cli import main
from tests.support.layers import write_layer_launch
from tests.support.stages import write_capture, write_shader
from tests.support.vulkan import needs_vulkan

IDENTICAL, DIFFERENT, UNJUDGED = 0, 1, 2
SIZES = {"arena": 1024, "totals": 264, "weights": 2400, "surface": 256, "texture": 256}
BUFFERS = ("arena", "totals", "weights")  # by allocation
RESULTS = (*BUFFERS, "surface")


def flipped(data):
    at = len(data) // 8 * 4  # the low byte of a word in the middle
    return data[:at] + bytes([data[at] ^ 0x41]) + data[at + 1 :]


DAMAGES = {
    "flipped": flipped,
    "halved": lambda data: data[: len(data) // 2],
    "emptied": lambda data: b"",
    "removed": lambda data: None,
}
TEXT_DAMAGES = DAMAGES | {"without its last line": lambda data: b"".join(data.splitlines(keepends=True)[:-1])}


@contextmanager
def damaged(file, damage):
    whole = file.read_bytes()
    data = damage(whole)
    file.unlink() if data is None else file.write_bytes(data)
    yield
    file.write_bytes(whole)


def each_damage(files, damages=DAMAGES):
    assert files
    for file in files:
        for name, damage in damages.items():
            with damaged(file, damage):
                yield file, name


def files_in(*folders):
    return sorted(path for folder in folders for path in folder.rglob("*") if path.is_file())


class Audit:
    """Runs commands, and lists every fault instead of stopping at the first."""

    def __init__(self, root):
        self.root, self.faults, self.situation = root, [], "undamaged"

    def after(self, file, damage):
        self.situation = f"{file.relative_to(self.root)} {damage}"

    def run(self, *arguments, allowed):
        result = CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)
        crashed = "Traceback" in result.output or "bug in rrlab" in result.output
        if crashed or result.exit_code not in allowed:
            command = " ".join(each.name if isinstance(each, Path) else str(each) for each in arguments)
            said = result.output[-400:] if crashed else result.output[:200]
            self.faults.append(f"{self.situation}: `{command}` exits {result.exit_code}, not in {allowed}: {said!r}")
        return result.exit_code

    def finish(self):
        assert not self.faults, "\n".join(self.faults)


# What the files say, without rrlab


def read(files):
    """By role, as words. A file that is gone or has another size is left out."""
    whole = {role: file for role, file in files.items() if file.exists() and file.stat().st_size == SIZES[role]}
    return {role: np.fromfile(file, np.uint32) for role, file in whole.items()}


def computed(before):
    """What the kernel makes of its inputs, or nothing if one is lost."""
    if not {*BUFFERS, "texture"} <= before.keys():
        return {}
    arena, totals = before["arena"].copy(), before["totals"].copy()
    products = (arena[16:80].reshape(4, 16) * before["weights"][4:20]).ravel()
    arena[128:192] = products
    totals[2:] += products
    stored = (before["texture"].view(np.float32) + products.astype(np.float32)).view(np.uint32)
    surface = np.where(np.arange(64) % 16 < 15, stored, before.get("surface", 0))
    return {"arena": arena, "totals": totals, "weights": before["weights"], "surface": surface}


def fair(expected, actual):
    """The exit statuses that do not mislead. Refusing never does, and the weights are no output."""
    shared = [role for role in RESULTS if role in expected and role in actual]
    if any((expected[role] != actual[role]).any() for role in shared):
        return {DIFFERENT, UNJUDGED}
    return {IDENTICAL, UNJUDGED} if {"arena", "totals", "surface"} <= {*shared} else {UNJUDGED}


class Scene(NamedTuple):
    capture: Path
    port: Path
    before: dict[str, Path]
    recorded: dict[str, Path]
    ported: dict[str, Path]

    @property
    def data(self):
        return sorted({*self.before.values(), *self.recorded.values()})

    @property
    def descriptions(self):
        return [file for file in files_in(self.capture) if file not in self.data]


def allocations(folder):
    return {role: folder / f"alloc-{number}.bin" for number, role in enumerate(BUFFERS)}


def with_dump(root):
    """One launch as the bridge records it, with a dump folder and a log."""
    capture, port = write_capture(root / "capture"), root / "port"
    shutil.rmtree(capture / "replay" / "replay-000002-demo")
    for file in capture.glob("dump/launch-002-*"):
        file.unlink()
    dumps = dict(zip((*BUFFERS, "texture", "surface"), files_in(capture / "dump"), strict=True))
    before = allocations(capture / "replay" / "replay-000001-demo") | {"texture": dumps.pop("texture")}
    ported = allocations(port) | {"surface": port / "surface-56.bin"}
    port.mkdir()
    for role, file in ported.items():
        shutil.copy(dumps[role], file)
    return Scene(capture, port, before, dumps, ported)


def with_gpu_output(root):
    """The same, with every image and the recording in the launch folder."""
    source = with_dump(root / "source")
    capture = rrlab.open_capture(source.capture).launch().save(root / "capture")
    (folder,) = (capture / "replay").iterdir()
    before = allocations(folder) | {"texture": folder / "image-0.bin", "surface": folder / "image-1.bin"}
    recorded = allocations(folder / "gpu-output") | {"surface": folder / "gpu-output" / "image-1.bin"}
    return source._replace(capture=capture, before=before, recorded=recorded)


layouts = pytest.mark.parametrize("write", [with_dump, with_gpu_output])


def run_case(audit, scene, allowed):
    """Make a case, stand in for a runner that gives the port's result, and compare."""
    case = audit.root / "case"
    shutil.rmtree(case, ignore_errors=True)
    if audit.run("case", "make", scene.capture, "demo", 1, case, allowed={IDENTICAL, UNJUDGED}) == 0:
        for offset, role in {8: "arena", 16: "arena", 24: "totals", 40: "weights", 56: "surface"}.items():
            shutil.copy(scene.ported[role], case / f"out-{offset}.bin")
        audit.run("case", "cmp", case, allowed=allowed)
    return case


def run_all(audit, scene, *, replaying, porting):
    """`replaying` is allowed of a replay against the recording, and `porting` of the port against it."""
    audit.run("info", scene.capture, allowed={IDENTICAL, UNJUDGED})
    audit.run("replay", scene.capture, allowed=replaying)
    audit.run("scan", scene.capture, allowed=replaying)
    audit.run("report", scene.capture, "--out", audit.root / "report.html", allowed=replaying)
    audit.run("compare", scene.capture, scene.port, allowed=porting)


@layouts
@pytest.mark.sweep
def test_the_data_of_a_capture(write, tmp_path):
    scene, audit = write(tmp_path), Audit(tmp_path)
    assert fair(read(scene.recorded), computed(read(scene.before))) == {IDENTICAL, UNJUDGED}
    run_all(audit, scene, replaying={IDENTICAL}, porting={IDENTICAL})
    run_case(audit, scene, {IDENTICAL})
    for file, damage in each_damage(scene.data):
        audit.after(file, damage)
        recorded = read(scene.recorded)
        porting = fair(recorded, read(scene.ported))
        run_all(audit, scene, replaying=fair(recorded, computed(read(scene.before))), porting=porting)
        run_case(audit, scene, porting)
    audit.finish()


@layouts
@pytest.mark.parametrize("wrong", ["totals", "surface"])
def test_the_descriptions_of_a_capture_that_differs(write, wrong, tmp_path):
    scene, audit = write(tmp_path), Audit(tmp_path)
    scene.recorded[wrong].write_bytes(flipped(scene.recorded[wrong].read_bytes()))
    run_all(audit, scene, replaying={DIFFERENT}, porting={DIFFERENT})
    for file, damage in each_damage(scene.descriptions, TEXT_DAMAGES):
        audit.after(file, damage)
        no_pass = {DIFFERENT, UNJUDGED}
        for command in (["replay"], ["scan"], ["compare", scene.port]):
            audit.run(command[0], scene.capture, *command[1:], allowed=no_pass)
        audit.run("info", scene.capture, allowed={IDENTICAL, UNJUDGED})
        run_case(audit, scene, no_pass)
        if (wrong, damage) == ("surface", "halved"):  # a report is slow to draw, and judges as the others do
            audit.run("report", scene.capture, "--out", tmp_path / "report.html", allowed=no_pass)
    audit.finish()


@layouts
def test_a_manifest_that_ends_after_any_line_gives_no_pass(write, tmp_path):
    scene, audit = write(tmp_path), Audit(tmp_path)
    scene.recorded["surface"].write_bytes(flipped(scene.recorded["surface"].read_bytes()))
    manifest = next(scene.capture.rglob("manifest.txt"))
    lines = manifest.read_text().splitlines(keepends=True)
    for count in range(len(lines)):
        manifest.write_text("".join(lines[:count]))
        audit.after(manifest, f"cut to {count} lines")
        audit.run("compare", scene.capture, scene.port, allowed={DIFFERENT, UNJUDGED})
    audit.finish()


@layouts
def test_a_recording_of_which_every_file_is_damaged(write, tmp_path):
    scene, audit = write(tmp_path), Audit(tmp_path)
    for damage in ("halved", "emptied", "removed"):
        audit.situation = f"every recorded file {damage}"
        for file in scene.recorded.values():
            data = DAMAGES[damage](file.read_bytes())
            file.unlink() if data is None else file.write_bytes(data)
        run_all(audit, scene, replaying={UNJUDGED}, porting={UNJUDGED})
        run_case(audit, scene, {UNJUDGED})
    audit.finish()


def test_the_output_of_a_port(tmp_path):
    scene, audit = with_gpu_output(tmp_path), Audit(tmp_path)
    good = shutil.copytree(scene.port, tmp_path / "good")
    for file, damage in each_damage(files_in(scene.port)):
        audit.after(file, damage)
        allowed = {DIFFERENT} if damage == "flipped" else {UNJUDGED}
        for folders in ([scene.port], [good, scene.port], [scene.port, good]):
            audit.run("compare", scene.capture, *folders, allowed=allowed)
        audit.run("report", scene.capture, scene.port, "--out", tmp_path / "report.html", allowed=allowed)
    audit.finish()


def test_the_files_of_a_case_that_differs(tmp_path):
    scene, audit = with_gpu_output(tmp_path), Audit(tmp_path)
    case = run_case(audit, scene, {IDENTICAL})
    for file, damage in each_damage(sorted(case.glob("out-*"))):
        audit.after(file, damage)
        audit.run("case", "cmp", case, allowed={DIFFERENT, UNJUDGED} if damage == "flipped" else {UNJUDGED})
    (surface := case / "out-56.bin").write_bytes(b"\x01" + surface.read_bytes()[1:])
    for file, damage in each_damage(files_in(case), TEXT_DAMAGES):
        audit.after(file, damage)
        audit.run("case", "cmp", case, allowed={DIFFERENT, UNJUDGED})
    audit.finish()


@needs_vulkan
@layouts
@pytest.mark.sweep
def test_a_stage(write, tmp_path):
    scene, audit, shader = write(tmp_path), Audit(tmp_path), write_shader(tmp_path / "shader")
    audit.run("stage", scene.capture, "demo", 1, shader, allowed={IDENTICAL})
    for file, damage in each_damage(scene.data):
        audit.after(file, damage)
        allowed = fair(read(scene.recorded), computed(read(scene.before)))
        audit.run("stage", scene.capture, "demo", 1, shader, allowed=allowed)
    audit.finish()


def test_a_layer_and_its_port(tmp_path):
    """The model is right by its own tests. Here it matters that the port's files are no longer what it gave."""
    launch, port = write_layer_launch(tmp_path / "replay-000001-layer", "m-enc1", size=(8, 8)), tmp_path / "port"
    rrlab.reference(rrlab.open_capture(launch).launch()).save(port)
    audit = Audit(tmp_path)

    def run(allowed):
        audit.run("validate", launch, port, allowed=allowed)
        audit.run("scan", launch, "--port", port, allowed=allowed)

    run({IDENTICAL})
    for file, damage in each_damage(files_in(launch, port)):
        audit.after(file, damage)
        if damage != "flipped":
            run({UNJUDGED})
            audit.run("report", launch, port, "--validate", "--out", tmp_path / "report.html", allowed={UNJUDGED})
        elif file.name.startswith("alloc"):  # the byte is one of an output, or else it now looks like a stray store
            is_overwritten = file.parent == launch and (port / file.name).read_bytes() != flipped(file.read_bytes())
            run({IDENTICAL, DIFFERENT} if is_overwritten else {DIFFERENT})
        else:
            run({DIFFERENT, UNJUDGED})
    audit.finish()
