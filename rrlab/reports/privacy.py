"""What a report may hold. Every text of a section passes through `Privacy.text` on its way into the page."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Self

from rrlab.errors import Error, suggestion
from rrlab.options import as_list

_WITHHELD = "[withheld, as it may quote PTX: --include ptx shows it]"
# A message about a line of a file. What follows may quote that line, a variable's name or the kernel's printf.
_LOCATION = re.compile(r"(?<=\S):\d+: ")
_PLACE = r"(?:alloc \d+ [+-]|\w+ memory|address) 0x[0-9a-f]+"
# The only parts of such a message that are kept, so that a new kind of message is private until it is listed here.
_HARMLESS = re.compile(
    rf"(?:reads|writes) \d+ bytes at {_PLACE}(?:, but alloc \d+ has 0x[0-9a-f]+ bytes)?"
    rf"|accesses {_PLACE}, which is not a multiple of \d+"
    r"|is in a deadlock|waits for ever|is still running after [\d,]+ statements|aborts the kernel"
    r"|cannot use the (?:texture|surface) at argument offset \d+"
    r"|may depend on the order of threads|in block \([\d, ]+\), thread \([\d, ]+\)"
)
# What the capture lacks is told in sentences of paths, addresses and sizes alone.
_CAUSES = re.compile(
    r"(?:The address is in alloc \d+, but|The argument at offset \d+ (?:points into|holds)) [^\n]*"
    r"|(?:The (?:texture|surface) at argument offset \d+|Its sampler is unknown\.) [^\n]*"
    r"|[\w.+-]+\.bin (?:is|has|cannot) [^.\n]*\."
    r"|[\w.+-]+ has no file of [\w ]+\."
)
# The notes that name something of the code, and no line of it.
_QUOTATIONS = (
    (re.compile(r"these are approximated: .*", re.DOTALL), "the instructions that use them are approximated."),
    (re.compile(r"(The module's variables) .*? (start as zeros)"), r"\1 \2"),
    (re.compile(r"(?<!\S)\S+ (holds addresses, so it starts)"), r"A variable \1"),
)

_ROOT = re.compile(r"(?<![\w./<~\\-])(?:(?:file://)?~?/(?![/\s])|[A-Za-z]:[\\/]+|\\{2,}(?=\w))")
_SEPARATOR = re.compile(r"[\\/]")
_FOLDERS = re.compile(r"(?:[^\s\\/<>]+[\\/]+|[^\n\\/<>:]+\\+)*")  # a backslash proves that spaces were a name's
_LONGEST_PATH = 4096


@dataclass(frozen=True)
class Privacy:
    """Each field is a word of `include=`."""

    paths: bool = False
    ptx: bool = False
    values: bool = False

    @classmethod
    def including(cls, include: str | Iterable[str]) -> Self:
        known = [each.name for each in fields(cls)]
        words = as_list(include)
        for word in words:
            if word not in known:
                raise Error(f"include= takes {', '.join(known)}, not {word!r}.{suggestion(str(word), known)}")
        return cls(**dict.fromkeys(words, True))

    @property
    def statement(self) -> str:
        names = {"ptx": "PTX text", "values": "values from memory", "paths": "full local paths"}
        held = [text for name, text in names.items() if getattr(self, name)]
        lacked = [text for text in names.values() if text not in held]
        sentences = [f"It may hold {' and '.join(held)}."] if held else []
        if lacked:
            sentences.append(f"It holds no {', no '.join(lacked)}.")
        return " ".join(sentences)

    def text(self, value: object) -> str:
        text = str(value) if self.ptx else _without_ptx(str(value))
        return text if self.paths else _without_paths(text)


def _without_ptx(text: str) -> str:
    if location := _LOCATION.search(text):
        start, rest = text[: location.end()], text[location.end() :]
        if start.rpartition(":")[0].rpartition(":")[0].endswith("manifest.txt"):
            return start + re.sub(r", not ['\"].*", ".", rest, flags=re.DOTALL)
        fault = " ".join(dict.fromkeys(_HARMLESS.findall(rest)))
        kept = ([f"{fault}."] if fault else []) + list(dict.fromkeys(_CAUSES.findall(rest)))
        return f"{start}{' '.join(kept)} The rest is {_WITHHELD}" if kept else start + _WITHHELD
    for pattern, replacement in _QUOTATIONS:
        text = pattern.sub(replacement, text)
    return text


def _without_paths(text: str) -> str:
    """Leaves each absolute path its last name."""
    kept, at = [], 0
    while root := _ROOT.search(text, at):
        # Only the disk can tell a space in a folder's name from the end of a path.
        ends = [each.end() for each in _SEPARATOR.finditer(text, root.end(), root.end() + _LONGEST_PATH)]
        is_local = not root[0].startswith("\\")
        real = [end for end in ends if is_local and os.path.isdir(text[root.start() : end])]
        folders = _FOLDERS.match(text, max(real, default=root.end()))
        assert folders
        kept += [text[at : root.start()], root[0] if folders.end() == root.end() else "…/"]
        at = folders.end()
    return "".join([*kept, text[at:]])
