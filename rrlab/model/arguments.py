"""A user's arrays, tensors and scalars as the arguments, the bytes and the elements that a launch stores."""

import ctypes
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike, NDArray

from rrlab.errors import Error
from rrlab.model import descriptors, limits
from rrlab.model.contents import Bytes, InMemory, bytes_of
from rrlab.model.images import ARRAY_FORMATS, ArrayFormat, Image, Texels, sampler_from
from rrlab.model.memory import Allocation, Pointer
from rrlab.model.regions import Region
from rrlab.numerics.formats import BF16, E4M3, E5M2, Format, dtype_of, encode, format_of, has_format
from rrlab.numerics.sampler import Sampler

# A parameter is aligned within the constant bank. The first is at these offsets on sm_90, before it, and after it.
BANK_OFFSETS = (0x210, 0x160, 0)

_FIRST_BASE = 0x7F00_0000_0000
_SPACING = 1 << 32  # far apart, so that an overrun faults and does not land in a neighbour
_WIDEST_ACCESS = 16
_AXES = {  # that the array of an image may have, by geometry
    "2d": ("W", "HW", "HWC"),
    "3d": ("DHW", "DHWC"),
    "a1d": ("DW", "DWC"),
    "a2d": ("DHW", "DHWC"),
    "linear": ("W", "WC"),
}

_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__dlpack__")
# What PyTorch wants done before it hands a tensor over. None of these changes a value.
_TORCH_STEPS = ("detach", "cpu", "resolve_neg")

# The numbers and layouts of dlpack.h.
_CPU = 1
_UNSIGNED = 1
_NARROW_FLOATS = {(4, 16): BF16, (10, 8): E4M3, (12, 8): E5M2}  # by type code and bits
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}  # by the capsule's name
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True, eq=False)
class Texture:
    """A texture object over stored elements of shape (W,), (H, W) or (H, W, C).

    `sampler` is words, such as "linear,clamp,normalized". `format` is needed where the dtype does not tell it:
    "unorm8", "unorm16", "snorm8", "snorm16" or "unorm10_10_10_2". Images over the same array share their memory.

    `geometry` is "3d" or "a2d" for the shape (D, H, W) and "a1d" for (D, W), where D counts slices or layers, or
    "linear" for (W,) in linear memory. Channels may follow.
    """

    texels: ArrayLike = field(repr=False)
    sampler: str | Sampler | None = None
    _: KW_ONLY
    format: str | None = None
    geometry: str = "2d"


@dataclass(frozen=True, eq=False)
class Surface:
    """A surface object. `texels`, which it holds before the launch, `format` and `geometry` are as for a Texture."""

    texels: ArrayLike = field(repr=False)
    _: KW_ONLY
    format: str | None = None
    geometry: str = "2d"


class TensorMap:
    """A tiled tensor map (CUtensorMap) of an array, passed by value. `box` and `steps` are in the array's order.

    The array may be a view whose last stride is one element, and whose others are multiples of 16 bytes. `swizzle` is
    0, 32, 64 or 128 bytes. Loads `fill` what is outside the array with "zero" or "nan", and with `tf32` round float32.
    """

    def __init__(
        self,
        array: ArrayLike,
        box: Sequence[int],
        *,
        swizzle: int = 0,
        steps: Sequence[int] | None = None,
        fill: str = "zero",
        tf32: bool = False,
    ) -> None:
        self.array = as_array(array, "The array of a TensorMap")
        self.box, self.swizzle, self.steps, self.fill, self.tf32 = box, swizzle, steps, fill, tf32
        try:
            self._fields = descriptors.tiled_fields(self.array, box, steps, swizzle, fill, tf32)
        except Error as error:
            raise Error(f"TensorMap of {self.array.dtype} with shape {self.array.shape}: {error}") from None

    def __repr__(self) -> str:
        return f"<TensorMap of {self.array.dtype} with shape {self.array.shape}>"

    def descriptor(self, address: int) -> descriptors.EncodedMap:
        if address % descriptors.CHUNK:
            raise Error(f"{self!r} overlaps another argument, and does not start at a multiple of 16 bytes. Copy it.")
        return descriptors.EncodedMap.holding(self._fields | {descriptors.ADDRESS: address})


