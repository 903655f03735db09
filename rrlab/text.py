"""Text files as people really have them, and text from strangers."""

import codecs
import re

# Controls other than tab and line feed, marks that reorder or break a line, and what a path had that is not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def decode_text(data: bytes) -> str:
    """Decode UTF-8 or UTF-16, without its byte order mark or trailing NULs and with "\\n" line ends. Never fails."""
    encoding = _encoding(data)
    if encoding.startswith("utf-16") and len(data) % 2:
        data = data.removesuffix(b"\0")
    text = data.decode(encoding, errors="replace")
    return text.rstrip("\0").replace("\r\n", "\n").replace("\r", "\n")


def printable(text: str) -> str:
    """The text with everything that a terminal would obey written out, as in \\x1b."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_line(text: str) -> str:
    """Also on one line, so that it cannot pass for a verdict of rrlab's."""
    return printable(" ".join(text.splitlines()))


def _encoding(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a mark, UTF-16 shows as a NUL beside each of the first (ASCII) characters.
    even, odd = data[0:8:2], data[1:8:2]
    if len(odd) == 4 and all(even) and not any(odd):
        return "utf-16-le"
    if len(odd) == 4 and all(odd) and not any(even):
        return "utf-16-be"
    return "utf-8-sig"
