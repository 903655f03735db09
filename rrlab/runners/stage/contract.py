"""Which memory of a launch goes to which binding, and the parameter block that goes with it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rrlab.capture.launch import Launch
from rrlab.errors import Error
from rrlab.model.images import Image, Kind
from rrlab.model.memory import word_at
from rrlab.runners.resources import binding_notes, check_is_bindable, code_of
from rrlab.runners.stage.sidecar import SURFACE_FORMATS, Sidecar
from rrlab.runners.stage.widening import is_widened

_UNIFIED_ALIGNMENT = 256  # also the gap at the start, which keeps every pointer apart from null


@dataclass(frozen=True)
class Contract:
    """`weights` is the id of the allocation at binding 1. `arena` has the start of each allocation in binding 2."""

    launch: Launch
    sidecar: Sidecar
    weights: int | None
    arena: Mapping[int, int]
    weights_argument: int | None
    replaces_weights: bool

    @cached_property
    def buffers(self) -> dict[int, int | None]:
        """The allocation behind each of the sidecar's buffers, or None for a null pointer."""
        pointers = self.launch.pointers
        return {at: pointers[at].allocation if at in pointers else None for at in self.sidecar.buffers}

    @property
    def parameters(self) -> bytes:
        """A pointer becomes its distance from the start of its binding, and a handle 1. What is not bound becomes 0."""
        launch, block = self.launch, bytearray(self.launch.args)
        words = dict.fromkeys(launch.lost_pointers, 0)
        for offset, pointer in launch.pointers.items():
            if offset == self.weights_argument:
                words[offset] = 0 if self.replaces_weights else pointer.delta
            elif offset in self.buffers:
                words[offset] = pointer.delta
            elif pointer.allocation in self._bound:
                words[offset] = self.arena.get(pointer.allocation, 0) + pointer.delta
            else:
                words[offset] = 0
        for offset, word in (words | dict.fromkeys(launch.images, 1)).items():
            block[offset : offset + 8] = word.to_bytes(8, "little")
        return bytes(block)

    def notes(self) -> Iterator[str]:
        """What the shader cannot see or do as the kernel does."""
        launch, sidecar = self.launch, self.sidecar
        if unbound := [f"alloc {key}" for key in launch.allocations if key not in (*self._bound, self.weights)]:
            yield f"What is not bound keeps its start state: {', '.join(unbound)}."
        for offset in launch.lost_pointers:
            yield f"The capture lacks the memory behind argument {offset}, so that is neither bound nor compared."
        images = {at: launch.images[at] for at in (*sidecar.textures, *sidecar.surfaces) if at in launch.images}
        for offset, image in launch.images.items():
            if image.kind == "surface" and offset not in images:
                yield f"Surface {offset} is not in the sidecar, so it keeps its start state."
        yield from binding_notes(images, [key for key in (*self.arena, *self.buffers.values()) if key is not None])

    @cached_property
    def _bound(self) -> set[int | None]:
        return {None if self.replaces_weights else self.weights, *self.arena, *self.buffers.values()}


def usual_weights_argument(launch: Launch) -> int:
    return 24 if "rr2_" in launch.kernel else 40


def checked_weights_argument(launch: Launch, offset: int) -> int | None:
    """None for a null pointer, and for an offset past the arguments, which is how d4r's scripts say "no weights"."""
    if isinstance(offset, bool) or not isinstance(offset, int | np.integer) or offset < 0:
        raise Error(f"weights_arg= takes the byte offset of an argument, not {offset!r}.")
    if offset in launch.pointers:
        return int(offset)
    if offset >= len(launch.args) or launch.args[offset : offset + 8] == bytes(8):
        return None
    raise Error(
        f"The weights cannot be at argument offset {offset}, which does not point to captured memory. "
        f"The pointers are at: {', '.join(map(str, launch.pointers)) or 'none'}. 9999 means no weights."
    )


