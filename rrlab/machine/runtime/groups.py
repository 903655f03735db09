"""A warp's lanes in groups, and how groups wait for each other: at collectives, barriers and meetings.

A group is the lanes that are at one row for one reason, so 32 groups always do. It is all Numba, for the scheduler.
"""

from typing import Any

from rrlab.machine.state import (
    ACCESSED,
    BARRIERS,
    LANES,
    OTHER_FILE,
    OTHER_LANES,
    VOTERS,
    VOTES,
    Kind,
    Notice,
    Wait,
)
from rrlab.numerics.lanes.routines import call_routine, load_word, records_of
from rrlab.numerics.native import inlined, native

NOWHERE = 1 << 62
_ACCESSED_SIZE = ACCESSED.itemsize
_access_at = records_of(ACCESSED)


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
def hold(warp: Any, wait: int) -> None:
    """Make all ready groups wait for one reason."""
    for group in range(warp.groups):
        if warp.waits[group] == Wait.READY:
            warp.waits[group] = wait


@native
def waiting_lanes(warp: Any, wait: int) -> int:
    mask = 0
    for group in range(warp.groups):
        if warp.waits[group] == wait:
            mask |= warp.masks[group]
    return mask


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


@native
def take_alike(register: int, mask: int) -> tuple[int, int]:
    """The value of a 32-bit register in the first lane of a mask, and all lanes of the mask that hold the same."""
    value, alike = load_word(register + 4 * first_lane(mask)), 0
    for lane in range(LANES):
        alike |= (load_word(register + 4 * lane) == value) << lane
    return value, alike & mask


@native
def join_collective(warp: Any, row: int, mask: int, membermask: int) -> None:
    while mask:
        members, alike = take_alike(membermask, mask)
        add_group(warp, row, alike, Wait.COLLECTIVE.value, members)
        mask &= ~alike


@inlined
def complete_collectives(warp: Any, rows: Any, operands: int, block: int, registers: int) -> int:
    """Run each collective whose living members have all come, from any statements of its family. Returns the lanes."""
    met = 0
    for group in range(warp.groups):
        if warp.waits[group] == Wait.ALIGNED and warp.masks[group] == warp.alive:
            warp.waits[group] = Wait.READY
        if warp.waits[group] != Wait.COLLECTIVE:
            continue
        members, family, present = warp.keys[group], rows[warp.rows[group]].family, 0
        for other in range(warp.groups):
            if warp.waits[other] == Wait.COLLECTIVE and warp.keys[other] == members:
                present |= warp.masks[other] if rows[warp.rows[other]].family == family else 0
        if members & warp.alive & ~present:
            continue
        for other in range(warp.groups):
            if warp.masks[other] & present:
                row = rows[warp.rows[other]]
                call_routine(row.handler, block, registers, operands + 4 * row.operands, warp.masks[other], present)
                warp.rows[other] += 1
                warp.waits[other], warp.keys[other] = Wait.READY, 0
        met |= present
    return met


@inlined
def join_barrier(block: Any, warp: Any, row: int, mask: int, operands: int, registers: int) -> bool:
    """Returns False if the barrier's number or thread count is impossible."""
    lane = first_lane(mask)
    number = load_word(registers + load_word(operands) + 4 * lane)
    needed = load_word(registers + load_word(operands + 4) + 4 * lane)
    if number >= BARRIERS or needed % LANES:
        block.fault_value, block.fault_size = number, needed
        return False
    number += block.rank * BARRIERS
    block.needed[number] = needed if needed else (block.threads + LANES - 1) // LANES * LANES
    warp.votes += count_lanes(load_word(registers + load_word(operands + 8)) & mask)
    add_group(warp, row, mask, Wait.BARRIER.value, number)
    return True


