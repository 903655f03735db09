"""A scan's table, and writing it whole or not at all.

It holds only text and float64, which NetCDF and Zarr give back as they were.
"""

import math
import os
import shutil
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from rrlab.batch.report import Report
from rrlab.capture.capture import Capture
from rrlab.capture.layout import refuse_inside_capture
from rrlab.comparison.verdict import Status
from rrlab.dlss.validate import Row
from rrlab.errors import Error
from rrlab.files import PathLike, absolute, atomic_folder, list_folder

Cells: TypeAlias = dict[str, str | float]

TABLE_VERSION = 1
_FIGURES = ("differing", "max_abs", "max_steps", "psnr")
_LONGEST_PRINTED = 4096  # characters; a table of many launches should stay small
_LIBRARIES = {".nc": ("netCDF4", "h5netcdf"), ".zarr": ("zarr",)}
_ZARR_METADATA = {".zgroup", ".zattrs", ".zmetadata"}


def replay_cells(report: Report) -> Cells:
    comparison = report.comparison or {}
    blocks = comparison.get("blocks", {})
    cut = "\n[cut]" if len(report.printed) > _LONGEST_PRINTED else ""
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


def checked_target(path: PathLike, capture: Capture) -> Path:
    """Refuse before a long scan what would fail after it."""
    target = absolute(path)
    if (libraries := _LIBRARIES.get(target.suffix)) is None:
        raise Error(f"{target} must end in .nc for NetCDF, or in .zarr.")
    if not any(map(find_spec, libraries)):
        raise Error(f"Writing {target.name} needs {libraries[0]}. Install it with: pip install {libraries[0]}")
    if not os.path.isdir(target.parent):
        raise Error(f"{target} cannot be written: there is no folder {target.parent}.")
    refuse_inside_capture(target, capture.launches[0].capture_folders)
    _refuse_if_foreign(target)
    return target


def save_table(table: xr.Dataset, target: Path) -> None:
    _refuse_if_foreign(target)  # a scan is long, and the name may have been taken meanwhile
    with atomic_folder(target.parent) as staging:
        if target.suffix == ".nc":
            _write_netcdf(table, staging / target.name, target)
            return
        table.to_zarr(staging / target.name, zarr_format=2)
        if os.path.lexists(target):  # a folder cannot take the place of another in one step
            target.rename(old := staging / "replaced")
            (staging / target.name).rename(target)
            shutil.rmtree(old)


def _write_netcdf(table: xr.Dataset, path: Path, target: Path) -> None:
    try:
        table.to_netcdf(path)
    except (RuntimeError, OSError) as error:  # HDF5 hides the cause: no room comes as "HDF error" or as no permission
        said = error.strerror if isinstance(error, OSError) else error
        raise Error(f"{target} cannot be written ({said}). Check that the disk is not full.") from error


def _refuse_if_foreign(target: Path) -> None:
    is_replaceable = _is_scan_store if target.suffix == ".zarr" else _is_scan_file
    if os.path.lexists(target) and not is_replaceable(target):
        raise Error(f"{target} exists and is not the table of a scan, so it is left as it is.")


def _is_scan_file(file: Path) -> bool:
    """An empty one, as from mktemp, holds nothing to lose."""
    if not os.path.isfile(file):
        return False
    if os.path.getsize(file) == 0:
        return True
    try:
        with xr.open_datatree(file) as tree:
            return not tree.children and "capture" in tree.attrs and _are_scan_variables(set(map(str, tree.variables)))
    except (OSError, ValueError, RuntimeError):
        return False


def _is_scan_store(folder: Path) -> bool:
    if os.path.islink(folder) or not os.path.isfile(folder / ".zgroup"):
        return False
    return _are_scan_variables({entry.name for entry in list_folder(folder)} - _ZARR_METADATA)


def _are_scan_variables(names: set[str]) -> bool:
    """A table to which someone has added is theirs."""
    blank = replay_cells(Report("", None, "skipped")) | port_cells(Row("", None, "skipped"))
    return "replay_verdict" in names and names <= {"launch", "kernel", "frame", *blank}
