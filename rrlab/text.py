"""Text files as people really have them, text from strangers, and commands to paste."""

import json
import re
import shlex
import sys
from collections.abc import Iterable

# Controls other than tab and line feed, marks that reorder or break a line, and what a path had that is not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def decode_text(data: bytes) -> str:
    """Decode UTF-8 or UTF-16, without its byte order mark or trailing NULs and with "\\n" line ends. Never fails."""
    data = data.ljust(len(data) + len(data) % 2, b"\0")  # an odd number of NULs would end in half a UTF-16 character
    text = data.decode(json.detect_encoding(data), errors="replace")
    return text.rstrip("\0").replace("\r\n", "\n").replace("\r", "\n")


def printable(text: str) -> str:
    """The text with everything that a terminal would obey written out, as in \\x1b."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_line(text: str) -> str:
    """Also on one line, so that it cannot pass for a verdict of rrlab's."""
    return printable(" ".join(text.splitlines()))


def command_line(words: Iterable[str]) -> str:
    """For this system's shell."""
    return " ".join(map(_quoted_for_windows if sys.platform == "win32" else shlex.quote, words))


def _quoted_for_windows(word: str) -> str:
    """In double quotes, the only ones that cmd has. Where shells differ, as over $ and %, it suits PowerShell."""
    if re.fullmatch(r"[\w+=:./\\-]+", word):
        return word
    word = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word)  # else the program takes the quote that follows for text
    return '"' + re.sub("[$`\u201c-\u201e]", r"`\g<0>", word).replace('"', '""') + '"'
