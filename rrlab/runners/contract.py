"""The stage contract: which memory of a launch goes to which binding of a shader. Nothing here runs one.

The sidecar, NAME.json beside NAME.spv, is where d4r's translator says what the shader binds.
"""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from rrlab.capture.documents import read_json
from rrlab.capture.launch import Launch
from rrlab.comparison.spans import Spans
from rrlab.devices.vulkan.needs import BY_CHANNELS_AND_BITS, RAW_16_BITS
from rrlab.devices.vulkan.spirv import read_shader
from rrlab.errors import Error
from rrlab.files import PathLike, existing_file
from rrlab.model.images import Image, Kind
from rrlab.model.memory import checked_geometry, word_at
from rrlab.model.regions import Region
from rrlab.numerics.formats import Format, format_of
from rrlab.options import positive
from rrlab.runners.resources import binding_notes, check_is_bindable, code_of, sampler_notes

# GLSL's image formats, as a manifest's (CHANNELS, BITS).
SURFACE_FORMATS: dict[str, tuple[int, int]] = {each.glsl: code for code, each in BY_CHANNELS_AND_BITS.items()}
SURFACE_FORMATS[RAW_16_BITS.glsl] = 1, 16
_OFFSET_LISTS = "textures", "buffers", "written_buffers"
_UNIFIED_ALIGNMENT = 256  # also the gap at the start, which keeps every pointer apart from null

PARAMETERS, WEIGHTS, ARENA = range(3)  # bindings. Textures, surfaces, buffers and the debug buffer follow
ARENA_DIMS = ("arena element",)
NO_STRAYS = np.array([0, 0xFFFFFFFF, 0] * 3, "<u4")  # the debug buffer of a sidecar with "oob"


class ShaderInterface(NamedTuple):
    """What the contract must know of a shader: its block, if that is known, and the bindings that it uses."""

    block: Sequence[int] | None
    bindings: frozenset[int]


@dataclass(frozen=True)
class Sidecar:
    """Offsets are those of arguments, ascending. Without a file, `path` and each surface's format are None."""

    path: Path | None
    textures: tuple[int, ...]
    surfaces: Mapping[int, str | None]
    buffers: tuple[int, ...] = ()
    kernel: str | None = None
    block: tuple[int, ...] | None = None
    probes: list[list[int | str]] = field(default_factory=list)
    oob: bool = False
    written_in_arena: tuple[int, ...] = ()  # only a unified arena has written buffers without bindings of their own


def sidecar_of(shader: Path, launch: Launch) -> Sidecar:
    """The shader's sidecar, or else one that binds every image of the launch."""
    if os.path.lexists(path := shader.with_suffix(".json")):
        return _read_sidecar(path)
    kinds = {offset: image.kind for offset, image in sorted(launch.images.items())}
    textures = tuple(offset for offset, kind in kinds.items() if kind == "texture")
    return Sidecar(None, textures, {offset: None for offset, kind in kinds.items() if kind == "surface"})


def _read_sidecar(path: Path) -> Sidecar:
    document = read_json(path)
    if not isinstance(document, dict) or not {"textures", "surfaces"} <= document.keys():
        raise Error(f'{path} must be a JSON object with the lists "textures" and "surfaces".')

    def listed(key: str, fits: Callable[[Any], bool], what: str) -> list[Any]:
        entries = document.get(key, [])
        if not isinstance(entries, list) or not all(map(fits, entries)):
            raise Error(f'{path}: "{key}" must be a list of {what}, not {json.dumps(entries)}.')
        return entries

    textures, buffers, written = (listed(key, _is_number, "offsets") for key in _OFFSET_LISTS)
    surfaces = listed("surfaces", _is_pair, "[offset, format]")
    offsets = [*textures, *(offset for offset, _ in surfaces), *buffers]
    if repeated := [offset for offset in offsets if offsets.count(offset) > 1]:
        raise Error(f"{path} lists the argument at offset {repeated[0]} twice.")
    if buffers and (unbound := set(written) - set(buffers)):
        raise Error(f'{path}: "written_buffers" has {min(unbound)}, which "buffers" lacks.')
    if unknown := [name for _, name in surfaces if name not in SURFACE_FORMATS]:
        raise Error(f"{path}: the surface format {unknown[0]!r} is not one of {', '.join(SURFACE_FORMATS)}.")
    probes, oob = listed("probes", _is_pair, "[line, register]"), document.get("oob", False)
    if not isinstance(oob, bool):
        raise Error(f'{path}: "oob" must be true or false.')
    if probes and oob:
        raise Error(f'{path} asks for both "probes" and "oob", but there is one debug buffer. Build one shader each.')
    block = listed("block", _is_number, "thread counts")
    return Sidecar(
        path,
        tuple(sorted(textures)),
        dict(sorted(surfaces)),
        tuple(sorted(buffers)),
        document.get("kernel"),
        (*block, 1, 1)[:3] if block else None,
        probes,
        oob,
        () if buffers else tuple(written),
    )


