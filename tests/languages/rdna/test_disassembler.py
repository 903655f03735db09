"""Where the text of a code object comes from: a saved listing, or the llvm-objdump that is found."""

import os
import re
import sys

import pytest

import rrlab
from rrlab.languages.rdna import disassembler, limits
from rrlab.languages.rdna.disassembler import find_objdump, read_code_object
from rrlab.languages.rdna.syntax import Disassembly
from tests.support.code_objects import bundled
from tests.support.rdna import assembled, needs_clang

FOLDER = rrlab.example_port("k_enc2")
OBJECT = (FOLDER / "correct.hsaco").read_bytes()
LISTING = (FOLDER / "correct.lst").read_text(encoding="utf-8")

needs_scripts = pytest.mark.skipif(os.name == "nt", reason="the stand-ins for llvm-objdump are shell scripts")


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Of a machine that has no LLVM."""
    for name in ("RRLAB_OBJDUMP", "ROCM_PATH", "HIP_PATH", "CONDA_PREFIX", "PROGRAMFILES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "usr/bin"))
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "venv"))
    monkeypatch.setattr(disassembler, "_ROOT", tmp_path)
    (tmp_path / "port.hsaco").write_bytes(OBJECT)
    return tmp_path


def install(path, version=19, targets="amdgcn", otherwise="exit 1"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\n[ "$1" = --version ] || {otherwise}\necho "LLVM version {version}.1.0 {targets}"\n')
    path.chmod(0o755)
    return path


def instructions(text):
    return [(each.address, each.text) for each in Disassembly(text).instructions.values()]


@needs_scripts
@pytest.mark.parametrize(
    ("path", "variable", "home"),
    [
        ("opt/rocm/llvm/bin/llvm-objdump", None, None),
        ("opt/rocm-7.0.1/lib/llvm/bin/llvm-objdump", None, None),
        ("usr/bin/llvm-objdump-19", None, None),
        ("usr/lib/llvm-19/bin/llvm-objdump", None, None),
        ("venv/bin/llvm-objdump", None, None),
        ("rocm/llvm/bin/llvm-objdump", "ROCM_PATH", "rocm"),
        ("conda/bin/llvm-objdump", "CONDA_PREFIX", "conda"),
        ("conda/Library/bin/llvm-objdump.exe", "CONDA_PREFIX", "conda"),
        ("sdk/bin/llvm-objdump.exe", "HIP_PATH", "sdk"),
        ("Program Files/AMD/ROCm/6.4/bin/llvm-objdump.exe", "PROGRAMFILES", "Program Files"),
        ("Program Files/LLVM/bin/llvm-objdump.exe", "PROGRAMFILES", "Program Files"),
        ("any/name", "RRLAB_OBJDUMP", "any/name"),
    ],
)
def test_it_is_found_where_installers_put_it(root, monkeypatch, path, variable, home):
    assert find_objdump() is None
    if variable:
        monkeypatch.setenv(variable, str(root / home))
    assert install(root / path) == find_objdump()


@needs_scripts
def test_the_newest_that_knows_amd_is_chosen(root):
    install(root / "usr/bin/llvm-objdump", 17)
    install(root / "usr/bin/llvm-objdump-23", 23, targets="x86-64")
    assert find_objdump() is None
    install(root / "usr/bin/llvm-objdump-19", 19)
    assert install(root / "opt/rocm/llvm/bin/llvm-objdump", 20) == find_objdump()


@needs_scripts
def test_one_in_the_working_folder_is_not_run(root, monkeypatch):
    install(root / "downloads/llvm-objdump")
    monkeypatch.chdir(root / "downloads")
    monkeypatch.setenv("PATH", os.pathsep + ".")
    assert find_objdump() is None


def test_a_named_one_that_does_not_serve_is_not_passed_over(root, monkeypatch):
    monkeypatch.setenv("RRLAB_OBJDUMP", str(root / "absent"))
    with pytest.raises(rrlab.Error, match=r"RRLAB_OBJDUMP is .*absent, which is no llvm-objdump 18 or later"):
        find_objdump()


def test_without_one_the_error_says_how_to_get_it(root):
    with pytest.raises(rrlab.Error, match=r"ROCm.*apt install.*conda install.*RRLAB_OBJDUMP.*port\.lst"):
        read_code_object(root / "port.hsaco")


@needs_scripts
@pytest.mark.parametrize("otherwise", ["exit 1", "while :; do :; done", "while :; do echo more; done"])
def test_one_that_fails_or_never_ends(root, monkeypatch, otherwise):
    monkeypatch.setattr(limits, "DISASSEMBLY_SECONDS", 0.2)
    monkeypatch.setattr(limits, "LISTING_BYTES", 1000)
    install(root / "usr/bin/llvm-objdump", otherwise=otherwise)
    with pytest.raises(rrlab.Error, match="-d fails on it, or passes the limit"):
        read_code_object(root / "port.hsaco")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_listing_may_be_saved_by_powershell(root, encoding):
    (root / "port.lst").write_text(LISTING, encoding=encoding, newline="\r\n")
    assert instructions(read_code_object(root / "port.hsaco")[1]) == instructions(LISTING)


def test_a_bundle_has_a_listing_for_each_target(root):
    (root / "port.hsaco").write_bytes(bundled({"gfx1100": b"not read", "gfx1201": OBJECT}))
    (root / "port.gfx1201.lst").write_text(LISTING, encoding="utf-8")
    assert read_code_object(root / "port.hsaco", "gfx1201") == (OBJECT, LISTING)


@pytest.mark.parametrize(
    "text",
    [(FOLDER / "faulty.lst").read_text(encoding="utf-8"), LISTING[: len(LISTING) // 2], LISTING * 2, ""],
    ids=["another build's", "cut short", "repeated", "empty"],
)
def test_a_listing_that_does_not_belong_to_its_object_is_refused(root, text):
    (root / "port.lst").write_text(text, encoding="utf-8")
    with pytest.raises(rrlab.Error, match=r"port\.lst is not the listing of this port\.hsaco: they differ at 0x"):
        read_code_object(root / "port.hsaco")


@pytest.mark.parametrize(
    ("pattern", "edit"),
    [(r"s_getpc_b64 \S+", "s_getpc_b64"), (r"ds_store_b128 [^/]+", "ds_store_b128 v0 "), (r"offset:\d+", "offset:x")],
)
def test_an_instruction_whose_text_is_garbled_is_refused(root, pattern, edit):
    (root / "port.lst").write_text(re.sub(pattern, edit, LISTING), encoding="utf-8")
    with pytest.raises(rrlab.Error, match=r"port\.hsaco:\d+: "):
        rrlab.replay(rrlab.open_port(rrlab.example_capture("k_enc2").launches[0], root / "port.hsaco"))


@needs_clang
def test_with_llvm_a_stale_listing_is_passed_over(tmp_path):
    (tmp_path / "port.hsaco").write_bytes(OBJECT)
    (tmp_path / "port.lst").write_bytes((FOLDER / "faulty.lst").read_bytes())
    found = Disassembly(read_code_object(tmp_path / "port.hsaco")[1]).instructions
    assert all(found[at].encoding == each.encoding for at, each in Disassembly(LISTING).instructions.items())


@needs_clang
def test_what_llvm_cannot_decode_is_refused():
    launch = rrlab.Launch.from_arrays(None, "test", [], 1, 32)
    with pytest.raises(rrlab.Error, match="llvm-objdump could not decode it"):
        rrlab.replay(rrlab.open_port(launch, assembled(".long 0xFFFFFFFF\ns_endpgm", "gfx1100", 0)))
