"""Which stage of a K or M layer a step of its kernel works on.

Kernels differ in their lines, registers and order of work, so only addresses and values count. A step belongs to the
stage whose weights it takes or whose values it makes. Any other step belongs to the one stage that its results go into.
"""

from collections.abc import Collection, Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.cells import Held
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.dependencies import loaded_from
from rrlab.debugger.trace import lane_flags
from rrlab.dlss.call import LayerCall
from rrlab.dlss.layers import weight_layout
from rrlab.dlss.networks import VARIANTS
from rrlab.dlss.reference import Engine, reference
from rrlab.errors import Error
from rrlab.machine.registers import Register
from rrlab.model.memory import block_numbers
from rrlab.numerics.formats import U16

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
        pointer = int.from_bytes(self._call.launch.args[layer.weights_argument :][:8], "little")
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
        trace = self._trace
        lanes = lane_flags(trace.entries["active"][entry])
        done = trace.completion(entry, len(lanes) * trace.warp_of(entry) + int(lanes.argmax()))
        return self._words(entry, trace.step_of(entry).results, done + 1)

    def _words(self, entry: int, items: Iterable[object], time: int) -> Words:
        """The distinct ones in an entry's lanes, but for 0, which also pads narrow values."""
        warp, lanes = self._trace.warp_of(entry), lane_flags(self._trace.entries["active"][entry])
        held = [
            np.frombuffer(self._player.register(each, time)[warp][lanes].tobytes(), np.uint16)
            for each in items
            if isinstance(each, Register) and each.width in (16, 32)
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
        variant = self._exact_variant or VARIANTS[self._call.layer.network][0]
        engine = Engine(self._call, variant, self._player.setup.profile, None)
        engine.run(block_numbers(self._call.launch.grid, [self._run.block]))
        return {
            name: np.bincount(np.frombuffer(bits.tobytes(), np.uint16), minlength=1 << 16) > 0
            for name, (bits, _) in engine.plan.stages.items()
        }


def _only(stages: Collection[str | None]) -> str | None:
    return next(iter(stages)) if len(stages) == 1 else None