def memory_of(array: NDArray[Any]) -> NDArray[Any]:
    """The bits of its elements from the first to the last, with those that a view passes over."""
    start, stop = byte_bounds(array)
    stored = array.view(f"u{array.itemsize}")
    return as_strided(stored, [(stop - start) // stored.itemsize], [stored.itemsize], writeable=False)


@dataclass
class Packed:
    block: bytearray = field(default_factory=bytearray)
    allocations: dict[int, Allocation] = field(default_factory=dict)
    pointers: dict[int, Pointer] = field(default_factory=dict)
    images: dict[int, Image] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)

    def append(self, data: bytes, alignment: int) -> int:
        """Add a value to the block as sm_90 would, and return its offset."""
        self.block += bytes(-(BANK_OFFSETS[0] + len(self.block)) % alignment) + data
        return len(self.block) - len(data)


def pack_arguments(
    args: Sequence[object], declared_alignments: Callable[[], Sequence[int]] = list, *, keeps_alignment: bool = False
) -> Packed:
    """A value does not tell whether its parameter is aligned to more than 16 bytes, but the kernel's text does.

    An array that overlaps no other starts its allocation, unless it `keeps_alignment`.
    """
    if not isinstance(args, list | tuple):
        raise Error(f"args must be a list with one value for each parameter, not {type(args).__name__}.")
    packed = Packed()
    arrays = {position: checked_array(position, arg) for position, arg in enumerate(args) if is_array(arg)}
    maps = {position: arg for position, arg in enumerate(args) if isinstance(arg, TensorMap)}
    arrays |= {position: memory_of(each.array) for position, each in maps.items()}
    pointers: dict[int, Pointer] = {}
    for number, group in enumerate(_overlapping_groups(arrays)):
        base = base_after(packed.allocations.values())
        sharing = [arrays[position] for position in group]
        packed.allocations[number], deltas = _allocate(number, base, sharing, keeps_alignment)
        pointers.update({position: Pointer(number, delta) for position, delta in zip(group, deltas, strict=True)})
    images = _images_of({position: arg for position, arg in enumerate(args) if isinstance(arg, Texture | Surface)})

    def append(position: int, data: bytes, alignment: int) -> int:
        if len(data) % (2 * _WIDEST_ACCESS) == 0 and len(declared := declared_alignments()) == len(args):
            alignment = declared[position] or alignment
        return packed.append(data, alignment)

    for position, arg in enumerate(args):
        if image := images.get(position):
            packed.images[packed.append(image.handle.to_bytes(8, "little"), 8)] = image
            continue
        if position not in arrays:
            append(position, *by_value(position, arg))
            continue
        pointer = pointers[position]
        address = packed.allocations[pointer.allocation].base + pointer.delta
        if tensor_map := maps.get(position):
            offset = append(position, bytes(tensor_map.descriptor(address)), descriptors.ALIGNMENT)
        else:
            offset = packed.append(address.to_bytes(8, "little"), 8)
        packed.pointers[offset] = pointer
        array = tensor_map.array if tensor_map else arrays[position]
        if has_format(array.dtype) and not (tensor_map and tensor_map.descriptor(address).has_overlaps):
            packed.regions.append(_region(f"arg{position}", offset, array))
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


def _allocate(
    number: int, base: int, arrays: list[NDArray[Any]], keeps_alignment: bool
) -> tuple[Allocation, list[int]]:
    """One allocation with a copy of the arrays, and where in it each starts."""
    starts = [byte_bounds(array)[0] for array in arrays]
    origin = min(starts)
    if keeps_alignment or len(set(starts)) > 1:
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


def _images_of(arguments: dict[int, Texture | Surface]) -> dict[int, Image]:
    """By position. Handles count from 1, as on NVIDIA's cards."""
    images: dict[int, Image] = {}
    arrays = {position: _array(position, argument) for position, argument in arguments.items()}
    for position, argument in arguments.items():
        texels = _texels_of(position, argument, arrays[position])
        sharing = [earlier for earlier in images if np.may_share_memory(arrays[earlier], arrays[position])]
        if sharing:
            first = images[sharing[0]]
            if first.texels != texels or arguments[sharing[0]].texels is not argument.texels:
                raise Error(
                    f"args[{position}] overlaps args[{sharing[0]}]. "
                    "Give both one array, format and geometry, or copy one."
                )
            key, contents = first.id, first.contents
        else:
            key, contents = len({each.id for each in images.values()}), InMemory(bytes_of(arrays[position].copy()))
        given = argument.sampler if isinstance(argument, Texture) else None
        images[position] = Image(
            key,
            "texture" if isinstance(argument, Texture) else "surface",
            len(images) + 1,
            texels,
            None if given is None else sampler_from(given),
            "an array",
            contents,
        )
    return images


def _array(position: int, argument: Texture | Surface) -> NDArray[Any]:
    """With the shape (D, H, W, C)."""
    geometry = argument.geometry
    choices = [each for each in _AXES if each != "linear" or isinstance(argument, Texture)]
    if geometry not in choices:
        raise Error(f"The geometry of args[{position}] can be {', '.join(choices)}, but not {geometry!r}.")
    array = as_array(argument.texels, f"args[{position}]") if is_array(argument.texels) else None
    axes = next((each for each in _AXES[geometry] if array is not None and len(each) == array.ndim), None)
    if array is None or axes is None or not array.size:
        shapes = " or ".join(f"({', '.join(each)})" for each in _AXES[geometry])
        raise Error(f"args[{position}] needs its texels as a NumPy array or a tensor of shape {shapes}.")
    return np.expand_dims(array, [number for number, axis in enumerate("DHWC") if axis not in axes])


def _texels_of(position: int, argument: Texture | Surface, array: NDArray[Any]) -> Texels:
    depth, height, width, count = array.shape
    fitting = [
        each
        for each in ARRAY_FORMATS.values()
        if each.element == format_of(array.dtype) and count in ((each.elements,) if each.elements else (1, 2, 4))
    ]
    chosen = next((each for each in fitting if argument.format in (None, each.name, each.family)), None)
    if chosen is None:
        raise Error(f"args[{position}] has {count} x {array.dtype} in a texel. {_advice(argument.format, fitting)}")
    return Texels(width, height, 4 if chosen.is_packed else count, chosen, chosen, depth, geometry=argument.geometry)


def _advice(name: str | None, fitting: list[ArrayFormat]) -> str:
    if fitting:
        return f"Its format can be {' or '.join(each.family for each in fitting)}, but not {name!r}."
    return "CUDA's arrays have 1, 2 or 4 integers of up to 32 bits, or as many float16 or float32."


def is_array(values: object) -> bool:
    """Whether it is an array of any library. NumPy's scalars are not."""
    return not isinstance(values, np.generic) and any(hasattr(values, name) for name in _ARRAY_PROTOCOLS)


def as_array(values: Any, what: str, orders: Iterable[Sequence[str]] = ()) -> NDArray[Any]:
    """Any array-like or DLPack tensor, with its own type. It may share the memory of `values`.

    A DataArray is transposed to the order of dimensions that has its names, since equal lengths would hide that.
    """
    dims = tuple(getattr(values, "dims", ()))
    fitting = {tuple(order) for order in orders if dims and set(order) == set(dims)}
    try:
        return _converted(values.transpose(*fitting.pop()) if len(fitting) == 1 else values)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise Error(f"{what} is not an array that can be read: {error}") from None


def _converted(values: Any) -> NDArray[Any]:
    if not hasattr(values, "__dlpack__"):
        return np.asarray(values)
    for step in _TORCH_STEPS:
        if hasattr(values, step):
            values = getattr(values, step)()
    with suppress(TypeError, RuntimeError):  # NumPy lacks its type, or it is on a device
        if not (array := np.asarray(values)).dtype.hasobject or isinstance(values, np.ndarray):
            return array
    return _from_dlpack(values)


def are_bits(dtype: np.dtype[Any], element: Format) -> bool:
    """Unsigned integers as wide as a float stand for its bits."""
    return element.is_float and dtype.kind == "u" and dtype.itemsize == element.size


def bits_note(what: str, dtype: np.dtype[Any], element: Format) -> str:
    return (
        f"{what} is {dtype.name}, and was read as the bits of {element} values, not as numbers. "
        "If numbers are meant, convert it to a float type first."
    )


def check_are_dicts(**keywords: object) -> None:
    for keyword, given in keywords.items():
        if not isinstance(given, Mapping | None):
            raise Error(f"{keyword}= takes a dict of what is to change, not a {type(given).__name__}.")


def as_buffer(allocation: Allocation, data: ArrayLike) -> Bytes:
    what, size = f"Alloc {allocation.id}", allocation.size
    array = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else as_array(data, what)
    if array.dtype.hasobject or array.nbytes != size:
        raise Error(f"{what} has {size:,} bytes, but its array has {array.nbytes:,} of {array.dtype}.")
    return bytes_of(array)


def revised(
    old: NDArray[Any],
    values: ArrayLike,
    element: Format,
    dims: Sequence[str],
    what: str,
    notes: list[str],
) -> NDArray[Any]:
    """A copy of `values` as stored elements. If they are taken as bits, that is added to `notes`."""
    array = as_array(values, what, [dims])
    if array.shape != old.shape or array.dtype.kind in "OSUc":
        raise Error(f"{what} takes real numbers of shape {old.shape}, not {array.dtype} of shape {array.shape}.")
    if are_bits(array.dtype, element):
        notes.append(bits_note(f"{what}: the array", array.dtype, element))
        return array.astype(array.dtype.newbyteorder("=")).view(old.dtype)
    try:
        new = encode(array, element).copy()
    except Error as error:
        raise Error(f"{what}: {error}") from None
    if element.is_float and array.dtype != old.dtype:
        with np.errstate(invalid="ignore"):
            np.copyto(new, old, where=np.isnan(old) & np.isnan(new))
    return new


class _TensorHead(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


def _from_dlpack(tensor: Any) -> NDArray[Any]:
    """With the narrow floats that NumPy itself refuses. It shares the tensor's memory, unless that is on a device."""
    export = _Export(tensor)
    array: NDArray[Any] = np.from_dlpack(export)
    return array.view(dtype_of(export.narrow)) if export.narrow else array


class _Export:
    """Hands a tensor to NumPy, with narrow floats labelled as unsigned integers."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.narrow: Format | None = None

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU, 0

    def __dlpack__(self, **options: Any) -> Any:
        if self._tensor.__dlpack_device__()[0] != _CPU:
            options |= {"dl_device": (_CPU, 0), "copy": True}
        capsule = self._tensor.__dlpack__(**options)
        name = _capsule_name(capsule)
        head = _TensorHead.from_address(_capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name])
        if narrow := _NARROW_FLOATS.get((head.code, head.bits)):
            self.narrow, head.code = narrow, _UNSIGNED
        return capsule
