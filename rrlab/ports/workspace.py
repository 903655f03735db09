"""A fresh private folder for one run of a runner, so that nothing in it can be left from an earlier one."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rrlab.ports.child import ending, run_child
from rrlab.ports.manifest import Dispatch, manifest_text
from rrlab.text import decode_text

_KEPT_BYTES = 1 << 16
_QUOTED_LINES = 8


@dataclass(frozen=True)
class Outcome:
    """`failure` is None, or follows the program's name in a sentence. The texts are the ends of what it printed."""

    failure: str | None
    stdout: str
    stderr: str

    def last_words(self) -> str:
        lines = [line[:300] for line in self.stderr.splitlines() if line.strip()][-_QUOTED_LINES:]
        return "\n  ".join([" It said:", *lines]) if lines else ""


class Workspace:
    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="rrlab-dispatch-")).absolute()
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def lay_out(self, shader: Path, dispatch: Dispatch) -> list[Path]:
        """Make `shader.spv`, `manifest` and the inputs, under names without spaces, since `kvk` has no quoting.

        Returns where the runner will write each of `dispatch.outputs()`.
        """
        numbers = itertools.count()
        self._link(shader, Path("shader.spv"))
        local = dispatch.with_paths(
            lambda file: self._link(file, Path(f"in{next(numbers)}.bin")), lambda _: Path(f"out{next(numbers)}.bin")
        )
        (self.folder / "manifest").write_text(manifest_text(local), encoding="utf-8", newline="\n")
        return [self.folder / name for name in local.output_files()]

    def run(
        self, command: Sequence[str], timeout: float, *, cwd: Path | None = None, env: Mapping[str, str] | None = None
    ) -> Outcome:
        out_log, err_log = self.folder / "stdout.log", self.folder / "stderr.log"
        with out_log.open("wb") as out, err_log.open("wb") as err:
            code = run_child(command, stdout=out, stderr=err, timeout=timeout, cwd=cwd, env=env)
        failure = f"was stopped after {timeout:g} s (see --timeout)" if code is None else ending(code) if code else None
        return Outcome(failure, _end_of(out_log), _end_of(err_log))

    def _link(self, file: Path, name: Path) -> Path:
        try:
            (self.folder / name).symlink_to(file.absolute())
        except OSError:  # Windows allows links only to some users
            shutil.copyfile(file, self.folder / name)
        return name


def _end_of(log: Path) -> str:
    with log.open("rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - _KEPT_BYTES))
        return decode_text(stream.read(_KEPT_BYTES))
