"""A framework's arrays as the regions of a launch."""

import math
import struct
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from rrlab.capture.launch import Launch
from rrlab.errors import Error
from rrlab.model.memory import word_at
from rrlab.model.regions import Region

_STORED_AS = {"bool": "uint8"}
_NUMBA_HEADER = 4  # parameters of an array before its address; its shape and strides follow that


class Tensor(NamedTuple):
    name: str
    address: int
    dtype: str  # as NumPy or PyTorch names it
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements


def tensors_among(variables: Mapping[str, object]) -> list[Tensor]:
    return [tensor for name, value in variables.items() if (tensor := _tensor(name, value))]


def _tensor(name: str, value: Any) -> Tensor | None:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and issubclass(type(value), torch.Tensor):
        with suppress(RuntimeError):  # such as a sparse one, which has no address
            return Tensor(
                name, value.data_ptr(), str(value.dtype).removeprefix("torch."), tuple(value.shape), value.stride()
            )
    if cupy and issubclass(type(value), cupy.ndarray):
        strides = tuple(step // value.itemsize for step in value.strides)
        return Tensor(name, value.data.ptr, value.dtype.name, value.shape, strides)
    return None


def numba_tensors(types: Mapping[str, Any], args: bytes, parameters: Sequence[tuple[int, int]]) -> Iterator[Tensor]:
    """Numba passes the layout of an array as arguments, so host arrays that it copied are found too."""
    index = 0
    for name, kind in types.items():
        if hasattr(kind, "ndim"):
            count = 2 + 2 * kind.ndim
            size, address, *layout = struct.unpack_from(f"<{count}q", args, parameters[index + _NUMBA_HEADER - 1][0])
            strides = tuple(step // max(size, 1) for step in layout[kind.ndim :])
            yield Tensor(name, address, str(kind.dtype), tuple(layout[: kind.ndim]), strides)
            index += _NUMBA_HEADER - 1 + count
        elif hasattr(kind, "types"):  # a tuple, whose parts are not followed
            return
        else:
            index += 2 if str(kind).startswith("complex") else 1


def regions_of(tensors: Iterable[Tensor], launch: Launch) -> list[Region]:
    """The tensors that arguments point to. One whose type or layout a Region cannot state is left out."""
    regions = []
    offsets = {word_at(launch.args, offset): offset for offset in reversed(list(launch.pointers))}
    for name, address, dtype, shape, strides in tensors:
        if address in offsets:
            with suppress(Error):
                steps = None if strides == _in_c_order(shape) else strides
                region = Region(name, offsets[address], _STORED_AS.get(dtype, dtype), shape or 1, strides=steps)
                regions.append(region.place(launch).region)
                del offsets[address]
    return sorted(regions, key=lambda region: region.argument)


def _in_c_order(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
