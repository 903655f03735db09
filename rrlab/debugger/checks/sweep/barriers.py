"""A block's barriers and a warp's collectives: the order that they give, and their misuse."""

from typing import Any

from rrlab.debugger.checks.sweep.clocks import clear, join, meet, post, replace
from rrlab.debugger.checks.sweep.records import WORD, Hazard, allocate, as_int, rule_at, warp_at
from rrlab.debugger.checks.sweep.sightings import sight
from rrlab.machine.effects import Order
from rrlab.machine.runtime.groups import first_lane
from rrlab.machine.state import ALL_LANES, BARRIERS, LANES, Kind
from rrlab.numerics.lanes.routines import highest_bit, integers_at
from rrlab.numerics.native import native


@native
def come_to_barrier(sweep: Any, cluster: Any) -> None:
    """Some lanes of the running warp."""
    warp, rule = warp_at(cluster.warps, sweep.warp), rule_at(sweep.rules, sweep.row)
    if not warp.is_arriving:
        warp.is_arriving, warp.stays, warp.barrier_row, warp.waiting_step = 1, 0, sweep.row, cluster.steps - 1
    elif rule.is_convergent and rule.origin != rule_at(sweep.rules, warp.barrier_row).origin:
        kind = Hazard.DIVERGENT_BARRIER.value if sweep.needs_uniform_barriers else Hazard.PARTED_WARP.value
        sight(sweep, cluster, kind, sweep.row, warp.barrier_row, sweep.warp, sweep.active)
    warp.stays |= rule.kind == Kind.SYNC


@native
def arrive(sweep: Any, cluster: Any, barrier: int) -> None:
    """The running warp is whole. One that stays is asked what it knows when the barrier opens."""
    warp, posts = warp_at(cluster.warps, sweep.warp), integers_at(cluster.barrier_posts)
    warp.is_arriving = 0
    warp.arrived |= 1 << barrier % BARRIERS
    if not warp.stays:
        if posts[barrier] == 0:
            posts[barrier] = allocate(sweep, sweep.width * WORD)
        post(sweep, cluster, posts[barrier], sweep.warp, warp.lanes)
    else:
        warp.waits_at = barrier


@native
def open_barrier(sweep: Any, cluster: Any, barrier: int, is_short: int) -> None:
    """Threads that have exited in its place count as having come."""
    first, bit = barrier // BARRIERS * sweep.block_warps, 1 << barrier % BARRIERS
    waiting = gone = 0  # a bit for each warp of the block
    for index in range(sweep.block_warps):
        warp = warp_at(cluster.warps, first + index)
        if warp.waits_at == barrier:
            waiting |= 1 << index
            warp.waits_at = -1
        elif is_short and warp.alive == 0 and not warp.arrived & bit:
            gone |= 1 << index
        warp.arrived &= ~bit
    if not waiting:
        return
    _find_misuse(sweep, cluster, first, waiting, gone, barrier % BARRIERS)
    if waiting | gone == (1 << sweep.block_warps) - 1 and sweep.warps == sweep.block_warps:
        sweep.now += 1
        cluster.floor = sweep.now
        if sweep.streams == 1:
            return
    clear(sweep, sweep.scratch)
    if integers_at(cluster.barrier_posts)[barrier]:
        join(sweep, sweep.scratch, integers_at(cluster.barrier_posts)[barrier])
        clear(sweep, integers_at(cluster.barrier_posts)[barrier])
    for index in range(sweep.block_warps):
        if (waiting | gone) >> index & 1:
            post(sweep, cluster, sweep.scratch, first + index, warp_at(cluster.warps, first + index).lanes)
    for index in range(sweep.block_warps):
        if waiting >> index & 1:
            warp = warp_at(cluster.warps, first + index)
            replace(sweep, warp, warp.lanes, sweep.scratch)


