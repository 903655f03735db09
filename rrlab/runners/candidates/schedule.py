"""`run_candidates`: check everything, claim the output folder, and then run the builds in turns.

A finished trial is never replaced, and an interrupted one is set aside.
"""

import itertools
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from rrlab.capture.documents import read_document, replace_document
from rrlab.capture.layout import refuse_inside_capture
from rrlab.devices.child import check_timeout
from rrlab.errors import Error
from rrlab.files import PathLike, absolute, list_folder
from rrlab.options import positive
from rrlab.progress import progress_bar
from rrlab.runners.candidates.builds import SUMMARY_FILE, Build, Builds, BuildTrial, InputHashes, save_summary
from rrlab.runners.candidates.model import Model, copy_model, doubts_about, read_model, read_overlays
from rrlab.runners.candidates.products import delete_products, read_case, sha256_of
from rrlab.runners.candidates.runs import Outcome, Runner, run_once

_MOST_REPEATS = 1000
_UNFINISHED_FILE = "unfinished.json"
_SET_ASIDE = re.compile(r"interrupted\.[0-9]+")  # no label has a dot
_LEAST_ROOM = 1 << 20


def run_candidates(
    runner: PathLike,
    model: PathLike,
    case: PathLike,
    output: PathLike,
    candidates: Mapping[str, PathLike] | Iterable[tuple[str, PathLike]] = (),
    *,
    repeats: int = 25,
    rounds: int = 3,
    timeout: float = 240,
    hip: bool | None = None,
    cwd: PathLike = ".",
    progress: bool | None = None,
) -> Builds:
    """Run a model and builds of it through a frame runner, time them, and demand the model's bytes of each.

    `candidates` maps labels to folders of .spv and .hsaco files, which replace the model's in a private copy.
    `output` is a new or empty folder, or that of an interrupted trial. It gets summary.json, the logs, and the
    products that are at fault.

    - `repeats`: passed to the runner, for its timing.
    - `rounds`: how often each build runs. The baseline runs once more, first.
    - `timeout`: seconds for each run.
    - `hip`: whether the runner gets the word "hip". By default it does if the model has hip/*.hsaco.
    - `cwd`: where the runner runs, and so where the case's relative paths start.
    - `progress`: False keeps quiet.
    """
    repeats, rounds = positive("repeats", repeats, 25), positive("rounds", rounds, 3)
    if repeats > _MOST_REPEATS:
        raise Error(f"repeats must be at most {_MOST_REPEATS}, not {repeats}.")
    check_timeout(timeout)
    if not os.path.isdir(cwd := absolute(cwd)):
        raise Error(f"The runner cannot run in {cwd}, which is not a folder.")
    original = read_model(absolute(model))
    hip = original.has_hip if hip is None else bool(hip)
    settings = Runner(_program(absolute(runner)), read_case(absolute(case), cwd), cwd, repeats, hip, float(timeout))
    overlays = read_overlays(original, _pairs(candidates), hip)
    try:
        inputs = InputHashes(
            sha256_of(absolute(runner)),
            sha256_of(settings.case.path),
            {name: sha256_of(path) for name, path in original.files.items()},
            {name: sha256_of(path) for name, path in settings.case.files.items()},
        )
        doubts = [doubt for overlay in overlays for doubt in doubts_about(original, overlay, hip)]
        folder = _claim_folder(absolute(output), original, [each.label for each in overlays])
        builds = [Build(each.label, copy_model(original, each, folder / each.label / "model")) for each in overlays]
        trial = BuildTrial(folder, settings, rounds, inputs, builds, doubts)
        _run_all(trial, progress is not False)
        (folder / _UNFINISHED_FILE).unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"{error.filename or output}: {error.strerror or error}.") from error
    return Builds(trial)


def _program(path: Path) -> list[str]:
    if not os.path.isfile(path):
        raise Error(f"The runner {path} is not a file.")
    if path.suffix == ".py":
        return [sys.executable, str(path)]
    if not os.access(path, os.X_OK):
        raise Error(f"The runner {path} is not executable.")
    return [str(path)]


def _pairs(candidates: object) -> list[tuple[str, PathLike]]:
    items = candidates.items() if isinstance(candidates, Mapping) else candidates
    pairs: list[Any] = list(items) if isinstance(items, Iterable) else [items]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise Error('candidates maps labels to folders, as in {"unrolled": "build/unrolled"}.')
    return pairs


def _turns(builds: Sequence[Build], rounds: int) -> Iterator[Build]:
    """The baseline comes first, for the reference. Each round starts one build later, so that none is always last."""
    yield builds[0]
    for number in range(rounds):
        first = number % len(builds)
        yield from (*builds[first:], *builds[:first])


def _run_all(trial: BuildTrial, progress: bool) -> None:
    turns = list(_turns(trial.builds, trial.rounds))
    with progress_bar("candidates", len(turns), "run", progress) as advance:
        for done, build in enumerate(turns, 1):
            # Without a sound baseline, one run is enough to give each candidate its row.
            if not (build.has_failed or (trial.baseline.has_failed and build.runs)):
                _run_turn(trial, build)
                save_summary(trial)
            advance(done)
    reference = trial.baseline.runs[0]
    wanted = {name for build in trial.builds for run in build.runs for name in run.faulty}
    delete_products(reference.frames, reference.hashes.keys() - wanted)
    trial.is_finished = True
    save_summary(trial)


def _run_turn(trial: BuildTrial, build: Build) -> None:
    folder = home = trial.folder / build.label
    if Path(os.path.realpath(home)) != home:
        raise Error(f"{home} has become a link, and rrlab writes only inside its own folder.")
    if build.runs:
        (folder := home / f"run-{len(build.runs) + 1}").mkdir()
    run = run_once(trial.runner, home / "model", folder, trial.reference)
    if run.outcome != Outcome.EXACT:
        _check_has_room(folder)
    if trial.reference is None:
        run.timing = None  # it only warmed the device up
    else:
        delete_products(run.frames, run.hashes.keys() - run.faulty)
    build.runs.append(run)


def _claim_folder(output: Path, model: Model, labels: Sequence[str]) -> Path:
    """The real path of the folder, marked as in use until the trial has finished."""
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
    fields = {"labels": labels, "process": os.getpid(), "started": psutil.Process().create_time()}
    replace_document(folder / _UNFINISHED_FILE, fields)
    return folder


def _check_has_room(folder: Path) -> None:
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
        remains = names & {SUMMARY_FILE, *mark["labels"]}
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
