"""Write the page of implemented instructions from their declarations: python -m tests.support.coverage"""

import sys
from pathlib import Path

from rrlab.languages.ptx.declare import DEFINITIONS
from rrlab.languages.ptx.special import BLOCK_INDICES, CLOCKS, PRESETS

PAGE = Path(__file__).parents[2] / "docs" / "instructions.md"
_INTRODUCTION = """# Instructions

Every form that rrlab runs. Any other is refused by name before the run starts. This page is made from the declarations
by `python -m tests.support.coverage`; [Architecture](architecture.md#adding-an-instruction) says how to add one.

`.{a,b}` is a choice, and `{.a}` is optional. Among the operands, `{a}` is a list of registers, `[a]` an address, `#a` a
literal, and `a?` may be left out. A few combinations of the words shown are refused too, mostly illegal ones.
"""


def page():
    families = {}
    for mnemonic, definitions in sorted(DEFINITIONS.items()):
        for definition in definitions if mnemonic != "rrlab" else ():
            opcode, _, operands = definition.syntax.partition(";")[0].partition(" ")
            named = {place.name: sorted(place.words) for place in definition.places if place.name}
            words = "; ".join(f"{name}: {_abridged(words)}" for name, words in named.items())
            row = f"| `{opcode}` | {f'`{operands}`' * bool(operands)} | {words} |".replace("|p", "\\|p").replace(
                "|q", "\\|q"
            )
            families.setdefault(definition.function.__module__, {})[row] = None
    sections = [
        f"\n## {module.rpartition('.')[2].replace('_', ' ')}\n\n{sys.modules[module].__doc__.splitlines()[0]}\n\n"
        + "\n".join(["| Opcode | Operands | Words |", "|---|---|---|", *rows, ""])
        for module, rows in sorted(families.items())
    ]
    special = sorted({name.partition(".")[0] for name in (*PRESETS, *BLOCK_INDICES, *CLOCKS)})
    return "".join(
        [_INTRODUCTION, *sections, "\n## special registers\n\n", ", ".join(f"`{each}`" for each in special), "\n"]
    )


def _abridged(words):
    words = sorted(words, key=lambda word: (len(word), word)) if len(words) > 24 else words
    return " ".join(words if len(words) <= 24 else [*words[:2], "…", words[-1]])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
