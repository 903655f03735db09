"""PTX inside NVIDIA's binaries: the fatbins that nvcc embeds in objects, libraries and DLLs, and cubins.

A fatbin is a 16-byte header and a run of entries, each a header and a payload of PTX or machine code. It is found by
its magic number, so the host file's own format does not matter. A cubin holds PTX if it was built with line numbers.
"""

import mmap
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeAlias

import lz4.block
import zstandard

from rrlab.model import limits

FileBytes: TypeAlias = bytes | mmap.mmap

_SIGNATURE = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # magic, version, header size
_CONTAINER = struct.Struct("<8xQ")
_ENTRY = struct.Struct("<H2xIQII4xI8xQ8xQ")
_OPTIONS = struct.Struct("<II")  # offset and size
_SHORTEST_HEADER = 48
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD = 0x2000, 0x8000
_ARCHITECTURE_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_SEARCH_STEP = 16 << 20

HEADER_SIZE = 64
_CUDA_MACHINE = (190).to_bytes(2, "little")
_HEADER = struct.Struct("<32xQQ6xHHHHH")
_SECTION = struct.Struct("<I20xQQ")  # name, offset, size
# Options of ptxas, as a user gives them or as it notes them. With ptxas 13.0, each gives the code of -fmad=false.
_NO_CONTRACTION = re.compile(
    rb"(?<![^\s\0])--?(?:fmad[ =]+false|(?:O|opt-level)[ =]*0|(?:Ofc|Ofast-compile)[ =]+max|g|device-debug)(?![^\s\0])"
)


class _Header(NamedTuple):
    kind: int
    header_size: int
    payload_size: int
    compressed_size: int
    options_place: int  # where in the header their offset and size are
    architecture: int
    flags: int
    text_size: int

    @property
    def is_compressed(self) -> bool:
        return self.header_size >= _ENTRY.size and bool(self.flags & (_LZ4 | _ZSTD))

    @property
    def size(self) -> int:
        return self.text_size if self.is_compressed else self.payload_size

    @property
    def suffix(self) -> str:
        return "".join(letter for flag, letter in _ARCHITECTURE_SUFFIXES.items() if self.flags & flag)


class _Damaged(Exception):
    """Says what is wrong with one entry."""


@dataclass
class FatbinContents:
    """What a file's containers hold. PTX entries are numbered from 1 in file order, damaged ones included."""

    ptx: dict[int, bytes] = field(default_factory=dict)
    cubin_architectures: set[str] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)


def read_fatbins(data: FileBytes, name: str) -> FatbinContents:
    contents = FatbinContents()
    entries = list(islice(_entries(data), limits.FATBIN_ENTRIES + 1))
    limits.check_source(name, len(entries), limits.FATBIN_ENTRIES, "fatbin entries")
    sizes = (header.size for _, header in entries if isinstance(header, _Header) and header.kind == _PTX)
    total = sum(size for size in sizes if size <= limits.MODULE_BYTES)  # larger ones are skipped, at no cost
    limits.check_source(name, total, limits.FOUND_BYTES, "bytes of PTX")
    number = 0
    for start, header in entries:
        if isinstance(header, str):
            contents.problems.append(header)
        elif header.kind == _CUBIN:
            contents.cubin_architectures.add(f"sm_{header.architecture}{header.suffix}")
        elif header.kind == _PTX:
            number += 1
            try:
                contents.ptx[number] = _payload(data, start, header).rstrip(b"\0")
            except _Damaged as damage:
                contents.problems.append(f"module #{number} at {start:#x} {damage}")
    return contents


class FatbinEntry(NamedTuple):
    is_ptx: bool  # or else a cubin
    architecture: int  # 90 for sm_90a,
    suffix: str  # and "a"
    options: bytes  # with which ptxas is to assemble this PTX
    read: Callable[[], bytes]  # gives nothing if the entry is damaged


def fatbin_entries(data: FileBytes) -> Iterator[FatbinEntry]:
    """The PTX and the cubins, in file order. Nothing is decompressed until it is read."""
    for start, header in islice(_entries(data), limits.FATBIN_ENTRIES):
        if isinstance(header, _Header) and header.kind in (_PTX, _CUBIN):
            options = _options(data[start : start + header.header_size], header.options_place)
            read = partial(_payload_or_nothing, data, start, header)
            yield FatbinEntry(header.kind == _PTX, header.architecture, header.suffix, options, read)


def ptx_in_cubins(data: FileBytes) -> list[bytes]:
    """That of the cubins in a file's fatbins, as far as the limit on PTX allows to search them."""
    found, room = [], limits.FOUND_BYTES
    for entry in fatbin_entries(data):
        if not entry.is_ptx and room > 0:
            room -= len(cubin := entry.read())
            found.append(embedded_ptx(cubin))
    return [ptx for ptx in found if ptx]