def _is_number(entry: object) -> bool:
    return type(entry) is int and entry >= 0


def _is_pair(entry: object) -> bool:
    return isinstance(entry, list) and len(entry) == 2 and _is_number(entry[0]) and isinstance(entry[1], str)


@dataclass(frozen=True)
class Contract:
    launch: Launch
    sidecar: Sidecar
    grid: tuple[int, int]
    weights_argument: int | None  # the offset of the weight pointer, if that is in the launch
    weights_file: Path | None  # takes the place of the launch's weights at binding 1
    arena: Mapping[int, int]  # the start of each allocation in binding 2
    probe_threads: int
    notes: tuple[str, ...] = ()

    @property
    def weights(self) -> int | None:
        """The allocation that holds the launch's weights."""
        return None if self.weights_argument is None else self.launch.pointers[self.weights_argument].allocation

    @cached_property
    def buffers(self) -> dict[int, int | None]:
        """The allocation behind each of the sidecar's buffers, or None for a null pointer."""
        pointers = self.launch.pointers
        return {at: pointers[at].allocation if at in pointers else None for at in self.sidecar.buffers}

    @cached_property
    def bindings(self) -> dict[int, int]:
        """The binding of each of the sidecar's arguments, by offset."""
        offsets = *self.sidecar.textures, *self.sidecar.surfaces, *self.sidecar.buffers
        return {offset: number for number, offset in enumerate(offsets, ARENA + 1)}

    @property
    def debug_binding(self) -> int:
        return ARENA + 1 + len(self.bindings)

    @property
    def parameters(self) -> bytes:
        """A pointer becomes its distance from the start of its binding, and a handle 1. What is not bound becomes 0."""
        launch, block = self.launch, bytearray(self.launch.args)
        words = dict.fromkeys(launch.lost_pointers, 0)
        for offset, pointer in launch.pointers.items():
            if offset == self.weights_argument:
                words[offset] = 0 if self.weights_file else pointer.delta
            elif offset in self.buffers:
                words[offset] = pointer.delta
            elif pointer.allocation in self._bound:
                words[offset] = self.arena.get(pointer.allocation, 0) + pointer.delta
            else:
                words[offset] = 0
        for offset, word in (words | dict.fromkeys(launch.images, 1)).items():
            block[offset : offset + 8] = word.to_bytes(8, "little")
        return bytes(block)

    def limitations(self, has_copies: bool = True) -> Iterator[str]:
        """What the shader cannot see or do as the kernel does. In a dispatch, each binding has a copy of its memory."""
        launch, sidecar = self.launch, self.sidecar
        if unbound := [f"alloc {key}" for key in launch.allocations if key not in (*self._bound, self.weights)]:
            yield f"What is not bound keeps its start state: {', '.join(unbound)}."
        for offset in launch.lost_pointers:
            yield f"The capture lacks the memory behind argument {offset}, so that is neither bound nor compared."
        images = {at: launch.images[at] for at in (*sidecar.textures, *sidecar.surfaces) if at in launch.images}
        for offset, image in launch.images.items():
            if image.kind == "surface" and offset not in images:
                yield f"Surface {offset} is not in the sidecar, so it keeps its start state."
        allocations = [key for key in (*self.arena, *self.buffers.values()) if key is not None]
        yield from binding_notes(images, allocations) if has_copies else sampler_notes(images)

    @cached_property
    def _bound(self) -> set[int | None]:
        return {None if self.weights_file else self.weights, *self.arena, *self.buffers.values()}


def settle_contract(
    launch: Launch,
    shader: Path,
    *,
    weights: PathLike | None = None,
    grid: Sequence[int] | None = None,
    arena: int | None = None,
    unified_arena: bool = False,
    weights_arg: int | None = None,
    probe_threads: int | None = None,
    declared: ShaderInterface | None = None,
    has_copies: bool = True,
) -> Contract:
    """Check the shader's sidecar against the launch, and settle what `run_shader`'s keywords leave open."""
    sidecar = sidecar_of(shader, launch)
    declared, is_unified = declared or _interface_of(shader), bool(unified_arena or sidecar.written_in_arena)
    probe_threads = positive("probe_threads", probe_threads, math.prod(declared.block or launch.block))
    argument = None if weights_arg is None else _checked_weights_argument(launch, weights_arg)
    if weights is None and argument is None and os.path.lexists(arrays := shader.with_suffix(".globals.bin")):
        weights = arrays
    elif weights_arg is None and (not is_unified or WEIGHTS in declared.bindings):
        argument = 24 if "rr2_" in launch.kernel else 40
    file = None if weights is None else existing_file(weights)
    _check_sidecar(launch, sidecar)
    if argument not in launch.pointers or argument in (*sidecar.buffers, *sidecar.written_in_arena):
        argument = None
    starts, notes = _choose_arena(launch, {argument, *sidecar.buffers}, arena, is_unified)
    contract = Contract(launch, sidecar, _workgroups(launch, sidecar, grid), argument, file, starts, probe_threads)
    notes += contract.limitations(has_copies)
    if file:
        notes.append(f"Binding 1 is {file.name}.")
    return replace(contract, notes=tuple(notes))


