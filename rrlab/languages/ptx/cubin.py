"""Reads what a cubin says of its PTX. ptxas keeps the text in one that it builds with line information."""

import re
import struct
from typing import NamedTuple

from rrlab.languages.ptx import limits
from rrlab.languages.ptx.fatbin import FileBytes

HEADER_SIZE = 64
_CUDA_MACHINE = (190).to_bytes(2, "little")
_HEADER = struct.Struct("<32xQQ6xHHHHH")
_SECTION = struct.Struct("<I20xQQ")  # name, offset, size
_NO_CONTRACTION = re.compile(rb"-fmad false|-O 0")


class _Header(NamedTuple):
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
    each = _Header(*_HEADER.unpack_from(header))
    return max(
        each.segments_start + each.segments * each.segment_size, each.sections_start + each.sections * each.section_size
    )


def embedded_ptx(data: FileBytes) -> bytes:
    """The text, with its line numbers but no comments and no `.loc`; empty if the cubin lacks it."""
    return _section(data, b".nv_debug_ptx_txt").replace(b"\0", b"\n")


def was_contracted(data: FileBytes) -> bool:
    """Whether ptxas was free to contract mul and add. It notes its options in the cubin since CUDA 12.8."""
    return not _NO_CONTRACTION.search(_section(data, b".note.nv.tkinfo"))


def _section(data: FileBytes, name: bytes) -> bytes:
    try:
        header = _Header(*_HEADER.unpack_from(data))
        starts = (header.sections_start + number * header.section_size for number in range(header.sections))
        sections = [_SECTION.unpack_from(data, start) for start in starts]
        names = sections[header.names_section][1]
    except (struct.error, IndexError, OverflowError):
        return b""
    for at, offset, size in sections:
        if size <= limits.MODULE_BYTES and data[names + at : names + at + len(name) + 1] == name + b"\0":
            return data[offset : offset + size]
    return b""
