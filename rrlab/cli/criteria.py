"""The options that say how results are compared."""

from __future__ import annotations

import io
import re
from dataclasses import dataclass
from pathlib import Path

import click

import rrlab
from rrlab.cli.option_groups import option_group

_SOFTWARE = "rrlab error map"
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER_BYTES = 1 << 16


@dataclass
class Criteria:
    ignore: tuple[str, ...]
    atol: float | None = None
    rtol: float | None = None
    steps: int | None = None
    map_file: Path | None = None

    def __post_init__(self) -> None:
        self.check_map()

    def check_map(self, *launches: rrlab.Launch) -> None:
        """Refuse a file that `save_map` would refuse, so that no work is done in vain."""
        if self.map_file is not None:
            from rrlab.reports.saving import checked_target

            checked_target(self.map_file, launches, is_ours=_is_error_map)

    def compare(self, expected: rrlab.Result, actual: rrlab.Result) -> rrlab.Comparison:
        return rrlab.compare(expected, actual, ignore=self.ignore, atol=self.atol, rtol=self.rtol, steps=self.steps)

    def save_map(self, comparison: rrlab.Comparison, *launches: rrlab.Launch) -> None:
        if self.map_file is None:
            return
        from rrlab.reports.saving import save_file
        from rrlab.widgets.error_map import error_map

        picture = io.BytesIO()
        error_map(comparison).savefig(picture, format="png", metadata={"Software": _SOFTWARE})
        save_file(self.map_file, picture.getvalue(), launches, is_ours=_is_error_map)


def _is_error_map(file: Path) -> bool:
    """Maps were once saved with matplotlib's Software tag and no other text, so such a PNG counts too."""
    with file.open("rb") as stream:
        header = stream.read(_HEADER_BYTES).partition(b"IDAT")[0]
    is_ours = b"tEXtSoftware\0" + _SOFTWARE.encode() in header
    is_unmarked = b"tEXtSoftware\0Matplotlib" in header and len(re.findall(b"tEXt|iTXt|zTXt", header)) == 1
    return header.startswith(_PNG_SIGNATURE) and (is_ours or is_unmarked)


_IGNORE = click.option(
    "--ignore",
    metavar="WHAT",
    multiple=True,
    help="Leave out a surface's channel (56:3), bytes (alloc0:256-512) or an allocation (alloc0). Repeatable.",
)
_TOLERANCES = (
    click.option("--atol", type=click.FloatRange(min=0), metavar="X", help="Pass values this close."),
    click.option("--rtol", type=click.FloatRange(min=0), metavar="X", help="Pass values this close, relatively."),
    click.option("--steps", type=click.IntRange(min=0), metavar="N", help="Pass values N representable steps apart."),
)
_MAP = click.option(
    "--map",
    "map_file",
    metavar="PNG",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the per-block error map.",
)
comparing_options = option_group("criteria", Criteria, _IGNORE, *_TOLERANCES)
criteria_options = option_group("criteria", Criteria, _IGNORE, *_TOLERANCES, _MAP)
exact_options = option_group("criteria", Criteria, _IGNORE, _MAP)

against_option = click.option(
    "--against",
    type=click.Choice(["recording", "replay"]),
    help="Default: the recording, or a replay if none was made.",
)


def expected_result(launch: rrlab.Launch, against: str | None) -> rrlab.Result:
    """What `--against` chooses."""
    from rrlab.runners.resources import with_assumed_starts

    has_only_ptx = not launch.expects_recording and launch.defaults.ptx is not None
    if against == "replay" or (against is None and has_only_ptx):
        return rrlab.replay(with_assumed_starts(launch))
    return launch.recorded
