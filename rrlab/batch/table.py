"""A scan's rows as an xarray table. It holds only text and float64, which NetCDF and Zarr give back as they were."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from rrlab.batch.report import Report
from rrlab.comparison.verdict import Status
from rrlab.dlss.validate import Row

Cells: TypeAlias = dict[str, str | float]

TABLE_VERSION = 1
_FIGURES = ("differing", "max_abs", "max_steps", "psnr")
_LONGEST_PRINTED = 4096  # characters; a table of many launches should stay small


def replay_cells(report: Report) -> Cells:
    comparison = report.comparison or {}
    blocks = comparison.get("blocks", {})
    cut = "\n[cut]" * (len(report.printed) > _LONGEST_PRINTED)
    return {
        "replay": report.outcome,
        "replay_status": report.status.value,
        "replay_verdict": _text(report.error or comparison.get("verdict", "")),
        "replay_numerics": report.numerics or "",
        **_numbers("replay_blocks", blocks, ("total", "differing")),
        **_numbers("replay", comparison.get("figures", {}), _FIGURES),
        "replay_notes": _lines([*report.notes, *comparison.get("notes", ())]),
        "replay_printed": _text(report.printed[:_LONGEST_PRINTED] + cut),
    }


def port_cells(row: Row) -> Cells:
    validation = row.validation or {}
    against = validation.get("against", "")
    figures = validation["checks"][f"port against {against}"]["comparison"]["figures"] if validation else {}
    return {
        "port": row.outcome,
        "port_status": row.status.value,
        "port_verdict": _text(row.error or validation.get("verdict", "")),
        "port_against": against,
        **_numbers("port_blocks", validation.get("blocks", {}), ("total", "differing", "failed")),
        **_numbers("port", figures, _FIGURES),
        "port_notes": _lines(validation.get("notes", ())),
    }


def variable_names() -> set[str]:
    """All that a table can have."""
    blank = replay_cells(Report("", None, "skipped")) | port_cells(Row("", None, "skipped"))
    return {"launch", "kernel", "frame", *blank}


def build_table(labels: Sequence[tuple[str, str, int]], rows: Sequence[Cells], attrs: Mapping[str, str]) -> xr.Dataset:
    """`labels` has each launch's folder, kernel and frame."""
    folders, kernels, frames = zip(*labels, strict=True)
    coords = {
        "launch": ("launch", _column([*map(_text, folders)])),
        "kernel": ("launch", _column([*map(_text, kernels)])),
        "frame": ("launch", np.array(frames, np.int64)),
    }
    columns = {name: ("launch", _column([row[name] for row in rows])) for name in rows[0]}
    return xr.Dataset(columns, coords, {"version": TABLE_VERSION, **{key: _text(each) for key, each in attrs.items()}})


def statuses_due(table: xr.Dataset) -> list[Status]:
    """Of every replay and validation but those that had nothing to be judged by, such as a launch never recorded."""
    return [
        Status(status)
        for side in sides_of(table)
        for outcome, status in zip(table[side].values, table[f"{side}_status"].values, strict=True)
        if outcome not in ("not compared", "skipped")
    ]


def sides_of(table: xr.Dataset) -> list[str]:
    return [side for side in ("replay", "port") if side in table]


def _column(cells: Sequence[str | float]) -> np.ndarray[Any, Any]:
    return np.array(cells, object if isinstance(cells[0], str) else np.float64)


def _numbers(prefix: str, values: Mapping[str, Any], names: Sequence[str]) -> Cells:
    """What was not measured is NaN, since 0 would read as no difference."""
    return {f"{prefix}_{name}": float(values.get(name, math.nan)) for name in names}


def _lines(notes: Sequence[str]) -> str:
    return _text("\n".join(dict.fromkeys(notes)))


def _text(text: str) -> str:
    """NetCDF takes neither NUL nor the surrogates of an undecodable file name."""
    return text.replace("\0", "\\0").encode(errors="backslashreplace").decode()
