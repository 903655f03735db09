"""Shadow memory: for each cell of shared and global memory, the accesses that the next one must come after.

A page gets its cells when it is first touched. They are as wide as all its accesses allow, up to 16 bytes, and each
has a word in several planes, so that the neighbouring cells of a warp's access can be handled as vectors.

Of the reads since a write, two are kept: the last, and the last of those that lie farthest from it, as another block
is farther than another warp, and that than another lane. Where barriers are all the order there is, a write that comes
after those two comes after all. Elsewhere a cell of shared memory also lists a read of each other warp.

A store of the value that is already there counts as a read.
"""

from typing import Any, NamedTuple

from rrlab.debugger.checks.sweep.clocks import clock_of
from rrlab.debugger.checks.sweep.fences import check_fences
from rrlab.debugger.checks.sweep.races import comes_after, compare
from rrlab.debugger.checks.sweep.records import (
    CELLS,
    COLUMN_SHIFT,
    OF_MATRIX,
    PAGE_SHIFT,
    PLANES,
    READER,
    REPEATED,
    UNUSUAL,
    WORD,
    WRITES,
    Fence,
    Hazard,
    allocate,
    column_of,
    reader_at,
    row_of,
    rule_at,
    strength_of,
    thread_of,
    time_of,
    warp_at,
)
from rrlab.debugger.checks.sweep.releases import add_release, receive
from rrlab.debugger.checks.sweep.sightings import sight
from rrlab.machine.effects import Strength
from rrlab.machine.state import LANES
from rrlab.numerics.lanes.routines import highest_bit, integers_at
from rrlab.numerics.native import native

# The planes, as distances in words.
_WRITE = 0
_BEFORE = CELLS  # the last access before the value changed
_LAST, _FAR = 2 * CELLS, 3 * CELLS  # reads
_WRITERS = 4 * CELLS  # of a write that is REPEATED: a bit for each warp
_RELEASE = 5 * CELLS  # of a write that is UNUSUAL
_READERS = 6 * CELLS  # the first READER
_WIDEST = 16
_READER_SIZE = READER.itemsize
_ANOTHER_BLOCK = 5  # as a distance


class _View(NamedTuple):
    """What the plain cases are told by, as stamps or masks of them."""

    oldest: int  # an earlier access may be another block's
    floor: int
    threads: int
    streams: int
    is_shared: bool
    keeps_readers: bool


@native
def fit(sweep: Any, page: Any, alignment: int) -> None:
    """Make the cells of a page narrow enough for the addresses and sizes whose bits are in `alignment`."""
    alignment |= _WIDEST
    shift = highest_bit(alignment & -alignment)
    old, new, count = integers_at(page.cells), integers_at(sweep.free_cells), 1 << PAGE_SHIFT - shift
    for plane in range(PLANES - 1 if page.cells else 0):  # the parts of a cell cannot share its readers
        for cell in range(count):
            if old[plane * CELLS + (cell >> page.shift - shift)]:  # the host gives no memory to what stays untouched
                new[plane * CELLS + cell] = old[plane * CELLS + (cell >> page.shift - shift)]
    page.cells, page.shift = sweep.free_cells, shift
    sweep.free_cells += count * WORD


@native
def read_plainly(sweep: Any, cluster: Any, cells: int, count: int, stamp: int, skipped: int, per_lane: int) -> bool:
    """Note a plain read of some cells, if all their writes are settled. Returns whether they are.

    The stamp is of the lane that began `skipped` cells earlier, and each lane has 2^per_lane cells.
    """
    words, view, doubts = integers_at(cells), view_of(sweep, cluster), 0
    floor = 0 if sweep.fences >> Fence.BUFFERS.value & 1 and not view.is_shared else view.floor
    for cell in range(count):
        own = stamp + (skipped + cell >> per_lane << COLUMN_SHIFT)
        doubts += (not _is_settled(own, words[cell], floor, view)) | (view.is_shared & (words[cell] < view.oldest))
    for cell in range(count if view.keeps_readers else 0):
        doubts += _displaced(stamp, words[_LAST + cell], words[_FAR + cell], view) != 0
    if doubts:
        return False
    for cell in range(count):
        own, last = stamp + (skipped + cell >> per_lane << COLUMN_SHIFT), words[_LAST + cell]
        words[_FAR + cell] = _farther(own, last, words[_FAR + cell], view)
        words[_LAST + cell] = own
    return True


