"""A kernel's printf."""

import heapq
import math
import re
import struct
import threading
from collections.abc import Callable
from functools import partial

from rrlab.machine import limits
from rrlab.machine.assemble import Executable
from rrlab.machine.runtime.block import Machine, read_bytes, read_string, register_lanes
from rrlab.machine.state import LANES

_CONVERSION = re.compile(
    r"%(?P<flags>[-+ #0]*)(?P<width>\*|\d{0,4})(?:\.(?P<precision>\*|\d{0,4}))?"
    r"(?P<size>hh|h|ll|l|z|j|t|)(?P<letter>[diouxXcspfFeEgGaA%])"
)
_WIDEST = 9999


class Printout:
    """The start of all that blocks print, in block order: the same text on any number of threads."""

    def __init__(self) -> None:
        self._length = 0
        self.pieces: dict[int, list[str]] = {}
        self._highest_first: list[int] = []  # a heap of the negated numbers of those blocks
        self.first_cut = math.inf  # the lowest block that has lost text

    @property
    def is_full(self) -> bool:
        return self.first_cut < math.inf

    def text(self, block: int | None = None) -> str:
        numbers = sorted(self.pieces) if block is None else [block]
        return "".join(piece for number in numbers for piece in self.pieces.get(number, ()))

    def add(self, block: int, text: str) -> None:
        if not text or block >= self.first_cut:
            return
        if block not in self.pieces:
            heapq.heappush(self._highest_first, -block)
        self.pieces.setdefault(block, []).append(text)
        self._length += len(text)
        while self._length - len(self.pieces[-self._highest_first[0]][-1]) > limits.PRINTED_CHARACTERS:
            self._drop_last_piece()

    def extend(self, later: "Printout") -> None:
        for block, pieces in sorted(later.pieces.items()):
            for piece in pieces:
                self.add(block, piece)
        self.first_cut = min(self.first_cut, later.first_cut)

    def _drop_last_piece(self) -> None:
        self.first_cut = block = -self._highest_first[0]
        self._length -= len(self.pieces[block].pop())
        if not self.pieces[block]:
            del self.pieces[block]
            heapq.heappop(self._highest_first)


class Printer:
    def __init__(self, executable: Executable) -> None:
        self._executable = executable
        self.printout = Printout()
        self.reads: set[tuple[int, int]] = set()  # ranges of generic addresses
        self._lock = threading.Lock()

    def serve(self, machine: Machine) -> None:
        """Carry out the call at which the machine has stopped."""
        block = machine.block[0]
        step, warp = self._executable.program.steps[block["row"]], int(block["warp"])
        counts, patterns, lists = (
            register_lanes(machine, self._executable, warp, each) for each in (*step.results, *step.sources)
        )
        for lane in range(LANES):
            if block["fault_value"] >> lane & 1:
                thread = LANES * warp + lane
                string_at, start = partial(self._string_at, machine, thread), int(lists[lane])
                arguments = read_bytes(machine, thread, start, 8 * limits.PRINTED_ARGUMENTS)
                self.reads.add((start, start + len(arguments)))
                text, counts[lane] = format_like_c(string_at(int(patterns[lane])), arguments, string_at)
                with self._lock:
                    self.printout.add(int(block["running"]), text)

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
        if count >= limits.PRINTED_ARGUMENTS:
            return found[0]
        width, precision = (
            max(-_WIDEST, min(take("i"), _WIDEST)) if each == "*" else None if each is None else int(each or 0)
            for each in (found["width"], found["precision"])
        )
        shape = f"%{flags}{width or ''}" + ("" if precision is None or precision < 0 else f".{precision}")
        as_text = f"%{'-' if '-' in flags else ''}{width or ''}s"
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
        if letter in "di" and value >> bits - 1:
            value -= 1 << bits
        digits = ((shape if value else shape.replace("#", "")) + letter).replace("u", "d") % value
        return as_text % digits.strip().replace("0o", "0") if "0o" in digits else digits

    return _CONVERSION.sub(convert, pattern), count


def _unusual_float(value: float, letter: str) -> str:
    """Infinities, NaN and hexadecimal, where Python's spelling is not C's."""
    text = ("-" if math.copysign(1, value) < 0 else "") + re.sub(r"\.?0*p", "p", abs(value).hex())
    return text.upper() if letter.isupper() else text
