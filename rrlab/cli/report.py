"""`rrlab report`."""

from __future__ import annotations

import sys
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import click

import rrlab
from rrlab.cli.compare import compare_folders
from rrlab.cli.criteria import Criteria, comparing_options
from rrlab.cli.option_groups import option_group
from rrlab.cli.output import echo, json_option, print_json
from rrlab.cli.selection import Selection, blocks_option, coordinates, selection_options, threads_option

_PATH = click.Path(path_type=Path)
_COUNT = click.IntRange(min=1)
_NOT_FOR_VALIDATING = ("fuse", "against", "out_of_range", "max_steps")


@dataclass
class _Subject:
    case: bool
    against: str | None
    whole_capture: bool


@dataclass
class _SecondCapture:
    actual_kernel: str | None
    actual_frame: int | None
    actual_log: Path | None
    actual_dump: Path | None


@dataclass
class _Running:
    blocks: list[tuple[int, ...]] | None
    threads: int | None
    out_of_range: str | None
    max_steps: int | None


@dataclass
class _Validating:
    validate: bool
    layer: str | None
    variant: str | None
    real_capture: bool
    no_ptx: bool
    architecture: str | None
    sample: int | None
    worst: int | None


@dataclass
class _File:
    out: Path
    title: str | None
    include: tuple[str, ...]
    excerpt: list[tuple[int, ...]] | None
    excerpt_step: int


