"""A fresh private folder for one run of a runner, so that nothing in it can be left from an earlier one."""

import itertools
import shutil
import tempfile
from pathlib import Path
from typing import Self

from rrlab.runners.child import Finished, ending
from rrlab.runners.manifest import Dispatch, manifest_text

_QUOTED_LINES = 8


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

    def _link(self, file: Path, name: Path) -> Path:
        try:
            (self.folder / name).symlink_to(file.absolute())
        except OSError:  # Windows allows links only to some users
            shutil.copyfile(file, self.folder / name)
        return name


def failure_of(child: Finished, timeout: float) -> str | None:
    """What went wrong, to follow the runner's name in a sentence."""
    if child.code is None:
        return f"was stopped after {timeout:g} s (see --timeout)"
    return ending(child.code) if child.code else None


def quotation(child: Finished) -> str:
    return "\n  ".join([" It said:", *lines]) if (lines := child.last_words(_QUOTED_LINES)) else ""