@native
def write_plainly(
    sweep: Any, cluster: Any, page: Any, cells: int, count: int, stamp: int, skipped: int, per_lane: int
) -> int:
    """Like `read_plainly`, up to the first cell that has an access which is not settled. Returns how many it took."""
    view = view_of(sweep, cluster)
    for cell in range(count):
        own = stamp + (skipped + cell >> per_lane << COLUMN_SHIFT)
        if not touch_plainly(page, cells + cell * WORD, own, sweep.changed, view):
            return cell
    return count


@native
def touch_plainly(page: Any, at: int, stamp: int, changed: int, view: _View) -> bool:
    """Note a plain read or write of one cell, if all that it must come after is settled. Returns whether that is so."""
    cell = integers_at(at)
    write, last = cell[_WRITE], cell[_LAST] if page.has_reads else 0
    if not _is_settled(stamp, write, view.floor, view):
        return False
    if stamp & WRITES and (write < view.oldest or changed >> (stamp >> COLUMN_SHIFT & LANES - 1) & 1):
        if last and not (
            _is_settled(stamp, last, view.floor, view) and _is_settled(stamp, cell[_FAR], view.floor, view)
        ):
            return False
        _overwrite(cell, stamp, write, last)
        return True
    if write < view.oldest or (stamp & WRITES and not _is_settled(stamp, cell[_BEFORE], view.floor, view)):
        return False
    if view.keeps_readers and _displaced(stamp, last, cell[_FAR], view):
        return False
    _remember(cell, stamp, view)
    page.has_reads = 1
    return True


@native
def view_of(sweep: Any, cluster: Any) -> _View:
    oldest, threads = cluster.start if sweep.is_shared else cluster.stint, (1 << sweep.thread_bits) - 1 << COLUMN_SHIFT
    streams, is_shared = (1 << sweep.row_shift) - (1 << COLUMN_SHIFT + sweep.thread_bits), sweep.is_shared != 0
    times = oldest << sweep.time_shift, cluster.floor << sweep.time_shift
    return _View(times[0], times[1], threads, streams, is_shared, is_shared & (sweep.keeps_readers != 0))


@native
def _is_settled(own: int, other: int, floor: int, view: _View) -> bool:
    """Whether there is no other access, or it is the same thread's, or a barrier of the whole block lies between."""
    is_same_thread = (own ^ other) & view.threads | (own | other) & (OF_MATRIX | UNUSUAL) == 0
    is_own_block = (other >= view.oldest) | view.is_shared
    return (other == 0) | (is_own_block & ((other < floor) | is_same_thread))


@native
def _farther(own: int, last: int, far: int, view: _View) -> int:
    return last if _distance(own, last, view) >= _distance(own, far, view) else far


@native
def _distance(own: int, other: int, view: _View) -> int:
    """0 for an access that is sure to be over."""
    apart, is_older = (own ^ other) & view.threads, other & UNUSUAL - 1 < view.oldest
    within = 1 + (apart != 0) + (apart >= LANES << COLUMN_SHIFT) + (other >= UNUSUAL)
    if is_older:
        return 0 if view.is_shared | (other == 0) else _ANOTHER_BLOCK
    return within if other >= view.floor else 0


@native
def _is_same_warp(one: int, other: int, view: _View) -> bool:
    """And the same stream."""
    return (one ^ other) & (view.threads | view.streams) < LANES << COLUMN_SHIFT


