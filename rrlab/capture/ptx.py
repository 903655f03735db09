"""From wherever a user keeps PTX to the module that defines a launch's kernel."""

import mmap
import os
import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from rrlab.capture.fatbin import FileBytes, embedded_ptx, is_cubin, ptx_in_cubins, read_fatbins
from rrlab.display import list_text
from rrlab.errors import PtxError, suggestion
from rrlab.files import seconds_to_settle
from rrlab.model import limits
from rrlab.model.defaults import PTX_MARK, ModuleText, PtxSource, blank_comments, entries_called, is_path, text_module


class Search(NamedTuple):
    where: str
    modules: tuple[ModuleText, ...]
    problems: tuple[str, ...] = ()  # damage that may have hidden a module
    machine_code: tuple[str, ...] = ()  # what was there in place of PTX

    def defining(self, kernel: str | None) -> list[ModuleText]:
        """The modules that define a kernel; all of them for None."""
        return [module for module in self.modules if kernel is None or entries_called(kernel, module)]


class _FileVersion(NamedTuple):
    """Changes when the file does, once it `is_settled`."""

    path: Path
    size: int
    stamp: tuple[int, ...]
    is_settled: bool


def find_modules(source: PtxSource, kernel: str | None = None) -> list[ModuleText]:
    """The PTX modules in `source`, in file order; with `kernel`, those that define it.

    `source` is PTX text, or the path of a .ptx file, a fatbin, a DLL, a .so or a folder of them. A replay takes the
    last module that defines its kernel; pass another from this list as `ptx=` to choose that one.
    """
    return search_source(source).defining(kernel)


def parameter_alignments(source: PtxSource, kernel: str) -> list[int]:
    """For each parameter of a kernel: its `.align`, or 0. There are none if the source lacks the kernel."""
    for module in find_modules(source, kernel)[-1:]:
        text = blank_comments(module.text, module.name, limits.COMMENTS)
        if entry := re.search(rf"\.entry\s+{re.escape(kernel)}\s*\(([^)]*)", text):
            declared = (re.search(r"\.align\s+(0[xX][\da-fA-F]+|[1-9]\d*)", each) for each in entry[1].split(","))
            return [int(each[1], 0) if each else 0 for each in declared]
    return []


def choose_module(source: PtxSource, kernel: str) -> tuple[str, ModuleText, list[str]]:
    """The kernel's full name, the last module that defines it, and what the user should hear of that choice."""
    search = search_source(source)
    name = _full_name(kernel, search)
    *others, chosen = [module for module in search.modules if name in module.entries]

    notes = _skipped(search)
    if name != kernel:
        notes.append(f"The capture calls its kernel {kernel}; the only one that fits is {name}.")
    if others:
        notes.append(_choice(name, chosen, others))
    return name, chosen, notes


def search_source(source: PtxSource) -> Search:
    """Everything in `source`, which must hold some PTX."""
    if not is_path(source):
        if not isinstance(source, ModuleText):
            source = text_module("<ptx>", str(source).encode(errors="replace"))
        return Search(source.name, (source,))
    search = search_path(Path(os.path.expanduser(source)))
    if search.modules:
        return search
    if search.machine_code:
        found = (
            f"only machine code ({', '.join(search.machine_code)}). Build with -gencode code=compute_XX to keep PTX."
        )
    else:
        found = "no PTX. Give a .ptx file, a fatbin, a DLL, a .so or a folder of them."
    raise PtxError(" ".join([f"{search.where} holds {found}", *_skipped(search)]))


def missing_kernel(kernel: str, search: Search) -> PtxError:
    known = list(dict.fromkeys(name for module in search.modules for name in module.entries))
    advice = suggestion(kernel, known) or f" It has {list_text(known) or 'none'}; check that this is the right PTX."
    return PtxError(" ".join([f"{search.where} has no kernel {kernel}.{advice}", *_skipped(search)]))


def _full_name(kernel: str, search: Search) -> str:
    names = list(dict.fromkeys(name for module in search.modules for name in entries_called(kernel, module)))
    if kernel in names:
        return kernel
    if len(names) == 1:
        return names[0]
    if names:
        raise PtxError(
            f"{search.where}: the capture calls its kernel {kernel}, which could be {list_text(names)}. Give a module"
            " that defines only one of them, or write the full name in a copy of the launch's manifest."
        )
    raise missing_kernel(kernel, search)


def _choice(name: str, chosen: ModuleText, others: list[ModuleText]) -> str:
    listed = list_text([f"{module.name} ({module.architecture})" for module in others])
    return (
        f"{len(others) + 1} modules define {name}. Took the last, {chosen.name} ({chosen.architecture}, hash"
        f" {chosen.hash}), over {listed}. To choose, pass one of rrlab.find_modules(source, kernel) as ptx=, or end"
        f" the path with its name, such as {others[-1].name}."
    )


def _skipped(search: Search) -> list[str]:
    return [f"Skipped as damaged: {list_text(search.problems)}."] if search.problems else []


def search_path(path: Path) -> Search:
    """The modules of a file, of the files directly in a folder, or the one that `FILE#N` names."""
    try:
        if path.is_dir():
            files = sorted(file for file in path.iterdir() if file.is_file() and not file.name.startswith("."))
            return _search_files(path, files, in_folder=True)
        if path.is_file():
            return _search_files(path, [path], in_folder=False)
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
    stamp = status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    return _FileVersion(path.absolute(), status.st_size, stamp, not seconds_to_settle(status))


def _search_files(where: Path, files: list[Path], in_folder: bool) -> Search:
    versions = tuple(map(_version, files))
    search = _search if all(each.is_settled for each in versions) else _search.__wrapped__
    return search(str(where), versions, in_folder)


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
    if contents.cubin_architectures and not contents.ptx and not contents.problems:
        contents.ptx = dict(enumerate(ptx_in_cubins(data), 1))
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
