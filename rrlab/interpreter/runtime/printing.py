"""A kernel's printf."""

import math
import re
import struct
from collections import defaultdict
from collections.abc import Callable
from functools import partial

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


class Printout:
    """Collects the text of each block, so that it comes out in block order on any number of threads."""

    def __init__(self) -> None:
        self._length = 0
        self._pieces: dict[int, list[str]] = defaultdict(list)

    @property
    def is_full(self) -> bool:
        return self._length > MOST_CHARACTERS

    def text(self, block: int | None = None) -> str:
        return "".join(
            piece for number in sorted(self._pieces) if block in (None, number) for piece in self._pieces[number]
        )

    def add(self, block: int, text: str) -> None:
        if not self.is_full:
            self._pieces[block].append(text)
            self._length += len(text)

    def extend(self, later: "Printout") -> None:
        for block, pieces in sorted(later._pieces.items()):
            for piece in pieces:
                self.add(block, piece)


class Printer:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.printout = Printout()
        self.reads: set[tuple[int, int]] = set()  # ranges of generic addresses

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
                string_at, start = partial(self._string_at, machine, thread), int(lists[lane])
                arguments = read_bytes(machine, thread, start, 8 * _MOST_ARGUMENTS)
                self.reads.add((start, start + len(arguments)))
                text, counts[lane] = format_like_c(string_at(int(patterns[lane])), arguments, string_at)
                self.printout.add(int(block["number"]), text)

    def _string_at(self, machine: Machine, thread: int, address: int) -> str:
        text = read_string(machine, thread, address)
        self.reads.add((address, address + len(text.encode()) + 1))
        return text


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
