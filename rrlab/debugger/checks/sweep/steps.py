"""The sweep's loop: through the entries of a slice of the trace, each with its accesses and notices."""

from typing import Any

from rrlab.debugger.checks.sweep import barriers, clocks
from rrlab.debugger.checks.sweep.accesses import see_access
from rrlab.debugger.checks.sweep.fences import give_fences
from rrlab.debugger.checks.sweep.records import (
    UNUSUAL,
    WORD,
    Hazard,
    Need,
    access_at,
    as_int,
    cluster_at,
    entry_at,
    rule_at,
    stint_at,
    sweep_at,
    warp_at,
)
from rrlab.debugger.checks.sweep.releases import begin_stint, new_owner
from rrlab.debugger.checks.sweep.sightings import sight
from rrlab.machine.effects import Order
from rrlab.machine.runtime.groups import count_lanes
from rrlab.machine.state import ACCESSED, LANES, SUPER_TURNS_SHIFT, TRACED, Kind, Notice
from rrlab.numerics.lanes.routines import integers_at
from rrlab.numerics.native import native, native_entry

_ENTRY_SIZE, _ACCESS_SIZE = TRACED.itemsize, ACCESSED.itemsize
_SPARE_TIMES = 1 << 10  # more than one event takes
_SIGNALS = (Order.POSTS | Order.COLLECTS).value


@native_entry
def see_slice(sweep_address: int, cluster_address: int, entries_end: int, accesses_end: int) -> Any:
    """From the sweep's next entry and next access on. After Need.ROOM, call it again."""
    sweep, cluster = sweep_at(sweep_address, 0), cluster_at(cluster_address, 0)
    sweep.need = Need.NOTHING.value
    if cluster.owner and stint_at(sweep.stints, sweep.stint_count - 1).owner != cluster.owner:
        begin_stint(sweep, cluster)
    while sweep.need == Need.NOTHING:
        if (
            sweep.free > sweep.free_limit
            or sweep.free_cells > sweep.cells_limit
            or sweep.stint_count > sweep.stint_room
        ):
            return Need.ROOM.value
        if sweep.now + _SPARE_TIMES > UNUSUAL >> sweep.time_shift:
            return Need.MORE_BITS.value
        # An access holds the address after its entry.
        until = access_at(sweep.next_access, 0).entry if sweep.next_access < accesses_end else entries_end
        if sweep.next_entry < until:
            _see_entries(sweep, cluster, until)
        elif sweep.next_access < accesses_end:
            _see_record(sweep, cluster, accesses_end)
        else:
            break
    return sweep.need


@native
def _see_entries(sweep: Any, cluster: Any, until: int) -> None:
    """Up to the first that does more than read and write registers."""
    at, steps, row, warp = sweep.next_entry, cluster.steps, cluster.last_row, cluster.last_warp
    while True:
        entry = entry_at(at, 0)
        at += _ENTRY_SIZE
        rule = rule_at(sweep.rules, entry.row)
        steps += 1 - (rule.continues & (entry.row == row + 1) & (entry.warp == warp))
        row, warp = as_int(entry.row), as_int(entry.warp)
        is_super = entry.met != 0 and rule.kind == Kind.COMPUTE
        unwritten = _follow_registers(sweep, cluster, rule, entry) if rule.lists and not is_super else 0
        if at == until or rule.acts or unwritten or is_super:
            break
    sweep.next_entry, cluster.steps, cluster.last_row, cluster.last_warp = at, steps, row, warp
    sweep.row, sweep.warp, sweep.active, sweep.met = row, warp, entry.active, entry.met
    sweep.entries += 1
    if is_super:
        _see_superinstruction(sweep, cluster, entry)
        return
    if unwritten:
        sight(sweep, cluster, Hazard.UNWRITTEN.value, row, -1, warp, unwritten)
    if rule.acts and entry.active:
        _act(sweep, cluster, rule)


