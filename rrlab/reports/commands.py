"""The command that reproduces a report, worked out from the calls that made its subject."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from rrlab.capture.capture import Capture, frame_of, launch_labels
from rrlab.capture.launch import Launch, Result
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.elements import Tolerance
from rrlab.comparison.launches import CaptureComparison, LaunchComparison
from rrlab.comparison.pairing import ignored_items
from rrlab.errors import Error
from rrlab.languages.rdna.files import holds_code_object
from rrlab.model.defaults import Opening, PtxSource, is_path, resolve_ptx
from rrlab.model.images import Samplers
from rrlab.model.memory import checked_geometry
from rrlab.numerics.formats import format_of
from rrlab.numerics.sampler import Sampler
from rrlab.options import Call, call_of, first_given
from rrlab.reports.section import Command, NoCommand, Placeholder, Word
from rrlab.runners.candidates.builds import BuildTrial

_REPORT = ("rrlab", "report")


@dataclass(frozen=True)
class _Flags:
    """What a command may be told besides the paths of a capture's parts. None leaves it to the capture."""

    ptx: PtxSource | None
    numerics: str | None
    fuse: bool | None
    samplers: Samplers

    @classmethod
    def of(cls, source: Capture | Launch) -> "_Flags":
        opening = _opening(source)
        return cls(opening.ptx, opening.numerics, opening.fuse, opening.samplers)


def replays_command(
    source: Capture | Launch, tolerance: Tolerance, ignore: object, running: dict[str, Any]
) -> list[Word]:
    """`running` has keywords of `replay`."""
    flags = _Flags.of(source)
    start = _port_start(source, flags) if _is_port(source) else _start(source, flags)
    return [*start, *_whole_capture(source), *_running_words(running), *_criteria_words(tolerance, ignore)]


def comparison_command(diff: Comparison) -> list[Word]:
    if case := call_of(diff, "compare_case"):
        folder = Placeholder("CASE", "the case's folder", case.folder / case.arguments["folder"])
        return [*_REPORT, folder, "--case", *_criteria_words(diff.tolerance, case.arguments["ignore"])]
    if (call := call_of(diff, "compare")) is None:
        raise NoCommand("it is a part of a larger result, and not what rrlab.compare returned")
    given = call.arguments
    expected, actual = given["expected"], given["actual"]
    if not (isinstance(expected, Result) and isinstance(actual, Result)):
        raise NoCommand("it compares arrays from Python")
    if given["regions"] or given["owners"] is not None:
        raise NoCommand("rrlab.compare was given regions= or owners=, which are Python objects")
    first, second = expected.launch, actual.launch
    if _parts(first) != _parts(second) or first.path != second.path:
        raise NoCommand("its sides are of different launches, or of one that was opened in two ways")
    if first.original:
        raise NoCommand("its expected side is a port, and a command takes one only as the actual side")
    words = _port_sides_words(expected, actual) if second.original else _sides_words(expected, actual)
    return [*words, *_criteria_words(diff.tolerance, given["ignore"])]


def runs_command(diff: CaptureComparison | LaunchComparison, tolerance: Tolerance) -> list[Word]:
    expected, actual = diff.expected, diff.actual
    if expected is None or actual is None:
        raise NoCommand("only one of the captures has this launch. Report the comparison of both captures")
    first, second = _opening(expected), _opening(actual)
    if (first.regions, first.samplers) != (second.regions, second.samplers):
        raise NoCommand("the captures were opened with different regions or samplers, and a command gives both one set")
    # What settles a doubt is a replay of both sides, with the first PTX that either has.
    flags = _Flags.of(actual if expected.defaults.ptx is None else expected)
    words = _start(expected, flags, Placeholder("ACTUAL", "the second capture", second.path))
    if isinstance(expected, Launch) and isinstance(actual, Launch):
        if actual.kernel != expected.kernel:
            words.append(f"--actual-kernel={actual.kernel}")
        if (frame := _frame(actual)) != _frame(expected):
            words.append(f"--actual-frame={frame}")
    words += _path_option("actual-log", "the second capture's log", second.log)
    words += _path_option("actual-dump", "the second capture's folder of dumps", second.dump)
    return [*words, *_criteria_words(tolerance, ())]


