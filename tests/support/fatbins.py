"""Builds fatbin containers as nvcc does, and files that hold them as a DLL does."""

import struct
from collections.abc import Iterable, Mapping
from itertools import cycle

import lz4.block
import zstandard

MAGIC = bytes.fromhex("50ed55ba")
PTX, CUBIN = 1, 2
CODECS = ("plain", "lz4", "zstd")


def entry(
    text: str | bytes,
    codec: str = "lz4",
    *,
    kind: int = PTX,
    architecture: int = 89,
    suffix: str = "",
    options: bytes = b"",
    header_size: int = 80,
) -> bytes:
    payload = plain = text.encode() + b"\0" if isinstance(text, str) else text
    flags = 0x11 | {"": 0, "a": 0x100000, "f": 0x200000}[suffix]
    header_size += len(options)
    if codec == "lz4":
        payload, flags = lz4.block.compress(plain, store_size=False), flags | 0x2000
    elif codec == "zstd":
        payload, flags = zstandard.compress(plain), flags | 0x8000
    padded = payload + bytes(-len(payload) % 8)

    header = bytearray(max(header_size, 64))
    struct.pack_into("<HHIQ", header, 0, kind, 0x0101, header_size, len(padded))
    struct.pack_into("<I", header, 28, architecture)
    struct.pack_into("<Q", header, 40, flags)
    if options:
        struct.pack_into("<I", header, 20, 64)
        struct.pack_into(f"<II{len(options)}s", header, 64, 72, len(options), options)
    if codec != "plain":
        struct.pack_into("<I", header, 16, len(payload))
        struct.pack_into("<Q", header, 56, len(plain))
    return bytes(header[:header_size]) + padded


def container(*entries: bytes) -> bytes:
    body = b"".join(entries)
    return MAGIC + struct.pack("<HHQ", 1, 16, len(body)) + body


def library(texts: Iterable[str]) -> bytes:
    """One container for each text, with the codecs in turn, amid filler that holds stray magic numbers."""
    filler = b"\xcc" * 37 + MAGIC + b"\0" * 23
    containers = (container(entry(text, codec)) for text, codec in zip(texts, cycle(CODECS)))
    return b"MZ" + filler + filler.join(containers) + filler + MAGIC + b"\1\0"


def empty_module(*kernels: str, architecture: int = 89) -> str:
    """PTX whose kernels do nothing."""
    bodies = "".join(f".visible .entry {kernel}()\n{{\nret;\n}}\n" for kernel in kernels)
    return f".version 8.7\n.target sm_{architecture}\n.address_size 64\n{bodies}"


def cubin(sections: Mapping[bytes, bytes]) -> bytes:
    """An ELF file for CUDA with only these sections, and the one that holds their names."""
    names = b"\0".join([b"", *sections, b""])
    body, table = names, struct.pack("<24xQQ24x", 64, len(names))
    for name, contents in sections.items():
        table += struct.pack("<I20xQQ24x", names.index(name), 64 + len(body), len(contents))
        body += contents
    header = struct.pack("<18sH20xQ10xHHH", b"\x7fELF", 190, 64 + len(body), 64, len(sections) + 1, 0)
    return header + body + table
