"""Imports point down only. Those inside functions and those for type checkers count too."""

import ast
import subprocess
import sys
from pathlib import Path

import rrlab

PACKAGE = Path(rrlab.__file__).parent
LAYERS = [
    {"__main__"},
    {"cli"},
    {"__init__"},
    {"reports", "testing", "widgets"},
    {"xarray_backend"},
    {"scanning"},
    {"cuda", "layouts", "ports", "recorder", "validation"},
    {"examples", "debugger", "judge", "numerics_search"},
    {"interpreter", "references", "comparison"},
    {"ptx", "capture", "networks"},
    {"numerics"},
    {"bundled", "display", "errors", "executors", "options", "progress", "text"},
]
DEPTHS = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}


def imports():
    """Every (file, its part of the package, imported name)."""
    for path in PACKAGE.rglob("*.py"):
        file = path.relative_to(PACKAGE)
        part = file.parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((file.as_posix(), part, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                yield from ((file.as_posix(), part, f"{node.module}.{alias.name}") for alias in node.names)


def part_of(name):
    part = [*name.split("."), ""][1]
    return part if part in DEPTHS else "__init__"


def importers(*libraries):
    return [(file, part) for file, part, name in imports() if name.split(".")[0] in libraries]


def test_every_part_has_a_layer():
    assert {part for _, part, _ in imports()} <= DEPTHS.keys()


def test_imports_point_down():
    own = [(file, part, name) for file, part, name in imports() if name.split(".")[0] == "rrlab"]
    assert [(file, name) for file, part, name in own if DEPTHS[part_of(name)] < DEPTHS[part]] == []


def test_only_views_draw():
    drawing = importers("anywidget", "ipywidgets", "matplotlib")
    assert [file for file, part in drawing if DEPTHS[part] > DEPTHS["widgets"]] == []


def test_only_the_lane_layer_knows_llvm():
    assert [file for file, _ in importers("llvmlite") if not file.startswith("numerics/lanes/")] == []


def test_starting_up_loads_no_heavy_library():
    code = "import sys, rrlab.cli; print(*{'matplotlib', 'numba', 'numpy', 'xarray'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split() == []


def test_every_public_name_exists():
    assert [getattr(rrlab, name).__name__ for name in rrlab.__all__] == rrlab.__all__
