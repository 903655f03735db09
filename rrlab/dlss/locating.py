"""Which stage of a K or M layer a step of its kernel works on.

Kernels differ in their lines, registers and order of work, so only addresses and values count. A step belongs to the
stage whose weights it takes or whose values it makes. Any other step belongs to the one stage that its results go into.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.cells import Held
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.dependencies import loaded_from
from rrlab.debugger.trace import lane_flags
from rrlab.dlss.call import LayerCall
from rrlab.dlss.layers import weight_layout
from rrlab.dlss.networks import VARIANTS
from rrlab.dlss.plan import format_of
from rrlab.dlss.reference import Engine, reference
from rrlab.errors import Error
from rrlab.machine.registers import Register
from rrlab.machine.state import LANES
from rrlab.model.memory import block_numbers, word_at
from rrlab.numerics.formats import U16, decode

Words = NDArray[np.uint16]  # each one f16, or two neighbouring e4m3

_WEIGHTS_OF_STAGES = {
    "x0": ("We", "be"),
    "expand": ("Wx", "bx"),
    "norm": ("g1",),
    "Q": ("Wq",),
    "K": ("Wk",),
    "V": ("Wv",),
    "scores": ("T",),
    "projection": ("Wo", "bo"),
    "mlp_input": ("g2",),
    "mlp_hidden": ("W1", "b1"),
    "mlp": ("W2", "b2"),
    "merge": ("Wm", "bm"),
    "head_output": ("Wp", "bp"),
}
_NEARBY = np.arange(-16, 17)  # the words around one, which tell how densely a stage fills that range
_MOST_CHANCE = 1e-5  # that a stage holds all of a step's words by accident
_MOST_FOLLOWED = 600  # steps


def stage_at(run: Debugger, step: int, thread: int) -> str | None:
    """A name of `stages`. None if the kernel is no layer, or if the step cannot be tied to exactly one stage."""
    try:
        return StageLocator(run).stage_at(step, thread)
    except Error:  # the reference is not defined for this launch
        return None


class Making(NamedTuple):
    """Where a kernel makes the bits of a stage's element."""

    step: int
    thread: int
    value: float  # in the variant that the kernel follows
    twins: int  # other words of the stage that have the same bits


