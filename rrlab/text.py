"""Text files as people really have them."""

import codecs


def decode_text(data: bytes) -> str:
    """Decode UTF-8 or UTF-16, without its byte order mark or trailing NULs and with "\\n" line ends. Never fails."""
    text = data.decode(_encoding(data), errors="replace")
    return text.rstrip("\0").replace("\r\n", "\n").replace("\r", "\n")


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
