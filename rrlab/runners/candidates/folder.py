"""The output folder of a trial. A finished trial is never replaced, and an interrupted one is set aside."""

import itertools
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import psutil

from rrlab.capture.documents import read_document, write_document
from rrlab.capture.layout import refuse_inside_capture
from rrlab.errors import Error
from rrlab.files import atomic_folder, list_folder
from rrlab.runners.candidates.model import Model

_UNFINISHED_FILE = "unfinished.json"
_SET_ASIDE = re.compile(r"interrupted\.[0-9]+")  # no label has a dot
_LEAST_ROOM = 1 << 20


def claim_folder(output: Path, model: Model, labels: Sequence[str]) -> Path:
    """The real path of the folder, marked as in use until `mark_finished`."""
    folder = Path(os.path.realpath(output))
    remains = _remains_in(output) if os.path.lexists(output) else []
    if folder.is_relative_to(os.path.realpath(model.folder)):
        raise Error(f"{output} is inside the model, which rrlab never changes. Choose another folder.")
    refuse_inside_capture(folder, ())
    folder.mkdir(parents=True, exist_ok=True)
    if remains:
        places = (folder / f"interrupted.{number}" for number in itertools.count(1))
        (aside := next(place for place in places if not os.path.lexists(place))).mkdir()
        for name in remains:
            (folder / name).rename(aside / name)
    with atomic_folder(folder) as staging:
        fields = {"labels": labels, "process": os.getpid(), "started": psutil.Process().create_time()}
        write_document(staging / _UNFINISHED_FILE, fields)
    return folder


def mark_finished(folder: Path) -> None:
    (folder / _UNFINISHED_FILE).unlink(missing_ok=True)


def check_has_room(folder: Path) -> None:
    """A runner that cannot write its products looks like a faulty build."""
    if shutil.disk_usage(folder).free < _LEAST_ROOM:
        raise Error(f"The disk of {folder} is full, so the run there cannot be judged.")


def _remains_in(output: Path) -> list[str]:
    """The names that an interrupted trial left. Anything else is refused."""
    taken = Error(f"{output} exists. Name a new folder, so that no earlier result is lost or mistaken for this one.")
    if not os.path.isdir(output):
        raise taken
    if not (names := {entry.name for entry in list_folder(output)}):
        return []
    try:
        mark = read_document(output / _UNFINISHED_FILE, required=("labels", "process", "started"))
        remains = names & {"summary.json", *mark["labels"]}
        is_running = _is_running(mark["process"], mark["started"])
    except (Error, TypeError, ValueError):
        raise taken from None
    if is_running:
        raise Error(f"{output} is in use by a trial in process {mark['process']}. Name another folder.")
    if not all(map(_SET_ASIDE.fullmatch, names - remains - {_UNFINISHED_FILE})):
        raise taken
    return sorted(remains)


def _is_running(number: int, started: float) -> bool:
    """A trial of this very process was interrupted, as in a notebook."""
    try:
        process = psutil.Process(number)
        is_alive = process.create_time() == started and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
    return is_alive and number != os.getpid()
