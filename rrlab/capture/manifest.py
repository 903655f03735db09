"""Launch folders: each `manifest.txt`, checked against its `args.bin`."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rrlab.capture.layout import ARGS_FILE, LAUNCH_FOLDER_NAME, MANIFEST_FILE, Boundary
from rrlab.errors import CaptureError, Error
from rrlab.files import read_bytes, read_text
from rrlab.model import limits
from rrlab.model.images import Image, Kind, Texels
from rrlab.model.launch import PureLaunch, checked_name
from rrlab.model.memory import Dim3, Pointer, checked_cluster, checked_geometry, word_at
from rrlab.text import printable

_VERSION = 2  # a manifest without a `version` line is as d4r writes it, which counts as 1
_KINDS: dict[str, Kind] = {"tex": "texture", "surf": "surface"}
_SHORT_KINDS = {kind: short for short, kind in _KINDS.items()}


class Extent(NamedTuple):
    base: int
    size: int


class Binding(NamedTuple):
    kind: Kind
    image: int | None  # only the image hook says which


@dataclass
class Manifest:
    args: bytes
    kernel: str = ""
    geometry: tuple[Dim3, Dim3, int] = ((0, 0, 0), (0, 0, 0), 0)
    cluster: Dim3 | None = None
    allocations: dict[int, Extent] = field(default_factory=dict)  # by id
    variables: dict[int, str] = field(default_factory=dict)  # by the id of their allocation
    parts: set[int] = field(default_factory=set)  # the ids of allocations that were not recorded whole
    is_machine_code: bool = False
    images: dict[int, Texels | str] = field(default_factory=dict)  # by id; text says why the texels are unknown
    assumed: set[int] = field(default_factory=set)  # the ids of images whose start was not recorded
    pointers: dict[int, Pointer] = field(default_factory=dict)  # these three by argument offset
    bindings: dict[int, Binding] = field(default_factory=dict)
    unresolved: dict[int, str] = field(default_factory=dict)

    @property
    def memory(self) -> int:
        """The bytes of all allocations."""
        return sum(extent.size for extent in self.allocations.values())


@dataclass(frozen=True, eq=False)
class Entry:
    """A launch folder whose manifest could be read."""

    path: Path
    number: int | None  # None when the folder's name has none
    manifest: Manifest = field(repr=False)

    @property
    def kernel(self) -> str:
        return self.manifest.kernel


@dataclass(frozen=True)
class BrokenLaunch:
    """A launch folder that cannot be used, and why."""

    path: Path
    kernel: str | None  # as the folder's name has it
    reason: str


def read_entries(folders: Iterable[Path], boundary: Boundary) -> list[Entry | BrokenLaunch]:
    """Read launch folders in the order of their numbers. Those without one come last."""
    numbered = [(folder, LAUNCH_FOLDER_NAME.fullmatch(folder.name)) for folder in folders]
    numbered.sort(key=lambda pair: (int(pair[1][1]) if pair[1] else float("inf"), pair[0].name))
    entries: list[Entry | BrokenLaunch] = []
    for folder, name in numbered:
        try:
            boundary.check_launch(folder)
            entries.append(Entry(folder, int(name[1]) if name else None, read_manifest(folder)))
        except CaptureError as error:
            entries.append(BrokenLaunch(folder, name[2] if name else None, str(error)))
    return entries


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    text = read_text(path, limits.MANIFEST_BYTES).rstrip("\0\n")
    if "\0" in text:  # it would hide a record, as one of an unknown kind
        raise CaptureError(f"{path} has NUL bytes amid its text, as a crash can leave them.")
    manifest = Manifest(read_bytes(folder / ARGS_FILE, limits.ARGS_BYTES))
    seen = set()
    for number, line in enumerate(text.split("\n"), 1):
        keyword, *fields = line.split() or [""]
        if keyword not in _RECORDS:  # forks of the recorders add records of their own
            continue
        syntax, read = _RECORDS[keyword]
        try:
            if keyword in seen and keyword in ("kernel", "launch", "cluster"):
                raise Error(f"There is a second `{keyword}` line.")
            read(manifest, fields)
        except Error as error:
            raise CaptureError(f"{path}:{number}: {error}") from None
        except (ValueError, KeyError):
            raise CaptureError(f"{path}:{number}: Expected `{keyword} {syntax}`, not {line[:200]!r}.") from None
        seen.add(keyword)
    for keyword in ("kernel", "launch"):
        if keyword not in seen:
            raise CaptureError(f"{path} has no `{keyword}` line. The recording may have been cut short.")
    if problem := _inconsistency(manifest):
        raise CaptureError(f"{path}: {problem}")
    return manifest


def _inconsistency(manifest: Manifest) -> str | None:
    if (count := len(manifest.allocations)) > limits.ALLOCATIONS:
        return f"There are {count:,} allocations, and the limit is {limits.ALLOCATIONS:,}."
    if manifest.memory > limits.MEMORY_BYTES:
        return f"The allocations take {manifest.memory:,} bytes, and the limit is {limits.MEMORY_BYTES:,}."
    if repeated := [name for name, count in Counter(manifest.variables.values()).items() if count > 1]:
        return f"The variable {repeated[0]} must be named once."
    ordered = sorted((extent, key) for key, extent in manifest.allocations.items())
    for (low, low_id), (high, high_id) in itertools.pairwise(ordered):
        if low.base + low.size > high.base:
            return f"Allocs {low_id} and {high_id} overlap."
    for offset, (key, delta) in manifest.pointers.items():
        if extent := manifest.allocations.get(key):
            if delta > extent.size:
                return f"Pointer {offset} is {delta} bytes into alloc {key}, which has {extent.size}."
            if (word := word_at(manifest.args, offset)) != extent.base + delta:
                return f"Pointer {offset} should be {extent.base + delta:#x}, but {ARGS_FILE} holds {word:#x} there."
    for offset, binding in manifest.bindings.items():
        if binding.image is not None and binding.image not in manifest.images:
            return f"The argument at offset {offset} is bound to image {binding.image}, which has no `image` line."
    return None


def _number(text: str, base: int = 10) -> int:
    if not 0 <= (value := int(text, base)) < 1 << 63:
        raise ValueError(text)
    return value


def _offset(manifest: Manifest, text: str) -> int:
    if (offset := _number(text)) + 8 > len(manifest.args):
        raise Error(f"Offset {offset} is outside {ARGS_FILE}, which has {len(manifest.args)} bytes.")
    return offset


def _version(manifest: Manifest, fields: list[str]) -> None:
    (version,) = map(_number, fields)
    if version > _VERSION:
        raise Error(f"It has version {version}, but this rrlab reads versions up to {_VERSION}.")


def _kernel(manifest: Manifest, fields: list[str]) -> None:
    (manifest.kernel,) = map(checked_name, fields)


def _launch(manifest: Manifest, fields: list[str]) -> None:
    gx, gy, gz, bx, by, bz, shared = map(_number, fields)
    manifest.geometry = checked_geometry((gx, gy, gz), (bx, by, bz), shared)


def _cluster(manifest: Manifest, fields: list[str]) -> None:
    x, y, z = map(_number, fields)
    manifest.cluster = checked_cluster((x, y, z))


def _args(manifest: Manifest, fields: list[str]) -> None:
    (size,) = map(_number, fields)
    if size != len(manifest.args):
        raise Error(f"{ARGS_FILE} has {len(manifest.args)} bytes, and should have {size}.")


def _alloc(manifest: Manifest, fields: list[str]) -> None:
    key, base, size = fields
    extent = Extent(_number(base, 16), _number(size))
    if manifest.allocations.setdefault(_number(key), extent) != extent:
        raise Error(f"There is a second, different alloc {key}.")


def _pointer(manifest: Manifest, fields: list[str]) -> None:
    offset, key, delta = fields
    manifest.pointers[_offset(manifest, offset)] = Pointer(_number(key), _number(delta))


def _variable(manifest: Manifest, fields: list[str]) -> None:
    key, name = fields
    if _number(key) not in manifest.allocations:
        raise Error(f"The variable {name} must be named after its `alloc` line.")
    manifest.variables[_number(key)] = checked_name(name)


def _part(manifest: Manifest, fields: list[str]) -> None:
    (key,) = map(_number, fields)
    manifest.parts.add(key)


def _machine_code(manifest: Manifest, _fields: list[str]) -> None:
    manifest.is_machine_code = True


def _handle(kind: Kind, manifest: Manifest, fields: list[str]) -> None:
    (offset,) = fields
    manifest.bindings.setdefault(_offset(manifest, offset), Binding(kind, None))


def _image(manifest: Manifest, fields: list[str]) -> None:
    key, _kind, _handle, array, _pitched, width, height, depth, code, channels, original, _row, size, _pitch = fields
    try:
        texels = Texels.from_codes(
            _number(width), _number(height), _number(channels), _number(code, 16), _number(original), _number(depth)
        )
    except CaptureError as error:  # the launch is of use without this image
        manifest.images[_number(key)] = str(error)
        return
    if texels.size != _number(size):
        raise Error(f"Image {key} is said to have {size} bytes, but its shape and format make {texels.size}.")
    is_row_of_bytes = texels.shape == (1, texels.size, 1)
    manifest.images[_number(key)] = replace(texels, is_untyped=is_row_of_bytes and _number(array, 16) == 0)


def _image_geometry(manifest: Manifest, fields: list[str]) -> None:
    key, geometry = fields
    if (texels := manifest.images.get(_number(key))) is None:
        raise Error(f"The geometry of image {key} must come after its `image` line.")
    if isinstance(texels, Texels):
        manifest.images[_number(key)] = texels.with_geometry(geometry)


def _image_assumed(manifest: Manifest, fields: list[str]) -> None:
    (key,) = map(_number, fields)
    manifest.assumed.add(key)


def _image_bind(manifest: Manifest, fields: list[str]) -> None:
    key, offset, kind = fields
    manifest.bindings[_offset(manifest, offset)] = Binding(_KINDS[kind], _number(key))


def _image_unknown(manifest: Manifest, fields: list[str]) -> None:
    offset, _handle, *reason = fields
    manifest.unresolved[_offset(manifest, offset)] = printable(" ".join(reason))


_RECORDS: dict[str, tuple[str, Callable[[Manifest, list[str]], None]]] = {
    "version": ("NUMBER", _version),
    "kernel": ("NAME", _kernel),
    "launch": ("GX GY GZ BX BY BZ SHARED", _launch),
    "cluster": ("X Y Z", _cluster),
    "args": ("SIZE", _args),
    "alloc": ("ID BASE SIZE", _alloc),
    "pointer": ("OFFSET ID DELTA", _pointer),
    "variable": ("ID NAME", _variable),
    "alloc-part": ("ID", _part),
    "machine-code": ("", _machine_code),
    "texture": ("OFFSET", partial(_handle, "texture")),
    "surface": ("OFFSET", partial(_handle, "surface")),
    "image": ("ID KIND HANDLE ARRAY PITCHED W H DEPTH FORMAT CHANNELS ORIGINAL ROW_BYTES BYTES PITCH", _image),
    "image-geometry": ("ID GEOMETRY", _image_geometry),
    "image-assumed": ("ID", _image_assumed),
    "image-bind": ("ID OFFSET tex|surf", _image_bind),
    "image-unknown": ("OFFSET HANDLE REASON", _image_unknown),
}


def manifest_text(launch: PureLaunch) -> str:
    lines = [
        f"kernel {launch.kernel}",
        f"launch {' '.join(map(str, (*launch.grid, *launch.block, launch.shared)))}",
        f"args {len(launch.args)}",
    ]
    lines += [f"alloc {each.id} {each.base:#x} {each.size}" for each in launch.allocations.values()]
    lines += [f"variable {each.id} {each.variable}" for each in launch.allocations.values() if each.variable]
    if newer := _lines_of_version_2(launch):
        lines += [f"version {_VERSION}", *newer]
    pointers = {**launch.pointers, **launch.lost_pointers}
    lines += [f"pointer {offset} {allocation} {delta}" for offset, (allocation, delta) in pointers.items()]
    described = set()
    for offset, image in launch.images.items():
        if image.kind is None:
            reason = (image.unresolved or image.origin).rstrip(".")
            lines.append(f"image-unknown {offset} {image.handle:#x} {reason}")
        elif image.texels is None:
            lines.append(f"{image.kind} {offset}")
        else:
            if image.id not in described:
                lines.append(_image_line(image, image.kind, image.texels))
                if image.texels.geometry != "2d":
                    lines.append(f"image-geometry {image.id} {image.texels.geometry}")
                described.add(image.id)
            lines.append(f"image-bind {image.id} {offset} {_SHORT_KINDS[image.kind]}")
    return "\n".join(lines) + "\n"


def _lines_of_version_2(launch: PureLaunch) -> list[str]:
    lines = [f"cluster {' '.join(map(str, launch.cluster))}"] if launch.cluster else []
    lines += [f"alloc-part {each.id}" for each in launch.allocations.values() if each.is_part]
    lines += dict.fromkeys(f"image-assumed {each.id}" for each in launch.images.values() if each.is_assumed)
    if launch.defaults.has_only_machine_code:
        lines.append("machine-code")
    return lines


def _image_line(image: Image, kind: Kind, texels: Texels) -> str:
    array = 0 if texels.is_untyped else image.id + 1
    original = 0 if texels.requested_format == texels.format else texels.requested_format.code
    return (
        f"image {image.id} {_SHORT_KINDS[kind]} {image.handle:#x} {array:#x} 0x0 "
        f"{texels.width} {texels.height} {texels.depth} {texels.format.code:#04x} {texels.channels} {original} "
        f"{texels.row_size} {texels.size} 0"
    )
