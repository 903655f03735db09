"""Damaged input gives a result or a PtxError, and nothing else."""

import contextlib
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from rrlab.capture.fatbin import read_fatbins
from rrlab.errors import PtxError
from rrlab.languages.ptx.parse import parse
from tests.support.fatbins import empty_module, library

PTX = """.version 8.7 .target sm_89 .address_size 64 .file 1 "k.cu"
.const .v2 .u32 c[][1] = {{{1, 2}}}; .global .u8 g[] = {0xFF(generic(c) + 4), 1 ? 2 : (.s64) 3 << 1};
.func (.reg .b32 r) f(.param .align 4 .b8 a[4]) .noreturn;
.entry k(.param .u64 .ptr .global p) .maxntid 1, 2 {
.reg .pred %p<2>; .reg .v2 .b32 v; .shared .b32 s<2>; .loc 1 2 3
t: .branchtargets L; q: .callprototype _ (.param .b32 _);
L: @!%p1 op.b32 {v.x, _}|%p0, [c + -4, {v.y}], g[1], s1, 1.5, !%p0, -v.x; { call (v.x), f, (1); }
} .alias f, f; .section .debug { .b8 1 }"""
WORDS = re.findall(r'[\w.%]+|<<|".*"|\S', PTX)
LIBRARY = library([empty_module("k")] * 3)


def edits(original, replacement):
    return st.lists(st.tuples(st.integers(0, len(original) - 1), replacement), max_size=3)


def test_the_undamaged_text_parses():
    assert len(parse(" ".join(WORDS), "t.ptx").functions["k"].statements) == 2


@settings(max_examples=400, deadline=None, derandomize=True)
@given(edits(WORDS, st.sampled_from(["", *WORDS]) | st.text(max_size=2)), st.integers(0, len(WORDS)))
def test_parser(changes, dropped):
    words = list(WORDS)
    for at, word in changes:
        words[at] = word
    with contextlib.suppress(PtxError):
        parse(" ".join(words[: len(words) - dropped]), "t.ptx")


@settings(max_examples=400, deadline=None, derandomize=True)
@given(edits(LIBRARY, st.integers(0, 255)))
def test_fatbin_reader(changes):
    data = bytearray(LIBRARY)
    for at, byte in changes:
        data[at] = byte
    assert len(read_fatbins(bytes(data), "lib").ptx) >= 3 - len(changes) - 1  # a wrong size can swallow a neighbour
