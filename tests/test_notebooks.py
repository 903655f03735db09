"""Every notebook runs from top to bottom, and finds what its text says."""

import inspect
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def tour(exact, run, diff, worst, tolerant, workbench, report, **_):
    assert exact.identical
    assert (run.numerics, run.blocks) == ("sm_90", None)
    assert worst == (4, 3, 0)
    assert set(diff.worst_blocks(48)) == {worst, *((7, y, 0) for y in range(6))}
    assert diff.figures["psnr"] > 60
    assert int((tolerant.blocks.failing > 0).sum()) == 1
    assert workbench.map.diff.verdict == diff.verdict
    assert diff.verdict in report.read_text(encoding="utf-8")


def validate_a_port(validation, block, found, wrong_from, right_up_to, bench, **_):
    assert validation.at_fault == ("port",)
    assert validation.worst_blocks() == [block] == [(2, 1, 0)]
    assert found.first == "probabilities"
    assert not found.differs.scores.any()
    assert right_up_to < wrong_from
    assert wrong_from > 21.64
    assert (bench.debugger.block, bench.stages.stage) == (block, "probabilities")
    assert "st.global" in bench.debugger.statement


def fragment_layouts(gather, row_steps, column_steps, formula, offsets, known, **_):
    assert gather.sel(lane=0).to_numpy().tolist() == [[0, 2], [16, 18], [4, 6], [20, 22]]
    assert (row_steps, column_steps) == ({1: 1, 2: 2, 4: 16, 8: 32, 16: 4}, {1: 64, 2: 128, 4: 256})
    assert (formula == offsets).all()
    assert (known[:, :8] == formula).all()


def what_arithmetic_changes(profiles, spread, fusion, search, **_):
    assert profiles.differing["sm_90"] == 0
    assert profiles.differing["ideal"] > 9000
    assert (spread.blocks.failing > 0).all()
    assert fusion["differing"] > 2000
    assert [(each.numerics, each.fuse) for each in search.matches] == [("sm_120", True)]


def bring_your_own_capture(found, diff, report, doubled, **_):
    assert ("sm_90", False) in [(each.numerics, each.fuse) for each in found.matches]
    assert diff.identical
    assert "passed: of 1 launch, 1 passed" in report.read_text(encoding="utf-8")
    assert doubled.tolist() == list(range(0, 16, 2))


def step_through_a_kernel(out, debugger, lane, why, window, stepper, **_):
    assert [each for each in range(32) if out[each] != 0] == [lane] == [19]
    assert [link.value for link in why.chain] == [float("inf"), 130, 130]
    assert debugger.stepper.step == debugger.step > why.step
    assert window.statement.startswith("mma.sync")
    assert (stepper.step, stepper.thread) == (window.step, 5)


# Each check runs in the notebook's kernel, and takes the notebook's variables as its arguments.
CHECKS = {
    "01-tour": tour,
    "02-validate-a-port": validate_a_port,
    "04-step-through-a-kernel": step_through_a_kernel,
    "05-fragment-layouts": fragment_layouts,
    "06-what-arithmetic-changes": what_arithmetic_changes,
    "07-bring-your-own-capture": bring_your_own_capture,
}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_its_claims_hold(path, tmp_path):
    notebook, check = nbformat.read(path, as_version=4), CHECKS[path.stem]
    notebook.cells.append(nbformat.v4.new_code_cell(f"{inspect.getsource(check)}\n{check.__name__}(**globals())"))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code" and "error_map(" in cell.source:
            assert sum("image/png" in output.get("data", {}) for output in cell.outputs) == 1


def test_every_notebook_has_a_check():
    assert [path.stem for path in NOTEBOOKS] == list(CHECKS)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_without_outputs(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert [(cell.outputs, cell.execution_count) for cell in cells] == [([], None)] * len(cells)
