"""A model's files, the objects that candidates put in their place, and private copies of the two together."""

import filecmp
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rrlab.capture.documents import read_json
from rrlab.errors import Error, suggestion
from rrlab.files import PathLike, absolute, list_folder
from rrlab.runners.candidates.products import sha256_of

BASELINE = "baseline"
_DESCRIPTION = "model.json"
_FOLDER_OF = {".hsaco": "hip/", ".spv": ""}


@dataclass(frozen=True)
class Model:
    folder: Path
    files: Mapping[str, Path]  # by their path inside the folder
    description: Mapping[str, Any]

    @property
    def has_hip(self) -> bool:
        return any(name.startswith("hip/") and name.endswith(".hsaco") for name in self.files)


@dataclass(frozen=True)
class Overlay:
    label: str
    objects: Mapping[str, Path]  # by the path inside the model that each replaces


def read_model(folder: Path) -> Model:
    files = {path.relative_to(folder).as_posix(): path for path in _files_under(folder, frozenset())}
    description = read_json(folder / _DESCRIPTION)
    if not (isinstance(description, dict) and isinstance(description.get("sha256"), dict)):
        raise Error(f'{folder / _DESCRIPTION} has no "sha256" table of the model\'s files.')
    return Model(folder, dict(sorted(files.items())), description)


def read_overlays(model: Model, candidates: Iterable[tuple[str, PathLike]], hip: bool) -> list[Overlay]:
    """The baseline's, which is empty, and then each candidate's."""
    overlays = [Overlay(BASELINE, {})]
    for label, folder in candidates:
        if not (isinstance(label, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,100}", label)):
            raise Error(f"The label {label!r} must be 1 to 100 letters, digits, underscores or hyphens.")
        if label.lower() in (each.label.lower() for each in overlays):  # some disks ignore case
            raise Error(f"The label {label!r} is taken. Each needs a folder of its own, as does {BASELINE}.")
        if folder == "":
            raise Error(f"The candidate {label} names no folder.")
        objects = _objects(model, label, absolute(folder))
        if not hip and (unused := [name for name in objects if name.endswith(".hsaco")]):
            raise Error(f"The candidate {label} replaces {unused[0]}, which a runner loads only with hip.")
        overlays.append(Overlay(label, objects))
    return overlays


def doubts_about(model: Model, overlay: Overlay, hip: bool) -> Iterator[str]:
    """Reasons why the candidate could be exact without its objects having been put to the test."""
    layers = model.description.get("layers")
    for name, path in overlay.objects.items():
        if filecmp.cmp(path, model.files[name], shallow=False):
            yield f"The {path.name} of {overlay.label} has the same bytes as the model's."
        if hip and isinstance(layers, list) and name.removesuffix(".spv") in layers:
            yield f"The {name} of {overlay.label} may never be loaded: with hip, the network's layers come from hip/."


def copy_model(model: Model, overlay: Overlay, target: Path) -> dict[str, str]:
    """Returns the hashes of the overlay's objects. The copy has no links, so nothing is written through one."""
    target.mkdir(parents=True)
    for name, source in {**model.files, **overlay.objects}.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target / name)
    hashes = {source.name: sha256_of(target / name) for name, source in overlay.objects.items()}
    if hashes:
        changes = {"sha256": model.description["sha256"] | hashes, "experimentalOverlay": hashes}
        (target / _DESCRIPTION).write_text(json.dumps({**model.description, **changes}, indent=2) + "\n", "utf-8")
    return hashes


def _objects(model: Model, label: str, folder: Path) -> dict[str, Path]:
    paths = sorted(folder / entry.name for entry in list_folder(folder))
    objects = {_FOLDER_OF[path.suffix] + path.name: path for path in paths if path.suffix in _FOLDER_OF}
    misnamed = [path for path in paths if path.suffix.lower() in _FOLDER_OF and path.suffix not in _FOLDER_OF]
    if unused := [*misnamed, *folder.glob("hip/*.hsaco")]:
        raise Error(
            f"The candidate {label} would be judged without {unused[0]}. Objects are DIR/*.hsaco and DIR/*.spv."
        )
    if not objects:
        raise Error(f"The candidate {label} has no .hsaco or .spv file in {folder}.")
    for name, path in objects.items():
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise Error(f"The candidate {label} has {path}, which is not a readable file.")
        if name not in model.files:
            raise Error(f"The candidate {label} replaces {name}, which the model lacks.{suggestion(name, model.files)}")
    return objects


def _files_under(folder: Path, ancestors: frozenset[str]) -> Iterator[Path]:
    if (real := os.path.realpath(folder)) in ancestors:
        raise Error(f"{folder} links to a folder that holds it, so the model cannot be copied.")
    for entry in list_folder(folder):
        if os.path.isdir(entry):
            yield from _files_under(Path(entry), ancestors | {real})
        elif os.path.isfile(entry):
            yield Path(entry)
        else:
            raise Error(f"{entry.path} is a broken link or a special file, so the model cannot be copied.")
