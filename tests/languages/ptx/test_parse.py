"""The tree that the parser builds. Expected values come from the PTX manual."""

import pytest

from rrlab.errors import PtxError
from rrlab.languages.ptx.parse import parse
from rrlab.languages.ptx.syntax import (
    Address,
    AddressOf,
    Arguments,
    Computed,
    Float,
    Location,
    Special,
    Targets,
    TwoResults,
    Vector,
)
from rrlab.machine.registers import Not
from tests.support.recordings import capture_path

REGISTERS = ".reg .b32 %r<10>; .reg .b64 %rd<10>; .reg .pred %p<3>;"


def statements(body, before=""):
    return parse(f"{before} .entry k() {{ {REGISTERS} {body} }}", "t.ptx").functions["k"].statements


def variable(declaration):
    return parse(declaration, "t.ptx").variables[-1]


def test_header():
    module = parse(".version 8.7\n.target sm_90a, debug\n.address_size 32", "t.ptx")
    assert (module.version, module.target, module.address_size) == ((8, 7), ("sm_90a", "debug"), 32)


def test_a_statement_is_on_the_line_where_it_starts():
    found = statements('/* one\ntwo; */ a; // b;\n.pragma "http://x /*"; c %r1,\n%r2; d;\n\n@%p1\ne;')
    assert [(each.opcode, each.line) for each in found] == [("a", 2), ("c", 3), ("d", 4), ("e", 6)]


@pytest.mark.parametrize(
    ("text", "opcode"),
    [
        ("ld.global.L1::no_allocate.L2::128B.b32 %r1, [%rd1];", "ld.global.L1::no_allocate.L2::128B.b32"),
        ("ld .global .b32 %r1, [%rd1];", "ld.global.b32"),
        ("ld.global.b32 %r1, [%rd1].unified;", "ld.global.b32.unified"),
        ("tex.2d.v4.f32.f32{%r1,%r2,%r3,%r4},[%rd1,{%r5,%r6}];", "tex.2d.v4.f32.f32"),
    ],
)
def test_opcodes_keep_every_modifier(text, opcode):
    assert statements(text)[0].opcode == opcode


def test_inner_scopes_shadow_registers_and_banks():
    body = "op %r1, %r7; { op %r1; .reg .f16 %r<2>; op %r1, %r7; { .reg.u8 %r1; op %r1; } } op %r01;"
    outer, early, banked, single, after = (each.operands for each in statements(body))
    assert outer[0] is early[0] is after[0]
    assert [each[0].type for each in (outer, banked, single)] == ["b32", "f16", "u8"]
    assert banked[1] is outer[1]


def test_a_huge_bank_costs_nothing():
    (statement,) = statements(".reg .f32 x<4000000000000>; op x3999999999999;")
    assert statement.operands[0].name == "x3999999999999"


def test_labels_are_scoped_and_may_come_later():
    found = statements("L: bra END; { bra L; bra END; L: } bra L; END:")
    assert [each.operands[0].index for each in found] == [4, 3, 4, 0]


def test_vector_registers_and_specials():
    whole, parts, special = statements(".reg .v4 .f32 v; op v; op v.x, v.g, v.z, v.a; op %tid.y, %laneid, WARP_SZ;")
    assert whole.operands == (Vector(parts.operands),)
    assert len(set(parts.operands)) == 4
    assert special.operands == (Special("%tid.y"), Special("%laneid"), 32)


def test_operand_forms():
    names, *found = statements(
        "op %r1, %r2, %rd1, %p1, table;"
        "@!%p1 op %r1|%p1, {%r1, _}|%p1, _, !%p1, -3, 0f7FC00001;"
        "@%p1 op [%rd1], [%rd1+-16], [table+2*4], [64], [%rd1, {%r1, %r2}], table[3], table+4;"
        "op %r1.b0, -%r2, %r1+4, table[%r1+1];",
        before=".global .u32 table[8];",
    )
    r1, r2, rd1, p1, table = names.operands
    assert [each.guard for each in found] == [Not(p1), p1, None]
    assert found[0].operands == (
        TwoResults(r1, p1),
        TwoResults(Vector((r1, None)), p1),
        None,
        Not(p1),
        -3,
        Float(0x7FC00001, 32),
    )
    assert found[1].operands == (
        *(Address(rd1), Address(rd1, -16), Address(table, 8), Address(None, 64)),
        *(Address(rd1, 0, (Vector((r1, r2)),)), Address(table, 12), AddressOf(table, 4)),
    )
    assert found[2].operands == (
        *(Computed(r1, "b0"), Computed(r2, "negate"), Computed(r1, "add", 4)),
        Computed(table, "index", Computed(r1, "add", 1)),
    )


@pytest.mark.parametrize(
    ("declaration", "size", "align"),
    [
        (".global .u16 a;", 2, 2),
        (".shared .align 16 .b8 a[100];", 100, 16),
        (".const .f64 a[3][2*2];", 96, 8),
        (".global .v4 .f32 a[2];", 32, 16),
        (".extern .shared .align 4 .b8 a[];", 0, 4),
        (".visible .global .attribute(.managed) .s32 first, a[][2] = {{1, 2}, {3, 4}, {5, 6}};", 24, 4),
        (".extern .global .u32 a[]; .global .u32 a[5];", 20, 4),
        (".global .samplerref a = { addr_mode_0 = clamp_to_border, filter_mode = nearest };", 8, 8),
    ],
)
def test_variable_layout(declaration, size, align):
    found = variable(declaration)
    assert (found.name, found.size, found.align) == ("a", size, align)


