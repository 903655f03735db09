"""What an access leaves behind: the write log, the readers of each line of memory, and the trace of a traced block."""

from rrlab.machine.state import (
    ACCESSED,
    LANES,
    LINE_SHIFT,
    LOG_LENGTH,
    LOG_RESERVE,
    MANY_READERS,
    WRITE,
    Allows,
    Signal,
)
from rrlab.machine.warp import Warp, each_lane, for_all_lanes, mask_of
from rrlab.numerics import lanes
from rrlab.numerics.formats import U32, U64
from rrlab.numerics.lanes import Buffer, Cell, Record, Value, loop, trailing_zeros, when, where


def note_lanes(warp: Warp, segment: Record, offsets: Value, size: int, mask: Value, write: bool) -> None:
    """Of the lanes of a mask, which have their offsets in one segment."""
    positions = offsets + segment["position"].view(U64)
    if write:
        with when(segment["position"] >= 0):
            _log_writes(warp, positions, size, mask)
        return
    with when(_notes_readers(warp, segment)):
        lines = for_all_lanes(positions >> LINE_SHIFT)
        repeats = mask_of(lines == lines[[0, *range(LANES - 1)]]) & mask << 1
        each_line = Buffer.holding(lines)
        with each_lane(mask & ~repeats) as first:
            _note_reader(warp, each_line[first])


def note_range(warp: Warp, segment: Record, offset: Value, size: Value | int, write: bool) -> None:
    """Of bytes that lie side by side in a segment."""
    start = offset + segment["position"].view(U64)
    if write:
        with when(segment["position"] >= 0):
            _log_range(warp, warp.field("log_count"), start, start + size)
            _end_logging(warp, warp.field("log_count") + 1)
        return
    first, last = start >> LINE_SHIFT, start + size - 1 >> LINE_SHIFT
    with when(_notes_readers(warp, segment)), loop(last - first + 1) as line:
        _note_reader(warp, first + line)


def _notes_readers(warp: Warp, segment: Record) -> Value:
    return (warp.block["readers"] != 0) & (segment["position"] >= 0) & (segment["allows"] & Allows.WRITE != 0)


def _note_reader(warp: Warp, line: Value) -> None:
    """Storing only what is new keeps host threads from fighting over memory that all blocks read."""
    readers, own = Buffer(warp.field("readers"), U32), warp.field("running").to(U32) + 1
    known = readers[line]
    with when((known != own) & (known != MANY_READERS)):
        readers[line] = where(known == 0, own, own.like(MANY_READERS))


def _log_writes(warp: Warp, positions: Value, size: int, mask: Value) -> None:
    """Add one range for each run of neighbouring lanes."""
    follows = mask_of(positions == positions[[0, *range(LANES - 1)]] + size) & mask & mask << 1
    each, lasts = Buffer.holding(positions), Cell(mask & ~(follows >> 1))
    count = Cell(warp.field("log_count"))
    with each_lane(mask & ~follows) as first:
        _log_range(warp, count.value, each[first], each[trailing_zeros(lasts.value)] + size)
        lasts.value &= lasts.value - 1
        count.value += 1
    _end_logging(warp, count.value)


def _log_range(warp: Warp, number: Value, start: Value, stop: Value) -> None:
    entry = Record(warp.field("log") + number * WRITE.itemsize, WRITE)
    entry["start"], entry["stop"], entry["block"] = start, stop, warp.block["running"]


def _end_logging(warp: Warp, count: Value) -> None:
    warp.block["log_count"] = count
    with when(count > LOG_LENGTH - LOG_RESERVE, likely=False):
        warp.signal(Signal.LOG_FULL)


def trace_access(warp: Warp, address: Value, size: Value | int, write: bool, mask: Value) -> None:
    with when(warp.block["trace"] != 0, likely=False):
        record = Record(warp.field("accesses"), ACCESSED)
        record["entry"], record["size"], record["is_write"], record["mask"] = warp.block["trace"], size, write, mask
        record["outcome"] = mask
        lanes.store(record.at("addresses"), for_all_lanes(address))
        warp.block["accesses"] += ACCESSED.itemsize
        with when(warp.block["accesses"] > warp.block["accesses_end"]):
            warp.signal(Signal.LOG_FULL)


def note_outcome(warp: Warp, mask: Value) -> None:
    """Of the access that was made last."""
    with when(warp.block["watched"] != 0, likely=False):
        Record(warp.field("accesses") - ACCESSED.itemsize, ACCESSED)["outcome"] = mask