def validation_command(validation: object, row: Launch | None = None) -> list[Word]:
    """Of a launch or a capture, or of one `row` of a capture's table."""
    if (call := call_of(validation, "validate")) is None:
        raise NoCommand("it is not what rrlab.validate returned")
    given = call.arguments
    source, port = row or given["launch"], given["port"]
    # A validation takes neither the capture's profile nor its fusion.
    flags = replace(_Flags.of(source), numerics=given["numerics"], fuse=None)
    if given["ptx"]:
        flags = replace(flags, ptx=_ptx_of(call))
    is_many = isinstance(given["launch"], Capture)
    meaning = "the folder with the port's output for each launch" if is_many else "the port's output folder"
    if isinstance(port, str | PathLike) and holds_code_object(call.folder / port):
        meaning = "the port's code object"
    frame = None
    if row and row.path:  # the capture is at hand, and opening it again for each row would be slow
        frame = next(number for name, _, number in launch_labels(given["launch"]) if name == row.path.name)
    if isinstance(port, Launch):
        words = [*_start(source, flags), *_port_words(port, port.defaults.fuse)]
    else:
        folder = _loaded_folder(port, "the port's") if isinstance(port, Result) else call.folder / port
        words = _start(source, flags, Placeholder("PORT", meaning, folder), frame=frame)
    words += ["--validate", *_whole_capture(source)]
    named = ("layer", "variant", "architecture", "sample", "worst")
    words += [f"--{name}={given[name]}" for name in named if given[name] is not None]
    if given["real_capture"]:
        words.append("--real-capture")
    if given["ptx"] is False:
        words.append("--no-ptx")
    return [*words, *_running_words({"blocks": given["blocks"]})]


def blame_command(blame: object) -> list[Word]:
    if (call := call_of(blame, "blame")) is None:
        raise NoCommand("it is not what rrlab.blame returned")
    given = call.arguments
    launch, port = given["launch"], given["port"]
    flags = _Flags.of(launch)
    if given["samplers"]:
        raise NoCommand("rrlab.blame was given samplers=. Open the capture with them")
    flags = replace(flags, **{name: given[name] for name in ("numerics", "fuse") if given[name] is not None})
    if port.original:
        words = [*_start(launch, flags), *_port_words(port, first_given(given["fuse"], port.defaults.fuse))]
    else:
        second = _opening(port)
        if (second.ptx, second.log, second.dump) != (None, None, None) or _frame(port) != _frame(launch):
            raise NoCommand("its second build is of another frame, or was opened with its own ptx=, log= or dump=")
        words = _start(launch, flags, Placeholder("PORT", "the second capture", second.path))
        words.append(f"--port-kernel={port.kernel}")
    if given["output"] is not None:
        words.append(f"--element={given['output']}{np.ravel(given['index']).tolist()}")
    if given["observed"] is not None:
        words += _path_option("observed", "the port's output folder", _loaded_folder(given["observed"], "the observed"))
    tolerance = Tolerance(given["atol"], given["rtol"], given["steps"])
    options = [*_running_words(given), *_criteria_words(tolerance, given["ignore"])]
    return ["rrlab", "blame", *words[len(_REPORT) :], *options, "--report=report.html"]


def candidates_command(trial: BuildTrial) -> Command:
    runner = trial.runner
    paths = {
        "--runner": Placeholder("RUNNER", "the program that renders the frames", Path(runner.program[-1])),
        "--model": Placeholder("MODEL", "the baseline's folder"),
        "--case": Placeholder("CASE", "the runner's case file", runner.case.path),
        "--cwd": Placeholder("CWD", "the folder that the runner runs in", runner.cwd),
        "--output": Placeholder("OUTPUT", "a new folder, which gets the report"),
    }
    words: list[Word] = ["rrlab", "candidates"]
    for option, placeholder in paths.items():
        words += [option, placeholder]
    for number, build in enumerate(trial.builds[1:], 1):
        meaning = f"the folder with the objects of {build.label}"
        words += ["--candidate", Placeholder(f"CANDIDATE_{number}", meaning, prefix=f"{build.label}=")]
    words += [f"--repeats={runner.repeats}", f"--rounds={trial.rounds}", f"--timeout={runner.timeout}"]
    return [*words, "--hip" if runner.hip else "--no-hip", "--report"]


def _sides_words(expected: Result, actual: Result) -> list[Word]:
    if expected.origin == "recording" and (run := call_of(actual, "replay")):
        return [*_start(run.arguments["launch"], _replay_flags(actual, run)), *_running_words(run.arguments)]
    port = Placeholder("ACTUAL", "the port's output folder", _loaded_folder(actual, "the actual"))
    if run := call_of(expected, "replay"):
        start = _start(run.arguments["launch"], _replay_flags(expected, run), port)
        return [*start, "--against=replay", *_running_words(run.arguments)]
    # Differences are placed in blocks by the first PTX that either side has.
    launch = actual.launch if expected.launch.defaults.ptx is None else expected.launch
    if expected.origin == "recording":
        return _start(launch, _Flags.of(launch), port)
    return _start(launch, _Flags.of(launch), _expected_folder(expected), port)


