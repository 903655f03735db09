"""The options of `rrlab validate`, which take in those of d4r's scripts."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

import rrlab
from rrlab.cli.option_groups import option_group
from rrlab.cli.selection import coordinates, has_several_launches, threads_option

_PATH = click.Path(path_type=Path)
_COUNT = click.IntRange(min=1)
_CANDIDATES = 12


@dataclass
class Subject:
    """Which launch is validated, and against what."""

    folders: tuple[Path, ...]
    capture_dir: Path | None
    native_dir: Path | None
    layer: str | None
    kernel: str | None
    frame: int | None
    ptx: Path | None
    dlss_dll: Path | None
    no_ptx: bool

    def __post_init__(self) -> None:
        if len(self._paths) != 2:
            raise click.UsageError(
                "Give the capture and the port's folder: CAPTURE PORT, or --capture-dir, --native-dir."
            )
        if sum(map(bool, (self.ptx, self.dlss_dll, self.no_ptx))) > 1:
            raise click.UsageError("Give only one of --ptx, --dlss-dll and --no-ptx.")

    @property
    def port(self) -> Path:
        return self._paths[1]

    def open(self) -> rrlab.Capture:
        return rrlab.open_capture(self._paths[0], ptx=self.ptx or self.dlss_dll)

    def launch_in(self, capture: rrlab.Capture) -> rrlab.Launch | None:
        """None stands for all of them."""
        from rrlab.dlss.validate import launches_of_layer

        kernel = self.kernel
        if kernel is None and self.layer is not None:
            kernel, *others = dict.fromkeys(launch.kernel for launch in launches_of_layer(capture, self.layer))
            if others:
                raise rrlab.Error(
                    f"The capture has {self.layer} of both networks: say k-{self.layer} or m-{self.layer}."
                )
        is_whole = kernel is None and self.frame is None and has_several_launches(capture)
        return None if is_whole else capture.launch(kernel, self.frame or 1)

    @property
    def _paths(self) -> list[Path]:
        return [path for path in (self.capture_dir, *self.folders, self.native_dir) if path]


@dataclass
class Coverage:
    named: list[tuple[int, ...]] | None
    count: int | None
    candidates: int | None

    def keywords(self, has_ptx: bool) -> dict[str, Any]:
        """In d4r's scripts --blocks is how many to replay, or without PTX the size of the sample."""
        if self.named or not (self.count or self.candidates):
            return {"blocks": self.named}
        if has_ptx:
            return {"sample": self.candidates or _CANDIDATES, "worst": self.count}
        return {"sample": max(self.count or 0, self.candidates or 0)}


@dataclass
class Settings:
    variant: str | None
    numerics: str | None
    real_capture: bool
    threads: int | None
    architecture: str | None


@dataclass
class Products:
    output_dir: Path | None
    map_file: Path | None
    statistics: bool


subject_options = option_group(
    "subject",
    Subject,
    click.argument("folders", metavar="CAPTURE PORT", nargs=-1, type=_PATH),
    click.option("--capture-dir", type=_PATH, help="In place of CAPTURE."),
    click.option("--native-dir", type=_PATH, help="In place of PORT."),
    click.option(
        "--layer", metavar="NAME", help="Such as enc1 or k-enc2. It chooses the launch, and checks its kernel."
    ),
    click.option("--kernel", metavar="NAME", help="Choose a launch by its kernel's name, or a unique part of it."),
    click.option("--frame", metavar="N", type=_COUNT, help="Choose that kernel's Nth launch, from 1."),
    click.option("--ptx", type=_PATH, help="Judge the port and the model against this PTX. Default: CAPTURE/ptx."),
    click.option("--dlss-dll", type=_PATH, help="The same as --ptx with --real-capture."),
    click.option("--no-ptx", is_flag=True, help="Judge against the model, though the capture has PTX."),
)
settings_options = option_group(
    "settings",
    Settings,
    click.option(
        "--variant", metavar="NAME", help="K: fragment (default), legacy, vendor. M: clamp (default), noclamp."
    ),
    click.option("--numerics", metavar="PROFILE", help="Such as sm_90. Default: ideal."),
    click.option("--real-capture", is_flag=True, help="Use the looser limits, for a game's data."),
    threads_option,
    click.option("--architecture", metavar="NAME", help="What the port ran on, such as gfx1201. It is only printed."),
)
coverage_options = option_group(
    "coverage",
    Coverage,
    click.option("--block", "named", metavar="X,Y", multiple=True, callback=coordinates, help="Only this. Repeatable."),
    click.option("--candidate-blocks", "candidates", metavar="N", type=_COUNT, help="Check only a sample of N blocks."),
    click.option(
        "--blocks",
        "count",
        metavar="N",
        type=_COUNT,
        help="Replay only the N worst of a sample; without PTX, sample N.",
    ),
)
product_options = option_group(
    "products",
    Products,
    click.option("--output-dir", type=_PATH, help="Save the kernel's PTX in this folder."),
    click.option("--map", "map_file", metavar="PNG", type=_PATH, help="Save the per-block error map."),
    click.option("--statistics", is_flag=True, help="Add ungated figures of the port against the model."),
)
