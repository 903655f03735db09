"""NAME.json beside NAME.spv, in which d4r's translator says what a shader binds."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rrlab.capture.documents import read_json
from rrlab.capture.launch import Launch
from rrlab.errors import Error

# GLSL's image formats, as a manifest's (CHANNELS, BITS).
SURFACE_FORMATS = {
    **{
        f"{letters}{suffix}": (len(letters), bits)
        for letters in ("r", "rg", "rgba")
        for suffix, bits in (("8", 8), ("8_snorm", 9), ("16f", 16), ("32f", 32))
    },
    "r16ui": (1, 16),
    "rgb10_a2": (4, 10),
}


@dataclass(frozen=True)
class Sidecar:
    """Offsets are those of arguments, ascending. Without a file, `path` and each surface's format are None."""

    path: Path | None
    textures: tuple[int, ...]
    surfaces: Mapping[int, str | None]
    buffers: tuple[int, ...] = ()
    kernel: str | None = None
    block: tuple[int, ...] | None = None
    probes: list[list[int | str]] = field(default_factory=list)
    oob: bool = False
    written_in_arena: tuple[int, ...] = ()  # only a unified arena has written buffers without bindings of their own


def sidecar_of(shader: Path, launch: Launch) -> Sidecar:
    """The shader's sidecar, or else one that binds every image of the launch."""
    if os.path.lexists(path := shader.with_suffix(".json")):
        return _read(path)
    kinds = {offset: image.kind for offset, image in sorted(launch.images.items())}
    textures = tuple(offset for offset, kind in kinds.items() if kind == "texture")
    return Sidecar(None, textures, {offset: None for offset, kind in kinds.items() if kind == "surface"})


def _read(path: Path) -> Sidecar:
    document = read_json(path)
    if not isinstance(document, dict) or not {"textures", "surfaces"} <= document.keys():
        raise Error(f'{path} must be a JSON object with the lists "textures" and "surfaces".')

    def listed(key: str, fits: Callable[[Any], bool], what: str) -> list[Any]:
        entries = document.get(key, [])
        if not isinstance(entries, list) or not all(map(fits, entries)):
            raise Error(f'{path}: "{key}" must be a list of {what}, not {json.dumps(entries)}.')
        return entries

    textures, buffers, written = (listed(key, _is_number, "offsets") for key in _OFFSET_LISTS)
    surfaces = listed("surfaces", _is_pair, "[offset, format]")
    offsets = [*textures, *(offset for offset, _ in surfaces), *buffers]
    if repeated := [offset for offset in offsets if offsets.count(offset) > 1]:
        raise Error(f"{path} lists the argument at offset {repeated[0]} twice.")
    if buffers and (unbound := set(written) - set(buffers)):
        raise Error(f'{path}: "written_buffers" has {min(unbound)}, which "buffers" lacks.')
    if unknown := [name for _, name in surfaces if name not in SURFACE_FORMATS]:
        raise Error(f"{path}: the surface format {unknown[0]!r} is not one of {', '.join(SURFACE_FORMATS)}.")
    probes, oob = listed("probes", _is_pair, "[line, register]"), document.get("oob", False)
    if not isinstance(oob, bool):
        raise Error(f'{path}: "oob" must be true or false.')
    if probes and oob:
        raise Error(f'{path} asks for both "probes" and "oob", but there is one debug buffer. Build one shader each.')
    block = listed("block", _is_number, "thread counts")
    return Sidecar(
        path,
        tuple(sorted(textures)),
        dict(sorted(surfaces)),
        tuple(sorted(buffers)),
        document.get("kernel"),
        (*block, 1, 1)[:3] if block else None,
        probes,
        oob,
        () if buffers else tuple(written),
    )


_OFFSET_LISTS = "textures", "buffers", "written_buffers"


def _is_number(entry: object) -> bool:
    return type(entry) is int and entry >= 0


def _is_pair(entry: object) -> bool:
    return isinstance(entry, list) and len(entry) == 2 and _is_number(entry[0]) and isinstance(entry[1], str)