def test_short_rows_are_packed_as_ptxas_packs_them():
    found = variable(".global .u32 a[][3] = {{1}, {3, 4}, {5}};")
    assert (found.initial, found.size) == ((1, 3, 4, 5), 36)


def test_addresses_in_initialisers():
    text = ".func f(); .const .u32 c; .global .u64 a[] = {c, generic(c)+4, f, 0xFF00(generic(c)+8), 0xFF00(0x1234)};"
    module = parse(text, "t.ptx")
    (c, a), f = module.variables, module.functions["f"]
    assert a.initial == (AddressOf(c), AddressOf(c, 4, True), AddressOf(f), AddressOf(c, 8, True, 1), 0x12)


def test_parameters_and_performance_directives():
    text = """.visible .entry k(.param .align 8 .b8 a[80], .param .u64 .ptr.global.align 1 p)
              .maxntid 64, 1, 1 .pragma "nounroll"; .explicitcluster .minnctapersm 2 { ret; }"""
    entry = parse(text, "t.ptx").functions["k"]
    assert [(each.size, each.align) for each in entry.parameters] == [(80, 8), (8, 8)]
    assert entry.directives == {"maxntid": (64, 1, 1), "explicitcluster": (), "minnctapersm": (2,)}


def test_calls_reach_functions_that_are_defined_later():
    text = """.weak .func (.reg .b32 r) f(.reg .b32 x); .func (.reg .b32 r) same(.reg .b32 x);
              .extern .func stop() .noreturn;
              .entry k() { .reg .b32 a; call (a), f, ((1 + 2)); call same, (); }
              .weak .func (.reg .b32 out) f(.reg .b32 in) { mov.b32 out, in; }
              .alias same, f;"""
    functions = parse(text, "t.ptx").functions
    direct, aliased = functions["k"].statements
    f = functions["f"]
    assert direct.operands[1:] == (f, Arguments((3,)))
    assert f.statements[0].operands == (*f.returns, *f.parameters)
    assert aliased.operands[0].statements is f.statements
    assert (f.defined, functions["stop"].defined) == (True, False)


def test_indirect_targets():
    branch, call = statements(
        "jumps: .branchtargets A, N<2>; callees: .calltargets f;"
        "shape: .callprototype (.param .b32 _) _ (.param .b64 _, .param .b8 _[3]);"
        "A: N1: brx.idx %r1, jumps; N0: call %rd1, (), shape, callees;",
        before=".func f();",
    )
    assert [label.index for label in branch.operands[1].items] == [0, 1, 0]
    shape, callees = call.operands[2:]
    assert ([each.size for each in shape.parameters], shape.defined) == ([8, 3], False)
    assert isinstance(callees, Targets)
    assert callees.items[0].name == "f"


def test_debug_information():
    text = r""".entry k() { a; .loc 1 7 3
               b; .loc 2 9 1, function_name $L__info_string0+4, inlined_at 1 7 3
               c; }
               .file 1 "C:\src\k.cu", 1700000000, 321
               .section .debug_str { $L__info_string0: .b8 95, 0
               .b32 .debug_abbrev+4 }"""
    module = parse(text, "t.ptx")
    assert [each.location for each in module.functions["k"].statements] == [None, Location(1, 7, 3), Location(2, 9, 1)]
    assert module.files == {1: r"C:\src\k.cu"}


def test_the_largest_recorded_kernel():
    text = (capture_path("window_f16") / "ptx" / "window_f16.ptx").read_text()
    found = parse(text, "window_f16.ptx").functions["window_f16"].statements
    lines = text.split("\n")
    assert len(found) == 12_977
    assert all(each.opcode in lines[each.line - 1] for each in found)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("mov.b32 %r1, %lanid;", "%lanid is not declared. Did you mean %laneid"),
        ("mov.b32 %r10, 0;", "%r<10> ends at %r9"),
        ("{ .reg .b32 low; } mov.b32 low, 0;", "low is not declared"),
        ("{ L: } bra L;", "L is not declared"),
        (".local .attribute(L:) .b8 x; bra L;", "expected ')'"),
        ("L: L:", "stands twice"),
        ("T: .branchtargets %r1;", "%r1 is not a label"),
        (".reg .b32 %r3;", "declared twice"),
        (".reg .b33 x;", "Did you mean .b32"),
        (".reg .v2 .b32 v; op v.z;", "no component .z"),
        ("@%r1 ret;", "not a predicate"),
        ("mov.b32 %r1, 0 ret;", "expected ';', found 'ret'"),
        ("mov.b32 %r1, 0f3F80;", "found '0f3F80'"),
        (".shared .b32 s = 1;", "only .global and .const"),
        (".shared .align 3 .b8 s;", "power of two"),
        (".const .b8 c[1] = {1, 2};", "more than 1 items"),
        ("/* ret;", "comment never ends"),
        ('#include "x.h"', "preprocessor"),
        ("{", "closes k, but the text ends"),
        pytest.param("{" * 100_000, "nested more than", id="deep scopes"),
        pytest.param(f"op {'(' * 100_000};", "nested too deeply", id="deep parentheses"),
        pytest.param(f"op {'-' * 100_000}1;", "nested too deeply", id="many signs"),
        pytest.param(f"op {'9' * 10_000};", "at most 64 bits", id="long number"),
        pytest.param(f"op %r{'9' * 10_000};", "not declared", id="long register"),
        pytest.param(f".const .b8 c{'[1]' * 100_000};", "dimensions", id="many dimensions"),
    ],
)
def test_errors_name_the_file_the_line_and_the_cause(body, message):
    with pytest.raises(PtxError, match=r"^t\.ptx:3: ") as caught:
        statements(f"\n\n{body}")
    assert message in str(caught.value)