def _port_sides_words(expected: Result, actual: Result) -> list[Word]:
    if (run := call_of(actual, "replay")) is None or run.arguments["ptx"] is not None:
        raise NoCommand("its actual side is of a port, and is not a replay of the code that the port was opened with")
    port, flags, running = run.arguments["launch"], _replay_flags(actual, run), _running_words(run.arguments)
    if expected.origin == "recording":
        return [*_port_start(port, flags, fuse=actual.fuse), *running]
    if (own := call_of(expected, "replay")) is None:
        return [*_port_start(port, flags, _expected_folder(expected), fuse=actual.fuse), *running]
    whole_grid = _running_words({**run.arguments, "blocks": None})
    if port.code:  # a shader has a flag of its own for fusion
        flags = replace(flags, fuse=expected.fuse)
    if _replay_flags(expected, own) != flags or _running_words(own.arguments) != whole_grid:
        raise NoCommand("the original and the port were replayed with different options, and a command has one set")
    return [*_port_start(port, flags, fuse=actual.fuse), "--against=replay", *running]


def _is_port(source: object) -> TypeGuard[Launch]:
    return isinstance(source, Launch) and source.original is not None


def _port_start(port: Launch, flags: _Flags, *folders: Placeholder, fuse: bool | None = None) -> list[Word]:
    """`fuse` is that of the port's replay, if there was one."""
    return [*_start(port.original or port, flags, *folders), *_port_words(port, first_given(fuse, port.defaults.fuse))]


def _port_words(port: Launch, fuse: bool | None) -> list[Word]:
    if (call := call_of(port, "open_port")) is None:
        raise NoCommand("its port was changed in Python, and is not what rrlab.open_port returned")
    if port.code:
        file = Placeholder("PORT", f"the port's {port.code.noun}", call.folder / call.arguments["code"])
        return ["--port", file, *_binary_words(call), *(["--port-fuse"] if fuse else [])]
    if isinstance(code := port.defaults.ptx, Path):
        file = Placeholder("PORT", "the port's code", code)
    else:
        file = Placeholder("PORT", "a file with the port's code, which was given in Python")
    grid, block = (",".join(map(str, sizes)) for sizes in (port.grid, port.block))
    geometry = [f"--port-grid={grid}", f"--port-block={block}", f"--port-shared={port.shared}"]
    if port.cluster:
        geometry.append(f"--port-cluster={','.join(map(str, port.cluster))}")
    if call.arguments["fuse"] is not None:
        geometry.append("--port-fuse" if fuse else "--port-no-fuse")
    return ["--port", file, f"--port-kernel={port.kernel}", *geometry]


def _binary_words(call: Call) -> list[Word]:
    """The options of a shader or a code object."""
    given = call.arguments
    words = _path_option("port-weights", "the port's weights", given["weights"] and call.folder / given["weights"])
    for name in ("kernel", "target", "shared", "subgroup", "fragments", "arena", "weights_arg", "probe_threads"):
        if given[name] is not None:
            words.append(f"--port-{name.replace('_', '-')}={given[name]}")
    if given["arena_type"] is not None:
        words.append(f"--port-arena-type={format_of(given['arena_type']).name}")
    words += [f"--port-{name.replace('_', '-')}" for name in ("unified_arena", "poison") if given[name]]
    for name in ("grid", "block"):
        if given[name] is not None:
            words.append(f"--port-{name}={','.join(map(str, checked_geometry(given[name], 1, 0)[0]))}")
    words += [f"--port-constant={key}={value}" for key, value in (given["constants"] or {}).items()]
    bindings, push = given["bindings"] or {}, given["push"]
    if not all(type(each) in (int, str) for each in bindings.values()) or not isinstance(push, str | None):
        raise NoCommand("its shader is bound to values from Python")
    for key, each in bindings.items():
        words.append(f"--port-binding={'.'.join(map(str, key)) if isinstance(key, tuple) else key}={each}")
    return words if push is None else [*words, f"--port-push={push}"]


def _expected_folder(result: Result) -> Placeholder:
    return Placeholder("EXPECTED", "the output folder that counts as right", _loaded_folder(result, "the expected"))


def _loaded_folder(result: Result, whose: str) -> Path:
    if (call := call_of(result, "load_result")) is None:
        raise NoCommand(
            f"in the place of {whose} result ({result.origin}), a command takes only a folder. "
            "Save it with .save(FOLDER), and load that with rrlab.load_result"
        )
    return Path(call.folder, call.arguments["folder"])


def _replay_flags(result: Result, call: Call) -> _Flags:
    opened = _Flags.of(call.arguments["launch"])
    samplers = dict(opened.samplers)
    for key, given in (call.arguments["samplers"] or {}).items():
        if isinstance(key, str):
            samplers.setdefault(key, given)  # where the capture was given one too, no sampler was left unknown
        elif opened.samplers:
            samplers[key] = result.launch.images[key].sampler or given  # words of both calls may add up
        else:
            samplers[key] = given
    ptx = opened.ptx if call.arguments["ptx"] is None else _ptx_of(call)
    return _Flags(ptx, result.numerics, result.fuse, samplers)


