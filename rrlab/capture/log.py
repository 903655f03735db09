"""The bridge's log: the only source of samplers, of handles' lifetimes, and of what truncated dump names stood for.

A log can be long, so one pass notes where the lines of interest are, and a line is parsed when it is asked for.
"""

import bisect
import re
import struct
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rrlab.errors import CaptureError
from rrlab.files import opened
from rrlab.model import limits
from rrlab.model.images import Image, Kind
from rrlab.numerics.sampler import Sampler, SamplerCodes

_LINEAR_RESOURCES = ("2", "3")
_LONGEST_LINE = 512  # of those about objects
_CHUNK = 1 << 20
_LINE_ENDS = bytes.maketrans(b"\r", b"\n")
_SHORTEN = "Copy its start, up to the last captured launch, and name that with log= (--log)."

# Each pattern starts with fixed text, which the regex engine finds quickly. Failed calls do not match.
_HEX = r"((?:0x)?[0-9a-fA-F]{1,16})\b"
_FIELDS = f".{{0,{_LONGEST_LINE}}}"  # without a bound, one long line would take quadratic time
_BRIDGE_LINE = re.compile(r"cuLaunchKernel|launch\[\d|ObjectCreate |cuArray(?:3D)?Create|d4rRegisterLinearTexture")
_CAPTURED = re.compile(r"replay capture launch\[(\d{1,18})\] (\S+)")
_LAUNCHED = re.compile(r"cuLaunchKernel\[(\d{1,18})\] (\S+)")
_CREATED = {
    "texture": re.compile(rf"cuTexObjectCreate {_FIELDS} result=0 object={_HEX}"),
    "surface": re.compile(rf"cuSurfObjectCreate {_FIELDS} result=0 object={_HEX}"),
    "array": re.compile(rf"cuArray(?:3D)?Create{_FIELDS} result=0 array={_HEX}"),
    "linear": re.compile(rf"d4rRegisterLinearTexture object={_HEX}"),
}
_DESTROYED = {
    "texture": re.compile(rf"cuTexObjectDestroy object={_HEX} result=0\b"),
    "surface": re.compile(rf"cuSurfObjectDestroy object={_HEX} result=0\b"),
    "array": re.compile(rf"cuArrayDestroy array={_HEX} result=0\b"),
}
_DESTROYED["linear"] = _DESTROYED["texture"]
_SAMPLER = re.compile(r" addr=([0-3]),([0-3]) filter=([01]) flags=0x([0-9a-fA-F]{1,7}) ")
_BORDER = re.compile(r" border=([0-9a-f]{32}) ")  # four floats; only in logs that rrlab writes
_ADDRESS_Z = re.compile(r" addr_z=([0-3]) ")  # likewise
_RESOURCE = re.compile(rf" type=(\d+) array={_HEX}")
_ARRAY_SHAPE = re.compile(r" width=(\d{1,9}) height=(\d{1,9})(?: depth=\d+)? format=(\d{1,9}) channels=(\d{1,9})")
_LINEAR_SHAPE = re.compile(r" (\d{1,9})x(\d{1,9}) format=(\d{1,9}) channels=(\d{1,9})")
_STATISTICS = re.compile(
    r"launch\[(\d{1,18})\] \S+ arg\[(\d{1,9})\] (\w+) (\S+) fmt=(-?\d+) bytes=(\d{1,18}) "
    rf"{_FIELDS}?hash={_HEX}"
)
_SYNCHRONIZED = re.compile(r"launch\[(\d{1,18})\] \S+ synchronize result=(\d{1,9})")


class LoggedFile(NamedTuple):
    """What the log says of one dump file."""

    offset: int
    description: str  # as in the file's full name: KIND-SHAPE-fmtF
    size: int
    checksum: int


class LoggedTexture(NamedTuple):
    sampler: Sampler | None = None
    array: int | None = None
    is_linear: bool = False  # it reads ordinary device memory, not an array
    codes: tuple[int, int, int, int] | None = None  # width, height, channels, format


@dataclass
class LoggedLaunch:
    """Positions in the text. A log that was appended to holds several runs."""

    number: int
    run_start: int
    start: int
    stop: int
    was_captured: bool


class _Event(NamedTuple):
    position: int
    creates: bool


def read_log(path: Path) -> str:
    """The bridge's lines are ASCII, and without NULs they read the same in any encoding, or in a mixture of several."""
    with opened(path, limits.LOG_BYTES, _SHORTEN) as file:
        chunks = iter(lambda: file.read(_CHUNK), b"")
        return "".join(chunk.translate(_LINE_ENDS, delete=b"\0").decode("latin-1") for chunk in chunks)


def is_bridge_log(text: str) -> bool:
    return _BRIDGE_LINE.search(text) is not None


