"""The commands that look for a fault: `rrlab blame`, `why`, `check` and `device`."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

import rrlab
from rrlab.cli.options import (
    PATH,
    Criteria,
    PortOptions,
    ReplayFlags,
    Selection,
    blocks_option,
    comparing_options,
    given_options,
    include_option,
    max_steps_option,
    option_group,
    out_of_range_option,
    port_options,
    selection_options,
)
from rrlab.cli.output import ExitCode, echo, json_option, print_json

if TYPE_CHECKING:
    from rrlab.debugger.explanation import Explanation


class _Element(NamedTuple):
    output: str
    indices: tuple[int, ...]


@dataclass
class _ReportOptions:
    report: Path | None
    include: tuple[str, ...]

    def __post_init__(self) -> None:
        if self.include and self.report is None:
            raise click.UsageError("--include says what a report may hold, and needs --report FILE.")


def _element(_: click.Context, __: click.Parameter, text: str | None) -> _Element | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"(.+)\[( *[0-9]{1,19} *(?:, *[0-9]{1,19} *)*)\]", text.strip())):
        raise click.BadParameter(f"{text!r} is not an output and an index, such as 'out[3,7]' or 'alloc 0[256]'.")
    return _Element(found[1].strip(), tuple(map(int, found[2].split(","))))


def _port_argument(*, is_required: bool) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Let the argument PORT stand for --port."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def merge(port_path: Path | None, port_file: Path | None, **values: object) -> None:
            if (port_path and port_file) or (is_required and not (port_path or port_file)):
                raise click.UsageError("Give one port, as PORT or --port FILE.")
            command(port_file=port_path or port_file, **values)

        metavar = "PORT" if is_required else "[PORT]"
        return click.argument("port_path", metavar=metavar, type=PATH, required=False)(merge)

    return decorate


_element_option = click.option(
    "--element", metavar="OUTPUT[I,J]", callback=_element, help="Such as 'out[3,7]'. Default: the worst."
)
_sources_option = click.option(
    "--sources",
    metavar="PATH",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    help="A source file or its folder, for code that does not carry its text. Repeatable.",
)
_running_options = option_group("running", ReplayFlags, out_of_range_option("error"), max_steps_option)
_report_options = option_group(
    "file", _ReportOptions, click.option("--report", metavar="HTML", type=PATH, help="Write a report."), include_option
)


@click.command()
@selection_options
@_port_argument(is_required=True)
@port_options
@_element_option
@comparing_options
@click.option("--observed", metavar="FOLDER", type=PATH, help="What the port gave on a device, as alloc-ID.bin files.")
@_running_options
@_sources_option
@_report_options
@json_option
def blame(
    selection: Selection,
    port: PortOptions,
    element: _Element | None,
    criteria: Criteria,
    observed: Path | None,
    running: ReplayFlags,
    sources: tuple[Path, ...],
    file: _ReportOptions,
    as_json: bool,
) -> None:
    """Name the line of a port that is wrong.

    PORT is the port's PTX, SPIR-V or code object, or a second capture with another build of the kernel and the same
    inputs. Both programs are replayed under one profile, and what the tolerances admit is not blamed.
    """
    launch = selection.only_launch
    ported = _port_or_build(selection, port)
    if file.report:
        from rrlab.reports.report import is_report
        from rrlab.reports.saving import checked_target

        checked_target(file.report, [launch, ported], is_report)  # before the long work
    found = rrlab.blame(
        launch,
        ported,
        element.output if element else None,
        element.indices if element else None,
        ignore=criteria.ignore,
        observed=rrlab.load_result(launch, observed) if observed else None,
        sources=sources,
        **criteria.limits,
        **given_options(running),
    )
    if not as_json:
        echo(repr(found))
    saved = str(rrlab.report(found, file.report, include=file.include)) if file.report else None
    if as_json:
        comparison = None if found.comparison is None else found.comparison.summary()
        _print_json(launch, {**found.summary(), "comparison": comparison, "report": saved})
    elif saved:
        echo(f"Saved {saved}.")
    sys.exit(found.status.exit_code)


def _port_or_build(selection: Selection, port: PortOptions) -> rrlab.Launch:
    from rrlab.capture.layout import is_capture

    path = port.port_file
    if path is None or not (path.is_dir() and is_capture(path)):
        return port.open(selection.launch)
    if given_options(port).keys() - {"port_file", "port_kernel"} or port.port_fuse is not None:
        raise click.UsageError("A second capture has its own launch. Of a port's options, only --port-kernel applies.")
    # With the first capture's --ptx, both sides would run the same code.
    second = replace(selection, path=path, ptx=None, log=None, dump=None)
    if port.port_kernel or second.has_several or not second.is_whole_capture:
        second = replace(second, kernel=port.port_kernel or selection.launch.kernel)
    return second.launch


@click.command()
@selection_options
@_port_argument(is_required=False)
@port_options
@_element_option
@click.option(
    "--follow", type=click.Choice(["addresses", "conditions"]), multiple=True, help="Follow these too. Repeatable."
)
@_running_options
@_sources_option
@json_option
def why(
    selection: Selection,
    port: PortOptions,
    element: _Element | None,
    follow: tuple[str, ...],
    running: ReplayFlags,
    sources: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Show the statements and values behind an element.

    Without --element, the launch or its PORT is compared as in `rrlab replay`, the element that differs most is
    explained, and the exit status is the comparison's.
    """
    launch = port.open_if_given(selection.only_launch)
    options = {"follow": follow, "sources": sources, **given_options(running)}
    comparison, found = None, None
    if element:
        found = rrlab.why(launch, *element, **options)
    else:
        if not (port or launch.expects_recording):
            raise rrlab.Error("The launch has no recording to differ from. Name an element with --element.")
        run = running.replay(launch)
        comparison = rrlab.compare(running.expected_of(launch), run)
        if not as_json:
            echo(comparison.verdict)
        if comparison.unequal:
            found = rrlab.why(launch, comparison, run=run, **options)
    if as_json:
        judged = {} if comparison is None else {"status": comparison.status, "comparison": comparison.summary()}
        _print_json(launch, {**judged, "explanation": found and _describe_explanation(found)})
    elif found:
        echo(repr(found))
    sys.exit(ExitCode.PASSED if comparison is None else comparison.status.exit_code)


