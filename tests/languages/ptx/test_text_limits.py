"""Limits by count are lowered here, since text that passes the real ones takes seconds to make and to read."""

import os
import struct

import pytest

import rrlab
from rrlab.capture import fatbin
from rrlab.errors import PtxError, suggestion
from rrlab.languages.ptx import limits
from rrlab.languages.ptx.parse import parse
from rrlab.model import limits as search_limits
from tests.support.fatbins import MAGIC, container, empty_module, entry

LABELS = "".join(f"L{number}:" for number in range(30))


@pytest.mark.parametrize(
    ("limit", "body", "what"),
    [
        ("MODULE_BYTES", " " * 300, "characters"),
        ("TOKENS", "\n" * 300, "lines"),
        ("TOKENS", "ret;\n" * 150, "tokens"),
        ("TOKENS", "ret;" * 20_000, "tokens"),
        ("TOKENS", f".global .b8 x[] = {{{'1,' * 150} 1}};", "tokens"),
        ("COMMENTS", "/**/" * 300, "comments"),
        ("SYMBOLS", f".reg .v8 .b32 {','.join(f'v{number}' for number in range(30))};", "registers"),
        ("SYMBOLS", ".reg .v8 .b32 v<30>;" + "".join(f"op v{number};" for number in range(30)), "registers"),
        ("SYMBOLS", f"p: .callprototype _ ({','.join(['.reg .v8 .b32 _'] * 30)});", "registers"),
        ("SYMBOLS", f"{LABELS} t: .branchtargets {','.join(['L<30>'] * 10)};", "listed targets"),
    ],
    ids=lambda each: each[:20],
)
def test_a_module_past_a_limit_is_refused(monkeypatch, limit, body, what):
    parse(text := f".entry k() {{ {body} }}", "t.ptx")
    monkeypatch.setattr(limits, limit, 200)
    with pytest.raises(PtxError, match=rf"^t\.ptx has more than 200 .*{what}"):
        parse(text, "t.ptx")


def test_a_long_word_is_refused():
    with pytest.raises(PtxError, match=r"^t\.ptx:2: a word is longer than the limit of 65,536"):
        parse(f"\n.entry {'k' * 65_537}();", "t.ptx")


def test_only_the_registers_that_are_used_cost_anything():
    module = parse(".entry k() { .reg .b32 %r<2000000000>; op %r1999999999; }", "t.ptx")
    assert module.functions["k"].statements[0].operands[0].name == "%r1999999999"


def test_entries_are_charged_for_the_size_they_declare_even_when_damaged(tmp_path):
    damaged = bytearray(entry(empty_module("k"), "zstd"))
    struct.pack_into("<Q", damaged, 56, 100 << 20)
    (tmp_path / "k.dll").write_bytes(container(bytes(damaged) * 21))
    with pytest.raises(PtxError, match="more than 2,147,483,648 bytes of PTX"):
        rrlab.find_modules(tmp_path / "k.dll")


@pytest.mark.parametrize("limit", ["FOUND_BYTES", "SEARCHED_BYTES"])
def test_the_files_of_a_folder_share_a_limit(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(search_limits, limit, 300)
    for name in "abcde":
        (tmp_path / f"{name}.dll").write_bytes(container(entry(empty_module(name))))
    assert rrlab.find_modules(tmp_path / "a.dll")
    with pytest.raises(PtxError, match="more than 300 bytes"):
        rrlab.find_modules(tmp_path)


def test_damaged_containers_count_as_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(search_limits, "FATBIN_ENTRIES", 10)
    (tmp_path / "k.dll").write_bytes((MAGIC + b"\1\0\x10\0") * 20)
    with pytest.raises(PtxError, match="more than 10 fatbin entries"):
        rrlab.find_modules(tmp_path / "k.dll")


@pytest.mark.skipif(os.name != "posix", reason="needs sparse files")
@pytest.mark.parametrize(("name", "size"), [("k.dll", 9 << 30), ("k.ptx", 129 << 20)])
def test_a_huge_file_is_not_read(tmp_path, name, size):
    (tmp_path / name).write_text(empty_module("k"))
    os.truncate(tmp_path / name, size)
    with pytest.raises(PtxError, match="the limit"):
        rrlab.find_modules(tmp_path)


def test_a_container_is_found_across_the_steps_of_the_search(monkeypatch):
    monkeypatch.setattr(fatbin, "_SEARCH_STEP", 16)
    for start in range(40):
        assert list(fatbin.read_fatbins(bytes(start) + container(entry("text")), "k.dll").ptx.values()) == [b"text"]


def test_suggestions_take_bounded_time_and_give_whole_names():
    long = "".join(map(chr, range(0x100, 0x300))) * 100
    assert suggestion(long, [long + "x"]) == f" Did you mean {long}x?"
    assert suggestion("k", map(str, range(10**12))) == ""
