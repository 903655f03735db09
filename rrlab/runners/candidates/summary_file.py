"""summary.json: the keys that d4r's scripts read, and rrlab's own. docs/dlss/candidates.md lists them."""

import json
from typing import Any

from rrlab.capture.files import staged
from rrlab.comparison.summaries import json_ready
from rrlab.comparison.verdict import Status
from rrlab.runners.candidates.differences import Extent
from rrlab.runners.candidates.products import is_image
from rrlab.runners.candidates.runs import Outcome
from rrlab.runners.candidates.trial import Build, Trial

FORMAT_VERSION = 1


def save_summary(trial: Trial) -> None:
    text = json.dumps(summary_of(trial), indent=2, allow_nan=False)
    with staged(trial.folder) as staging:
        (staging / "summary.json").write_text(text + "\n", "utf-8")


def summary_of(trial: Trial) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "status": trial.status.value,
        "synthetic": None,  # rrlab cannot know where a case came from, nor what a runner touches
        "gameAccessed": None,
        "exactGate": "all five frame products",
        "timingScope": "as the runner's own timing line reports it",
        "runnerSha256": trial.inputs.runner,
        "caseSha256": trial.inputs.case,
        "modelSha256": dict(trial.inputs.model),
        "caseFilesSha256": dict(trial.inputs.case_files),
        "repeats": trial.runner.repeats,
        "rounds": trial.rounds,
        "hip": trial.runner.hip,
        "notes": list(trial.doubts),
        "runs": [_entry(trial, build) for build in trial.builds if build.runs],
    } | ({"passed": trial.status is Status.PASSED} if trial.is_finished else {})


def _entry(trial: Trial, build: Build) -> dict[str, Any]:
    last, outcome = build.runs[-1], trial.outcome(build)
    entry: dict[str, Any] = {
        "label": build.label,
        "objects": dict(build.objects),
        "exitCode": last.exit_code,
        "hashes": dict(last.hashes),
        "finiteNonuniformOutput": not any(map(is_image, [*last.missing, *last.nonfinite, *last.uniform])),
        "differentProducts": sorted(last.different),
        "exact": outcome == Outcome.EXACT,
        "outcome": outcome.value,
        "detail": trial.detail(build),
        "folder": last.folder.relative_to(trial.folder).as_posix(),
        "runCount": len(build.runs),
        "nonfiniteProducts": list(last.nonfinite),
        "differences": {name: _extent(extent) for name, extent in last.extents.items()},
        "roundMediansUs": build.times,
    }
    if build.times:
        least = min(run.timing.min_us for run in build.runs if run.timing)
        entry |= {"measuredMedianUs": build.median, "measuredMinUs": least}
    return entry


def _extent(extent: Extent) -> object:
    counts = {"elements": extent.elements, "differing": extent.differing}
    return json_ready(counts | {"maxAbs": extent.max_abs, "maxSteps": extent.max_steps, "worst": extent.worst})
