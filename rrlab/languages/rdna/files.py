"""Tell a file of AMD code from others, without the time that importing the front end takes."""

import os
from pathlib import Path

from rrlab.files import opened

SUFFIX = ".hsaco"

_SUFFIXES = (SUFFIX, ".co", ".hipfb")
_TELLING_BYTES = 64


def holds_code_object(path: Path) -> bool:
    """By its name, so that a missing or damaged one is reported as such, or else by its contents."""
    if path.suffix.lower() in _SUFFIXES:
        return not os.path.isdir(path)
    if not os.path.isfile(path):
        return False
    from elftools.elf.elffile import ELFFile

    from rrlab.languages.rdna.bundles import is_code_object
    from rrlab.languages.rdna.code_object import ELF_MAGIC, is_for_amd_gpu

    with opened(path, None) as file:
        start = file.read(_TELLING_BYTES)
        if is_for_amd_gpu(start) or not start.startswith(ELF_MAGIC):
            return is_code_object(start)
        try:  # a host's library, which may as well hold PTX
            return ELFFile(file).has_section(".hip_fatbin")
        except Exception:  # pyelftools meets damage with errors of any kind
            return False
