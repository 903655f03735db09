"""`from_triton`: the Launch that a call of a Triton function would make on an H100."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from rrlab.api.opening import Launch
from rrlab.errors import Error
from rrlab.model.arguments import TensorMap, as_array, is_array, memory_of, pack_arguments
from rrlab.model.defaults import Defaults, text_module
from rrlab.model.descriptors import SWIZZLES
from rrlab.model.memory import checked_geometry
from rrlab.model.regions import Region
from rrlab.numerics.formats import has_format

Grid = int | Sequence[int]

_SCALARS = {"i1": "?", "u1": "?", "fp16": "f2", "fp32": "f4", "fp64": "f8"}
_SCALARS |= {f"{kind}{8 * size}": f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)}


def from_triton(kernel: Any, grid: Grid | Callable[[dict[str, Any]], Grid], /, *args: Any, **keywords: Any) -> Launch:
    """The launch of `kernel[grid](*args, **keywords)` on an H100. It needs `rrlab[triton]`, and no GPU.

    Tensors are NumPy arrays or any that speak DLPack, such as PyTorch's. They are copied, and become regions with the
    names of their parameters. A descriptor is Triton's own, or a `TensorMap`. Of an autotuned kernel's configurations,
    the keywords must choose one.
    """
    if not any(each.__module__.startswith("triton.") for each in type(kernel).__mro__):
        raise Error(f"from_triton takes a @triton.jit function, without its [grid], not a {type(kernel).__name__}.")
    from rrlab.api import triton_kernels

    args, keywords = _each(_as_triton_takes, args), _each(_as_triton_takes, keywords)
    function, keywords = triton_kernels.unwrapped(kernel, args, keywords)
    arguments = _by_parameter(function, args, keywords)
    programs, _, _ = checked_geometry(grid(arguments) if callable(grid) else grid, 1, 0)
    built = triton_kernels.compiled(function, _each(_on_device, args), _each(_on_device, keywords))
    facts, (x, y, z) = built.metadata, programs

    layouts = iter(facts.tensordesc_meta or ())
    parameters = [
        parameter
        for name, value in arguments.items()
        for parameter in _parameters(name, built.src.signature[name], _each(_on_device, value), layouts)
    ]
    for size in (facts.global_scratch_size, facts.profile_scratch_size):
        scratch = np.zeros(size * x * y * z * facts.num_ctas, np.uint8)
        parameters.append(_Parameter("", scratch if size else None))
    packed = pack_arguments([each.value for each in parameters], keeps_alignment=True)
    pointing = zip(packed.pointers, (each for each in parameters if each.is_pointer), strict=True)
    ptx = text_module(f"{facts.name}.ptx", triton_kernels.with_source(built.asm["ptx"]).encode())
    return Launch(
        facts.name,
        *checked_geometry((x * facts.num_ctas, y, z), facts.num_warps * facts.warp_size, facts.shared),
        bytes(packed.block),
        packed.allocations,
        packed.pointers,
        defaults=Defaults(ptx, "sm_90", triton_kernels.may_fuse(built)),
        declared_regions=tuple(region for offset, each in pointing if (region := each.region(offset))),
        cluster=(facts.num_ctas, 1, 1) if facts.num_ctas > 1 else None,
    )


def _by_parameter(function: Any, args: Sequence[object], keywords: Mapping[str, object]) -> dict[str, Any]:
    """Without the keywords that are options, such as num_warps."""
    try:
        bound = function.signature.bind(
            *args, **{name: keywords[name] for name in function.arg_names & keywords.keys()}
        )
    except TypeError as error:
        raise Error(f"{function.__name__}({', '.join(function.arg_names)}): {error}.") from None
    bound.apply_defaults()
    return dict(bound.arguments)


def _each(change: Callable[[Any], Any], value: Any) -> Any:
    """Arguments may be tuples, named or not, of further arguments."""
    if isinstance(value, dict):
        return {name: _each(change, item) for name, item in value.items()}
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_each(change, item) for item in value)
    return change(value)


@dataclass(frozen=True)
class _DeviceTensor:
    """What Triton reads of a tensor. Its copy in the launch is as aligned as it is."""

    array: NDArray[Any]
    dtype: Any

    def data_ptr(self) -> int:
        return self.array.ctypes.data


def _as_triton_takes(value: Any) -> Any:
    """Tensors stay the user's own, for heuristics, hooks and the grid to read."""
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, TensorMap):
        return value
    from triton.tools.tensor_descriptor import TensorDescriptor

    if value.swizzle or value.steps is not None:
        raise Error(f"{value!r} has a swizzle or steps. Triton chooses the first, and has no steps.")
    array = value.array
    descriptor = TensorDescriptor(_on_device(array), list(array.shape), _strides(array), np.ravel(value.box).tolist())
    descriptor.padding, descriptor.round_f32_to_tf32 = value.fill, value.tf32
    return descriptor


