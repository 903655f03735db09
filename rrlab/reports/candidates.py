"""The section for candidate builds of a model."""

from dataclasses import replace

from rrlab.display import Table
from rrlab.errors import Error
from rrlab.ports.candidates.builds import Builds
from rrlab.ports.candidates.trial import Trial
from rrlab.reports.baking import picture_of
from rrlab.reports.comparisons import comparison_section
from rrlab.reports.privacy import Privacy
from rrlab.reports.section import Section, section_of
from rrlab.widgets.timing_plot import timing_plot


@section_of.register
def builds_section(builds: Builds, privacy: Privacy) -> Section:
    summary, trial = builds._summary(), builds._trial
    runner = trial.runner
    rounds = [(each.label, "; ".join(f"{time:,.1f}" for time in each.times)) for each in trial.builds if each.times]
    return Section(
        "Candidate builds",
        "passed" if builds.passed else "error" if trial.baseline.has_failed else "failed",
        builds.verdict,
        summary.facts,
        [*summary.tables, Table("Rounds", ("label", "median us of each"), rounds)],
        summary.notes,
        pictures=[picture_of("Timings", timing_plot(builds))] if rounds else [],
        hashes=_hashes(trial),
        command="rrlab.report(rrlab.run_candidates(RUNNER, MODEL, CASE, OUTPUT, CANDIDATES, "
        f"repeats={runner.repeats}, rounds={trial.rounds}, timeout={runner.timeout:g}, hip={runner.hip}))",
        parts=[_first_difference(builds, each.label, privacy) for each in trial.builds if each.runs[-1].extents],
    )


def _first_difference(builds: Builds, label: str, privacy: Privacy) -> Section:
    heading = f"{label}, in the first frame that differs"
    try:
        return replace(comparison_section(builds.compare(label), privacy), heading=heading, command=())
    except Error as error:  # the tables still hold when the products are gone
        return Section(heading, "error", str(error))


def _hashes(trial: Trial) -> list[tuple[str, int | None, str]]:
    inputs = trial.inputs
    groups = [("case", inputs.case_files), ("model", inputs.model), *((b.label, b.objects) for b in trial.builds)]
    files = [(f"{group}: {name}", digest) for group, hashes in groups for name, digest in hashes.items()]
    return [(name, None, digest) for name, digest in [("runner", inputs.runner), ("case", inputs.case), *files]]
