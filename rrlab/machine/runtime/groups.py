"""A warp's list of lane groups. Each lane is in one group at most, so 32 entries always do."""

from typing import Any

from rrlab.machine.state import Wait
from rrlab.numerics.native import native

NOWHERE = 1 << 62


@native
def add_group(warp: Any, row: int, mask: int, wait: int, key: int) -> None:
    """Lanes that are at the same row for the same reason join."""
    if mask == 0:
        return
    for group in range(warp.groups):
        if warp.rows[group] == row and warp.waits[group] == wait and warp.keys[group] == key:
            warp.masks[group] |= mask
            return
    group = warp.groups
    warp.rows[group], warp.masks[group], warp.waits[group], warp.keys[group] = row, mask, wait, key
    warp.groups += 1


@native
def lowest_ready_row(warp: Any) -> int:
    """Running the lowest row first lets the lanes that are behind catch up, which is how a warp reconverges."""
    lowest = NOWHERE
    for group in range(warp.groups):
        if warp.waits[group] == Wait.READY:
            lowest = min(lowest, warp.rows[group])
    return lowest


@native
def take_ready_lanes(warp: Any, row: int) -> int:
    """Remove the ready groups at a row, and return their lanes."""
    mask = kept = 0
    for group in range(warp.groups):
        if warp.waits[group] == Wait.READY and warp.rows[group] == row:
            mask |= warp.masks[group]
        else:
            warp.rows[kept], warp.masks[kept] = warp.rows[group], warp.masks[group]
            warp.waits[kept], warp.keys[kept] = warp.waits[group], warp.keys[group]
            kept += 1
    warp.groups = kept
    return mask


@native
def wake(warp: Any, wait: int, rows_on: int) -> bool:
    """Make all groups that wait for one reason ready. Returns whether there were any."""
    woken = False
    for group in range(warp.groups):
        if warp.waits[group] == wait:
            warp.waits[group], warp.keys[group] = Wait.READY, 0
            warp.rows[group] += rows_on
            woken = True
    return woken


@native
def first_lane(mask: int) -> int:
    lane = 0
    while not mask >> lane & 1:
        lane += 1
    return lane


@native
def count_lanes(mask: int) -> int:
    count = 0
    while mask:
        mask &= mask - 1
        count += 1
    return count
