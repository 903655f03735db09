"""A HIP port: a kernel of a code object on the memory and the arguments of a launch, started as d4r starts it.

The protocol is published in d4r's page on native kernels. Its replay tools settle the rest: a word that is 0 counts as
absent, and the grid that `d4r_grid_x` gives has one row.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rrlab.capture.launch import Launch
from rrlab.display import count_text, list_text, shape_text
from rrlab.errors import suggestion
from rrlab.languages.rdna.code import Preparation, RdnaCode
from rrlab.languages.rdna.code_object import CodeObject, CodeObjectError
from rrlab.languages.rdna.disassembler import read_code_object
from rrlab.model.memory import checked_geometry
from rrlab.options import first_given

_PREPARES, _FOLLOWS = "_prep", "_post1"
_PHASE = re.compile(r"_(prep|post[1-8])$")
_PREPARING_BLOCK = (128, 1, 1)


def code_object_port(
    original: Launch,
    file: Path,
    *,
    target: str | None = None,
    kernel: str | None = None,
    grid: int | Sequence[int] | None = None,
    block: int | Sequence[int] | None = None,
    shared: int | None = None,
) -> Launch:
    code = RdnaCode(file.name, *read_code_object(file, target, kernel or original.kernel), original.kernel)
    module = code.module
    name = _choose_kernel(module, kernel, original.kernel)
    notes, preparation = [], None
    own_block: Sequence[int] | None
    if name.endswith(_PREPARES) and name.removesuffix(_PREPARES) in module.kernels:
        _, own_grid, own_block = _preparation(module, name)
        own_shared = 0
    else:
        own_grid, own_block, own_shared = original.grid, module.kernels[name].required_block, original.shared
        if width := module.word("d4r_grid_x"):
            own_grid = width, 1, 1
            notes += [f"d4r_grid_x makes the grid {shape_text(own_grid)}."] if grid is None else []
        if depth := module.word("d4r_block_z"):
            own_block = *original.block[:2], depth
            notes += [f"d4r_block_z makes the block {shape_text(own_block)}."] if block is None else []
        if name + _PREPARES in module.kernels:
            preparation = _preparation(module, name + _PREPARES)
            blocks = count_text(preparation.grid[0], "block")
            notes.append(f"{preparation.kernel} runs first, in {blocks}. To debug it, open the port with that kernel.")
    if name + _FOLLOWS in module.kernels:
        lacking = f"d4r runs {name}{_FOLLOWS} after {name}, and rrlab runs no such later phases."
        if kernel is None:
            raise CodeObjectError(
                f"{file.name}: {lacking} To run the first alone, name it with kernel= (--port-kernel)."
            )
        notes.append(lacking)

    grid, block, shared = checked_geometry(
        first_given(grid, own_grid), first_given(block, own_block, original.block), first_given(shared, own_shared)
    )
    return replace(
        original,
        kernel=name,
        grid=grid,
        block=block,
        shared=shared,
        cluster=None,
        defaults=replace(original.defaults, ptx=None, fuse=False),
        notes=(*original.notes, *notes),
        original=original,
        code=replace(code, kernel=name, notes=tuple(notes), preparation=preparation),
    )


def _choose_kernel(module: CodeObject, wanted: str | None, default: str) -> str:
    """The one that is wanted, or has the launch's name, or is the only one. A name of C++ need not be mangled."""
    kernels, name = module.kernels, str(first_given(wanted, default))
    if name in kernels:
        return name
    found = [each for each in kernels if each.startswith(f"_Z{len(name)}{name}")]
    if not found and wanted is None:
        found = [each for each in kernels if each == (main := _PHASE.sub("", each)) or main not in kernels]
    if len(found) == 1:
        return found[0]
    if not kernels:
        raise CodeObjectError(f"{module.name} has no kernel.")
    if found:
        choice = "Choose the port with kernel= (--port-kernel)."
        raise CodeObjectError(f"{module.name} has the kernels {list_text(found)}. {choice}")
    raise CodeObjectError(
        f"{module.name} has no kernel {name!r}.{suggestion(name, kernels)} It has {list_text(kernels)}."
    )


def _preparation(module: CodeObject, kernel: str) -> Preparation:
    if not (blocks := module.word("d4r_prep_blocks")):
        raise CodeObjectError(
            f"{module.name} has the kernel {kernel}, but d4r_prep_blocks, the u32 that gives its grid, is missing or 0."
        )
    return Preparation(kernel, (blocks, 1, 1), _PREPARING_BLOCK)
