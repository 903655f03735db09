"""The options that commands share. Each group reaches its command as one object."""

from __future__ import annotations

import dataclasses
import io
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, TypeAlias

import click

import rrlab

PATH = click.Path(path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
COUNT = click.IntRange(min=1)

_Command: TypeAlias = Callable[..., None]
_Decorator: TypeAlias = Callable[[_Command], _Command]
_SOFTWARE = "rrlab error map"
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER_BYTES = 1 << 16


def option_group(name: str, holder: type[Any], *options: _Decorator) -> _Decorator:
    """Add `options` to a command, whose argument `name` then gets their values as the dataclass `holder`."""

    def decorate(command: _Command) -> _Command:
        @wraps(command)
        def gather(**values: object) -> None:
            names = [field.name for field in dataclasses.fields(holder) if field.name in values]
            grouped = holder(**{each: values.pop(each) for each in names})
            command(**values, **{name: grouped})

        decorated: _Command = gather
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def given_options(*groups: Any) -> dict[str, Any]:
    """The options of these groups that are set. A tolerance of 0 is."""
    values = {field.name: getattr(group, field.name) for group in groups for field in dataclasses.fields(group)}
    return {name: value for name, value in values.items() if value is not False and value not in (None, (), {})}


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
    def only_launch(self) -> rrlab.Launch:
        """As `launch`, where taking the first of several would be a guess."""
        if self.has_several:
            raise rrlab.Error(f"{self.capture.path} has several launches. Choose one with --kernel or --frame.")
        return self.launch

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


def one_block(ctx: click.Context, option: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    blocks = coordinates(ctx, option, () if text is None else (text,))
    return blocks[0] if blocks else None


def _sizes(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is not None and not re.fullmatch(r" *[0-9]{1,10}(?: *, *[0-9]{1,10}){0,2} *", text):
        raise click.BadParameter(f"{text!r} is not X, X,Y or X,Y,Z.")
    return None if text is None else tuple(map(int, text.split(",")))


def _by_offset(_: click.Context, __: click.Parameter, samplers: tuple[str, ...]) -> dict[int | str, str]:
    parts = (sampler.partition("=") for sampler in samplers)
    return {int(key) if re.fullmatch("[0-9]{1,9}", key) else key: words for key, _, words in parts}


_CAPTURE = click.argument("path", metavar="CAPTURE", type=PATH)
_OPENING = (
    click.option("--ptx", type=PATH, help="A .ptx file, fatbin, DLL, .so, folder or FILE#N. Default: CAPTURE/ptx."),
    click.option("--numerics", metavar="PROFILE", help="Such as sm_90. Default: the capture's, or else ideal."),
    click.option(
        "--fuse/--no-fuse", default=None, help="Contract mul and add as a driver does. Default: the capture's."
    ),
    click.option("--regions", type=PATH, help="A regions file, which gives the tensors' types and shapes."),
    click.option(
        "--sampler",
        "samplers",
        metavar="OFFSET=WORDS",
        multiple=True,
        callback=_by_offset,
        help="A texture's sampler, as 48=linear,clamp,normalized. The offset may be `unknown`. Repeatable.",
    ),
    click.option("--log", type=PATH, help="The bridge's log, if it is not in its usual place."),
    click.option("--dump", type=PATH, help="The folder of dumps, if it is not in its usual place."),
)
capture_options = option_group("selection", Selection, _CAPTURE, *_OPENING)
CHOOSING = (
    click.option("--kernel", metavar="NAME", help="Choose a launch by its kernel's name, or a unique part of it."),
    click.option("--frame", metavar="N", type=COUNT, help="Choose that kernel's Nth launch, from 1."),
)
selection_options = option_group("selection", Selection, _CAPTURE, *CHOOSING, *_OPENING)
launch_arguments = option_group(
    "selection", Selection, _CAPTURE, click.argument("kernel"), click.argument("frame", type=int), *_OPENING
)


@dataclass
class ReplayFlags:
    """Keywords of `replay`."""

    blocks: list[tuple[int, ...]] | None = None
    threads: int | None = None
    out_of_range: str | None = None
    max_steps: int | None = None

    def replay(self, launch: rrlab.Launch) -> rrlab.Result:
        return rrlab.replay(launch, **given_options(self))

    def replay_original(self, port: rrlab.Launch) -> rrlab.Result:
        """All of it, since --block names blocks of the port."""
        return replace(self, blocks=None).replay(port.original or port)

    def expected_of(self, port: rrlab.Launch) -> rrlab.Result:
        """The recording, or the original's replay if none was made."""
        return self.replay_original(port) if has_only_ptx(port.original or port) else port.recorded


def has_only_ptx(launch: rrlab.Launch) -> bool:
    return not launch.expects_recording and launch.defaults.ptx is not None


threads_option = click.option("--threads", metavar="N", type=COUNT, help="CPU threads. Default: every core.")
max_steps_option = click.option("--max-steps", metavar="N", type=COUNT, help="Stop a kernel that runs longer.")
include_option = click.option(
    "--include",
    type=click.Choice(["ptx", "values", "paths"]),
    multiple=True,
    help="Let the report hold what it otherwise leaves out. Repeatable.",
)


def blocks_option(help_text: str) -> _Decorator:
    return click.option("--block", "blocks", metavar="X,Y[,Z]", multiple=True, callback=coordinates, help=help_text)


def out_of_range_option(default: str | None) -> _Decorator:
    return click.option(
        "--out-of-range",
        type=click.Choice(["error", "zero"]),
        default=default,
        help="With zero, such loads read zeros, such stores are dropped, and both are listed.",
    )


def run_options(*, out_of_range: str | None) -> _Decorator:
    """`out_of_range` is the default of that option. With None, a command can tell whether it was given."""
    return option_group(
        "running",
        ReplayFlags,
        blocks_option("Run only this. Repeatable."),
        threads_option,
        out_of_range_option(out_of_range),
        max_steps_option,
    )


@dataclass
class PortOptions:
    """Arguments of `open_port`, each with "port_" before its name."""

    port_file: Path | None
    port_kernel: str | None
    port_grid: tuple[int, ...] | None
    port_block: tuple[int, ...] | None
    port_shared: int | None
    port_cluster: tuple[int, ...] | None
    port_fuse: bool | None
    port_subgroup: int | None
    port_fragments: str | None
    port_constants: dict[object, object] | None
    port_push: list[object] | None
    port_bindings: dict[object, object] | None
    port_weights: Path | None
    port_arena: int | None
    port_arena_type: str | None
    port_unified_arena: bool
    port_weights_arg: int | None
    port_probe_threads: int | None
    port_poison: bool
    port_target: str | None

    def __post_init__(self) -> None:
        if self.port_file is None and (given_options(self) or self.port_fuse is not None):
            raise click.UsageError("--port-kernel, --port-grid and the other options of a port need --port FILE.")

    def __bool__(self) -> bool:
        return self.port_file is not None

    def open(self, launch: rrlab.Launch) -> rrlab.Launch:
        keywords = {name.removeprefix("port_"): value for name, value in vars(self).items()}
        return rrlab.open_port(launch, keywords.pop("file"), **keywords)

    def open_if_given(self, launch: rrlab.Launch) -> rrlab.Launch:
        return self.open(launch) if self else launch


def _pairs(texts: tuple[str, ...]) -> list[tuple[str, str]]:
    if odd := [text for text in texts if "=" not in text]:
        raise click.BadParameter(f"{odd[0]!r} lacks an =.")
    pairs = [(key.strip(), value.strip()) for key, _, value in (text.partition("=") for text in texts)]
    if len(dict(pairs)) < len(pairs):
        raise click.BadParameter("one is given twice.")
    return pairs


def _offset_or_name(text: str) -> int | str:
    return int(text) if re.fullmatch("[0-9]{1,10}", text) else text


def _number(text: str) -> bool | int | float:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    with suppress(ValueError):
        return int(text, 16 if "x" in text.lower() else 10)
    try:
        return float(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither a number nor true or false.") from None


def _constants(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[object, object] | None:
    return {_offset_or_name(key): _number(value) for key, value in _pairs(texts)} or None


def _bindings(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[object, object] | None:
    bindings: dict[object, object] = {}
    for key, value in _pairs(texts):
        if not (place := re.fullmatch(r"(?:([0-9]{1,10})\.)?([0-9]{1,10})", key)):
            raise click.BadParameter(f"{key!r} is not N or SET.N.")
        bindings[int(place[1] or 0), int(place[2])] = Path(value[1:]) if value[:1] == "@" else _offset_or_name(value)
    return bindings or None


def _push(_: click.Context, __: click.Parameter, text: str | None) -> object:
    if text is None or text.startswith("@"):
        return text and Path(text[1:])
    return [_pushed_value(word.strip()) for word in text.split(",")] if set(text) & set(",:") else text


def _pushed_value(word: str) -> object:
    import numpy as np

    from rrlab.numerics.formats import encode, format_of

    kind, is_value, number = word.partition(":")
    try:
        return encode(np.array([_number(number)]), format_of(kind))[0] if is_value else word
    except rrlab.Error as error:
        raise click.BadParameter(str(error)) from None


port_options = option_group(
    "port",
    PortOptions,
    click.option(
        "--port",
        "port_file",
        metavar="FILE",
        type=PATH,
        help="PTX, SPIR-V or a code object, to run on the launch's memory.",
    ),
    click.option("--port-kernel", metavar="NAME", help="The port's kernel. Default: the launch's, or the only one."),
    click.option("--port-grid", metavar="X[,Y[,Z]]", callback=_sizes, help="Default: the launch's."),
    click.option(
        "--port-block", metavar="X[,Y[,Z]]", callback=_sizes, help="Default: the one it requires, or the launch's."
    ),
    click.option("--port-shared", metavar="BYTES", type=click.IntRange(min=0), help="Default: the launch's."),
    click.option(
        "--port-cluster", metavar="X[,Y[,Z]]", callback=_sizes, help="Default: the one it requires, or the launch's."
    ),
    click.option("--port-fuse/--port-no-fuse", default=None, help="Default: as --fuse for PTX, and off for a shader."),
    click.option("--port-target", metavar="CHIP", help="Which code object of a bundle, such as gfx1201."),
    click.option("--port-subgroup", metavar="N", type=COUNT, help="A shader's subgroup size: 32 (the default) or 64."),
    click.option("--port-fragments", metavar="LAYOUT", help="Of its matrices: rdna4 (the default), rdna3 or nvidia."),
    click.option(
        "--port-constant",
        "port_constants",
        metavar="KEY=VALUE",
        multiple=True,
        callback=_constants,
        help="A specialisation constant, by id or by name. Repeatable.",
    ),
    click.option("--port-push", metavar="VALUES", callback=_push, help="args, @FILE, or a list as out,u32:5,f32:0.5."),
    click.option(
        "--port-binding",
        "port_bindings",
        metavar="[SET.]N=WHAT",
        multiple=True,
        callback=_bindings,
        help="A region, an argument offset, args, @FILE or a sampler, in place of the stage contract. Repeatable.",
    ),
    click.option("--port-weights", type=PATH, help="This and the following are as for rrlab stage."),
    click.option("--port-arena", metavar="OFFSET", type=int),
    click.option("--port-arena-type", metavar="TYPE"),
    click.option("--port-unified-arena", is_flag=True),
    click.option("--port-weights-arg", metavar="OFFSET", type=int),
    click.option("--port-probe-threads", metavar="N", type=COUNT),
    click.option("--port-poison", is_flag=True),
)


@dataclass
class Criteria:
    ignore: tuple[str, ...]
    atol: float | None = None
    rtol: float | None = None
    steps: int | None = None
    map_file: Path | None = None

    def __post_init__(self) -> None:
        self.check_map()

    def check_map(self, *launches: rrlab.Launch) -> None:
        """Refuse a file that `save_map` would refuse, so that no work is done in vain."""
        if self.map_file is not None:
            from rrlab.reports.saving import checked_target

            checked_target(self.map_file, launches, is_ours=_is_error_map)

    @property
    def limits(self) -> dict[str, Any]:
        return {"atol": self.atol, "rtol": self.rtol, "steps": self.steps}

    def compare(self, expected: rrlab.Result, actual: rrlab.Result) -> rrlab.Comparison:
        return rrlab.compare(expected, actual, ignore=self.ignore, **self.limits)

    def save_map(self, comparison: rrlab.Comparison, *launches: rrlab.Launch) -> None:
        if self.map_file is None:
            return
        from rrlab.reports.saving import save_file
        from rrlab.widgets.error_map import error_map

        picture = io.BytesIO()
        error_map(comparison).savefig(picture, format="png", metadata={"Software": _SOFTWARE})
        save_file(self.map_file, picture.getvalue(), launches, is_ours=_is_error_map)


def _is_error_map(file: Path) -> bool:
    """Maps were once saved with matplotlib's Software tag and no other text, so such a PNG counts too."""
    with file.open("rb") as stream:
        header = stream.read(_HEADER_BYTES).partition(b"IDAT")[0]
    is_ours = b"tEXtSoftware\0" + _SOFTWARE.encode() in header
    is_unmarked = b"tEXtSoftware\0Matplotlib" in header and len(re.findall(b"tEXt|iTXt|zTXt", header)) == 1
    return header.startswith(_PNG_SIGNATURE) and (is_ours or is_unmarked)


_IGNORE = click.option(
    "--ignore",
    metavar="WHAT",
    multiple=True,
    help="Leave out a surface's channel (56:3), bytes (alloc0:256-512) or an allocation (alloc0). Repeatable.",
)
_TOLERANCES = (
    click.option("--atol", type=click.FloatRange(min=0), metavar="X", help="Pass values this close."),
    click.option("--rtol", type=click.FloatRange(min=0), metavar="X", help="Pass values this close, relatively."),
    click.option("--steps", type=click.IntRange(min=0), metavar="N", help="Pass values N representable steps apart."),
)
_MAP = click.option(
    "--map",
    "map_file",
    metavar="PNG",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the per-block error map.",
)
comparing_options = option_group("criteria", Criteria, _IGNORE, *_TOLERANCES)
criteria_options = option_group("criteria", Criteria, _IGNORE, *_TOLERANCES, _MAP)
exact_options = option_group("criteria", Criteria, _IGNORE, _MAP)

against_option = click.option(
    "--against",
    type=click.Choice(["recording", "replay"]),
    help="Default: the recording, or a replay if none was made.",
)


def expected_result(launch: rrlab.Launch, against: str | None) -> rrlab.Result:
    """What `--against` chooses."""
    from rrlab.runners.resources import with_assumed_starts

    if against == "replay" or (against is None and has_only_ptx(launch)):
        return rrlab.replay(with_assumed_starts(launch))
    return launch.recorded
