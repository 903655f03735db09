"""The files of one run: inputs written from the launch, and outputs read back into its memory."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.capture import Result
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
from rrlab.capture.files import list_folder, staged, write_array
from rrlab.capture.snapshots import Bytes
from rrlab.errors import Error
from rrlab.runners.resources import memory_after, surface_line, texture_line
from rrlab.runners.stage.contract import Contract
from rrlab.runners.stage.sidecar import SURFACE_FORMATS
from rrlab.runners.stage.widening import is_widened, narrowed, widened

_OWN_FILES = re.compile(r"manifest|(params|weights|arena|debug|oob|(tex|surf|buffer)[0-9]+)(\.in|\.out)?\.bin")
_MANIFEST, _PARAMETERS = "manifest", "params.bin"
_NOTHING = np.zeros(16, np.uint8)
_NO_STRAYS = np.array([0, 0xFFFFFFFF, 0] * 3, "<u4")
_FIRST_IMAGE = 3


class WorkFolder:
    """Writes the inputs of `dispatch` at once. Of what the folder holds, only files with its own names are touched."""

    def __init__(
        self, folder: Path, contract: Contract, grid: tuple[int, int], weights: Path | None, probe_threads: int
    ) -> None:
        self._folder, self._contract, self._launch = folder, contract, contract.launch
        self._buffer_copies: dict[int, list[tuple[Path, int]]] = defaultdict(list)  # files and starts, by allocation
        self._surface_copies: dict[int, Path] = {}  # by argument offset
        self._clear(weights)
        sidecar = contract.sidecar
        textures = tuple(map(self._texture, sidecar.textures))
        surfaces = tuple(self._surface(*each) for each in sidecar.surfaces.items())
        storage = (
            Lut(weights) if weights else self._buffer("weights", contract.weights),
            self._arena(),
            *(self._buffer(f"buffer{offset}", key) for offset, key in contract.buffers.items()),
            *self._debug_buffer(probe_threads),
        )
        after_images = _FIRST_IMAGE + len(textures) + len(surfaces)
        bindings = 0, *range(_FIRST_IMAGE, after_images), 1, 2, *range(after_images, after_images + len(storage) - 2)
        parameters = self._write(_PARAMETERS, _whole_words(np.frombuffer(contract.parameters, np.uint8)))
        self.dispatch = Dispatch(parameters, grid, textures, surfaces, (), storage, bindings)
        with staged(folder) as staging:
            (staging / _MANIFEST).write_text(manifest_text(self.dispatch), encoding="utf-8", errors="surrogateescape")

    def memory(self) -> Result:
        """The launch's memory after the run."""
        allocations = self._launch.allocations
        self._check_gaps()
        buffers = {
            key: [np.fromfile(file, np.uint8, allocations[key].size, offset=start) for file, start in copies]
            for key, copies in self._buffer_copies.items()
        }
        images, notes = defaultdict(list), []
        for offset, file in self._surface_copies.items():
            image, data = self._launch.images[offset], np.fromfile(file, np.uint8)
            if is_widened(image, self._contract.sidecar.surfaces[offset]):
                data, note = narrowed(data, offset)
                notes.append(note)
            images[image.id].append(data)
        memory = memory_after(self._launch, buffers, images)
        memory.notes += tuple(notes)
        return memory

    def debug_words(self, name: str) -> NDArray[np.uint32]:
        return np.fromfile(self._folder / f"{name}.bin", "<u4")

    def _check_gaps(self) -> None:
        """No allocation would show a store between those of a unified arena."""
        starts, end = self._contract.arena, 0
        for key, start in starts.items():
            gap = np.fromfile(self._folder / "arena.out.bin", np.uint8, start - end, offset=end)
            if gap.any():
                at = end + gap.nonzero()[0][0]
                raise Error(f"The shader stored to byte {at:#x} of the unified arena, which is in no allocation.")
            end = start + self._launch.allocations[key].size

    def _clear(self, weights: Path | None) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        stale = [self._folder / each.name for each in list_folder(self._folder) if _OWN_FILES.fullmatch(each.name)]
        if weights and weights.resolve() in [file.resolve() for file in stale]:
            raise Error(f"{weights} has the name of a file that each run writes anew. Move it out of the work folder.")
        if foreign := set(stale) - _left_by_a_run(self._folder, stale):
            raise Error(f"{min(foreign)} is in the way, and no earlier run left it. Choose another work folder.")
        for file in sorted(stale, key=lambda file: (file.name == _MANIFEST, file.name == _PARAMETERS)):
            file.unlink()
        for name in (_MANIFEST, _PARAMETERS):  # so that what an interrupted run leaves is known for what it is
            (self._folder / name).touch()

    def _write(self, name: str, array: NDArray[Any]) -> Path:
        write_array(self._folder / name, array)
        return self._folder / name

    def _texture(self, offset: int) -> BoundTexture:
        name = f"tex{offset}.bin"
        if offset not in self._launch.images:
            return BoundTexture(offset, self._write(name, _NOTHING[:8]), 1, 1, *SURFACE_FORMATS["rgba16f"])
        image = self._launch.images[offset]
        return texture_line(offset, image, self._write(name, image.read()))

    def _surface(self, offset: int, format: str | None) -> BoundSurface:
        out = self._folder / f"surf{offset}.bin"
        if offset not in self._launch.images:
            assert format
            return BoundSurface(offset, 1, 1, *SURFACE_FORMATS[format], None, out)
        image = self._launch.images[offset]
        self._surface_copies[offset] = out
        if not is_widened(image, format):
            return surface_line(offset, image, self._write(f"surf{offset}.in.bin", image.read()), out)
        line = surface_line(offset, image, self._write(f"surf{offset}.in.bin", widened(image.read())), out)
        return replace(line, bits=32)

    def _buffer(self, name: str, key: int | None) -> Storage:
        if key is None:
            return Lut(self._write(f"{name}.bin", _NOTHING))
        self._buffer_copies[key].append((out := self._folder / f"{name}.out.bin", 0))
        return InOut(self._write(f"{name}.bin", _whole_words(self._launch.allocations[key].read())), out)

    def _arena(self) -> Storage:
        starts, allocations = self._contract.arena, self._launch.allocations
        if not any(starts.values()):
            return self._buffer("arena", next(iter(starts), None))
        data = np.zeros(max(start + allocations[key].size for key, start in starts.items()), np.uint8)
        out = self._folder / "arena.out.bin"
        for key, start in starts.items():
            data[start : start + allocations[key].size] = allocations[key].read()
            self._buffer_copies[key].append((out, start))
        return InOut(self._write("arena.bin", _whole_words(data)), out)

    def _debug_buffer(self, probe_threads: int) -> list[Storage]:
        sidecar = self._contract.sidecar
        if sidecar.probes:
            return [OutBuf(self._folder / "debug.bin", 4 * len(sidecar.probes) * probe_threads)]
        return [InOut(self._write("oob.in.bin", _NO_STRAYS), self._folder / "oob.bin")] if sidecar.oob else []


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