def settle_contract(
    launch: Launch,
    sidecar: Sidecar,
    *,
    arena: int | None,
    is_unified: bool,
    weights_argument: int | None,
    replaces_weights: bool,
) -> tuple[Contract, list[str]]:
    """Check the sidecar against the launch, and choose the arena unless it is given. Also returns notes."""
    _check_sidecar(launch, sidecar)
    pointers, notes = launch.pointers, []
    if weights_argument not in pointers or weights_argument in (*sidecar.buffers, *sidecar.written_in_arena):
        weights_argument = None
    weights = None if weights_argument is None else pointers[weights_argument].allocation
    spoken_for = {weights_argument, *sidecar.buffers}
    candidates = {pointer.allocation for offset, pointer in pointers.items() if offset not in spoken_for}
    if is_unified:
        if arena is not None:
            raise Error("A unified arena holds the memory of every pointer, so arena= (--arena) does not apply.")
        starts = _unified(launch, candidates)
        places = ", ".join(f"alloc {key} at {start:#x}" for key, start in starts.items())
        notes.append(f"The arena is unified: {places or 'it is empty'}.")
    elif arena is not None:
        starts = {pointers[arena].allocation: 0}
    else:
        chosen = _likeliest_arena(launch, candidates or {pointer.allocation for pointer in pointers.values()})
        starts = {} if chosen is None else {chosen: 0}
        if len(candidates) > 1:
            notes.append(
                f"Of {len(candidates)} allocations that could be the arena, alloc {chosen} is taken. "
                "arena= (--arena) names it by the offset of a pointer."
            )
    contract = Contract(launch, sidecar, weights, starts, weights_argument, replaces_weights)
    return contract, [*notes, *contract.notes()]


def _unified(launch: Launch, allocations: set[int]) -> dict[int, int]:
    """In the order of their addresses, as d4r's compile_e.py lays them out."""
    starts, end = {}, _UNIFIED_ALIGNMENT
    for key in sorted(allocations, key=lambda key: launch.allocations[key].base):
        starts[key] = end
        end += launch.allocations[key].size
        end += -end % _UNIFIED_ALIGNMENT
    return starts


def _likeliest_arena(launch: Launch, candidates: set[int]) -> int | None:
    """The largest of those that the kernel is known to change, or else of all."""
    after = launch.recorded.buffers if launch.has_recording and len(candidates) > 1 else {}

    def rank(key: int) -> tuple[bool, int]:
        allocation = launch.allocations[key]
        is_changed = key in after and not allocation.problem and not np.array_equal(after[key], allocation.read())
        return is_changed, allocation.size

    return max(sorted(candidates), key=rank, default=None)


def _check_sidecar(launch: Launch, sidecar: Sidecar) -> None:
    if sidecar.kernel not in (None, launch.kernel):
        raise Error(f"{sidecar.path} is for the kernel {sidecar.kernel}, but the launch is of {launch.kernel}.")
    for offset in sidecar.textures:
        _image(launch, sidecar, offset, "texture")
    for offset, name in sidecar.surfaces.items():
        image = _image(launch, sidecar, offset, "surface")
        if image and name and SURFACE_FORMATS[name] != code_of(image) and not is_widened(image, name):
            fitting = next(each for each, code in SURFACE_FORMATS.items() if code == code_of(image))
            raise Error(f"{sidecar.path} has surface {offset} as {name}, but in the capture it is {fitting}.")
    for offset in (*sidecar.buffers, *sidecar.written_in_arena):
        if offset not in launch.pointers:
            _check_is_null(launch, sidecar, offset, "buffer")


def _image(launch: Launch, sidecar: Sidecar, offset: int, kind: Kind) -> Image | None:
    """A bound image, checked to be usable, or None for a null handle."""
    if offset not in launch.images or launch.images[offset].kind != kind:
        _check_is_null(launch, sidecar, offset, kind)
        return None
    check_is_bindable(offset, launch.images[offset])
    return launch.images[offset]


def _check_is_null(launch: Launch, sidecar: Sidecar, offset: int, kind: str) -> None:
    if offset % 8 or offset + 8 > len(launch.args):
        found = f"no 64-bit argument of the {len(launch.args)} bytes starts there"
    elif offset in launch.images:
        found = f"the capture has a {launch.images[offset].kind or 'handle that was not resolved'} there"
    elif offset in launch.pointers:
        found = "the capture has a pointer there"
    elif word := word_at(launch.args, offset):
        found = f"the capture has no memory for its value, {word:#x}"
    else:
        return
    raise Error(f"{sidecar.path} has a {kind} at argument offset {offset}, but {found}.")