class StageLocator:
    """For one recorded block of a layer."""

    def __init__(self, run: Debugger) -> None:
        self._run, self._player, self._trace = run, run.cursor.player, run.cursor.trace
        self._call = LayerCall.of(run.launch)

    def stage_at(self, step: int, thread: int) -> str | None:
        entry = self._trace.entries_of_step(step)[-1]
        stage = self._by_weights_loaded(entry) or self._by_weights_taken(entry, thread) or self._by_values(entry)
        # Unless the kernel has the reference's bits, the search could run past a stage without knowing it.
        if stage is None and self._exact_variant:
            stage = self._by_destination(entry)
        return stage or self._holder(self._results(entry))

    def making_of(self, stage: str, index: Sequence[int]) -> Making | None:
        """Of the steps of a stage that make an element's word, the first that makes most of its row and column too."""
        trace, bits = self._trace, self._stages[stage]
        words, value = bits.view(np.uint16), float(decode(bits, format_of(bits))[tuple(index)])
        *outer, row, column = (0, *index) if len(index) == 1 else index
        plane, column = np.atleast_2d(words[tuple(outer)]), column * bits.itemsize // words.itemsize
        wanted, neighbours = plane[row, column], np.concatenate([plane[row], plane[:, column]])
        twins = int((words == wanted).sum()) - 1
        has_results = np.array([any(map(_holds_words, step.results)) for step in trace.program.steps])
        best, most = None, (0, 0)
        for entry in np.flatnonzero(has_results[trace.entries["row"]] & (trace.entries["active"] != 0)).tolist():
            lanes, made = self._made_by(entry)
            if not (made == wanted).any() or self._by_values(entry) != stage:
                continue
            is_near = np.isin(made, neighbours)
            by_lane = np.where((made == wanted).any(axis=1), is_near.sum(axis=1), 0)
            if (score := (len(np.unique(made[is_near])), by_lane.max())) > most:
                thread = LANES * trace.warp_of(entry) + int(lanes[by_lane.argmax()])
                best, most = Making(trace.step_number(entry), thread, value, twins), score
                if not twins:
                    break
        return best

    def _made_by(self, entry: int) -> tuple[NDArray[np.intp], Words]:
        """The lanes that run an entry, and a row of each one's results."""
        trace, warp = self._trace, self._trace.warp_of(entry)
        lanes = np.flatnonzero(lane_flags(trace.entries["active"][entry]))
        done = trace.completion(entry, LANES * warp + int(lanes[0])) + 1
        results = [
            self._player.register(each, done)[warp] for each in trace.step_of(entry).results if _holds_words(each)
        ]
        return lanes, np.hstack([each[lanes].reshape(len(lanes), -1).view(np.uint16) for each in results])

    def _by_weights_loaded(self, entry: int) -> str | None:
        if not self._trace.step_of(entry).effects.reads:
            return None
        lanes = lane_flags(self._trace.entries["active"][entry])
        return self._user_of(self._trace.accesses_of(entry)["addresses"][:, lanes].ravel().astype(np.int64))

    def _by_weights_taken(self, entry: int, thread: int) -> str | None:
        sources = {each for each in self._trace.step_of(entry).sources if isinstance(each, Register) and each.size >= 2}
        places = [loaded_from(self._player, Held(entry, thread, each, 0, U16)) for each in sources]
        allocations = self._call.launch.allocations
        return self._user_of(np.array([allocations[key].base + at for key, at in places if key >= 0], np.int64))

    def _by_values(self, entry: int) -> str | None:
        """Of what a step stores, computes or takes from the layer's inputs. To hand a value on is not to make it."""
        step = self._trace.step_of(entry)
        if step.effects.writes:
            return _only({self._holder(self._words(entry, [each], entry)) for each in step.sources} - {None})
        taken, made = self._words(entry, step.sources, entry), self._results(entry)
        is_handed_on = step.effects.space == "shared" or np.isin(made, taken).all()
        return None if is_handed_on else self._holder(made)

    def _by_destination(self, start: int) -> str | None:
        """Follow a step's results through its warp's registers, each until it becomes part of a stage."""
        trace, stages, followed = self._trace, set(), 0
        carriers = set(trace.step_of(start).results)
        is_own = (trace.entries["warp"] == trace.warp_of(start)) & (trace.entries["active"] != 0)
        for entry in (start + 1 + np.flatnonzero(is_own[start + 1 :])).tolist():
            step = trace.step_of(entry)
            is_reached = any(each in carriers for each in (*step.sources, step.predicate) if isinstance(each, Register))
            carriers.difference_update(step.results)
            if is_reached:
                followed += 1
                if stage := self._by_weights_loaded(entry) or self._by_values(entry):
                    stages.add(stage)
                else:
                    carriers.update(step.results)
            if len(stages) > 1 or followed > _MOST_FOLLOWED:
                return None
            if not carriers:
                break
        return _only(stages)

    def _user_of(self, addresses: NDArray[np.int64]) -> str | None:
        """The stage that uses the weights among these addresses."""
        layer = self._call.layer
        pointer = word_at(self._call.launch.args, layer.weights_argument)
        layout = weight_layout(layer)
        offsets = addresses[(addresses >= pointer) & (addresses < pointer + layout.size)] - pointer
        if not offsets.size:
            return None
        hit = {name for name, weight in layout.weights.items() if np.isin(weight.offsets, offsets).any()}
        stage = _only({stage for stage, names in _WEIGHTS_OF_STAGES.items() if hit.intersection(names)})
        return "O" if stage == "scores" and layer.is_position_only else stage  # there T holds the probabilities

    def _holder(self, words: Words) -> str | None:
        """The stage that has all of these words, where that is no accident."""
        nearby = (words[:, None] + _NEARBY).astype(np.uint16)
        return _only(
            {
                name
                for name, has in self._words_of_stages.items()
                if has[words].all() and has[nearby].mean(axis=1).prod() < _MOST_CHANCE
            }
        )

    def _results(self, entry: int) -> Words:
        if not any(map(_holds_words, self._trace.step_of(entry).results)):
            return np.zeros(0, np.uint16)
        return np.setdiff1d(self._made_by(entry)[1], [0]).astype(np.uint16)

    def _words(self, entry: int, items: Iterable[object], time: int) -> Words:
        """The distinct ones in an entry's lanes, but for 0, which also pads narrow values."""
        warp, lanes = self._trace.warp_of(entry), lane_flags(self._trace.entries["active"][entry])
        held = [
            np.frombuffer(self._player.register(each, time)[warp][lanes].tobytes(), np.uint16)
            for each in filter(_holds_words, items)
        ]
        words: Words = np.unique(np.concatenate([np.zeros(1, np.uint16), *held]))
        return words[1:]

    @cached_property
    def _exact_variant(self) -> str | None:
        """The variant of the reference that gives this block's output, bit for bit."""
        call, block, actual = self._call, self._run.block, self._run.result.buffers
        places = [
            (call.regions[name].allocation, offsets[:, None] + np.arange(call.layer.format.size))
            for name, offsets in call.stored_offsets(block).items()
        ]
        for variant in VARIANTS[call.layer.network]:
            expected = reference(call.launch, variant, self._player.setup.profile.name, [block], progress=False).buffers
            if all(np.array_equal(expected[key][offsets], actual[key][offsets]) for key, offsets in places):
                return variant
        return None

    @cached_property
    def _words_of_stages(self) -> dict[str, NDArray[np.bool_]]:
        """For each stage, whether it holds each of the 65,536 words."""
        return {
            name: np.bincount(bits.view(np.uint16).ravel(), minlength=1 << 16) > 0
            for name, bits in self._stages.items()
        }

    @cached_property
    def _stages(self) -> dict[str, NDArray[Any]]:
        """Their bits, in the variant that the kernel follows if there is one."""
        variant = self._exact_variant or VARIANTS[self._call.layer.network][0]
        engine = Engine(self._call, variant, self._player.setup.profile, None)
        engine.run(block_numbers(self._call.launch.grid, [self._run.block]))
        return {name: bits.copy() for name, (bits, _) in engine.plan.stages.items()}


def _holds_words(item: object) -> TypeGuard[Register]:
    return isinstance(item, Register) and item.width in (16, 32)


def _only(stages: Collection[str | None]) -> str | None:
    return next(iter(stages)) if len(stages) == 1 else None
