"""From wherever a user keeps PTX to the one kernel that a launch names."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from rrlab.display import list_text
from rrlab.errors import PtxError, suggestion
from rrlab.languages.ptx.module_text import ModuleText, PtxSource, entries_called, is_path, text_module
from rrlab.languages.ptx.parse import parse
from rrlab.languages.ptx.search import Search, search_path
from rrlab.languages.ptx.syntax import Function, Module

__all__ = [
    "Kernel",
    "ModuleText",
    "PtxSource",
    "choose_module",
    "find_modules",
    "load_kernel",
    "missing_kernel",
    "search_source",
]


@dataclass(frozen=True)
class Kernel:
    module: Module
    entry: Function
    notes: tuple[str, ...] = ()  # choices and damage that the user should hear of


def find_modules(source: PtxSource, kernel: str | None = None) -> list[ModuleText]:
    """The PTX modules in `source`, in file order; with `kernel`, those that define it.

    `source` is PTX text, or the path of a .ptx file, a fatbin, a DLL, a .so or a folder of them. A replay takes the
    last module that defines its kernel; pass another from this list as `ptx=` to choose that one.
    """
    return search_source(source).defining(kernel)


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


def load_kernel(source: PtxSource, kernel: str) -> Kernel:
    """Parse the last module that defines `kernel`. Recent modules are parsed once, so do not change the tree."""
    name, chosen, notes = choose_module(source, kernel)
    try:
        module = _parsed(chosen)
    except PtxError as error:
        raise PtxError(" ".join([str(error), *notes])) from None
    entry = module.functions.get(name)
    if entry is None or not entry.defined:
        raise PtxError(f"{chosen.name}: {name} is declared but has no body. Give the module that defines it.")
    return Kernel(module, entry, tuple(notes))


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


@lru_cache(maxsize=32)
def _parsed(module: ModuleText) -> Module:
    return parse(module.text, module.name)
