"""The section for candidate builds of a model."""

from dataclasses import replace
from pathlib import Path

from rrlab.display import Table
from rrlab.errors import Error
from rrlab.reports.baking import picture_of
from rrlab.reports.comparisons import comparison_section
from rrlab.reports.privacy import Privacy
from rrlab.reports.section import (
    Command,
    Placeholder,
    Section,
    Word,
    command_from,
    mark_of,
    section_of,
    unjudged,
)
from rrlab.runners.candidates.builds import Builds, BuildTrial
from rrlab.widgets.timing_plot import timing_plot


@section_of.register
def builds_section(builds: Builds, privacy: Privacy) -> Section:
    summary, trial = builds.describe(), builds.trial
    rounds = [(each.label, "; ".join(f"{time:,.1f}" for time in each.times)) for each in trial.builds if each.times]
    return Section(
        "Candidate builds",
        mark_of(builds),
        builds.verdict,
        summary.facts,
        [*summary.tables, Table("Rounds", ("label", "median us of each"), rounds)],
        summary.notes,
        pictures=[picture_of("Timings", timing_plot(builds))] if rounds else [],
        hashes=_hashes(trial),
        command=command_from(lambda: _command(trial)),
        parts=[_first_difference(builds, each.label, privacy) for each in trial.builds if each.runs[-1].extents],
    )


def _first_difference(builds: Builds, label: str, privacy: Privacy) -> Section:
    heading = f"{label}, in the first frame that differs"
    try:
        return replace(comparison_section(builds.compare(label), privacy, with_command=False), heading=heading)
    except Error as error:  # the tables still hold when the products are gone
        return Section(heading, "error", unjudged(error))


def _command(trial: BuildTrial) -> Command:
    runner = trial.runner
    paths = {
        "--runner": Placeholder("RUNNER", "the program that renders the frames", Path(runner.program[-1])),
        "--model": Placeholder("MODEL", "the baseline's folder"),
        "--case": Placeholder("CASE", "the runner's case file", runner.case.path),
        "--cwd": Placeholder("CWD", "the folder that the runner runs in", runner.cwd),
        "--output": Placeholder("OUTPUT", "a new folder, which gets the report"),
    }
    words: list[Word] = ["rrlab", "candidates"]
    for option, placeholder in paths.items():
        words += [option, placeholder]
    for number, build in enumerate(trial.builds[1:], 1):
        meaning = f"the folder with the objects of {build.label}"
        words += ["--candidate", Placeholder(f"CANDIDATE_{number}", meaning, prefix=f"{build.label}=")]
    words += [f"--repeats={runner.repeats}", f"--rounds={trial.rounds}", f"--timeout={runner.timeout}"]
    return [*words, "--hip" if runner.hip else "--no-hip", "--report"]


def _hashes(trial: BuildTrial) -> list[tuple[str, int | None, str]]:
    inputs = trial.inputs
    groups = [("case", inputs.case_files), ("model", inputs.model), *((b.label, b.objects) for b in trial.builds)]
    files = [(f"{group}: {name}", digest) for group, hashes in groups for name, digest in hashes.items()]
    return [(name, None, digest) for name, digest in [("runner", inputs.runner), ("case", inputs.case), *files]]
