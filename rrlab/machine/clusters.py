"""Which blocks of a grid run together. Blocks are given by their linear numbers.

The machine runs a whole cluster at once, and knows it by its first block. Warps, and with them threads, are numbered
through the cluster: all those of the block of rank 0, and then the next block's. Without clusters, a block is its own.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rrlab.capture.launch import Launch
from rrlab.machine.program import Program
from rrlab.machine.state import LANES
from rrlab.model.memory import Dim3

Blocks = NDArray[np.int64] | range


class Clusters(NamedTuple):
    grid: Dim3
    shape: Dim3
    warps: int  # of one block

    @classmethod
    def of(cls, program: Program, launch: Launch) -> "Clusters":
        return cls(launch.grid, program.cluster or (1, 1, 1), -(-math.prod(launch.block) // LANES))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def places(self) -> NDArray[np.int64]:
        """[rank][axis]: where each block lies in its cluster."""
        return np.transpose(np.unravel_index(np.arange(self.size), self.shape, order="F"))

    @property
    def distances(self) -> NDArray[np.int64]:
        """By rank, from the number of a cluster's first block to that of each."""
        return self._numbers(self.places)

    def first_of(self, blocks: ArrayLike) -> NDArray[np.int64]:
        """For each block, the first of its cluster."""
        places = np.stack(np.unravel_index(np.asarray(blocks, np.int64), self.grid, order="F"), axis=-1)
        return self._numbers(places - places % self.shape)

    def firsts(self, blocks: Blocks | None) -> Blocks:
        """The clusters that hold some blocks, or all of the grid, in rising order."""
        if self.size == 1:
            return range(math.prod(self.grid)) if blocks is None else blocks
        if blocks is not None:
            return np.unique(self.first_of(blocks))
        x, y, z = (np.arange(0, size, step) for size, step in zip(self.grid, self.shape, strict=True))
        return (x + self.grid[0] * (y[:, None] + self.grid[1] * z[:, None, None])).ravel()

    def members(self, block: int) -> list[int]:
        """The blocks of its cluster, by rank."""
        return [int(each) for each in self.first_of(block) + self.distances]

    def rank_of(self, block: int) -> int:
        return self.members(block).index(block)

    def covering(self, blocks: NDArray[np.int64]) -> NDArray[np.int64]:
        """Some blocks with the others of their clusters, in rising order."""
        return np.sort(np.add.outer(self.firsts(blocks), self.distances), axis=None)

    def coordinates(self, block: int) -> Dim3:
        width, height, _ = self.grid
        return block % width, block // width % height, block // (width * height)

    def thread_at(self, first: int, thread: int) -> tuple[Dim3, int]:
        """A thread of the cluster that begins with a block, as users know it: its block, and its number there."""
        rank, own = divmod(thread, self.warps * LANES)
        return self.coordinates(first + int(self.distances[rank])), own

    def _numbers(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        width, height, _ = self.grid
        return np.asarray(places @ np.array([1, width, width * height]))
