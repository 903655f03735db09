"""Whether two accesses to one place, of which one writes, are in order; and if not, what is amiss."""

from typing import Any

from rrlab.debugger.checks.sweep.clocks import knows
from rrlab.debugger.checks.sweep.records import (
    NEVER,
    OF_MATRIX,
    WRITES,
    Hazard,
    access_at,
    as_int,
    column_of,
    owner_at,
    row_of,
    rule_at,
    strength_of,
    thread_of,
    time_of,
)
from rrlab.debugger.checks.sweep.releases import is_handed_over, owner_of
from rrlab.debugger.checks.sweep.sightings import find_sighting, sight
from rrlab.machine.effects import Strength
from rrlab.machine.state import LANES
from rrlab.numerics.native import native

_IN_ORDER = 0
_COUNTED_EXACTLY = 1 << 12  # races of two rows. A search that fails may go through all blocks, so later ones need none


@native
def comes_after(sweep: Any, cluster: Any, earlier: int) -> bool:
    """Whether the cluster's own clocks put the access being checked after another."""
    time, column, thread = time_of(sweep, earlier), column_of(sweep, earlier), thread_of(sweep, sweep.stamp)
    if owner_of(sweep, cluster, time) != cluster.owner:
        return False
    if column // LANES == sweep.warp:
        if earlier & OF_MATRIX and (not earlier & WRITES or (sweep.stamp & OF_MATRIX and sweep.stamp & WRITES)):
            return True  # the warp has read the matrix at once, or stores one over it in the same layout
        if (earlier | sweep.stamp) & OF_MATRIX:
            thread = -1
    if sweep.product_stream and column >> sweep.thread_bits == 0 and not earlier & WRITES:
        products = (sweep.product_stream << sweep.thread_bits) + column // LANES * LANES
        if knows(sweep, cluster, sweep.clock, -1, products, time):
            return True  # a later product of that warp is over, and the registers that it takes had to be loaded
    return knows(sweep, cluster, sweep.clock, thread, column, time)


@native
def compare(sweep: Any, cluster: Any, earlier: int, before_that: int) -> None:
    """Report the access being checked if it races with another. `before_that` came before the cell's last change."""
    is_atomic_pair = min(strength_of(sweep.stamp), strength_of(earlier)) >= Strength.COHERENT
    if (is_atomic_pair and not sweep.has_narrow_scopes) or comes_after(sweep, cluster, earlier):
        return
    owner, other_row = owner_of(sweep, cluster, time_of(sweep, earlier)), row_of(sweep, earlier)
    kind = _fault_between(sweep, earlier, owner == cluster.owner)
    if kind == _IN_ORDER:
        return
    if (
        owner_at(cluster.owner, 0).receipts
        and find_sighting(sweep, kind, sweep.row, other_row).count < _COUNTED_EXACTLY
    ):
        # Only a plain load can see a stale value for want of an acquire, and only of another block's.
        needs_acquire = (
            owner != cluster.owner and not sweep.stamp & WRITES and strength_of(sweep.stamp) == Strength.WEAK
        )
        if is_handed_over(sweep, cluster, earlier, owner, cluster.last_acquire if needs_acquire else NEVER):
            return
        if needs_acquire and is_handed_over(sweep, cluster, earlier, owner, NEVER):
            is_cached = before_that and not before_that & WRITES and strength_of(before_that) == Strength.WEAK
            kind = Hazard.STALE.value if is_cached else Hazard.NO_ACQUIRE.value
    report(sweep, cluster, kind, earlier)


@native
def report(sweep: Any, cluster: Any, kind: int, earlier: int) -> Any:
    """Returns the record for the details."""
    lane = thread_of(sweep, sweep.stamp) % LANES
    found = sight(sweep, cluster, kind, sweep.row, row_of(sweep, earlier), sweep.warp, 1 << lane)
    found.other_stamp = earlier
    found.other_cluster = owner_at(owner_of(sweep, cluster, time_of(sweep, earlier)), 0).number
    return found


@native
def _fault_between(sweep: Any, earlier: int, is_own: bool) -> int:
    """Of two accesses that nothing orders."""
    rule, other = rule_at(sweep.rules, sweep.row), rule_at(sweep.rules, row_of(sweep, earlier))
    ours, theirs, column = strength_of(sweep.stamp), strength_of(earlier), column_of(sweep, earlier)
    weaker, stronger = min(ours, theirs), max(ours, theirs)
    if weaker >= Strength.COHERENT:
        is_in_block = thread_of(sweep, earlier) // LANES // sweep.block_warps == sweep.warp // sweep.block_warps
        is_apart = rule.is_for_block or other.is_for_block if is_own else rule.is_narrow or other.is_narrow
        return Hazard.NARROW_SCOPE.value if is_apart and not (is_own and is_in_block) else _IN_ORDER
    if stronger == Strength.ATOMIC and (rule.retries or other.retries):
        return _IN_ORDER
    if is_own and column >> sweep.thread_bits:
        return Hazard.IN_FLIGHT.value
    group = max(sweep.subgroup, LANES)
    is_near = is_own and column // group == sweep.warp * LANES // group
    if weaker == Strength.VOLATILE and stronger > weaker:
        return _IN_ORDER
    if (rule.waits or other.waits) and not is_near and (weaker > Strength.WEAK or sweep.plain_stores_publish):
        return _IN_ORDER
    if is_near and not _is_same_store(sweep, earlier):
        if sweep.runs_in_step:
            return _IN_ORDER
        if sweep.subgroup or earlier & sweep.stamp & OF_MATRIX:
            return Hazard.IN_STEP.value
    return Hazard.VOLATILE.value if weaker == Strength.VOLATILE else Hazard.RACE.value


@native
def _is_same_store(sweep: Any, earlier: int) -> bool:
    """Whether a higher lane makes the earlier access in this very instruction."""
    access, lane = access_at(sweep.access, 0), thread_of(sweep, earlier) % LANES
    if row_of(sweep, earlier) != sweep.row or not access.mask >> lane & 1:
        return False
    return (
        lane > thread_of(sweep, sweep.stamp) % LANES
        and 0 <= sweep.address - as_int(access.addresses[lane]) < access.size
    )
