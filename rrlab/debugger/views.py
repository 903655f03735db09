"""A block's state as labelled arrays."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray

from rrlab.capture.launch import Launch
from rrlab.debugger.cells import TracedExecution, matrix_values
from rrlab.debugger.cursor import Cursor
from rrlab.debugger.trace import Trace
from rrlab.errors import Error
from rrlab.machine.clusters import Clusters
from rrlab.machine.registers import Register
from rrlab.machine.runtime.block import view_of
from rrlab.machine.state import RANK_SHIFT, WINDOW_SIZE, WINDOWS
from rrlab.numerics.formats import Format, decode, format_of
from rrlab.numerics.layouts import Position

MATRIX_DIMS = {"a": ("m", "k"), "b": ("k", "n"), "c": ("m", "n"), "d": ("m", "n")}
_SPACES = ("shared", "local", "const", "param")


def timeline(trace: Trace, clusters: Clusters) -> xr.Dataset:
    last = trace.entries[trace.starts[1:] - 1]
    lines = np.array([step.origin.line for step in trace.program.steps], np.int32)
    ranks, warps = np.divmod(last["warp"], clusters.warps)
    columns = {"line": lines[last["row"]], "warp": warps, "mask": last["active"].copy()}
    if clusters.size > 1:
        columns["rank"] = ranks
    return xr.Dataset({name: ("step", column) for name, column in columns.items()})


def register(cursor: Cursor, item: Register, dtype: Format | DTypeLike, threads: int) -> xr.DataArray:
    width, held = item.width, cursor.player.register(item, cursor.time)
    bits = held.reshape(-1, *held.shape[2:])[cursor.first_thread :][:threads].copy()
    values: NDArray[Any]
    if width == 1:
        values, name = bits, "pred"
    elif isinstance(dtype, str) and dtype == "hex":
        values = np.array([f"0x{each.tobytes()[::-1].hex()}" for each in bits])
        name = "hex"
    else:
        element = dtype if isinstance(dtype, Format) else format_of(dtype)
        element = format_of("u64") if element.bits > 64 else element
        if element.bits > width:
            raise Error(f"{item.name} has {width} bits, too few for {element}.")
        parts = decode(bits.reshape(threads, -1).view(f"u{element.size}"), element)
        values, name = parts if parts.shape[1] > 1 else parts[:, 0], element.name
    coordinates = {"thread": np.arange(threads)}
    return xr.DataArray(values, coordinates, ("thread", "part")[: values.ndim], item.name, {"format": name})


def address_of(launch: Launch, place: int | tuple[int | str, int], rank: int = 0) -> int:
    """The generic address of a device address, (allocation, offset) or (state space, address).

    A shared address without a rank of its own is taken to be in the block of `rank`.
    """
    space, offset = place if isinstance(place, tuple) and len(place) == 2 else (None, place)
    if not isinstance(offset, Integral) or not 0 <= int(offset) < 1 << 64:
        raise Error(f'{place!r} is not an address, an (allocation, offset) or a ("shared", address).')
    if space is None:
        return int(offset)
    if isinstance(space, str) and space not in _SPACES:
        raise Error(f"There is no memory {space!r}. Give an allocation's id, or one of {', '.join(_SPACES)}.")
    if int(offset) >= (WINDOW_SIZE if isinstance(space, str) else launch.allocations[space].size):
        raise Error(f"Offset {int(offset):#x} is outside {space if isinstance(space, str) else f'alloc {space}'}.")
    if space == "shared" and not int(offset) >> RANK_SHIFT:
        offset = int(offset) + (rank << RANK_SHIFT)
    return int(offset) + (WINDOWS[space] if isinstance(space, str) else launch.allocations[space].base)


def thread_number(launch: Launch, thread: Any) -> int:
    if isinstance(thread, Sequence) and 1 <= len(thread) <= 3:
        place = (*thread, 0, 0)[:3]
        sizes = zip(place, launch.block, strict=True)
        if all(isinstance(each, Integral) and 0 <= int(each) < size for each, size in sizes):
            return int(np.ravel_multi_index(place, launch.block, order="F"))
    elif isinstance(thread, Integral) and 0 <= int(thread) < math.prod(launch.block):
        return int(thread)
    raise Error(f"There is no thread {thread!r} in a block of {launch.block}.")


def memory(
    cursor: Cursor, space: int | str, dtype: DTypeLike, start: int | None, count: int | None, thread: int
) -> xr.DataArray:
    """Shared memory does not begin at 0; what lies before it is left out."""
    if not all(each is None or (isinstance(each, Integral) and each >= 0) for each in (start, count)):
        raise Error(f"start and count cannot be {start!r} and {count!r}.")
    player, rank = cursor.player, cursor.rank
    if space == "shared" and start and 0 < start >> RANK_SHIFT < player.clusters.size:  # as a register holds it
        rank, start = divmod(int(start), 1 << RANK_SHIFT)
    player.seek(cursor.time)
    element, origin = format_of(dtype), address_of(player.setup.launch, (space, 0), rank)
    bases = player.machine.segments["base"].view(np.uint64) - np.uint64(origin)
    found = np.flatnonzero(bases < (WINDOW_SIZE if isinstance(space, str) else 1))
    data = view_of(player.machine.segments[found[0]], thread) if len(found) else np.zeros(0, np.uint8)
    first = int(bases[found[0]]) if len(found) else 0
    start = max(start or 0, first)
    data = data[start - first :][: None if count is None else count * element.size]
    values = decode(data[: len(data) // element.size * element.size].copy().view(f"u{element.size}"), element)
    offsets = start + element.size * np.arange(len(values))
    return xr.DataArray(values, {"offset": offsets}, "offset", str(space), {"format": element.name})


def matrices(run: TracedExecution) -> xr.Dataset:
    variables = {
        role.upper(): _labelled(role, matrix_values(run, role)).assign_attrs(
            format=getattr(run.product, role).format.name
        )
        for role in MATRIX_DIMS
    }
    if run.product and run.product.picks is not None:
        variables["A"] = variables["A"].rename(k="stored").assign_coords(picks=(("m", "stored"), run.product.picks[0]))
    return xr.Dataset(variables, attrs={"instruction": run.step.origin.opcode})


def as_matrix(role: str, elements: Mapping[Position, Any], dtype: DTypeLike) -> xr.DataArray:
    array = np.zeros(np.max(list(elements), axis=0) + 1, dtype)
    array[tuple(np.transpose(list(elements)))] = np.array(list(elements.values()), dtype)
    return _labelled(role, array)


def _labelled(role: str, array: NDArray[Any]) -> xr.DataArray:
    """With a dimension "product" only for the one instruction that computes four."""
    matrix = xr.DataArray(array, dims=("product", *MATRIX_DIMS[role]))
    return matrix if len(array) > 1 else matrix[0]