@native
def _displaced(own: int, last: int, far: int, view: _View) -> int:
    """The plain read that would give way to a new one, if it may not be over and its warp has no other; or else 0."""
    kept = _farther(own, last, far, view)
    lost = last ^ far ^ kept
    is_stood_for = _is_same_warp(lost, own, view) | _is_same_warp(lost, kept, view)
    return lost * ((_distance(own, lost, view) > 0) & (strength_of(lost) == Strength.WEAK) & (not is_stood_for))


@native
def _keep_reader(sweep: Any, cell: Any, stamp: int, view: _View) -> None:
    """Each warp has one place in the cell's list, for good."""
    at = cell[_READERS]
    while at and not _is_same_warp(reader_at(at, 0).stamp, stamp, view):
        at = reader_at(at, 0).next
    if at == 0:
        at = allocate(sweep, _READER_SIZE)
        reader_at(at, 0).next, cell[_READERS] = cell[_READERS], at
    reader_at(at, 0).stamp = stamp


@native
def _remember(cell: Any, stamp: int, view: _View) -> None:
    if cell[_LAST]:
        cell[_FAR] = _farther(stamp, cell[_LAST], cell[_FAR], view)
    cell[_LAST] = stamp


@native
def _overwrite(cell: Any, stamp: int, write: int, last: int) -> None:
    cell[_WRITE] = stamp
    if write or last:
        cell[_BEFORE] = last if last and not last & WRITES else write
    if last:
        cell[_LAST] = cell[_FAR] = 0


@native
def _kept(sweep: Any, cluster: Any, stamp: int) -> int:
    """Shared memory is not cleared for each block: what the last one left counts as nothing."""
    return 0 if sweep.is_shared and time_of(sweep, stamp) < cluster.start else stamp


@native
def touch(sweep: Any, cluster: Any, page: Any, at: int, stamp: int, changes: int, is_unwritten: int) -> None:
    """Check and note any access to one cell. `stamp` has the column of whoever makes it."""
    cell, lane = integers_at(at), thread_of(sweep, sweep.stamp) % LANES
    sweep.clock = clock_of(warp_at(cluster.warps, sweep.warp), lane)
    write, strength = _kept(sweep, cluster, cell[_WRITE]), strength_of(stamp)
    if write == 0 and (not stamp & WRITES or strength == Strength.ATOMIC) and (sweep.is_shared or is_unwritten):
        kind = Hazard.UNWRITTEN_SHARED.value if sweep.is_shared else Hazard.UNWRITTEN_GLOBAL.value
        sight(sweep, cluster, kind, sweep.row, -1, sweep.warp, 1 << lane)
    if not stamp & WRITES:
        if write:
            _read(sweep, cluster, cell, write)
        view = view_of(sweep, cluster)
        if view.keeps_readers and _displaced(stamp, cell[_LAST], cell[_FAR], view):
            _keep_reader(sweep, cell, _displaced(stamp, cell[_LAST], cell[_FAR], view), view)
        _remember(cell, stamp, view)
    elif write and not changes and strength != Strength.ATOMIC:
        _repeat(sweep, cluster, cell, write, stamp)
    else:
        _change(sweep, cluster, page, cell, write, stamp)
        return
    page.has_reads = 1


@native
def _read(sweep: Any, cluster: Any, cell: Any, write: int) -> None:
    if _has_seen_updates(sweep, cluster, cell, write):
        return
    if not (write & REPEATED and cell[_WRITERS] >> (sweep.warp & 63) & 1):
        compare(sweep, cluster, write, cell[_BEFORE])
    if strength_of(write) > Strength.WEAK:  # such writes need not be in order among themselves
        for plane in (_BEFORE, _LAST, _FAR):
            if _kept(sweep, cluster, cell[plane]) & WRITES:
                compare(sweep, cluster, cell[plane], 0)
    is_plain = strength_of(write) < Strength.VOLATILE and column_of(sweep, write) >> sweep.thread_bits == 0
    if sweep.fences and is_plain and not write & REPEATED and strength_of(sweep.stamp) < Strength.COHERENT:
        check_fences(sweep, cluster, write)


