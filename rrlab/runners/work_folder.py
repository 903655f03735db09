"""A contract as files: the Dispatch that it makes of a launch, and the launch's memory once that has run."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.dispatch import (
    BoundSurface,
    BoundTexture,
    Dispatch,
    InOut,
    Lut,
    OutBuf,
    Storage,
    manifest_text,
    read_manifest,
)
from rrlab.capture.launch import Launch, Result, write_array
from rrlab.display import count_text
from rrlab.errors import Error
from rrlab.files import atomic_folder, list_folder
from rrlab.model.contents import Bytes, bytes_of
from rrlab.model.images import PACKED_LARGEST, PACKED_SHIFTS
from rrlab.runners.contract import ARENA, NO_STRAYS, PARAMETERS, SURFACE_FORMATS, WEIGHTS, Contract, is_widened
from rrlab.runners.resources import memory_after, surface_line, texture_line

_OWN_FILES = re.compile(r"manifest|(params|weights|arena|debug|oob|(tex|surf|buffer)[0-9]+)(\.in|\.out)?\.bin")
_MANIFEST, _PARAMETERS = "manifest", "params.bin"
_NOTHING = np.zeros(16, np.uint8)
_SHIFTS, _LARGEST = np.array([PACKED_SHIFTS, PACKED_LARGEST], np.uint32)
_SLACK = 1e-3  # of a code; a float division is off by less


def write_dispatch(contract: Contract, folder: Path) -> Dispatch:
    """Write the inputs and the manifest. Of what the folder holds, only files with a run's names are touched."""
    launch, sidecar = contract.launch, contract.sidecar
    _clear(folder, contract.weights_file)
    textures = tuple(_texture(folder, launch, offset) for offset in sidecar.textures)
    surfaces = tuple(_surface(folder, launch, offset, format) for offset, format in sidecar.surfaces.items())
    storage = [
        Lut(contract.weights_file) if contract.weights_file else _buffer(folder, launch, "weights", contract.weights),
        _arena(folder, launch, contract.arena),
        *(_buffer(folder, launch, f"buffer{offset}", key) for offset, key in contract.buffers.items()),
    ]
    if sidecar.probes:
        storage.append(OutBuf(folder / "debug.bin", 4 * len(sidecar.probes) * contract.probe_threads))
    elif sidecar.oob:
        storage.append(InOut(_write(folder / "oob.in.bin", NO_STRAYS), folder / "oob.bin"))
    images = [contract.bindings[offset] for offset in (*sidecar.textures, *sidecar.surfaces)]
    buffers = [WEIGHTS, ARENA, *(contract.bindings[offset] for offset in sidecar.buffers), contract.debug_binding]
    bindings = PARAMETERS, *images, *buffers[: len(storage)]
    parameters = _write(folder / _PARAMETERS, _whole_words(np.frombuffer(contract.parameters, np.uint8)))
    dispatch = Dispatch(parameters, contract.grid, textures, surfaces, (), tuple(storage), bindings)
    with atomic_folder(folder) as staging:
        (staging / _MANIFEST).write_text(manifest_text(dispatch), encoding="utf-8", errors="surrogateescape")
    return dispatch


def read_memory(contract: Contract, folder: Path) -> Result:
    """The launch's memory, from the outputs that its dispatch left in the folder."""
    launch = contract.launch
    _check_gaps(folder, launch, contract.arena)
    copies = [("weights", None if contract.weights_file else contract.weights, 0)]
    copies += [("arena", key, start) for key, start in contract.arena.items()]
    copies += [(f"buffer{offset}", key, 0) for offset, key in contract.buffers.items()]
    buffers, images, notes = defaultdict(list), defaultdict(list), []
    for name, key, start in copies:
        if key is not None:
            size = launch.allocations[key].size
            buffers[key].append(np.fromfile(folder / f"{name}.out.bin", np.uint8, size, offset=start))
    for offset, format in contract.sidecar.surfaces.items():
        if offset in launch.images:
            image, data = launch.images[offset], np.fromfile(folder / f"surf{offset}.bin", np.uint8)
            if is_widened(image, format):
                data, note = _narrowed(data, offset)
                notes.append(note)
            images[image.id].append(data)
    memory = memory_after(launch, buffers, images)
    memory.notes += tuple(notes)
    return memory


def debug_words(folder: Path, name: str) -> NDArray[np.uint32]:
    return np.fromfile(folder / f"{name}.bin", "<u4")


def _write(file: Path, array: NDArray[Any]) -> Path:
    write_array(file, array)
    return file


def _texture(folder: Path, launch: Launch, offset: int) -> BoundTexture:
    file = folder / f"tex{offset}.bin"
    if offset not in launch.images:
        return BoundTexture(offset, _write(file, _NOTHING[:8]), 1, 1, *SURFACE_FORMATS["rgba16f"])
    return texture_line(offset, launch.images[offset], _write(file, launch.images[offset].read()))


