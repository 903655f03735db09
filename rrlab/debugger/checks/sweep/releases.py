"""Order that is handed over through memory: by a fence and a strong write, to a strong read that sees the write.

Clocks have no columns for other blocks, which would cost the square of the grid's size. A write leaves a RELEASE with
its cell, a read keeps a RECEIPT for it, and a path between two accesses is searched for only when they meet.
"""

from typing import Any

from rrlab.debugger.checks.sweep.clocks import clear, knows, post
from rrlab.debugger.checks.sweep.records import (
    OWNER,
    RECEIPT,
    RELEASE,
    WORD,
    allocate,
    column_of,
    owner_at,
    receipt_at,
    release_at,
    stint_at,
    thread_of,
    time_of,
    warp_at,
)
from rrlab.machine.state import LANES
from rrlab.numerics.lanes.routines import integers_at
from rrlab.numerics.native import native

_OWNER_SIZE, _RELEASE_SIZE, _RECEIPT_SIZE = OWNER.itemsize, RELEASE.itemsize, RECEIPT.itemsize


@native
def new_owner(sweep: Any, number: int) -> int:
    owner = allocate(sweep, _OWNER_SIZE)
    owner_at(owner, 0).number = number
    return owner


@native
def begin_stint(sweep: Any, cluster: Any) -> None:
    sweep.now += 1
    stint = stint_at(sweep.stints, sweep.stint_count)
    stint.time, stint.owner, cluster.stint = sweep.now, cluster.owner, sweep.now
    sweep.stint_count += 1


@native
def owner_of(sweep: Any, cluster: Any, time: int) -> int:
    if time >= cluster.stint or sweep.is_shared:
        return cluster.owner
    low, count = 0, sweep.stint_count
    while count > 1:
        half = count >> 1
        low += half * (stint_at(sweep.stints, low + half).time <= time)
        count -= half
    return stint_at(sweep.stints, low).owner


@native
def keep_past(sweep: Any, cluster: Any, fenced: int) -> int:
    """What the running lanes know of all that is fenced, in runs. Most of a clock is the time of the last barrier."""
    clear(sweep, sweep.scratch)
    post(sweep, cluster, sweep.scratch, sweep.warp, sweep.active)
    known, limit, runs, count = integers_at(sweep.scratch), integers_at(fenced), integers_at(sweep.free), 0
    for column in range(sweep.width):
        time = min(known[column], limit[column])
        time = time if time > cluster.start else 0
        count += count == 0 or runs[2 * count] != time
        runs[2 * count - 1], runs[2 * count] = column + 1, time
    runs[0], is_new = count, cluster.last_past == 0
    for index in range(2 * count + 1):
        is_new = is_new or runs[index] != integers_at(cluster.last_past)[index]
    if is_new:
        cluster.last_past = allocate(sweep, (2 * count + 1) * WORD)
    else:
        for index in range(2 * count + 1):
            runs[index] = 0
    return cluster.last_past


@native
def _covers(release: Any, column: int, time: int) -> bool:
    runs, run = integers_at(release.past), 1
    while runs[run] <= column:
        run += 2
    return time < runs[run + 1]


@native
def add_release(sweep: Any, cluster: Any, previous: int, past: int, is_narrow: int) -> int:
    if previous and release_at(previous, 0).past == past and release_at(previous, 0).is_narrow <= is_narrow:
        return previous
    at, owner = allocate(sweep, _RELEASE_SIZE), owner_at(cluster.owner, 0)
    release = release_at(at, 0)
    sweep.now += 1
    release.time, release.owner, release.past, release.is_narrow = sweep.now, cluster.owner, past, is_narrow
    release.previous, release.first = previous, release_at(previous, 0).first if previous else at
    release.older, owner.releases = owner.releases, at
    return at


@native
def receive(sweep: Any, cluster: Any, release: int, lane: int) -> None:
    warp, owner = warp_at(cluster.warps, sweep.warp), owner_at(cluster.owner, 0)
    if release and warp.received[lane] != release:
        at = allocate(sweep, _RECEIPT_SIZE)
        receipt = receipt_at(at, 0)
        receipt.time, receipt.column, receipt.release = sweep.now, sweep.warp * LANES + lane, release
        receipt.older, owner.receipts, warp.received[lane] = owner.receipts, at, release


@native
def is_handed_over(sweep: Any, cluster: Any, stamp: int, owner: int, before: int) -> bool:
    """Whether releases lead from an access to the one being checked, by a receipt from before some time."""
    time, column = time_of(sweep, stamp), column_of(sweep, stamp)
    sweep.searches += 1
    at, is_released = owner_at(owner, 0).releases, False
    while at and release_at(at, 0).time > time:
        release = release_at(at, 0)
        if _covers(release, column, time) and (owner == cluster.owner or not release.is_narrow):
            first = release_at(release.first, 0)
            first.wanted, first.wanted_by, is_released = release.time, sweep.searches, True
        at = release.older
    if not is_released:
        return False

    at, to_see, thread = owner_at(cluster.owner, 0).receipts, 0, thread_of(sweep, sweep.stamp)
    while at and receipt_at(at, 0).time > time:
        receipt = receipt_at(at, 0)
        is_in_step = sweep.runs_in_step and receipt.column // LANES == sweep.warp
        if receipt.time < before and (
            is_in_step or knows(sweep, cluster, sweep.clock, thread, receipt.column, receipt.time)
        ):
            if _is_wanted(sweep, receipt.release):
                return True
            to_see = _put_off(sweep, to_see, receipt.release)
        at = receipt.older
    return _search(sweep, cluster, to_see, time)


@native
def _search(sweep: Any, cluster: Any, to_see: int, time: int) -> bool:
    """Back from some releases, through what their owners had received, as far as a time."""
    while to_see:
        if _is_wanted(sweep, to_see):
            return True
        release = release_at(to_see, 0)
        to_see = release.next_to_see
        if release.time <= time:
            continue
        to_see = _put_off(sweep, to_see, release.previous)
        if release.is_narrow and release.owner != cluster.owner:
            continue
        at = owner_at(release.owner, 0).receipts
        while at and receipt_at(at, 0).time > time:
            receipt = receipt_at(at, 0)
            if _covers(release, receipt.column, receipt.time):
                to_see = _put_off(sweep, to_see, receipt.release)
            at = receipt.older
    return False


@native
def _is_wanted(sweep: Any, at: int) -> bool:
    """A release has all those before it at its place, so a long line of them need not be walked."""
    first = release_at(release_at(at, 0).first, 0)
    return first.wanted_by == sweep.searches and first.wanted <= release_at(at, 0).time


@native
def _put_off(sweep: Any, to_see: int, at: int) -> int:
    if at == 0 or release_at(at, 0).seen_by == sweep.searches:
        return to_see
    release = release_at(at, 0)
    release.seen_by, release.next_to_see = sweep.searches, to_see
    return at
