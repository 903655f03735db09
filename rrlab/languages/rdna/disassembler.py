"""Read a code object, and get its text from a saved listing or from llvm-objdump."""

import functools
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from rrlab.files import read_bytes, read_text
from rrlab.languages.rdna import limits
from rrlab.languages.rdna.bundles import chosen_object
from rrlab.languages.rdna.code_object import CodeObject, CodeObjectError
from rrlab.languages.rdna.syntax import parts_of

_VARIABLE = "RRLAB_OBJDUMP"
_OLDEST = 18  # the first LLVM that knows gfx12
_PROGRAM = re.compile(r"llvm-objdump(-\d+)?(\.exe)?")
_INSTALLATIONS = ("opt/rocm*/llvm/bin", "opt/rocm*/lib/llvm/bin", "usr/lib/llvm-*/bin", "usr/lib64/rocm/llvm/bin")
_INSIDE = ("bin", "llvm/bin", "lib/llvm/bin", "Library/bin")  # an installation or an environment
_ROOT = Path("/")
_VERSION_SECONDS = 30


def read_code_object(path: Path, target: str | None = None, kernel: str | None = None) -> tuple[bytes, str]:
    """The bare object in a file, and llvm-objdump's text of it. `chosen_object` says what the options choose."""
    module = chosen_object(path.name, read_bytes(path, limits.FILE_BYTES), target, kernel)
    stale = ""
    for saved in filter(os.path.isfile, (path.with_suffix(f".{module.target}.lst"), path.with_suffix(".lst"))):
        text = read_text(saved, limits.LISTING_BYTES)
        if (address := _first_difference(module, text, is_whole=True)) is None:
            return module.data, text
        stale = f"{saved.name} is not the listing of this {path.name}: they differ at {address:#x}. "
    program = find_objdump()
    if program is None:
        raise CodeObjectError(
            f"{stale}To decode {path.name}, rrlab needs llvm-objdump {_OLDEST} or later. It comes with ROCm and the "
            "HIP SDK, with `apt install llvm-19` and with `conda install -c conda-forge llvm-tools`. If you have it, "
            f"set {_VARIABLE} to its path. Or save its output for -d as {path.stem}.lst beside the object."
        )
    text = _disassembled(program, module.name, module.data, module.target)
    if (address := _first_difference(module, text, is_whole=False)) is not None:
        raise CodeObjectError(
            f"{path.name} is damaged: {program.name} finds other code at {address:#x} than is loaded."
        )
    return module.data, text


def _first_difference(module: CodeObject, text: str, *, is_whole: bool) -> int | None:
    """Between the encodings in a text and the object's code. Even a whole text leaves out runs of zeros."""
    unlisted = {each: bytearray(module.image[each.start : each.stop]) for each in module.code}
    listed, section = set(), range(0)
    for address, encoding, _ in filter(None, map(parts_of, text.split("\n"))):
        end = address + len(encoding)
        if address not in section:
            section = next((each for each in module.code if address in each), range(0))
        if end > section.stop or address in listed or module.image[address:end] != encoding:
            return address
        listed.add(address)
        unlisted[section][address - section.start : end - section.start] = bytes(len(encoding))
    missing = (each.stop - len(rest) for each, data in unlisted.items() if (rest := data.lstrip(b"\0")))
    return next(missing, None) if is_whole else None


def find_objdump() -> Path | None:
    """The one that the user has named, or else the newest."""
    if named := os.environ.get(_VARIABLE):
        if _version(Path(named)) < _OLDEST:
            raise CodeObjectError(f"{_VARIABLE} is {named}, which is no llvm-objdump {_OLDEST} or later for AMD GPUs.")
        return Path(named)
    programs = (each for folder in _folders() for each in folder.glob("llvm-objdump*") if _PROGRAM.fullmatch(each.name))
    distinct: dict[str, Path] = {}
    for each in programs:
        distinct.setdefault(os.path.realpath(each), each)
    newest = max(distinct.values(), key=_version, default=None)
    return newest if newest and _version(newest) >= _OLDEST else None


def _folders() -> Iterator[Path]:
    """Never a relative one, since the working folder may hold a stranger's files."""
    homes = [*map(os.environ.get, ("ROCM_PATH", "HIP_PATH", "CONDA_PREFIX")), sys.prefix]
    folders = [Path(home, inside) for home in homes if home for inside in _INSIDE]
    folders += map(Path, os.get_exec_path())
    folders += (each for pattern in _INSTALLATIONS for each in _ROOT.glob(pattern))
    if windows := os.environ.get("PROGRAMFILES"):
        folders += (*Path(windows).glob("AMD/ROCm/*/bin"), Path(windows, "LLVM/bin"))
    return (each for each in dict.fromkeys(folders) if each.is_absolute() and os.path.isdir(each))


@functools.cache
def _version(program: Path) -> int:
    """0 if it does not run, or was built without AMD's GPUs."""
    try:
        said = subprocess.run([program, "--version"], capture_output=True, timeout=_VERSION_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return 0
    found = re.search(rb"LLVM version (\d+)", said)
    return int(found[1]) if found and (b"amdgcn" in said or b"amdgpu" in said) else 0


@functools.lru_cache(maxsize=8)
def _disassembled(program: Path, name: str, data: bytes, target: str) -> str:
    """The first chip of a family has the instructions of all, and older programs know it too."""
    chip = "gfx1200" if target.startswith("gfx12") else "gfx1150" if target.startswith("gfx115") else "gfx1100"
    with tempfile.TemporaryFile() as given:
        given.write(data)
        given.seek(0)
        command = [str(program), "--disassemble", "--disassemble-zeroes", f"--mcpu={chip}", "-"]
        with subprocess.Popen(command, stdin=given, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            assert process.stdout
            timer = threading.Timer(limits.DISASSEMBLY_SECONDS, process.kill)
            timer.start()
            try:
                text = process.stdout.read(limits.LISTING_BYTES)
                process.stdout.close()  # which ends a program that has more to say
                status = process.wait()
            finally:
                timer.cancel()
    if status:
        raise CodeObjectError(
            f"{name} may be damaged: {program} -d fails on it, or passes the limit of {limits.DISASSEMBLY_SECONDS} "
            f"seconds or {limits.LISTING_BYTES:,} bytes."
        )
    return text.decode(errors="replace").replace("\r\n", "\n")
