"""`rrlab report`."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import click

import rrlab
from rrlab.cli.compare import compare_folders
from rrlab.cli.criteria import Criteria, comparing_options
from rrlab.cli.option_groups import option_group
from rrlab.cli.output import Status, echo, json_option, print_json
from rrlab.cli.selection import Selection, blocks_option, coordinates, selection_options

_STATUSES = {"passed": Status.PASSED, "skipped": Status.PASSED, "failed": Status.DIFFERENT, "error": Status.UNUSABLE}


@dataclass
class _Validating:
    validate: bool
    layer: str | None
    variant: str | None
    real_capture: bool
    no_ptx: bool
    architecture: str | None


@dataclass
class _File:
    out: Path
    title: str | None
    include: tuple[str, ...]
    excerpt: list[tuple[int, ...]] | None
    excerpt_step: int


_validating_options = option_group(
    "validating",
    _Validating,
    click.option("--validate", is_flag=True, help="Validate ACTUAL as a port of a K or M layer."),
    click.option("--layer", metavar="NAME", help="With --validate: such as enc1 or k-enc2."),
    click.option("--variant", metavar="NAME", help="With --validate: the model's variant."),
    click.option("--real-capture", is_flag=True, help="With --validate: the looser limits."),
    click.option("--no-ptx", is_flag=True, help="With --validate: judge against the model."),
    click.option("--architecture", metavar="NAME", help="With --validate: what the port ran on."),
)
_file_options = option_group(
    "file",
    _File,
    click.option("--out", type=click.Path(path_type=Path), default="report.html", show_default=True, help="The file."),
    click.option("--title", help="The page's heading."),
    click.option(
        "--include",
        type=click.Choice(["ptx", "values", "paths"]),
        multiple=True,
        help="Let the file hold what it otherwise leaves out. Repeatable.",
    ),
    click.option(
        "--excerpt",
        metavar="X,Y[,Z]",
        callback=lambda ctx, option, block: coordinates(ctx, option, (block,) if block else ()),
        help="Add steps of this block. Needs --include ptx --include values.",
    ),
    click.option("--excerpt-step", metavar="N", type=click.IntRange(min=0), default=0, help="The step to start at."),
)


class _Remembering(click.Command):
    """Keeps its words as they were typed, which are the surest way to reproduce the report."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["words"] = [Path(word) if os.path.isabs(word) else word for word in args]
        return super().parse_args(ctx, args)


@click.command(cls=_Remembering)
@selection_options
@click.argument("folders", metavar="[[EXPECTED] ACTUAL]", nargs=-1, type=click.Path(path_type=Path))
@_file_options
@blocks_option
@comparing_options
@_validating_options
@json_option
def report(
    selection: Selection,
    folders: tuple[Path, ...],
    file: _File,
    blocks: list[tuple[int, ...]] | None,
    criteria: Criteria,
    validating: _Validating,
    as_json: bool,
) -> None:
    """Write one HTML file that works offline.

    With CAPTURE alone, each launch is replayed and compared with its recording. ACTUAL and EXPECTED are as in `rrlab
    compare`: output folders, or a second capture.

    The file holds no PTX text, values from memory or full local paths, unless --include says so.
    """
    from rrlab.reports.comparisons import with_launch
    from rrlab.reports.privacy import Privacy
    from rrlab.reports.report import describe, write_report
    from rrlab.reports.saving import checked_target

    privacy = Privacy.including(file.include)
    checked_target(file.out, selection.capture.launches[:1])
    excerpt = None
    if file.excerpt:
        from rrlab.debugger.debugger import Debugger

        excerpt = Debugger(selection.launch, file.excerpt[0])
        excerpt.goto(file.excerpt_step)
    if validating.validate:
        subject = _validation(selection, folders, blocks, criteria, validating)
    elif any(vars(validating).values()):
        raise click.UsageError("--layer, --variant, --real-capture, --no-ptx and --architecture need --validate.")
    else:
        subject = _comparison(selection, folders, blocks, criteria)
    section = replace(describe(subject, file.out, privacy, excerpt), command=click.get_current_context().meta["words"])
    if isinstance(subject, rrlab.Comparison) and not section.launches:
        section = with_launch(section, selection.launch)
    path = write_report(section, file.out, file.title, privacy)
    if as_json:
        print_json({"report": str(path), "outcome": section.status, "verdict": section.verdict})
    else:
        echo(f"{section.verdict}\nSaved {path}.")
    sys.exit(_STATUSES[section.status])


def _comparison(
    selection: Selection, folders: tuple[Path, ...], blocks: list[tuple[int, ...]] | None, criteria: Criteria
) -> object:
    from rrlab.comparison.tolerance import Tolerance
    from rrlab.reports.captures import Replays

    if not folders:
        tolerance = Tolerance(criteria.atol, criteria.rtol, criteria.steps)
        return Replays(_chosen(selection), tolerance, list(criteria.ignore), blocks)
    if blocks:
        raise click.UsageError("--block is for a replay or a validation. Output folders are compared whole.")
    return compare_folders(selection, folders, criteria)


def _validation(
    selection: Selection,
    folders: tuple[Path, ...],
    blocks: list[tuple[int, ...]] | None,
    criteria: Criteria,
    validating: _Validating,
) -> object:
    if len(folders) != 1:
        raise click.UsageError("--validate takes one port: CAPTURE PORT.")
    if criteria != Criteria(()) or selection.fuse:
        raise click.UsageError(
            "A validation has its own limits: --atol, --rtol, --steps, --ignore and --fuse do not apply."
        )
    keywords = {name: value for name, value in vars(validating).items() if name not in ("validate", "no_ptx")}
    keywords |= {"ptx": False if validating.no_ptx else None, "numerics": selection.numerics, "blocks": blocks}
    return rrlab.validate(_chosen(selection), folders[0], **keywords)


def _chosen(selection: Selection) -> rrlab.Capture | rrlab.Launch:
    return selection.capture if selection.has_several else selection.launch
