"""Take a code object out of what hipcc makes: an offload bundle, or a host's ELF file that holds some."""

import re
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import zstandard

from rrlab.display import list_text
from rrlab.languages.rdna import limits
from rrlab.languages.rdna.code_object import (
    ELF_MAGIC,
    TARGETS,
    CodeObject,
    CodeObjectError,
    Damage,
    check_limit,
    is_for_amd_gpu,
    open_elf,
    reading,
    target_in,
)

_PLAIN, _COMPRESSED = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
_START = re.compile(_PLAIN + b"|" + _COMPRESSED + b".\0.\0", re.DOTALL)
_BITCODE = b"BC\xc0\xde"
_ENTRY = struct.Struct("<3Q")  # its offset, its size, and the length of its name
_LONGEST_NAME = 256
# By version: the method, from version 2 on the size of the whole, and the size when it is decompressed.
_HEADERS = {1: struct.Struct("<6xHI8x"), 2: struct.Struct("<6xH2I8x"), 3: struct.Struct("<6xH2Q8x")}
_ZLIB, _ZSTD = 0, 1
_CHUNK = 1 << 20


class _Entry(NamedTuple):
    target: str
    data: memoryview


def is_code_object(start: bytes) -> bool:
    """Whether a file that starts with those 24 bytes is one, or may hold one."""
    return start.startswith((ELF_MAGIC, _PLAIN, _COMPRESSED))


def chosen_object(name: str, data: bytes, target: str | None, kernel: str | None) -> CodeObject:
    """A library has an object for each target and source file. `kernel` chooses among those of one target."""
    if is_for_amd_gpu(data):
        module = CodeObject(name, data)
        _chosen_target(name, [module.target], target)
        return module
    with reading(name, "offload bundle"):
        entries = list(_entries(name, _bundles_in(name, data)))
    target = _chosen_target(name, sorted({each.target for each in entries}), target)
    found = [each.data for each in entries if each.target == target]
    check_limit(name, sum(map(len, found)), f"bytes for {target}", limits.FILE_BYTES)
    if len(found) == 1:
        return _linked(name, found[0])
    for each in found:
        if (
            kernel
            and kernel.encode(errors="replace") in bytes(each)
            and kernel in (module := _linked(name, each)).kernels
        ):
            return module
    problem = f"none has the kernel {kernel}" if kernel else "no kernel was named to choose one by"
    raise CodeObjectError(f"{name} has {len(found)} code objects for {target}, and {problem}.")


def _linked(name: str, data: memoryview) -> CodeObject:
    if data[:4] == _BITCODE:
        raise CodeObjectError(f"{name} holds LLVM bitcode, and no machine code. Link it, or build without -fgpu-rdc.")
    return CodeObject(name, bytes(data))


def _chosen_target(name: str, present: list[str], wanted: str | None) -> str:
    """As in HIP's runtime, generic code serves a chip that has none of its own."""
    if not present:
        raise CodeObjectError(f"{name} holds no code for a GPU.")
    if wanted is None and len(present) == 1:
        return present[0]
    listed = list_text(present, most=20)
    if wanted is None:
        raise CodeObjectError(f"{name} has code for {listed}. Choose one with target= (--port-target).")
    for each in (wanted, f"{wanted[:5]}-generic" if wanted in TARGETS else None):
        if each in present:
            return each
    raise CodeObjectError(f"{name} has no code for {wanted}, only for {listed}.")


def _bundles_in(name: str, data: bytes) -> memoryview:
    if not is_code_object(data):
        kind = "is empty" if not data else "is neither a code object nor an offload bundle"
        raise CodeObjectError(f"{name} {kind}. hipcc --genco makes one.")
    if not data.startswith(ELF_MAGIC):
        return memoryview(data)
    if (section := open_elf(name, data).get_section_by_name(".hip_fatbin")) is None:
        raise CodeObjectError(f"{name} is not for an AMD GPU, and has no section .hip_fatbin with code for one.")
    return memoryview(data)[section["sh_offset"] :][: section["sh_size"]]


def _entries(name: str, data: memoryview) -> Iterator[_Entry]:
    """Of all the bundles, which follow one another with padding between them."""
    at = count = decompressed = 0
    while found := _START.search(data, at):
        bundle, length = data[found.start() :], None
        if found[0] != _PLAIN:
            bundle, length = _decompressed(name, bundle, decompressed)
            decompressed += len(bundle)
        if bundle[: len(_PLAIN)] != _PLAIN:
            raise Damage("what it decompresses to is no offload bundle")
        (listed,) = struct.unpack_from("<Q", bundle, len(_PLAIN))
        check_limit(name, count := count + max(listed, 1), "entries in bundles", limits.HEADERS)
        place = end = len(_PLAIN) + 8
        for _ in range(listed):
            offset, size, name_length = _ENTRY.unpack_from(bundle, place)
            place += _ENTRY.size + name_length
            if (end := max(end, place, offset + size)) > len(bundle) or name_length > _LONGEST_NAME:
                raise Damage("an entry of its bundle lies outside the file, which may be cut short")
            triple = bytes(bundle[place - name_length : place]).decode(errors="replace")
            if size and not triple.startswith("host-"):
                yield _Entry(target_in(triple), bundle[offset : offset + size])
        at = found.start() + (length or end)


def _decompressed(name: str, data: memoryview, before: int) -> tuple[memoryview, int]:
    """The bundle, and how many bytes are known to belong to its compressed form."""
    if (header := _HEADERS.get(data[4])) is None:
        raise CodeObjectError(f"{name} is a compressed bundle of version {data[4]}, and rrlab reads 1 to 3.")
    method, *whole, size = header.unpack_from(data)
    check_limit(name, before + size, "bytes when it is decompressed", limits.FILE_BYTES)
    if whole and not header.size < whole[0] <= len(data):
        raise Damage("it is cut short")
    packed = data[header.size : whole[0] if whole else None]
    if method == _ZLIB:
        plain = zlib.decompressobj().decompress(packed, size + 1)
    elif method == _ZSTD:
        stream, grown = zstandard.ZstdDecompressor().stream_reader(packed), bytearray()
        while len(grown) < size and (chunk := stream.read(min(_CHUNK, size - len(grown)))):
            grown += chunk
        plain = bytes(grown)
    else:
        raise CodeObjectError(f"{name} is compressed by method {method}, and rrlab reads zlib and zstd.")
    if len(plain) != size:
        raise Damage("it does not decompress to the size that it states")
    return memoryview(plain), whole[0] if whole else header.size
