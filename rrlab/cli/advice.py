"""The `rrlab blame` command that a failed verdict on a port points to."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

import rrlab
from rrlab.cli.options import PortOptions
from rrlab.text import command_line

if TYPE_CHECKING:
    from rrlab.display import Displayed

TYPED_WORDS = "words"  # the key of a subcommand's arguments in click's `meta`
OPENING = ("kernel", "frame", "ptx", "numerics", "fuse", "regions", "samplers", "log", "dump")
COMPARING = ("ignore", "atol", "rtol", "steps")
OF_THE_PORT = tuple(each.name for each in fields(PortOptions))


def shown(verdict: Displayed) -> str:
    """Its repr, without the call of `blame` that is meant for Python."""
    from rrlab.comparison.advice import FIND_THE_LINE

    summary = verdict.describe()
    return replace(summary, facts=[fact for fact in summary.facts if fact[0] != FIND_THE_LINE]).text()


def typed_options(*names: str) -> list[str]:
    """Those options of the running command, as they were typed."""
    ctx = click.get_current_context()
    values, _, given = ctx.command.make_parser(ctx).parse_args(list(ctx.meta[TYPED_WORDS]))
    words = []
    for option in dict.fromkeys(given):
        if isinstance(option, click.Option) and option.name in names:
            value = values[option.name]
            if option.is_flag:
                words.append(option.opts[0] if value else option.secondary_opts[0])
            else:
                words += [f"{option.opts[0]}={each}" for each in (value if option.multiple else [value])]
    return words


def option_words(values: Mapping[str, object]) -> list[str]:
    """By the names of keywords. None and False are left out."""
    given = {
        name.replace("_", "-"): value for name, value in values.items() if value is not None and value is not False
    }
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()]


def blame_advice(launch: rrlab.Launch, capture: Path, words: Collection[str], *, has_port: bool = True) -> list[str]:
    """Lines to print: none if the original has no code to replay. Without `has_port`, only its output is known."""
    from rrlab.model.launch import has_code

    if not has_code(launch.original or launch):
        return []
    start = ["rrlab", "blame", f"./{capture}" if str(capture).startswith("-") else str(capture)]
    if has_port:
        return ["To find the line at fault:", f"  {command_line([*start, *words])}"]
    command = command_line([*start, "FILE", *words])
    return [
        "To find the line at fault, put the port's PTX, SPIR-V or code object in the place of FILE:",
        f"  {command}",
    ]
