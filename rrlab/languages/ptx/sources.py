"""From wherever a user keeps PTX to the one parsed kernel that a launch names."""

from dataclasses import dataclass
from functools import lru_cache

from rrlab.capture.ptx import choose_module
from rrlab.errors import PtxError
from rrlab.languages.ptx.parse import parse
from rrlab.languages.ptx.syntax import Function, Module
from rrlab.model.defaults import ModuleText, PtxSource


@dataclass(frozen=True)
class Kernel:
    module: Module
    entry: Function
    notes: tuple[str, ...] = ()  # choices and damage that the user should hear of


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


@lru_cache(maxsize=32)
def _parsed(module: ModuleText) -> Module:
    return parse(module.text, module.name)
