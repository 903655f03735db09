"""The keywords of `validate`, checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rrlab.capture.launch import Launch
from rrlab.dlss.validation.sweep import Means
from rrlab.errors import Error
from rrlab.executors import check_executor
from rrlab.model.defaults import PtxSource
from rrlab.options import positive


@dataclass(frozen=True)
class Request:
    layer: str | None
    ptx: PtxSource | Literal[False] | None
    variant: str | None
    numerics: str
    real_capture: bool
    blocks: Sequence[Sequence[int]] | None
    sample: int | None
    worst: int | None
    architecture: str | None
    means: Means

    def __post_init__(self) -> None:
        check_executor(self.means.executor)
        positive("threads", self.means.threads, 1)
        if not isinstance(self.real_capture, bool):
            raise Error(f"real_capture must be True or False, not {self.real_capture!r}.")
        if self.blocks is not None and self.sample is not None:
            raise Error("Give blocks= or sample=, not both.")
        if self.architecture is not None and str(self.architecture).split() != [self.architecture]:
            raise Error(f"architecture must be one word, such as gfx1201, not {self.architecture!r}.")
        for name in ("sample", "worst"):
            positive(name, getattr(self, name), 1)

    def ptx_for(self, launch: Launch) -> PtxSource | None:
        return None if self.ptx is False else launch.defaults.ptx if self.ptx is None else self.ptx