def _describe_explanation(found: Explanation[Any]) -> dict[str, object]:
    return {
        "block": found.block,
        "thread": found.thread,
        "step": found.step,
        "chain": [_plain(link) for link in found.chain],
        "links": [_plain(link) for link in found.links],
        "notes": found.notes,
    }


@click.command()
@selection_options
@_port_argument(is_required=False)
@port_options
@blocks_option("Check this. Repeatable. Default: the whole grid.")
@click.option("--all-blocks", is_flag=True, help="Follow undefined values in every block.")
@click.option("--earlier-first", is_flag=True, help="Run the earlier blocks too.")
@max_steps_option
@_sources_option
@json_option
def check(
    selection: Selection,
    port: PortOptions,
    blocks: list[tuple[int, ...]] | None,
    all_blocks: bool,
    earlier_first: bool,
    max_steps: int | None,
    sources: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Look for races, undefined values and bad accesses.

    It checks one launch, or its PORT, and fails if a finding is an error.
    """
    if blocks and all_blocks:
        raise click.UsageError("Give --block or --all-blocks, not both.")
    launch = port.open_if_given(selection.only_launch)
    findings = rrlab.check(
        launch, "all" if all_blocks else blocks, max_steps=max_steps, earlier_first=earlier_first, sources=sources
    )
    if as_json:
        content = {"blocks": findings.blocks, "findings": [_plain(each) for each in findings], "notes": findings.notes}
        _print_json(launch, {"status": findings.status, "verdict": findings.verdict, **content})
    else:
        echo(repr(findings))
    sys.exit(findings.status.exit_code)


@click.command()
@selection_options
@_port_argument(is_required=True)
@click.option("--observed", metavar="FOLDER", type=PATH, required=True, help="The device's alloc-ID.bin files.")
@port_options
@_running_options
@_sources_option
@json_option
def device(
    selection: Selection,
    observed: Path,
    port: PortOptions,
    running: ReplayFlags,
    sources: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Compare what a port gave on your GPU with its replay.

    If they differ, this names the instruction that explains it. PORT is the port's code. The replay starts from the
    profile "ideal", unless --numerics names another.
    """
    launch = port.open(selection.only_launch)
    found = rrlab.compare_device(
        launch, observed, numerics=selection.numerics, sources=sources, **given_options(running)
    )
    if as_json:
        _print_json(launch, found.summary())
    else:
        echo(repr(found))
    sys.exit(found.status.exit_code)


def _plain(record: Any) -> dict[str, object]:
    """A Link or a Finding."""
    sources = {name: each for name in ("source", "other_source") if (each := getattr(record, name, None))}
    return asdict(record) | {name: each._asdict() for name, each in sources.items()}


def _print_json(launch: rrlab.Launch, content: dict[str, object]) -> None:
    from rrlab.comparison.comparison import json_ready

    document = {"folder": str(launch.path), "kernel": launch.kernel, **content}
    print_json({name: json_ready(value) for name, value in document.items()})