@inlined
def arrive_if_whole(block: Any, warp: Any, rows: Any) -> int:
    """A barrier counts warps, and a warp arrives with its last living lane. Returns the barrier, or -1."""
    if warp.barrier >= 0 or warp.groups == 0:
        return -1
    number, stays = warp.keys[0], False
    for group in range(warp.groups):
        if warp.waits[group] != Wait.BARRIER or warp.keys[group] != number:
            return -1
        stays |= rows[warp.rows[group]].kind == Kind.SYNC
    note(block, Notice.ARRIVAL.value, number, 0)
    block.arrived[number] += LANES
    block.votes[number] += warp.votes
    block.voters[number] += count_lanes(warp.alive)
    warp.votes = 0
    if stays:
        warp.barrier = number
    else:
        wake(warp, Wait.BARRIER.value, 1)
    return int(number)


@inlined
def release_if_complete(block: Any, warps: Any, registers: Any, number: int) -> None:
    """A barrier opens when enough threads have arrived, or when all that it lacks have exited."""
    own = range(block.rank * block.block_warps, (block.rank + 1) * block.block_warps)
    if block.arrived[number] < block.needed[number]:
        exited = 0
        for index in own:
            if warps[index].alive == 0:
                exited += LANES
            elif warps[index].barrier != number:
                return
        if block.arrived[number] + exited < block.needed[number]:
            return
    note(block, Notice.OPENING.value, number, int(block.arrived[number] < block.needed[number]))
    for index in own:
        if warps[index].barrier == number:
            warps[index].barrier = -1
            wake(warps[index], Wait.BARRIER.value, 1)
            registers[index, VOTES // 4], registers[index, VOTERS // 4] = block.votes[number], block.voters[number]
    block.arrived[number] = block.votes[number] = block.voters[number] = 0


@native
def release_cluster_if_complete(warps: Any) -> None:
    """The cluster's barrier opens when every thread has arrived or exited."""
    for index in range(len(warps)):
        if warps[index].alive & ~warps[index].cluster_arrived:
            return
    for index in range(len(warps)):
        warp = warps[index]
        warp.cluster_released, warp.cluster_arrived = warp.cluster_arrived & ~waiting_lanes(warp, Wait.CLUSTER.value), 0
        wake(warp, Wait.CLUSTER.value, 1)


@native
def choose_half(block: Any, warps: Any, registers: Any) -> bool:
    """Give the turn to a half of the running subgroup. Returns False if neither can go on, or one has yielded."""
    low, high = block.warp & ~1, min(block.warp | 1, len(warps) - 1)
    row, has_yielded = NOWHERE, False
    for index in range(low, high + 1):
        if lowest_ready_row(warps[index]) != NOWHERE:
            block.warp = index
            return True
        has_yielded |= waiting_lanes(warps[index], Wait.YIELDED.value) != 0
        if warps[index].meeting_lanes:
            row = min(row, warps[index].meeting)
    if has_yielded or row == NOWHERE:
        block.warp = high  # so that the next turn is another subgroup's
        return False

    low_lanes = warps[low].meeting_lanes if warps[low].meeting == row else 0
    high_lanes = warps[high].meeting_lanes if warps[high].meeting == row and high != low else 0
    distance = (high - low) * registers.strides[0]
    for index, lanes, others, away in (
        (high, high_lanes, low_lanes, -distance),
        (low, low_lanes, high_lanes, distance),
    ):
        if lanes:
            registers[index, OTHER_LANES // 4], registers[index, OTHER_FILE // 4] = others, away
            wake(warps[index], Wait.OTHER_HALF.value, 0)
            block.warp, warps[index].meeting_lanes = index, 0
    return True


@native
def note(block: Any, notice: int, mask: int, outcome: int) -> None:
    if block.watched:
        record = _access_at(block.accesses, 0)
        record.entry, record.size, record.mask, record.outcome = block.trace, notice, mask, outcome
        block.accesses += _ACCESSED_SIZE


@native
def note_membermasks(block: Any, active: int, register: int) -> None:
    masks = _access_at(block.accesses, 0).addresses
    for lane in range(LANES):
        masks[lane] = load_word(register + 4 * lane)
    note(block, Notice.MEMBERMASKS.value, active, 0)
