"""What each thread of a cluster knows to be over: by meetings of lanes, mbarriers, fences and waits for work in flight.

Lanes of a warp that know the same share a clock. Besides that clock, a thread knows its own past, the work of its own
that it has waited for, and everything below the cluster's floor.
"""

from typing import Any

from rrlab.debugger.checks.sweep.records import MAILBOX, WORD, allocate, mailbox_at, warp_at
from rrlab.machine.state import LANES
from rrlab.numerics.lanes.routines import highest_bit, integers_at
from rrlab.numerics.native import native

WARPGROUP = 4  # warps
_MAILBOX_SIZE = MAILBOX.itemsize


@native
def clock_of(warp: Any, lane: int) -> int:
    group = 0
    while not warp.holders[group] >> lane & 1:
        group += 1
    return warp.clocks[group]


@native
def knows(sweep: Any, cluster: Any, clock: int, thread: int, column: int, time: int) -> bool:
    """Whether a thread with that clock comes after an access of its own cluster. -1 is no thread in particular."""
    if column >> sweep.thread_bits == 0 and (column == thread or time < cluster.floor):
        return True
    if column & (1 << sweep.thread_bits) - 1 == thread and time < integers_at(cluster.over)[column]:
        return True
    return time < integers_at(clock)[column]


@native
def join(sweep: Any, target: int, source: int) -> None:
    ours, theirs = integers_at(target), integers_at(source)
    for column in range(sweep.width):
        ours[column] = max(ours[column], theirs[column])


@native
def clear(sweep: Any, clock: int) -> None:
    for column in range(sweep.width):
        integers_at(clock)[column] = 0


@native
def _add_own_past(sweep: Any, cluster: Any, target: int, number: int, lanes: int) -> None:
    sweep.now += 1
    clock, over = integers_at(target), integers_at(cluster.over)
    for stream in range(sweep.streams):
        first, now = (stream << sweep.thread_bits) + number * LANES, sweep.now if stream == 0 else 0
        for lane in range(LANES):
            clock[first + lane] = max(clock[first + lane], max(now, over[first + lane]) * (lanes >> lane & 1))


@native
def post(sweep: Any, cluster: Any, target: int, number: int, lanes: int) -> None:
    """Add to a clock all that some lanes of a warp know."""
    warp, clock, floor = warp_at(cluster.warps, number), integers_at(target), cluster.floor
    lanes = warp.lanes if sweep.runs_in_step else lanes
    for group in range(warp.groups):
        if warp.holders[group] & lanes:
            join(sweep, target, warp.clocks[group])
    for column in range(sweep.warps * LANES):
        clock[column] = max(clock[column], floor)
    _add_own_past(sweep, cluster, target, number, lanes)


@native
def _regroup(sweep: Any, warp: Any, lanes: int) -> int:
    """Give some lanes a clock of their own, and return it. What it holds is left over from others."""
    free = warp.groups
    for group in range(warp.groups - 1, -1, -1):
        warp.holders[group] &= ~lanes
        if warp.holders[group] == 0:
            free = group
    warp.holders[free], warp.groups = lanes, max(warp.groups, free + 1)
    while warp.holders[warp.groups - 1] == 0:
        warp.groups -= 1
    if warp.clocks[free] == 0:
        warp.clocks[free] = allocate(sweep, sweep.width * WORD)
    return warp.clocks[free]


@native
def collect(sweep: Any, cluster: Any, source: int, number: int, lanes: int) -> None:
    """Let some lanes of a warp know all that a clock has."""
    warp = warp_at(cluster.warps, number)
    lanes = warp.lanes if sweep.runs_in_step else lanes
    while lanes:
        clock = clock_of(warp, highest_bit(lanes))
        holders = _holders_of(warp, clock)
        if holders & ~lanes:
            shared, clock = clock, _regroup(sweep, warp, holders & lanes)
            clear(sweep, clock)
            join(sweep, clock, shared)
        join(sweep, clock, source)
        lanes &= ~holders


@native
def _holders_of(warp: Any, clock: int) -> int:
    group = 0
    while warp.clocks[group] != clock:
        group += 1
    return warp.holders[group]


