"""Code objects inside what hipcc makes: offload bundles, plain and compressed, and a host's ELF file."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import rrlab
from rrlab.languages.rdna import limits
from rrlab.languages.rdna.bundles import chosen_object
from tests.support.code_objects import bundled, compressed
from tests.support.rdna import CLANG, compiled, needs_clang

FOLDER = Path(__file__).parents[2] / "data/bundles"
SOURCE = (FOLDER / "generation.hip").read_text(encoding="utf-8")
EXAMPLE = (rrlab.example_port("k_enc2") / "correct.hsaco").read_bytes()
BUNDLE = bundled({"gfx1201": EXAMPLE})


def generation_in(file, kernel="test", **options):
    launch = rrlab.Launch.from_arrays(None, kernel, [np.zeros(1, np.int32)], 1, 32)
    return rrlab.replay(rrlab.open_port(launch, file, **options)).view("arg0").item()


@needs_clang
@pytest.mark.parametrize("name", ["plain", "compressed-19", "compressed-22"])
def test_the_target_chooses_among_clangs_own_bundles(name):
    file = FOLDER / f"{name}.hsaco"
    assert [generation_in(file, target=each) for each in ("gfx1100", "gfx1201")] == [11, 12]
    with pytest.raises(rrlab.Error, match=r"has code for gfx1100, gfx1201\. Choose one"):
        generation_in(file)
    with pytest.raises(rrlab.Error, match="has no code for gfx1101, only for gfx1100, gfx1201"):
        generation_in(file, target="gfx1101")


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("method", ["zlib", "zstd"])
def test_every_kind_of_compression(method, version):
    assert chosen_object("port.hsaco", compressed(BUNDLE, method, version), None, None).data == EXAMPLE


def test_a_targets_features_and_other_chips_do_not_matter():
    bundle = bundled({"gfx90a:xnack-": b"not read", "gfx1201": EXAMPLE})
    assert chosen_object("port.hsaco", bundle, "gfx1201", None).data == EXAMPLE
    with pytest.raises(rrlab.Error, match="has code for gfx1201, gfx90a"):
        chosen_object("port.hsaco", bundle, None, None)


@needs_clang
def test_generic_code_serves_a_chip_that_has_none_of_its_own():
    generic = compiled(SOURCE, "gfx12-generic", "-mcode-object-version=6").read_bytes()
    bundle = bundled({"gfx12-generic": generic, "gfx1201": EXAMPLE})
    assert chosen_object("port.hsaco", bundle, "gfx1200", None).data == generic
    assert chosen_object("port.hsaco", bundle, "gfx1201", None).data == EXAMPLE


@needs_clang
def test_a_library_has_a_bundle_for_each_source_and_the_kernel_chooses(tmp_path):
    (tmp_path / "first").write_bytes(compressed(BUNDLE, "zstd", 2))
    (tmp_path / "second").write_bytes((FOLDER / "plain.hsaco").read_bytes())
    (tmp_path / "host.s").write_text('.section .hip_fatbin,"a"\n.incbin "first"\n.p2align 12\n.incbin "second"\n')
    subprocess.run([CLANG, "--target=x86_64-linux-gnu", "-c", "host.s", "-o", "host.o"], cwd=tmp_path, check=True)
    assert generation_in(tmp_path / "host.o", target="gfx1201") == 12
    with pytest.raises(rrlab.Error, match="has 2 code objects for gfx1201, and none has the kernel other"):
        generation_in(tmp_path / "host.o", "other", target="gfx1201")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"int main() {}", "is neither a code object nor an offload bundle"),
        (bundled({}), "holds no code for a GPU"),
        (bundled({"gfx1201": b"BC\xc0\xde"}), "holds LLVM bitcode"),
        (BUNDLE[:28], "is damaged: its offload bundle cannot be read"),
        (BUNDLE[:-1], "an entry of its bundle lies outside the file"),
        (compressed(BUNDLE, "zstd", 2)[:-1], "it is cut short"),
        (compressed(BUNDLE, "zlib", 1)[:-100], "does not decompress to the size that it states"),
        (compressed(b"something else", "zlib", 2), "what it decompresses to is no offload bundle"),
        (b"CCOB\4\0\1\0" + bytes(32), "a compressed bundle of version 4"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_damage_is_named(data, message):
    with pytest.raises(rrlab.Error, match=f"^port.hsaco .*{message}"):
        chosen_object("port.hsaco", data, None, None)


def test_the_size_is_checked_before_anything_is_decompressed(monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 1000)
    with pytest.raises(rrlab.Error, match="bytes when it is decompressed, and the limit is 1,000"):
        chosen_object("port.hsaco", compressed(BUNDLE, "zlib", 1)[:30], None, None)
