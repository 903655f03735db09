"""`run_cuda`: run a launch's PTX on a local NVIDIA GPU."""

import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from rrlab.capture.launch import Launch, Result, check_is_launch, load_result
from rrlab.capture.ptx import choose_module
from rrlab.devices.child import IMPORT_ROOT, check_timeout, ending, run_child
from rrlab.devices.cuda.child import NOTES_FILE
from rrlab.devices.cuda.driver import Driver
from rrlab.errors import Error, ReplayError
from rrlab.model.defaults import Defaults, ModuleText, PtxSource, choose_fuse, choose_ptx
from rrlab.model.images import EXAMPLE
from rrlab.text import decode_text

# With a rounding mode of its own, an instruction is never contracted.
_WITHOUT_ROUNDING = re.compile(r"(?<![\w.])(add|sub|mul)(?=(?:\.ftz|\.sat)*\.(?:f32|f64|b?f16)(?:x2)?\s)")


class GpuRun(Result):
    """A Result of a GPU. `printed` is the output of printf."""

    printed: str


def run_cuda(launch: Launch, ptx: PtxSource | None = None, *, fuse: bool | None = None, timeout: float = 120) -> GpuRun:
    """Run the launch or port on the first NVIDIA GPU, and return the memory afterwards.

    `ptx` and `fuse` are as for `replay`. The kernel runs in a child process that ends after `timeout` seconds, so
    neither a fault nor an endless loop harms this one.
    """
    _check(launch)
    check_timeout(timeout)
    fuse = choose_fuse(fuse, launch.defaults)
    kernel, module, notes = choose_module(choose_ptx(ptx, launch.defaults, launch.kernel), launch.kernel)
    text = module.text if fuse else without_contraction(module.text)
    Driver()  # so that its absence is told before anything is copied
    with tempfile.TemporaryDirectory(prefix="rrlab-") as folder:
        capture, out = Path(folder, "capture"), Path(folder, "out")
        defaults = Defaults(ModuleText(module.name, text.encode()))
        replace(launch, kernel=kernel, defaults=defaults, original=None, declared_regions=(), recording="").save(
            capture
        )
        printed = _run(Path(folder), [capture, out], f"{module.name}: {kernel}", timeout)
        stored = load_result(launch, out)
        result = GpuRun(
            launch,
            {key: data.copy() for key, data in stored.buffers.items()},
            {key: data.copy() for key, data in stored.surfaces.items()},
            origin="GPU",
            fuse=fuse,
            notes=[*notes, *(out / NOTES_FILE).read_text(encoding="utf-8").splitlines()],
        )
    result.printed = printed
    return result


def without_contraction(ptx: str) -> str:
    """A driver has no switch for this, as ptxas has."""
    return _WITHOUT_ROUNDING.sub(r"\1.rn", ptx)


def _check(launch: Launch) -> None:
    check_is_launch(launch)
    if launch.code:
        raise Error(f"CUDA cannot run {launch.code.name}. rrlab.run_shader runs a shader on a GPU.")
    for offset in launch.lost_pointers:
        raise Error(f"The argument at offset {offset} points to memory that was not captured.")
    for offset, image in launch.images.items():
        if image.problem:
            raise Error(f"The image at argument offset {offset} cannot be put on the GPU. {image.problem}")
        if image.kind == "texture" and image.sampler is None:
            raise Error(f"Texture {offset} has no sampler. Open the capture with samplers={{{offset}: {EXAMPLE!r}}}.")


def _run(folder: Path, arguments: list[Path], what: str, timeout: float) -> str:
    output, errors = folder / "stdout", folder / "stderr"
    with output.open("wb") as stdout, errors.open("wb") as stderr:
        command: list[str | Path] = [sys.executable, "-m", "rrlab.devices.cuda.child", *arguments]
        code = run_child(command, stdout=stdout, stderr=stderr, timeout=timeout, cwd=IMPORT_ROOT)
    if code is None:
        raise ReplayError(f"{what} did not end on the GPU within {timeout:g} s. If it should, raise timeout=.")
    if code:
        cause = decode_text(errors.read_bytes()).strip() or f"Its process {ending(code)}."
        raise ReplayError(f"{what} did not run on the GPU. {cause}")
    return decode_text(output.read_bytes())
