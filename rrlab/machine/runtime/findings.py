"""What a run of blocks leaves behind, apart from memory."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.machine.runtime.printing import Printout


class Totals(NamedTuple):
    """What a run of blocks leaves behind, apart from memory."""

    runs: NDArray[np.int64]  # for each row, how often a warp ran it
    strays: NDArray[np.int64]  # for each row, how often it went out of range
    first_strays: Mapping[int, tuple[int, str]]  # by row: the lowest block, and what happened there
    printout: Printout
    logged: list[NDArray[np.void]]

    @classmethod
    def joined(cls, parts: Sequence["Totals"]) -> "Totals":
        """Of successive ranges of blocks."""
        printout = Printout()
        for part in parts:
            printout.extend(part.printout)
        return cls(
            np.sum([part.runs for part in parts], axis=0),
            np.sum([part.strays for part in parts], axis=0),
            {row: stray for part in reversed(parts) for row, stray in part.first_strays.items()},
            printout,
            [entries for part in parts for entries in part.logged],
        )

    def stray_notes(self) -> list[str]:
        return [
            f"Out of range in {self.strays[row]:,} executions: {text}."
            for row, (_, text) in sorted(self.first_strays.items())
        ]
