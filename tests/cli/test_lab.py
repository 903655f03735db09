import pytest
from jupyterlab.labapp import LabApp

from rrlab.bundled import NOTEBOOKS
from rrlab.cli.lab import FIRST_NOTEBOOK


@pytest.fixture
def launches(monkeypatch):
    calls = []
    monkeypatch.setattr(LabApp, "launch_instance", calls.append)
    return calls


def test_notebooks_are_copied_and_edits_are_kept(run, launches, tmp_path):
    folder = tmp_path / "my notebooks"
    run("lab", "--folder", folder)
    assert (folder / FIRST_NOTEBOOK).read_bytes() == (NOTEBOOKS / FIRST_NOTEBOOK).read_bytes()
    assert launches == [[f"--ServerApp.root_dir={folder}", f"--LabApp.default_url=/lab/tree/{FIRST_NOTEBOOK}"]]

    (folder / FIRST_NOTEBOOK).write_text("edited")
    run("lab", "--folder", folder)
    assert (folder / FIRST_NOTEBOOK).read_text() == "edited"


def test_other_options_go_to_jupyter_and_win(run, launches, tmp_path):
    options = ["--no-browser", "--port", "8890", "--LabApp.default_url=/lab"]
    run("lab", *options, "--folder", tmp_path)
    assert launches == [[f"--ServerApp.root_dir={tmp_path}", *options]]


def test_a_folder_that_cannot_be_made(run, launches, tmp_path):
    (tmp_path / "file").touch()
    assert "file" in run("lab", "--folder", tmp_path / "file" / "inside", status=2)
    assert launches == []
