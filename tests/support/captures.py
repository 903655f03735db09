"""Generated captures, written as each recorder writes them. Nothing here uses rrlab."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

# Bytes or an array; or pieces of those by offset, in a sparse file.
Data = bytes | np.ndarray | Mapping[int, bytes | np.ndarray]


@dataclass(eq=False)
class Buffer:
    base: int
    size: int
    before: Data = b""  # what is not given is zeros
    after: Data | None = None  # None: as before


@dataclass(eq=False)
class Array:
    """A CUDA array. `format` describes the bytes, and `original` is what the image hook says was asked for."""

    width: int
    height: int
    channels: int
    format: int
    before: Data
    after: Data | None = None
    original: int = 0
    address: int = 0x55D0C0


@dataclass
class Pointer:
    buffer: Buffer
    delta: int = 0


@dataclass
class Texture:
    handle: int
    array: Array


@dataclass
class Surface:
    handle: int
    array: Array


@dataclass
class Call:
    """One launch. `args` has pointers, handles and plain bytes by offset."""

    kernel: str
    args: Mapping[int, Pointer | Texture | Surface | bytes]
    grid: tuple[int, int, int] = (1, 1, 1)
    block: tuple[int, int, int] = (32, 1, 1)
    shared: int = 0
    number: int | None = None  # None: the next, as the recorder counts
    log_before: Sequence[str] = field(default_factory=list)

    def packed(self) -> bytes:
        block = bytearray()
        for offset, arg in sorted(self.args.items()):
            if not isinstance(arg, bytes):
                arg = struct.pack("<Q", arg.buffer.base + arg.delta if isinstance(arg, Pointer) else arg.handle)
            block += bytes(offset - len(block)) + arg
        return bytes(block)


def write_bridge(
    root: Path, calls: Sequence[Call], *, dump: bool = True, statistics: bool = True, name_limit: int | None = None
) -> Path:
    """Write replay/, dump/ and run/run.log. `name_limit` cuts the dump's names, as a long path does.

    The log's hash of a file above 64 KiB is written as 0, since computing it here would be slow.
    """
    log = []
    for position, call in enumerate(calls, 1):
        number = call.number or position
        folder = root / "replay" / f"replay-{number:06}-{call.kernel}"
        lines, _ = _write_buffers(folder, call, call.args)
        lines += [f"{_kind(arg)} {offset}" for offset, arg in _handles(call).items()]
        _write_manifest(folder, call, lines)
        log += [
            *call.log_before,
            f"replay capture launch[{number}] {call.kernel} -> {folder.name}",
            f"cuLaunchKernel[{number}] {call.kernel}",
            f"launch[{number}] {call.kernel} synchronize result=0",
        ]
        for offset, kind, shape, code, data, size in _dump_files(call) if dump else ():
            name = f"launch-{number:03}-{call.kernel}-arg{offset:03}-{kind}-{shape}-fmt{code}.bin"
            write_sparse(path := root / "dump" / name[:name_limit], data, size)
            if statistics:
                checksum = fnv1a(path.read_bytes()) if size <= 1 << 16 else 0
                log.append(
                    f"launch[{number}] {call.kernel} arg[{offset}] {kind} {shape} fmt={code} bytes={size} "
                    f"nonzero_bytes=1 hash={checksum:016x} f32{{nan_inf=0 min=0 max=0}}"
                )
    (root / "run").mkdir(exist_ok=True)
    (root / "run" / "run.log").write_bytes("".join(f"[d4r nvcuda] {line}\n" for line in log).encode())
    return root


def write_hook(root: Path, calls: Sequence[Call], *, images: bool = False) -> Path:
    """Write launch folders with gpu-output/ straight into `root`: as the hook, or with `images` as the image hook."""
    counts: dict[str, int] = {}
    for call in calls:
        counts[call.kernel] = counts.get(call.kernel, 0) + 1
        folder = root / f"replay-{call.number or counts[call.kernel]:06}-{call.kernel}"
        objects = {
            offset: Pointer(Buffer(arg.handle, 272 if isinstance(arg, Texture) else 96))
            for offset, arg in _handles(call).items()
        }
        lines, buffers = _write_buffers(folder, call, {**call.args, **objects})
        for key, buffer in enumerate(buffers):
            write_sparse(folder / "gpu-output" / f"alloc-{key}.bin", _after(buffer), buffer.size)
        _write_manifest(folder, call, lines + (_write_images(folder, call) if images else []))
    return root


def write_sparse(path: Path, data: Data, size: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for offset, piece in data.items() if isinstance(data, Mapping) else [(0, data)]:
            file.seek(offset)
            file.write(_as_bytes(piece))
        file.truncate(size)


def fnv1a(data: bytes) -> int:
    state = 1469598103934665603
    for byte in data:
        state = (state ^ byte) * 1099511628211 % 2**64
    return state


def texture_created(
    handle: int, *, array: int = 0x55D0C0, kind: int = 0, filtering: int = 0, address: str = "1,1", result: int = 0
) -> str:
    """The log line of cuTexObjectCreate, with normalised coordinates."""
    return (
        f"cuTexObjectCreate resource=0x21f300 type={kind} array={array:#x} texture=0x21f3a0 addr={address} "
        f"filter={filtering} flags=0x2 aniso=0 mipfilter={1 - filtering} view=(nil) result={result} object={handle:#x}"
    )


def _as_bytes(data: bytes | np.ndarray) -> bytes:
    return data if isinstance(data, bytes) else data.tobytes()


def _after(memory: Buffer | Array) -> Data:
    return memory.before if memory.after is None else memory.after


def _kind(arg: Texture | Surface) -> str:
    return "texture" if isinstance(arg, Texture) else "surface"


def _handles(call: Call) -> dict[int, Texture | Surface]:
    return {offset: arg for offset, arg in sorted(call.args.items()) if isinstance(arg, Texture | Surface)}


def _write_manifest(folder: Path, call: Call, lines: list[str]) -> None:
    geometry = " ".join(map(str, (*call.grid, *call.block, call.shared)))
    header = [f"kernel {call.kernel}", f"launch {geometry}", f"args {len(call.packed())}"]
    (folder / "manifest.txt").write_bytes("".join(f"{line}\n" for line in header + lines).encode())


def _write_buffers(folder: Path, call: Call, args: Mapping[int, object]) -> tuple[list[str], list[Buffer]]:
    folder.mkdir(parents=True)
    (folder / "args.bin").write_bytes(call.packed())
    lines, buffers, ids = [], [], {}
    for offset, arg in sorted(args.items()):
        if isinstance(arg, Pointer):
            if arg.buffer.base not in ids:
                key = ids[arg.buffer.base] = len(buffers)
                buffers.append(arg.buffer)
                lines.append(f"alloc {key} {arg.buffer.base:#x} {arg.buffer.size}")
                write_sparse(folder / f"alloc-{key}.bin", arg.buffer.before, arg.buffer.size)
            lines.append(f"pointer {offset} {ids[arg.buffer.base]} {arg.delta}")
    return lines, buffers


def _write_images(folder: Path, call: Call) -> list[str]:
    lines, arrays = [], []
    for offset, arg in _handles(call).items():
        array, kind = arg.array, "tex" if isinstance(arg, Texture) else "surf"
        if array not in arrays:
            key, size = len(arrays), len(_as_bytes(array.before))
            arrays.append(array)
            lines.append(
                f"image {key} {kind} {arg.handle:#x} {array.address:#x} 0x0 {array.width} {array.height} 1 "
                f"{array.format:#04x} {array.channels} {array.original} {size // array.height} {size} 0"
            )
            write_sparse(folder / f"image-{key}.bin", array.before, size)
            write_sparse(folder / "gpu-output" / f"image-{key}.bin", _after(array), size)
        lines.append(f"image-bind {arrays.index(array)} {offset} {kind}")
    return lines


def _dump_files(call: Call) -> list[tuple[int, str, str, int, Data, int]]:
    """Offset, kind, shape text, format, data and size of each file, in the order of writing."""
    files, dumped = [], set()
    for offset, arg in sorted(call.args.items()):
        if isinstance(arg, Pointer) and arg.buffer.base not in dumped:
            dumped.add(arg.buffer.base)
            shape = f"base{arg.buffer.base:#x}+{arg.delta:#x}"
            files.append((offset, "buffer", shape, -1, _after(arg.buffer), arg.buffer.size))
        elif isinstance(arg, Texture | Surface):
            array, data = arg.array, _as_bytes(_after(arg.array))
            shape = f"{array.width}x{array.height}x{array.channels}"
            files.append((offset, _kind(arg), shape, array.format, data, len(data)))
    return files
