"""Which run the workbench steps through, and what that run says of an element."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from rrlab.capture.launch import Launch, Result
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.excerpts import owner_of, pair_of, position_of
from rrlab.debugger.blame.verdict import Blame
from rrlab.debugger.cursor import Cursor
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.explanation import Explanation
from rrlab.debugger.symptom import explain_element
from rrlab.display import count_text
from rrlab.dlss.locating import StageLocator
from rrlab.errors import Error
from rrlab.languages.replaying import ReplayOptions, replay
from rrlab.machine.replay import Replay
from rrlab.machine.setup import Setup
from rrlab.model.launch import has_code
from rrlab.widgets.debug import blame
from rrlab.widgets.pickers import SidePicker


class Stepping:
    """It follows the sides. `forget` is to be called when they change."""

    def __init__(self, sides: SidePicker, sources: Sequence[Path]) -> None:
        self._sides, self._sources = sides, sources
        self._debugger: Debugger | None = None
        self._opened_with: tuple[object, ...] = ()
        self._run: Result | None = None

    @property
    def numerics(self) -> str | None:
        """Of a replay, or else of a side that names its profile."""
        return next((side.numerics for side in (self._replay, *self._results) if side and side.numerics), None)

    @property
    def can_blame(self) -> bool:
        original = self.launch.original
        return original is not None and has_code(original)

    def open_block(self, block: Sequence[int]) -> Debugger:
        debugger = self._open(self._setup(), block)
        debugger.goto(Cursor(debugger.cursor.player).first_step)  # it may have been used before
        return debugger

    def explain(self, output: str, index: tuple[int, ...]) -> Explanation[Debugger]:
        self._run = self._run or self._replay or replay(self.launch, numerics=self.numerics, progress=False)
        setup = ReplayOptions(numerics=self._run.numerics, fuse=self._run.fuse).set_up(self._run.launch)
        return explain_element(self._open, setup, output, self._stored(output, index), self._run)

    def making_of(self, block: Sequence[int], stage: str, index: tuple[int, ...]) -> tuple[Debugger, int, str]:
        """The original, stopped where it makes an element of a reference stage; the thread; and what to say there."""
        original, name = self.launch.original or self.launch, f"{stage}{list(index)}"
        debugger = self._open(ReplayOptions(numerics=self.numerics).set_up(original), block)
        if (found := StageLocator(debugger).making_of(stage, index)) is None:
            raise Error(f"No step of the PTX makes the bits of {name}. It may compute {stage} in another way.")
        debugger.goto(found.step)
        said = f"Thread {found.thread} makes {name} = {found.value:.5g} here."
        if found.twins:
            places = count_text(found.twins, "other place")
            said += f" The stage has the same bits in {places}, so this is only the likeliest step."
        return debugger, found.thread, said

    def blaming(self, element: tuple[str, tuple[int, ...]] | None) -> Callable[[], Blame]:
        """The search for the lines that make an element wrong, or the worst few. It no longer needs the sides."""
        port = self.launch
        assert port.original is not None
        asked = () if element is None else (element[0], self._stored(*element))
        options = {"numerics": self.numerics, "sources": self._sources, **self._sides.tolerance}
        return partial(blame, port.original, port, *asked, progress=False, **options)

    def is_wrong(self, output: str, index: tuple[int, ...]) -> bool:
        pair = pair_of(self._diff, output)
        position = position_of(pair, index)
        return bool(pair.expected.bits[position] != pair.actual.bits[position])

    def account(self, output: str, index: tuple[int, ...], explanation: Explanation[Debugger]) -> str:
        """An output folder or a recording cannot be stepped, so say whose value the stepped code gives."""
        return "\n".join([self._whose_value(output, index, explanation), *explanation.notes])

    def _whose_value(self, output: str, index: tuple[int, ...], explanation: Explanation[Debugger]) -> str:
        pair, run = pair_of(self._diff, output), explanation.debugger.result
        who = f"Thread {explanation.thread}"
        if explanation.block != owner_of(self._diff, output, index):
            who += f" of block {explanation.block}"
        code = "the port" if run.launch.original else "the PTX"
        said = f"{who} stores {output}{list(index)} here, in {code} under {run.numerics}."
        if pair.place is None or pair.place.element_size != pair.layout.format.size:
            return said
        kind, key = pair.place.target
        memory = (run.buffers if kind == "alloc" else run.surfaces)[key]
        position = position_of(pair, index)
        stored = pair.place.cut(memory.reshape(-1).view("u1"))[position]
        sides = {"expected": pair.expected, "actual": pair.actual}
        equal = " and the ".join(name for name, side in sides.items() if side.bits[position] == stored)
        return f"{said} It gives {f'the {equal}' if equal else 'neither the expected nor the actual'} value."

    def forget(self) -> None:
        self._run = self._debugger = None

    def _setup(self) -> Setup:
        return ReplayOptions(numerics=self.numerics, fuse=self._replay.fuse if self._replay else None).set_up(
            self.launch
        )

    def _stored(self, output: str, index: tuple[int, ...]) -> tuple[int, ...]:
        """The channels of a packed texel are one stored element."""
        pair = pair_of(self._diff, output)
        is_packed = (
            pair.place and pair.place.target.kind == "surface" and pair.place.element_size < pair.layout.format.size
        )
        return (*index[:2], 0) if is_packed else index

    @property
    def _diff(self) -> Comparison:
        assert self._sides.diff is not None
        return self._sides.diff

    @property
    def _results(self) -> list[Result]:
        """The actual side comes first."""
        sides = (self._sides.results.get(name) for name in (self._sides.actual, self._sides.expected))
        return [side for side in sides if isinstance(side, Result)]

    @property
    def _replay(self) -> Replay | None:
        """A port's before any other, since the comparison then has the port's blocks."""
        replays = [side for side in self._results if isinstance(side, Replay)]
        return next((side for side in replays if side.launch.original), replays[0] if replays else None)

    @property
    def launch(self) -> Launch:
        """Of two captures it is the expected side's, since a comparison's places are those of that side."""
        assert self._sides.launch is not None
        port = self._sides.opened_port if self._sides.has_port else self._sides.launch
        if self._sides.diff is None and port and port.original:  # it faults
            return port
        launches = (side.launch for side in (self._replay, *reversed(self._results)) if side)
        return next((each for each in launches if has_code(each)), self._sides.launch)

    def _open(self, setup: Setup, block: Sequence[int], earlier_first: bool = False) -> Debugger:
        """The last debugger if it fits, since recording a block takes a while."""
        wanted = setup.launch, setup.profile, setup.fuse, tuple(block), earlier_first
        if self._debugger is None or wanted != self._opened_with:
            self._debugger, self._opened_with = Debugger(setup, block, earlier_first, self._sources), wanted
        return self._debugger
