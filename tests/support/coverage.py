"""Write the page of implemented instructions from their declarations: python -m tests.support.coverage"""

import sys
from collections import Counter
from pathlib import Path

import rrlab.languages.ptx.kernel  # noqa: F401 (importing the front end declares its instructions)
from rrlab.languages.ptx.declare import DEFINITIONS
from rrlab.languages.ptx.special import BLOCK_INDICES, CLOCKS, PRESETS

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "instructions.md"
_INTRODUCTION = """# Instructions

Every form that rrlab runs. Any other is refused by name before the run starts. This page is made from the declarations
by `python -m tests.support.coverage`.
[Architecture](../internals/architecture.md#adding-an-instruction) says how to add one.

Forms stand under their operands. Among those, `{a}` is a list of registers, `[a]` an address, `#a` a literal, and `a?`
may be left out. In a form, `.{a,b}` is a choice, `{.a}` is optional, and a name such as `type` stands for the words
beside it. A few combinations of the words shown are refused too, mostly illegal ones. Unless a form says otherwise:
"""


def page():
    definitions = [each for mnemonic in sorted(DEFINITIONS) if mnemonic != "rrlab" for each in DEFINITIONS[mnemonic]]
    usual = _usual_choices(definitions)
    families = {}
    for definition in definitions:
        opcode, _, operands = definition.syntax.partition(";")[0].partition(" ")
        form = "  ".join([opcode, *(each for each in _choices(definition) if each not in usual)])
        families.setdefault(definition.function.__module__, {}).setdefault(operands or "(none)", {})[form] = None

    parts = [_INTRODUCTION, _listing(usual)]
    for module, forms_by_operands in sorted(families.items()):
        title, summary = module.rpartition(".")[2].replace("_", " "), sys.modules[module].__doc__.splitlines()[0]
        groups = ["\n    ".join([operands, *forms]) for operands, forms in forms_by_operands.items()]
        parts += [f"## {title}\n\n{summary}\n", _listing(groups)]
    special = sorted({name.partition(".")[0] for name in (*PRESETS, *BLOCK_INDICES, *CLOCKS)})
    return "\n".join([*parts, "## special registers\n", ", ".join(f"`{each}`" for each in special), ""])


def _choices(definition):
    return [f"{place.name}={{{_abridged(sorted(place.words))}}}" for place in definition.places if place.name]


def _usual_choices(definitions):
    """For each name, the words that it has in most of its forms, if those are several."""
    counts = Counter(choice for each in definitions for choice in _choices(each))
    uses = Counter(choice.partition("=")[0] for choice in counts.elements())
    return sorted(each for each, count in counts.items() if count > max(2, uses[each.partition("=")[0]] / 2))


def _abridged(words):
    if len(words) > 24:
        first, second, *_, last = sorted(words, key=lambda word: (len(word), word))
        words = [first, second, "…", last]
    return ",".join(words)


def _listing(lines):
    return "\n".join(["```text", *lines, "```", ""])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
