"""The special registers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.languages.ptx.declare import Refusal
from rrlab.machine.state import ALL_LANES, GRID_WORKSPACE, LANES, SHARED_START


class Place(NamedTuple):
    """All that a special register can depend on, apart from the block's own index."""

    thread: NDArray[np.int64]  # linear, for every lane of every warp
    block: tuple[int, int, int]
    grid: tuple[int, int, int]
    static_shared: int
    dynamic_shared: int

    @property
    def lane(self) -> NDArray[np.int64]:
        return self.thread % LANES


_Value = Callable[[Place], NDArray[np.int64] | int]

# The scheduler sets these when a block starts. A block is its own cluster.
BLOCK_INDICES = {f"%{name}.{axis}": number for name in ("ctaid", "clusterid") for number, axis in enumerate("xyz")}

# These advance each time that they are read, so that a timed wait ends.
CLOCKS = {"%clock": "u32", "%clock64": "u64", "%globaltimer": "u64", "%globaltimer_lo": "u32"}

# These depend on when and where the card ran the block, which a capture does not say.
UNREPEATABLE = {*CLOCKS, "%clock_hi", "%globaltimer_hi", "%smid", "%nsmid", "%warpid", "%nwarpid", "%gridid"}

# Where libraries find their part of the shared memory below SHARED_START. Only a kernel that asks may go there.
RESERVED_SHARED = {
    f"%reserved_smem_offset_{name}": offset
    for name, offset in {"begin": 0, "end": 288, "cap": SHARED_START, "0": 0, "1": 0}.items()
}


def _fixed(value: int) -> _Value:
    return lambda place: value


def _axis(number: int, axis: str) -> dict[str, _Value]:
    return {
        f"%tid.{axis}": lambda place: place.thread // int(np.prod(place.block[:number])) % place.block[number],
        f"%ntid.{axis}": lambda place: place.block[number],
        f"%nctaid.{axis}": lambda place: place.grid[number],
        f"%nclusterid.{axis}": lambda place: place.grid[number],
        f"%cluster_ctaid.{axis}": _fixed(0),
        f"%cluster_nctaid.{axis}": _fixed(1),
    }


PRESETS: dict[str, _Value] = {
    **_axis(0, "x"),
    **_axis(1, "y"),
    **_axis(2, "z"),
    "%laneid": lambda place: place.lane,
    "%warpid": lambda place: place.thread // LANES,
    "%lanemask_eq": lambda place: 1 << place.lane,
    "%lanemask_lt": lambda place: (1 << place.lane) - 1,
    "%lanemask_le": lambda place: (2 << place.lane) - 1,
    "%lanemask_ge": lambda place: -1 << place.lane & ALL_LANES,
    "%lanemask_gt": lambda place: -2 << place.lane & ALL_LANES,
    "%dynamic_smem_size": lambda place: place.dynamic_shared,
    "%total_smem_size": lambda place: -(-(place.static_shared + place.dynamic_shared) // 128) * 128,
    "%aggr_smem_size": lambda place: SHARED_START + place.static_shared + place.dynamic_shared,
    **{name: _fixed(offset) for name, offset in RESERVED_SHARED.items()},
    "%cluster_nctarank": _fixed(1),
    "%envreg1": _fixed(GRID_WORKSPACE >> 32),  # where cooperative groups keep the barrier of the grid
    "%envreg2": _fixed(GRID_WORKSPACE & 0xFFFFFFFF),
    "%nsmid": _fixed(132),
    "%nwarpid": _fixed(64),
    **{
        name: _fixed(0)
        for name in ("%smid", "%gridid", "%clock_hi", "%globaltimer_hi", "%cluster_ctarank", "%is_explicit_cluster")
    },
}

_TYPES = {**CLOCKS, "%gridid": "u64", "%is_explicit_cluster": "pred"}


def special_type(name: str) -> str:
    if name not in PRESETS and name not in BLOCK_INDICES and name not in CLOCKS:
        raise Refusal(f"rrlab does not implement the special register {name}")
    return _TYPES.get(name, "u32")
