"""The commands that run a port on a GPU, as d4r's scripts do: `rrlab stage`, `dispatch`, `case` and `candidates`."""

from __future__ import annotations

import math
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import rrlab
from rrlab.cli.advice import COMPARING, OPENING, blame_advice, option_words, shown, typed_options
from rrlab.cli.options import (
    COUNT,
    FOLDER,
    PATH,
    Criteria,
    Selection,
    against_option,
    criteria_options,
    exact_options,
    expected_result,
    launch_arguments,
    one_block,
    option_group,
)
from rrlab.cli.output import echo, json_option, print_json
from rrlab.comparison.verdict import Status
from rrlab.text import printable_line

if TYPE_CHECKING:
    from rrlab.debugger.probes.comparing import ProbeComparison
    from rrlab.runners.shader import ShaderRun


@dataclass
class _ShaderOptions:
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
class _JudgingOptions:
    against: str | None
    min_psnr: float | None
    probe_block: tuple[int, ...]
    out: Path | None


def _finite(_: click.Context, __: click.Parameter, number: float | None) -> float | None:
    if number is not None and not math.isfinite(number):
        raise click.BadParameter(f"{number} is not a finite number.")
    return number


_shader_options = option_group(
    "settings",
    _ShaderOptions,
    click.option("--weights", type=PATH, help="Bind this file at binding 1, in place of the launch's weights."),
    click.option("--grid", metavar="X,Y", callback=one_block, help="Workgroups. Default: the launch's grid."),
    click.option("--arena", metavar="OFFSET", type=int, help="The argument that points into the arena."),
    click.option("--arena-type", metavar="TYPE", help="The type of the arena's elements, such as e4m3 or f16."),
    click.option("--unified-arena", is_flag=True, help="The memory of every pointer is in binding 2."),
    click.option("--weights-arg", metavar="OFFSET", type=int, help="The weight pointer's argument; 9999 for none."),
    click.option(
        "--probe-threads",
        metavar="N",
        type=COUNT,
        envvar="D4R_PROBE_THREADS",
        help="Words for each probe. Default: $D4R_PROBE_THREADS, or the shader's workgroup size.",
    ),
    click.option("--poison", is_flag=True, help="First spoil what the kernel only writes. Needs the PTX."),
    click.option("--time", "repeats", metavar="N", type=COUNT, default=1, help="Also time N dispatches, if above 1."),
    click.option("--subgroup", metavar="N", type=COUNT, default=32, help="The subgroup size. Default: 32."),
    click.option("--kvk", type=PATH, help="Your own runner, in place of the built-in one."),
    click.option("--device", metavar="NAME", help="The Vulkan device's name or part of it, or rrlab for the CPU."),
    click.option(
        "--timeout", metavar="SECONDS", type=click.FloatRange(0, min_open=True), default=120, help="Default: 120."
    ),
)
_judging_options = option_group(
    "judging",
    _JudgingOptions,
    against_option,
    click.option("--min-psnr", metavar="DB", type=float, callback=_finite, help="Pass if each output has this PSNR."),
    click.option(
        "--probe-block", metavar="X,Y", default="0,0", callback=one_block, help="The block of the probes. Default: 0,0."
    ),
    click.option("--out", type=FOLDER, help="Save the result in this folder."),
)


@click.command()
@launch_arguments
@click.argument("shader", type=PATH)
@click.argument("work", type=PATH, required=False)
@_shader_options
@_judging_options
@criteria_options
@json_option
def stage(
    selection: Selection,
    shader: Path,
    work: Path | None,
    settings: _ShaderOptions,
    judging: _JudgingOptions,
    criteria: Criteria,
    as_json: bool,
) -> None:
    """Run a Vulkan shader on a launch, and compare every byte.

    KERNEL is a name or a unique part of one, and FRAME counts from 1. SHADER is a .spv file that follows the stage
    contract. The runner's files are kept in WORK, if that is given. The last line is IDENTICAL, WITHIN TOLERANCE or
    DIFFERENT.
    """
    from rrlab.comparison.comparison import json_ready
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
    is_relaxed = any(limit is not None for limit in (*criteria.limits.values(), judging.min_psnr))
    findings = [shown(each) for each in (comparison, probes, judged if is_relaxed else None) if each is not None]
    for text in filter(None, [run.timing, *findings, *probe_notes, *_stray_lines(run)]):
        say(text)
    if judged.status is Status.UNJUDGED:
        can_replay = expected.origin == "recording" and launch.defaults.ptx is not None
        advice = " Where the recording is at fault, --against replay can judge." if can_replay else ""
        raise rrlab.Error(f"{judged.verdict}.{advice}")
    if not judged.passed:
        for line in blame_advice(launch, selection.path, _blame_words(selection, shader, settings, judging.out)):
            say(line)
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


def _blame_words(selection: Selection, shader: Path, settings: _ShaderOptions, saved: Path | None) -> list[str]:
    names = ("weights", "arena", "arena_type", "unified_arena", "weights_arg", "probe_threads", "poison")
    values = {
        "kernel": selection.kernel,
        "frame": selection.frame,
        "port": shader,
        "port_grid": settings.grid and ",".join(map(str, settings.grid)),
        "port_subgroup": None if settings.subgroup == 32 else settings.subgroup,
        **{f"port_{name}": getattr(settings, name) for name in names},
        "observed": saved,
    }
    return [*option_words(values), *typed_options(*OPENING, *COMPARING)]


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


