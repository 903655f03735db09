"""`rrlab validate`. Its options take in those of d4r's scripts."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import rrlab
from rrlab.cli.advice import OF_THE_PORT, blame_advice, option_words, shown, typed_options
from rrlab.cli.options import (
    CHOOSING,
    COUNT,
    PATH,
    Criteria,
    PortOptions,
    coordinates,
    has_several_launches,
    option_group,
    port_options,
    threads_option,
)
from rrlab.cli.output import ExitCode, echo, json_option, print_json
from rrlab.comparison.verdict import Status

if TYPE_CHECKING:
    from rrlab.dlss.validate import CaptureValidation


_CANDIDATES = 12


@dataclass
class _LaunchOptions:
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
        if sum(map(bool, (self.ptx, self.dlss_dll, self.no_ptx))) > 1:
            raise click.UsageError("Give only one of --ptx, --dlss-dll and --no-ptx.")

    def open(self) -> rrlab.Capture:
        return rrlab.open_capture(self.paths[0], ptx=self.ptx or self.dlss_dll)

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
    def paths(self) -> list[Path]:
        return [path for path in (self.capture_dir, *self.folders, self.native_dir) if path]


@dataclass
class _BlockOptions:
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
class _ModelOptions:
    variant: str | None
    numerics: str | None
    real_capture: bool
    threads: int | None
    architecture: str | None


@dataclass
class _OutputOptions:
    output_dir: Path | None
    map_file: Path | None
    statistics: bool


_launch_options = option_group(
    "subject",
    _LaunchOptions,
    click.argument("folders", metavar="CAPTURE PORT", nargs=-1, type=PATH),
    click.option("--capture-dir", type=PATH, help="In place of CAPTURE."),
    click.option("--native-dir", type=PATH, help="In place of PORT."),
    click.option(
        "--layer", metavar="NAME", help="Such as enc1 or k-enc2. It chooses the launch, and checks its kernel."
    ),
    *CHOOSING,
    click.option("--ptx", type=PATH, help="Judge the port and the model against this PTX. Default: CAPTURE/ptx."),
    click.option("--dlss-dll", type=PATH, help="The same as --ptx with --real-capture."),
    click.option("--no-ptx", is_flag=True, help="Judge against the model, though the capture has PTX."),
)
_model_options = option_group(
    "settings",
    _ModelOptions,
    click.option(
        "--variant", metavar="NAME", help="K: fragment (default), legacy, vendor. M: clamp (default), noclamp."
    ),
    click.option("--numerics", metavar="PROFILE", help="Such as sm_90. Default: ideal."),
    click.option("--real-capture", is_flag=True, help="Use the looser limits, for a game's data."),
    threads_option,
    click.option("--architecture", metavar="NAME", help="What the port ran on, such as gfx1201. It is only printed."),
)
_block_options = option_group(
    "coverage",
    _BlockOptions,
    click.option("--block", "named", metavar="X,Y", multiple=True, callback=coordinates, help="Only this. Repeatable."),
    click.option("--candidate-blocks", "candidates", metavar="N", type=COUNT, help="Check only a sample of N blocks."),
    click.option(
        "--blocks",
        "count",
        metavar="N",
        type=COUNT,
        help="Replay only the N worst of a sample; without PTX, sample N.",
    ),
)
_output_options = option_group(
    "products",
    _OutputOptions,
    click.option("--output-dir", type=PATH, help="Save the kernel's PTX in this folder."),
    click.option("--map", "map_file", metavar="PNG", type=PATH, help="Save the per-block error map."),
    click.option("--statistics", is_flag=True, help="Add ungated figures of the port against the model."),
)


def _code_object_argument(command: Callable[..., None]) -> Callable[..., None]:
    """Let a code object as PORT stand for --port, so that the other options of a port apply to it."""

    @wraps(command)
    def merge(subject: _LaunchOptions, port_file: Path | None, **values: object) -> None:
        from rrlab.languages.rdna.files import holds_code_object

        if port_file is None and len(subject.paths) == 2 and holds_code_object(subject.paths[1]):
            capture, port_file = subject.paths
            subject = replace(subject, folders=(capture,), capture_dir=None, native_dir=None)
        command(subject=subject, port_file=port_file, **values)

    return merge


@click.command()
@_launch_options
@_code_object_argument
@port_options
@_model_options
@_block_options
@_output_options
@json_option
def validate(
    subject: _LaunchOptions,
    port: PortOptions,
    settings: _ModelOptions,
    coverage: _BlockOptions,
    products: _OutputOptions,
    as_json: bool,
) -> None:
    """Check a port of a K or M layer in every block.

    PORT is a folder of alloc-ID.bin files, or a code object, which is replayed. For a capture of several launches it
    holds one such folder for each, named like the launch folder, or KERNEL.hsaco for each layer; all are checked
    unless --layer, --kernel or --frame chooses one. With --port, that code is replayed in the place of PORT.
    """
    if len(subject.paths) != (1 if port else 2) or (port and subject.native_dir):
        raise click.UsageError(
            "Give the capture and the port's folder: CAPTURE PORT, or --capture-dir, --native-dir. "
            "For a port's code, give CAPTURE --port FILE."
        )
    launch, has_ptx = None, bool(subject.ptx or subject.dlss_dll)
    settings.real_capture |= subject.dlss_dll is not None
    try:
        criteria = Criteria((), map_file=products.map_file)  # refuses a bad --map before the long work
        capture = subject.open()
        launch, has_ptx = subject.launch_in(capture), capture.defaults.ptx is not None and not subject.no_ptx
        keywords = {**vars(settings), **coverage.keywords(has_ptx), "ptx": None if has_ptx else False}
        if products.output_dir and not has_ptx:
            raise rrlab.Error("--output-dir saves the PTX, and there is none. Give --ptx or --dlss-dll.")
        if launch is not None:
            validation = rrlab.validate(
                launch, port.open(launch) if port else subject.paths[1], layer=subject.layer, **keywords
            )
            advice = _blame_advice(validation, launch, subject, port, settings.numerics)
            sys.exit(_report_launch(validation, launch, products, criteria, advice, as_json).exit_code)
        if port:
            raise rrlab.Error(f"{capture.path} has several launches. Choose one with --layer, --kernel or --frame.")
        if any(vars(products).values()):
            raise rrlab.Error("--output-dir, --map and --statistics are for one launch. Choose it with --layer.")
        sys.exit(_report_capture(rrlab.validate(capture, subject.paths[1], **keywords), as_json).exit_code)
    except rrlab.Error as error:
        from rrlab.dlss.scripts import fail_line

        if as_json or (network := _network(subject.layer, launch)) is None:
            raise
        _echo(fail_line(network, has_ptx, str(error)))
        sys.exit(ExitCode.UNUSABLE)


def _blame_advice(
    validation: rrlab.Validation, launch: rrlab.Launch, subject: _LaunchOptions, port: PortOptions, numerics: str | None
) -> list[str]:
    from rrlab.dlss.validation import blame_tolerance

    if "port" not in validation.at_fault:
        return []
    values = {
        "kernel": launch.kernel,
        "frame": subject.frame,
        "ptx": subject.ptx or subject.dlss_dll,
        "numerics": numerics or "ideal",
        "no_fuse": True,  # a validation never fuses
        "observed": None if port else subject.paths[1],
        **blame_tolerance(validation),
    }
    of_the_port = typed_options(*(name for name in OF_THE_PORT if name not in ("port_file", "port_fuse")))
    return blame_advice(
        launch,
        subject.paths[0],
        [*option_words({"port": port.port_file}), *of_the_port, *option_words(values)],
        has_port=bool(port),
    )


def _report_launch(
    validation: rrlab.Validation,
    launch: rrlab.Launch,
    products: _OutputOptions,
    criteria: Criteria,
    advice: list[str],
    as_json: bool,
) -> Status:
    from rrlab.dlss.scripts import save_ptx

    # Whatever can fail comes first, so that no error follows a PASS.
    lines = validation.lines()
    statistics = validation.statistics() if products.statistics else None
    if products.output_dir:
        save_ptx(launch, products.output_dir)
    criteria.save_map(validation.comparison, launch)
    if as_json:
        from rrlab.comparison.comparison import json_ready

        content = {"validation": validation.summary(), "statistics": json_ready(statistics), "lines": lines}
        print_json({"folder": str(launch.path), "kernel": launch.kernel, "status": validation.status.value, **content})
    else:
        echo(shown(validation))
        if statistics:
            echo(" ".join(["STATISTICS", *(f"{name}={value:.9g}" for name, value in statistics.items())]))
        _echo(*advice, *lines)
    return validation.status


def _report_capture(table: CaptureValidation, as_json: bool) -> Status:
    if as_json:
        print_json(table.summary())
    else:
        _echo(*(line for row in table.rows for line in row.lines))
        echo(repr(table))
    return table.status


def _echo(*lines: str) -> None:
    for line in lines:
        echo(line, err=line.startswith("FAIL "))


def _network(name: str | None, launch: rrlab.Launch | None) -> str | None:
    """Whose FAIL line unusable input gets. A bare name that nothing settles is M's, as it is in d4r's script."""
    from rrlab.dlss.layers import LAYERS

    named = [layer for layer in LAYERS.values() if name in (layer.name, layer.short, layer.kernel)]
    own = [layer for layer in named or LAYERS.values() if launch and layer.kernel == launch.kernel]
    return max((layer.network for layer in own or named), default=None)
