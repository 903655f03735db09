"""Loads and stores of emulated memory. Every access of every instruction is checked here.

An access is `aligned` unless it says otherwise: its size is a power of two, and other addresses than multiples fault.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from rrlab.machine.access_logs import note_lanes, note_outcome, note_range, trace_access
from rrlab.machine.state import (
    ALL_LANES,
    LANES,
    RANK_SHIFT,
    SEGMENT,
    WINDOW_SIZE,
    WINDOWS,
    Allows,
    Fault,
    Reduction,
    Signal,
)
from rrlab.machine.warp import Warp, each_lane, for_all_lanes, lanes_of, mask_of
from rrlab.numerics import lanes
from rrlab.numerics.formats import U8, U32, U64, Format, unsigned
from rrlab.numerics.lanes import Buffer, Cell, Record, Value, constant, loop, repeat, trailing_zeros, when, where

# "global" or a key of WINDOWS; None for generic addresses. "shared" is the running block's own memory, and "cluster"
# the shared memory of any block of its cluster.
Space = str | None

_GROUP = 8  # lanes
_WIDEST_QUICK = 16  # bytes of a lane, in an access to shared memory that tries a short cut


class Located(NamedTuple):
    hosts: Value  # for each lane, where its bytes are on the host; lanes outside the mask point at zeros
    mask: Value  # the lanes that have an address


class RegisterList:
    """32-bit registers that a loop can index, so that a long list makes no long handler. All lanes are written."""

    def __init__(self, warp: Warp, slots: Buffer, count: int) -> None:
        self._registers, self._slots, self._count = warp.registers, slots, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Value) -> Value:
        return lanes.load(self._registers + self._slots[index].to(U64), U32, LANES)

    def __setitem__(self, index: Value, value: Value) -> None:
        lanes.store(self._registers + self._slots[index].to(U64), value)


def load(
    warp: Warp, space: Space, address: Value, element: Format, count: int = 1, *, aligned: bool = True
) -> list[Value]:
    """`count` neighbouring elements for each lane."""
    if len(address) == 1:
        host = locate(warp, space, address, element.size * count, mask=constant(1, U32), aligned=aligned).hosts[0]
        return [Buffer(host, element)[index].tile(LANES) for index in range(count)]
    size = element.size * count
    if space != "shared" or size > _WIDEST_QUICK:
        return load_rows(warp, space, address, size, aligned=aligned).read(0, LANES * size).view(element).split(count)
    word = unsigned(8 * min(size, 4))
    loaded = Cell(constant(0, word, LANES * size // word.size))
    memory, offsets, is_quick = _in_shared_memory(warp, address, size, aligned)
    with when(is_quick, likely=True):
        _load_groups(memory, offsets, size, loaded)
    with when(~is_quick, likely=False):
        loaded.value = load_rows(warp, space, address, size, aligned=aligned).read(0, LANES * size).view(word)
    return loaded.value.view(element).split(count)


def _in_shared_memory(warp: Warp, address: Value, size: int, aligned: bool) -> tuple[Buffer, Value, Value]:
    """The block's shared memory, each lane's offset in it, and whether `locate` would have nothing to report.

    Offsets have 32 bits, so this takes a fraction of the time. Those of the lanes that do not run are 0.
    """
    segment = Record(warp.field("shared_segment"), SEGMENT)
    address, start = address.to(U32), segment["base"].to(U32)
    offsets = Cell(address - start)
    with when(warp.mask != ALL_LANES, likely=False):
        offsets.value &= warp.ones(U32)
    # The sign bit is set in an offset that is negative, and in the room after one that is too high.
    room = (segment["size"] - size).to(U32) - offsets.value
    wrong_bits = (offsets.value | room).reduce("or") & 1 << 31
    if aligned:
        wrong_bits |= (offsets.value.reduce("or") | start) & size - 1
    return Buffer(segment["host"].view(U64), U8), offsets.value, (wrong_bits == 0) & (warp.block["trace"] == 0)


def _load_groups(memory: Buffer, offsets: Value, size: int, loaded: Cell) -> None:
    """In a tile, each group of neighbouring lanes mostly reads one place, or places side by side."""
    word, words = loaded.value.format, len(loaded.value) // LANES
    each = Buffer.holding(offsets)

    def read(lane: Value | int, count: int) -> Value:
        return lanes.load(memory.at(each[lane]), word, count * words)

    is_alike, is_in_line = _are_spaced(offsets, 0), _are_spaced(offsets, size)
    with when(is_alike):
        loaded.value = lanes.concatenate([read(first, 1).tile(_GROUP) for first in range(0, LANES, _GROUP)])
    with when(~is_alike):
        with when(is_in_line):
            loaded.value = lanes.concatenate([read(first, _GROUP) for first in range(0, LANES, _GROUP)])
        with when(~is_in_line):
            gathered = lanes.scratch(word, LANES * words)
            with loop(LANES, _GROUP) as first:
                gathered[first * words] = lanes.concatenate([read(first + lane, 1) for lane in range(_GROUP)])
            loaded.value = gathered.read(0, LANES * words)


def _are_spaced(offsets: Value, distance: int) -> Value:
    """Whether the lanes of each group lie that far apart."""
    steps = constant([lane % _GROUP * distance for lane in range(LANES)], U32)
    return (offsets ^ offsets[::_GROUP].repeat(_GROUP) + steps).reduce("or") == 0


def load_rows(
    warp: Warp,
    space: Space,
    address: Value,
    size: int,
    mask: Value | None = None,
    rows: int = LANES,
    *,
    aligned: bool = True,
) -> Buffer:
    """The `size` bytes of each of the first `rows` lanes, one after the other; zeros for those outside the mask."""
    mask = (warp.mask if mask is None else mask) & (1 << rows) - 1
    has_short_cut = space in (None, "global") and rows == LANES
    start = Cell(_locate_in_line(warp, space, address, size, mask, write=False) if has_short_cut else constant(0, U64))
    with when(start.value == 0):
        hosts, _ = locate(warp, space, address, size, mask=mask, aligned=aligned)
        start.value = hosts[0]
        with when(~_are_contiguous(hosts[:rows], size)):
            each, gathered = Buffer.holding(hosts), lanes.scratch(U8, rows * size)
            with loop(rows, 8) as first:
                for lane in range(8):
                    gathered[(first + lane) * size] = _bytes_at(each[first + lane], size)
            start.value = gathered.address
    return Buffer(start.value, U8)


def store(warp: Warp, space: Space, address: Value, values: Sequence[Value], *, aligned: bool = True) -> None:
    """Store each lane's values side by side. Where lanes share an address, the lowest wins, as on an H100."""
    data, size = lanes.interleave(values), len(values) * values[0].format.size
    if space != "shared" or size > _WIDEST_QUICK:
        store_rows(warp, space, address, data, size, aligned=aligned)
        return
    memory, offsets, is_quick = _in_shared_memory(warp, for_all_lanes(address), size, aligned)
    is_in_line = (offsets ^ offsets[0] + warp.lane * size).reduce("or") == 0
    at_once = is_quick & is_in_line & (warp.mask == ALL_LANES)
    with when(at_once):
        lanes.store(memory.at(offsets[0]), data)
    with when(~at_once):
        store_rows(warp, space, address, data, size, aligned=aligned)


