"""Lines and variables of HIP in the debugger, from a code object's DWARF."""

import io

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import rrlab
from rrlab.languages.rdna import limits
from tests.support.code_objects import OUT, SOURCE, U, line_of, port_of_source
from tests.support.rdna import compiled, needs_clang, on_both_targets

pytestmark = needs_clang


def debugger_at(text, *build):
    debugger = rrlab.debug(port_of_source(compiled(SOURCE, *build)), 0)
    assert debugger.run_to(f"port.cu:{line_of(text)}")
    return debugger


@pytest.mark.parametrize("option", ["-gline-tables-only", "-gdwarf-4", "-g"])
def test_an_inlined_line_names_its_callers(option):
    debugger = debugger_at("return x * x", "gfx1100", "-O2", option)
    places = (line_of(each) for each in ("return x * x", "square(x) | 1", "odd(t)"))
    assert debugger.source.line == line_of("return x * x")
    assert " in ".join(f"port.cu:{each}" for each in places) in debugger.text


def test_an_object_may_carry_its_source():
    debugger = debugger_at("int u =", "gfx1201", "-O2", "-g", "-gembed-source")
    assert debugger.source.text.strip() == "int u = tile[31 - t];"


@on_both_targets
def test_variables_by_name(target):
    debugger = debugger_at("out[t] =", target, "-O0", "-g")
    assert {"t", "u", "pair", "tile", "table"} <= set(debugger.variables())
    assert np.array_equal(debugger.variable("u"), U)
    assert np.array_equal(debugger.variable("tile"), U[::-1])
    assert debugger.variable("table").values.tolist() == [10, 20, 30, 40]
    assert set(debugger.variable("pair.steps[1]").values) == {1000}

    assert debugger.run_to(f"port.cu:{line_of('return square(z)')}")
    assert np.array_equal(debugger.variable("z"), U + 10 * (1 + U % 4))
    assert "u" not in debugger.variables()


def test_an_optimised_variable_is_read_from_its_register():
    assert np.array_equal(debugger_at("int z =", "gfx1201", "-O2", "-g").variable("y"), U)


def test_without_dwarf_a_symbol_is_bytes():
    debugger = rrlab.debug(port_of_source(compiled(SOURCE, "gfx1151", "-O1")), 0)
    assert debugger.variable("blocks.bytes").values.tolist() == [7, 0, 0, 0]
    with pytest.raises(rrlab.Error, match="-gline-tables-only"):
        debugger.run_to("port.cu:3")


def assert_runs_without_lines(file, reason):
    debugger = rrlab.debug(port_of_source(file), 0)
    assert np.array_equal(debugger.result.view("arg0"), OUT)
    with pytest.raises(rrlab.Error, match=reason):
        debugger.run_to("port.cu:3")


def test_damaged_dwarf_costs_only_the_lines(tmp_path):
    data = bytearray(compiled(SOURCE, "gfx1100", "-O2", "-g").read_bytes())
    start = ELFFile(io.BytesIO(data)).get_section_by_name(".debug_line")["sh_offset"]
    data[start : start + 64] = b"\xee" * 64
    (tmp_path / "port.hsaco").write_bytes(data)
    assert_runs_without_lines(tmp_path / "port.hsaco", r"port\.hsaco is damaged")


@pytest.mark.parametrize("limit", ["DEBUG_BYTES", "DEBUG_ATTRIBUTES", "NESTING"])
def test_so_does_dwarf_past_a_limit(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    (file := tmp_path / f"{limit}.hsaco").write_bytes(compiled(SOURCE, "gfx1100", "-O2", "-g").read_bytes())
    assert_runs_without_lines(file, "and the limit is 2")
