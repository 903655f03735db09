"""Which bytes of memory have been written, and which depend on something undefined."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.checks.history import Event, History, shared_offsets
from rrlab.debugger.checks.origins import SHARED, Origins
from rrlab.debugger.checks.spread import Marks, no_marks
from rrlab.display import count_text
from rrlab.machine.effects import LANE, Access, Strength
from rrlab.machine.state import LANES, WINDOW_SIZE, WINDOWS


class MarkedMemory:
    def __init__(self, history: History, origins: Origins) -> None:
        self._history, self._origins = history, origins
        self._shared_is_written = np.zeros(history.shared_size, bool)
        self._shared = np.zeros(history.shared_size, object)
        self._elsewhere: dict[int, tuple[int, int]] = {}  # by address, the mark and the line that stored it

    def load(self, event: Event, access: Access) -> Marks | None:
        """The marks of the bytes that each lane reads, if there are any."""
        (lanes, starts), image = shared_offsets(access), None
        if len(lanes):
            offsets = starts[:, None] + np.arange(access.size)
            is_unwritten = ~self._shared_is_written[offsets]
            if self._origins or is_unwritten.any():
                marks = self._shared[offsets]
                if is_unwritten.any():
                    place = self._history.place(WINDOWS["shared"] + int(offsets[is_unwritten][0]))
                    marks[is_unwritten] = self._origins.add(event, SHARED, lanes[is_unwritten.any(axis=1)], str(place))
                image = no_marks(access.size)
                image[lanes] = marks
        if self._elsewhere:
            image = no_marks(access.size) if image is None else image
            for lane, start in _elsewhere(event, access, lanes):
                image[lane] = [self._elsewhere.get(start + byte, (0, 0))[0] for byte in range(access.size)]
        return image if image is not None and image.any() else None

    def store(self, event: Event, access: Access, image: Marks | None) -> None:
        """Of several lanes at one place, the one that takes effect last counts."""
        order = slice(None, None, 1 if event.step.effects.strength is Strength.ATOMIC else -1)
        lanes, starts = shared_offsets(access)
        if len(lanes):
            offsets = starts[:, None] + np.arange(access.size)
            self._shared_is_written[offsets] = True
            if self._origins:
                self._shared[offsets[order]] = 0 if image is None else image[lanes][order]
        if image is None and not self._elsewhere:
            return
        for lane, start in _elsewhere(event, access, lanes)[order]:
            for byte in range(access.size):
                if image is not None and image[lane, byte]:
                    self._elsewhere[start + byte] = (image[lane, byte], event.step.origin.line)
                else:
                    self._elsewhere.pop(start + byte, None)

    def find_outputs(self) -> None:
        """What is left in global memory and surfaces. A value that was overwritten does not count."""
        counts: Counter[tuple[int, str, int]] = Counter()
        firsts: dict[tuple[int, str, int], int] = {}
        for address, (mark, line) in sorted(self._elsewhere.items()):
            if address >= 0:
                key = (mark, self._history.place(address).memory, line)
                counts[key] += 1
                firsts.setdefault(key, address)
        for origin in self._origins:
            own = [key for key in counts if key[0] & origin.mark]
            for store in dict.fromkeys(key[1:] for key in own):
                alike = [key for key in own if key[1:] == store]
                size, place = sum(counts[key] for key in alike), self._history.place(firsts[alike[0]])
                origin.outputs.append(f"{count_text(size, 'byte')} from {place}, stored on line {store[1]}")


def _elsewhere(event: Event, access: Access, in_shared: NDArray[np.intp]) -> list[tuple[int, int]]:
    """The other lanes, each with its address. Local ones are made negative, and different for each thread."""
    offsets = access.addresses - WINDOWS["local"]
    own = offsets - (event.warp * LANES + LANE + 1) * WINDOW_SIZE
    keys = np.where((offsets >= 0) & (offsets < WINDOW_SIZE), own, access.addresses)
    lanes = np.setdiff1d(LANE[access.lanes], in_shared, assume_unique=True)
    return list(zip(lanes.tolist(), keys[lanes].tolist(), strict=True))
