import re
from pathlib import Path

import pytest

from rrlab import Error
from rrlab.capture.dispatch import (
    BoundBuffer,
    BoundSurface,
    BoundTexture,
    Dispatch,
    InOut,
    Lut,
    OutBuf,
    image_code,
    manifest_text,
    read_manifest,
)

TEXT = """\
param work/params.bin
grid 81 49
buf 0 arena.bin 256
tex 72 colour.bin 640 360 4 16 linear
surf 112 640 368 1 8 - "new surface.bin"
bufout 0 arena.out.bin
lut weights.bin
outbuf debug.bin 36
inout state.bin state.out.bin
bindings 0 3 4 1 2 5
"""
DISPATCH = Dispatch(
    Path("work/params.bin"),
    (81, 49),
    (BoundTexture(72, Path("colour.bin"), 640, 360, 4, 16, "linear"),),
    (BoundSurface(112, 640, 368, 1, 8, None, Path("new surface.bin")),),
    (BoundBuffer(0, Path("arena.bin"), 256, Path("arena.out.bin")),),
    (Lut(Path("weights.bin")), OutBuf(Path("debug.bin"), 36), InOut(Path("state.bin"), Path("state.out.bin"))),
    (0, 3, 4, 1, 2, 5),
)


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "manifest").write_bytes(text.encode(encoding))
        return read_manifest(tmp_path / "manifest")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\t\n\n# a comment\n"])
def test_every_line_is_read(read, encoding, line_end):
    assert read(TEXT.replace("\n", line_end), encoding) == DISPATCH


def test_every_line_is_written():
    assert manifest_text(DISPATCH).replace("\\", "/") == TEXT


@pytest.mark.parametrize("name", ["a b", 'say "b"', '"', "é\u00a0x", "#1", "a\\b"])
def test_any_name_survives_writing_and_reading(read, name):
    assert read(manifest_text(Dispatch(Path(name)))) == Dispatch(Path(name))


def test_bindings_number_images_by_offset_and_buffers_by_line(read):
    dispatch = read("lut l\nsurf 0 1 1 1 8 - s\ntex 16 b 1 1 1 8 x\ntex 8 a 1 1 1 8 x\noutbuf o 4\nparam p")
    (surface,), (b, a), (lut, outbuf) = dispatch.surfaces, dispatch.textures, dispatch.storage
    assert dispatch.bound() == {0: Path("p"), 1: a, 2: b, 3: surface, 4: lut, 5: outbuf}
    assert list(DISPATCH.bound()) == [0, 3, 4, 1, 2, 5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid 1 1", "has no `param` line"),
        ("param p\ninuot a b", ":2: unknown keyword 'inuot'. Did you mean inout"),
        ("param my file", ":1: expected `param FILE`. A path with spaces needs double quotes"),
        ("param p\ngrid 1 0x10", "Y must be a decimal number, not '0x10'"),
        ("param p\nbufout 8 o", "`bufout 8` but no `buf` line"),
        ("param p\nbuf 8 b 0\nbufout 8 o\nbufout 8 q", "two `bufout` lines"),
        ("param p\nlut l\nbindings 0", "needs 2 different numbers, but has 1"),
        ("param p\nlut l\nbindings 3 3", "needs 2 different numbers, but has 1"),
        ("param p\nbindings 4294967296", "goes up to 65535"),
    ],
)
def test_mistakes_are_named(read, text, message):
    with pytest.raises(Error, match=re.escape(message)):
        read(text).bound()


def test_a_missing_manifest_is_an_error(tmp_path):
    with pytest.raises(Error, match="Cannot read the manifest"):
        read_manifest(tmp_path / "none")


def test_a_format_without_a_code_is_not_taken_for_another():
    assert [image_code(format, 4) for format in (1, 200, 80, 16)] == [(4, 8), (4, 9), (4, 10), (4, 16)]
    with pytest.raises(Error, match="no code for CUDA array format 197"):
        image_code(197, 4)
