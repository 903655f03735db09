"""The options that say how results are compared."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import click

import rrlab
from rrlab.cli.option_groups import option_group


@dataclass
class Criteria:
    ignore: tuple[str, ...]
    atol: float | None
    rtol: float | None
    steps: int | None
    map_file: Path | None

    def compare(self, expected: rrlab.Result, actual: rrlab.Result) -> rrlab.Comparison:
        return rrlab.compare(expected, actual, ignore=self.ignore, atol=self.atol, rtol=self.rtol, steps=self.steps)

    def save_map(self, comparison: rrlab.Comparison, *launches: rrlab.Launch) -> None:
        if self.map_file is None:
            return
        from rrlab.capture.launch import refuse_inside_its_capture
        from rrlab.widgets.error_map import error_map

        for launch in launches:
            refuse_inside_its_capture(launch, self.map_file)
        error_map(comparison).savefig(self.map_file, format="png")


criteria_options = option_group(
    "criteria",
    Criteria,
    click.option(
        "--ignore",
        metavar="WHAT",
        multiple=True,
        help="Leave out a surface's channel (56:3), bytes (alloc0:256-512) or an allocation (alloc0). Repeatable.",
    ),
    click.option("--atol", type=click.FloatRange(min=0), metavar="X", help="Pass values this close."),
    click.option("--rtol", type=click.FloatRange(min=0), metavar="X", help="Pass values this close, relatively."),
    click.option("--steps", type=click.IntRange(min=0), metavar="N", help="Pass values N representable steps apart."),
    click.option(
        "--map",
        "map_file",
        metavar="PNG",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Save the per-block error map.",
    ),
)