@native
def _see_superinstruction(sweep: Any, cluster: Any, entry: Any) -> None:
    """Its rows only compute, in all lanes. A loop of them does to registers what its first turn does."""
    first, turns = sweep.row, entry.met >> SUPER_TURNS_SHIFT
    stop = first + (entry.met & (1 << SUPER_TURNS_SHIFT) - 1)
    before = cluster.steps - rule_at(sweep.rules, first + 1).steps_before
    row = rule_at(sweep.rules, first).next_busy
    while row < stop:
        rule, following = rule_at(sweep.rules, row), rule_at(sweep.rules, row + 1)
        sweep.row, cluster.steps = row, before + following.steps_before
        unwritten = _follow_registers(sweep, cluster, rule, entry) if rule.lists else 0
        if unwritten:
            sight(sweep, cluster, Hazard.UNWRITTEN.value, row, -1, sweep.warp, unwritten)
        if rule.sums >= 0:
            _see_sums(sweep, cluster, rule)
        row = following.next_busy
    turn = (
        1 + rule_at(sweep.rules, stop + 1).steps_before - rule_at(sweep.rules, first + 1).steps_before if turns else 0
    )
    cluster.steps, cluster.last_row = before + rule_at(sweep.rules, stop).steps_before + turns * turn, stop - 1


@native
def _follow_registers(sweep: Any, cluster: Any, rule: Any, entry: Any) -> int:
    """Returns the lanes that read one which they have not written."""
    written = integers_at(cluster.written + entry.warp * sweep.registers * WORD)
    numbers, active = integers_at(sweep.lists + rule.lists * WORD), as_int(entry.active)
    unwritten = entry.mask & ~written[rule.guard] if rule.guard >= 0 else 0
    for index in range(rule.reads):
        unwritten |= active & ~written[numbers[index]]
    for index in range(rule.reads, rule.reads + rule.writes):
        written[numbers[index]] = (
            written[numbers[index]] & ~active if rule.undefines else written[numbers[index]] | active
        )
    return unwritten


@native
def _act(sweep: Any, cluster: Any, rule: Any) -> None:
    """All that a step does before its accesses."""
    number, active, order = sweep.warp, sweep.active, rule.order
    if rule.kind == Kind.EXIT:
        barriers.leave(sweep, cluster)
    elif rule.kind in (Kind.SYNC.value, Kind.ARRIVE.value):
        barriers.come_to_barrier(sweep, cluster)
    if sweep.met and rule.kind != Kind.COLLECTIVE:
        barriers.complete_collectives(sweep, cluster, sweep.met)
    if order & Order.MEETS.value and rule.kind != Kind.COLLECTIVE:
        barriers.meet_in_subgroup(sweep, cluster)
    if rule.sums >= 0:
        _see_sums(sweep, cluster, rule)
    if order & Order.RELEASES.value and sweep.publishes:
        clocks.post(sweep, cluster, cluster.narrowly_released if rule.is_narrow else cluster.released, number, active)
        if rule.is_narrow:
            cluster.last_narrow_release = sweep.now
        else:
            cluster.last_release = sweep.now
    if order & Order.ACQUIRES.value:
        _acquire(sweep, cluster, rule)
    if rule.fences:
        give_fences(sweep, cluster, rule.fences)
    if order & Order.FENCES_REGISTERS.value:
        warp = warp_at(cluster.warps, number)
        warp.is_fenced, warp.needs_fence = 1, 0
    if rule.is_for_cluster:
        _use_cluster_barrier(sweep, cluster, order & Order.POSTS.value)
    for stream in range(sweep.streams):
        if rule.streams >> stream & 1 and order & Order.COMMITS.value:
            clocks.commit(sweep, cluster, stream, number, active)
        if rule.streams >> stream & 1 and order & (Order.AWAITS.value | _SIGNALS) == Order.AWAITS.value:
            if stream == sweep.product_stream:
                clocks.wait_for_products(sweep, cluster, number, rule.pending)
            else:
                clocks.wait(sweep, cluster, stream, number, active, rule.pending)


@native
def _acquire(sweep: Any, cluster: Any, rule: Any) -> None:
    if not rule.is_narrow:
        sweep.now += 1
        cluster.last_acquire = sweep.now


@native
def _use_cluster_barrier(sweep: Any, cluster: Any, posts: int) -> None:
    """No thread can be two phases ahead of another, so two clocks take turns."""
    warp = warp_at(cluster.warps, sweep.warp)
    if posts:
        warp.cluster_phase ^= sweep.active
    for phase in range(2):
        lanes = sweep.active & (warp.cluster_phase if phase else ~warp.cluster_phase)
        clock = cluster.cluster_posts + phase * sweep.width * WORD
        if lanes and posts:
            clocks.post(sweep, cluster, clock, sweep.warp, lanes)
        elif lanes:
            clocks.collect(sweep, cluster, clock, sweep.warp, lanes)