def _ptx_of(call: Call) -> PtxSource:
    source: PtxSource = call.arguments["ptx"]
    return call.folder / source if is_path(source) else resolve_ptx(source)


def _opening(source: Capture | Launch) -> Opening:
    if source.path is None or (opening := source.defaults.opening) is None:
        raise NoCommand("its launch was made or changed in Python. Save it with .save(FOLDER), and open that")
    return opening


def _parts(launch: Launch) -> tuple[object, ...]:
    opening = _opening(launch)
    return opening.regions, opening.samplers, opening.log, opening.dump


def _frame(launch: Launch) -> int:
    try:
        return frame_of(launch)
    except Error as error:
        raise NoCommand(f"its capture has changed since: {str(error).rstrip('.')}") from error


def _start(source: Capture | Launch, flags: _Flags, *folders: Placeholder, frame: int | None = None) -> list[Word]:
    if _is_port(source):
        raise NoCommand("a port stands where a command takes a launch of the capture")
    opening = _opening(source)
    if not isinstance(opening.regions, Path | None):
        raise NoCommand("its regions are Python objects. Put them in a regions file, and open the capture with that")
    words: list[Word] = [*_REPORT, Placeholder("CAPTURE", "the capture", opening.path), *folders]
    if isinstance(source, Launch):
        words += [f"--kernel={source.kernel}", f"--frame={frame or _frame(source)}"]
    if isinstance(flags.ptx, Path):
        words += _path_option("ptx", "the PTX, or what holds it", flags.ptx)
    elif flags.ptx is not None:
        words += ["--ptx", Placeholder("PTX", "a file with the PTX text that was given in Python")]
    words += _path_option("regions", "the regions file", opening.regions)
    words += _path_option("log", "the bridge's log", opening.log)
    words += _path_option("dump", "the folder of dumps", opening.dump)
    if flags.numerics is not None:
        words.append(f"--numerics={flags.numerics}")
    if flags.fuse is not None:
        words.append("--fuse" if flags.fuse else "--no-fuse")
    return [*words, *(f"--sampler={key}={_sampler_text(each)}" for key, each in flags.samplers.items())]


def _path_option(name: str, meaning: str, path: os.PathLike[str] | None) -> list[Word]:
    return [] if path is None else [f"--{name}", Placeholder(name.upper().replace("-", "_"), meaning, Path(path))]


def _whole_capture(source: Capture | Launch) -> list[Word]:
    """A command otherwise takes a capture of one launch for that launch."""
    is_lone = isinstance(source, Capture) and len(source.launches) + len(source.broken) == 1
    return ["--whole-capture"] if is_lone else []


def _sampler_text(sampler: str | Sampler) -> str:
    if isinstance(sampler, str):
        return sampler
    if sampler.srgb:
        raise NoCommand("it has an sRGB sampler from Python, for which --sampler has no word")
    words = [
        sampler.filter,
        "/".join(sampler.address),
        "normalized" if sampler.normalized_coordinates else "unnormalized",
        "integer" if sampler.read_as_integer else "float",
    ]
    if sampler.border:
        words.append("border=" + "/".join(map(str, sampler.border)))
    return ",".join(words)


def _running_words(keywords: Any) -> list[Word]:
    blocks: Iterable[Sequence[int]] = () if keywords.get("blocks") is None else keywords["blocks"]
    words: list[Word] = ["--block={},{},{}".format(*block, 0, 0) for block in blocks]
    if keywords.get("out_of_range") == "zero":
        words.append("--out-of-range=zero")
    # Threads bear on the result when blocks race.
    counts = {name: keywords.get(name) for name in ("max_steps", "threads")}
    return [*words, *(f"--{name.replace('_', '-')}={count}" for name, count in counts.items() if count is not None)]


def _criteria_words(tolerance: Tolerance, ignore: Any) -> list[Word]:
    # Representable values are whole ulps apart, so a fraction of one admits nothing more.
    limits = {name: int(limit) if name == "steps" else limit for name, limit in tolerance.limits.items()}
    words = [f"--{name}={limit}" for name, limit in limits.items()]
    return [*words, *(f"--ignore={_ignored(each)}" for each in ignored_items(ignore))]


def _ignored(item: object) -> str:
    match item:
        case (allocation, range(start=start, stop=stop)):
            return f"alloc{allocation}:{start:#x}-{stop:#x}"
        case (offset, channel):
            return f"{offset}:{channel}"
    return str(item)
