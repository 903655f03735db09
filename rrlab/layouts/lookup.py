"""`fragments`: from the name of an instruction or a layer to its layouts."""

import re

from rrlab.errors import Error, suggestion
from rrlab.layouts import amd, nvidia, tilings
from rrlab.layouts.fragment import Fragment

EXAMPLES = (*nvidia.EXAMPLES, *tilings.NAMES, *amd.EXAMPLES)
_AMD_PREFIXES = ("rdna", "v_wmma", "v_swmmac")


def fragments(instruction: str, matrix: str | None = None) -> Fragment:
    """Which lane, register and bits hold each element of a matrix, and the reverse. `matrix` defaults to the first.

    fragments("mma.m16n8k16.f32.f16.f16.f32", "A")          # or a whole PTX statement
    fragments("rdna3.wave64.v_wmma_f16_16x16x16_f16.opsel", "D")
    fragments("k-enc2", "W1")                               # with byte offsets; "k-tile" and "m-tile" are one tile
    """
    name = opcode_of(instruction)
    matrix = _chosen_matrix(name, matrix, matrices_of(name))
    if name in tilings.NAMES:
        return tilings.fragment(name, matrix)
    return amd.fragment(name, matrix) if name.lower().startswith(_AMD_PREFIXES) else nvidia.fragment(name, matrix)


def matrices_of(name: str) -> list[str]:
    if name in tilings.NAMES:
        return tilings.matrices(name)
    if name.lower().startswith(_AMD_PREFIXES):
        return list("ABCD")
    if name.split(".")[0] in nvidia.MNEMONICS:
        return nvidia.matrices(name)
    raise Error(
        f"{name!r} has no fragments.{suggestion(name, EXAMPLES)} Name a form of {', '.join(nvidia.MNEMONICS)}; "
        f"one of AMD's, such as {amd.EXAMPLES[0]}; or weights, such as k-tile or m-enc1."
    )


def opcode_of(statement: str) -> str:
    """Without the guard and operands, so that a statement can be pasted."""
    if not isinstance(statement, str):
        raise Error(f"An instruction is a string, such as {EXAMPLES[0]!r}, not a {type(statement).__name__}.")
    return re.split(r"[\s{\[;]", re.sub(r"^\s*(@\S+\s+)?", "", statement), maxsplit=1)[0]


def _chosen_matrix(instruction: str, matrix: str | None, names: list[str]) -> str:
    """The first of the names, unless `matrix` is another of them in either case."""
    for name in names:
        if matrix is None or str(matrix).lower() == name.lower():
            return name
    raise Error(f"{instruction} has no matrix {matrix!r} in registers. It has {', '.join(names)}.")
