"""`rrlab record`."""

import sys

import click

from rrlab.cli.output import ExitCode
from rrlab.devices.recorder.request import DEFAULT_MAX_BYTES, Request
from rrlab.display import count_text, size_text

_GIB = 1 << 30
_NO_SHARED_PYTHON = "This Python has no libpython to load, so it can record only programs that are written in Python."


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-o", "--out", required=True, metavar="DIR", help="A new or empty folder for the capture.")
@click.option("--kernel", default="", metavar="TEXT", help="Only kernels whose name contains this.")
@click.option("--skip", default=0, metavar="N", help="Pass over the first N launches of those.")
@click.option("--limit", type=int, metavar="N", help="Keep N launches.  [default: all]")
@click.option(
    "--max-size",
    type=click.FloatRange(0, 1 << 20, min_open=True),
    default=DEFAULT_MAX_BYTES / _GIB,
    show_default=True,
    metavar="GIB",
    help="The most that the capture may take on disk.",
)
@click.argument("command", nargs=-1, required=True)
def record(out: str, kernel: str, skip: int, limit: int | None, max_size: float, command: tuple[str, ...]) -> None:
    """Run a CUDA program, and record its launches.

    For example: rrlab record -o capture --kernel softmax -- python train.py
    """
    from rrlab.devices.recorder.command import record_command, shared_python

    code, journal = record_command(Request(out, kernel, skip, limit, round(max_size * _GIB)), command)
    lines = [f"Recorded {count_text(journal.recorded, 'launch', 'launches')} in {out} ({size_text(journal.bytes)})."]
    lines += journal.lines()
    if not journal.seen and shared_python() is None:
        lines.append(_NO_SHARED_PYTHON)
    if code:
        lines.append(f"The program ended with status {code}.")
    click.echo("\n".join(lines), err=True)
    sys.exit(ExitCode.UNUSABLE if not journal.recorded else ExitCode.DIFFERENT if code else ExitCode.PASSED)