def _surface(folder: Path, launch: Launch, offset: int, format: str | None) -> BoundSurface:
    init, out = folder / f"surf{offset}.in.bin", folder / f"surf{offset}.bin"
    if offset not in launch.images:
        assert format
        return BoundSurface(offset, 1, 1, *SURFACE_FORMATS[format], None, out)
    image = launch.images[offset]
    if is_widened(image, format):
        return replace(surface_line(offset, image, _write(init, _widened(image.read())), out), bits=32)
    return surface_line(offset, image, _write(init, image.read()), out)


def _buffer(folder: Path, launch: Launch, name: str, key: int | None) -> Storage:
    file = folder / f"{name}.bin"
    if key is None:
        return Lut(_write(file, _NOTHING))
    return InOut(_write(file, _whole_words(launch.allocations[key].read())), folder / f"{name}.out.bin")


def _arena(folder: Path, launch: Launch, starts: Mapping[int, int]) -> Storage:
    if not any(starts.values()):
        return _buffer(folder, launch, "arena", next(iter(starts), None))
    allocations = launch.allocations
    data = np.zeros(max(start + allocations[key].size for key, start in starts.items()), np.uint8)
    for key, start in starts.items():
        data[start : start + allocations[key].size] = allocations[key].read()
    return InOut(_write(folder / "arena.bin", _whole_words(data)), folder / "arena.out.bin")


def _check_gaps(folder: Path, launch: Launch, starts: Mapping[int, int]) -> None:
    """No allocation would show a store between those of a unified arena."""
    end = 0
    for key, start in starts.items():
        gap = np.fromfile(folder / "arena.out.bin", np.uint8, start - end, offset=end)
        if gap.any():
            at = end + gap.nonzero()[0][0]
            raise Error(f"The shader stored to byte {at:#x} of the unified arena, which is in no allocation.")
        end = start + launch.allocations[key].size


def _clear(folder: Path, weights: Path | None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    stale = [folder / each.name for each in list_folder(folder) if _OWN_FILES.fullmatch(each.name)]
    if weights and weights.resolve() in [file.resolve() for file in stale]:
        raise Error(f"{weights} has the name of a file that each run writes anew. Move it out of the work folder.")
    if foreign := set(stale) - _left_by_a_run(folder, stale):
        raise Error(f"{min(foreign)} is in the way, and no earlier run left it. Choose another work folder.")
    for file in sorted(stale, key=lambda file: (file.name == _MANIFEST, file.name == _PARAMETERS)):
        file.unlink()
    for name in (_MANIFEST, _PARAMETERS):  # so that what an interrupted run leaves is known for what it is
        (folder / name).touch()


def _left_by_a_run(folder: Path, files: list[Path]) -> set[Path]:
    """What the folder's manifest names there, whether it is ours or from d4r's test_layer.py."""
    if not (manifest := folder / _MANIFEST).is_file():
        return set()
    if not manifest.stat().st_size:  # the run was interrupted
        return set(files) if folder / _PARAMETERS in files else {manifest}
    try:
        dispatch = read_manifest(manifest)
    except Error:
        return set()
    if dispatch.param.name != _PARAMETERS:
        return set()
    named = [*dispatch.inputs(), *dispatch.output_files()]
    return {manifest, *(folder / file.name for file in named if file.parent == dispatch.param.parent)}


def _whole_words(data: Bytes) -> Bytes:
    """Shaders read whole words, and Vulkan has no empty buffers."""
    return np.pad(data, (0, -data.size % 4)) if data.size % 4 else data if data.size else _NOTHING


def _widened(packed: NDArray[Any]) -> NDArray[np.float32]:
    codes = packed.reshape(-1, 1) >> _SHIFTS & _LARGEST
    return np.asarray(codes.astype(np.float32) / _LARGEST.astype(np.float32))


def _narrowed(data: Bytes, offset: int) -> tuple[Bytes, str]:
    """The packed texels that are nearest to the floats, and a note."""
    scaled = data.view("<f4").reshape(-1, 4).astype(np.float64) * _LARGEST
    if not np.isfinite(scaled).all():
        raise Error(f"The shader stored a NaN or an infinity in surface {offset}, where 10:10:10:2 has no such value.")
    codes = np.rint(np.clip(scaled, 0, _LARGEST))
    note = f"Surface {offset} is 10:10:10:2, but was bound as rgba32f, and is compared by the nearest codes."
    if rounded := int((np.abs(scaled - codes) > _SLACK).sum()):
        note += f" The shader left {count_text(rounded, 'value')} that no code stands for, which a float image keeps."
    return bytes_of(np.bitwise_or.reduce(codes.astype(np.uint32) << _SHIFTS, axis=1)), note
