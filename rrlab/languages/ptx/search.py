"""Collects the PTX modules in a file or a folder."""

import mmap
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from rrlab.errors import PtxError
from rrlab.languages.ptx import limits
from rrlab.languages.ptx.cubin import embedded_ptx, is_cubin
from rrlab.languages.ptx.fatbin import FileBytes, read_fatbins
from rrlab.languages.ptx.module_text import PTX_MARK, ModuleText, entries_called, text_module


class Search(NamedTuple):
    where: str
    modules: tuple[ModuleText, ...]
    problems: tuple[str, ...] = ()  # damage that may have hidden a module
    machine_code: tuple[str, ...] = ()  # what was there in place of PTX

    def defining(self, kernel: str | None) -> list[ModuleText]:
        """The modules that define a kernel; all of them for None."""
        return [module for module in self.modules if kernel is None or entries_called(kernel, module)]


class _FileVersion(NamedTuple):
    """Changes when the file does."""

    path: Path
    size: int
    stamp: tuple[int, ...]


def search_path(path: Path) -> Search:
    """The modules of a file, of the files directly in a folder, or the one that `FILE#N` names."""
    try:
        if path.is_dir():
            files = sorted(file for file in path.iterdir() if file.is_file() and not file.name.startswith("."))
            return _search(str(path), tuple(map(_version, files)), in_folder=True)
        if path.is_file():
            return _search(str(path), (_version(path),), in_folder=False)
        name, _, number = path.name.rpartition("#")
        if name and number.isdecimal() and (path.parent / name).is_file():
            return _numbered(search_path(path.parent / name), path)
    except OSError as error:
        raise PtxError(f"{error.filename or path}: cannot be read: {error.strerror}.") from error
    raise PtxError(f"{path}: no such file or folder. Give a .ptx file, a fatbin, a DLL, a .so or a folder of them.")


def _numbered(search: Search, path: Path) -> Search:
    modules = tuple(module for module in search.modules if module.name == path.name)
    if not modules:
        raise PtxError(f"{path}: no readable module has this number. `rrlab extract` lists those of {search.where}.")
    return Search(str(path), modules)


def _version(path: Path) -> _FileVersion:
    status = path.stat()
    return _FileVersion(path.absolute(), status.st_size, (status.st_ino, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=4)
def _search(where: str, files: tuple[_FileVersion, ...], in_folder: bool) -> Search:
    limits.check_source(where, sum(file.size for file in files), limits.SEARCHED_BYTES, "bytes to search")
    found, size = [], 0
    for file in files:
        found.append(_search_file(file.path, file.size, may_be_text=not in_folder))
        size += sum(len(module.data) for module in found[-1].modules)
        limits.check_source(where, size, limits.FOUND_BYTES, "bytes of PTX")
    return Search(
        where,
        tuple(module for search in found for module in search.modules),
        tuple(problem for search in found for problem in search.problems),
        tuple(sorted({code for search in found for code in search.machine_code})),
    )


def _search_file(path: Path, size: int, may_be_text: bool) -> Search:
    """A `.ptx` file is text. With `may_be_text`, so is any other that reads like PTX."""
    name = path.name
    if size == 0:
        return Search(name, ())
    if path.suffix.lower() == ".ptx":
        if size > limits.MODULE_BYTES:
            return Search(name, (), (f"{name}: larger than the limit of {limits.MODULE_BYTES:,} bytes",))
        return Search(name, (text_module(name, path.read_bytes()),))

    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return search_bytes(name, data, may_be_text)


def search_bytes(name: str, data: FileBytes, may_be_text: bool = True) -> Search:
    """The modules in a cubin, in anything that holds fatbins, or in text."""
    if is_cubin(data):
        ptx = embedded_ptx(data)
        return Search(name, (ModuleText(name, ptx),) if ptx else (), machine_code=("a cubin",))
    contents = read_fatbins(data, name)
    if may_be_text and not contents.ptx and len(data) <= limits.MODULE_BYTES:
        module = text_module(name, data[:])
        if b"\0" not in module.data and PTX_MARK.search(module.text):
            return Search(name, (module,))
    return Search(
        name,
        tuple(ModuleText(f"{name}#{number}", text) for number, text in contents.ptx.items()),
        tuple(f"{name}: {problem}" for problem in contents.problems),
        tuple(contents.cubin_architectures),
    )
