"""What the sweep has seen: a hash table with a count and the first occurrence for each kind and pair of rows."""

from typing import Any

from rrlab.debugger.checks.sweep.records import SIGHTINGS, owner_at, sighting_at, warp_at
from rrlab.machine.runtime.groups import count_lanes, first_lane
from rrlab.machine.state import LANES
from rrlab.numerics.native import native

MOST_SIGHTINGS = SIGHTINGS * 3 // 4


@native
def find_sighting(sweep: Any, kind: int, row: int, other_row: int) -> Any:
    """Its count is 0 if there is none yet."""
    index = (row * 0x9E3779B1 + other_row * 0x85EBCA6B + kind) >> 3
    while True:
        found = sighting_at(sweep.sightings, index & SIGHTINGS - 1)
        if found.count == 0 or (found.kind == kind and found.row == row and found.other_row == other_row):
            return found
        index += 1


@native
def sight(sweep: Any, cluster: Any, kind: int, row: int, other_row: int, warp: int, lanes: int) -> Any:
    """Count some lanes of a warp. Returns a record for the details, which is a spare one unless they come first."""
    found, spare = find_sighting(sweep, kind, row, other_row), sighting_at(sweep.sightings, SIGHTINGS)
    thread = warp * LANES + first_lane(lanes)
    if found.count == 0:
        if sweep.sighting_count == MOST_SIGHTINGS:
            return spare
        sweep.sighting_count += 1
        found.kind, found.row, found.other_row = kind, row, other_row
        found.first_entry, found.thread = sweep.entries, thread + 1
    if found.last_entry != sweep.entries or found.last_lanes >> LANES != warp:
        found.last_entry, found.last_lanes = sweep.entries, warp << LANES
    found.count += count_lanes(lanes & ~found.last_lanes)
    found.last_lanes |= lanes
    if found.first_entry != sweep.entries or thread >= found.thread:
        return spare
    found.cluster, found.thread, found.step = owner_at(cluster.owner, 0).number, thread, cluster.steps - 1
    found.barrier_row = warp_at(cluster.warps, warp).barrier_row
    found.address, found.stamp = sweep.address, sweep.stamp
    return found
