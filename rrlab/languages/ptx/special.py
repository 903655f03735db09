"""The special registers of the PTX manual, those that rrlab implements, and the addresses that a card keeps."""

import math

from rrlab.languages.ptx.syntax import Special, Vector
from rrlab.machine.program import Preset
from rrlab.machine.state import ALL_LANES, LANES, RANK_SHIFT, WINDOWS

_VECTORS = ("tid", "ntid", "ctaid", "nctaid", "clusterid", "nclusterid", "cluster_ctaid", "cluster_nctaid")
_COUNTERS = {f"pm{number}{width}": kind for number in range(8) for width, kind in (("", "u32"), ("_64", "u64"))}
_ENVIRONMENT = [f"envreg{number}" for number in range(32)]
_SCALARS = (
    *("laneid", "warpid", "nwarpid", "smid", "nsmid", "gridid"),
    *("is_explicit_cluster", "cluster_ctarank", "cluster_nctarank"),
    *(f"lanemask_{relation}" for relation in ("eq", "le", "lt", "ge", "gt")),
    *("clock", "clock_hi", "clock64", "globaltimer", "globaltimer_lo", "globaltimer_hi"),
    *_COUNTERS,
    *_ENVIRONMENT,
    *(f"reserved_smem_offset_{which}" for which in ("begin", "end", "cap", "0", "1")),
    *("total_smem_size", "aggr_smem_size", "dynamic_smem_size", "current_graph_exec"),
)

SPECIAL_REGISTERS: dict[str, Special | Vector] = {
    **{f"%{name}": Special(f"%{name}") for name in _SCALARS},
    **{f"%{name}": Vector(tuple(Special(f"%{name}.{axis}") for axis in "xyzw")) for name in _VECTORS},
}


SHARED_START = 1024  # as on an H100, which reserves what lies below
# The module's window starts with what a driver keeps for a launch.
GRID_WORKSPACE, HEAP_TOP, MODULE_START = WINDOWS["module"], WINDOWS["module"] + 64, 256
FUNCTION_SPACING = 16  # between the addresses of functions

# The scheduler sets these when a block starts.
BLOCK_INDICES = {f"%ctaid.{axis}": number for number, axis in enumerate("xyz")}

# Each of these is worked out as it is read, by dividing two others.
QUOTIENTS = {f"%clusterid.{axis}": (f"%ctaid.{axis}", f"%cluster_nctaid.{axis}") for axis in "xyz"}

# No register of PTX: what the addresses of a block's shared variables have added in a cluster.
SHARED_BASE = "shared base"

# These advance each time that they are read, so that a timed wait ends.
CLOCKS = {"%clock": "u32", "%clock64": "u64", "%globaltimer": "u64", "%globaltimer_lo": "u32"}

# These depend on when, where and how the card ran the block, which a capture does not say.
_READ_AS_ZERO = {
    *("%smid", "%gridid", "%clock_hi", "%globaltimer_hi", "%current_graph_exec"),
    *(f"%{name}" for name in (*_COUNTERS, *_ENVIRONMENT) if name not in ("envreg1", "envreg2")),
}
UNREPEATABLE = {*CLOCKS, *_READ_AS_ZERO, "%nsmid", "%warpid", "%nwarpid"}

# Where libraries find their part of the shared memory below SHARED_START. Only a kernel that asks may go there.
RESERVED_SHARED = {
    f"%reserved_smem_offset_{name}": offset
    for name, offset in {"begin": 0, "end": 288, "cap": SHARED_START, "0": 0, "1": 0}.items()
}


def _fixed(value: int) -> Preset:
    return lambda geometry: value


def _axis(number: int, axis: str) -> dict[str, Preset]:
    return {
        f"%tid.{axis}": lambda geometry: geometry.thread_index(number),
        f"%ntid.{axis}": lambda geometry: geometry.block[number],
        f"%nctaid.{axis}": lambda geometry: geometry.grid[number],
        f"%nclusterid.{axis}": lambda geometry: geometry.grid[number] // geometry.cluster_size(number),
        f"%cluster_ctaid.{axis}": lambda geometry: geometry.index_in_cluster(number),
        f"%cluster_nctaid.{axis}": lambda geometry: geometry.cluster_size(number),
    }


PRESETS: dict[str, Preset] = {
    **_axis(0, "x"),
    **_axis(1, "y"),
    **_axis(2, "z"),
    "%laneid": lambda geometry: geometry.lane,
    "%warpid": lambda geometry: geometry.thread // LANES,
    "%lanemask_eq": lambda geometry: 1 << geometry.lane,
    "%lanemask_lt": lambda geometry: (1 << geometry.lane) - 1,
    "%lanemask_le": lambda geometry: (2 << geometry.lane) - 1,
    "%lanemask_ge": lambda geometry: -1 << geometry.lane & ALL_LANES,
    "%lanemask_gt": lambda geometry: -2 << geometry.lane & ALL_LANES,
    "%dynamic_smem_size": lambda geometry: geometry.dynamic_shared,
    "%total_smem_size": lambda geometry: -(-(geometry.static_shared + geometry.dynamic_shared) // 128) * 128,
    "%aggr_smem_size": lambda geometry: SHARED_START + geometry.static_shared + geometry.dynamic_shared,
    **{name: _fixed(offset) for name, offset in RESERVED_SHARED.items()},
    "%cluster_ctarank": lambda geometry: geometry.rank,
    "%cluster_nctarank": lambda geometry: math.prod(geometry.cluster or ()),
    "%is_explicit_cluster": lambda geometry: ALL_LANES if geometry.cluster else 0,
    SHARED_BASE: lambda geometry: geometry.rank << RANK_SHIFT,
    "%envreg1": _fixed(GRID_WORKSPACE >> 32),  # where cooperative groups keep the barrier of the grid
    "%envreg2": _fixed(GRID_WORKSPACE & 0xFFFFFFFF),
    "%nsmid": _fixed(132),
    "%nwarpid": _fixed(64),
    **{name: _fixed(0) for name in _READ_AS_ZERO},
    **{f"%{name}.w": _fixed(0) for name in _VECTORS},
}

_TYPES = {**CLOCKS, "%gridid": "u64", "%current_graph_exec": "u64", "%is_explicit_cluster": "pred"}
_TYPES |= {f"%{name}": kind for name, kind in _COUNTERS.items()}


def special_type(name: str) -> str:
    return _TYPES.get(name, "u32")
