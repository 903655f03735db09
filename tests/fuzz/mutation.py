"""Damage by whole words, lines and fields, which gets past a reader's first checks more often than damage by bytes."""

import random
import re

_WORD = re.compile(rb"[\w.%]+|[^\w.%]")
_NUMBERS = [0, 1, 2, 3, 4, 8, 255, *(2**power + step for power in (16, 31, 32, 40, 55, 63, 64) for step in (-1, 0))]
_ODD_WORDS = [
    *(b"", b"0", b"-1", b"1e999", b"NaN", b"null", b"true", b"[]", b"{}", b'""', b"9" * 5000, b"../x", b"\\ud800"),
    *(b"\0", b"\r", b"\x1b[2J", b"\xff", "\u0663".encode(), "\u00b2".encode(), "\u2028".encode()),
]


def mutated(data: bytes, rng: random.Random) -> bytes:
    if not data:
        return rng.choice(_ODD_WORDS)
    if b"\0\0" in data and rng.random() < 0.8:
        return _with_another_field(data, rng)
    parts = data.splitlines(keepends=True) if rng.random() < 0.2 else _WORD.findall(data)
    skipped = b" \t\n" if rng.random() < 0.3 else b' \t\n",:;=[]{}'  # most damage to punctuation is refused at once
    filled = [at for at, part in enumerate(parts) if part.strip(skipped)] or [0]
    at = rng.choice(filled)
    if parts[at][:1].isdigit() and rng.random() < 0.7:
        parts[at] = (b"%#x" if parts[at].startswith(b"0x") else b"%d") % rng.choice(_NUMBERS)
        return b"".join(parts)
    other, run = parts[rng.choice(filled)], b"".join(parts[at : at + rng.randint(1, 3)])
    parts[at] = rng.choice([b"", other, other + parts[at], run * rng.choice((2, 300)), *rng.choices(_ODD_WORDS, k=3)])
    return b"".join(parts)


def _with_another_field(data: bytes, rng: random.Random) -> bytes:
    at, size = rng.randrange(len(data)), rng.choice((1, 2, 4, 8))
    number = rng.choice([*_NUMBERS, rng.randrange(len(data) + 1), rng.randrange(256)])
    return data[:at] + (number % 256**size).to_bytes(size, "little") + data[at + size :]
