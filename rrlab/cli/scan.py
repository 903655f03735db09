"""`rrlab scan`."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

import rrlab
from rrlab.cli.options import (
    COUNT,
    PATH,
    Criteria,
    Selection,
    capture_options,
    comparing_options,
    max_steps_option,
    option_group,
    out_of_range_option,
)
from rrlab.cli.output import echo, json_option, print_json
from rrlab.comparison.verdict import Status
from rrlab.text import printable_line

if TYPE_CHECKING:
    import xarray as xr

    from rrlab.executors import Executor


@dataclass
class _ScanOptions:
    port: Path | None
    state: Path | None
    out_of_range: Literal["error", "zero"]
    max_steps: int | None
    variant: str | None
    port_numerics: str | None
    real_capture: bool
    threads: int | None


_scan_options = option_group(
    "settings",
    _ScanOptions,
    click.option("--port", type=PATH, help="Also validate this folder, which has an output folder for each launch."),
    click.option("--state", metavar="FILE", type=PATH, help="Keep finished rows in this file, and resume from it."),
    out_of_range_option("error"),
    max_steps_option,
    click.option("--variant", metavar="NAME", help="Of the model that validates the port."),
    click.option("--port-numerics", metavar="PROFILE", help="For validating the port. Default: ideal."),
    click.option("--real-capture", is_flag=True, help="Validate with the looser limits, for a game's data."),
    click.option("--threads", metavar="N", type=COUNT, help="CPU threads. Default: every core, or 1 in a worker."),
)


@click.command()
@capture_options
@_scan_options
@click.option("-o", "--out", metavar="TABLE", type=PATH, help="Save the table as NAME.nc or NAME.zarr.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, such as tcp://HOST:8786.")
@comparing_options
@json_option
def scan(
    selection: Selection,
    settings: _ScanOptions,
    out: Path | None,
    scheduler: str | None,
    criteria: Criteria,
    as_json: bool,
) -> None:
    """Replay and validate a whole capture, into one table."""
    from rrlab.batch.table import checked_target, save_table, sides_of, statuses_due

    capture = selection.capture
    target = out and checked_target(out, capture)
    with _cluster(scheduler) as executor:
        table = rrlab.scan(capture, **vars(settings), **criteria.limits, ignore=criteria.ignore, executor=executor)
    if target:
        save_table(table, target)
    due = statuses_due(table)
    status = Status.overall(due)
    if as_json:
        _print_rows(table, status)
    else:
        for side in sides_of(table):
            _print_side(table, side)
    if not due:
        echo("Could not judge: no launch has both PTX and a recording, and no port was validated.", err=True)
    sys.exit(status.exit_code)


@contextmanager
def _cluster(address: str | None) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
        from distributed.comm.addressing import resolve_address
    except ImportError:
        raise rrlab.Error('--scheduler needs Dask. Install it with: pip install "rrlab[dask]"') from None
    try:
        resolve_address(address)  # a Client that is given a malformed one takes a minute to close
        client = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise rrlab.Error(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        yield client


def _print_rows(table: xr.Dataset, status: Status) -> None:
    from rrlab.comparison.comparison import json_ready

    columns = {name: table[name].values.tolist() for name in (*table.coords, *table.data_vars)}
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    print_json({"status": status.value, "launches": json_ready(rows)})


def _print_side(table: xr.Dataset, side: str) -> None:
    """The launches that need attention, and the totals."""
    outcomes = table[side].values
    for launch, outcome, verdict in zip(table["launch"].values, outcomes, table[f"{side}_verdict"].values, strict=True):
        if outcome == "error":
            echo(printable_line(f"{launch}: {side} error: could not judge: {verdict}"))
        elif outcome in ("different", "failed"):
            echo(printable_line(f"{launch}: {side} {verdict}"))
    echo(f"{side}: " + ", ".join(f"{count:,} {outcome}" for outcome, count in Counter(outcomes).items()))
