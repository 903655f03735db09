"""`rrlab candidates`."""

import sys
from pathlib import Path
from typing import Any

import click

import rrlab
from rrlab.cli.output import echo, json_option, print_json


@click.command()
@click.option("--runner", required=True, metavar="FILE", help="The program that renders the frames.")
@click.option("--model", required=True, metavar="DIR", help="The baseline: a folder with model.json.")
@click.option("--case", required=True, metavar="FILE", help="The runner's case file.")
@click.option("--output", required=True, metavar="DIR", help="A new folder for summary.json, logs and products.")
@click.option("--candidate", "named", multiple=True, metavar="LABEL=DIR", help="Objects for the model; repeatable.")
@click.option("--repeats", default=25, show_default=True, help="Passed to the runner, for its timing.")
@click.option("--rounds", default=3, show_default=True, help="How often each build runs.")
@click.option("--timeout", default=240.0, show_default=True, metavar="SECONDS", help="The limit for each run.")
@click.option("--hip/--no-hip", default=None, help="Give the runner the word hip. Default: if there is hip/*.hsaco.")
@click.option("--cwd", default=".", metavar="DIR", help="Where the runner runs, and the case's relative paths start.")
@click.option("--report", is_flag=True, help="Also write report.html into the output folder.")
@json_option
def candidates(named: tuple[str, ...], report: bool, as_json: bool, **options: Any) -> None:
    """Time builds of a model, and demand the model's bytes of each."""
    pairs = [each.partition("=")[::2] for each in named]
    builds = rrlab.run_candidates(candidates=pairs, progress=not as_json, **options)
    if report:
        rrlab.report(builds, Path(options["output"], "report.html"))
    if as_json:
        print_json({"status": builds.status, "verdict": builds.verdict, "summary": builds.summary()})
    else:
        echo("\n".join([repr(builds), *map(_line, builds.summary()["runs"])]))
    sys.exit(builds.status.exit_code)


def _line(run: dict[str, Any]) -> str:
    """As d4r's benchmark_k_hip.py prints it."""
    differing, median = len(run["differentProducts"]), run.get("measuredMedianUs")
    return f"{run['label']}: exact={run['exact']} differing={differing} median_us={median}"
