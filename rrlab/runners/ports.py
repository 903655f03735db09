"""`open_port`: other code on the memory of a launch."""

from collections.abc import Sequence
from dataclasses import replace

from rrlab.capture.launch import Launch, check_is_launch
from rrlab.files import PathLike
from rrlab.languages.ptx.kernel import ported_kernel
from rrlab.languages.spirv.code import SpirvCode
from rrlab.languages.spirv.pipeline import AllocationPart, Descriptor, Pipeline
from rrlab.model.defaults import PtxSource, resolve_ptx
from rrlab.model.memory import checked_geometry
from rrlab.options import first_given, remembered
from rrlab.runners.contract import ARENA, PARAMETERS, WEIGHTS, existing_file, settle_contract


@remembered
def open_port(
    launch: Launch,
    code: PtxSource,
    *,
    kernel: str | None = None,
    grid: int | Sequence[int] | None = None,
    block: int | Sequence[int] | None = None,
    shared: int | None = None,
    weights: PathLike | None = None,
    subgroup: int = 32,
    fragments: str = "rdna4",
) -> Launch:
    """A Launch that runs a port on the memory of `launch`. Its `recorded` is the original's.

    - `code`: PTX, as text, a file, a library or a folder. Its kernel takes the launch's arguments.
    - `kernel`: by default the one with the launch's name, or else the only one.
    - `grid`, `block`, `shared`: by default the launch's. A kernel that requires a block gets that one.
    """
    check_is_launch(launch)
    original = launch.original or launch
    if str(code).endswith(".spv"):
        from rrlab.languages.spirv.pipeline import ImageArgument

        path = existing_file(code)
        grid = checked_geometry(first_given(grid, original.grid), 1, 0)[0]
        contract = settle_contract(original, path, weights=weights, grid=grid[:2])

        def whole(key, start=0):
            return AllocationPart(key, 0, original.allocations[key].size, start)

        bound = {PARAMETERS: contract.parameters, ARENA: tuple(whole(*each) for each in contract.arena.items())}
        bound[WEIGHTS] = bytes(16) if contract.weights is None else (whole(contract.weights),)
        if contract.weights_file:
            bound[WEIGHTS] = contract.weights_file.read_bytes()
        for offset, number in contract.bindings.items():
            key = contract.buffers.get(offset)
            bound[number] = (
                ImageArgument(offset) if offset not in contract.buffers else bytes(16) if key is None else (whole(key),)
            )
        bindings = tuple((Descriptor(0, number), each) for number, each in bound.items())
        pipeline = Pipeline(bindings, subgroup=subgroup, fragments=fragments, entry=kernel)
        shader = SpirvCode(path.name, path.read_bytes(), pipeline, contract.notes)
        defaults = replace(original.defaults, ptx=None, fuse=False)
        return replace(
            original,
            kernel=shader.entry,
            grid=grid,
            block=shader.block,
            shared=0,
            defaults=defaults,
            original=original,
            code=shader,
        )
    source = resolve_ptx(code)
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
