"""Comparisons, into SCC, a lane mask or EXEC."""

from rrlab.languages.rdna.builder import WaveBuilder
from rrlab.languages.rdna.declare import computed, instruction, lowers, type_named
from rrlab.languages.rdna.instructions.bits import short_immediate
from rrlab.machine.registers import Type
from rrlab.numerics.comparison import RELATIONS, compare_floats
from rrlab.numerics.floats import flush, is_negative, magnitude
from rrlab.numerics.formats import PRED
from rrlab.numerics.lanes import Value, constant, where

_FLOAT_TESTS = {name: name for name in ("eq", "lt", "le", "gt", "ge")} | {
    "lg": "ne",
    "o": "num",
    "u": "nan",
    "neq": "neu",
    "nlg": "equ",
    "nlt": "geu",
    "nle": "gtu",
    "ngt": "leu",
    "nge": "ltu",
}


def _vector_forms(name: str, operands: str = "a, b") -> tuple[str, str]:
    return f"v_cmp_{name} d:mask, {operands}", f"v_cmpx_{name} {operands}; d=exec_lo"


@instruction("s_cmp_{test=eq,lg,lt,le,gt,ge}_{u,i}32 a, b; d=scc", "s_cmp_{test=eq,lg}_u64 a, b; d=scc")
@instruction(*_vector_forms("{test=eq,ne,lt,le,gt,ge}_{u,i}{16,32,64}"))
def compare_integers(test: str, a: Value, b: Value) -> Value:
    return RELATIONS["ne" if test == "lg" else test](a, b)


@lowers("s_cmpk_{test=eq,lg,lt,le,gt,ge}_{kind=u32,i32}")
def compare_with_immediate(code: WaveBuilder, test: str, kind: str) -> None:
    a = code.read(0, type_named(kind))
    sources = {"a": a, "b": short_immediate(code, a.format)}
    code.assign("scc", computed(code, compare_integers, Type(PRED), sources, test=test))


@instruction(f"s_cmp_{{test={','.join(_FLOAT_TESTS)}}}_f{{16,32}} a, b; d=scc")
@instruction(*_vector_forms(f"{{test={','.join(_FLOAT_TESTS)}}}_f{{16,32,64}}"))
def compare(test: str, a: Value, b: Value, ftz: bool) -> Value:
    return compare_floats(_FLOAT_TESTS[test], flush(a, ftz), flush(b, ftz))


@instruction(*_vector_forms("{test=f,t}_{u32,u64,i32,i64,f16,f32,f64}"))
def never_or_always(test: str, a: Value) -> Value:
    return constant(test == "t", PRED, len(a))


@instruction(*_vector_forms("class_f16", "a, b:u16"), *_vector_forms("class_f{32,64}", "a, b:u32"))
def is_in_class(a: Value, b: Value) -> Value:
    """The bits of `b` stand for a signalling NaN, a quiet one, and eight classes from -infinity to +infinity."""
    size, element = magnitude(a), a.format
    least_normal = 1 << element.fraction_bits
    rank = sum(((size >= bound).to(b.format) for bound in (1, least_normal, element.infinity)), b.like(0))
    is_quiet = size & least_normal // 2 != 0
    bit = where(size > element.infinity, is_quiet.to(b.format), where(is_negative(a), 5 - rank, 6 + rank))
    return b >> bit & 1 != 0
