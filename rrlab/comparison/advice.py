"""The call of `blame` that a failed verdict on a port points to."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rrlab.capture.launch import Launch, Result
from rrlab.model.launch import has_code
from rrlab.numerics.formats import format_of
from rrlab.options import Call, call_of

FIND_THE_LINE = "find the line"  # the name of the fact
_OF_A_SHADER = ("grid", "arena", "unified_arena", "weights_arg", "probe_threads", "poison", "subgroup")


def blame_facts(port: object, options: Mapping[str, Any]) -> list[tuple[str, object]]:
    """One fact if `port` is a port, its replay or a shader's run, and the original has code. `options` are blame's."""
    launch = port.launch if isinstance(port, Result) else port
    if not isinstance(launch, Launch) or not has_code(launch.original or launch):
        return []
    if run := call_of(port, "run_shader"):
        return [(FIND_THE_LINE, _call_text("blame", ["launch", _opening_text(run)], options))]
    return [(FIND_THE_LINE, _call_text("blame", ["launch", "port"], options))] if launch.original else []


def file_blame_facts(file: Path, options: Mapping[str, Any]) -> list[tuple[str, object]]:
    """For a port that was given as the file of its code."""
    opening = _call_text("open_port", ["launch", repr(str(file))], {})
    return [(FIND_THE_LINE, _call_text("blame", ["launch", opening], options))]


def replay_options(result: object) -> dict[str, Any]:
    """The keywords of a replay that `blame` takes too."""
    given = call.arguments if (call := call_of(result, "replay")) else {}
    options = {name: given.get(name) for name in ("numerics", "fuse", "samplers", "max_steps")}
    return options | ({"out_of_range": "zero"} if given.get("out_of_range") == "zero" else {})


def _opening_text(run: Call) -> str:
    given = run.arguments
    options = {name: given[name] for name in _OF_A_SHADER if given[name] is not False}
    options["subgroup"] = None if given["subgroup"] == 32 else given["subgroup"]
    options["weights"] = given["weights"] and str(run.folder / given["weights"])
    options["arena_type"] = None if given["arena_type"] is None else format_of(given["arena_type"]).name
    return _call_text("open_port", ["launch", repr(str(run.folder / given["shader"]))], options)


def _call_text(function: str, arguments: list[str], options: Mapping[str, Any]) -> str:
    keywords = [f"{name}={value!r}" for name, value in options.items() if value is not None]
    return f"rrlab.{function}({', '.join([*arguments, *keywords])})"
