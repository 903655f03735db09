"""A launch, read as a call of one layer."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Launch, check_is_launch
from rrlab.dlss.layers import LAYERS, LAYERS_BY_KERNEL, PLANE, WINDOW, Layer, LayerTensor, layers_named, weight_layout
from rrlab.dlss.regions import layer_regions
from rrlab.errors import CaptureError, Error, suggestion
from rrlab.model.regions import Placement, Region
from rrlab.model.writes import Writes


@dataclass(frozen=True)
class LayerCall:
    """`launch` is the original, never a port, with the layer's regions. `size` and `shift` are (x, y), in tokens."""

    launch: Launch
    layer: Layer
    size: tuple[int, int]
    shift: tuple[int, int]

    @classmethod
    def of(cls, launch: Launch, layer: str | None = None) -> Self:
        """Check that the model is defined for the launch. A full name such as "k-enc2" may name a renamed kernel."""
        check_is_launch(launch)
        launch = launch.original or launch
        found = _choose_layer(launch.kernel, layer)
        try:
            if len(launch.args) < found.args_size:
                raise Error(f"its arguments take {found.args_size} bytes or more, and there are {len(launch.args)}.")
            size, shift = found.size_and_shift(launch.args)
            _check_geometry(found, size, shift, launch.grid)
            regions = layer_regions(found, launch.args)
            for region in (*regions, _weights_region(found)):
                if problem := launch.allocations[region.place(launch).allocation].problem:
                    raise Error(problem)
        except Error as error:
            raise CaptureError(f"{launch.path or launch.kernel} cannot be read as {found.name}: {error}") from None
        return cls(dataclasses.replace(launch, declared_regions=tuple(regions)), found, size, shift)

    @property
    def regions(self) -> dict[str, Placement]:
        return {name: region.place(self.launch) for name, region in self.launch.regions.items()}

    @property
    def outputs(self) -> dict[str, Placement]:
        return {tensor.name: self.regions[tensor.name] for tensor in self.layer.outputs}

    def weights(self) -> dict[str, NDArray[Any]]:
        """Each as its stored bits, in logical order."""
        placement = _weights_region(self.layer).place(self.launch)
        data = np.array(placement.read(self.launch.allocations[placement.allocation].read()))
        return {
            name: data.view(f"u{element.size}")[offsets // element.size]
            for name, (offsets, element) in weight_layout(self.layer).weights.items()
        }

    def coordinates(self, block: Sequence[int], is_half_size: bool = False) -> NDArray[np.int64]:
        """The x and the y, perhaps outside the image, of each row of a block's matrices."""
        origin = WINDOW * np.array(block[:2]) - self.shift >> is_half_size
        return np.transpose(origin + np.array(self.layer.places(is_half_size)))

    def stored_offsets(self, block: Sequence[int]) -> dict[str, NDArray[np.int64]]:
        """A block's stored list: for each output in turn, the offsets of its elements in that output's allocation."""
        offsets = {}
        for tensor in self.layer.outputs:
            placement = self.regions[tensor.name]
            x, y = self.coordinates(block, tensor.is_half_size)
            height, width, channels = placement.region.shape
            inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
            offsets[tensor.name] = placement.offsets((y[inside, None], x[inside, None], np.arange(channels))).ravel()
        return offsets

    def writes(self, blocks: NDArray[np.int64]) -> Writes:
        """What the blocks with these linear numbers store."""
        ranges: dict[int, list[NDArray[np.int64]]] = {}
        for tensor in self.layer.outputs:
            ranges.setdefault(self.regions[tensor.name].allocation, []).append(self._rows_written(tensor, blocks))
        return Writes.from_ranges({key: tuple(np.hstack(parts)) for key, parts in ranges.items()})

    def _rows_written(self, tensor: LayerTensor, blocks: NDArray[np.int64]) -> NDArray[np.int64]:
        """Starts, stops and blocks."""
        placement, side = self.regions[tensor.name], WINDOW >> tensor.is_half_size
        height, width, channels = placement.region.shape
        run = PLANE if placement.region.planes else channels
        block, row, plane = np.meshgrid(blocks, np.arange(side), np.arange(channels // run), indexing="ij")
        left = side * (block % self.launch.grid[0]) - (self.shift[0] >> tensor.is_half_size)
        y = side * (block // self.launch.grid[0]) - (self.shift[1] >> tensor.is_half_size) + row
        start, stop = (
            placement.start + ((plane * height + y) * width + x.clip(0, width)) * run * self.layer.format.size
            for x in (left, left + side)
        )
        inside = (y >= 0) & (y < height)
        return np.array([start[inside], stop[inside], block[inside]])


def _weights_region(layer: Layer) -> Region:
    return Region("weights", layer.weights_argument, "u8", weight_layout(layer).size)


def _choose_layer(kernel: str, name: str | None) -> Layer:
    own = LAYERS_BY_KERNEL.get(kernel)
    if name is None:
        if own is None:
            raise Error(
                f"There is no reference model of {kernel}.{suggestion(kernel, LAYERS_BY_KERNEL)} If it is a K or M "
                'layer under another name, say which, as in layer="k-enc2"; or add one with rrlab.register_reference.'
            )
        return own
    named = layers_named(name)
    if own in named:
        return own
    if name in LAYERS and not kernel.startswith(("dltss_", "rrlite_")):
        return LAYERS[name]
    kernels = " or ".join(layer.kernel for layer in named)
    raise CaptureError(f"The launch's kernel is {kernel}, and that of layer {name} is {kernels}.")


def _check_geometry(layer: Layer, size: tuple[int, int], shift: tuple[int, int], grid: tuple[int, int, int]) -> None:
    if not all(0 <= each < WINDOW for each in shift):
        raise Error(f"its shift is {shift}, and the model is defined for 0 to 7.")
    if (layer.merges_to or layer.expands_from) and any(each % 2 for each in shift):
        raise Error(f"its shift is {shift}, and a layer that merges or expands needs even ones.")
    blocks = [-(-(length + by) // WINDOW) for length, by in zip(size, shift, strict=True)]
    for length, by, count in zip(size, shift, blocks, strict=True):
        for halved in (0, 1) if layer.expands_from else (0,):
            farthest = max(by >> halved, (WINDOW * count - by >> halved) - 1)
            if farthest > 2 * (length >> halved) - 2:
                raise Error(f"its size is {size}, too small for shift {shift}: reflected reads leave the image.")
    if grid != (*blocks, 1):
        raise Error(f"its grid is {grid}, and size {size} with shift {shift} makes {(*blocks, 1)}.")
