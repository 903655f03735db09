"""Find a variable of the source by its name, and read it."""

import itertools
import math
import re
from collections.abc import Iterator

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from rrlab.debugger.cells import Cell, Held, Stored
from rrlab.debugger.cursor import Cursor
from rrlab.debugger.player import Player
from rrlab.display import list_text
from rrlab.errors import Error, suggestion
from rrlab.machine.program import Listing, Origin
from rrlab.machine.registers import Constant, Register
from rrlab.machine.state import LANES, RANK_SHIFT, window_of
from rrlab.machine.symbols import COMPONENTS, SourceType, SourceVariable
from rrlab.numerics.formats import PRED, Format, decode

_SELECTOR = re.compile(r"\.(\w+)|\[(\d{1,18})\]")
_PATH = re.compile(rf"([^.\[\]]+)((?:{_SELECTOR.pattern})*)")
_MOST_VALUES = 1 << 26


def in_scope(listing: Listing, origin: Origin) -> dict[str, SourceVariable]:
    """By name, without those that others hide."""
    found: dict[str, SourceVariable] = {}
    for each in listing.variables(origin):
        found.setdefault(each.name, each)
    return found


def find_variable(listing: Listing, origin: Origin, path: str) -> SourceVariable:
    """`path` is a name and what selects from it, as in `lights[2].colour.x`."""
    if not isinstance(path, str) or not (parsed := _PATH.fullmatch(path.replace(" ", ""))):
        raise Error(f"{path!r} names no variable. Write it as in lights[2].colour.x, with numbers as indices.")
    known = in_scope(listing, origin)
    if (variable := known.get(parsed[1])) is None:
        there = f" There are {list_text(known, most=12)}." if known else f" {listing.conventions.advice_for_variables}"
        raise Error(f"No variable {parsed[1]!r} is in scope at this step.{suggestion(parsed[1], known) or there}")
    for member, index in _SELECTOR.findall(parsed[2]):
        variable = _member(variable, member) if member else _element(variable, int(index))
    return variable


def variable_named(player: Player, origin: Origin, name: str) -> SourceVariable | None:
    """What a name that may also be a register's stands for: None if it is to be taken for a register."""
    listing = player.program.listing
    known, start = in_scope(listing, origin), re.split(r"[.\[]", str(name))[0].strip()
    if name in player.names:
        is_variable = start in known and listing.conventions.names_registers
    else:
        is_variable = start in known or (bool(known) and not start.startswith("%"))
    return find_variable(listing, origin, name) if is_variable else None


def _element(variable: SourceVariable, index: int) -> SourceVariable:
    if index >= variable.type.count:
        has = f"has {variable.type.count:,} elements" if variable.type.element else "is no array"
        raise Error(f"There is no {variable.name}[{index}]: {variable.name} {has}.")
    return variable.element(index)


def _member(variable: SourceVariable, name: str) -> SourceVariable:
    members = variable.members()
    if variable.type.is_vector:
        for letters in (COMPONENTS, "rgba"):
            members |= {each: variable.element(index) for index, each in enumerate(letters[: variable.type.count])}
    if name not in members:
        there = f" It has {list_text(members)}." if members else ""
        raise Error(f"{variable.name} has no member {name!r}.{suggestion(name, members) or there}")
    return members[name]


def cell_of(player: Player, variable: SourceVariable, part: int, time: int, thread: int) -> Cell:
    """Of one of its scalars."""
    scalar = next(itertools.islice(variable.scalars(), part, None), None) if part >= 0 else None
    if scalar is None or scalar.type.format is None:
        raise Error(f"{variable.name} has no part {part}.")
    if scalar.registers is None:
        return Stored(time, thread, 8 * _address(player, scalar, time, thread), scalar.type.format)
    if (item := _kept(player, scalar, scalar.start)) is None:
        raise _not_kept(scalar)
    return Held(time, thread, item, 0, scalar.type.format)