_subject_options = option_group(
    "subject",
    _Subject,
    click.option("--case", is_flag=True, help="CAPTURE is a runner's case: compare the outputs in it."),
    click.option("--against", type=click.Choice(["recording", "replay"]), help="What ACTUAL is compared with."),
    click.option("--whole-capture", is_flag=True, help="Report a capture of one launch as a capture."),
)
_second_options = option_group(
    "second",
    _SecondCapture,
    click.option("--actual-kernel", metavar="NAME", help="As --kernel, for a second capture."),
    click.option("--actual-frame", metavar="N", type=_COUNT, help="As --frame, for a second capture."),
    click.option("--actual-log", type=_PATH, help="As --log, for a second capture."),
    click.option("--actual-dump", type=_PATH, help="As --dump, for a second capture."),
)
_running_options = option_group(
    "running",
    _Running,
    blocks_option,
    threads_option,
    click.option("--out-of-range", type=click.Choice(["error", "zero"]), help="As in `rrlab replay`."),
    click.option("--max-steps", metavar="N", type=_COUNT, help="Stop a kernel that runs longer."),
)
_validating_options = option_group(
    "validating",
    _Validating,
    click.option("--validate", is_flag=True, help="Validate ACTUAL as a port of a K or M layer."),
    click.option("--layer", metavar="NAME", help="With --validate: such as enc1 or k-enc2."),
    click.option("--variant", metavar="NAME", help="With --validate: the model's variant."),
    click.option("--real-capture", is_flag=True, help="With --validate: the looser limits."),
    click.option("--no-ptx", is_flag=True, help="With --validate: judge against the model."),
    click.option("--architecture", metavar="NAME", help="With --validate: what the port ran on."),
    click.option("--sample", metavar="N", type=_COUNT, help="With --validate: check a sample of N blocks."),
    click.option("--worst", metavar="N", type=_COUNT, help="With --validate: replay the sample's N worst."),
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


@click.command()
@selection_options
@click.argument("folders", metavar="[[EXPECTED] ACTUAL]", nargs=-1, type=_PATH)
@_file_options
@_subject_options
@_second_options
@_running_options
@comparing_options
@_validating_options
@json_option
def report(
    selection: Selection,
    folders: tuple[Path, ...],
    file: _File,
    subject: _Subject,
    second: _SecondCapture,
    running: _Running,
    criteria: Criteria,
    validating: _Validating,
    as_json: bool,
) -> None:
    """Write one HTML file that works offline.

    With CAPTURE alone, each launch is replayed and compared with its recording. ACTUAL and EXPECTED are as in `rrlab
    compare`: output folders, or a second capture.

    The file holds no PTX text, values from memory or full local paths, unless --include says so.
    """
    from rrlab.reports.page import is_report
    from rrlab.reports.privacy import Privacy
    from rrlab.reports.report import describe, write_report
    from rrlab.reports.saving import checked_target

    privacy = Privacy.including(file.include)
    checked_target(file.out, () if subject.case else selection.capture.launches[:1], is_report)
    excerpt = None
    if file.excerpt:
        excerpt = rrlab.debug(selection.launch, file.excerpt[0])
        excerpt.goto(file.excerpt_step)
    if not validating.validate and (unused := _given(validating)):
        raise click.UsageError(f"These options need --validate: {_flags(unused)}.")
    if subject.case:
        others = _given(selection, subject, second, running, criteria, validating)
        _refuse("A case has its own launch and is compared exactly", others.keys() - {"path", "case", "ignore"})
        if folders:
            raise click.UsageError("--case takes one folder, the case's.")
        found: object = rrlab.compare_case(selection.path, ignore=criteria.ignore)
    elif validating.validate:
        others = _given(selection, subject, second, running, criteria)
        _refuse("A validation has its own limits", others.keys() & {*_NOT_FOR_VALIDATING, *_given(second, criteria)})
        found = _validation(_chosen(selection, subject), folders, selection.numerics, running, validating)
    else:
        found = _comparison(selection, folders, subject, second, running, criteria)
    section = describe(found, file.out, privacy, excerpt)
    path = write_report(section, file.out, file.title, privacy)
    if as_json:
        content = {"outcome": section.status, "status": section.judgement, "verdict": section.verdict}
        print_json({"report": str(path), **content, "causes": section.causes})
    else:
        echo("\n".join([section.verdict, *section.causes, f"Saved {path}."]))
    sys.exit(section.judgement.exit_code)


def _comparison(
    selection: Selection,
    folders: tuple[Path, ...],
    subject: _Subject,
    second: _SecondCapture,
    running: _Running,
    criteria: Criteria,
) -> object:
    from rrlab.comparison.elements import Tolerance
    from rrlab.reports.captures import Replays

    if not folders:
        _refuse("There is no ACTUAL", _given(second, subject).keys() - {"whole_capture"})
        tolerance = Tolerance(criteria.atol, criteria.rtol, criteria.steps)
        return Replays(_chosen(selection, subject), tolerance, list(criteria.ignore), _given(running))
    _refuse("ACTUAL is compared as in `rrlab compare`", _given(subject).keys() - {"against"})
    if subject.against == "replay":
        if len(folders) > 1 or selection.has_several or _given(second):
            raise click.UsageError("--against replay takes one launch, chosen by --kernel or --frame, and one folder.")
        port = rrlab.load_result(selection.launch, folders[0])
        return criteria.compare(rrlab.replay(selection.launch, **_given(running)), port)
    _refuse("Nothing is replayed, and output folders are compared whole", _given(running).keys())
    if not _given(second):
        return compare_folders(selection, folders, criteria)
    if len(folders) > 1 or criteria.ignore:
        raise click.UsageError(f"{_flags(_given(second))} is for one second capture, to which --ignore does not apply.")
    return _runs(selection, replace(selection, path=folders[0]), second, criteria)


def _runs(first: Selection, other: Selection, second: _SecondCapture, criteria: Criteria) -> object:
    other = replace(other, log=second.actual_log, dump=second.actual_dump)
    limits = _given(criteria)
    if first.is_whole_capture and second.actual_kernel is None and second.actual_frame is None:
        return rrlab.compare(first.capture, other.capture, **limits)
    other = replace(other, kernel=second.actual_kernel or first.launch.kernel, frame=second.actual_frame or first.frame)
    return rrlab.compare(first.launch, other.launch, **limits)


def _validation(
    source: rrlab.Capture | rrlab.Launch,
    folders: tuple[Path, ...],
    numerics: str | None,
    running: _Running,
    validating: _Validating,
) -> object:
    if len(folders) != 1:
        raise click.UsageError("--validate takes one port: CAPTURE PORT.")
    keywords = {name: value for name, value in vars(validating).items() if name not in ("validate", "no_ptx")}
    keywords |= {"ptx": False if validating.no_ptx else None, "numerics": numerics, **_given(running)}
    return rrlab.validate(source, folders[0], **keywords)


def _chosen(selection: Selection, subject: _Subject) -> rrlab.Capture | rrlab.Launch:
    if subject.whole_capture and not selection.is_whole_capture:
        raise click.UsageError("Give --whole-capture, or choose a launch with --kernel or --frame, not both.")
    return selection.capture if selection.has_several or subject.whole_capture else selection.launch


def _given(*groups: Any) -> dict[str, Any]:
    """The options that are set. A tolerance of 0 is."""
    values = {field.name: getattr(group, field.name) for group in groups for field in fields(group)}
    return {name: value for name, value in values.items() if value is not False and value not in (None, (), {})}


def _refuse(reason: str, names: Collection[str]) -> None:
    if names:
        raise click.UsageError(f"{reason}, so these options do not apply: {_flags(names)}.")


def _flags(names: Collection[str]) -> str:
    parameters = click.get_current_context().command.params
    return ", ".join(parameter.opts[0] for parameter in parameters if parameter.name in names)