def _options(header: bytes, place: int) -> bytes:
    if not 0 < place <= len(header) - _OPTIONS.size:
        return b""
    offset, size = _OPTIONS.unpack_from(header, place)
    return header[offset : offset + size]


def _payload_or_nothing(data: FileBytes, entry: int, header: _Header) -> bytes:
    try:
        return _payload(data, entry, header)
    except _Damaged:
        return b""


def _entries(data: FileBytes) -> Iterator[tuple[int, _Header | str]]:
    """Where each entry starts, with its header or what is wrong there."""
    at = 0
    while (container := _next_container(data, at)) <= len(data) - _CONTAINER.size:
        at = container + _CONTAINER.size
        end = at + _CONTAINER.unpack_from(data, container)[0]
        if end > len(data):
            yield container, f"the container at {container:#x} runs past the end of the file"
            at = container + len(_SIGNATURE)
            continue
        while at < end:
            header = _Header(*_ENTRY.unpack(data[at : at + _ENTRY.size].ljust(_ENTRY.size, b"\0")))
            following = at + header.header_size + header.payload_size
            if header.header_size < _SHORTEST_HEADER or following > end:
                yield at, f"the entry at {at:#x} does not fit its container"
                break
            yield at, header
            at = following
        at = end


def _next_container(data: FileBytes, at: int) -> int:
    """Searches in steps, between which Ctrl-C is noticed."""
    for start in range(at, len(data), _SEARCH_STEP):
        if (found := data.find(_SIGNATURE, start, start + _SEARCH_STEP + len(_SIGNATURE))) >= 0:
            return found
    return len(data)


def _payload(data: FileBytes, entry: int, header: _Header) -> bytes:
    start = entry + header.header_size
    if (size := header.size) > limits.MODULE_BYTES:
        raise _Damaged(f"would take {size:,} bytes, and the limit is {limits.MODULE_BYTES:,}")
    if not header.is_compressed:
        return data[start : start + size]

    payload = data[start : start + min(header.compressed_size, header.payload_size)]  # padding upsets the decoders
    try:
        if header.flags & _LZ4:
            text: bytes = lz4.block.decompress(payload, uncompressed_size=size)
        else:  # as a stream, so that the frame's own claim of a size allocates nothing
            text = zstandard.ZstdDecompressor().stream_reader(payload).read(size + 1)
    except (lz4.block.LZ4BlockError, zstandard.ZstdError, ValueError) as error:
        raise _Damaged("does not decompress") from error
    if len(text) != size:
        raise _Damaged(f"does not decompress to the {size:,} bytes that it declares")
    return text


class _ElfHeader(NamedTuple):
    segments_start: int
    sections_start: int
    segment_size: int
    segments: int
    section_size: int
    sections: int
    names_section: int


def is_cubin(data: FileBytes) -> bool:
    return data[:4] == b"\x7fELF" and data[18:20] == _CUDA_MACHINE


def cubin_size(header: bytes) -> int:
    """A cubin ends with its two tables."""
    each = _ElfHeader(*_HEADER.unpack_from(header))
    return max(
        each.segments_start + each.segments * each.segment_size, each.sections_start + each.sections * each.section_size
    )


def embedded_ptx(data: FileBytes) -> bytes:
    """The text, with its line numbers but no comments and no `.loc`; empty if the cubin lacks it."""
    return _section(data, b".nv_debug_ptx_txt").replace(b"\0", b"\n")


def assembler_options(cubin: FileBytes) -> bytes:
    """Those that ptxas was given, amid its version. That of CUDA 13.0 notes them; 12.8 does not for sm_90."""
    return _section(cubin, b".note.nv.tkinfo")


def may_contract(options: bytes) -> bool:
    """Whether ptxas is free to contract mul and add."""
    return not _NO_CONTRACTION.search(options)


def has_kernel(cubin: bytes, kernel: str) -> bool:
    return f".text.{kernel}\0".encode() in cubin


def _section(data: FileBytes, name: bytes) -> bytes:
    try:
        header = _ElfHeader(*_HEADER.unpack_from(data))
        starts = (header.sections_start + number * header.section_size for number in range(header.sections))
        sections = [_SECTION.unpack_from(data, start) for start in starts]
        names = sections[header.names_section][1]
    except (struct.error, IndexError, OverflowError):
        return b""
    for at, offset, size in sections:
        if size <= limits.MODULE_BYTES and data[names + at : names + at + len(name) + 1] == name + b"\0":
            return data[offset : offset + size]
    return b""