def store_rows(warp: Warp, space: Space, address: Value, data: Value, size: int, *, aligned: bool = True) -> None:
    """Store successive pieces of `data` at the addresses of as many lanes as there are pieces."""
    rows = len(data) * data.format.size // size
    has_short_cut, mask = space in (None, "global") and rows == LANES, warp.mask & (1 << rows) - 1
    start = Cell(_locate_in_line(warp, space, address, size, mask, write=True) if has_short_cut else constant(0, U64))
    with when(start.value == 0):
        hosts, mask = locate(warp, space, address, size, write=True, mask=mask, aligned=aligned)
        with when(warp.block["watched"] != 0, likely=False):
            _store_and_compare(warp, hosts, mask, data, size)
        start.value = where((mask == (1 << rows) - 1) & _are_contiguous(hosts[:rows], size), hosts[0], 0)
        with when(start.value == 0):
            each, pieces = Buffer.holding(hosts), Buffer.holding(data.view(U8))
            with each_lane(lanes.reverse_bits(mask)) as from_top:
                lane = LANES - 1 - from_top
                lanes.store(each[lane], _bytes_at(pieces.at(lane * size), size))
    with when(start.value != 0):
        lanes.store(start.value, data)
    if space not in ("shared", "cluster", "local"):
        warp.block["stores"] += 1


