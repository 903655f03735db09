"""The state of a sweep: records that hold each other's host addresses, so that compiled code passes only a few words.

One *time* runs through the whole sweep, and advances whenever threads hand their past on. A *column* stands for
whoever makes an access: a thread of the cluster, one of its *streams* of work in flight, or an mbarrier that signals
the end of such work. The number of a column is that of its stream and then that of its thread; stream 0 is the thread
itself. A *clock* has a time for each column, before which that one's accesses are known to be over.

A *stamp* is one access in 63 bits: UNUSUAL, its time, its row, its column, its Strength, and three flags.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np

from rrlab.machine.state import ACCESSED, LANES, TRACED, record
from rrlab.numerics.lanes.routines import records_of
from rrlab.numerics.native import native

WORD = 8  # bytes
NEVER = 1 << 62

WRITES = 1
REPEATED = 2  # other threads have stored the same value
OF_MATRIX = 4  # which the warp moves as a whole, so its lane says nothing
STRENGTH_SHIFT, COLUMN_SHIFT = 3, 6
UNUSUAL = 1 << 62  # a strong write or work in flight, which a barrier alone does not settle

PAGE_SHIFT = 10
RANK_PAGES = 512  # cover the shared memory of one block
CELLS = (1 << 21) + 72  # in one plane of a chunk. Planes that lay a power of two apart would evict each other
PLANES = 7
SIGHTINGS = 1 << 14


class Hazard(IntEnum):
    """The kinds of sighting. Up to NO_FENCE they are of two accesses to one place."""

    RACE = 1
    IN_FLIGHT = 2
    NARROW_SCOPE = 3
    VOLATILE = 4
    IN_STEP = 5
    NO_ACQUIRE = 6
    STALE = 7
    NO_FENCE = 8
    RESULT_IN_FLIGHT = 9
    OPERAND_IN_FLIGHT = 10
    NO_PRODUCT_FENCE = 11
    BAD_MEMBERMASK = 12
    EARLY_EXIT = 13
    PARTED_WARP = 14
    DIVERGENT_BARRIER = 15
    NEIGHBOUR = 16
    SEAM = 17
    UNWRITTEN_GLOBAL = 18
    # These are only suspects: it takes a recording of the block to tell whether their values matter.
    UNWRITTEN = 19  # a register, or local memory
    UNWRITTEN_SHARED = 20
    PARTIAL_COLLECTIVE = 21


class Fence(IntEnum):
    """What a read may need, besides order, to see a plain write. Each has a clock of the writes that have had it."""

    SHARED_PROXY = 0  # for a bulk copy or a product
    GLOBAL_PROXY = 1
    CLUSTER = 2  # for another block
    BLOCK = 3  # for another warp, where arrivals are relaxed
    BUFFERS = 4  # for another thread, where barriers skip them


FENCES = len(Fence)


class Need(IntEnum):
    """Why compiled code has returned."""

    NOTHING = 0
    ROOM = 1
    RESTART = 2  # an area is written whose reads were not kept
    MORE_BITS = 3  # for the time in a stamp


# What the sweep knows of a row.
RULE = record(
    "continues",  # the instruction of the row before it
    "steps_before",  # how many instructions begin in the rows before it
    "next_busy",  # the first row from this one on that has `lists` or `sums`
    "origin",  # a number for its instruction
    "guard",  # the number of that register if it may be unwritten, or -1
    "lists",  # where the sweep's have the numbers of such registers: those that it reads, and then writes. 0 if none
    "reads",
    "writes",
    "undefines",
    "sums",  # a number for the registers of a product that it touches, or -1. A product has that of its results
    "factors",  # the number for a product's other registers, or -1. It is also `sums` in a row that overwrites one
    "is_product",
    "overwrites",  # a register of one
    "acts",  # whether it does anything besides its accesses and its registers
    "kind",
    "is_convergent",
    "is_for_all",  # a barrier that every thread of the block must reach at this very step
    "is_doubtful",  # a collective whose result is undefined if it reads a lane that is missing
    "order",
    "fences",  # a bit for each Fence that it gives, of those that the program may need
    "is_narrow",  # its scope is less than the device
    "is_for_block",  # and less than the cluster
    "is_for_cluster",  # its mailbox
    "streams",  # a bit for each that it commits or awaits
    "pending",
    "moves_matrix",
    "listens",  # a strong read whose result is used
    "waits",  # a strong read on which threads wait for a flag
    "retries",  # a plain read that only gives a compare-and-swap its first guess
    "uses_proxy",
    "low",  # the addresses of the array or the regions that its pointer was made from
    "high",
    "edges",  # where those are not known: a bit for each of the sweep's that it has touched
    "is_simple",  # it makes one access, in all its lanes
    "missed",  # then, how many of those were out of range
    strength=(np.int64, 2),  # these two of its reads, and of its writes
    stream=(np.int64, 2),
)

SIGHTING = record(
    "kind",
    "row",
    "other_row",
    "count",
    "cluster",  # this and the following are of the first time
    "thread",
    "step",
    "barrier_row",  # the last that the warp had passed
    "address",
    "stamp",  # of the access
    "other_cluster",
    "other_stamp",
    "detail",
    "first_entry",
    "last_entry",  # in the count, with these lanes
    "last_lanes",
)

# Memory that all blocks share: an allocation, a surface or the module's variables.
AREA = record("start", "stop", "pages", "keeps_reads", "was_read", "is_unwritten")
PAGE = record("cells", "shift", "has_reads")  # a cell stands for 2^shift bytes

# One run of a cluster. RELEASE and RECEIPT are linked lists, with the newest first.
OWNER = record("number", "releases", "receipts", "last_proxy_fence")
STINT = record("time", "owner")  # who ran from then on
RELEASE = record(
    "time",
    "owner",
    "past",  # a clock, as a count of runs and then the end and the time of each
    "is_narrow",
    "older",  # of the same owner
    "previous",  # at the same place, which an atomic operation carries on
    "first",  # of those
    "wanted",  # this and the following serve one search
    "wanted_by",
    "seen_by",
    "next_to_see",
)
RECEIPT = record("time", "column", "release", "older")
READER = record("stamp", "next")  # of a cell, besides its own two
MAILBOX = record("address", "number", "gathered", "completed", "next")

WARP_VIEW = record(
    "lanes",
    "alive",
    "meeting",  # the lanes that wait at a collective that orders memory
    "barrier_row",  # at which its first lanes came to their latest barrier
    "is_arriving",  # its other lanes have yet to come
    "stays",  # whether it waits there
    "waits_at",  # the number of the barrier once it is whole, or -1
    "arrived",  # a bit for each barrier that has not opened since
    "waiting_step",
    "half_row",  # where it last came to a barrier of a subgroup of 64, with these lanes
    "half_lanes",
    "cluster_phase",  # a bit for each lane
    "products_done",  # in groups
    "is_fenced",  # for products, since its last wait for them
    "needs_fence",
    "groups",  # of lanes that know the same, as `holders` and `clocks`
    holders=(np.int64, LANES),
    clocks=(np.int64, LANES),
    membermasks=(np.int64, LANES),
    exit_rows=(np.int64, LANES),
    received=(np.int64, LANES),  # the last release that each lane has read
)

# What the sweep keeps beside one machine.
CLUSTER = record(
    "owner",
    "start",  # its time
    "stint",  # when it last went on
    "floor",  # all threads know the accesses of all threads before this time
    "steps",
    "last_row",
    "last_warp",
    "last_acquire",  # this and the next two are times
    "last_release",
    "last_narrow_release",
    "last_past",  # that a release has kept
    "mailboxes",
    "local_used",
    "warps",  # this and the following are arrays
    "over",  # by column, what its own thread knows
    "commits",  # by column
    "commit_times",  # [column][depth], as rings
    "released",  # clocks of what has been released for the device, and with a narrow scope
    "narrowly_released",
    "fenced",  # a clock for each Fence
    "cluster_posts",  # two clocks, for alternate phases
    "barrier_posts",  # a clock's address for each barrier, once a warp has arrived there without waiting
    "pages",
    "written",  # [warp][register] of lanes
    "sums",  # [warp][sums] of the group in which they are over, and of the row that made them
    "local",  # [32 bytes][thread] of a bit for each of the bytes that are written
)

SWEEP = record(
    "now",
    "entries",  # so far
    "next_entry",  # these two are places in the slice
    "next_access",
    "need",
    "searches",
    "row",  # this and the following describe what is being checked
    "warp",
    "active",
    "met",
    "address",
    "stamp",
    "clock",
    "is_shared",
    "is_plain",  # it is over at once, and hands nothing over
    "access",
    "area",
    "twins",  # the lanes that the one above them stands for
    "changed",  # the lanes whose write changes memory
    "stream",
    "column",  # within the stream, or -1 for each lane's own
    "past",  # that the write hands over to all blocks, or 0
    "narrow_past",
    "warps",  # this and the following are constant
    "block_warps",
    "thread_bits",
    "streams",
    "signalled_stream",
    "product_stream",
    "width",  # of a clock
    "depth",
    "row_shift",
    "time_shift",
    "registers",
    "sum_count",
    "subgroup",
    "runs_in_step",
    "needs_uniform_barriers",
    "has_narrow_scopes",
    "fences",  # a bit for each Fence that a read may need
    "keeps_readers",  # of shared memory, since not all order there is that of whole blocks and warps
    "publishes",  # some row listens
    "plain_stores_publish",
    "rules",
    "lists",
    "areas",
    "area_count",
    "regions",  # the start and the stop of each
    "region_count",
    "edges",  # the first and the last byte of each array or region that lies next to another, in rising order
    "edge_count",
    "seams",  # a bit for each last byte that has the next edge as its neighbour
    "scratch",  # a clock
    "sightings",
    "sighting_count",
    "stints",  # this and the following are renewed when room runs out
    "stint_count",
    "stint_room",
    "free",
    "free_limit",
    "free_cells",
    "cells_limit",
)

as_int: Callable[[Any], int] = np.int64  # type: ignore[assignment]  # Numba would keep a number unsigned
entry_at, access_at = records_of(TRACED), records_of(ACCESSED)
rule_at, sighting_at = records_of(RULE), records_of(SIGHTING)
area_at, page_at = records_of(AREA), records_of(PAGE)
owner_at, stint_at, reader_at = records_of(OWNER), records_of(STINT), records_of(READER)
release_at, receipt_at, mailbox_at = records_of(RELEASE), records_of(RECEIPT), records_of(MAILBOX)
warp_at, cluster_at, sweep_at = records_of(WARP_VIEW), records_of(CLUSTER), records_of(SWEEP)


@native
def allocate(sweep: Any, size: int) -> int:
    """So many bytes of zeros. Between any two events there is room for all that one can take."""
    sweep.free += size
    return sweep.free - size


@native
def time_of(sweep: Any, stamp: int) -> int:
    return (stamp & UNUSUAL - 1) >> sweep.time_shift


@native
def row_of(sweep: Any, stamp: int) -> int:
    return (stamp & (1 << sweep.time_shift) - 1) >> sweep.row_shift


@native
def column_of(sweep: Any, stamp: int) -> int:
    return (stamp & (1 << sweep.row_shift) - 1) >> COLUMN_SHIFT


@native
def thread_of(sweep: Any, stamp: int) -> int:
    return stamp >> COLUMN_SHIFT & (1 << sweep.thread_bits) - 1


@native
def strength_of(stamp: int) -> int:
    return stamp >> STRENGTH_SHIFT & 7
