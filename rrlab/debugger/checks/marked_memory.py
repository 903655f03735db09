"""Which bytes of memory have been written, and which depend on something undefined."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.checks.history import Access, Event, History
from rrlab.debugger.checks.origins import SHARED, Origins
from rrlab.debugger.checks.spread import Marks
from rrlab.display import count_text
from rrlab.machine.state import LANES, WINDOW_SIZE, WINDOWS


class MarkedMemory:
    def __init__(self, history: History, origins: Origins) -> None:
        self._history, self._origins = history, origins
        self._shared_is_written = np.zeros(history.shared_size, bool)
        self._shared = np.zeros(history.shared_size, object)
        self._elsewhere: dict[int, tuple[int, int]] = {}  # by address, the mark and the line that stored it

    def load(self, event: Event, access: Access) -> Marks | None:
        """The marks of the bytes that each lane reads, if there are any."""
        inside, image = access.is_shared, None
        if inside.any():
            offsets = (access.addresses[inside] - WINDOWS["shared"])[:, None] + np.arange(access.size)
            is_unwritten = ~self._shared_is_written[offsets]
            if self._origins or is_unwritten.any():
                marks = self._shared[offsets]
                if is_unwritten.any():
                    place = self._history.place(WINDOWS["shared"] + int(offsets[is_unwritten][0]))
                    lanes = access.lanes[inside][is_unwritten.any(axis=1)]
                    marks[is_unwritten] = self._origins.add(event, SHARED, lanes, place)
                image = np.zeros((len(inside), access.size), object)
                image[inside] = marks
        if self._elsewhere and not inside.all():
            image = np.zeros((len(inside), access.size), object) if image is None else image
            for index, start in zip(np.flatnonzero(~inside), _keys(event, access)[~inside].tolist(), strict=True):
                image[index] = [self._elsewhere.get(start + byte, (0, 0))[0] for byte in range(access.size)]
        return image if image is not None and image.any() else None

    def store(self, event: Event, access: Access, image: Marks | None) -> None:
        inside = access.is_shared
        if inside.any():
            offsets = (access.addresses[inside] - WINDOWS["shared"])[:, None] + np.arange(access.size)
            self._shared_is_written[offsets] = True
            if self._origins:  # the lowest lane wins
                self._shared[offsets[::-1]] = 0 if image is None else image[inside][::-1]
        if image is None and not self._elsewhere:
            return
        keys = _keys(event, access).tolist()
        for index in np.flatnonzero(~inside & (access.addresses != 0))[::-1]:
            for byte in range(access.size):
                if image is not None and image[index, byte]:
                    self._elsewhere[keys[index] + byte] = (image[index, byte], event.step.statement.line)
                else:
                    self._elsewhere.pop(keys[index] + byte, None)

    def find_outputs(self) -> None:
        """What is left in global memory and surfaces. A value that was overwritten does not count."""
        counts: Counter[tuple[int, str, int]] = Counter()
        firsts: dict[tuple[int, str, int], int] = {}
        for address, (mark, line) in sorted(self._elsewhere.items()):
            if address >= 0:
                key = (mark, self._history.place(address).rpartition(" ")[0], line)
                counts[key] += 1
                firsts.setdefault(key, address)
        for origin in self._origins:
            own = [key for key in counts if key[0] & origin.mark]
            for store in dict.fromkeys(key[1:] for key in own):
                alike = [key for key in own if key[1:] == store]
                size, place = sum(counts[key] for key in alike), self._history.place(firsts[alike[0]])
                origin.outputs.append(f"{count_text(size, 'byte')} from {place}, stored on line {store[1]}")


def _keys(event: Event, access: Access) -> NDArray[np.int64]:
    """The addresses, with those of local memory made negative and different for each thread."""
    offsets = access.addresses - WINDOWS["local"]
    own = offsets - (event.warp * LANES + access.lanes + 1) * WINDOW_SIZE
    return np.where((offsets >= 0) & (offsets < WINDOW_SIZE), own, access.addresses)
