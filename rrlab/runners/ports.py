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
from rrlab.files import PathLike, absolute, existing_file, opened
from rrlab.languages.ptx.kernel import ported_kernel
from rrlab.languages.rdna.files import holds_code_object
from rrlab.languages.spirv.module import MAGIC
from rrlab.model.defaults import PtxSource, check_fuse, is_path, resolve_ptx
from rrlab.model.memory import checked_cluster, checked_geometry
from rrlab.options import first_given, remembered
from rrlab.runners.bindings import Bindings, Constants, Push, ShaderBinder, read_code
from rrlab.runners.dispatching import check_inputs
from rrlab.runners.manifests import bind_manifest

_SHADER_SOURCES = (".comp", ".glsl", ".hlsl", ".slang", ".spvasm")
_BUILDING_HIP = "hipcc --genco --offload-arch=gfx1201 -gline-tables-only -o NAME.hsaco"


@remembered
def open_port(
    launch: Launch | PathLike,
    code: PtxSource,
    *,
    kernel: str | None = None,
    grid: int | Sequence[int] | None = None,
    block: int | Sequence[int] | None = None,
    shared: int | None = None,
    cluster: int | Sequence[int] | None = None,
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
    target: str | None = None,
) -> Launch:
    """A Launch that runs a port on the memory of `launch`. Its `recorded` is the original's.

    - `launch`: a Launch, or for a shader the path of a kvk manifest.
    - `code`: a SPIR-V file; an AMD code object or a bundle of them; or PTX as text, a file, a library or a folder.
      A code object and PTX take the launch's arguments.
    - `kernel`: by default the one with the launch's name (of a shader, `main`), or else the only one.
    - `grid`, `block`, `shared`: by default the launch's. A shader, or a kernel that requires a block, has its own.
    - `cluster`: of PTX. By default the one that its kernel requires, or else the launch's.
    - `fuse`: the default of its replays. That is the launch's for PTX, and False for a shader.
    - `target`: which object of a bundle runs, such as "gfx1201".

    A code object is started as d4r starts it: its kernel NAME_prep runs first, and its `d4r_grid_x` and `d4r_block_z`
    hold unless `grid` or `block` is given. `kernel="NAME_prep"` opens that preparation itself.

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
    for_shaders = _given(subgroup=subgroup, fragments=fragments, constants=constants, push=push, bindings=bindings)
    if (file := _code_object_file(code)) is not None:
        from rrlab.languages.rdna.protocol import code_object_port  # slow to import

        check_is_launch(launch)
        assert isinstance(launch, Launch)
        _refuse(for_shaders | staging, "is for shaders, and this port is a code object")
        _refuse(_given(fuse=fuse), "does not apply to a code object, whose compiler has contracted all that it will")
        _refuse(_given(cluster=cluster), "is for PTX, and this port is a code object")
        original = launch.original or launch
        port = code_object_port(original, file, target=target, kernel=kernel, grid=grid, block=block, shared=shared)
        return replace(port, code_folder=file.parent)
    _refuse(_given(target=target), "chooses an AMD code object from a bundle, and this port is none")
    if (shader := _shader_file(code)) is None:
        check_is_launch(launch)
        assert isinstance(launch, Launch)
        _refuse(for_shaders | staging, "is for shaders, and this port is PTX")
        return _ptx_port(launch.original or launch, code, kernel, grid, block, shared, cluster, fuse)

    _refuse(_given(cluster=cluster), "is for PTX, and this port is a shader")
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
    return replace(binder.port(grid, push, bool(fuse)), code_folder=absolute(shader).parent)


def _ptx_port(
    original: Launch,
    code: PtxSource,
    kernel: str | None,
    grid: int | Sequence[int] | None,
    block: int | Sequence[int] | None,
    shared: int | None,
    cluster: int | Sequence[int] | None,
    fuse: bool | None,
) -> Launch:
    source = resolve_ptx(code)
    name, required, args = ported_kernel(source, kernel, original)
    grid, block, shared = checked_geometry(
        first_given(grid, original.grid),
        first_given(block, required.get("reqntid"), original.block),
        first_given(shared, original.shared),
    )
    defaults = replace(original.defaults, ptx=source, fuse=first_given(fuse, original.defaults.fuse))
    launch = replace(original, kernel=name, grid=grid, block=block, shared=shared, args=args, defaults=defaults)
    cluster = checked_cluster(first_given(cluster, required.get("reqnctapercluster"), original.cluster))
    folder = absolute(code).parent if is_path(code) and os.path.isfile(code) else None
    return replace(launch, cluster=cluster, original=original, code=None, code_folder=folder)


def _code_object_file(code: PtxSource) -> Path | None:
    if not is_path(code):
        return None
    if (path := absolute(code)).suffix.lower() == ".hip":
        raise Error(f"{path} is a HIP source. Compile it, as with {_BUILDING_HIP}.")
    return path if holds_code_object(path) else None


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
