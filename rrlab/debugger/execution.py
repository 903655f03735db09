"""One entry of a trace, as the declared effects of its operation see it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rrlab.debugger.operands import results_of, sources_of
from rrlab.debugger.player import Player
from rrlab.debugger.trace import lane_flags
from rrlab.machine.effects import Access, Flags, Numbers, Product, Wire, wires_of
from rrlab.machine.state import LANES
from rrlab.numerics.formats import F32, U32, Format


class TracedExecution:
    """Lanes that wait for others may go on at different times. It is seen from one `lane`, by default the first."""

    def __init__(self, player: Player, entry: int, lane: int | None = None) -> None:
        self.player, self.entry, self.step = player, entry, player.trace.step_of(entry)
        assert self.step.form
        self.warp, self.effects, self._lane = player.trace.warp_of(entry), self.step.effects, lane
        self.operands = {each.name: each for each in self.step.form.operands if each.widths or each.value is not None}
        self.sources, self.results = sources_of(self.step), results_of(self.step)

    @cached_property
    def accesses(self) -> Sequence[Access]:
        return self.player.trace.accesses_by(self.entry)

    @cached_property
    def completion(self) -> int:
        """The entry at whose end it takes effect."""
        trace, lane = self.player.trace, self._lane
        if lane is None:
            lane = int(lane_flags(trace.entries["active"][self.entry]).argmax())
        return trace.completion(self.entry, LANES * self.warp + lane)

    @cached_property
    def members(self) -> Flags:
        record = self.player.trace.entries[self.completion]
        return lane_flags(int(record["met"] or record["active"]))

    @cached_property
    def wires(self) -> list[Wire]:
        return [] if self.effects.product else wires_of(self)

    @cached_property
    def product(self) -> Product | None:
        return self.effects.product(self) if self.effects.product else None

    def values(self, operand: str, item: int = 0) -> Numbers:
        held: Numbers = self.player.register(self.sources[operand].items[item], self.entry)[self.warp].astype(np.int64)
        bits = self.operands[operand].type.bits
        return held if bits >= 64 else held & (1 << bits) - 1

    def channels_at(self, address: int) -> tuple[Sequence[int], Format]:
        texels = [each.texels for each in self.player.memory.images.writable if each.address <= address][-1]
        element = texels.format.element
        widths = (10, 10, 10, 2) if texels.format.is_packed else (element.bits,) * texels.shape[2]
        return widths, F32 if texels.is_normalised or element.is_float else U32
