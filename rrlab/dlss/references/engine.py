"""Run a layer's plan for blocks: read each one's tokens, make the calls, and write its results."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.dlss.call import LayerCall
from rrlab.dlss.layers import WINDOW, Tensor
from rrlab.dlss.references import network_k, network_m
from rrlab.dlss.references.plan import Matrix, Plan, new_matrix
from rrlab.errors import Error, suggestion
from rrlab.numerics.lanes.routines import address_of, call_routine
from rrlab.numerics.native import check_float_mode, native, native_entry
from rrlab.numerics.profiles import Profile

_NETWORKS = {"K": network_k, "M": network_m}
Bytes = NDArray[np.uint8]


class _Transfer(NamedTuple):
    """Between a tensor and a block's matrix."""

    tensor: Bytes  # [plane][y][x][byte]
    matrix: Bytes  # [row][byte]
    places: NDArray[np.int64]  # [row][x, y]
    halved: int


def choose_variant(call: LayerCall, variant: str | None) -> str:
    """The first is the default."""
    known: list[str] = list(_NETWORKS[call.layer.network].VARIANTS)
    if variant is not None and variant not in known:
        advice = suggestion(str(variant), known)
        raise Error(f"{call.layer.name} has no variant {variant!r}.{advice} Its variants are {', '.join(known)}.")
    return variant or known[0]


class Engine:
    """One thread's plan for a call. It writes to `buffers`, the allocations of the outputs, if they are given."""

    def __init__(self, call: LayerCall, variant: str, profile: Profile, buffers: Mapping[int, Bytes] | None) -> None:
        self._call, self.plan, layer = call, Plan(profile), call.layer
        weights = call.weights()
        for weight in weights.values():
            weight.flags.writeable = False
        sources = [tensor for tensor in layer.tensors if not tensor.is_output]
        inputs = {
            tensor.name: new_matrix((len(layer.places(tensor.is_half_size)), tensor.channels), layer.format)
            for tensor in sources
        }
        outputs = _NETWORKS[layer.network].plan_layer(self.plan, layer, variant, weights, inputs)
        before = {
            key: call.launch.allocations[key].read() for key in {call.regions[each].allocation for each in inputs}
        }
        self._reads = [self._transfer(tensor, inputs[tensor.name], before) for tensor in sources]
        self._writes = [
            self._transfer(tensor, outputs[tensor.name], buffers)
            for tensor in layer.tensors
            if buffers and tensor.is_output
        ]

    def run(self, blocks: NDArray[np.int64]) -> None:
        check_float_mode()
        reads, writes = _pair(self._reads, writable=False), _pair(self._writes, writable=True)
        run_windows(self.plan.table, reads, writes, blocks, self._call.launch.grid[0], self._call.shift)

    def _transfer(self, tensor: Tensor, matrix: Matrix, buffers: Mapping[int, Bytes]) -> _Transfer:
        placement = self._call.regions[tensor.name]
        height, width, channels = placement.region.shape
        planes = channels // (placement.region.planes or channels)
        data = buffers[placement.allocation][placement.start : placement.stop]
        rows = np.lib.stride_tricks.as_strided(matrix.view(np.uint8), (len(matrix), matrix.strides[0]))
        places = np.array(self._call.layer.places(tensor.is_half_size))
        return _Transfer(data.reshape(planes, height, width, -1), rows, places, int(tensor.is_half_size))


def _pair(transfers: list[_Transfer], writable: bool) -> tuple[_Transfer, ...]:
    """Always two of the same types, so that Numba compiles once."""
    nothing = _Transfer(np.zeros((0, 0, 0, 0), np.uint8), np.zeros((0, 0), np.uint8), np.zeros((0, 2), np.int64), 0)
    pair = tuple(each._replace(tensor=np.asarray(each.tensor).view()) for each in (*transfers, nothing, nothing)[:2])
    for each in pair:
        each.tensor.flags.writeable = writable
    return pair


@native_entry
def run_windows(calls: Any, reads: Any, writes: Any, blocks: Any, grid_width: int, shift: Any) -> None:
    for block in blocks:
        left, top = WINDOW * (block % grid_width) - shift[0], WINDOW * (block // grid_width) - shift[1]
        for tensor, matrix, places, halved in reads:
            planes, height, width, size = tensor.shape
            for row in range(len(places)):
                x = _reflect((left >> halved) + places[row, 0], width)
                y = _reflect((top >> halved) + places[row, 1], height)
                for plane in range(planes):
                    _copy(matrix[row, plane * size :], tensor[plane, y, x], size)

        for number in range(len(calls)):
            call_routine(calls[number].routine, address_of(calls) + number * calls.itemsize, 0, 0, 0, 0)

        for tensor, matrix, places, halved in writes:
            planes, height, width, size = tensor.shape
            for row in range(len(places)):
                x, y = (left >> halved) + places[row, 0], (top >> halved) + places[row, 1]
                if 0 <= x < width and 0 <= y < height:
                    for plane in range(planes):
                        _copy(tensor[plane, y, x], matrix[row, plane * size :], size)


@native
def _reflect(position: int, length: int) -> int:
    return min(abs(position), 2 * length - 2 - abs(position))


@native
def _copy(target: Any, source: Any, size: int) -> None:
    for index in range(size):
        target[index] = source[index]
