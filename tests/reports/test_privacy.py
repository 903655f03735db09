"""What a report leaves out, looked for in all that the file holds, unpacked."""

import dataclasses
import shutil

import numpy as np
import pytest

import rrlab
from rrlab.reports.privacy import Privacy
from tests.support.kernels import launch_of
from tests.support.reports import report_of

BODIES = {
    "malformed": ("add.u32 %r1, %r2 hush;", ""),
    "refused": ("hush.u32 %r1, %r2;", ""),
    "undefined": ("ld.global.u32 %r1, [hush];", ".extern .global .u32 hush;"),
    "noted": ("ld.global.u32 %r1, [hush];", ".global .u32 hush;"),
}


@pytest.mark.parametrize("name", BODIES)
def test_errors_and_notes_quote_ptx_only_on_request(name, tmp_path):
    body, declarations = BODIES[name]
    launch = launch_of(body, declarations=declarations)
    assert b"hush" not in report_of(launch, tmp_path).everything
    assert "hush" in report_of(launch, tmp_path, include="ptx").text


def test_the_recorders_note_on_a_variable_loses_its_name(tmp_path):
    launch = dataclasses.replace(
        launch_of(""), notes=("hush$1 holds addresses, so it starts as the PTX initialises it.",)
    )
    assert b"hush" not in (report := report_of(launch, tmp_path)).everything
    assert "A variable holds addresses" in report.text


def test_a_fault_keeps_its_place_and_loses_its_instruction(tmp_path):
    report = report_of(launch_of("ld.global.u32 %r1, [%in+64]; st.global.u32 [%mine], %r1;"), tmp_path)
    assert "<ptx>:5: reads 4 bytes at alloc 0 + 0x40, but alloc 0 has 0x4 bytes in block (0, 0, 0)" in report.text
    assert b"ld.global" not in report.everything


def test_a_fault_keeps_what_the_capture_lacks():
    fault = (
        "k.ptx:7: ld.hush reads 4 bytes at address 0x10\n  The address is in alloc 0, but /a/b/alloc-0.bin is missing."
    )
    assert "but …/alloc-0.bin is missing." in Privacy().text(fault)
    assert "hush" not in Privacy().text(fault)


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [("dump/launch-002-*-arg024-*", "offset 24 is not in the dump."), ("run/run.log", "Its sampler is unknown.")],
)
def test_a_texture_that_cannot_be_used_keeps_its_cause(pattern, cause, tmp_path):
    root = shutil.copytree(rrlab.example_capture("temporal_filter").path, tmp_path / "capture")
    next(root.glob(pattern)).unlink()
    report = report_of(rrlab.open_capture(root).launch(frame=2), tmp_path)
    assert cause in report.text
    assert b"tex.2d" not in report.everything


def test_a_capture_gives_away_no_code_memory_or_path(tmp_path):
    root = shutil.copytree(rrlab.example_capture().path, tmp_path / "Jane Doe" / "secret work" / "capture")
    [folder] = (root / "replay").iterdir()
    (shutil.copytree(folder, root / "replay" / "replay-000002-window_f16") / "alloc-0.bin").unlink()
    (shutil.copytree(folder, root / "replay" / "replay-000003-window_f16") / "manifest.txt").write_text("launch hush")
    capture = rrlab.open_capture(root, numerics="ideal")
    report = report_of(capture, tmp_path)
    assert "1 differ, 2 could not be replayed" in report.text
    code = [line.strip() for line in (root / "ptx" / "window_f16.ptx").read_bytes().splitlines() if b"%" in line]
    memory = [file.read_bytes()[at : at + 16] for file in folder.glob("alloc-*") for at in range(0, 4096, 16)]
    secrets = [*code[::20], *(each for each in memory if len(set(each)) > 8), b"mma.sync", b"hush"]
    secrets += [b"Jane", b"Doe", b"secret", tmp_path.name.encode()]
    assert [secret for secret in secrets if secret in report.everything] == []
    assert str(root) in report_of(capture, tmp_path, include="paths").text


def test_weights_that_a_port_overwrote_show_only_on_request(tmp_path):
    before = rrlab.Result.from_arrays(rrlab.Launch.from_arrays(None, "k", [np.float32([1234.5, 1])], 1, 1))
    diff = rrlab.compare(before, before.replace({"arg0": [1234.75, 1]}))
    report = report_of(diff, tmp_path)
    assert [each for each in (b"1234.5", b"449a5000", np.float32(1234.5).tobytes()) if each in report.everything] == []
    assert "1234.5" in report_of(diff, tmp_path, include="values").text


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("/home/jane/runs/a.bin is missing.", "…/a.bin is missing."),
        ("from '/home/jane/a' to (/srv/b/c)", "from '…/a' to (…/c)"),
        (r"C:\Users\jane\a.bin and 'D:\\jane\\b'", "…/a.bin and '…/b'"),
        (r"C:\Users\Jane Doe\runs\a.bin is missing.", "…/a.bin is missing."),
        (r"\\server\jane\a.bin", "…/a.bin"),
        ("--ptx=~/jane/k.ptx file:///home/jane/b", "--ptx=…/k.ptx …/b"),
        ("wrap/clamp, 1 / 2, gpu-output/ and </script>", "wrap/clamp, 1 / 2, gpu-output/ and </script>"),
    ],
)
def test_paths_keep_their_last_name(text, kept):
    assert Privacy().text(text) == kept