@native
def _find_misuse(sweep: Any, cluster: Any, first: int, waiting: int, gone: int, barrier: int) -> None:
    leader = warp_at(cluster.warps, first + first_lane(waiting))
    row, rule = leader.barrier_row, rule_at(sweep.rules, leader.barrier_row)
    for index in range(sweep.block_warps):
        warp = warp_at(cluster.warps, first + index)
        exited = warp.lanes & ~warp.alive
        if exited and (waiting | gone) >> index & 1:
            exit_row = warp.exit_rows[first_lane(exited)]
            found = sight(sweep, cluster, Hazard.EARLY_EXIT.value, row, exit_row, first + index, exited)
            found.step, found.detail = leader.waiting_step, barrier
        if waiting >> index & 1:
            other = rule_at(sweep.rules, warp.barrier_row)
            if other.origin != rule.origin and rule.is_for_all and other.is_for_all:
                kind = Hazard.DIVERGENT_BARRIER.value
                sight(sweep, cluster, kind, warp.barrier_row, row, first + index, warp.alive).step = warp.waiting_step


@native
def leave(sweep: Any, cluster: Any) -> None:
    warp = warp_at(cluster.warps, sweep.warp)
    warp.alive &= ~sweep.active
    for lane in range(LANES):
        if sweep.active >> lane & 1:
            warp.exit_rows[lane] = sweep.row


@native
def come_to_collective(sweep: Any, cluster: Any, masks: Any) -> None:
    warp, rule, active = warp_at(cluster.warps, sweep.warp), rule_at(sweep.rules, sweep.row), sweep.active
    outside = partial = 0
    for lane in range(LANES):
        outside |= ~as_int(masks[lane]) & 1 << lane
        partial |= (as_int(masks[lane]) & warp.alive != ALL_LANES) << lane
    if outside & active:
        found = sight(sweep, cluster, Hazard.BAD_MEMBERMASK.value, sweep.row, -1, sweep.warp, outside & active)
        found.detail = masks[first_lane(outside & active)]
    elif rule.is_doubtful and partial & active:
        sight(sweep, cluster, Hazard.PARTIAL_COLLECTIVE.value, sweep.row, -1, sweep.warp, partial & active)
    if rule.order & Order.MEETS.value:
        warp.meeting |= active
        for lane in range(LANES):
            if active >> lane & 1:
                warp.membermasks[lane] = masks[lane]


@native
def complete_collectives(sweep: Any, cluster: Any, lanes: int) -> None:
    """Of these lanes, which go on now, those that waited to order memory meet the others of their membermask."""
    warp = warp_at(cluster.warps, sweep.warp)
    lanes &= warp.meeting
    warp.meeting &= ~lanes
    while lanes:
        lane = highest_bit(lanes)
        members = warp.membermasks[lane] & (lanes | warp.lanes & ~warp.alive) | 1 << lane
        meet(sweep, cluster, sweep.warp, members)
        lanes &= ~members


@native
def meet_in_subgroup(sweep: Any, cluster: Any) -> None:
    """The halves of a subgroup of 64 come straight after each other, and the lower one goes first."""
    if sweep.subgroup <= LANES or sweep.warp ^ 1 >= sweep.warps:
        meet(sweep, cluster, sweep.warp, sweep.active)
        return
    warp, other = warp_at(cluster.warps, sweep.warp), warp_at(cluster.warps, sweep.warp ^ 1)
    others = other.half_lanes if sweep.warp & 1 and other.half_row == sweep.row else 0
    warp.half_row, warp.half_lanes, other.half_lanes = sweep.row, sweep.active, 0
    clear(sweep, sweep.scratch)
    post(sweep, cluster, sweep.scratch, sweep.warp, sweep.active)
    if others:
        post(sweep, cluster, sweep.scratch, sweep.warp ^ 1, others)
        replace(sweep, other, others, sweep.scratch)
    replace(sweep, warp, sweep.active, sweep.scratch)
