"""Reads that are in order with a plain write, and still need a fence to see it."""

from typing import Any

from rrlab.debugger.checks.sweep.clocks import post
from rrlab.debugger.checks.sweep.races import comes_after, report
from rrlab.debugger.checks.sweep.records import (
    FENCES,
    NEVER,
    WORD,
    Fence,
    Hazard,
    column_of,
    owner_at,
    rule_at,
    thread_of,
    time_of,
)
from rrlab.debugger.checks.sweep.releases import is_handed_over, owner_of
from rrlab.machine.state import LANES
from rrlab.numerics.lanes.routines import integers_at
from rrlab.numerics.native import native

_NONE = -1


@native
def give_fences(sweep: Any, cluster: Any, fences: int) -> None:
    """To all the writes that the running lanes know of."""
    for fence in range(FENCES):
        if fences >> fence & 1:
            post(sweep, cluster, cluster.fenced + fence * sweep.width * WORD, sweep.warp, sweep.active)
    if fences >> Fence.GLOBAL_PROXY.value & 1:
        owner_at(cluster.owner, 0).last_proxy_fence = sweep.now


@native
def check_fences(sweep: Any, cluster: Any, write: int) -> None:
    """Of the read being checked. One that is not even in order is a race, and no matter for this."""
    owner = owner_of(sweep, cluster, time_of(sweep, write))
    fence = (
        _missing_within(sweep, cluster, write)
        if owner == cluster.owner
        else _missing_from(sweep, cluster, write, owner)
    )
    if fence != _NONE and (comes_after(sweep, cluster, write) or is_handed_over(sweep, cluster, write, owner, NEVER)):
        report(sweep, cluster, Hazard.NO_FENCE.value, write).detail = fence


@native
def _missing_within(sweep: Any, cluster: Any, write: int) -> int:
    """For a write of the reader's own cluster."""
    time, writer, reader = time_of(sweep, write), column_of(sweep, write), thread_of(sweep, sweep.stamp)
    threads = sweep.block_warps * LANES
    needed = (writer // threads != reader // threads) << Fence.CLUSTER.value
    needed |= (writer // LANES != reader // LANES) << Fence.BLOCK.value
    needed |= (writer != reader and not sweep.is_shared) << Fence.BUFFERS.value
    if rule_at(sweep.rules, sweep.row).uses_proxy:
        needed |= 1 << (Fence.SHARED_PROXY.value if sweep.is_shared else Fence.GLOBAL_PROXY.value)
    for fence in range(FENCES):
        if (needed & sweep.fences) >> fence & 1 and time >= integers_at(cluster.fenced)[fence * sweep.width + writer]:
            return fence
    return _NONE


@native
def _missing_from(sweep: Any, cluster: Any, write: int, owner: int) -> int:
    """For another cluster's write, which either side may fence for the proxy."""
    latest = max(owner_at(owner, 0).last_proxy_fence, owner_at(cluster.owner, 0).last_proxy_fence)
    is_missing = rule_at(sweep.rules, sweep.row).uses_proxy and latest <= time_of(sweep, write)
    return Fence.GLOBAL_PROXY.value if is_missing else _NONE
