"""The state of a running block, as handlers and the scheduler both see it.

A block is a few flat arrays: one BLOCK record, a WARP record and a register file for each warp, its shared and local
memory, and a table of SEGMENTs that maps every emulated address to the host. A program is an array of ROWs.

A register file is bytes. A register holds its 32 lanes side by side, and a predicate is one 32-bit lane mask.
Constants and special registers have slots there too, so that an operand is always just an offset.

A subgroup of 64 lanes is an even warp and the next: its two *halves*.

A cluster runs as one block with the warps of all its blocks (see `clusters`). Each of those has a segment of shared
memory and barriers of its own.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from rrlab.numerics.formats import S32, S64, U32, U64, Format, unsigned

LANES = 32
ALL_LANES = 0xFFFFFFFF
BARRIERS = 16
WARPS = 32  # of the largest block
RANKS = 16  # blocks of the largest cluster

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
# As on an H100, a shared address has the rank of its block above the offset.
RANK_SHIFT = 24
OFFSET_BITS = (1 << RANK_SHIFT) - 1
UNBOUND = 0xE000_0000_0000  # a window for each bound buffer, with no memory in it: where an access outside it leads

LINE_SHIFT = 6  # of the bytes whose readers are noted as one
MANY_READERS = 0xFFFFFFFF

LOG_LENGTH = 1 << 15
LOG_RESERVE = 17 << 10  # more than one statement can add: a tensor copy logs each of its rows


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
    CLUSTER_ARRIVE = 9
    CLUSTER_WAIT = 10
    SUPER = 11  # COMPUTE, or a superinstruction for a whole warp. Operands from `target`: length, handler, and slots


JUMPS = (Kind.BRANCH, Kind.SWITCH, Kind.EXIT)


class Wait(IntEnum):
    """Why a group of lanes is not running."""

    READY = 0
    YIELDED = 1  # until the rest of the block has had a turn
    COLLECTIVE = 2
    ALIGNED = 3
    BARRIER = 4
    OTHER_HALF = 5  # all lanes of a warp, while its lowest are at a meeting
    CLUSTER = 6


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
    SECOND_ARRIVAL = 9  # at the cluster's barrier
    BAD_IMAGE = 32  # the value is a handle, and the size a Use
    OUTSIDE_IMAGE = 33  # the value has x and y
    MISALIGNED_IN_IMAGE = 34
    OUTSIDE_VOLUME = 35  # the value has x and y, and the size is the slice or layer
    WRONG_GEOMETRY = 36  # the value is a handle, and the size the number of the geometry that was needed
    NOT_SHARED = 16
    OTHER_BLOCK = 17  # the value is an mbarrier's address
    ASSERTION = 64


class Notice(IntEnum):
    """What the scheduler notes among the accesses of a watched block, as the `size` of an ACCESSED."""

    START = -1  # of the block whose number is in `mask`
    MEMBERMASKS = -2  # of a collective, in `addresses`
    ARRIVAL = -3  # of the whole warp at the barrier in `mask`
    OPENING = -4  # of the barrier in `mask`. The `outcome` is 1 if it lacked warps, which had exited


class Allows(IntEnum):
    """The bits of a segment's `allows`."""

    WRITE = 1
    GLOBAL = 2
    EXITED = 4  # shared memory whose block has ended, and which allows nothing
    ONLY_REDUCTIONS = 8  # the higher bits refuse a kind of Reduction each


_COMMUTING = ("add", "and", "or", "xor", "min", "max")
_REDUCED = (U32, S32, U64, S64)
REFUSES_REDUCTIONS = (1 << len(_COMMUTING) * len(_REDUCED)) - 1 << 4


class Reduction(NamedTuple):
    """A kind of atomic operation, any number of which leave the same in memory in any order."""

    update: str
    element: Format

    @classmethod
    def of(cls, update: str, element: Format) -> "Reduction | None":
        if update not in _COMMUTING or element not in _REDUCED:
            return None
        return cls(update, element if update in ("min", "max") else unsigned(element.bits))

    @property
    def refusal(self) -> int:
        """Its bit in a segment's `allows`."""
        return 16 << _COMMUTING.index(self.update) * len(_REDUCED) + _REDUCED.index(self.element)


