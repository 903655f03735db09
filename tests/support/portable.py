"""Build plain CUDA source with a bare clang, as HIP or to PTX. `tests/data/portable.h` stands in for the headers."""

import functools
import subprocess
import tempfile
from pathlib import Path

from tests.support.rdna import CLANG

HEADER = Path(__file__).parents[1] / "data" / "portable.h"
PTX = "sm_80"

_FOLDER = tempfile.TemporaryDirectory()


def binary_name(target):
    return "port.ptx" if target == PTX else "port.hsaco"


def command(target):
    """Less the source and the output. `target` is `PTX`, or a Radeon such as "gfx1201". Nothing is contracted."""
    language = "-x cuda --cuda-feature=+ptx78 -S" if target == PTX else "-x hip --no-gpu-bundle-output -c"
    fixed = f"{language} --offload-arch={target} --cuda-device-only -nogpuinc -nogpulib -ffp-contract=off -w"
    return [CLANG, *fixed.split(), "-fdebug-compilation-dir=.", "-I.", "-include", HEADER.name]


def build_in(folder, source, target, *options):
    """The path of the binary. The folder also gets the source as `port.cu`, and the headers."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "port.cu").write_text(source, encoding="utf-8")
    (folder / HEADER.name).write_bytes(HEADER.read_bytes())
    (folder / "cuda_fp16.h").touch()
    arguments = [*command(target), *options, "port.cu", "-o", binary_name(target)]
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / binary_name(target)


@functools.cache
def built(source, target, *options):
    return build_in(Path(tempfile.mkdtemp(dir=_FOLDER.name)), source, target, *options)
