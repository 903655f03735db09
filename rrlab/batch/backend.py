"""`xr.open_datatree(path, engine="rrlab")`.

xarray imports this module whenever anyone opens any file, so the rest of rrlab is imported only when it is asked for.
"""

from typing import Any

import xarray as xr
from xarray.backends import BackendEntrypoint


class CaptureBackend(BackendEntrypoint):
    """A group for each launch folder, with the groups `before` and, if it was recorded, `after`."""

    description = "Open a capture of CUDA launches lazily"
    supports_groups = True
    open_dataset_parameters = ("filename_or_obj", "drop_variables", "group", "regions", "log", "dump")

    def open_dataset(self, filename_or_obj: Any, *, group: str | None = None, **keywords: Any) -> xr.Dataset:
        from rrlab.batch.tree import open_groups

        return open_groups(filename_or_obj, group, with_children=False, **keywords)["/"]

    def open_groups_as_dict(
        self, filename_or_obj: Any, *, group: str | None = None, **keywords: Any
    ) -> dict[str, xr.Dataset]:
        from rrlab.batch.tree import open_groups

        return open_groups(filename_or_obj, group, with_children=True, **keywords)

    def open_datatree(self, filename_or_obj: Any, **keywords: Any) -> xr.DataTree:
        return xr.DataTree.from_dict(self.open_groups_as_dict(filename_or_obj, **keywords))