def _store_and_compare(warp: Warp, hosts: Value, mask: Value, data: Value, size: int) -> None:
    each, pieces, changed = Buffer.holding(hosts), Buffer.holding(data.view(U8)), Cell(constant(0, U32))
    with each_lane(lanes.reverse_bits(mask)) as from_top:
        lane = LANES - 1 - from_top
        piece = lanes.load(pieces.at(lane * size), U8, size)
        changed.value |= (lanes.load(each[lane], U8, size) != piece).any().to(U32) << lane
        lanes.store(each[lane], piece)
    note_outcome(warp, changed.value)


def update(
    warp: Warp,
    space: Space,
    address: Value,
    like: Value,
    function: Callable[[Value, Value], Value],
    reduction: Reduction | None = None,
) -> Value:
    """Atomically replace each lane's elements by `function(old, lane)`, from the lowest lane up. Returns the old ones.

    `like` has the format and the number of all lanes' elements.
    """
    count = len(like) // LANES
    hosts, mask = locate(warp, space, address, like.format.size * count, write=True, reduction=reduction)
    each, results = Buffer.holding(hosts), Buffer.holding(like.like(0))
    changed = Cell(constant(0, U32))
    with locked(warp, needed=space not in ("shared", "cluster")), each_lane(mask) as lane:
        results[lane * count] = old = lanes.load(each[lane], like.format, count)
        new = function(old, lane)
        with when((new.bits != old.bits).any()):  # a failed compare must not undo another host thread's plain store
            lanes.store(each[lane], new)
            changed.value |= constant(1, U32) << lane
    note_outcome(warp, changed.value)
    return results.read(0, len(like))


def poll(warp: Warp, space: Space, address: Value, values: Sequence[Value]) -> None:
    """Tell the scheduler whether a statement read just what it read last time, as a waiting thread does."""
    assert warp.last_poll is not None
    address = for_all_lanes(generic(space, address))
    seen = address
    for value in values:
        for word in value.view(U64).split(2) if value.format.bits > 64 else [value.bits.to(U64)]:
            seen = seen * 0x9E3779B97F4A7C15 + word
    before = lanes.load(warp.last_poll, U64, LANES)
    lanes.store(warp.last_poll, where(warp.active, seen, before))
    is_fresh = mask_of(seen != before) & warp.mask != 0
    with when(is_fresh):
        warp.note_progress()
    with when(~is_fresh):
        lane = trailing_zeros(warp.mask)
        warp.give_way(lane, address[lane])


def window_start(space: Space) -> int | None:
    return WINDOWS.get("shared" if space == "cluster" else space or "")


def generic(space: Space, address: Value) -> Value:
    window = window_start(space)
    return address.to(U64) if window is None else address.to(U32).to(U64) + window


def is_in_window(space: str, address: Value) -> Value:
    return address - WINDOWS[space] < WINDOW_SIZE


def in_block(rank: Value, address: Value) -> Value:
    """The same place as a shared address, or a generic one, in the block of a rank."""
    return address & ~(0xFF << RANK_SHIFT) | (rank.to(address.format) & 0xFF) << RANK_SHIFT


