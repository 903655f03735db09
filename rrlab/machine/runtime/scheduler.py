"""The scheduler: which lanes run which row next.

Warps take turns. Within a turn the ready lanes at the lowest row run, until they reach other lanes, wait, or yield.
Lanes yield when they poll memory in vain or have looped for long, so a thread that waits for another never starves it.
In a program with subgroups they never overtake each other, so the whole subgroup yields. The two halves of a subgroup
of 64 share a turn: each runs to its next meeting, and then the one at the lower row goes on, or both.
The warps of all blocks of a cluster take their turns in one round.
Nothing here depends on the budget: stopping and going on gives the same schedule as running through.

It is all Numba. groups.py has the lanes that run and wait together.
"""

from typing import Any

from rrlab.machine.runtime.groups import (
    NOWHERE,
    add_group,
    arrive_if_whole,
    choose_half,
    complete_collectives,
    first_lane,
    hold,
    join_barrier,
    join_collective,
    lowest_ready_row,
    note,
    note_membermasks,
    release_cluster_if_complete,
    release_if_complete,
    take_alike,
    take_ready_lanes,
    wake,
)
from rrlab.machine.state import (
    ALL_LANES,
    BARRIERS,
    BLOCK_INDEX,
    LANES,
    SEGMENT,
    SUPER_TURNS_SHIFT,
    TRACED,
    Allows,
    Fault,
    Kind,
    Notice,
    Pause,
    Signal,
    Wait,
)
from rrlab.numerics.lanes.routines import address_of, call_routine, load_word, store_word, take_ticket
from rrlab.numerics.native import inlined, native, native_entry

ACCESSES_ONLY = 1  # as a block's `trace`: note its accesses to memory, and not its rows
_TRACED_SIZE = TRACED.itemsize
_SEGMENT_SIZE = SEGMENT.itemsize
_TURN = 1 << 16  # backward branches
_BYTES_CLEARED_PER_STEP = 256  # so that starting blocks uses up the budget as running them does


@native_entry
def run_blocks(machine: Any, queue: Any, chosen: Any, budget: int, new_blocks: int) -> Any:
    """Go on with the machine's block, and then with up to `new_blocks` more, for about `budget` rows.

    `queue` holds the next ticket and the number of tickets. A ticket indexes `chosen`, or is the block itself.
    In a launch of clusters, `chosen` has their first blocks.
    """
    block = machine.block[0]
    block.budget = budget
    while True:
        if block.number < 0:
            ticket = take_ticket(address_of(queue)) if new_blocks else NOWHERE
            if ticket >= queue[1]:
                return Pause.FINISHED.value
            new_blocks -= 1
            _start_block(machine, chosen[ticket] if len(chosen) else ticket)
        pause = advance(machine)
        if pause != Pause.FINISHED:
            return pause.value
        block.number = -1


@inlined
def advance(machine: Any) -> Pause:
    """Run the machine's block until it has finished, has used `block.budget` up, or needs attention."""
    block, warps = machine.block[0], machine.warps
    while True:
        pause = _run_warp(machine)
        if pause != Pause.TURN_OVER:
            return pause
        has_halves = block.subgroup > LANES
        if has_halves and choose_half(block, warps, machine.registers):
            continue
        has_yielded = wake(warps[block.warp], Wait.YIELDED.value, 0)
        if has_halves:
            has_yielded |= wake(warps[block.warp & ~1], Wait.YIELDED.value, 0)
        block.turn = _TURN
        alive = 0
        for _ in range(len(warps)):
            block.warp = block.warp + 1 if block.warp + 1 < len(warps) else 0
            alive |= warps[block.warp].alive
            if lowest_ready_row(warps[block.warp]) != NOWHERE:
                break
        else:
            return Pause.DEADLOCK if alive else Pause.FINISHED
        if block.progress != block.last_progress:
            block.last_progress, block.idle_turns = block.progress, 0
        elif has_yielded:
            block.idle_turns += 1
            if block.idle_turns >= block.patience * block.blocks:
                block.idle_turns = 0
                return Pause.WAITING


