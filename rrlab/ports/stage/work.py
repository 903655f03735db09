"""The files of one run: inputs written from the launch, and outputs read back into its memory."""

import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.capture import Result
from rrlab.capture.contents import Bytes
from rrlab.capture.files import list_folder, write_array
from rrlab.errors import Error
from rrlab.ports.manifest import Dispatch, InOut, Lut, OutBuf, Storage, Surface, Texture, manifest_text
from rrlab.ports.resources import memory_after, surface_line, texture_line
from rrlab.ports.stage.contract import Contract
from rrlab.ports.stage.sidecar import SURFACE_FORMATS

_OWN_FILES = re.compile(r"manifest|(params|weights|arena|debug|oob|(tex|surf|buffer)[0-9]+)(\.in|\.out)?\.bin")
_MARKS = ("manifest", "params.bin")  # of a work folder, whether ours or from d4r's test_layer.py
_NOTHING = np.zeros(16, np.uint8)
_NO_STRAYS = np.array([0, 0xFFFFFFFF, 0] * 3, "<u4")
_FIRST_IMAGE = 3


class WorkFolder:
    """Writes the inputs of `dispatch` at once. Of what the folder holds, only files with its own names are touched."""

    def __init__(self, folder: Path, contract: Contract, grid: tuple[int, int], weights: Path | None) -> None:
        self._folder, self._contract, self._launch = folder, contract, contract.launch
        self._buffer_copies: dict[int, list[Path]] = defaultdict(list)  # by allocation
        self._image_copies: dict[int, list[Path]] = defaultdict(list)  # by image id
        self._clear(weights)
        sidecar = contract.sidecar
        textures = tuple(map(self._texture, sidecar.textures))
        surfaces = tuple(self._surface(*each) for each in sidecar.surfaces.items())
        storage = (
            Lut(weights) if weights else self._buffer("weights", contract.weights),
            self._buffer("arena", contract.arena),
            *(self._buffer(f"buffer{offset}", key) for offset, key in contract.buffers.items()),
            *self._debug_buffer(),
        )
        after_images = _FIRST_IMAGE + len(textures) + len(surfaces)
        bindings = 0, *range(_FIRST_IMAGE, after_images), 1, 2, *range(after_images, after_images + len(storage) - 2)
        parameters = self._write("params.bin", _whole_words(np.frombuffer(contract.parameters, np.uint8)))
        self.dispatch = Dispatch(parameters, grid, textures, surfaces, (), storage, bindings)
        (folder / "manifest").write_text(manifest_text(self.dispatch), encoding="utf-8", errors="surrogateescape")

    def memory(self) -> Result:
        """The launch's memory after the run."""
        allocations = self._launch.allocations
        buffers = {
            key: [np.fromfile(file, np.uint8, allocations[key].size) for file in files]
            for key, files in self._buffer_copies.items()
        }
        images = {key: [np.fromfile(file, np.uint8) for file in files] for key, files in self._image_copies.items()}
        return memory_after(self._launch, buffers, images)

    def debug_words(self, name: str) -> NDArray[np.uint32]:
        return np.fromfile(self._folder / f"{name}.bin", "<u4")

    def _clear(self, weights: Path | None) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        stale = [self._folder / each.name for each in list_folder(self._folder) if _OWN_FILES.fullmatch(each.name)]
        if weights and weights.resolve() in [file.resolve() for file in stale]:
            raise Error(f"{weights} has the name of a file that each run writes anew. Move it out of the work folder.")
        if stale and not all(self._folder / name in stale for name in _MARKS):
            raise Error(f"{min(stale)} is in the way, and no earlier run left it. Choose another work folder.")
        for file in stale:
            file.unlink()
        for name in _MARKS:  # so that what an interrupted run leaves is known for what it is
            (self._folder / name).touch()

    def _write(self, name: str, array: NDArray[Any]) -> Path:
        write_array(self._folder / name, array)
        return self._folder / name

    def _texture(self, offset: int) -> Texture:
        name = f"tex{offset}.bin"
        if offset not in self._launch.images:
            return Texture(offset, self._write(name, _NOTHING[:8]), 1, 1, *SURFACE_FORMATS["rgba16f"])
        image = self._launch.images[offset]
        return texture_line(offset, image, self._write(name, image.read()))

    def _surface(self, offset: int, format: str | None) -> Surface:
        out = self._folder / f"surf{offset}.bin"
        if offset not in self._launch.images:
            assert format
            return Surface(offset, 1, 1, *SURFACE_FORMATS[format], None, out)
        image = self._launch.images[offset]
        self._image_copies[image.id].append(out)
        return surface_line(offset, image, self._write(f"surf{offset}.in.bin", image.read()), out)

    def _buffer(self, name: str, key: int | None) -> Storage:
        if key is None:
            return Lut(self._write(f"{name}.bin", _NOTHING))
        self._buffer_copies[key].append(out := self._folder / f"{name}.out.bin")
        return InOut(self._write(f"{name}.bin", _whole_words(self._launch.allocations[key].read())), out)

    def _debug_buffer(self) -> list[Storage]:
        sidecar = self._contract.sidecar
        if sidecar.probes:
            return [OutBuf(self._folder / "debug.bin", 4 * len(sidecar.probes) * math.prod(self._launch.block))]
        return [InOut(self._write("oob.in.bin", _NO_STRAYS), self._folder / "oob.bin")] if sidecar.oob else []


def _whole_words(data: Bytes) -> Bytes:
    """Shaders read whole words, and Vulkan has no empty buffers."""
    return np.pad(data, (0, -data.size % 4)) if data.size % 4 else data if data.size else _NOTHING
