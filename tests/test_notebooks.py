"""Every notebook runs from top to bottom, and finds what its text says."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.vulkan import needs_vulkan

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def check_of(path):
    """The source of a function `check`, which runs in the notebook's kernel and takes its variables as arguments."""
    name = path.stem.partition("-")[2].replace("-", "_")
    return (Path(__file__).parent / "notebook_checks" / f"{name}.py").read_text(encoding="utf-8")


def with_its_needs(path):
    """A notebook that runs a shader tells its reader to install the extra."""
    return pytest.param(path, marks=[needs_vulkan] if "rrlab[vulkan]" in path.read_text(encoding="utf-8") else [])


@pytest.mark.parametrize("path", list(map(with_its_needs, NOTEBOOKS)), ids=lambda path: path.stem)
def test_a_notebook_runs_and_its_claims_hold(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(f"{check_of(path)}\ncheck(**globals())"))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code" and "error_map(" in cell.source:
            assert sum("image/png" in output.get("data", {}) for output in cell.outputs) == 1


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_without_outputs(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert [(cell.outputs, cell.execution_count) for cell in cells] == [([], None)] * len(cells)
