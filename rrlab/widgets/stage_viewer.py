"""The stages of a reference model in one block, alone or against a port's dumps."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import traitlets
import xarray as xr
from numpy.typing import ArrayLike

from rrlab.capture.launch import Launch
from rrlab.display import Summary, Table, shape_text
from rrlab.dlss.stages import StageComparison, compare_stages, stages
from rrlab.errors import Error
from rrlab.widgets.base import SheetView, checks, one_of


class StageViewer(SheetView):
    """`rrlab.stages` of a block, one `stage` and `head` at a time.

    With `dumps`, as `rrlab.compare_stages` takes them, it opens on the first stage that differs.
    """

    block = traitlets.Any(None)
    stage = traitlets.Unicode().tag(sync=True)
    head = traitlets.Int(0).tag(sync=True)
    stages: xr.Dataset
    comparison: StageComparison | None

    def __init__(
        self,
        launch: Launch,
        block: Sequence[int] = (0, 0),
        dumps: Mapping[str, ArrayLike] | None = None,
        *,
        variant: str | None = None,
        numerics: str | None = None,
        layer: str | None = None,
        **traits: Any,
    ) -> None:
        self._launch, self._dumps, self._dumped_block = launch, dumps, None
        self._model: dict[str, Any] = {"variant": variant, "numerics": numerics, "layer": layer}
        chosen = {name: traits.pop(name) for name in ("stage", "head", "element") if name in traits}
        super().__init__(**traits)
        self.block = block
        for name, value in chosen.items():
            setattr(self, name, value)

    def turn_to(
        self,
        launch: Launch,
        block: Sequence[int],
        dumps: Mapping[str, ArrayLike] | None = None,
        *,
        variant: str | None = None,
        numerics: str | None = None,
    ) -> None:
        """Show a block of another launch, or against other dumps."""
        self._launch, self._dumps, self._dumped_block = launch, dumps, None
        self._model |= {"variant": variant, "numerics": numerics}
        with self.hold_sync():
            before, self.block = self.block, block
            if self.block == before:
                self._compare()

    @checks("block")
    def _check_block(self, value: Any) -> tuple[int, ...]:
        self.stages = stages(self._launch, value, **self._model)
        return (*map(int, value), 0, 0)[:3]

    @checks("stage")
    def _check_stage(self, value: Any) -> Any:
        return one_of("stage", value, self.stages.data_vars)

    @checks("head")
    def _check_head(self, value: Any) -> Any:
        return one_of("head", value, range(self.stages.sizes.get("head", 1)))

    @checks("element")
    def _check_element(self, index: Any) -> tuple[int, ...] | None:
        shape = self.stages[self.stage].shape
        if index is None:
            return None
        if np.shape(index) != (len(shape),) or not all(at in range(n) for at, n in zip(index, shape, strict=True)):
            raise Error(f"Stage {self.stage} of shape {shape} has no element {index!r}.")
        return tuple(map(int, index))

    @traitlets.observe("block")
    def _compare(self, _: object = None) -> None:
        self._dumped_block = self._dumped_block or self.block
        self.comparison = None
        if self._dumps is not None and self.block == self._dumped_block:
            self.comparison = compare_stages(self._launch, self.block, self._dumps, **self._model)
        first = None if self.comparison is None else self.comparison.first
        self.stage = first or (self.stage if self.stage in self.stages else str(next(iter(self.stages))))
        if self.comparison is not None and first and "head" in (differs := self.comparison.differs[first]).dims:
            self.head = int(np.argwhere(differs.values)[0, 0])
        self._draw()

    @traitlets.observe("stage", "head")
    def _draw(self, _: object = None) -> None:
        stage, compared = self.stages[self.stage], self.comparison
        cells = xr.Dataset({"expected": stage, "differs": stage.copy(data=np.zeros(stage.shape, bool))})
        cells["flat"] = stage.dims, np.arange(stage.size).reshape(stage.shape)
        if compared is not None and self.stage in compared.actual:
            cells["actual"], cells["differs"] = compared.actual[self.stage], compared.differs[self.stage]
            cells["difference"] = (cells["actual"] - stage).where(cells["differs"], 0)
        if "head" in stage.dims:
            cells = cells.isel(head=min(self.head, stage.sizes["head"] - 1))
        if cells["flat"].ndim == 1:
            cells = cells.expand_dims({"": [""]})
        counts = {} if compared is None else {str(name): int(each.sum()) for name, each in compared.differs.items()}
        names = {name: f"{name}: {counts[name]:,} differ" if name in counts else name for name in map(str, self.stages)}
        caption = "block {block}, {layer} ({variant}, {numerics}), ".format(**self.stages.attrs) + stage.attrs["format"]
        if "actual" in cells:
            caption = f"the reference against the dumps: {caption}"
        with self.hold_sync():
            self.element = None
            self._offer(stage=names, head={at: f"head {at}" for at in range(stage.sizes.get("head", 0))})
            self._show(self.stage, stage.shape, cells, list(map(str, cells["flat"].dims)), caption)

    @traitlets.observe("element")
    def _describe(self, _: object) -> None:
        if (index := self.element) is None:
            self._readout = ""
            return
        text = f"{self.stages[self.stage].values[index]:.5g}"
        if self.comparison is not None and self.stage in self.comparison.actual:
            text = f"expected {text}, actual {self.comparison.actual[self.stage].values[index]:.5g}"
        self._readout = f"{self.stage}{list(index)}: {text}"

    def _picture(self) -> str:
        if self.comparison is not None:
            return self.comparison._repr_html_()
        rows = [
            (name, shape_text(each.shape), each.attrs["format"], f"{each.min().item():.4g}", f"{each.max().item():.4g}")
            for name, each in self.stages.items()
        ]
        table = Table("Stages", ("stage", "shape", "format", "least", "largest"), rows)
        return Summary("widgets.StageViewer", f"block {self.block}", tables=[table]).html()
