"""The files of a case. `manifest`, `expect` and the outputs are those of d4r's kcase.py, and the rest are ours."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rrlab.capture.documents import read_document
from rrlab.errors import Error
from rrlab.files import read_text

MANIFEST_FILE = "manifest"
EXPECT_FILE = "expect"
ABOUT_FILE = "case.json"
COMPARED_FILE = "compared.json"
LAUNCH_FOLDER = "launch"  # a capture of the one launch, with the expected result as its recording
OUTPUT_NAME = re.compile(r"out-[0-9]+\.bin")

_EXPECT_LINE = re.compile(r"([0-9]{1,9})\s+([^\0]+?)\s+([0-9]{1,9})\s+([0-9]{1,9})")


def output_file(offset: int) -> str:
    return f"out-{offset}.bin"


class Expectation(NamedTuple):
    """A line of `expect`."""

    offset: int
    reference: Path
    channels: int
    bits: int


def expect_text(expectations: Iterable[Expectation]) -> str:
    return "".join(" ".join(map(str, each)) + "\n" for each in expectations)


def read_expect(path: Path) -> list[Expectation]:
    expectations = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if found := _EXPECT_LINE.fullmatch(line.strip()):
            expectations.append(Expectation(int(found[1]), Path(found[2]), int(found[3]), int(found[4])))
        elif line.strip():
            raise Error(f"{path}:{number}: expected `OFF REFERENCE_FILE CHANNELS BITS`.")
    return expectations


@dataclass(frozen=True)
class About:
    """case.json. The PTX is only named, since it is seldom ours to copy."""

    source: str  # the folder name of the launch that the case was made from
    expected: str  # the origin of the expected result
    ptx: str | None
    capture: str | None = None  # the folder name of that launch's capture
    frame: int | None = None

    @property
    def launch(self) -> str:
        """For people. In the case's own capture, every launch is the first."""
        return f"{self.source}, frame {self.frame} of {self.capture}" if self.frame else self.source


def read_about(path: Path) -> About:
    about = About(**read_document(path, required=("source", "expected", "ptx"), optional=("capture", "frame")))
    if not all(isinstance(each, str) for each in (about.source, about.expected, about.ptx or "", about.capture or "")):
        raise Error(f'{path}: "source", "expected", "ptx" and "capture" must be text.')
    if not isinstance(about.frame, int | None):
        raise Error(f'{path}: "frame" must be a number.')
    return about
