"""Reads the fatbin containers that nvcc embeds in objects, shared libraries and DLLs.

A container is a 16-byte header and a run of entries, each a header and a payload of PTX or machine code. Containers are
found by their magic number, so the host file's own format does not matter.
"""

import mmap
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, TypeAlias

import lz4.block
import zstandard

from rrlab.languages.ptx import limits

FileBytes: TypeAlias = bytes | mmap.mmap

_SIGNATURE = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # magic, version, header size
_CONTAINER = struct.Struct("<8xQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_SHORTEST_HEADER = 48
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD = 0x2000, 0x8000
_ARCHITECTURE_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_SEARCH_STEP = 16 << 20


class _Header(NamedTuple):
    kind: int
    header_size: int
    payload_size: int
    compressed_size: int
    architecture: int
    flags: int
    text_size: int

    @property
    def is_compressed(self) -> bool:
        return self.header_size >= _ENTRY.size and bool(self.flags & (_LZ4 | _ZSTD))

    @property
    def size(self) -> int:
        return self.text_size if self.is_compressed else self.payload_size


class _Damaged(Exception):
    """Says what is wrong with one entry."""


@dataclass
class Contents:
    """What a file's containers hold. PTX entries are numbered from 1 in file order, damaged ones included."""

    ptx: dict[int, bytes] = field(default_factory=dict)
    cubin_architectures: set[str] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)


def read_fatbins(data: FileBytes, name: str) -> Contents:
    contents = Contents()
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
            suffix = "".join(letter for flag, letter in _ARCHITECTURE_SUFFIXES.items() if header.flags & flag)
            contents.cubin_architectures.add(f"sm_{header.architecture}{suffix}")
        elif header.kind == _PTX:
            number += 1
            try:
                contents.ptx[number] = _text(data, start + header.header_size, header).rstrip(b"\0")
            except _Damaged as damage:
                contents.problems.append(f"module #{number} at {start:#x} {damage}")
    return contents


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


def _text(data: FileBytes, start: int, header: _Header) -> bytes:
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