@native
def meet(sweep: Any, cluster: Any, number: int, lanes: int) -> None:
    """A barrier for some lanes of one warp."""
    warp = warp_at(cluster.warps, number)
    clock = clock_of(warp, highest_bit(lanes))
    if _holders_of(warp, clock) == lanes:
        _add_own_past(sweep, cluster, clock, number, lanes)
    else:
        clear(sweep, sweep.scratch)
        post(sweep, cluster, sweep.scratch, number, lanes)
        replace(sweep, warp, lanes, sweep.scratch)


@native
def replace(sweep: Any, warp: Any, lanes: int, source: int) -> None:
    """Like `collect`, for a clock that has all that these lanes know."""
    ours, theirs = integers_at(_regroup(sweep, warp, lanes)), integers_at(source)
    for column in range(sweep.width):
        ours[column] = theirs[column]


# mbarriers.


@native
def mailbox_of(sweep: Any, cluster: Any, address: int) -> Any:
    at = cluster.mailboxes
    while at:
        if mailbox_at(at, 0).address == address:
            return mailbox_at(at, 0)
        at = mailbox_at(at, 0).next
    at = allocate(sweep, _MAILBOX_SIZE)
    mailbox = mailbox_at(at, 0)
    if cluster.mailboxes:
        mailbox.number = mailbox_at(cluster.mailboxes, 0).number + 1 & (1 << sweep.thread_bits) - 1
    mailbox.address, mailbox.next, cluster.mailboxes = address, cluster.mailboxes, at
    mailbox.gathered, mailbox.completed = allocate(sweep, sweep.width * WORD), allocate(sweep, sweep.width * WORD)
    return mailbox


@native
def end_phase(sweep: Any, mailbox: Any) -> None:
    """It has had all its arrivals, and all the work that signals it so far is over."""
    join(sweep, mailbox.completed, mailbox.gathered)
    if sweep.signalled_stream:
        integers_at(mailbox.completed)[(sweep.signalled_stream << sweep.thread_bits) + mailbox.number] = sweep.now


# Work in flight.


@native
def commit(sweep: Any, cluster: Any, stream: int, number: int, lanes: int) -> None:
    sweep.now += 1
    commits, first = integers_at(cluster.commits), (stream << sweep.thread_bits) + number * LANES
    for column in range(first, first + LANES):
        if lanes >> column - first & 1:
            commits[column] += 1
            integers_at(cluster.commit_times)[column * sweep.depth + (commits[column] & sweep.depth - 1)] = sweep.now


@native
def _commit_time(sweep: Any, cluster: Any, column: int, group: int) -> int:
    """Groups count from 1."""
    return integers_at(cluster.commit_times)[column * sweep.depth + (group & sweep.depth - 1)] if group > 0 else 0


@native
def wait(sweep: Any, cluster: Any, stream: int, number: int, lanes: int, pending: int) -> None:
    commits, over = integers_at(cluster.commits), integers_at(cluster.over)
    first = (stream << sweep.thread_bits) + number * LANES
    for column in range(first, first + LANES):
        if lanes >> column - first & 1:
            over[column] = max(over[column], _commit_time(sweep, cluster, column, commits[column] - pending))


@native
def wait_for_products(sweep: Any, cluster: Any, number: int, pending: int) -> None:
    """A warp's products have the column of its first lane. The machine has let the warpgroup catch up."""
    warp, commits = warp_at(cluster.warps, number), integers_at(cluster.commits)
    stream, own = sweep.product_stream << sweep.thread_bits, number % sweep.block_warps
    done = commits[stream + number * LANES] - pending
    warp.products_done, warp.is_fenced = max(warp.products_done, done), 0
    sweep.now += 1
    first = number - own % WARPGROUP
    for other in range(first, min(first + WARPGROUP, number - own + sweep.block_warps)):
        column = stream + other * LANES
        time = _commit_time(sweep, cluster, column, done) if commits[column] >= done else sweep.now
        for group in range(warp.groups):
            clock = integers_at(warp.clocks[group])
            clock[column] = max(clock[column], time)


@native
def post_flight(sweep: Any, target: int, stream: int, number: int, lanes: int) -> None:
    """Whoever collects this clock has waited for all that these lanes have started."""
    for lane in range(LANES):
        if lanes >> lane & 1:
            integers_at(target)[(stream << sweep.thread_bits) + number * LANES + lane] = sweep.now
