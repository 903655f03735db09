"""`rrlab stage`."""

from __future__ import annotations

import math
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

import rrlab
from rrlab.cli.criteria import Criteria, against_option, criteria_options, expected_result
from rrlab.cli.option_groups import option_group
from rrlab.cli.output import echo, json_option, print_json
from rrlab.cli.selection import Selection, coordinates, launch_arguments
from rrlab.text import printable_line

if TYPE_CHECKING:
    from rrlab.debugger.probes.comparing import ProbeComparison
    from rrlab.runners.shader import ShaderRun

_PATH = click.Path(path_type=Path)
_COUNT = click.IntRange(min=1)


@dataclass
class _Settings:
    """Keywords of `run_shader`."""

    weights: Path | None
    grid: tuple[int, ...] | None
    arena: int | None
    arena_type: str | None
    unified_arena: bool
    weights_arg: int | None
    probe_threads: int | None
    poison: bool
    repeats: int
    subgroup: int
    kvk: Path | None
    device: str | None
    timeout: float


@dataclass
class _Judging:
    against: str | None
    min_psnr: float | None
    probe_block: tuple[int, ...]
    out: Path | None


def _pair(ctx: click.Context, option: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    parsed = coordinates(ctx, option, () if text is None else (text,))
    return parsed[0] if parsed else None


def _finite(_: click.Context, __: click.Parameter, number: float | None) -> float | None:
    if number is not None and not math.isfinite(number):
        raise click.BadParameter(f"{number} is not a finite number.")
    return number


_settings_options = option_group(
    "settings",
    _Settings,
    click.option("--weights", type=_PATH, help="Bind this file at binding 1, in place of the launch's weights."),
    click.option("--grid", metavar="X,Y", callback=_pair, help="Workgroups. Default: the launch's grid."),
    click.option("--arena", metavar="OFFSET", type=int, help="The argument that points into the arena."),
    click.option("--arena-type", metavar="TYPE", help="The type of the arena's elements, such as e4m3 or f16."),
    click.option("--unified-arena", is_flag=True, help="The memory of every pointer is in binding 2."),
    click.option("--weights-arg", metavar="OFFSET", type=int, help="The weight pointer's argument; 9999 for none."),
    click.option(
        "--probe-threads",
        metavar="N",
        type=_COUNT,
        envvar="D4R_PROBE_THREADS",
        help="Words for each probe. Default: $D4R_PROBE_THREADS, or the shader's workgroup size.",
    ),
    click.option("--poison", is_flag=True, help="First spoil what the kernel only writes. Needs the PTX."),
    click.option("--time", "repeats", metavar="N", type=_COUNT, default=1, help="Also time N dispatches, if above 1."),
    click.option("--subgroup", metavar="N", type=_COUNT, default=32, help="The subgroup size. Default: 32."),
    click.option("--kvk", type=_PATH, help="Your own runner, in place of the built-in one."),
    click.option("--device", metavar="NAME", help="The Vulkan device's name, or part of it."),
    click.option(
        "--timeout", metavar="SECONDS", type=click.FloatRange(0, min_open=True), default=120, help="Default: 120."
    ),
)
_judging_options = option_group(
    "judging",
    _Judging,
    against_option,
    click.option("--min-psnr", metavar="DB", type=float, callback=_finite, help="Pass if each output has this PSNR."),
    click.option(
        "--probe-block", metavar="X,Y", default="0,0", callback=_pair, help="The block of the probes. Default: 0,0."
    ),
    click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Save the result in this folder."),
)


@click.command()
@launch_arguments
@click.argument("shader", type=_PATH)
@click.argument("work", type=_PATH, required=False)
@_settings_options
@_judging_options
@criteria_options
@json_option
def stage(
    selection: Selection,
    shader: Path,
    work: Path | None,
    settings: _Settings,
    judging: _Judging,
    criteria: Criteria,
    as_json: bool,
) -> None:
    """Run a Vulkan shader on a launch, and compare every byte.

    KERNEL is a name or a unique part of one, and FRAME counts from 1. SHADER is a .spv file that follows the stage
    contract. The runner's files are kept in WORK, if that is given. The last line is IDENTICAL, WITHIN TOLERANCE or
    DIFFERENT.
    """
    from rrlab.comparison.summaries import json_ready
    from rrlab.comparison.verdict import Status
    from rrlab.runners.shader import StageVerdict

    launch = selection.launch
    say = (lambda _: None) if as_json else echo
    say(printable_line(selection.choice))
    expected = expected_result(launch, judging.against)
    run = rrlab.run_shader(launch, shader, work=work, **vars(settings))
    if judging.out:
        run.save(judging.out)
    judged = StageVerdict(expected, run, criteria.compare, judging.min_psnr)
    comparison = judged.comparison
    criteria.save_map(comparison, launch)
    probes, probe_notes = _compare_probes(run, judging.probe_block)
    is_relaxed = any(limit is not None for limit in (criteria.atol, criteria.rtol, criteria.steps, judging.min_psnr))
    findings = [repr(each) for each in (comparison, probes, judged if is_relaxed else None) if each is not None]
    for text in filter(None, [run.timing, *findings, *probe_notes, *_stray_lines(run)]):
        say(text)
    if judged.status is Status.UNJUDGED:
        can_replay = expected.origin == "recording" and launch.defaults.ptx is not None
        advice = " Where the recording is at fault, --against replay can judge." if can_replay else ""
        raise rrlab.Error(f"{judged.verdict}.{advice}")
    verdict = "DIFFERENT" if not judged.passed else "IDENTICAL" if comparison.identical else "WITHIN TOLERANCE"
    say(verdict)
    if as_json:
        strays = {what: each._asdict() for what, each in run.out_of_range.items()} if run.out_of_range else None
        print_json(
            {
                "status": judged.status,
                "verdict": verdict,
                "folder": str(launch.path),
                "kernel": launch.kernel,
                "against": expected.origin,
                "device": run.device,
                "timing": run.timing,
                "notes": [*run.notes, *probe_notes],
                "comparison": comparison.summary(),
                "min_psnr": judging.min_psnr,
                "psnr": json_ready(judged.psnr),
                "faults": judged.faults,
                "probes_status": None if probes is None else probes.status.value,
                "probes": None if probes is None else [asdict(each) for each in probes.differences],
                "out_of_range": strays,
            }
        )
    sys.exit(judged.status.exit_code)


def _compare_probes(run: ShaderRun, block: tuple[int, ...]) -> tuple[ProbeComparison | None, list[str]]:
    """Probes help to explain a verdict, so trouble with them is only a note."""
    if run.probe_dump is None:
        return None, []
    if (threads := run.probe_dump.shape[1]) != math.prod(run.launch.block):
        return None, [
            f"The probes are not compared. They are of {threads} threads, and the kernel's block has "
            f"{math.prod(run.launch.block)}, so a thread of the shader is not that thread of the kernel."
        ]
    try:
        return rrlab.compare_probes(rrlab.debug(run.launch, block), run.probes, run.probe_dump), []
    except rrlab.Error as error:
        return None, [f"The probes are not compared. {error}"]


def _stray_lines(run: ShaderRun) -> list[str]:
    return [
        f"Out of range {what}: {count:,}" + (f", from byte {lowest:#x} to {highest:#x}" if count else "")
        for what, (count, lowest, highest) in (run.out_of_range or {}).items()
    ]
