"""The options that name a capture, and launches and blocks in it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import click

import rrlab
from rrlab.cli.option_groups import option_group

_PATH = click.Path(path_type=Path)


@dataclass(kw_only=True)
class Selection:
    path: Path
    kernel: str | None = None
    frame: int | None = None
    ptx: Path | None
    numerics: str | None
    fuse: bool | None
    regions: Path | None
    samplers: dict[int | str, str]
    log: Path | None
    dump: Path | None

    @cached_property
    def capture(self) -> rrlab.Capture:
        return rrlab.open_capture(
            self.path,
            ptx=self.ptx,
            numerics=self.numerics,
            fuse=self.fuse,
            regions=self.regions,
            samplers=self.samplers,
            log=self.log,
            dump=self.dump,
        )

    @property
    def is_whole_capture(self) -> bool:
        return self.kernel is None and self.frame is None

    @property
    def launch(self) -> rrlab.Launch:
        return self.capture.launch(self.kernel, 1 if self.frame is None else self.frame)

    @property
    def has_several(self) -> bool:
        return self.is_whole_capture and has_several_launches(self.capture)

    @property
    def choice(self) -> str:
        """The launch, in a line for people."""
        launch = self.launch
        return f"{launch.kernel}, frame {self.frame or 1} counting from 1: {launch.path and launch.path.name}"


def has_several_launches(capture: rrlab.Capture) -> bool:
    """Broken ones count, so that none is passed over in silence."""
    return len(capture.launches) + len(capture.broken) > 1


def coordinates(_: click.Context, __: click.Parameter, blocks: tuple[str, ...]) -> list[tuple[int, ...]] | None:
    """The callback of a repeatable option that names blocks."""
    for block in blocks:
        if not re.fullmatch(r" *[0-9]{1,10}(?: *, *[0-9]{1,10}){1,2} *", block):
            raise click.BadParameter(f"{block!r} is not X,Y or X,Y,Z.")
    return [tuple(map(int, block.split(","))) for block in blocks] or None


def _by_offset(_: click.Context, __: click.Parameter, samplers: tuple[str, ...]) -> dict[int | str, str]:
    parts = (sampler.partition("=") for sampler in samplers)
    return {int(key) if re.fullmatch("[0-9]{1,9}", key) else key: words for key, _, words in parts}


blocks_option = click.option(
    "--block", "blocks", metavar="X,Y[,Z]", multiple=True, callback=coordinates, help="Run only this. Repeatable."
)
threads_option = click.option(
    "--threads", metavar="N", type=click.IntRange(min=1), help="CPU threads. Default: every core."
)
_CAPTURE = click.argument("path", metavar="CAPTURE", type=_PATH)
_OPENING = (
    click.option("--ptx", type=_PATH, help="A .ptx file, fatbin, DLL, .so, folder or FILE#N. Default: CAPTURE/ptx."),
    click.option("--numerics", metavar="PROFILE", help="Such as sm_90. Default: the capture's, or else ideal."),
    click.option(
        "--fuse/--no-fuse", default=None, help="Contract mul and add as a driver does. Default: the capture's."
    ),
    click.option("--regions", type=_PATH, help="A regions file, which gives the tensors' types and shapes."),
    click.option(
        "--sampler",
        "samplers",
        metavar="OFFSET=WORDS",
        multiple=True,
        callback=_by_offset,
        help="A texture's sampler, as 48=linear,clamp,normalized. The offset may be `unknown`. Repeatable.",
    ),
    click.option("--log", type=_PATH, help="The bridge's log, if it is not in its usual place."),
    click.option("--dump", type=_PATH, help="The folder of dumps, if it is not in its usual place."),
)
capture_options = option_group("selection", Selection, _CAPTURE, *_OPENING)
selection_options = option_group(
    "selection",
    Selection,
    _CAPTURE,
    click.option("--kernel", metavar="NAME", help="Choose a launch by its kernel's name, or a unique part of it."),
    click.option("--frame", metavar="N", type=click.IntRange(min=1), help="Choose that kernel's Nth launch, from 1."),
    *_OPENING,
)
launch_arguments = option_group(
    "selection", Selection, _CAPTURE, click.argument("kernel"), click.argument("frame", type=int), *_OPENING
)
