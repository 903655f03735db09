"""Find the first stage at which a port leaves the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from rrlab.capture.launch import Launch
from rrlab.capture.storing import as_array
from rrlab.comparison.verdict import Status, TruthyVerdict
from rrlab.display import Summary, Table
from rrlab.dlss.references.inspection import stages
from rrlab.errors import Error, suggestion
from rrlab.numerics.formats import FORMATS, Format, decode


@dataclass(frozen=True, repr=False)
class StageComparison(TruthyVerdict):
    """`expected`, `actual` and `differs` have the dumped stages. `first` is None if they all agree."""

    expected: xr.Dataset
    actual: xr.Dataset
    differs: xr.Dataset
    first: str | None
    _notes: tuple[str, ...]

    @property
    def status(self) -> Status:
        return Status.PASSED if self.first is None else Status.FAILED

    @property
    def verdict(self) -> str:
        return f"first differs at {self.first}" if self.first else "every dumped stage agrees"

    @property
    def notes(self) -> tuple[str, ...]:
        return self._notes

    def describe(self) -> Summary:
        facts = [(str(key), value) for key, value in self.expected.attrs.items()]
        columns = ("stage", "differing", "of", "max_abs", "first at", "expected", "actual")
        table = Table("Stages", columns, [self._row(str(name)) for name in self.expected.data_vars])
        return Summary("StageComparison", self.verdict, facts, [table], self.notes)

    def _row(self, name: str) -> tuple[object, ...]:
        expected, actual, differs = (each[name].values for each in (self.expected, self.actual, self.differs))
        if not differs.any():
            return name, 0, f"{differs.size:,}", "", "", "", ""
        index = np.unravel_index(differs.argmax(), differs.shape)
        place = ", ".join(f"{dim} {each}" for dim, each in zip(self.expected[name].dims, index, strict=True))
        with np.errstate(invalid="ignore"):
            worst = np.abs(actual[differs] - expected[differs]).max()
        values = (f"{each:.6g}" for each in (expected[index], actual[index]))
        return name, f"{differs.sum():,}", f"{differs.size:,}", f"{worst:.6g}", place, *values


def compare_stages(
    launch: Launch,
    block: Sequence[int],
    dumps: Mapping[str, ArrayLike],
    variant: str | None = None,
    numerics: str | None = None,
    *,
    layer: str | None = None,
    atol: float = 0,
    rtol: float = 0,
) -> StageComparison:
    """Compare tensors that a port dumped for one block with those of `stages`, by name.

    A dump has its stage's shape or is flat. It holds floats, or the stored bits as unsigned integers or bytes.
    A NaN agrees with any NaN. -0 differs from +0, unless there is a tolerance.
    """
    model = stages(launch, block, variant, numerics, layer=layer)
    names = [str(name) for name in model.data_vars]
    if not isinstance(dumps, Mapping) or not dumps:
        raise Error(f"dumps takes arrays by the name of their stage: {', '.join(names)}.")
    for name in dumps:
        if name not in names:
            raise Error(f"There is no stage {name!r}.{suggestion(str(name), names)} The stages are {', '.join(names)}.")
    expected = model[[name for name in names if name in dumps]]
    arrays = {str(name): _array(dumps[str(name)], stage) for name, stage in expected.items()}
    actual = expected.copy(data={name: _values(array, expected[name]) for name, array in arrays.items()})
    differs = expected.copy(
        data={name: _differs(expected[name].values, actual[name].values, atol, rtol) for name in expected}
    )

    first = next((str(name) for name in differs if differs[name].any()), None)
    earlier = names[: names.index(first)] if first else []
    since = max((position + 1 for position, name in enumerate(earlier) if name in dumps), default=0)
    notes = [f"The fault may also lie in {', '.join(earlier[since:])}, not dumped."] if earlier[since:] else []
    notes += [
        f"The {array.dtype} dump of {name} was read as the bits of {expected[name].attrs['format']}, not as values."
        for name, array in arrays.items()
        if array.dtype.kind == "u" and not isinstance(dumps[name], bytes)
    ]
    return StageComparison(expected, actual, differs, first, tuple(notes))


def _array(dump: ArrayLike, stage: xr.DataArray) -> NDArray[Any]:
    if isinstance(dump, bytes):
        return np.frombuffer(dump, np.uint8)
    return as_array(dump, f"The dump of {stage.name}", [[str(dim) for dim in stage.dims]])


def _values(array: NDArray[Any], stage: xr.DataArray) -> NDArray[np.float64]:
    if array.dtype.kind == "u":
        array = _decoded(array, FORMATS[stage.attrs["format"]], stage)
    elif array.dtype.kind not in "fV" or array.dtype.names:
        raise Error(f"Stage {stage.name} takes floats or unsigned bits, not {array.dtype}.")
    if array.shape not in (stage.shape, (stage.size,)):
        raise Error(f"Stage {stage.name} has the shape {dict(stage.sizes)}, and its dump has {array.shape}.")
    return array.astype(np.float64).reshape(stage.shape)


def _decoded(bits: NDArray[Any], element: Format, stage: xr.DataArray) -> NDArray[Any]:
    if bits.nbytes != stage.size * element.size:
        raise Error(f"Stage {stage.name} is {stage.size:,} of {element}, and its dump has {bits.nbytes:,} bytes.")
    return decode(bits if bits.itemsize == element.size else np.ascontiguousarray(bits).ravel(), element)


def _differs(expected: NDArray[Any], actual: NDArray[Any], atol: float, rtol: float) -> NDArray[np.bool_]:
    agrees: NDArray[np.bool_] = np.isclose(actual, expected, rtol, atol, equal_nan=True)
    if not (atol or rtol):
        agrees &= (expected != 0) | (np.signbit(expected) == np.signbit(actual))
    return ~agrees
