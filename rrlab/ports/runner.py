"""Runs one dispatch in a child process: the built-in Vulkan runner, or the user's own `kvk`."""

from dataclasses import dataclass
from pathlib import Path

from rrlab.errors import Error
from rrlab.ports.manifest import Dispatch

DEFAULT_TIMEOUT = 120.0


@dataclass(frozen=True)
class DispatchReport:
    device: str
    timing: str | None
    notes: tuple[str, ...]


def run_dispatch(
    shader: Path,
    dispatch: Dispatch,
    *,
    repeats: int = 1,
    subgroup: int = 32,
    kvk: Path | None = None,
    device: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> DispatchReport:
    """Runs `shader` and writes the dispatch's outputs: all of them whole, or none."""
    raise Error("The Vulkan runner is not built yet.")
