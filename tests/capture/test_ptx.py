import struct
import time

import pytest

import rrlab
from rrlab.errors import PtxError
from rrlab.files import seconds_to_settle
from rrlab.languages.ptx.sources import load_kernel
from rrlab.model.defaults import ModuleText
from tests.support.clocks import CoarseDisk
from tests.support.fatbins import CODECS, CUBIN, container, empty_module, entry, library


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def three_architectures(write):
    return write("lib.dll", library(empty_module("k", architecture=each) for each in (75, 120, 89)))


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("header_size", [64, 80, 120])
def test_embedded_text_comes_back_unchanged(write, codec, header_size):
    text = "\n\n" + empty_module("a", "b")
    path = write("x.fatbin", container(entry("code", kind=CUBIN), entry(text, codec, header_size=header_size)))
    (module,) = rrlab.find_modules(path)
    assert (module.name, module.text, module.architecture, module.entries) == ("x.fatbin#1", text, "sm_89", ("a", "b"))


def test_a_short_header_means_plain_text(write):
    path = write("old.so", container(entry(empty_module("k"), "plain", header_size=48)))
    assert load_kernel(path, "k").entry.name == "k"


def test_hash_is_fnv_1a():
    assert ModuleText("published test vector", b"foobar").hash == "85944171f73967e8"


def test_only_whole_names_outside_comments_match(write):
    texts = [empty_module("add"), empty_module("add_twice") + "// .entry add()\n/* .entry add() */"]
    kernel = load_kernel(write("lib.dll", library(texts)), "add")
    assert (kernel.module.name, kernel.notes) == ("lib.dll#1", ())


def test_the_last_match_is_taken_and_the_others_are_named(three_architectures):
    kernel = load_kernel(three_architectures, "k")
    assert kernel.module.target == ("sm_89",)
    assert "lib.dll#1 (sm_75), lib.dll#2 (sm_120)" in kernel.notes[0]


def test_choosing_a_module(three_architectures):
    for source in (rrlab.find_modules(three_architectures, "k")[1], f"{three_architectures}#2"):
        kernel = load_kernel(source, "k")
        assert (kernel.module.target, kernel.notes) == (("sm_120",), ())
    with pytest.raises(PtxError, match="no readable module has this number"):
        load_kernel(f"{three_architectures}#4", "k")


def test_a_bad_last_match_is_an_error_that_offers_the_others(write):
    path = write("lib.dll", library([empty_module("k"), empty_module("k") + "}"]))
    with pytest.raises(PtxError, match=r"^lib\.dll#2:8: .*such as lib\.dll#1"):
        load_kernel(path, "k")


def test_a_folder_is_searched_in_name_order_past_stray_files(write, tmp_path):
    write("b.dll", library([empty_module("k")]))
    write("a.PTX", empty_module("k"))
    for stray in ("._a.ptx", "notes.txt"):
        write(stray, empty_module("k"))
    write("empty.so", b"")
    assert [module.name for module in rrlab.find_modules(tmp_path, "k")] == ["a.PTX", "b.dll#1"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_text_files_as_people_have_them(write, encoding):
    text = empty_module("k")
    (module,) = rrlab.find_modules(write("k.txt", (text.replace("\n", "\r\n") + "\0\0").encode(encoding)))
    assert (module.text, module.hash) == (text, rrlab.find_modules(text)[0].hash)


def test_bytes_that_are_not_utf8_do_no_harm_in_a_comment(write):
    assert load_kernel(write("k.ptx", b"// caf\xe9\n" + empty_module("k").encode()), "k").entry.line == 5


def test_names_that_the_bridge_cut_or_lost():
    cut = "n" * 127
    assert load_kernel(empty_module(cut + "a", "other"), cut).entry.name == cut + "a"
    assert load_kernel(empty_module(cut + "a", cut), cut).entry.name == cut
    assert "the only one that fits is k" in load_kernel(empty_module("k"), "unknown").notes[0]
    for name in (cut, "unknown"):
        with pytest.raises(PtxError, match="which could be"):
            load_kernel(empty_module(cut + "a", cut + "b"), name)


@pytest.mark.parametrize("codec", ["lz4", "zstd"])
@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [(56, 1 << 60, "limit"), (56, 7, "does not decompress"), (80, 2**64 - 1, "does not decompress")],
)
def test_a_damaged_entry_is_reported_and_keeps_its_number(write, codec, offset, value, message):
    damaged = bytearray(entry(empty_module("k"), codec))
    struct.pack_into("<Q", damaged, offset, value)
    kernel = load_kernel(write("lib.dll", container(damaged, entry(empty_module("k")))), "k")
    assert kernel.module.name == "lib.dll#2"
    assert message in kernel.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (container(entry("code", kind=CUBIN, architecture=86)), r"only machine code \(sm_86\)"),
        (b"\x7fELF".ljust(18, b"\0") + b"\xbe\0", "a cubin"),
        (container(bytes(64)), "does not fit its container"),
        (container(entry(empty_module("k")))[:-8], "past the end"),
        (b"", "holds no PTX"),
        (empty_module("kernel_one"), "Did you mean kernel_one"),
        (".extern .entry kernel_on();", "has no body"),
    ],
    ids=["cubin entries", "cubin", "empty entry", "cut file", "empty file", "near name", "declaration"],
)
def test_nothing_to_run(write, content, message):
    with pytest.raises(PtxError, match=message):
        load_kernel(write("file", content), "kernel_on")


def test_bad_sources(tmp_path):
    with pytest.raises(PtxError, match="no such file"):
        rrlab.find_modules(tmp_path / "absent.dll")
    with pytest.raises(PtxError, match="not a list"):
        rrlab.find_modules([])


def test_work_is_reused_until_the_file_changes(write, tmp_path):
    time.sleep(seconds_to_settle(write("k.ptx", empty_module("k")).stat()))
    assert rrlab.find_modules(tmp_path)[0] is rrlab.find_modules(tmp_path)[0]
    assert load_kernel(tmp_path, "k").module is load_kernel(tmp_path, "k").module
    write("k.ptx", empty_module("k", architecture=120))
    assert load_kernel(tmp_path, "k").module.target == ("sm_120",)


@pytest.mark.parametrize("tick", [0.01, 2])
def test_an_edit_within_one_tick_of_a_coarse_clock_is_seen(tmp_path, monkeypatch, tick):
    disk = CoarseDisk(monkeypatch, tick)
    for kernel in ("old", "new"):
        (module,) = rrlab.find_modules(disk.write(tmp_path / "k.ptx", f".version 8.0\n.entry {kernel}()".encode()))
        assert module.entries == (kernel,)