def rank_of(address: Value) -> Value:
    return address.to(U32) >> RANK_SHIFT


def shared_address(warp: Warp, space: Space, address: Value) -> Value:
    """Each lane's address in the cluster's shared memory, for instructions whose generic addresses must point there."""
    address = for_all_lanes(address)
    if space is None:
        address = address.to(U64)
        warp.fail_in(mask_of(~is_in_window("shared", address)) & warp.mask, Fault.NOT_SHARED, address)
    return _as_meant(warp, space, address).to(U32)


def locate(
    warp: Warp,
    space: Space,
    address: Value,
    size: int,
    *,
    write: bool = False,
    mask: Value | None = None,
    aligned: bool = True,
    reduction: Reduction | None = None,
) -> Located:
    """Translate and check the addresses of the running lanes, or of `mask`, and log what will be written.

    Each turn of the loop serves all lanes in the segment of the first lane left, so one turn is the rule.
    """
    address = generic(space, _as_meant(warp, space, address))
    if write:
        address = for_all_lanes(address)
    found = Cell(warp.mask if mask is None else mask)
    if aligned:
        warp.fail_in(mask_of(address & size - 1 != 0) & found.value, Fault.MISALIGNED, address, size)

    left, each = Cell(found.value), Buffer.holding(address)
    hosts = Cell(warp.block.at("zeros").tile(len(address)))
    with repeat(lambda: left.value != 0):
        lane = trailing_zeros(left.value)
        segment = _segment(warp, space, each[lane])
        offset = address - segment["base"].view(U64)
        inside = mask_of(offset < _offset_limit(segment, space, size, write, reduction)) & left.value
        host = offset + segment["host"].view(U64)
        if space in (None, "local"):
            thread = warp.lane[: len(address)].to(U64) + warp.field("warp") * LANES
            host += thread * segment["stride"].view(U64)
        hosts.value = where(lanes_of(inside)[: len(address)], host, hosts.value)
        if space in (None, "global"):
            noted = _new_reductions(warp, segment, host, inside) if reduction else inside
            note_lanes(warp, segment, offset, size, noted, write)
        with when(inside >> lane & 1 == 0, likely=False):
            _go_astray(warp, Fault.WRITE if write else Fault.READ, lane, each[lane], size)
            found.value &= ~(1 << lane)
        left.value &= found.value & ~inside
    traced = found.value if len(address) == LANES else where(found.value != 0, warp.mask, 0)
    trace_access(warp, address, size, write, traced)
    return Located(hosts.value, found.value)


def _new_reductions(warp: Warp, segment: Record, hosts: Value, mask: Value) -> Value:
    """In a machine's own copy, the lanes that are the first at their element. A mark for each byte follows the copy.

    Only those need logging, since the lowest block owns a byte, and outside clusters a machine's blocks rise.
    """
    new = Cell(mask)
    with when((segment["allows"] & Allows.ONLY_REDUCTIONS != 0) & (warp.field("blocks") == 1)):
        marks = Buffer.holding(hosts + segment["size"].view(U64))
        with each_lane(mask) as lane:
            new.value ^= lanes.load(marks[lane], U8).to(U32) << lane
            lanes.store(marks[lane], constant(1, U8))
    return new.value


def locate_range(
    warp: Warp,
    space: Space,
    lane: Value,
    address: Value,
    size: Value,
    alignment: int,
    *,
    write: bool = False,
    least: Value | None = None,
) -> tuple[Buffer, Value]:
    """Like `locate`, for one lane's long range of shared or global memory. Returns also how many bytes are there.

    With `least`, only that many have to be.
    """
    address = generic(space, _as_meant(warp, space, address))
    with when(address % alignment != 0, likely=False):
        warp.describe_fault(Fault.MISALIGNED, lane, address, alignment)
        warp.fail()
    segment = _segment(warp, space, address)
    offset, limit = address - segment["base"].view(U64), _offset_limit(segment, space, 1, write)
    inside = lanes.minimum(size, where(offset < limit, limit - offset, 0) & -alignment)
    with when(inside < (size if least is None else least), likely=False):
        _go_astray(warp, Fault.WRITE if write else Fault.READ, lane, address, size)
    if space == "global":
        with when(inside > 0):
            note_range(warp, segment, offset, inside, write)
    trace_access(warp, address, inside, write, (inside > 0).to(U32) << lane.to(U32))
    return Buffer(offset + segment["host"].view(U64), U8), inside


