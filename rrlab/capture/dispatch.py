"""One compute dispatch as plain data, and the manifest in which d4r's `kvk` reads it.

docs/dlss/vulkan.md has the format.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from rrlab.errors import Error, suggestion
from rrlab.model.images import Texels
from rrlab.text import decode_text

# By a manifest's BITS, the CUDA array formats with 1, 2 and 4 channels.
_CUDA_FORMATS = {8: (192, 193, 194), 9: (198, 199, 200), 10: (80, 80, 80), 16: (16, 16, 16), 32: (32, 32, 32)}
# Plain bytes, formats 1 and 8, are bound as normalised ones.
_BITS_OF_CUDA_FORMAT = {1: 8, 8: 9} | {code: bits for bits, codes in _CUDA_FORMATS.items() for code in codes}
_COMPONENT_BYTES = {8: 1, 9: 1, 10: 1, 16: 2, 32: 4}
_HIGHEST_BINDING = 65535  # drivers keep a table of every number up to the highest
_SYNTAX = {
    "param": "FILE",
    "grid": "X Y",
    "tex": "OFF FILE W H CHANNELS BITS FILTER",
    "surf": "OFF W H CHANNELS BITS INIT OUT",
    "buf": "OFF FILE DELTA",
    "bufout": "OFF FILE",
    "lut": "FILE",
    "outbuf": "FILE BYTES",
    "inout": "FILE OUT",
    "bindings": "N...",
}


def texel_bytes(channels: int, bits: int) -> int:
    if bits not in _COMPONENT_BYTES or channels not in ((4,) if bits == 10 else (1, 2, 4)):
        raise Error(f"A manifest has no image format with {channels} channels and BITS {bits}.")
    return channels * _COMPONENT_BYTES[bits]


def image_code(format: int, channels: int) -> tuple[int, int]:
    """The manifest's (CHANNELS, BITS) for a CUDA array format."""
    if format not in _BITS_OF_CUDA_FORMAT:
        known = ", ".join(map(str, sorted(_BITS_OF_CUDA_FORMAT)))
        raise Error(f"A manifest has no code for CUDA array format {format}, only for {known}.")
    bits = _BITS_OF_CUDA_FORMAT[format]
    channels = 4 if bits == 10 else channels
    texel_bytes(channels, bits)
    return channels, bits


@dataclass(frozen=True)
class BoundTexture:
    """A `tex` line. `filter` is "linear"; any other word means nearest."""

    offset: int
    file: Path
    width: int
    height: int
    channels: int
    bits: int
    filter: str = "nearest"


@dataclass(frozen=True)
class BoundSurface:
    """A `surf` line. Without `init` it starts as zeros."""

    offset: int
    width: int
    height: int
    channels: int
    bits: int
    init: Path | None
    out: Path


@dataclass(frozen=True)
class BoundBuffer:
    """A `buf` line, and the file of its `bufout` line. Its address plus `delta` goes into the parameter block."""

    offset: int
    file: Path
    delta: int = 0
    out: Path | None = None


@dataclass(frozen=True)
class Lut:
    """A `lut` line: a storage buffer that is not saved."""

    file: Path


@dataclass(frozen=True)
class OutBuf:
    """An `outbuf` line: a storage buffer of `size` zero bytes, saved to `out`."""

    out: Path
    size: int


@dataclass(frozen=True)
class InOut:
    """An `inout` line: a storage buffer filled from `file` and saved to `out`."""

    file: Path
    out: Path


Storage = Lut | OutBuf | InOut


def image_bytes(image: BoundTexture | BoundSurface) -> int:
    return image.width * image.height * texel_bytes(image.channels, image.bits)


