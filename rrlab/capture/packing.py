"""Turning NumPy values into an argument block and allocations."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from rrlab.capture import limits
from rrlab.capture.contents import InMemory
from rrlab.capture.files import bytes_of
from rrlab.capture.image_arguments import Surface, Texture, images_of
from rrlab.capture.images import Image
from rrlab.capture.memory import Allocation, Pointer
from rrlab.capture.regions import Region
from rrlab.capture.storing import as_array, is_array
from rrlab.errors import Error
from rrlab.numerics.formats import has_format

_FIRST_BASE = 0x7F00_0000_0000
_SPACING = 1 << 32  # far apart, so that an overrun faults and does not land in a neighbour
_WIDEST_ACCESS = 16


@dataclass
class Packed:
    block: bytearray = field(default_factory=bytearray)
    allocations: dict[int, Allocation] = field(default_factory=dict)
    pointers: dict[int, Pointer] = field(default_factory=dict)
    images: dict[int, Image] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)

    def append(self, data: bytes, alignment: int) -> int:
        """Add a value to the block as a C compiler would, and return its offset."""
        self.block += bytes(-len(self.block) % alignment) + data
        return len(self.block) - len(data)


def pack_arguments(args: Sequence[object]) -> Packed:
    if not isinstance(args, list | tuple):
        raise Error(f"args must be a list with one value for each parameter, not {type(args).__name__}.")
    packed = Packed()
    arrays = {position: checked_array(position, arg) for position, arg in enumerate(args) if is_array(arg)}
    pointers: dict[int, Pointer] = {}
    for number, group in enumerate(_overlapping_groups(arrays)):
        base = base_after(packed.allocations.values())
        packed.allocations[number], deltas = _allocate(number, base, [arrays[position] for position in group])
        pointers.update({position: Pointer(number, delta) for position, delta in zip(group, deltas, strict=True)})
    images = images_of({position: arg for position, arg in enumerate(args) if isinstance(arg, Texture | Surface)})
    for position, arg in enumerate(args):
        if image := images.get(position):
            packed.images[packed.append(image.handle.to_bytes(8, "little"), 8)] = image
            continue
        if position not in arrays:
            packed.append(*by_value(position, arg))
            continue
        pointer = pointers[position]
        offset = packed.append((packed.allocations[pointer.allocation].base + pointer.delta).to_bytes(8, "little"), 8)
        packed.pointers[offset] = pointer
        if has_format(arrays[position].dtype):
            packed.regions.append(_region(f"arg{position}", offset, arrays[position]))
    if len(packed.block) > limits.ARGS_BYTES:
        raise Error(f"The arguments take {len(packed.block):,} bytes, and the limit is {limits.ARGS_BYTES:,}.")
    return packed


def base_after(allocations: Iterable[Allocation]) -> int:
    """An address for one more allocation, well clear of these."""
    return max((((each.base + each.size) // _SPACING + 2) * _SPACING for each in allocations), default=_FIRST_BASE)


def checked_array(position: int, arg: object) -> NDArray[Any]:
    array = as_array(arg, f"args[{position}]")
    _check_dtype(position, array.dtype)
    if array.ndim == 0:
        raise Error(f"args[{position}] has no dimensions. Pass x[()] for its value, or x.reshape(1) for a pointer.")
    if not (array.flags.c_contiguous or array.flags.f_contiguous):
        raise Error(
            f"args[{position}] is not contiguous, and a kernel sees only a pointer. Pass np.ascontiguousarray(x) or "
            "x.contiguous(), or the array that it views."
        )
    return array


def _check_dtype(position: int, dtype: np.dtype[Any]) -> None:
    if dtype.hasobject or not dtype.isnative or dtype.kind in "UT":
        raise Error(f"args[{position}] has dtype {dtype}, but a kernel takes little-endian numbers.")


def _overlapping_groups(arrays: dict[int, NDArray[Any]]) -> list[list[int]]:
    """Positions of arrays that share memory, and so must share an allocation; in order of first use."""
    groups: list[list[int]] = []
    reach = 0
    for (start, stop), position in sorted((byte_bounds(array), position) for position, array in arrays.items()):
        if start >= reach:
            groups.append([])
        groups[-1].append(position)
        reach = max(reach, stop)
    return sorted(groups, key=min)


def _allocate(number: int, base: int, arrays: list[NDArray[Any]]) -> tuple[Allocation, list[int]]:
    """One allocation with a copy of the arrays, and where in it each starts."""
    starts = [byte_bounds(array)[0] for array in arrays]
    origin = min(starts)
    if len(set(starts)) > 1:
        origin -= origin % _WIDEST_ACCESS  # every view stays as aligned as it was
    deltas = [start - origin for start in starts]
    data = np.zeros(max(delta + array.nbytes for delta, array in zip(deltas, arrays, strict=True)), np.uint8)
    for delta, array in zip(deltas, arrays, strict=True):
        data[delta : delta + array.nbytes] = bytes_of(array.ravel("K"))
    return Allocation(number, base, data.size, InMemory(data)), deltas


def _region(name: str, offset: int, array: NDArray[Any]) -> Region:
    strides = None if array.flags.c_contiguous else [abs(stride) // array.itemsize for stride in array.strides]
    return Region(name, offset, array.dtype, array.shape, strides=strides)


def by_value(position: int, arg: object) -> tuple[bytes, int]:
    """The bytes of an argument, and their alignment."""
    if arg is None:
        return bytes(8), 8
    if isinstance(arg, bytes | bytearray):
        # A structure's size is a multiple of its alignment, which is all that bare bytes tell.
        return bytes(arg), min(len(arg) & -len(arg), 8) or 1
    if isinstance(arg, np.generic):
        _check_dtype(position, arg.dtype)
        return arg.tobytes(), _alignment(position, arg.dtype)
    if isinstance(arg, int | float):
        example = "float32" if isinstance(arg, float) else "int32"
        raise Error(f"args[{position}] is {arg!r}, whose width is unknown. Give it one, as in np.{example}({arg!r}).")
    raise Error(f"args[{position}] is a {type(arg).__name__}. Pass a NumPy array or scalar, bytes, or None.")


def _alignment(position: int, dtype: np.dtype[Any]) -> int:
    if dtype.subdtype:
        return _alignment(position, dtype.base)
    if dtype.fields is None:
        return dtype.itemsize if dtype.kind == "c" else dtype.alignment
    fields = [(_alignment(position, each[0]), each[1]) for each in dtype.fields.values()]
    widest = max((alignment for alignment, _ in fields), default=1)
    if dtype.itemsize % widest or any(offset % alignment for alignment, offset in fields):
        raise Error(f"args[{position}] is not laid out as a C structure. Make its dtype with align=True.")
    return widest