class Use(IntEnum):
    """What an instruction does with an image. The comments list the slots that a routine reads."""

    SAMPLE = 0  # x, y, z or the layer, and three offsets
    FETCH = 1  # x, y, z
    GATHER = 2  # those of SAMPLE, and the channel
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


def record(*wide: str, **others: object) -> np.dtype[np.void]:
    return np.dtype([*((name, np.int64) for name in wide), *others.items()], align=True)


ROW = record(
    "handler",
    operands=np.int32,  # index of the first in the program's operand array
    guard=np.int32,
    flip=np.uint32,  # all ones for a guard that is a Not
    kind=np.int32,
    target=np.int32,
    family=np.int32,  # collectives of one family can meet although they are different statements
)

SEGMENT = record(
    "base",
    "size",
    "host",
    "stride",  # between the copies of successive threads; only local memory has one
    "position",  # of its first byte in the write log's numbering; negative if writes are not logged
    "allows",
)

WRITE = record("start", "stop", "block")

# What a traced block notes of each row, and of each access to memory.
TRACED = np.dtype([(name, np.uint32) for name in ("row", "warp", "mask", "active", "met")])
SUPER_TURNS_SHIFT = 8  # a superinstruction's `met` has its length, and above that how often it repeated
# Only a watched block has an `outcome`: the lanes whose write changed memory, or what the operation's Order says.
ACCESSED = record("entry", "size", "mask", is_write=np.uint32, outcome=np.uint32, addresses=(np.uint64, LANES))

# Lanes that are at the same row for the same reason form a group. The running group is not in the list.
WARP = record(
    "alive",
    "groups",
    "barrier",  # the one at which the whole warp waits, or -1
    "votes",  # gathered for a barrier that not all lanes have reached
    "meeting",  # the row at which it waits for its other half
    "meeting_lanes",  # that are at that row; 0 if it does not wait
    "cluster_arrived",  # the lanes that have arrived at the cluster's barrier since it last opened
    "cluster_released",  # those for which it has opened, and that have not waited yet
    "lanes",  # that it starts with. This and the next three never change
    "rank",  # of its block
    "distance",  # from the number of the cluster's first block to that of its own
    place=(np.int64, 3),  # of its block in the cluster
    rows=(np.int64, LANES),
    masks=(np.int64, LANES),
    waits=(np.int64, LANES),
    keys=(np.int64, LANES),  # the membermask, or the barrier's number
)

BLOCK = record(
    "number",  # linear, and of a cluster its first block's; -1 between blocks
    "warp",  # whose turn it is
    "running",  # the number of that warp's block
    "rank",  # and its rank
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
    "only_reduces",  # in global memory, so that no atomic operation there is a wait
    "own_lock",  # for a machine that shares no memory with atomic operations
    "watched",  # its trace has Notices and outcomes, for the checks
    "blocks",  # of the cluster
    "block_warps",  # this and the next are of one block
    "threads",
    "subgroup",  # as in Program
    "cleared_start",  # the registers that a block may read before it writes them
    "cleared_stop",
    "stack_headroom",  # for the arguments of a call
    "segments",  # this and the following are host addresses
    "shared_segments",  # by rank
    "shared_segment",  # of the running block
    "local_segment",
    "images",
    "log",
    "readers",  # or 0. By the log's numbering, a u32 for each line: 0, the block that read it plus 1, or MANY_READERS
    "lock",  # held during atomic operations
    "trace",  # where the next TRACED goes, or 0
    "accesses",  # the same for ACCESSED
    "accesses_end",
    "segment_count",
    "log_count",
    "counted_block",  # the one that `products` belongs to
    zeros=(np.uint8, 64),  # what inactive lanes load
    products=(np.int64, RANKS * WARPS),  # how many warpgroup products each warp has run
    arrived=(np.int64, RANKS * BARRIERS),
    needed=(np.int64, RANKS * BARRIERS),
    votes=(np.int64, RANKS * BARRIERS),
    voters=(np.int64, RANKS * BARRIERS),
)
