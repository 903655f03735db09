"""`open_port`: the memory of a launch under other code."""

from collections.abc import Sequence
from dataclasses import replace

from rrlab.capture.launch import Launch, check_is_launch
from rrlab.languages.ptx.kernel import ported_kernel
from rrlab.model.defaults import PtxSource, resolve_ptx
from rrlab.model.memory import checked_geometry
from rrlab.options import first_given, remembered


@remembered
def open_port(
    launch: Launch,
    code: PtxSource,
    *,
    kernel: str | None = None,
    grid: int | Sequence[int] | None = None,
    block: int | Sequence[int] | None = None,
    shared: int | None = None,
) -> Launch:
    """A Launch that runs a port on the memory of `launch`. Its `recorded` is the original's.

    - `code`: PTX, as text, a file, a library or a folder. Its kernel takes the launch's arguments.
    - `kernel`: by default the one with the launch's name, or else the only one.
    - `grid`, `block`, `shared`: by default the launch's. A kernel that requires a block gets that one.
    """
    check_is_launch(launch)
    original, source = launch.original or launch, resolve_ptx(code)
    name, required_block, args = ported_kernel(source, kernel, original)
    grid, block, shared = checked_geometry(
        first_given(grid, original.grid),
        first_given(block, required_block, original.block),
        first_given(shared, original.shared),
    )
    defaults = replace(original.defaults, ptx=source)
    return replace(
        original, kernel=name, grid=grid, block=block, shared=shared, args=args, defaults=defaults, original=original
    )