@native
def _see_sums(sweep: Any, cluster: Any, rule: Any) -> None:
    """Until the wait for a product, only further products may touch its results, and nothing may change its factors.

    A fence must come before the first product, and before one that follows other work on those registers.
    """
    warp, sums = warp_at(cluster.warps, sweep.warp), integers_at(cluster.sums + 2 * sweep.warp * sweep.sum_count * WORD)
    if rule.is_product:
        column = (sweep.product_stream << sweep.thread_bits) + sweep.warp * LANES
        for number in (rule.sums, rule.factors):
            if number >= 0:
                sums[2 * number], sums[2 * number + 1] = integers_at(cluster.commits)[column] + 1, sweep.row
        if warp.needs_fence:
            sight(sweep, cluster, Hazard.NO_PRODUCT_FENCE.value, sweep.row, -1, sweep.warp, sweep.active)
        warp.needs_fence = 0
    elif sums[2 * rule.sums] > warp.products_done:
        kind = Hazard.OPERAND_IN_FLIGHT.value if rule.sums == rule.factors else Hazard.RESULT_IN_FLIGHT.value
        sight(sweep, cluster, kind, sweep.row, sums[2 * rule.sums + 1], sweep.warp, sweep.active)
    elif rule.overwrites and not warp.is_fenced:
        warp.needs_fence = 1


@native
def _see_record(sweep: Any, cluster: Any, end: int) -> None:
    sweep.access = sweep.next_access
    sweep.next_access += _ACCESS_SIZE
    record, rule = access_at(sweep.access, 0), rule_at(sweep.rules, sweep.row)
    if record.size >= 0:
        last = sweep.access
        while rule.order & _SIGNALS and last + _ACCESS_SIZE < end and access_at(last, 1).entry == record.entry:
            last += _ACCESS_SIZE
        rule.missed += count_lanes(sweep.active & ~record.mask) if rule.is_simple else 0
        see_access(sweep, cluster, record, access_at(last, 0), rule.order & _SIGNALS != 0 and last == sweep.access)
        if rule.order & Order.ACQUIRES.value:
            _acquire(sweep, cluster, rule)
    elif record.size == Notice.START:
        _start(sweep, cluster, record.mask)
    elif record.size == Notice.ARRIVAL:
        barriers.arrive(sweep, cluster, record.mask)
    elif record.size == Notice.OPENING:
        barriers.open_barrier(sweep, cluster, record.mask, as_int(record.outcome))
    elif record.mask:
        barriers.come_to_collective(sweep, cluster, record.addresses)
        is_whole = sweep.active == warp_at(cluster.warps, sweep.warp).alive
        barriers.complete_collectives(sweep, cluster, sweep.active if is_whole else sweep.met)


@native
def _start(sweep: Any, cluster: Any, number: int) -> None:
    """Clocks need no clearing, since time only goes on."""
    cluster.owner = new_owner(sweep, number)
    begin_stint(sweep, cluster)
    cluster.start = cluster.floor = sweep.now
    cluster.steps, cluster.last_warp, cluster.last_past = 0, -1, 0
    for index in range(sweep.warps):
        warp = warp_at(cluster.warps, index)
        warp.alive = warp.holders[0] = warp.lanes
        warp.groups, warp.barrier_row, warp.waits_at = 1, -1, -1
        warp.is_fenced, warp.needs_fence = 0, 1
        warp.meeting = warp.is_arriving = warp.arrived = warp.cluster_phase = warp.products_done = warp.half_lanes = 0
        for lane in range(LANES if sweep.publishes else 0):
            warp.received[lane] = 0
    _zero(cluster.written, sweep.warps * sweep.registers)
    _zero(cluster.sums, 2 * sweep.warps * sweep.sum_count)
    _zero(cluster.commits, sweep.width if sweep.streams > 1 else 0)
    _zero(cluster.local, cluster.local_used * sweep.warps * LANES)
    cluster.local_used = 0


@native
def _zero(address: int, words: int) -> None:
    for index in range(words):
        integers_at(address)[index] = 0