def _on_device(value: Any) -> Any:
    if hasattr(value, "block_shape"):  # a descriptor, of Triton or of Gluon
        descriptor = copy.copy(value)
        descriptor.base = _on_device(value.base)
        return descriptor
    if is_array(value):
        array = np.atleast_1d(as_array(value, "A tensor"))
        if not (has_format(array.dtype) or array.dtype == bool):
            raise Error(f"A kernel for an H100 takes no tensor of {array.dtype}.")
        return _DeviceTensor(array, array.dtype)
    if hasattr(value, "data_ptr") and hasattr(value, "base"):  # from triton.reinterpret
        return replace(_on_device(value.base), dtype=value.dtype)
    return value


class _Parameter(NamedTuple):
    """One of the PTX. `value` is as `from_arrays` takes it, and `tensor` is what the user sees there."""

    name: str
    value: object
    tensor: NDArray[Any] | None = None

    @property
    def is_pointer(self) -> bool:
        return isinstance(self.value, np.ndarray | TensorMap)

    def region(self, offset: int) -> Region | None:
        if (tensor := self.tensor) is None:
            return None
        dtype = np.uint8 if tensor.dtype == bool else tensor.dtype
        try:
            strides = None if tensor.flags.c_contiguous else _strides(tensor)
            return Region(self.name, offset, dtype, tensor.shape, strides=strides)
        except Error:  # its elements overlap, as those of a broadcast do
            return Region(self.name, offset, dtype, memory_of(tensor).size)


def _parameters(name: str, kind: str | tuple[Any, ...], value: Any, layouts: Iterator[Any]) -> Iterator[_Parameter]:
    """What Triton's launcher makes of an argument. `kind` is its type, as in "*fp16"."""
    if isinstance(kind, tuple):
        for field, inner, item in zip(getattr(value, "_fields", range(len(kind))), kind, value, strict=True):
            yield from _parameters(f"{name}.{field}", inner, item, layouts)
    elif kind.startswith("tensordesc"):
        tensor_map = _tensor_map(name, value, next(layouts))
        yield _Parameter(name, tensor_map, tensor_map.array)
        yield from (_Parameter(name, np.int32(length)) for length in value.shape)
        yield from (_Parameter(name, np.int64(stride)) for stride in value.strides)
    elif isinstance(value, _DeviceTensor) and kind.startswith("*"):
        yield _Parameter(name, memory_of(_checked(name, value.array)), value.array)
    elif kind != "constexpr":
        yield _Parameter(name, _scalar(name, kind, value))


def _scalar(name: str, kind: str, value: Any) -> np.generic:
    if kind == "bf16":  # the launcher cuts it short, and does not round
        return np.uint16(np.float32(value).view(np.uint32) >> 16)
    try:
        return np.array(value, _SCALARS[kind])[()]  # type: ignore[return-value]
    except (KeyError, OverflowError, TypeError):
        raise Error(f"{name} has the type {kind}, and cannot take {value!r}.") from None


def _tensor_map(name: str, descriptor: Any, layout: Mapping[str, Any]) -> TensorMap:
    if layout.get("is_im2col") or layout["fp4_padded"]:
        raise Error(f"{name} is an im2col or a padded fp4 descriptor, which from_triton does not make.")
    base = _checked(name, descriptor.base.array)
    last = sum((length - 1) * stride for length, stride in zip(descriptor.shape, descriptor.strides, strict=True))
    if last >= memory_of(base).size:
        raise Error(f"The descriptor {name} reaches beyond its base, which has {base.size:,} elements.")
    strides = [stride * base.itemsize for stride in descriptor.strides]
    return TensorMap(
        as_strided(memory_of(base), tuple(descriptor.shape), strides).view(base.dtype),
        layout["block_size"],
        swizzle=SWIZZLES[layout["swizzle"]],
        fill=descriptor.padding,
        tf32=getattr(descriptor, "round_f32_to_tf32", False),  # Triton 3.6 lacks it
    )


def _checked(name: str, array: NDArray[Any]) -> NDArray[Any]:
    if any(stride < 0 or stride % array.itemsize for stride in array.strides):
        raise Error(f"{name} has the strides {array.strides} in bytes, which no tensor on a GPU has. Pass a copy.")
    return array


def _strides(array: NDArray[Any]) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]
