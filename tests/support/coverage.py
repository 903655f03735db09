"""Write the page of implemented instructions from their declarations: python -m tests.support.coverage"""

import re
import sys
import textwrap
from collections import Counter
from pathlib import Path

import rrlab.languages.ptx.kernel
import rrlab.languages.rdna.lower  # noqa: F401 (importing a front end declares its instructions)
from rrlab.languages.ptx.declare import DEFINITIONS
from rrlab.languages.ptx.special import SPECIAL_REGISTERS
from rrlab.languages.rdna.declare import RULES

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "instructions.md"
_INTRODUCTION = """# Instructions

Every form of PTX that rrlab runs, and then every [mnemonic of RDNA](#rdna). Any other is refused by name before the run
starts. This page is made from the declarations by `python -m tests.support.coverage`.
[Architecture](../internals/architecture.md#adding-an-instruction) says how to add one.

Forms stand under their operands. Among those, `{a}` is a list of registers, `[a]` an address, `#a` a literal, and `a?`
may be left out. In a form, `.{a,b}` is a choice, `{.a}` is optional, and a name such as `type` stands for the words
beside it. A few combinations of the words shown are refused too, mostly illegal ones. Unless a form says otherwise:
"""
_RDNA_INTRODUCTION = """## RDNA

Each runs on the generations that have it, in all its encodings: `_e32`, `_e64`, DPP and `v_dual_`. `{a,b}` is a choice.
[RDNA code objects](rdna.md) says which operands and modifiers run, and how exactly.
"""
_RDNA_UNITS = {  # the first that fits
    "scalar memory": r"s_(buffer_)?load",
    "scalar arithmetic and control": "s_",
    "vector comparisons": "v_cmp",
    "vector matrices": "v_wmma",
    "vector arithmetic": "v_",
    "LDS": "ds_",
    "vector memory": "",
}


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
    special = sorted(SPECIAL_REGISTERS)
    return "\n".join([*parts, "## special registers\n", ", ".join(f"`{each}`" for each in special), "", *_rdna()])


def _rdna():
    units = {title: [] for title in _RDNA_UNITS}
    for mnemonic in sorted(RULES):
        units[next(title for title, start in _RDNA_UNITS.items() if re.match(start, mnemonic))].append(mnemonic)
    yield _RDNA_INTRODUCTION
    for title, mnemonics in sorted(units.items()):
        lines = textwrap.wrap("  ".join(_folded(_folded(mnemonics, -1), -2)), 120, break_long_words=False)
        yield from (f"### {title}\n", _listing(lines))


def _folded(mnemonics, position):
    """Those that differ only in the word at a position become one, with a choice there."""
    choices = {}
    for mnemonic in mnemonics:
        words = mnemonic.split("_")
        word = words.pop(position) if len(words) > 1 - position else None
        choices.setdefault((*words, word is None), []).append(word)
    for (*words, is_whole), chosen in choices.items():
        if not is_whole:
            words.insert(len(words) + 1 + position, chosen[0] if len(chosen) == 1 else f"{{{','.join(chosen)}}}")
        yield "_".join(words)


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
