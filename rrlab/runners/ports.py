"""`open_port`: other code on the memory of a launch."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import DTypeLike

from rrlab.capture.dispatch import read_manifest
from rrlab.capture.launch import Launch, check_is_launch
from rrlab.errors import Error
from rrlab.files import PathLike, opened
from rrlab.languages.ptx.kernel import ported_kernel
from rrlab.languages.spirv.module import MAGIC
from rrlab.model.defaults import PtxSource, check_fuse, is_path, resolve_ptx
from rrlab.model.memory import checked_geometry
from rrlab.options import first_given, remembered
from rrlab.runners.bindings import Bindings, Constants, Push, ShaderBinder, read_code
from rrlab.runners.contract import existing_file
from rrlab.runners.dispatching import check_inputs
from rrlab.runners.manifests import bind_manifest

_SHADER_SOURCES = (".comp", ".glsl", ".hlsl", ".slang", ".spvasm")


@remembered
def open_port(
    launch: Launch | PathLike,
    code: PtxSource,
    *,
    kernel: str | None = None,
    grid: int | Sequence[int] | None = None,
    block: int | Sequence[int] | None = None,
    shared: int | None = None,
    fuse: bool | None = None,
    subgroup: int | None = None,
    fragments: str | None = None,
    constants: Constants | None = None,
    push: Push | None = None,
    bindings: Bindings | None = None,
    weights: PathLike | None = None,
    arena: int | None = None,
    arena_type: DTypeLike | None = None,
    unified_arena: bool = False,
    weights_arg: int | None = None,
    probe_threads: int | None = None,
    poison: bool = False,
) -> Launch:
    """A Launch that runs a port on the memory of `launch`. Its `recorded` is the original's.

    - `launch`: a Launch, or for a shader the path of a kvk manifest.
    - `code`: a SPIR-V file, or PTX as text, a file, a library or a folder. PTX takes the launch's arguments.
    - `kernel`: by default the one with the launch's name (of a shader, `main`), or else the only one.
    - `grid`, `block`, `shared`: by default the launch's. A shader, or a kernel that requires a block, has its own.
    - `fuse`: the default of its replays. That is the launch's for PTX, and False for a shader.

    The rest is for shaders. Without `bindings` they follow the stage contract, with `run_shader`'s keywords.

    - `subgroup`: 32 (the default) or 64. `fragments`: the layout of cooperative matrices, "rdna4", "rdna3" or "nvidia".
    - `constants`: specialisation constants, by id or by name.
    - `push`: bytes, a Path, "args", or a list of NumPy scalars and of names of regions, which give their addresses.
    - `bindings`: by number or (set, number), a region, an argument offset, "args", bytes, or a sampler in words. An
      array, Path, Texture or Surface is the port's own memory, and an array or file is the region "binding N".
    """
    check_fuse(fuse)
    staging = _given(
        weights=weights,
        arena=arena,
        arena_type=arena_type,
        unified_arena=unified_arena,
        weights_arg=weights_arg,
        probe_threads=probe_threads,
        poison=poison,
    )
    if (shader := _shader_file(code)) is None:
        check_is_launch(launch)
        assert isinstance(launch, Launch)
        for_shaders = _given(subgroup=subgroup, fragments=fragments, constants=constants, push=push, bindings=bindings)
        _refuse(for_shaders | staging, "is for shaders, and this port is PTX")
        return _ptx_port(launch.original or launch, code, kernel, grid, block, shared, fuse)

    spirv = read_code(shader, kernel, subgroup, fragments, constants)
    if block is not None and checked_geometry(1, block, 0)[1] != spirv.block:
        raise Error(f"A shader's block is its own, and that of {shader.name} is {spirv.block}, not {block!r}.")
    _refuse(_given(shared=shared or None), "does not apply to a shader, which declares all of its shared memory")
    if isinstance(launch, str | os.PathLike):
        _refuse(_given(bindings=bindings) | staging, "does not apply, as the manifest says what is bound")
        dispatch = read_manifest(existing_file(launch))
        binder = bind_manifest(spirv, dispatch, check_inputs(dispatch))
    else:
        check_is_launch(launch)
        binder = ShaderBinder(spirv, launch.original or launch)
        if bindings is None and binder.needs_contract:
            binder.bind_contract(shader, grid, **staging)
        else:
            _refuse(staging, "belongs to the stage contract, by which this shader is not bound")
            binder.bind_all(bindings)
    return binder.port(grid, push, bool(fuse))


def _ptx_port(
    original: Launch,
    code: PtxSource,
    kernel: str | None,
    grid: int | Sequence[int] | None,
    block: int | Sequence[int] | None,
    shared: int | None,
    fuse: bool | None,
) -> Launch:
    source = resolve_ptx(code)
    name, required_block, args = ported_kernel(source, kernel, original)
    grid, block, shared = checked_geometry(
        first_given(grid, original.grid),
        first_given(block, required_block, original.block),
        first_given(shared, original.shared),
    )
    defaults = replace(original.defaults, ptx=source, fuse=first_given(fuse, original.defaults.fuse))
    launch = replace(original, kernel=name, grid=grid, block=block, shared=shared, args=args, defaults=defaults)
    return replace(launch, original=original, code=None)


def _shader_file(code: PtxSource) -> Path | None:
    """None for anything that may be PTX."""
    if not is_path(code):
        return None
    path = Path(code)
    if path.suffix.lower() in _SHADER_SOURCES:
        raise Error(f"{path} is a shader's source. Compile it, as with glslang --target-env vulkan1.3 -g -o NAME.spv.")
    if path.suffix.lower() == ".spv":
        return existing_file(path)
    if not os.path.isfile(path):
        return None
    with opened(path, None) as file:
        return existing_file(path) if file.read(4) == MAGIC.to_bytes(4, "little") else None


def _given(**keywords: Any) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if value is not None and value is not False}


def _refuse(keywords: Mapping[str, object], reason: str) -> None:
    if keywords:
        raise Error(f"{next(iter(keywords))}= {reason}.")