class Log:
    def __init__(self, text: str) -> None:
        self._text = text
        self._histories: dict[str, dict[int, list[_Event]]] = {}

    def find(self, number: int | None, kernel: str) -> list[LoggedLaunch]:
        """The launch in each run that has it. A run that only launched it counts when none captured it."""
        found = self._launches.get((number, kernel), [])
        return [each for each in found if each.was_captured] or found

    def files(self, launch: LoggedLaunch) -> list[LoggedFile]:
        """The dump files of a launch, in the order of writing."""
        return [
            LoggedFile(int(offset), f"{kind}-{shape}-fmt{code}", int(size), int(checksum, 16))
            for number, offset, kind, shape, code, size, checksum in self._within(launch, _STATISTICS)
            if int(number) == launch.number
        ]

    def fault(self, launch: LoggedLaunch) -> int:
        """The CUDA error that the launch ended with, or 0."""
        codes = (int(code) for number, code in self._within(launch, _SYNCHRONIZED) if int(number) == launch.number)
        return next(codes, 0)

    def texture(self, launch: LoggedLaunch, handle: int) -> LoggedTexture:
        """What a handle stood for at the time of a launch."""
        line = self._creation("texture", handle, launch)
        resource = _RESOURCE.search(line)
        array = int(resource[2], 16) if resource and resource[1] not in _LINEAR_RESOURCES else None
        shape = _LINEAR_SHAPE.search(self._creation("linear", handle, launch))
        is_linear = bool(shape) or (resource is not None and array is None)
        if array and not shape:
            shape = _ARRAY_SHAPE.search(self._creation("array", array, launch))
        codes = (int(shape[1]), int(shape[2]), int(shape[4]), int(shape[3])) if shape else None
        return LoggedTexture(_sampler(line), array, is_linear, codes)

    def same_object(self, kind: Kind, handle: int, earlier: LoggedLaunch, later: LoggedLaunch) -> bool:
        """Whether a handle was neither destroyed nor made anew between two launches."""
        events = self._history(kind).get(handle, [])
        return bisect.bisect(events, (earlier.start,)) == bisect.bisect(events, (later.start,))

    def _within(self, launch: LoggedLaunch, pattern: re.Pattern[str]) -> list[tuple[str, ...]]:
        return [match.groups() for match in self._all(pattern, launch.start, launch.stop)]

    def _all(self, pattern: re.Pattern[str], start: int = 0, stop: int = limits.LOG_BYTES) -> list[re.Match[str]]:
        matches = list(islice(pattern.finditer(self._text, start, stop), limits.LOG_EVENTS + 1))
        if len(matches) > limits.LOG_EVENTS:
            raise CaptureError(f"The log has more than {limits.LOG_EVENTS:,} lines of one kind, the limit. {_SHORTEN}")
        return matches

    def _creation(self, kind: str, handle: int, launch: LoggedLaunch) -> str:
        """The line that made the object that a handle stood for, or nothing."""
        events = self._history(kind).get(handle, [])
        before = bisect.bisect(events, (launch.start,))
        if not before or not events[before - 1].creates or (start := events[before - 1].position) < launch.run_start:
            return ""
        return self._text[start : start + 2 * _LONGEST_LINE].partition("\n")[0]

    def _history(self, kind: str) -> dict[int, list[_Event]]:
        if kind not in self._histories:
            history = defaultdict(list)
            for pattern, creates in ((_CREATED[kind], True), (_DESTROYED[kind], False)):
                for match in self._all(pattern):
                    history[int(match[1], 16)].append(_Event(match.start(), creates))
            self._histories[kind] = {handle: sorted(events) for handle, events in history.items()}
        return self._histories[kind]

    @cached_property
    def _launches(self) -> dict[tuple[int | None, str], list[LoggedLaunch]]:
        matches = [*self._all(_CAPTURED), *self._all(_LAUNCHED)]
        launches: dict[tuple[int | None, str], list[LoggedLaunch]] = defaultdict(list)
        previous = LoggedLaunch(0, 0, 0, 0, was_captured=False)
        awaits_launch_line = False
        for match in sorted(matches, key=re.Match.start):
            number, was_captured = int(match[1]), match.re is _CAPTURED
            if not (awaits_launch_line and not was_captured and number == previous.number):
                previous.stop = match.start()
                run_start = previous.run_start if number > previous.number else previous.start
                previous = LoggedLaunch(number, run_start, match.start(), len(self._text), was_captured)
                launches[number, match[2]].append(previous)
            awaits_launch_line = was_captured
        return launches


def _sampler(line: str) -> Sampler | None:
    if not (match := _SAMPLER.search(line)):  # also when the descriptor was null
        return None
    border, z = _BORDER.search(line), _ADDRESS_Z.search(line)
    codes = SamplerCodes(int(match[1]), int(match[2]), int(z[1] if z else match[2]), int(match[3]), int(match[4], 16))
    return Sampler.from_codes(codes, struct.unpack(">4f", bytes.fromhex(border[1])) if border else None)


def log_text(number: int, kernel: str, images: Iterable[Image]) -> str:
    """The lines that give the samplers of one launch, if it has any."""
    lines = []
    for handle, sampler in {image.handle: image.sampler for image in images if image.sampler}.items():
        x, y, z, filtering, flags = sampler.codes
        address_z = "" if z == y else f"addr_z={z} "
        border = f"border={struct.pack('>4f', *sampler.border).hex()} " if sampler.border else ""
        lines.append(
            f"cuTexObjectCreate resource=(nil) type=0 array=0x0 texture=(nil) addr={x},{y} "
            f"filter={filtering} flags={flags:#x} aniso=0 mipfilter=0 view=(nil) "
            f"{address_z}{border}result=0 object={handle:#x}\n"
        )
    return "".join([*lines, f"cuLaunchKernel[{number}] {kernel}\n"]) if lines else ""
