"""The `rrlab` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import sys
import traceback
from typing import Any

import click

import rrlab
from rrlab.cli.advice import TYPED_WORDS
from rrlab.cli.captures import extract, info, record
from rrlab.cli.compare import compare
from rrlab.cli.debugging import blame, check, device, why
from rrlab.cli.lab import lab
from rrlab.cli.output import INPUT_ERRORS, ExitCode, guard_streams, print_error, print_json
from rrlab.cli.replay import replay
from rrlab.cli.report import report
from rrlab.cli.runners import candidates, case, dispatch, stage
from rrlab.cli.scan import scan
from rrlab.cli.validate import validate
from rrlab.comparison.verdict import Status
from rrlab.errors import Error


class _Commands(click.Group):
    """Gives every failure its exit status. Python's and click's own is 1, which here means "different"."""

    def main(self, *args: Any, **keywords: Any) -> Any:
        guard_streams()
        try:
            return super().main(*args, **keywords)
        except Error as error:  # the help, or a failure's JSON, could not be written
            print_error(error)
            sys.exit(ExitCode.UNUSABLE)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        ctx.meta[TYPED_WORDS] = args[1:]
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(ExitCode.INTERRUPTED)
        except INPUT_ERRORS as error:
            message = print_error(error)
        except Exception:
            traceback.print_exc()
            message = "This is a bug in rrlab. Please report it with the traceback."
            click.echo(message, err=True)
        if ctx.meta.get("json"):
            print_json({"status": Status.UNJUDGED, "error": message})
        sys.exit(ExitCode.UNUSABLE)


@click.group(
    cls=_Commands,
    commands=[
        *(lab, info, replay, compare, blame, why, check, device, validate, report),
        *(extract, stage, dispatch, case, candidates, scan, record),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 equal or passed, 1 different or failed, 2 could not judge or unusable input.",
)
@click.version_option(rrlab.__version__)
def main() -> None:
    """Replay captured CUDA launches on a CPU, bit for bit, and find where a port goes wrong."""
    # A command builds many lasting objects and few cycles: looking for those took a third of a short replay.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
