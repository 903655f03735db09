"""The timings of candidate builds, with their spread."""

from matplotlib.figure import Figure

from rrlab.errors import Error
from rrlab.runners.candidates.builds import Builds
from rrlab.runners.candidates.runs import Outcome
from rrlab.widgets.error_map import INK, NotebookFigure


def timing_plot(builds: Builds) -> Figure:
    """Draw each build's time for a frame: a bar to the median, a mark for each round, and a band for the baseline's.

    The bar of a build that is not exact is hatched. The matplotlib Figure shows in a notebook, and has `savefig`.
    """
    if not isinstance(builds, Builds):
        raise Error(f"timing_plot takes what run_candidates returned, not {type(builds).__name__}.")
    trial = builds.trial
    if not any(build.times for build in trial.builds):
        raise Error("No run printed a timing line, so there is nothing to draw. A runner needs repeats above 1.")
    figure = NotebookFigure((7.5, 1.2 + 0.4 * len(trial.builds)), dpi=110, layout="constrained")
    axes = figure.subplots()
    if base := trial.baseline.times:
        axes.axvspan(min(base), max(base), color="#80808044", zorder=0)
    for y, build in enumerate(trial.builds):
        if times := build.times:
            colour, hatch = ("#9ecae1", None) if trial.outcome(build) == Outcome.EXACT else ("#f4b183", "////")
            axes.barh(y, build.median, 0.6, color=colour, hatch=hatch, edgecolor="white")
            axes.plot(sorted(times), [y] * len(times), color=INK, marker="|", markersize=9, linewidth=1)
    labels = [f"{label} ({outcome})" for label, outcome in builds.outcomes.items()]
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlim=(0, None), ylim=(len(labels) - 0.5, -0.5), xlabel="µs a frame: the median, and a mark for each round")
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(builds.verdict, fontsize="medium")
    figure.suit_any_page()
    return figure
