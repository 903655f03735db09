"""Which run the workbench steps through, and what that run says of an element."""

from collections.abc import Callable, Sequence

from rrlab.capture import Launch, Result
from rrlab.comparison import Comparison
from rrlab.comparison.excerpts import owner_of, pair_of, position_of
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.explanation import Explanation
from rrlab.debugger.names import Sources
from rrlab.debugger.symptom import explain_element
from rrlab.languages.replaying import ReplayOptions, replay
from rrlab.machine.replay import Replay
from rrlab.machine.setup import Setup
from rrlab.widgets.side_picker import SidePicker


class Inquiry:
    """`on_forget` is called before `debugger` gives way to another, or to none."""

    def __init__(self, sides: SidePicker, sources: Sources, on_forget: Callable[[], object]) -> None:
        self._sides, self._sources, self._on_forget = sides, sources, on_forget
        self.debugger: Debugger | None = None
        self._opened_with: tuple[object, ...] = ()
        self._run: Result | None = None

    @property
    def numerics(self) -> str | None:
        """Of a replay, or else of a side that names its profile."""
        return next((side.numerics for side in (self._replay, *self._results) if side and side.numerics), None)

    def open_block(self, block: Sequence[int]) -> Debugger:
        return self._open(
            ReplayOptions(numerics=self.numerics, fuse=self._replay.fuse if self._replay else None).set_up(
                self._launch
            ),
            block,
        )

    def explain(self, output: str, index: tuple[int, ...]) -> Explanation[Debugger]:
        self._run = self._run or self._replay or replay(self._launch, numerics=self.numerics, progress=False)
        pair = pair_of(self._diff, output)
        if pair.place and pair.place.target.kind == "surface" and pair.place.element_size < pair.layout.format.size:
            index = (*index[:2], 0)  # the channels of a packed texel are one stored element
        setup = ReplayOptions(numerics=self._run.numerics, fuse=self._run.fuse).set_up(self._run.launch)
        return explain_element(self._open, setup, output, index, self._run)

    def account(self, output: str, index: tuple[int, ...], explanation: Explanation[Debugger]) -> str:
        """A port or a recording cannot be stepped, so say whose value the stepped PTX gives."""
        return "\n".join([self._whose_value(output, index, explanation), *explanation.notes])

    def _whose_value(self, output: str, index: tuple[int, ...], explanation: Explanation[Debugger]) -> str:
        pair, run = pair_of(self._diff, output), explanation.debugger.result
        who = f"Thread {explanation.thread}"
        if explanation.block != owner_of(self._diff, output, index):
            who += f" of block {explanation.block}"
        said = f"{who} stores {output}{list(index)} here, in the PTX under {run.numerics}."
        if pair.place is None or pair.place.element_size != pair.layout.format.size:
            return said
        kind, key = pair.place.target
        memory = (run.buffers if kind == "alloc" else run.surfaces)[key]
        position = position_of(pair, index)
        stored = pair.place.cut(memory.reshape(-1).view("u1"))[position]
        sides = {"expected": pair.expected, "actual": pair.actual}
        equal = " and the ".join(name for name, side in sides.items() if side.bits[position] == stored)
        return f"{said} It gives {f'the {equal}' if equal else 'neither the expected nor the actual'} value."

    def forget_run(self) -> None:
        self._run = None

    def forget_debugger(self) -> None:
        self._on_forget()
        self.debugger = None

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
        return next((side for side in self._results if isinstance(side, Replay)), None)

    @property
    def _launch(self) -> Launch:
        """Of two captures it is the expected side's, since a comparison's places are those of that side."""
        launches = (side.launch for side in (self._replay, *reversed(self._results)) if side)
        assert self._sides.launch is not None
        return next((each for each in launches if each.defaults.ptx is not None), self._sides.launch)

    def _open(self, setup: Setup, block: Sequence[int], earlier_first: bool = False) -> Debugger:
        """The present debugger if it fits, which keeps its breakpoints and its views."""
        wanted = setup.launch, setup.profile, setup.fuse, tuple(block), earlier_first
        if self.debugger is None or wanted != self._opened_with:
            debugger = Debugger(setup, block, earlier_first, self._sources)
            self.forget_debugger()
            self.debugger, self._opened_with = debugger, wanted
        return self.debugger
