"""Lanes that wait for each other: warp-wide instructions, and barriers."""

from typing import Any

from rrlab.machine.runtime.groups import add_group, count_lanes, first_lane, wake
from rrlab.machine.state import BARRIERS, LANES, VOTERS, VOTES, Kind, Wait
from rrlab.numerics.lanes.routines import call_routine, load_word
from rrlab.numerics.native import native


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


@native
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


@native
def join_barrier(block: Any, warp: Any, row: int, mask: int, operands: int, registers: int) -> bool:
    """Returns False if the barrier's number or thread count is impossible."""
    lane = first_lane(mask)
    number = load_word(registers + load_word(operands) + 4 * lane)
    needed = load_word(registers + load_word(operands + 4) + 4 * lane)
    if number >= BARRIERS or needed % LANES:
        block.fault_value, block.fault_size = number, needed
        return False
    block.needed[number] = needed if needed else (block.threads + LANES - 1) // LANES * LANES
    warp.votes += count_lanes(load_word(registers + load_word(operands + 8)) & mask)
    add_group(warp, row, mask, Wait.BARRIER.value, number)
    return True


@native
def arrive_if_whole(block: Any, warp: Any, rows: Any) -> int:
    """A barrier counts warps, and a warp arrives with its last living lane. Returns the barrier, or -1."""
    if warp.barrier >= 0 or warp.groups == 0:
        return -1
    number, stays = warp.keys[0], False
    for group in range(warp.groups):
        if warp.waits[group] != Wait.BARRIER or warp.keys[group] != number:
            return -1
        stays |= rows[warp.rows[group]].kind == Kind.SYNC
    block.arrived[number] += LANES
    block.votes[number] += warp.votes
    block.voters[number] += count_lanes(warp.alive)
    warp.votes = 0
    if stays:
        warp.barrier = number
    else:
        wake(warp, Wait.BARRIER.value, 1)
    return int(number)


@native
def release_if_complete(block: Any, warps: Any, registers: Any, number: int) -> None:
    """A barrier opens when enough threads have arrived, or when all that it lacks have exited."""
    if block.arrived[number] < block.needed[number]:
        exited = 0
        for index in range(len(warps)):
            if warps[index].alive == 0:
                exited += LANES
            elif warps[index].barrier != number:
                return
        if block.arrived[number] + exited < block.needed[number]:
            return
    for index in range(len(warps)):
        if warps[index].barrier == number:
            warps[index].barrier = -1
            wake(warps[index], Wait.BARRIER.value, 1)
            registers[index, VOTES // 4], registers[index, VOTERS // 4] = block.votes[number], block.voters[number]
    block.arrived[number] = block.votes[number] = block.voters[number] = 0
