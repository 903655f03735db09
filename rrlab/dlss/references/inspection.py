"""Look inside a K or M layer: one block's intermediate values, and the decoded weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from rrlab.capture.geometry import block_numbers
from rrlab.capture.launch import Launch
from rrlab.dlss.call import LayerCall
from rrlab.dlss.references.engine import Engine, choose_variant
from rrlab.dlss.references.network_m import channels_of_columns
from rrlab.dlss.references.plan import format_of
from rrlab.dlss.weights import weight_layout
from rrlab.numerics.formats import decode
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
    engine.run(block_numbers(launch.grid, [block]))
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


def _labelled(dataset: xr.Dataset) -> xr.Dataset:
    """Number every dimension, and say which channel each of M's columns holds."""
    dataset = dataset.assign_coords({dim: np.arange(size) for dim, size in dataset.sizes.items()})
    columns = [dim for dim in _COLUMN_ORDER.values() if dim in dataset.dims]
    return dataset.assign_coords(
        {f"channel_of_{dim}": (dim, channels_of_columns(dataset.sizes[dim])) for dim in columns}
    )
