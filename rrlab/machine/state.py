"""The state of a running block, as handlers and the scheduler both see it.

A block is a few flat arrays: one BLOCK record, a WARP record and a register file for each warp, its shared and local
memory, and a table of SEGMENTs that maps every emulated address to the host. A program is an array of ROWs.

A register file is bytes. A register holds its 32 lanes side by side, and a predicate is one 32-bit lane mask.
Constants and special registers have slots there too, so that an operand is always just an offset.

A subgroup of 64 lanes is an even warp and the next: its two *halves*.
"""

from enum import IntEnum

import numpy as np

LANES = 32
ALL_LANES = 0xFFFFFFFF
BARRIERS = 16
WARPS = 32  # of the largest block

# Offsets in every register file.
ALWAYS = 0  # a true predicate: the guard of a statement that has none
VOTES, VOTERS = 4, 8  # at the warp's last barrier, how many threads had a true predicate, and how many took part
OTHER_LANES, OTHER_FILE = 12, 16  # at its last meeting, the other half's lanes, and how far away their registers are
BLOCK_INDEX = 128  # the block's x, y and z
FIRST_FREE_SLOT = 512

# Each state space but the global one is a 4 GiB window of the generic addresses, above all that a device hands out.
WINDOW_SIZE = 1 << 32
_WINDOW_NAMES = ("shared", "local", "const", "param", "function", "module")
WINDOWS = {name: 0xF000_0000_0000 + number * WINDOW_SIZE for number, name in enumerate(_WINDOW_NAMES)}
UNBOUND = 0xE000_0000_0000  # a window for each bound buffer, with no memory in it: where an access outside it leads

LOG_LENGTH = 1 << 14
LOG_RESERVE = 1 << 10  # more than one statement can add


class Kind(IntEnum):
    """How the scheduler treats a row."""

    COMPUTE = 0  # call the handler
    COLLECTIVE = 1  # first wait for the membermask; `target` is its slot
    ALIGNED = 2  # first wait for the whole warp
    BRANCH = 3  # to the row `target`
    SWITCH = 4  # operands: an index register, a count, and that many rows
    SYNC = 5  # operands: barrier number, thread count, predicate
    ARRIVE = 6  # the same, without waiting
    EXIT = 7
    MEET = 8  # wait until the other half has come here, or is past it


JUMPS = (Kind.BRANCH, Kind.SWITCH, Kind.EXIT)


class Wait(IntEnum):
    """Why a group of lanes is not running."""

    READY = 0
    YIELDED = 1  # until the rest of the block has had a turn
    COLLECTIVE = 2
    ALIGNED = 3
    BARRIER = 4
    OTHER_HALF = 5  # all lanes of a warp, while its lowest are at a meeting


class Signal(IntEnum):
    """The bits of a handler's result. Only after FAULT has the statement not run."""

    STALE = 1  # it polled memory and saw nothing new
    STRAY = 2  # it went out of range, and that is being tolerated
    LOG_FULL = 4
    FAULT = 8
    PRINT = 16  # `fault_value` has the lanes that call printf


class Pause(IntEnum):
    """Why the scheduler returned."""

    FINISHED = 0
    OUT_OF_BUDGET = 1
    WAITING = 2  # the block only polls memory that has not changed
    LOG_FULL = 3
    FIRST_STRAY = 4  # of its row
    FAULT = 5
    DEADLOCK = 6
    PRINT = 7
    TURN_OVER = 8  # of one warp; never leaves the scheduler


class Fault(IntEnum):
    READ = 1
    WRITE = 2
    MISALIGNED = 3
    OWN = 4  # the operation's Failure has the words
    BAD_TARGET = 5
    BAD_BARRIER = 6
    PARTIAL_WARP = 7
    STACK_OVERFLOW = 8
    BAD_IMAGE = 32  # the value is a handle, and the size a Use
    OUTSIDE_IMAGE = 33  # the value has x and y
    MISALIGNED_IN_IMAGE = 34
    NOT_SHARED = 16
    ASSERTION = 64


class Allows(IntEnum):
    """The bits of a segment's `allows`."""

    WRITE = 1
    GLOBAL = 2


