"""Samplers that the user gives, in words such as "linear,clamp,normalized"."""

import struct
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from rrlab.capture.images import Image
from rrlab.errors import Error, suggestion
from rrlab.numerics.sampler import ADDRESS_MODES, Sampler

# By argument offset. The key "unknown" stands for every other texture whose sampler the capture lacks.
Samplers: TypeAlias = Mapping[int | str, str | Sampler]

EXAMPLE = "linear,clamp,normalized"
_UNKNOWN = "unknown"
_WORDS: dict[str, tuple[str, object]] = {
    "point": ("filter", "point"),
    "linear": ("filter", "linear"),
    "normalized": ("normalized_coordinates", True),
    "unnormalized": ("normalized_coordinates", False),
    "integer": ("read_as_integer", True),
    "float": ("read_as_integer", False),
    **{mode: ("address", (mode, mode)) for mode in ADDRESS_MODES},
    **{f"{x}/{y}": ("address", (x, y)) for x in ADDRESS_MODES for y in ADDRESS_MODES},
}
_NEEDED = {
    "filter": "point or linear",
    "address": "wrap, clamp, mirror or border",
    "normalized_coordinates": "normalized or unnormalized",
}


def sampler_from(given: str | Sampler, known: Sampler | None = None) -> Sampler:
    """Words change what they name in a known sampler. Without one they must leave nothing to guess."""
    if isinstance(given, Sampler):
        return given
    fields = _fields(given)
    if known:
        return replace(known, **fields)
    if missing := [choice for name, choice in _NEEDED.items() if name not in fields]:
        raise Error(f"The sampler {given!r} must also say {'; '.join(missing)}, since nothing else does.")
    return Sampler(**fields)


def checked_samplers(samplers: Samplers | None) -> Samplers:
    if not isinstance(samplers, Mapping | None):
        raise Error(f"samplers= takes a dict by argument offset, such as {{48: {EXAMPLE!r}}}, not {samplers!r}.")
    for key, given in (samplers or {}).items():
        if key == _UNKNOWN:
            sampler_from(given)
        elif type(key) is not int:
            raise Error(f"A sampler is set by argument offset, or for {_UNKNOWN!r}, and not for {key!r}.")
        elif not isinstance(given, Sampler):
            _fields(given)
    return dict(samplers or {})


def check_offsets(samplers: Samplers, textures: set[int]) -> None:
    if strays := [key for key in samplers if key != _UNKNOWN and key not in textures]:
        known = f"Textures are at {', '.join(map(str, sorted(textures)))}." if textures else "There are no textures."
        raise Error(f"A sampler is given for argument offset {strays[0]}, where no texture is. {known}")


def with_samplers(images: Mapping[int, Image], samplers: Samplers) -> dict[int, Image]:
    """A sampler belongs to a handle, so arguments with the same handle change together."""
    textures = {offset: image for offset, image in images.items() if image.kind == "texture"}
    chosen: dict[int, Sampler] = {}
    for offset, image in textures.items():
        if offset in samplers:
            sampler = sampler_from(samplers[offset], image.sampler)
            if chosen.setdefault(image.handle, sampler) != sampler:
                raise Error(f"Texture {offset} has the handle of another, so their samplers cannot differ.")
    changed = dict(images)
    for offset, image in textures.items():
        if image.handle in chosen:
            changed[offset] = replace(image, sampler=chosen[image.handle])
        elif image.sampler is None and _UNKNOWN in samplers:
            changed[offset] = replace(image, sampler=sampler_from(samplers[_UNKNOWN]))
    return changed


def _fields(text: str) -> dict[str, Any]:
    if not isinstance(text, str):
        raise Error(f"A sampler is given in words, such as {EXAMPLE!r}, not as {text!r}.")
    fields: dict[str, Any] = {}
    for word in text.replace(",", " ").split():
        if word not in _WORDS and not word.startswith("border="):
            raise Error(f"{word!r} is not a word for a sampler.{suggestion(word, _WORDS)} An example is {EXAMPLE!r}.")
        name, value = _WORDS.get(word) or ("border", _colour(word))
        if fields.setdefault(name, value) != value:
            raise Error(f"In the sampler {text!r}, {word!r} contradicts an earlier word.")
    return fields


def _colour(word: str) -> tuple[float, ...]:
    try:
        return struct.unpack("<4f", struct.pack("<4f", *map(float, word.partition("=")[2].split("/"))))
    except (ValueError, OverflowError, struct.error):
        raise Error(f"{word!r} is not a border colour, such as border=0/0/0/1.") from None