def texels_of(image: BoundTexture | BoundSurface) -> Texels:
    texel_bytes(image.channels, image.bits)  # refuses what is no format
    return Texels.from_codes(image.width, image.height, image.channels, _CUDA_FORMATS[image.bits][image.channels // 2])


@dataclass(frozen=True)
class Dispatch:
    """A whole manifest. `bindings` numbers the parameters, textures and surfaces by offset, then `storage`."""

    param: Path
    grid: tuple[int, int] = (1, 1)
    textures: tuple[BoundTexture, ...] = ()
    surfaces: tuple[BoundSurface, ...] = ()
    buffers: tuple[BoundBuffer, ...] = ()
    storage: tuple[Storage, ...] = ()
    bindings: tuple[int, ...] | None = None

    def bound(self) -> dict[int, Path | BoundTexture | BoundSurface | Storage]:
        """What is at each binding number. The path is the parameter block."""
        resources: list[Path | BoundTexture | BoundSurface | Storage] = [self.param]
        resources += sorted(self.textures, key=lambda texture: texture.offset)
        resources += sorted(self.surfaces, key=lambda surface: surface.offset)
        resources += self.storage
        numbers = range(len(resources)) if self.bindings is None else self.bindings[: len(resources)]
        if len(set(numbers)) < len(resources):
            raise Error(f"`bindings` needs {len(resources)} different numbers, but has {len(set(numbers))}.")
        if max(numbers) > _HIGHEST_BINDING:
            raise Error(f"`bindings` goes up to {_HIGHEST_BINDING}, not {max(numbers)}.")
        return dict(zip(numbers, resources, strict=True))

    def inputs(self) -> list[Path]:
        filled: list[BoundTexture | BoundBuffer | Lut | InOut] = [*self.textures, *self.buffers]
        filled += [item for item in self.storage if not isinstance(item, OutBuf)]
        return [self.param, *(item.file for item in filled), *(item.init for item in self.surfaces if item.init)]

    def output_files(self) -> list[Path]:
        saved: list[BoundSurface | BoundBuffer | OutBuf | InOut] = [*self.surfaces, *self.buffers]
        saved += [item for item in self.storage if not isinstance(item, Lut)]
        return [item.out for item in saved if item.out]

    def outputs(self) -> list[tuple[Path, int]]:
        """Each file that the dispatch writes, with its size in bytes."""
        sizes = [image_bytes(surface) for surface in self.surfaces]
        sizes += [buffer.file.stat().st_size for buffer in self.buffers if buffer.out]
        saved = [item for item in self.storage if not isinstance(item, Lut)]
        sizes += [item.size if isinstance(item, OutBuf) else item.file.stat().st_size for item in saved]
        return list(zip(self.output_files(), sizes, strict=True))

    def with_paths(self, source: Callable[[Path], Path], target: Callable[[Path], Path]) -> "Dispatch":
        """The same dispatch with `source` applied to every input path and `target` to every output path."""

        def moved(item: Storage) -> Storage:
            if isinstance(item, Lut):
                return Lut(source(item.file))
            if isinstance(item, OutBuf):
                return OutBuf(target(item.out), item.size)
            return InOut(source(item.file), target(item.out))

        return replace(
            self,
            param=source(self.param),
            textures=tuple(replace(t, file=source(t.file)) for t in self.textures),
            surfaces=tuple(replace(s, init=s.init and source(s.init), out=target(s.out)) for s in self.surfaces),
            buffers=tuple(replace(b, file=source(b.file), out=b.out and target(b.out)) for b in self.buffers),
            storage=tuple(map(moved, self.storage)),
        )


def manifest_text(dispatch: Dispatch) -> str:
    """The manifest's lines. A path with white space is put in double quotes, which only rrlab's runner reads."""
    lines: list[tuple[object, ...]] = [("param", dispatch.param), ("grid", *dispatch.grid)]
    placed: list[BoundBuffer | BoundTexture | BoundSurface] = [
        *dispatch.buffers,
        *dispatch.textures,
        *dispatch.surfaces,
    ]
    for item in sorted(placed, key=lambda item: item.offset):
        if isinstance(item, BoundBuffer):
            lines.append(("buf", item.offset, item.file, item.delta))
        elif isinstance(item, BoundTexture):
            lines.append(
                ("tex", item.offset, item.file, item.width, item.height, item.channels, item.bits, item.filter)
            )
        else:
            shape = item.width, item.height, item.channels, item.bits
            lines.append(("surf", item.offset, *shape, item.init or "-", item.out))
    lines += [("bufout", buffer.offset, buffer.out) for buffer in dispatch.buffers if buffer.out]
    for store in dispatch.storage:
        if isinstance(store, Lut):
            lines.append(("lut", store.file))
        elif isinstance(store, OutBuf):
            lines.append(("outbuf", store.out, store.size))
        else:
            lines.append(("inout", store.file, store.out))
    if dispatch.bindings is not None:
        lines.append(("bindings", *dispatch.bindings))
    return "".join(" ".join(_quoted(str(word)) for word in line) + "\n" for line in lines)


def _quoted(word: str) -> str:
    if "\n" in word or "\r" in word:
        raise Error(f"A manifest cannot name {word!r}, which holds a line break.")
    return '"' + word.replace('"', '""') + '"' if re.search(r'\s|^"', word) else word


def _words(line: str) -> list[str]:
    return [bare or quoted.replace('""', '"') for quoted, bare in re.findall(r'"((?:[^"]|"")*)"|(\S+)', line)]


def read_manifest(path: Path) -> Dispatch:
    """Relative paths stay as they are: they are relative to the working directory."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise Error(f"Cannot read the manifest {path}: {error.strerror}.") from None
    # A NUL means UTF-16. Otherwise bytes that are not UTF-8 are kept, since they may be part of a file's name.
    text = decode_text(data) if b"\0" in data else data.decode("utf-8-sig", "surrogateescape")
    records: dict[str, list[list[str]]] = {keyword: [] for keyword in _SYNTAX}
    storage: list[Storage] = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        keyword, *words = _words(line)
        if problem := _syntax_problem(keyword, words):
            raise Error(f"{path}:{number}: {problem}")
        records[keyword].append(words)
        if keyword == "lut":
            storage.append(Lut(Path(words[0])))
        elif keyword == "outbuf":
            storage.append(OutBuf(Path(words[0]), int(words[1])))
        elif keyword == "inout":
            storage.append(InOut(Path(words[0]), Path(words[1])))
    if not records["param"]:
        raise Error(f"{path} has no `param` line.")
    saved = {int(offset): Path(file) for offset, file in records["bufout"]}
    if len(saved) < len(records["bufout"]):
        raise Error(f"{path} has two `bufout` lines with the same offset.")
    if orphans := saved.keys() - {int(words[0]) for words in records["buf"]}:
        raise Error(f"{path} has `bufout {min(orphans)}` but no `buf` line with that offset.")
    x, y = records["grid"][-1] if records["grid"] else ("1", "1")
    return Dispatch(
        Path(records["param"][-1][0]),
        (int(x), int(y)),
        tuple(
            BoundTexture(int(o), Path(f), int(w), int(h), int(c), int(b), how)
            for o, f, w, h, c, b, how in records["tex"]
        ),
        tuple(
            BoundSurface(int(o), int(w), int(h), int(c), int(b), None if init == "-" else Path(init), Path(out))
            for o, w, h, c, b, init, out in records["surf"]
        ),
        tuple(BoundBuffer(int(o), Path(file), int(delta), saved.get(int(o))) for o, file, delta in records["buf"]),
        tuple(storage),
        tuple(map(int, records["bindings"][-1])) if records["bindings"] else None,
    )


def _syntax_problem(keyword: str, words: list[str]) -> str | None:
    if keyword not in _SYNTAX:
        return f"unknown keyword {keyword!r}.{suggestion(keyword, _SYNTAX)}"
    fields = ["N"] * len(words) if keyword == "bindings" else _SYNTAX[keyword].split()
    if len(words) != len(fields):
        return f"expected `{keyword} {_SYNTAX[keyword]}`. A path with spaces needs double quotes."
    for field, word in zip(fields, words, strict=True):
        if field in ("FILE", "INIT", "OUT", "FILTER"):
            if not word or "\0" in word:
                return f"{word!r} is not a usable {field}."
        elif not re.fullmatch(r"[0-9]{1,19}", word):
            return f"{field} must be a decimal number, not {word!r}."
    return None