def read_variable(cursor: Cursor, variable: SourceVariable) -> xr.DataArray | xr.Dataset:
    """A structure, or an array of them, has an array for each member. What the compiler did not keep is NaN."""
    arrays = {}
    for path, offsets, element in _arrays(variable.type, "", np.zeros((), np.int64)):
        read = _from_memory if variable.registers is None else _from_registers
        if (values := read(cursor, variable, offsets, element)) is not None:
            dims = [f"{path}_{axis}" if path else f"dim_{axis}" for axis in range(offsets.ndim)]
            threads = {"thread": np.arange(len(values))} if values.ndim > offsets.ndim else {}
            arrays[path] = xr.DataArray(values, threads, [*threads, *dims], variable.name, {"format": element.name})
    if not arrays:
        raise _not_kept(variable)
    return arrays[""] if "" in arrays else xr.Dataset(arrays, attrs={"variable": variable.name})


def _arrays(kind: SourceType, path: str, offsets: NDArray[np.int64]) -> Iterator[tuple[str, NDArray[np.int64], Format]]:
    """For each member that is no structure, the offsets of its scalars, with an axis for each index."""
    if kind.format:
        yield path, np.asarray(offsets), kind.format
    elif kind.element and kind.count:
        if offsets.size * kind.count > _MOST_VALUES:
            raise Error(f"The variable has over {_MOST_VALUES:,} values. Read a part of it.")
        yield from _arrays(kind.element, path, np.add.outer(offsets, kind.stride * np.arange(kind.count)))
    for name, offset, member in kind.members:
        yield from _arrays(member, f"{path}.{name}" if path else name, offsets + offset)


def _from_registers(
    cursor: Cursor, variable: SourceVariable, offsets: NDArray[np.int64], element: Format
) -> NDArray[np.generic] | None:
    player, time, first = cursor.player, cursor.time, cursor.first_thread
    items = [_kept(player, variable, variable.start + offset) for offset in offsets.ravel().tolist()]
    if not any(items):
        return None
    bits = np.zeros((math.prod(player.setup.launch.block), len(items)), f"u{_size(element)}")
    for number, item in enumerate(items):
        if item:
            held = np.array([item.bits]) if isinstance(item, Constant) else player.register(item, time).ravel()[first:]
            bits[:, number] = held[: len(bits)]
    values = _decoded(bits, element)
    if not all(items):
        values = np.where([bool(item) for item in items], values.astype(np.float64), np.nan)
    return values.reshape(len(bits), *offsets.shape)


def _from_memory(
    cursor: Cursor, variable: SourceVariable, offsets: NDArray[np.int64], element: Format
) -> NDArray[np.generic] | None:
    """Only local memory differs from thread to thread."""
    player, time, first = cursor.player, cursor.time, cursor.first_thread
    size, is_own = _size(element), window_of(variable.start) == "local"
    extent = int(offsets.max()) + size
    threads = range(first, first + (math.prod(player.setup.launch.block) if is_own else 1))
    data = b"".join(player.read(_address(player, variable, time, each), extent, time, each) for each in threads)
    if len(data) < extent * len(threads):
        raise Error(f"{variable.name} does not lie wholly in the memory that the launch has. Read a part of it.")
    chosen = np.frombuffer(data, np.uint8).reshape(-1, extent)[:, offsets[..., None] + np.arange(size)]
    values = _decoded(np.ascontiguousarray(chosen).view(f"u{size}")[..., 0], element)
    return values if is_own else values[0, ...]


def _address(player: Player, variable: SourceVariable, time: int, thread: int) -> int:
    if window_of(variable.start) == "shared":
        return variable.start + (thread // player.first_thread(1) << RANK_SHIFT)
    if variable.frame is None:
        return variable.start
    return variable.start + int(player.register(variable.frame, time)[divmod(thread, LANES)])


def _kept(player: Player, variable: SourceVariable, index: int) -> Register | Constant | None:
    """A register that no step uses has no slot."""
    item = variable.registers[index] if variable.registers and index < len(variable.registers) else None
    return item if isinstance(item, Constant) or item in player.executable.slots.offsets else None


def _not_kept(variable: SourceVariable) -> Error:
    return Error(f"{variable.name} has no value at this step: it is never used, or the compiler did not keep it.")


def _size(element: Format) -> int:
    return max(element.size, 1)


def _decoded(bits: NDArray[np.unsignedinteger], element: Format) -> NDArray[np.generic]:
    return np.asarray(bits != 0 if element is PRED else decode(bits, element))