@inlined
def _run_warp(machine: Any) -> Pause:
    block, rows, runs = machine.block[0], machine.rows, machine.runs
    warp = machine.warps[block.warp]
    block_address, operands = address_of(machine.block), address_of(machine.operands)
    registers = address_of(machine.registers) + block.warp * machine.registers.strides[0]
    block.rank, block.running = warp.rank, block.number + warp.distance
    block.shared_segment = block.shared_segments + warp.rank * _SEGMENT_SIZE
    is_traced = block.trace > ACCESSES_ONLY
    while True:
        at = lowest_ready_row(warp)
        if at == NOWHERE:
            return Pause.TURN_OVER
        mask = take_ready_lanes(warp, at)
        others = lowest_ready_row(warp)

        # Nearly all time is spent in this loop.
        budget, events, active, is_control = block.budget, 0, 0, False
        while at < others and budget > 0:
            budget -= 1
            row = rows[at]
            active = mask & (load_word(registers + row.guard) ^ row.flip)
            if is_traced:
                _trace(block, at, mask, active)
                if row.kind == Kind.COLLECTIVE and block.watched:
                    note_membermasks(block, active, registers + row.target)
            if active == 0:
                at += 1
                continue
            runs[at] += 1
            if row.kind == Kind.COMPUTE or (row.kind <= Kind.ALIGNED.value and active == warp.alive):
                events = call_routine(
                    row.handler, block_address, registers, operands + 4 * row.operands, active, active
                )
                if events:
                    break
                at += 1
            elif row.kind == Kind.BRANCH and active == mask and block.turn > 0:
                block.turn -= row.target <= at  # without a branch, in the hottest loop
                at = row.target
            elif row.kind == Kind.SUPER:
                given = operands + 4 * row.target
                length = load_word(given)
                if active == ALL_LANES and length <= budget:
                    handler = load_word(given + 4) | load_word(given + 8) << 32
                    taken = call_routine(handler, block_address, registers, given + 12, budget, block.turn)
                    machine.super_runs[at] += 1 + taken
                    if is_traced:
                        store_word(block.trace - 4, taken << SUPER_TURNS_SHIFT | length)
                    if taken:
                        runs[at] += taken
                        runs[at + length] += taken
                        block.turn -= taken
                    at, budget = at + length, budget - (length - 1) - taken * (length + 1)
                else:
                    call_routine(row.handler, block_address, registers, operands + 4 * row.operands, active, active)
                    at += 1
            else:
                is_control = True
                break
        block.steps += block.budget - budget
        block.budget = budget
        block.row = at

        if events:
            pause = _handle_events(machine, at, mask, events)
            if pause != Pause.TURN_OVER:
                return pause
        elif is_control:
            add_group(warp, at + 1, mask & ~active, Wait.READY.value, 0)
            if not _control(machine, at, active, registers):
                return Pause.FAULT
            if block.trace == ACCESSES_ONLY and block.accesses > block.accesses_end:  # by a collective
                return Pause.LOG_FULL
        else:
            add_group(warp, at, mask, Wait.READY.value, 0)
            if budget <= 0:
                return Pause.OUT_OF_BUDGET


@native
def _trace(block: Any, at: int, mask: int, active: int) -> None:
    for field, value in enumerate((at, block.warp, mask, active, 0)):
        store_word(block.trace + 4 * field, value)
    block.trace += _TRACED_SIZE


@inlined
def _handle_events(machine: Any, at: int, mask: int, events: int) -> Pause:
    """Returns TURN_OVER if the caller need not hear of them."""
    block = machine.block[0]
    if events & Signal.FAULT.value:
        return Pause.FAULT
    if events & Signal.STALE.value:
        block.polled_row, block.polled_warp = at, block.warp
        _yield(block, machine.warps[block.warp], at + 1, mask)
    else:
        add_group(machine.warps[block.warp], at + 1, mask, Wait.READY.value, 0)
    if events & Signal.PRINT.value:
        return Pause.PRINT
    if events & Signal.STRAY.value:
        machine.strays[at] += 1
        if machine.strays[at] == 1:
            return Pause.FIRST_STRAY
    return Pause.LOG_FULL if events & Signal.LOG_FULL.value else Pause.TURN_OVER