class Use(IntEnum):
    """What an instruction does with an image. The comments list the slots that a routine reads."""

    SAMPLE = 0  # x, y, and their offsets
    FETCH = 1  # x, y
    GATHER = 2  # x, y, their offsets, and the channel
    STORE = 3  # four channels, and addresses in the next two
    RAW = 4  # this and the following have no routine
    TEXTURE_QUERY = 5
    SURFACE_QUERY = 6
    TEXTURE_TEXELS = 7  # the instruction brings its own format and sampler
    SURFACE_TEXELS = 8

    @property
    def kind(self) -> str:
        return "surface" if self in (Use.STORE, Use.RAW, Use.SURFACE_QUERY, Use.SURFACE_TEXELS) else "texture"


def window_of(address: int) -> str | None:
    """The state space of a generic address; None for a device's own addresses."""
    return next((name for name, start in WINDOWS.items() if 0 <= address - start < WINDOW_SIZE), None)


def _record(*wide: str, **others: object) -> np.dtype[np.void]:
    return np.dtype([*((name, np.int64) for name in wide), *others.items()], align=True)


ROW = _record(
    "handler",
    operands=np.int32,  # index of the first in the program's operand array
    guard=np.int32,
    flip=np.uint32,  # all ones for a guard that is a Not
    kind=np.int32,
    target=np.int32,
    family=np.int32,  # collectives of one family can meet although they are different statements
)

SEGMENT = _record(
    "base",
    "size",
    "host",
    "stride",  # between the copies of successive threads; only local memory has one
    "position",  # of its first byte in the write log's numbering; negative if writes are not logged
    "allows",
)

WRITE = _record("start", "stop", "block")

# What a traced block notes of each row, and of each access to memory.
TRACED = np.dtype([(name, np.uint32) for name in ("row", "warp", "mask", "active", "met")])
ACCESSED = _record("entry", "size", "is_write", "mask", addresses=(np.uint64, LANES))

# Lanes that are at the same row for the same reason form a group. The running group is not in the list.
WARP = _record(
    "alive",
    "groups",
    "barrier",  # the one at which the whole warp waits, or -1
    "votes",  # gathered for a barrier that not all lanes have reached
    "meeting",  # the row at which it waits for its other half
    "meeting_lanes",  # that are at that row; 0 if it does not wait
    rows=(np.int64, LANES),
    masks=(np.int64, LANES),
    waits=(np.int64, LANES),
    keys=(np.int64, LANES),  # the membermask, or the barrier's number
)

BLOCK = _record(
    "number",  # linear; -1 between blocks
    "warp",  # whose turn it is
    "budget",  # rows that may still run in this call
    "steps",  # rows run in this block
    "turn",  # backward branches left before the running lanes yield
    "progress",  # counts the polls that saw something new, and the like
    "stores",  # to memory that other blocks see. A block that only stores and polls is still waiting
    "last_progress",
    "idle_turns",  # in a row, that ended in a stale poll without any progress
    "patience",  # idle turns after which the block is reported as waiting
    "polled_address",
    "polled_row",
    "polled_warp",
    "polled_lane",
    "row",  # of the last event
    "fault",
    "fault_lane",
    "fault_value",  # an address, mostly
    "fault_size",
    "tolerant",  # of out-of-range accesses
    "threads",
    "subgroup",  # as in Program
    "cleared_start",  # the registers that a block may read before it writes them
    "cleared_stop",
    "stack_headroom",  # for the arguments of a call
    "segments",  # this and the following are host addresses
    "shared_segment",
    "local_segment",
    "images",
    "log",
    "lock",  # held during atomic operations
    "trace",  # where the next TRACED goes, or 0
    "accesses",  # the same for ACCESSED
    "accesses_end",
    "segment_count",
    "log_count",
    "counted_block",  # the one that the next two belong to
    products=(np.int64, WARPS),  # how many warpgroup products each warp has run
    cluster_arrivals=(np.int64, WARPS),
    arrived=(np.int64, BARRIERS),
    needed=(np.int64, BARRIERS),
    votes=(np.int64, BARRIERS),
    voters=(np.int64, BARRIERS),
    zeros=(np.uint8, 64),  # what inactive lanes load
)