@native
def _has_seen_updates(sweep: Any, cluster: Any, cell: Any, write: int) -> bool:
    """Whether a plain access follows a strong read of the last strong write, and so comes after all such writes.

    That is how the last block resets the counter by which it knows that it is the last.
    """
    if strength_of(write) <= Strength.UNCACHED or strength_of(sweep.stamp) > Strength.UNCACHED:
        return False
    for stamp in (write, cell[_LAST]):
        is_later = time_of(sweep, stamp) >= time_of(sweep, write)
        if is_later and rule_at(sweep.rules, row_of(sweep, stamp)).listens and comes_after(sweep, cluster, stamp):
            return True
    return False


@native
def _repeat(sweep: Any, cluster: Any, cell: Any, write: int, stamp: int) -> None:
    """Any of the threads that store one value may be the first, and a read may come after any of them."""
    if _kept(sweep, cluster, cell[_BEFORE]):
        compare(sweep, cluster, cell[_BEFORE], 0)
    if comes_after(sweep, cluster, write):
        _remember(cell, stamp, view_of(sweep, cluster))
        return
    writers = cell[_WRITERS] if write & REPEATED else 1 << (thread_of(sweep, write) // LANES & 63)
    cell[_WRITERS] = writers | 1 << (sweep.warp & 63)
    if stamp & UNUSUAL and not write & UNUSUAL:
        cell[_RELEASE] = 0
    cell[_WRITE] = stamp | REPEATED
    _remember(cell, write, view_of(sweep, cluster))


@native
def _change(sweep: Any, cluster: Any, page: Any, cell: Any, write: int, stamp: int) -> None:
    last = _kept(sweep, cluster, cell[_LAST]) if page.has_reads else 0
    far = _kept(sweep, cluster, cell[_FAR]) if last else 0
    is_current = _has_seen_updates(sweep, cluster, cell, write)
    for earlier in (write, last, far):
        if earlier and not (is_current and earlier & WRITES):
            compare(sweep, cluster, earlier, 0)
    at = cell[_READERS] if far and sweep.keeps_readers else 0
    while at:
        reader = reader_at(at, 0)
        if _kept(sweep, cluster, reader.stamp) and time_of(sweep, reader.stamp) >= time_of(sweep, write):
            compare(sweep, cluster, reader.stamp, 0)
        at = reader.next
    cell[_WRITE] = stamp
    if stamp & UNUSUAL and not (write & UNUSUAL and strength_of(stamp) == Strength.ATOMIC) and cell[_RELEASE]:
        cell[_RELEASE] = 0
    if strength_of(stamp) > Strength.WEAK and strength_of(write) > Strength.WEAK:
        if _kept(sweep, cluster, cell[_BEFORE]):
            compare(sweep, cluster, cell[_BEFORE], 0)
        _remember(cell, write, view_of(sweep, cluster))
        page.has_reads = 1
    elif strength_of(stamp) > Strength.WEAK:  # the reads stay, for the next such write
        if write:
            cell[_BEFORE] = write
    else:
        _overwrite(cell, stamp, write, last)


@native
def listen(sweep: Any, cluster: Any, at: int, lane: int) -> None:
    cell = integers_at(at)
    if _kept(sweep, cluster, cell[_WRITE]) & UNUSUAL:
        receive(sweep, cluster, cell[_RELEASE], lane)
        while lane and sweep.twins >> lane - 1 & 1:
            lane -= 1
            receive(sweep, cluster, cell[_RELEASE], lane)


@native
def publish(sweep: Any, cluster: Any, at: int, past: int, is_narrow: int) -> None:
    """With the write that a cell has just had."""
    cell = integers_at(at)
    previous = cell[_RELEASE] if cell[_WRITE] & UNUSUAL else 0
    cell[_RELEASE] = add_release(sweep, cluster, previous, past, is_narrow)
    cell[_WRITE] |= UNUSUAL