@inlined
def _control(machine: Any, at: int, active: int, registers: int) -> bool:
    """Run a row that parts, stops or ends lanes. Returns False on a fault."""
    block, row = machine.block[0], machine.rows[at]
    warp = machine.warps[block.warp]
    all_operands = address_of(machine.operands)
    operands = all_operands + 4 * row.operands
    if row.kind == Kind.BRANCH:
        _jump(block, warp, at, row.target + 0, active)
        return True
    if row.kind == Kind.SWITCH:
        while active:
            index, alike = take_alike(registers + load_word(operands), active)
            if index >= load_word(operands + 4):
                block.fault, block.fault_lane, block.fault_value = Fault.BAD_TARGET, first_lane(alike), index
                return False
            _jump(block, warp, at, load_word(operands + 8 + 4 * index), alike)
            active &= ~alike
        return True
    if row.kind == Kind.MEET:
        warp.meeting, warp.meeting_lanes = at, active
        add_group(warp, at + 1, active, Wait.READY.value, 0)
        hold(warp, Wait.OTHER_HALF.value)
        return True
    if row.kind == Kind.CLUSTER_WAIT:
        add_group(warp, at + 1, active & warp.cluster_released, Wait.READY.value, 0)
        add_group(warp, at, active & ~warp.cluster_released, Wait.CLUSTER.value, 0)
        warp.cluster_released &= ~active
        return True
    if row.kind == Kind.CLUSTER_ARRIVE:
        if active & warp.cluster_arrived:
            block.fault, block.fault_lane = Fault.SECOND_ARRIVAL, first_lane(active & warp.cluster_arrived)
            return False
        warp.cluster_arrived |= active
        warp.cluster_released &= ~active
        block.progress += 1
        add_group(warp, at + 1, active, Wait.READY.value, 0)
        release_cluster_if_complete(machine.warps)
        return True

    if row.kind == Kind.COLLECTIVE:
        join_collective(warp, at, active, registers + row.target)
    elif row.kind == Kind.ALIGNED:
        add_group(warp, at, active, Wait.ALIGNED.value, 0)
    elif row.kind == Kind.EXIT:
        warp.alive &= ~active
        block.progress += 1
        release_cluster_if_complete(machine.warps)
        if block.blocks > 1:
            _close_if_exited(block, machine.warps, machine.segments)
    elif not join_barrier(block, warp, at, active, operands, registers):
        block.fault, block.fault_lane = Fault.BAD_BARRIER, first_lane(active)
        return False
    met = complete_collectives(warp, machine.rows, all_operands, address_of(machine.block), registers)
    if block.trace > ACCESSES_ONLY:
        store_word(block.trace - 4, met)
    number = arrive_if_whole(block, warp, machine.rows)
    first = block.rank * BARRIERS
    for each in range(first, first + BARRIERS if warp.alive == 0 else number + 1):
        if block.arrived[each]:
            release_if_complete(block, machine.warps, machine.registers, each)
    return True


@native
def _close_if_exited(block: Any, warps: Any, segments: Any) -> None:
    """A block's shared memory ends with its last thread."""
    for index in range(block.rank * block.block_warps, (block.rank + 1) * block.block_warps):
        if warps[index].alive:
            return
    segments[(block.shared_segment - block.segments) // _SEGMENT_SIZE].allows |= Allows.EXITED.value


@inlined
def _jump(block: Any, warp: Any, at: int, target: int, mask: int) -> None:
    if target <= at:
        block.turn -= 1
        if block.turn < 0:
            block.turn = _TURN
            block.progress += 1  # a long loop is work, not a wait
            _yield(block, warp, target, mask)
            return
    add_group(warp, target, mask, Wait.READY.value, 0)


@native
def _yield(block: Any, warp: Any, row: int, mask: int) -> None:
    add_group(warp, row, mask, Wait.YIELDED.value, 0)
    if block.subgroup:
        hold(warp, Wait.YIELDED.value)


@inlined
def _start_block(machine: Any, number: int) -> None:
    block, registers, (width, height, _) = machine.block[0], machine.registers, machine.grid
    block.number, block.warp, block.steps, block.turn, block.idle_turns = number, 0, 0, _TURN, 0
    note(block, Notice.START.value, number, 0)
    for barrier in range(block.blocks * BARRIERS):
        block.arrived[barrier] = block.votes[barrier] = block.voters[barrier] = 0
    x, y, z = number % width, number // width % height, number // (width * height)
    for index in range(len(machine.warps)):
        warp = machine.warps[index]
        warp.alive, warp.cluster_arrived, warp.cluster_released = warp.lanes, 0, 0
        warp.groups, warp.barrier, warp.votes, warp.meeting_lanes = 0, -1, 0, 0
        add_group(warp, machine.start, warp.alive, Wait.READY.value, 0)
        _fill(registers[index, block.cleared_start // 4 : block.cleared_stop // 4], 0)
        for axis, value in enumerate((x, y, z)):
            start = BLOCK_INDEX // 4 + LANES * axis
            _fill(registers[index, start : start + LANES], value + warp.place[axis])
    _fill(machine.shared, 0)

    # The local segment's size is as much of the stack as any thread has reached.
    used = 0
    for index in range(len(machine.segments)):
        machine.segments[index].allows &= ~Allows.EXITED.value
        if machine.segments[index].stride:
            used, machine.segments[index].size = machine.segments[index].size, machine.stack_start
    for thread in range(len(machine.local) if used else 0):
        _fill(machine.local[thread, :used], 0)
    cleared = len(machine.warps) * (block.cleared_stop - block.cleared_start) + len(machine.shared)
    block.budget -= (cleared + len(machine.local) * used) // _BYTES_CLEARED_PER_STEP


@native
def _fill(array: Any, value: int) -> None:
    for index in range(len(array)):
        array[index] = value
