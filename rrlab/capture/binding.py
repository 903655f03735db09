"""Working out what a launch's texture and surface handles stood for, and what those held before it."""

from collections.abc import Hashable
from typing import NamedTuple

from rrlab.capture.contents import Absent, Contents, InFile, Zeros
from rrlab.capture.entries import Entry
from rrlab.capture.evidence import Evidence
from rrlab.capture.images import Image, Texels
from rrlab.capture.layout import image_file
from rrlab.capture.log import LoggedTexture
from rrlab.capture.memory import word_at
from rrlab.errors import CaptureError


class _Before(NamedTuple):
    texels: Texels | None
    contents: Contents
    origin: str


def bind_images(entry: Entry, evidence: Evidence) -> dict[int, Image]:
    manifest = entry.manifest
    ids: dict[Hashable, int] = {}
    first_free_id = max(manifest.images, default=-1) + 1
    images = {}
    for offset in sorted({*manifest.bindings, *manifest.unresolved}):
        handle = word_at(manifest.args, offset)
        kind, image = manifest.bindings.get(offset, (None, None))
        logged = evidence.texture(entry, handle) if kind == "texture" else LoggedTexture()
        try:
            if image is not None:
                before = _from_launch_folder(entry, image)
            elif kind == "texture":
                before = _texture_from_dump(entry, evidence, offset, logged)
            elif kind == "surface":
                before = _surface_from_history(entry, evidence, offset, handle)
            else:
                before = _unknown(f"The recorder could not resolve handle {handle:#x}: {manifest.unresolved[offset]}.")
        except CaptureError as error:
            before = _unknown(str(error))
        if image is None:
            image = ids.setdefault(logged.array or (kind, handle), first_free_id + len(ids))
        images[offset] = Image(image, kind, handle, before.texels, logged.sampler, before.origin, before.contents)
    return images


def _unknown(reason: str, texels: Texels | None = None) -> _Before:
    return _Before(texels, Absent(reason), reason)


def _from_launch_folder(entry: Entry, image: int) -> _Before:
    if isinstance(texels := entry.manifest.images[image], str):
        return _unknown(texels)
    return _Before(texels, InFile(entry.path / image_file(image), texels.size), image_file(image))


def _texture_from_dump(entry: Entry, evidence: Evidence, offset: int, logged: LoggedTexture) -> _Before:
    file = evidence.dumped(entry).by_offset.get(offset)
    is_linear = file.description.startswith("buffer") if file else logged.is_linear
    if file and not is_linear:
        texels = file.texels()
        return _Before(texels, file.contents(texels.size), "this launch's dump, taken after it")
    if is_linear:
        reason = f"The texture at argument offset {offset} reads linear memory, whose pitch the bridge does not record."
    else:
        reason = f"The texture at argument offset {offset} is not in the dump."
    return _unknown(reason, Texels.from_codes(*logged.codes) if logged.codes else None)


def _surface_from_history(entry: Entry, evidence: Evidence, offset: int, handle: int) -> _Before:
    """The bridge records no surface before a launch. Handles are followed, as offsets swap roles every frame."""
    after = evidence.dumped(entry).by_offset.get(offset)
    texels = after.texels() if after else None
    for number, file in evidence.earlier_dumps(entry, handle):
        earlier = file.texels()
        if texels not in (None, earlier):  # without a log, only this shows that a handle was reused
            break
        if not (contents := file.contents(earlier.size)).problem():
            return _Before(earlier, contents, f"the dump of launch {number}, the latest with this handle")
    if texels is None:
        return _unknown(f"The surface at argument offset {offset} is not in the dump, so its shape is unknown.")
    return _Before(texels, Zeros(texels.size), "assumed to be zeros: no earlier dump has this handle")
