"""The public `open_capture` and `Launch`, whose launches of K and M layers get those layers' regions."""

from rrlab.capture.capture import Capture, RegionsSource, read_capture
from rrlab.capture.launch import Launch
from rrlab.dlss.regions import known_regions
from rrlab.files import PathLike
from rrlab.model.defaults import PtxSource
from rrlab.model.images import Samplers

__all__ = ["Launch", "open_capture"]

Launch.region_finder = known_regions


def open_capture(
    path: PathLike,
    *,
    ptx: PtxSource | None = None,
    numerics: str | None = None,
    fuse: bool | None = None,
    regions: RegionsSource | None = None,
    samplers: Samplers | None = None,
    log: PathLike | None = None,
    dump: PathLike | None = None,
) -> Capture:
    """Open a capture's root, a folder of launch folders, or one launch folder. No bulk data is read.

    `ptx`, `numerics` and `fuse` become the defaults of every later call on its launches. `regions` is a regions file,
    Regions by kernel name, or just Regions when there is one kernel. `log` and `dump` name parts that are not in their
    usual places, by a path from the current folder or from the capture's root. `samplers` sets those of textures,
    by argument offset, in every launch that has one there: {48: "linear,clamp,normalized"}.
    """
    return read_capture(
        path,
        ptx=ptx,
        numerics=numerics,
        fuse=fuse,
        regions=regions,
        samplers=samplers,
        log=log,
        dump=dump,
        find_regions=known_regions,
    )
