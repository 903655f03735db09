"""One run of the runner on one build, and what it left."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from rrlab.devices.child import Finished, ending, run_logged
from rrlab.display import count_text
from rrlab.runners.candidates.products import (
    CaseFile,
    ProductDifference,
    are_comparable,
    expected_products,
    is_finite,
    is_image,
    is_uniform,
    products_in,
    read_product,
    sha256_of,
)

_NUMBER = r"([0-9]{1,15}(?:\.[0-9]+)?)"
_TIMING = re.compile(rf"full native frame: {_NUMBER} us GPU median \(min {_NUMBER}\)")


class Outcome(StrEnum):
    EXACT = "exact"
    DIFFERENT = "different"
    CRASHED = "crashed"
    TIMED_OUT = "timed out"
    WRONG_FILES = "wrong files"
    NOT_FINITE = "not finite"
    UNIFORM = "uniform"
    # No single run has these two.
    NOT_DETERMINISTIC = "not deterministic"
    NOT_JUDGED = "not judged"


@dataclass(frozen=True)
class Runner:
    """Everything about a run but the build."""

    program: Sequence[str]
    case: CaseFile
    cwd: Path
    repeats: int
    hip: bool
    timeout: float


@dataclass(frozen=True)
class Timing:
    median_us: float
    min_us: float


@dataclass
class BuildRun:
    folder: Path
    exit_code: int | None  # None after a time-out
    timing: Timing | None = None
    outcome: Outcome = Outcome.EXACT
    detail: str = ""
    hashes: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    unexpected: list[str] = field(default_factory=list)
    nonfinite: list[str] = field(default_factory=list)
    uniform: list[str] = field(default_factory=list)
    different: list[str] = field(default_factory=list)
    differences: dict[str, ProductDifference] = field(default_factory=dict)  # of those that can be compared
    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)  # of the others: the reference's bytes, and its own

    @property
    def frames(self) -> Path:
        return _frames_in(self.folder)

    @property
    def faulty(self) -> set[str]:
        """The products to keep."""
        return {*self.missing, *self.unexpected, *self.nonfinite, *self.uniform, *self.different} & self.hashes.keys()


def run_once(runner: Runner, model: Path, folder: Path, reference: BuildRun | None) -> BuildRun:
    child = _start(runner, model, folder)
    run = BuildRun(folder, child.code)
    if child.code == 0 and (line := _TIMING.search(child.stdout)):
        run.timing = Timing(float(line[1]), float(line[2]))
    _inspect(run, runner.case)
    if reference is not None:
        _compare(run, reference, runner.case)
    run.outcome, run.detail = _judge(run, child, runner.timeout)
    return run


def _frames_in(folder: Path) -> Path:
    return folder / "frames"


def _start(runner: Runner, model: Path, folder: Path) -> Finished:
    command: list[str | Path] = [*runner.program, model, runner.case.path, _frames_in(folder), str(runner.repeats)]
    if runner.hip:
        command.append("hip")
    env = {name: value for name, value in os.environ.items() if not name.startswith("D4R_")}  # they switch code paths
    return run_logged(command, folder, timeout=runner.timeout, cwd=runner.cwd, env=env)


def _inspect(run: BuildRun, case: CaseFile) -> None:
    found, expected = products_in(run.frames), expected_products(case)
    run.hashes = {name: sha256_of(path) for name, path in found.items()}
    run.unexpected = sorted(found.keys() - expected)
    for name in expected:
        if name not in found or not (values := read_product(found[name], case)).size:
            run.missing.append(name)
        elif not is_finite(values):
            run.nonfinite.append(name)
        elif is_image(name) and is_uniform(values):
            run.uniform.append(name)


def _compare(run: BuildRun, reference: BuildRun, case: CaseFile) -> None:
    differing = {name for name, _ in run.hashes.items() ^ reference.hashes.items()}
    in_order = [name for name in expected_products(case) if name in differing]
    run.different = [*in_order, *sorted(differing.difference(in_order))]
    for name in in_order:
        if name not in run.hashes or name not in reference.hashes:
            continue
        old, new = reference.frames / name, run.frames / name
        if are_comparable(old, new):
            run.differences[name] = ProductDifference.between(read_product(old, case), read_product(new, case))
        else:
            run.sizes[name] = old.stat().st_size, new.stat().st_size


def _judge(run: BuildRun, child: Finished, timeout: float) -> tuple[Outcome, str]:
    if run.exit_code is None:
        return Outcome.TIMED_OUT, f"killed after {timeout:g} s"
    if run.exit_code:
        return Outcome.CRASHED, ": ".join([ending(run.exit_code), *child.last_words(1)])
    faults = [
        (Outcome.WRONG_FILES, "missing or empty:", run.missing),
        (Outcome.WRONG_FILES, "unexpected:", run.unexpected),
        (Outcome.NOT_FINITE, "NaN or infinity in", run.nonfinite),
        (Outcome.UNIFORM, "no variation in", run.uniform),
        (Outcome.DIFFERENT, "differs in", run.different),
    ]
    for outcome, words, names in faults:
        if names:
            more = f" and {count_text(len(names) - 1, 'other')}" if len(names) > 1 else ""
            return outcome, f"{words} {names[0]}{more}"
    return Outcome.EXACT, ""
