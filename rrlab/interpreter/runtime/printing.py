"""A kernel's printf."""

import math
import re
import struct
from collections import defaultdict
from collections.abc import Callable

from rrlab.interpreter.compiler.assemble import Program
from rrlab.interpreter.runtime.machine import Machine
from rrlab.interpreter.runtime.peek import lanes_of, read_bytes, read_string
from rrlab.interpreter.state import LANES

MOST_CHARACTERS = 1 << 20  # a card's buffer has about as many bytes
_CONVERSION = re.compile(
    r"%(?P<flags>[-+ #0]*)(?P<width>\*|\d{0,4})(?:\.(?P<precision>\*|\d{0,4}))?"
    r"(?P<size>hh|h|ll|l|z|j|t|)(?P<letter>[diouxXcspfFeEgGaA%])"
)
_MOST_ARGUMENTS = 32
_WIDEST = 9999


class Printer:
    """Collects the text of each block, so that it comes out in block order on any number of threads."""

    def __init__(self, program: Program) -> None:
        self._program, self._length = program, 0
        self._pieces: dict[int, list[str]] = defaultdict(list)

    @property
    def is_full(self) -> bool:
        return self._length > MOST_CHARACTERS

    def text(self, block: int | None = None) -> str:
        return "".join(
            piece for number in sorted(self._pieces) if block in (None, number) for piece in self._pieces[number]
        )

    def serve(self, machine: Machine) -> None:
        """Carry out the call at which the machine has stopped."""
        block = machine.block[0]
        step, warp = self._program.steps[block["row"]], int(block["warp"])
        counts, patterns, lists = (
            lanes_of(machine, self._program, warp, each) for each in (*step.results, *step.sources)
        )
        for lane in range(LANES):
            if block["fault_value"] >> lane & 1:
                thread = LANES * warp + lane
                text, counts[lane] = format_like_c(
                    read_string(machine, thread, int(patterns[lane])),
                    read_bytes(machine, thread, int(lists[lane]), 8 * _MOST_ARGUMENTS),
                    lambda address, thread=thread: read_string(machine, thread, address),  # type: ignore[misc]
                )
                if not self.is_full:
                    self._pieces[int(block["number"])].append(text)
                    self._length += len(text)


def format_like_c(pattern: str, arguments: bytes, string_at: Callable[[int], str]) -> tuple[str, int]:
    """The text, and how many arguments it took. They are packed as in a C structure."""
    position = count = 0

    def take(code: str) -> int:
        nonlocal position, count
        size = struct.calcsize(f"<{code}")
        start = position + -position % size
        position, count = start + size, count + 1
        value: int = struct.unpack(f"<{code}", arguments[start:position].ljust(size, b"\0"))[0]
        return value

    def convert(found: re.Match[str]) -> str:
        letter, flags = found["letter"], found["flags"]
        if letter == "%":
            return "%"
        width, precision = (
            max(-_WIDEST, min(take("i"), _WIDEST)) if each == "*" else None if each is None else int(each or 0)
            for each in (found["width"], found["precision"])
        )
        shape = f"%{flags}{width or ''}" + ("" if precision is None or precision < 0 else f".{precision}")
        as_text = f"%{'-' * ('-' in flags)}{width or ''}s"
        if letter in "fFeEgGaA":
            value = take("d")
            if not math.isfinite(value) or letter in "aA":
                return as_text % _unusual_float(value, letter)
            return (shape + letter) % value
        if letter == "s":
            return (shape + "s") % string_at(take("Q"))
        if letter == "p":
            return as_text % (hex(address) if (address := take("Q")) else "(nil)")
        if letter == "c":
            return as_text % chr(take("I") & 0xFF)
        bits = {"hh": 8, "h": 16, "": 32}.get(found["size"], 64)
        value = take("Q" if bits == 64 else "I") % (1 << bits)
        value -= (value >> bits - 1 << bits) * (letter in "di")
        digits = ((shape if value else shape.replace("#", "")) + letter).replace("u", "d") % value
        return as_text % digits.strip().replace("0o", "0") if "0o" in digits else digits

    return _CONVERSION.sub(convert, pattern), count


def _unusual_float(value: float, letter: str) -> str:
    """Infinities, NaN and hexadecimal, where Python's spelling is not C's."""
    text = "-" * (math.copysign(1, value) < 0) + re.sub(r"\.?0*p", "p", abs(value).hex())
    return text.upper() if letter.isupper() else text
