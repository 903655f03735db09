"""What rrlab needs of a case file. Judging its other lines is left to the runner."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rrlab.errors import Error
from rrlab.files import read_text

_WORD = re.compile(r'"((?:\\.|[^"\\])*)"|(\S+)')
_FILE_WORDS = {"shape": slice(0, 1), "history": slice(0, 3), "image": slice(1, 2), "frame": slice(0, 3)}


@dataclass(frozen=True)
class CaseFile:
    path: Path
    frames: int
    size: tuple[int, int] | None  # width and height, unless a geometry record holds them
    files: Mapping[str, Path]  # by the name that the case gives them


def read_case(path: Path, cwd: Path) -> CaseFile:
    frames, size, files = 0, None, {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        keyword, *words = _words(line) or [""]
        frames += keyword in ("frame", "frame_auto")
        if keyword == "output" and len(words) == 2 and all(re.fullmatch(r"[1-9][0-9]{0,5}", each) for each in words):
            size = int(words[0]), int(words[1])
        for name in words[_FILE_WORDS.get(keyword, slice(0))]:
            if not os.path.isfile(cwd / name):
                raise Error(f"Line {number} of {path} names {name}, which is not a file. Paths start from {cwd}.")
            files[name] = cwd / name
    if not frames:
        raise Error(f"{path} has no frame or frame_auto line, so there would be nothing to compare.")
    return CaseFile(path, frames, size, files)


def _words(line: str) -> list[str]:
    return [bare or re.sub(r"\\(.)", r"\1", quoted) for quoted, bare in _WORD.findall(line)]
