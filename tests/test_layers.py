"""Imports point down only, and form no cycle. Those inside functions and those for type checkers count too."""

import ast
import graphlib
import subprocess
import sys
from collections import Counter
from pathlib import Path

import rrlab
import rrlab.languages.ptx.instructions
from rrlab.languages.ptx.declare import DEFINITIONS

PACKAGE = Path(rrlab.__file__).parent
LAYERS = [
    {"__main__"},
    {"cli"},
    {"__init__"},
    {"reports", "testing", "widgets"},
    {"batch"},
    {"runners"},
    {"api"},
    {"dlss", "layouts"},
    {"devices"},
    {"debugger"},
    {"languages"},
    {"machine"},
    {"comparison"},
    {"capture"},
    {"model"},
    {"numerics"},
    {"bundled", "display", "errors", "executors", "files", "options", "progress", "text"},
]
DEPTHS = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


TREES = {module_name(path): ast.parse(path.read_text(encoding="utf-8")) for path in PACKAGE.rglob("*.py")}


def imported_by(module):
    names = set()
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            names |= {each if each in TREES else node.module for each in inner}
    return names - {module}


IMPORTS = [(module, name) for module in TREES for name in sorted(imported_by(module))]
OWN_IMPORTS = [(module, name) for module, name in IMPORTS if name in TREES]


def part_of(module):
    return [*module.split("."), "__init__"][1]


def importers(*libraries):
    return [module for module, name in IMPORTS if name.split(".")[0] in libraries]


def test_every_part_has_a_layer():
    assert set(map(part_of, TREES)) == DEPTHS.keys()


def test_imports_point_down():
    assert [(module, name) for module, name in OWN_IMPORTS if DEPTHS[part_of(name)] < DEPTHS[part_of(module)]] == []


def test_imports_form_no_cycle():
    for unit in (str, part_of):
        sorter = graphlib.TopologicalSorter()
        for module, name in OWN_IMPORTS:
            if unit(module) != unit(name):
                sorter.add(unit(module), unit(name))
        sorter.prepare()


def test_no_front_end_knows_another():
    inside = [(module.split("."), name.split(".")) for module, name in OWN_IMPORTS]
    across = [(one, other) for one, other in inside if one[1:2] == other[1:2] == ["languages"] and one[2] != other[2]]
    assert [(one, other) for one, other in across if len(one) > 3 and other[2] not in ("dwarf", "graphs")] == []


def test_the_machine_and_the_debugger_import_no_language():
    neutral = [(module, name) for module, name in OWN_IMPORTS if part_of(module) in ("machine", "debugger")]
    assert [(module, name) for module, name in neutral if part_of(name) == "languages"] == []


def mnemonic_tests(tree):
    """Where code compares an opcode, takes it apart, or spells out an instruction's name."""
    shared_words = {"abs", "add", "and", "barrier", "call", "exit", "max", "min", "not", "or", "rrlab", "set", "xor"}
    shared_words |= {"sqrt", "div"}  # the C library's, and HTML's
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node.attr == "mnemonic":
            yield node.lineno
        elif isinstance(node, ast.Compare | ast.Call | ast.Subscript):
            subject = getattr(node, "left", None) or getattr(getattr(node, "func", node), "value", None)
            if isinstance(subject, ast.Attribute) and subject.attr == "opcode":
                yield node.lineno
        elif isinstance(node, ast.Constant) and str(node.value).partition(".")[0] in DEFINITIONS.keys() - shared_words:
            yield node.lineno


def test_the_machine_and_the_debugger_test_no_mnemonic():
    """Origin, in machine/program.py, matches an opcode with the one that a user asks for."""
    modules = [each for each in TREES if part_of(each) in ("machine", "debugger") and each != "rrlab.machine.program"]
    assert [(module, line) for module in modules for line in mnemonic_tests(TREES[module])] == []
    for sample in ('origin.opcode.startswith("x")', 'name == "prmt"', "op.mnemonic", "origin.opcode in names"):
        assert list(mnemonic_tests(ast.parse(sample)))


def test_no_two_classes_share_a_name():
    names = Counter(node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_only_views_draw():
    drawing = importers("anywidget", "ipywidgets", "matplotlib")
    assert [module for module in drawing if DEPTHS[part_of(module)] > DEPTHS["widgets"]] == []


def test_only_the_lane_layer_and_the_recorders_gate_know_llvm():
    allowed = ("rrlab.numerics.lanes", "rrlab.devices.recorder.gate")
    assert [module for module in importers("llvmlite") if not module.startswith(allowed)] == []


def test_starting_up_loads_no_heavy_library():
    code = "import sys, rrlab.cli; print(*{'matplotlib', 'numba', 'numpy', 'xarray'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split() == []


def test_every_public_name_exists():
    assert [getattr(rrlab, name).__name__ for name in rrlab.__all__] == rrlab.__all__
