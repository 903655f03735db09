"""Bind a shader to the memory of a launch for the interpreter: by the stage contract, or as its user says."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from rrlab.capture.launch import Launch
from rrlab.display import list_text
from rrlab.errors import Error, suggestion
from rrlab.files import PathLike, existing_file, read_bytes
from rrlab.languages.spirv.code import SpirvCode
from rrlab.languages.spirv.module import MOST_BYTES, SpirvModule
from rrlab.languages.spirv.pipeline import (
    SUBGROUP_SIZES,
    AllocationPart,
    Bound,
    Descriptor,
    ImageArgument,
    Pipeline,
)
from rrlab.model.arguments import (
    Packed,
    Surface,
    Texture,
    as_array,
    base_after,
    is_array,
    pack_arguments,
)
from rrlab.model.contents import Contents, InFile, InMemory, bytes_of
from rrlab.model.images import Image, sampler_from
from rrlab.model.launch import unused_id
from rrlab.model.memory import Allocation, Pointer, checked_geometry
from rrlab.model.regions import Region
from rrlab.numerics.formats import U8, has_format
from rrlab.numerics.layouts import FRAGMENT_LAYOUTS
from rrlab.options import first_given
from rrlab.runners.contract import (
    ARENA,
    NO_STRAYS,
    PARAMETERS,
    WEIGHTS,
    ShaderInterface,
    settle_contract,
    with_typed_arena,
)
from rrlab.runners.poison import poisoned
from rrlab.runners.resources import with_assumed_starts

Bindings: TypeAlias = Mapping[Any, object]  # by number, or by set and number
Constants: TypeAlias = Mapping[Any, bool | int | float]  # by id or by name
Push: TypeAlias = bytes | PathLike | Sequence[object]

_ARGUMENTS = "args"  # the launch's argument block, with its real addresses
_NOTHING = bytes(16)  # what the contract binds for a null pointer


def read_code(
    file: Path,
    entry: str | None = None,
    subgroup: int | None = None,
    fragments: str | None = None,
    constants: Constants | None = None,
) -> SpirvCode:
    """With nothing bound yet."""
    subgroup, fragments = first_given(subgroup, SUBGROUP_SIZES[0]), first_given(fragments, FRAGMENT_LAYOUTS[0])
    if subgroup not in SUBGROUP_SIZES:
        raise Error(f"rrlab runs subgroups of {' or '.join(map(str, SUBGROUP_SIZES))}, not of {subgroup!r}.")
    if fragments not in FRAGMENT_LAYOUTS:
        raise Error(f"fragments must be one of {', '.join(FRAGMENT_LAYOUTS)}, not {fragments!r}.")
    code = SpirvCode(file.name, read_bytes(file, MOST_BYTES))
    specialised = _specialised(code.module, {} if constants is None else constants)
    return replace(code, pipeline=Pipeline((), b"", specialised, int(subgroup), fragments, entry))


def _specialised(module: SpirvModule, constants: Constants) -> tuple[tuple[int, bool | int | float], ...]:
    if not isinstance(constants, Mapping):
        raise Error(f"constants= takes a dict by id or by name, not a {type(constants).__name__}.")
    ids = {target: each["SpecId"][0] for target, each in module.decorations.items() if each.get("SpecId")}
    named = {module.names[target]: number for target, number in ids.items() if target in module.names}
    values: dict[int, bool | int | float] = {}
    for key, given in constants.items():
        number: Any = named.get(key, key)
        value = given.item() if isinstance(given, np.generic) else given
        if number not in ids.values():
            known = list_text([*named, *map(str, sorted(set(ids.values()) - set(named.values())))]) or "none"
            near = suggestion(str(key), named)
            raise Error(f"{module.name} has no specialisation constant {key!r}.{near} It has: {known}.")
        if not isinstance(value, int | float):
            raise Error(f"The specialisation constant {key!r} takes a number or a bool, not {given!r}.")
        if values.setdefault(int(number), value) is not value:
            raise Error(f"The specialisation constant {number} is given twice, by its id and by its name.")
    return tuple(sorted(values.items()))


class ShaderBinder:
    """Gathers what is bound. The port's own memory gets arguments after the launch's, so that it can have regions."""

    def __init__(self, code: SpirvCode, launch: Launch, *, is_port: bool = True) -> None:
        self.launch = launch
        self.bound: dict[Descriptor, Bound] = {}
        self.notes: list[str] = []
        self._code, self._original = code, launch if is_port else None
        self._declared = {
            Descriptor((each.get("DescriptorSet") or [0])[0], each["Binding"][0])
            for each in code.module.decorations.values()
            if each.get("Binding")
        }

    @property
    def needs_contract(self) -> bool:
        """Not if there is nothing to bind, nor on a manifest's launch, whose bindings serve every shader."""
        return bool(self._declared) and self.launch.code is None

    def port(self, grid: int | Sequence[int] | None = None, push: Push | None = None, fuse: bool = False) -> Launch:
        pushed = b"" if push is None else self._pushed(push)
        pipeline = replace(self._code.pipeline, bindings=tuple(self.bound.items()), push_constants=pushed)
        code = replace(self._code, pipeline=pipeline, notes=tuple(self.notes))
        return replace(
            self.launch,
            kernel=code.entry,
            grid=checked_geometry(first_given(grid, self.launch.grid), 1, 0)[0],
            block=code.block,
            shared=0,
            cluster=None,
            defaults=replace(self.launch.defaults, ptx=None, fuse=fuse),
            original=self._original,
            code=code,
        )

    def bind_contract(
        self,
        file: Path,
        grid: int | Sequence[int] | None,
        *,
        arena_type: DTypeLike | None = None,
        poison: bool = False,
        **keywords: Any,
    ) -> None:
        """The keywords are those of `settle_contract`."""
        declared = ShaderInterface(self._code.block, frozenset(each.binding for each in self._declared))
        flat = None if grid is None else checked_geometry(grid, 1, 0)[0][:2]
        contract = settle_contract(self.launch, file, grid=flat, declared=declared, has_copies=False, **keywords)
        self._code = replace(self._code, pipeline=replace(self._code.pipeline, whole_words=True))
        self.notes += contract.notes
        if arena_type is not None:
            self.launch = with_typed_arena(self.launch, contract, arena_type)
        if poison:
            self.launch, notes = poisoned(with_assumed_starts(self.launch))
            self.notes += notes

        def parts(starts: Mapping[int, int]) -> Bound:
            sizes = {key: self.launch.allocations[key].size for key in starts}
            return (
                tuple(AllocationPart(key, 0, sizes[key] + -sizes[key] % 4, start) for key, start in starts.items())
                or _NOTHING
            )

        def whole(key: int | None) -> Bound:
            return parts({} if key is None else {key: 0})

        weights = whole_words(read_bytes(contract.weights_file)) if contract.weights_file else whole(contract.weights)
        bound = {PARAMETERS: whole_words(contract.parameters), WEIGHTS: weights, ARENA: parts(contract.arena)}
        for offset, number in contract.bindings.items():
            is_buffer = offset in contract.buffers
            bound[number] = whole(contract.buffers[offset]) if is_buffer else ImageArgument(offset, only_filter=True)
        if probes := contract.sidecar.probes:
            dump = np.zeros((len(probes), contract.probe_threads), np.uint32)
            bound[contract.debug_binding] = self._add_array("probes", dump, ("probe", "thread"))
        elif contract.sidecar.oob:
            bound[contract.debug_binding] = self._add_array("oob", NO_STRAYS.reshape(3, 3), ("access", "counter"))
        self.bound |= {Descriptor(0, number): each for number, each in bound.items()}

    def bind_all(self, bindings: Bindings | None) -> None:
        if not isinstance(bindings, Mapping | None):
            raise Error(f'bindings= takes a dict, such as {{0: "out", 1: 16}}, not a {type(bindings).__name__}.')
        if isinstance(self.launch.code, SpirvCode):
            self.bound |= dict(self.launch.code.pipeline.bindings)
        for key, given in (bindings or {}).items():
            descriptor = _descriptor(key)
            if descriptor not in self._declared:
                self.notes.append(f"The shader does not declare {descriptor}.")
            for element, each in enumerate(given if isinstance(given, list | tuple) else [given]):
                place = descriptor._replace(element=element)
                try:
                    self.bound[place] = self._resource(str(place), each)
                except Error as error:
                    raise Error(f"For {place}: {error}") from None

    def add_allocation(self, contents: Contents, size: int, delta: int = 0, offset: int | None = None) -> int:
        """Returns the offset of the argument that points `delta` bytes into it, by default a new one."""
        launch, key = self.launch, unused_id(self.launch)
        allocation = Allocation(key, base_after(launch.allocations.values()), size, contents)
        offset = self._set_argument(allocation.base + delta, offset)
        pointers = {**launch.pointers, offset: Pointer(key, delta)}
        self.launch = replace(self.launch, allocations={**launch.allocations, key: allocation}, pointers=pointers)
        return offset

    def add_region(self, region: Region) -> Bound:
        self.launch = replace(self.launch, declared_regions=(*self.launch.regions.values(), region))
        return self._of_region(region)

    def add_image(self, image: Image, offset: int | None = None) -> ImageArgument:
        """It gets an id and a handle of its own."""
        images = self.launch.images
        key = max((each.id for each in images.values()), default=-1) + 1
        handle = max((each.handle for each in images.values()), default=0) + 1
        offset = self._set_argument(handle, offset)
        self.launch = replace(self.launch, images={**images, offset: replace(image, id=key, handle=handle)})
        return ImageArgument(offset)

    def _set_argument(self, word: int, offset: int | None) -> int:
        args = self.launch.args
        if offset is None:
            offset = len(args) + -len(args) % 8
        changed = args[:offset].ljust(offset, b"\0") + word.to_bytes(8, "little") + args[offset + 8 :]
        self.launch = replace(self.launch, args=changed)
        return offset

    def _resource(self, name: str, given: object) -> Bound:
        match given:
            case str() if given in self.launch.regions:
                return self._of_region(self.launch.regions[given])
            case str() if given == _ARGUMENTS:
                return whole_words(self._arguments)
            case str():
                return sampler_from(given) if "," in given else self._of_region(self.launch.regions[given])
            case Region():
                return self._of_region(given)
            case bytes():
                return whole_words(given)
            case int() | np.integer() if not isinstance(given, bool):
                return self._of_argument(int(given))
            case os.PathLike():
                size = (file := existing_file(given)).stat().st_size
                return self.add_region(Region(name, self.add_allocation(InFile(file, size), size), U8, size))
            case Texture() | Surface():
                return self.add_image(pack_arguments([given]).images[0])
        if not is_array(given):
            raise Error(f"it takes a region, an argument offset, an array or a Path, not a {type(given).__name__}.")
        return self._add_array(name, np.atleast_1d(as_array(given, "it")))

    def _add_array(self, name: str, array: np.ndarray[Any, Any], dims: Sequence[str] | None = None) -> Bound:
        if array.dtype.hasobject or not array.dtype.isnative or array.dtype.kind in "UT":
            raise Error(f"its array has dtype {array.dtype}, but a shader takes little-endian numbers.")
        data = bytes_of(array.copy("C"))
        typed = array if has_format(array.dtype) else data
        offset = self.add_allocation(InMemory(data), data.size)
        return self.add_region(Region(name, offset, typed.dtype, typed.shape, dims))

    def _of_region(self, region: Region) -> Bound:
        placement = region.place(self.launch)
        return (AllocationPart(placement.allocation, placement.start, placement.stop - placement.start),)

    def _of_argument(self, offset: int) -> Bound:
        launch = self.launch
        if offset in launch.images:
            return ImageArgument(offset)
        if offset not in launch.pointers:
            known = list_text(map(str, sorted([*launch.pointers, *launch.images]))) or "none"
            raise Error(f"argument offset {offset} has no captured memory. Pointers and images are at: {known}.")
        key, delta = launch.pointers[offset]
        return (AllocationPart(key, delta, launch.allocations[key].size - delta),)

    @property
    def _arguments(self) -> bytes:
        return (self._original or self.launch).args

    def _pushed(self, push: Push) -> bytes:
        if isinstance(push, os.PathLike):
            return whole_words(read_bytes(existing_file(push)))
        packed = Packed()
        for value in push if isinstance(push, list | tuple) else [push]:
            if isinstance(value, str) and (value != _ARGUMENTS or value in self.launch.regions):
                placement = self.launch.regions[value].place(self.launch)
                packed.append(
                    (self.launch.allocations[placement.allocation].base + placement.start).to_bytes(8, "little"), 8
                )
            elif isinstance(value, str | bytes):
                packed.append(value if isinstance(value, bytes) else self._arguments, 1)
            elif isinstance(value, np.generic | np.ndarray) and not value.dtype.hasobject:
                packed.append(value.tobytes(), value.dtype.alignment)
            else:
                raise Error(
                    f"push= takes bytes, names of regions, and values with a width, as np.int32(1), not {value!r}."
                )
        return whole_words(bytes(packed.block))


def whole_words(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


def _descriptor(key: object) -> Descriptor:
    numbers = key if isinstance(key, tuple) else (0, key)
    if len(numbers) != 2 or not all(isinstance(each, int | np.integer) and each >= 0 for each in numbers):
        raise Error(f"bindings= has a binding's number, or (set, number), for a key, and not {key!r}.")
    return Descriptor(*map(int, numbers))