def _locate_in_line(warp: Warp, space: Space, address: Value, size: int, mask: Value, write: bool) -> Value:
    """A short cut for global memory: the host's address if all lanes lie side by side, with nothing to report; or 0."""
    host, address = Cell(constant(0, U64)), for_all_lanes(address.to(U64))
    is_plain = (mask == ALL_LANES) & (warp.block["trace"] == 0) & (address[0] & size - 1 == 0)
    with when(is_plain & _are_contiguous(address, size), likely=True):
        segment = _segment(warp, space, address[0])
        offset = address[0] - segment["base"].view(U64)
        with when((offset < _offset_limit(segment, space, LANES * size, write)) & (segment["stride"] == 0)):
            host.value = offset + segment["host"].view(U64)
            note_range(warp, segment, offset, LANES * size, write)
    return host.value


def _as_meant(warp: Warp, space: Space, address: Value) -> Value:
    """In a cluster, an address of the space "shared" means the running block, whichever rank it has."""
    if space != "shared":
        return address
    return where(warp.field("blocks") > 1, in_block(warp.field("rank"), address.to(U32)), address.to(U32))


def _segment(warp: Warp, space: Space, address: Value) -> Record:
    """The last segment that starts at or below the address, or else the first."""
    if space in ("shared", "local"):
        return Record(warp.field(f"{space}_segment"), SEGMENT)
    first, count = Cell(warp.field("segments")), Cell(warp.field("segment_count"))
    with repeat(lambda: count.value > 1):
        half = count.value >> 1
        middle = Record(first.value + half * SEGMENT.itemsize, SEGMENT)
        first.value = where(middle["base"].view(U64) <= address, middle.address, first.value)
        count.value -= half
    return Record(first.value, SEGMENT)


def _offset_limit(segment: Record, space: Space, size: int, write: bool, reduction: Reduction | None = None) -> Value:
    """The offsets below this one can take the access."""
    needs = (Allows.WRITE if write else 0) | (Allows.GLOBAL if space == "global" else 0)
    refusals = Allows.EXITED | (reduction.refusal if reduction else Allows.ONLY_REDUCTIONS)
    is_allowed = segment["allows"] & (needs | refusals) == needs
    return where(is_allowed, lanes.maximum(segment["size"] - (size - 1), 0), 0).view(U64)


def _go_astray(warp: Warp, fault: Fault, lane: Value, address: Value, size: Value | int) -> None:
    with when(warp.events.value & Signal.STRAY == 0):
        warp.describe_fault(fault, lane, address)
        warp.block["fault_size"] = size
    with when(warp.block["tolerant"] == 0):
        warp.fail()
    warp.signal(Signal.STRAY)


@contextmanager
def locked(warp: Warp, needed: bool) -> Iterator[None]:
    """Keep other blocks' atomic operations out. Nothing in the body may fail."""
    if needed:
        lanes.fence("release")  # on Arm, taking the lock need not keep earlier stores before those of the body
        with repeat(lambda: lanes.exchange(warp.field("lock"), constant(1, U32)) != 0):
            pass
    yield
    if needed:
        lanes.exchange(warp.field("lock"), constant(0, U32))


def _are_contiguous(hosts: Value, size: int) -> Value:
    return (hosts - constant(range(0, len(hosts) * size, size), U64) == hosts[0]).all()


def _bytes_at(host: Value, size: int) -> Value:
    return lanes.load(host, U8, size) if size > 8 else lanes.load(host, unsigned(8 * size))
