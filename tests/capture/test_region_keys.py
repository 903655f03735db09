"""No key of a regions file is dropped without a word."""

import json
import shutil

import pytest

import rrlab
from rrlab.capture.documents import read_json
from rrlab.errors import CaptureError


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(rrlab.example_capture().path, tmp_path / "capture")


def add_key(root, key):
    document = json.loads((root / "regions.json").read_text())
    document["kernels"][key] = [{"name": "w", "argument": 24, "dtype": "f16", "shape": [4]}]
    (root / "regions.json").write_text(json.dumps(document))


@pytest.mark.parametrize("text", ['{"k": 1, "k": 1}', '{"a": [{"b": {"k": 1, "j": 2, "\\u006b": 3}}]}'])
def test_a_repeated_key_is_refused_at_any_depth(tmp_path, text):
    (tmp_path / "file.json").write_text(text)
    with pytest.raises(CaptureError, match=r"file\.json .*'k' is given twice"):
        read_json(tmp_path / "file.json")


@pytest.mark.parametrize("given", [False, True])
def test_a_key_that_matches_no_kernel_is_named(root, capsys, given):
    add_key(root, "windw_f16")
    capture = rrlab.open_capture(root, regions=root / "regions.json" if given else None)
    assert any("windw_f16" in note for note in capture.launches[0].notes)
    said = capsys.readouterr().err
    assert "'windw_f16' are not used" in said
    assert "window_f16" in said


def test_keys_for_launches_that_were_not_opened_are_in_order(root, capsys):
    add_key(root, "other*")
    (root / "replay/replay-000099-other_kernel").mkdir()
    rrlab.open_capture(min((root / "replay").iterdir()))
    assert not capsys.readouterr().err
