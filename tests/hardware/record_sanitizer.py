"""What compute-sanitizer's tools say of the kernels in tests/data/mistakes. It needs only the standard library.

python tests/hardware/record_sanitizer.py build           # kernels.ptx.xz, with nvcc
python tests/hardware/record_sanitizer.py record FOLDER   # on a card: sanitizer.json, and all that the tools printed
"""

import array
import ctypes
import json
import lzma
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parents[1] / "data" / "mistakes"
TOOLS = ("memcheck", "racecheck", "synccheck", "initcheck")
ELEMENTS = 1024
INPUT = array.array("f", (index * 389 % ELEMENTS for index in range(ELEMENTS)))
_SECONDS = 25
_BATCHES = 4


class Kernel(NamedTuple):
    blocks: int
    threads: int
    kind: str  # of the finding that it deserves; empty if it is right


_DECLARED = re.findall(
    r'^(?:RIGHT|WRONG)\((\w+), (\d+), (\d+)(?:, "(.*?)")?\)', (FOLDER / "kernels.cu").read_text(), re.M
)
KERNELS = {name: Kernel(int(blocks), int(threads), kind) for name, blocks, threads, kind in _DECLARED}


def ptx():
    return lzma.decompress((FOLDER / "kernels.ptx.xz").read_bytes()).decode()


def build():
    with tempfile.TemporaryDirectory() as scratch:
        made = Path(scratch, "kernels.ptx")
        subprocess.run(["nvcc", "-ptx", "-arch=sm_90a", "-lineinfo", "-o", made, "kernels.cu"], cwd=FOLDER, check=True)
        text = made.read_text()
    (FOLDER / "kernels.ptx.xz").write_bytes(lzma.compress(re.sub(r'(\.file\s+\d+ ").*/', r"\1", text).encode()))


def launch(cubin, names):
    """Run kernels until one of them fails, which ends the context. Making a context takes longer than all else."""
    cuda, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t(4 * ELEMENTS)
    context, module, function = (ctypes.c_void_p() for _ in range(3))
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == cuda.cuModuleLoad(ctypes.byref(module), cubin.encode()) == 0
    for name in names:
        assert cuda.cuModuleGetFunction(ctypes.byref(function), module, name.encode()) == 0
        arrays, gaps = ([ctypes.c_uint64() for _ in range(4)] for _ in range(2))
        for pointer, gap, contents in zip(
            arrays, gaps, (INPUT.tobytes(), bytes(size.value), bytes(size.value), None), strict=True
        ):
            assert cuda.cuMemAlloc_v2(ctypes.byref(gap), size) == cuda.cuMemAlloc_v2(ctypes.byref(pointer), size) == 0
            assert not contents or cuda.cuMemcpyHtoD_v2(pointer, contents, size) == 0
        assert not any(map(cuda.cuMemFree_v2, gaps))  # so that an overrun does not land in the next array
        arguments = (ctypes.c_void_p * 4)(*map(ctypes.addressof, arrays))
        blocks, threads, _ = KERNELS[name]
        assert cuda.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, None, arguments, None) == 0
        status = cuda.cuCtxSynchronize()
        print(f"{name} ended with status {status}", file=sys.stderr, flush=True)
        if status:
            return
        assert not any(map(cuda.cuMemFree_v2, arrays))


def verdict(output, name):
    """The headline of a tool's first report on a kernel. The card's own faults, which all pass on, are none."""
    for report in re.split(r"^=+ *$", output.replace("========= COMPUTE-SANITIZER", ""), flags=re.M):
        headline = re.search(r"^=+ ((?:Invalid|Uninitialized|Barrier error|Error: |Warning: ).*)", report, re.M)
        if headline and re.search(rf" at {name}\+0x", report):
            return re.split(r" (?:at|between|of size) ", headline[1])[0]
    return ""


def record(folder):
    (folder / "kernels.ptx").write_text(
        re.sub(r"^\s*\.(loc|file)\s.*", "", ptx(), flags=re.M)
    )  # so reports name the kernel
    subprocess.run(["ptxas", "-arch=sm_90a", "kernels.ptx", "-o", "kernels.cubin"], cwd=folder, check=True)
    verdicts = {name: dict.fromkeys(TOOLS, "did not finish") for name in KERNELS}

    def run(tool, names):
        while names:
            command = [
                "timeout",
                "-s",
                "KILL",
                str(_SECONDS),
                "compute-sanitizer",
                "--tool",
                tool,
                "--print-limit",
                "0",
            ]
            command += [
                "--show-backtrace",
                "no",
                sys.executable,
                "-S",
                __file__,
                "launch",
                folder / "kernels.cubin",
                *names,
            ]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            (folder / f"{names[0]}.{tool}.txt").write_text(done.stderr + done.stdout)
            ended = re.findall(r"^(\w+) ended with status", done.stderr, re.M)
            for name in ended:
                verdicts[name][tool] = verdict(done.stdout, name)
            names = names[max(len(ended), 1) :]

    with ThreadPoolExecutor(len(TOOLS) * _BATCHES) as pool:
        jobs = [pool.submit(run, tool, list(KERNELS)[first::_BATCHES]) for tool in TOOLS for first in range(_BATCHES)]
    for job in jobs:
        job.result()
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(each)}" for name, each in verdicts.items())
    (folder / "sanitizer.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["build"]:
            build()
        case ["launch", cubin, *names]:
            launch(cubin, names)
        case ["record", folder]:
            record(Path(folder))
        case _:
            sys.exit(__doc__)
