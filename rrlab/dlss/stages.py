"""Look inside a K or M layer: its weights, one block's stages, and the first stage at which a port leaves them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from rrlab.capture.launch import Launch
from rrlab.comparison.elements import ElementType, Tolerance, bits_of
from rrlab.comparison.verdict import Status, TruthyVerdict
from rrlab.display import Summary, Table
from rrlab.dlss.call import LayerCall
from rrlab.dlss.layers import weight_layout
from rrlab.dlss.networks import channels_of_columns
from rrlab.dlss.plan import format_of
from rrlab.dlss.reference import Engine, choose_variant
from rrlab.errors import Error, suggestion
from rrlab.model.arguments import as_array
from rrlab.model.memory import block_numbers
from rrlab.numerics.formats import F64, FORMATS, Format, decode
from rrlab.numerics.profiles import choose_profile

# The dimensions of each weight. In M, "column" takes the place of "channel" where a weight is in column order.
_WEIGHT_DIMS = {
    "We": "input_channel channel",
    "be": "channel",
    "Wx": "input_channel hidden*",
    "bx": "hidden*",
    "g1": "channel*",
    "Wq": "channel head_feature",
    "Wk": "channel head_feature",
    "Wv": "channel head_feature",
    "T": "head query key",
    "Wo": "head_feature channel*",
    "bo": "channel*",
    "g2": "channel*",
    "W1": "channel hidden*",
    "b1": "hidden*",
    "W2": "hidden channel*",
    "b2": "channel*",
    "Wm": "hidden merged_channel*",
    "bm": "merged_channel*",
    "Wp": "channel output",
    "bp": "output",
}
_COLUMN_ORDER = {"channel*": "column", "hidden*": "hidden_column", "merged_channel*": "merged_column"}


def stages(
    launch: Launch,
    block: Sequence[int],
    variant: str | None = None,
    numerics: str | None = None,
    *,
    layer: str | None = None,
) -> xr.Dataset:
    """Every intermediate value of one block of a K or M layer, in the order of the work.

    Values are float32, and `attrs["format"]` is the type that each has in the layer. Tokens and cells carry their x and
    y in the image, before reflection. The other arguments are those of `reference`.
    """
    call = LayerCall.of(launch, layer)
    variant, profile = choose_variant(call, variant), choose_profile(numerics, launch.defaults.numerics)
    engine = Engine(call, variant, profile, None)
    engine.run(block_numbers(call.launch.grid, [block]))
    variables = {
        name: (dims, decode(bits.copy(), format_of(bits)), {"format": format_of(bits).name})
        for name, (bits, dims) in engine.plan.stages.items()
    }
    place = (*map(int, block), 0)[:2]
    attributes = {"layer": call.layer.name, "block": place, "variant": variant, "numerics": profile.name}
    dataset = _labelled(xr.Dataset(variables, attrs=attributes))
    for dim in ("token", "cell"):
        if dim in dataset.dims:
            x, y = call.coordinates(place, is_half_size=dim == "cell")
            dataset = dataset.assign_coords({f"{dim}_x": (dim, x), f"{dim}_y": (dim, y)})
    return dataset


def weights(launch: Launch, *, layer: str | None = None) -> xr.Dataset:
    """The weights of a K or M layer as float32, with matrices as [input][output].

    `NAME_offset` has each element's byte offset from the weights pointer.
    """
    call = LayerCall.of(launch, layer)
    stored, values, offsets = call.weights(), {}, {}
    for name, weight in weight_layout(call.layer).weights.items():
        words = _WEIGHT_DIMS[name].split()
        dims = [_COLUMN_ORDER.get(word, word) if call.layer.network == "M" else word.rstrip("*") for word in words]
        values[name] = dims, decode(stored[name], weight.format), {"format": weight.format.name}
        offsets[f"{name}_offset"] = dims, weight.offsets.copy()
    variables: dict[str, Any] = {**values, **offsets}
    return _labelled(xr.Dataset(variables, attrs={"layer": call.layer.name, "argument": call.layer.weights_argument}))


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
    tolerance = Tolerance(atol or None, rtol or None)
    differs = expected.copy(data={name: _differs(expected[name], actual[name], tolerance) for name in expected})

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


def _labelled(dataset: xr.Dataset) -> xr.Dataset:
    """Number every dimension, and say which channel each of M's columns holds."""
    dataset = dataset.assign_coords({dim: np.arange(size) for dim, size in dataset.sizes.items()})
    columns = [dim for dim in _COLUMN_ORDER.values() if dim in dataset.dims]
    return dataset.assign_coords(
        {f"channel_of_{dim}": (dim, channels_of_columns(dataset.sizes[dim])) for dim in columns}
    )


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


def _differs(expected: xr.DataArray, actual: xr.DataArray, tolerance: Tolerance) -> NDArray[np.bool_]:
    """By the rule of `compare`, in f64. A dump of floats has lost its NaNs' bits, so all NaNs are made the same."""
    old, new = (np.where(np.isnan(each), np.nan, each).astype(np.float64).ravel() for each in (expected, actual))
    differs = bits_of(old) != bits_of(new)
    if tolerance:
        ulps = np.where(
            np.isfinite(old) & np.isfinite(new), ElementType.plain(F64).ulps(bits_of(old), bits_of(new)), np.inf
        )
        with np.errstate(invalid="ignore"):
            differs &= ~tolerance.admits(np.abs(new - old), np.abs(old), ulps)
    return np.reshape(differs, expected.shape)
