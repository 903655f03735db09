"""What `first_divergence` returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from rrlab.debugger.links import Link
from rrlab.debugger.player import Player
from rrlab.debugger.source_map import SourceLine
from rrlab.display import Displayed, Summary


@dataclass(frozen=True, repr=False)
class Divergence(Displayed):
    """The step of the first run whose outcome differs from that of `other_step` in the second.

    - `register`, `memory`: what the step leaves different in `thread`. Both are None if only control flow parts.
    - `bits`, `values`: in both runs, of the first differing element, which starts at `low_bit`.
    - `paths_part`: the first step at which kernels with the same statements take other ones or other lanes, or None.
    """

    step: int
    other_step: int
    line: int
    statement: str
    source: SourceLine | None
    thread: int
    register: str | None = None
    memory: str | None = None
    low_bit: int = 0
    bits: tuple[int, ...] = ()
    values: tuple[float | int, ...] = ()
    paths_part: int | None = None
    _facts: tuple[tuple[str, object], ...] = ()
    _notes: tuple[str, ...] = ()

    def with_details(self, facts: Iterable[tuple[str, object]], *notes: str) -> "Divergence":
        return replace(self, _facts=(*self._facts, *facts), _notes=notes)

    def describe(self) -> Summary:
        what = f"{place} differs" if (place := self.register or self.memory) else "control flow parts"
        facts = [
            (f"line {self.line}", self.statement),
            *([("source", self.source)] if self.source else []),
            *self._facts,
        ]
        return Summary("Divergence", f"{what} at step {self.step:,}, in thread {self.thread}", facts, (), self._notes)


def divergence_at(a: Player, step: int, other_step: int, thread: int, links: Sequence[Link] = ()) -> Divergence:
    """`links` are the element that differs, in both runs."""
    origin = a.trace.step_of(a.trace.starts[step]).origin
    where = step, other_step, origin.line, a.instruction(origin), a.source_map.line_of(origin), thread
    if not links:
        return Divergence(*where)
    ours, theirs = links
    element = f"{ours.format} from bit {ours.low_bit}" if ours.low_bit else ours.format
    facts = ("a", f"{ours.shown}, {element}"), ("b", f"{theirs.shown}, {element}")
    bits, values = (ours.bits, theirs.bits), (ours.value, theirs.value)
    return Divergence(*where, ours.register, ours.memory, ours.low_bit, bits, values, _facts=facts)
