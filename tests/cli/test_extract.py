import pytest

from rrlab.languages.ptx.sources import load_kernel
from tests.support.fatbins import empty_module, library

TEXTS = [empty_module("common", f"k{number}", architecture=70 + number) for number in range(1, 12)]


@pytest.fixture
def dll(tmp_path):
    path = tmp_path / "my lib é.dll"
    path.write_bytes(library(TEXTS))
    return path


def test_listing(run, dll):
    assert len(run("extract", dll).splitlines()) == len(TEXTS)
    (module,) = run("extract", dll, "--kernel", "k3", "--hashes", "--json")["modules"]
    assert (module["name"], module["architecture"], module["entries"]) == (f"{dll.name}#3", "sm_73", ["common", "k3"])
    assert module["hash"] in run("extract", dll, "--hashes")


def test_saved_modules_keep_their_text_and_their_order(run, dll, tmp_path):
    out = tmp_path / "out"
    run("extract", dll, "--out", out)
    assert [file.read_text() for file in sorted(out.iterdir())] == TEXTS
    assert load_kernel(out, "common").module.target == load_kernel(dll, "common").module.target


def test_an_edited_file_is_not_overwritten(run, dll, tmp_path):
    out = tmp_path / "out"
    for _ in range(2):
        run("extract", dll, "--out", out)
    min(out.iterdir()).write_text("edited")
    assert "holds something else" in run("extract", dll, "--out", out, status=2)
    assert min(out.iterdir()).read_text() == "edited"


def test_failures_are_json_too(run, dll):
    document = run("extract", dll, "--kernel", "comon", "--json", status=2)
    assert document["version"] == 1
    assert "Did you mean common" in document["error"]


def test_a_capture_takes_modules_only_in_its_ptx_folder(run, dll, half_broken):
    for part in ("", "replay", "dump"):
        assert "part of a capture" in run("extract", dll, "--out", half_broken / part, status=2)
    run("extract", dll, "--kernel", "k3", "--out", half_broken / "ptx")
    assert load_kernel(half_broken / "ptx", "k3").entry.name == "k3"


def test_two_modules_do_not_take_one_name(run, dll, tmp_path):
    dll.with_name(f"{dll.name}-00001.ptx").write_text(TEXTS[1])
    assert "holds something else" in run("extract", dll.parent, "--out", tmp_path / "out", status=2)
    assert not (tmp_path / "out").exists()