def _interface_of(shader: Path) -> ShaderInterface:
    declared = read_shader(shader)
    return ShaderInterface(declared.block, frozenset(each.binding for each in declared.resources))


def is_widened(image: Image, declared: str | None) -> bool:
    """Whether a 10:10:10:2 surface is bound as rgba32f, with each channel as its code over the largest code.

    ZLUDA backs such an array with floats, and d4r's engine follows it (published in its compile_rr2.py).
    """
    return declared == "rgba32f" and image.format is not None and image.format.is_packed


def with_typed_arena(launch: Launch, contract: Contract, dtype: DTypeLike) -> Launch:
    """Adds a region from each pointer into the arena up to the next. Regions that are known keep their bytes."""
    element = format_of(dtype)
    if not contract.arena:
        raise Error(f"This launch of {launch.kernel} has no arena to take the type {element.name}.")
    added = [region for key in contract.arena for region in _arena_regions(launch, key, element)]
    return replace(launch, declared_regions=(*launch.regions.values(), *added))


def _arena_regions(launch: Launch, key: int, element: Format) -> Iterator[Region]:
    placements = (region.place(launch) for region in launch.regions.values())
    known = [Spans.of(each.start, each.stop) for each in placements if each.allocation == key]
    arguments = {each.delta: at for at, each in sorted(launch.pointers.items(), reverse=True) if each.allocation == key}
    deltas = sorted(arguments)
    for delta, end in zip(deltas, [*deltas[1:], launch.allocations[key].size], strict=True):
        free = Spans.of(delta, end)
        for spans in known:
            free = free.without(spans)
        for start, stop in zip(free.start.tolist(), free.stop.tolist(), strict=True):
            offset = start - delta + (delta - start) % element.size
            if (count := (stop - delta - offset) // element.size) > 0:
                name = f"arena {arguments[delta]}" + (f"+{offset:#x}" if offset else "")
                yield Region(name, arguments[delta], element, count, ARENA_DIMS, offset=offset)


def _checked_weights_argument(launch: Launch, offset: int) -> int | None:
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


def _workgroups(launch: Launch, sidecar: Sidecar, grid: Sequence[int] | None) -> tuple[int, int]:
    if grid is None and sidecar.block not in (None, launch.block):
        raise Error(
            f"{sidecar.path} is for blocks of {sidecar.block} threads, but the launch has {launch.block}. "
            "A shader that divides the work differently needs grid= (--grid)."
        )
    x, y, z = launch.grid if grid is None else checked_geometry(grid, launch.block, 0)[0]
    if z > 1:
        raise Error(f"The grid is {x}x{y}x{z}, but a stage's has two dimensions. Give the shader's as grid= (--grid).")
    return x, y


def _choose_arena(
    launch: Launch, bound_elsewhere: set[int | None], arena: int | None, is_unified: bool
) -> tuple[dict[int, int], list[str]]:
    """The start of each allocation in the arena, and notes."""
    pointers = launch.pointers
    candidates = {pointer.allocation for offset, pointer in pointers.items() if offset not in bound_elsewhere}
    if is_unified:
        if arena is not None:
            raise Error("A unified arena holds the memory of every pointer, so arena= (--arena) does not apply.")
        starts = _unified(launch, candidates)
        places = ", ".join(f"alloc {key} at {start:#x}" for key, start in starts.items())
        return starts, [f"The arena is unified: {places or 'it is empty'}."]
    if arena is not None:
        return {pointers[arena].allocation: 0}, []
    chosen = _likeliest_arena(launch, candidates or {pointer.allocation for pointer in pointers.values()})
    note = (
        f"Of {len(candidates)} allocations that could be the arena, alloc {chosen} is taken. "
        "arena= (--arena) names it by the offset of a pointer."
    )
    return {} if chosen is None else {chosen: 0}, [note] if len(candidates) > 1 else []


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
