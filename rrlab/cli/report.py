"""`rrlab report`."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click

import rrlab
from rrlab.cli.compare import compare_folders, compare_port
from rrlab.cli.options import (
    COUNT,
    PATH,
    Criteria,
    PortOptions,
    ReplayFlags,
    Selection,
    comparing_options,
    given_options,
    include_option,
    one_block,
    option_group,
    port_options,
    run_options,
    selection_options,
)
from rrlab.cli.output import echo, json_option, print_json

_NOT_FOR_VALIDATING = ("fuse", "against", "out_of_range", "max_steps")


@dataclass
class _SubjectOptions:
    case: bool
    against: str | None
    whole_capture: bool


@dataclass
class _SecondCaptureOptions:
    actual_kernel: str | None
    actual_frame: int | None
    actual_log: Path | None
    actual_dump: Path | None


@dataclass
class _ValidatingOptions:
    validate: bool
    layer: str | None
    variant: str | None
    real_capture: bool
    no_ptx: bool
    architecture: str | None
    sample: int | None
    worst: int | None


@dataclass
class _FileOptions:
    out: Path
    title: str | None
    include: tuple[str, ...]
    excerpt: tuple[int, ...] | None
    excerpt_step: int


_subject_options = option_group(
    "subject",
    _SubjectOptions,
    click.option("--case", is_flag=True, help="CAPTURE is a runner's case: compare the outputs in it."),
    click.option("--against", type=click.Choice(["recording", "replay"]), help="What ACTUAL is compared with."),
    click.option("--whole-capture", is_flag=True, help="Report a capture of one launch as a capture."),
)
_second_options = option_group(
    "second",
    _SecondCaptureOptions,
    click.option("--actual-kernel", metavar="NAME", help="As --kernel, for a second capture."),
    click.option("--actual-frame", metavar="N", type=COUNT, help="As --frame, for a second capture."),
    click.option("--actual-log", type=PATH, help="As --log, for a second capture."),
    click.option("--actual-dump", type=PATH, help="As --dump, for a second capture."),
)
_validating_options = option_group(
    "validating",
    _ValidatingOptions,
    click.option("--validate", is_flag=True, help="Validate ACTUAL as a port of a K or M layer."),
    click.option("--layer", metavar="NAME", help="With --validate: such as enc1 or k-enc2."),
    click.option("--variant", metavar="NAME", help="With --validate: the model's variant."),
    click.option("--real-capture", is_flag=True, help="With --validate: the looser limits."),
    click.option("--no-ptx", is_flag=True, help="With --validate: judge against the model."),
    click.option("--architecture", metavar="NAME", help="With --validate: what the port ran on."),
    click.option("--sample", metavar="N", type=COUNT, help="With --validate: check a sample of N blocks."),
    click.option("--worst", metavar="N", type=COUNT, help="With --validate: replay the sample's N worst."),
)
_file_options = option_group(
    "file",
    _FileOptions,
    click.option("--out", type=PATH, default="report.html", show_default=True, help="The file."),
    click.option("--title", help="The page's heading."),
    include_option,
    click.option(
        "--excerpt",
        metavar="X,Y[,Z]",
        callback=one_block,
        help="Add steps of this block. Needs --include ptx --include values.",
    ),
    click.option("--excerpt-step", metavar="N", type=click.IntRange(min=0), default=0, help="The step to start at."),
)


@click.command()
@selection_options
@click.argument("folders", metavar="[[EXPECTED] ACTUAL]", nargs=-1, type=PATH)
@port_options
@_file_options
@_subject_options
@_second_options
@run_options(out_of_range=None)
@comparing_options
@_validating_options
@json_option
def report(
    selection: Selection,
    folders: tuple[Path, ...],
    port: PortOptions,
    file: _FileOptions,
    subject: _SubjectOptions,
    second: _SecondCaptureOptions,
    running: ReplayFlags,
    criteria: Criteria,
    validating: _ValidatingOptions,
    as_json: bool,
) -> None:
    """Write one HTML file that works offline.

    With CAPTURE alone, each launch is replayed and compared with its recording. ACTUAL and EXPECTED are as in `rrlab
    compare`: output folders, or a second capture. With --port, that code is replayed in the place of ACTUAL.

    The file holds no PTX text, values from memory or full local paths, unless --include says so.
    """
    from rrlab.reports.privacy import Privacy
    from rrlab.reports.report import describe, is_report, write_report
    from rrlab.reports.saving import checked_target

    privacy = Privacy.including(file.include)
    checked_target(file.out, () if subject.case else selection.capture.launches[:1], is_report)
    ported, excerpt = None, None
    if port:
        _refuse("--port is the actual side, of one launch", given_options(subject, second).keys() - {"against"})
        ported = port.open(selection.only_launch)
    if file.excerpt:
        excerpt = rrlab.debug(ported or selection.launch, file.excerpt)
        excerpt.goto(file.excerpt_step)
    if not validating.validate and (unused := given_options(validating)):
        raise click.UsageError(f"These options need --validate: {_flags(unused)}.")
    if subject.case:
        others = given_options(selection, subject, second, running, criteria, validating)
        _refuse("A case has its own launch and is compared exactly", others.keys() - {"path", "case", "ignore"})
        if folders:
            raise click.UsageError("--case takes one folder, the case's.")
        found: object = rrlab.compare_case(selection.path, ignore=criteria.ignore)
    elif validating.validate:
        others = given_options(selection, subject, second, running, criteria)
        _refuse(
            "A validation has its own limits", others.keys() & {*_NOT_FOR_VALIDATING, *given_options(second, criteria)}
        )
        ports: Sequence[Path | rrlab.Launch] = [*folders, ported] if ported else folders
        found = _validation(_chosen(selection, subject), ports, selection.numerics, running, validating)
    elif ported:
        found = _port_comparison(ported, folders, subject.against, running, criteria)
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
    subject: _SubjectOptions,
    second: _SecondCaptureOptions,
    running: ReplayFlags,
    criteria: Criteria,
) -> object:
    if not folders:
        _refuse("There is no ACTUAL", given_options(second, subject).keys() - {"whole_capture"})
        return _replays(_chosen(selection, subject), running, criteria)
    _refuse("ACTUAL is compared as in `rrlab compare`", given_options(subject).keys() - {"against"})
    if subject.against == "replay":
        if len(folders) > 1 or selection.has_several or given_options(second):
            raise click.UsageError("--against replay takes one launch, chosen by --kernel or --frame, and one folder.")
        port = rrlab.load_result(selection.launch, folders[0])
        return criteria.compare(running.replay(selection.launch), port)
    _refuse("Nothing is replayed, and output folders are compared whole", given_options(running).keys())
    if not given_options(second):
        return compare_folders(selection, folders, criteria)
    if len(folders) > 1 or criteria.ignore:
        raise click.UsageError(
            f"{_flags(given_options(second))} is for one second capture, to which --ignore does not apply."
        )
    return _runs(selection, replace(selection, path=folders[0]), second, criteria)


def _port_comparison(
    port: rrlab.Launch, folders: tuple[Path, ...], against: str | None, running: ReplayFlags, criteria: Criteria
) -> object:
    if folders:
        _refuse("EXPECTED is what the port is compared with", ["against"] if against else [])
        return compare_port(port, folders, criteria, running)
    if against is None:
        return _replays(port, running, criteria)
    expected = running.replay_original(port) if against == "replay" else port.recorded
    return criteria.compare(expected, running.replay(port))


def _replays(source: rrlab.Capture | rrlab.Launch, running: ReplayFlags, criteria: Criteria) -> object:
    from rrlab.comparison.elements import Tolerance
    from rrlab.reports.subjects import Replays

    return Replays(
        source, Tolerance(criteria.atol, criteria.rtol, criteria.steps), list(criteria.ignore), given_options(running)
    )


def _runs(first: Selection, other: Selection, second: _SecondCaptureOptions, criteria: Criteria) -> object:
    other = replace(other, log=second.actual_log, dump=second.actual_dump)
    if first.is_whole_capture and second.actual_kernel is None and second.actual_frame is None:
        return rrlab.compare(first.capture, other.capture, **criteria.limits)
    other = replace(other, kernel=second.actual_kernel or first.launch.kernel, frame=second.actual_frame or first.frame)
    return rrlab.compare(first.launch, other.launch, **criteria.limits)


def _validation(
    source: rrlab.Capture | rrlab.Launch,
    ports: Sequence[Path | rrlab.Launch],
    numerics: str | None,
    running: ReplayFlags,
    validating: _ValidatingOptions,
) -> object:
    if len(ports) != 1:
        raise click.UsageError("--validate takes one port: CAPTURE PORT, or CAPTURE --port FILE.")
    keywords = {name: value for name, value in vars(validating).items() if name not in ("validate", "no_ptx")}
    keywords |= {"ptx": False if validating.no_ptx else None, "numerics": numerics, **given_options(running)}
    return rrlab.validate(source, ports[0], **keywords)  # type: ignore[arg-type]  # a Capture comes with a folder


def _chosen(selection: Selection, subject: _SubjectOptions) -> rrlab.Capture | rrlab.Launch:
    if subject.whole_capture and not selection.is_whole_capture:
        raise click.UsageError("Give --whole-capture, or choose a launch with --kernel or --frame, not both.")
    return selection.capture if selection.has_several or subject.whole_capture else selection.launch


def _refuse(reason: str, names: Collection[str]) -> None:
    if names:
        raise click.UsageError(f"{reason}, so these options do not apply: {_flags(names)}.")


def _flags(names: Collection[str]) -> str:
    parameters = click.get_current_context().command.params
    return ", ".join(parameter.opts[0] for parameter in parameters if parameter.name in names)