@click.command()
@click.argument("shader", required=False, type=PATH)
@click.argument("manifest", required=False, type=PATH)
@click.argument("repeats", default=1, type=COUNT)
@click.argument("subgroup", default=32, type=COUNT)
@click.option("--device", metavar="NAME", help="The device's name or part of it, or rrlab for the interpreter.")
@click.option("--devices", "list_only", is_flag=True, help="List the devices and what each offers, and run nothing.")
@click.option("--kvk", type=PATH, help="A runner of your own, in place of the built-in one.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop the runner after this long.  [default: 120]")
@json_option
def dispatch(
    shader: Path | None,
    manifest: Path | None,
    repeats: int,
    subgroup: int,
    device: str | None,
    list_only: bool,
    kvk: Path | None,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Run one Vulkan compute dispatch, as d4r's kvk does.

    SHADER is a .spv file, and MANIFEST names its inputs and outputs. With REPEATS above 1, the dispatch is also timed.
    SUBGROUP is the subgroup size, by default 32.
    """
    from rrlab.capture.dispatch import read_manifest
    from rrlab.devices.vulkan.client import list_devices
    from rrlab.runners.dispatching import DEFAULT_TIMEOUT, run_dispatch

    timeout = DEFAULT_TIMEOUT if timeout is None else timeout
    if list_only and shader is None:
        offers = list_devices(timeout)
        if as_json:
            print_json({"devices": [asdict(offer) for offer in offers]})
        else:
            echo("\n".join(map(str, offers)))
        return
    if list_only or shader is None or manifest is None:
        raise click.UsageError("Give either SHADER and MANIFEST, or --devices.")

    report = run_dispatch(
        shader, read_manifest(manifest), repeats=repeats, subgroup=subgroup, kvk=kvk, device=device, timeout=timeout
    )
    if as_json:
        print_json(asdict(report))
        return
    compiled = [] if report.compile_seconds is None else [f"pipeline compile: {report.compile_seconds * 1000:.0f} ms"]
    echo("\n".join([*compiled, f"Ran on {report.device}.", *report.notes]), err=True)
    if report.timing:
        echo(report.timing)


_case_folder = click.argument("folder", type=FOLDER)


@click.group()
def case() -> None:
    """Write a launch as files for a runner, and compare later."""


@case.command()
@launch_arguments
@_case_folder
@against_option
@json_option
def make(selection: Selection, folder: Path, against: str | None, as_json: bool) -> None:
    """Write a launch's manifest, inputs and expected result into FOLDER.

    KERNEL is a name or a unique part of one. FRAME counts from 1, where d4r's kcase.py counts from 0.
    """
    launch = selection.launch
    made = rrlab.make_case(launch, folder, expected=expected_result(launch, against))
    if as_json:
        chosen = {"folder": str(launch.path), "kernel": launch.kernel, "frame": selection.frame}
        print_json({**chosen, "manifest": str(made.manifest), "notes": made.notes})
    else:
        echo(f"{printable_line(selection.choice)}\n{made!r}")


@case.command()
@_case_folder
@exact_options
@json_option
def cmp(folder: Path, criteria: Criteria, as_json: bool) -> None:
    """Compare the outputs in FOLDER with what its case expects.

    The last line is BYTE-IDENTICAL or DIFFERENT.
    """
    from rrlab.runners.cases import surface_lines

    comparison = rrlab.compare_case(folder, ignore=criteria.ignore)
    if comparison.status is Status.UNJUDGED:
        raise rrlab.Error(f"{comparison.verdict}.")
    verdict = "BYTE-IDENTICAL" if comparison.identical else "DIFFERENT"
    criteria.save_map(comparison)
    if as_json:
        print_json({"status": comparison.status, "verdict": verdict, "comparison": comparison.summary()})
    else:
        echo("\n".join([repr(comparison), *surface_lines(comparison), verdict]))
    sys.exit(comparison.status.exit_code)


@click.command()
@click.option("--runner", required=True, metavar="FILE", help="The program that renders the frames.")
@click.option("--model", required=True, metavar="DIR", help="The baseline: a folder with model.json.")
@click.option("--case", required=True, metavar="FILE", help="The runner's case file.")
@click.option("--output", required=True, metavar="DIR", help="A new folder for summary.json, logs and products.")
@click.option("--candidate", "named", multiple=True, metavar="LABEL=DIR", help="Objects for the model; repeatable.")
@click.option("--repeats", default=25, show_default=True, help="Passed to the runner, for its timing.")
@click.option("--rounds", default=3, show_default=True, help="How often each build runs.")
@click.option("--timeout", default=240.0, show_default=True, metavar="SECONDS", help="The limit for each run.")
@click.option("--hip/--no-hip", default=None, help="Give the runner the word hip. Default: if there is hip/*.hsaco.")
@click.option("--cwd", default=".", metavar="DIR", help="Where the runner runs, and the case's relative paths start.")
@click.option("--report", is_flag=True, help="Also write report.html into the output folder.")
@json_option
def candidates(named: tuple[str, ...], report: bool, as_json: bool, **options: Any) -> None:
    """Time builds of a model, and demand the model's bytes of each."""
    pairs = [each.partition("=")[::2] for each in named]
    builds = rrlab.run_candidates(candidates=pairs, progress=not as_json, **options)
    if report:
        rrlab.report(builds, Path(options["output"], "report.html"))
    if as_json:
        print_json({"status": builds.status, "verdict": builds.verdict, "summary": builds.summary()})
    else:
        echo("\n".join([repr(builds), *map(_benchmark_line, builds.summary()["runs"])]))
    sys.exit(builds.status.exit_code)


def _benchmark_line(run: dict[str, Any]) -> str:
    """As d4r's benchmark_k_hip.py prints it."""
    differing, median = len(run["differentProducts"]), run.get("measuredMedianUs")
    return f"{run['label']}: exact={run['exact']} differing={differing} median_us={median}"
