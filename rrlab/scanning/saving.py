"""Writing a scan's table for `rrlab scan`, whole or not at all."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import xarray as xr

from rrlab.capture import Capture
from rrlab.capture.files import PathLike, absolute, staged
from rrlab.capture.layout import refuse_inside_capture
from rrlab.errors import Error

_LIBRARIES = {".nc": ("netCDF4", "h5netcdf"), ".zarr": ("zarr",)}


def checked_target(path: PathLike, capture: Capture) -> Path:
    """Refuse before a long scan what would fail after it."""
    target = absolute(path)
    if (libraries := _LIBRARIES.get(target.suffix)) is None:
        raise Error(f"{target} must end in .nc for NetCDF, or in .zarr.")
    if not any(map(find_spec, libraries)):
        raise Error(f"Writing {target.name} needs {libraries[0]}. Install it with: pip install {libraries[0]}")
    if not os.path.isdir(target.parent):
        raise Error(f"{target} cannot be written: there is no folder {target.parent}.")
    refuse_inside_capture(target, capture.launches[0]._capture_folders)
    is_replaceable = _is_scan_store if target.suffix == ".zarr" else os.path.isfile
    if os.path.lexists(target) and not is_replaceable(target):
        raise Error(f"{target} exists and is not the table of a scan, so it is left as it is.")
    return target


def save_table(table: xr.Dataset, target: Path) -> None:
    with staged(target.parent) as staging:
        if target.suffix == ".nc":
            table.to_netcdf(staging / target.name)
            return
        table.to_zarr(staging / target.name, zarr_format=2)
        if os.path.lexists(target):  # a folder cannot take the place of another in one step
            target.rename(old := staging / "replaced")
            (staging / target.name).rename(target)
            shutil.rmtree(old)


def _is_scan_store(folder: Path) -> bool:
    has_parts = os.path.isfile(folder / ".zgroup") and os.path.isdir(folder / "replay_verdict")
    return has_parts and not os.path.islink(folder)
