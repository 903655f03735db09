"""Every notebook runs from top to bottom, and finds what its text says. Any cell can be run twice."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.recordings import capture_path
from tests.support.vulkan import needs_vulkan

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def check_of(path):
    """The source of a function `check`, which runs in the notebook's kernel and takes its variables as arguments."""
    name = path.stem.partition("-")[2].replace("-", "_")
    return (Path(__file__).parent / "notebook_checks" / f"{name}.py").read_text(encoding="utf-8")


def with_its_needs(path):
    """A notebook that runs a shader tells its reader to install the extra."""
    return pytest.param(path, marks=[needs_vulkan] if "rrlab[vulkan]" in path.read_text(encoding="utf-8") else [])


def run(notebook, folder, last_cell):
    notebook.cells.append(nbformat.v4.new_code_cell(last_cell))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()


@pytest.mark.parametrize("times", [1, 2])
@pytest.mark.parametrize("path", list(map(with_its_needs, NOTEBOOKS)), ids=lambda path: path.stem)
@pytest.mark.sweep
def test_a_notebook_runs_and_its_claims_hold(path, times, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    sources = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    notebook.cells = [nbformat.v4.new_code_cell(source) for source in sources for _ in range(times)]
    run(notebook, tmp_path, f"{check_of(path)}\ncheck(**globals())")
    for cell in notebook.cells:
        if "error_map(" in cell.source:
            assert sum("image/png" in output.get("data", {}) for output in cell.outputs) == 1


ALL_PASS = 'assert diff.identical and "passed: of" in report.read_text(encoding="utf-8")'


@pytest.mark.parametrize(
    ("number", "case", "claim"),
    [
        ("06", "mma_bf16_tf32_int8", ALL_PASS),  # its integer kernel ties under every profile
        pytest.param("06", "temporal_filter", ALL_PASS, marks=pytest.mark.sweep),
        pytest.param(
            "06", "window_f16", f"{ALL_PASS} and launch.regions['out'].dtype == 'f16'", marks=pytest.mark.sweep
        ),
        pytest.param("01", "block_scan", "assert exact.identical and worst is None", marks=pytest.mark.sweep),
        pytest.param("04", "mma_f16", "assert formula.shape == (16, 8)", marks=pytest.mark.sweep),
        pytest.param("05", "libm", "assert profiles.differing['sm_90'] == 0", marks=pytest.mark.sweep),
    ],
)
@pytest.mark.sweep
def test_a_notebook_works_on_another_capture(number, case, claim, tmp_path):
    notebook = nbformat.read(next(path for path in NOTEBOOKS if path.name.startswith(number)), as_version=4)
    own = f"rrlab.open_capture({str(capture_path(case))!r})"
    cell = next(cell for cell in notebook.cells if "rrlab.example_capture(" in cell.source)
    cell.source = re.sub(r"rrlab\.example_capture\(.*?\)", lambda _: own, cell.source)
    run(notebook, tmp_path, claim)


BLUR = Path(__file__).parent / "data" / "ports" / "blur"


@pytest.mark.parametrize(
    ("number", "lines", "claim"),
    [
        ("03", {"launch, block": f"opened({str(capture_path('block_scan'))!r}), (1, 0)"}, "assert why is None"),
        ("03", {"launch, block": f"opened({str(capture_path('libm'))!r}), (0, 0)"}, "assert why.chain"),
        pytest.param(
            "07",
            {
                "launch": f"opened({str(BLUR / 'capture')!r})",
                "shader": repr(str(BLUR / "glsl" / "bug-4" / "port.spv")),
                "port": "rrlab.open_port(launch, shader, grid=(4, 3), bindings={0: 'args', 3: 0, 4: 8, 5: 16})",
            },
            "assert found.suspects[0].place == 'port.comp:29'",
            marks=needs_vulkan,
        ),
    ],
    ids=["03-integers", "03-floats", "07"],
)
@pytest.mark.sweep
def test_a_notebook_works_with_other_values_in_its_first_cell(number, lines, claim, tmp_path):
    notebook = nbformat.read(next(path for path in NOTEBOOKS if path.name.startswith(number)), as_version=4)
    cell = next(cell for cell in notebook.cells if cell.cell_type == "code")
    for name, value in lines.items():
        [line] = re.findall(rf"(?m)^{name} = .*", cell.source)
        cell.source = cell.source.replace(line, f"{name} = {value}")
    cell.source = f"opened = lambda path: rrlab.open_capture(path).launches[0]\n{cell.source}"
    run(notebook, tmp_path, claim)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_without_outputs(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert [(cell.outputs, cell.execution_count) for cell in cells] == [([], None)] * len(cells)
