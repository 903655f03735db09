"""Writing a scan's table for `rrlab scan`, whole or not at all."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import xarray as xr

from rrlab.batch.table import variable_names
from rrlab.capture.capture import Capture
from rrlab.capture.layout import refuse_inside_capture
from rrlab.errors import Error
from rrlab.files import PathLike, absolute, atomic_folder, list_folder

_LIBRARIES = {".nc": ("netCDF4", "h5netcdf"), ".zarr": ("zarr",)}
_ZARR_METADATA = {".zgroup", ".zattrs", ".zmetadata"}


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
    return "replay_verdict" in names and names <= variable_names()
