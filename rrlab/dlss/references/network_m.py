"""A layer of the M network, for one block of four windows. Every operation on a Half rounds to f16.

Matrix products take their input in channel order, and give their output in column order, a shuffle of each 32.
"""

from collections.abc import Mapping

import numpy as np

from rrlab.dlss.layers import HEAD_WIDTH, Layer
from rrlab.dlss.references import common
from rrlab.dlss.references.common import TOKENS, add, by_head, gelu, tree_of_squares
from rrlab.dlss.references.halves import Half, tree_sum
from rrlab.dlss.references.plan import Matrix, Plan, new_matrix, unchanged
from rrlab.numerics.formats import E4M3, F16, U32
from rrlab.numerics.profiles import Profile

VARIANTS = {"clamp": 6.28125, "noclamp": None}  # the limit of the merged values
_COLUMN_OF_CHANNEL = [16 * (c // 2 % 2) + 2 * (c // 4) + c % 2 for c in range(32)]
_CHANNEL_OF_COLUMN = [_COLUMN_OF_CHANNEL.index(column) for column in range(32)]
_KEYS = 16


def plan_layer(
    plan: Plan, layer: Layer, variant_name: str, w: Mapping[str, Matrix], inputs: Mapping[str, Matrix]
) -> dict[str, Matrix]:
    x0 = plan.name("x0", _front(plan, layer, w, inputs), "token", "column")
    n1 = plan.name("norm", _norm(plan, x0, w["g1"]), "token", "channel")

    o = plan.map(_channels, _attention(plan, layer, w, n1), to=E4M3)
    x1 = plan.name("projection", plan.chain(o, w["Wo"], plan.map(add, x0, w["bo"])), "token", "column")

    n2 = plan.name("mlp_input", _norm(plan, x1, w["g2"]), "token", "channel")
    hidden = plan.name("mlp_hidden", plan.chain(n2, w["W1"], w["b1"]), "token", "hidden_column")
    g = plan.name("mlp_activation", plan.map(_activation, hidden, to=E4M3), "token", "hidden")
    x2 = plan.name("mlp", plan.chain(g, w["W2"], plan.map(add, x1, w["b2"])), "token", "column")
    y = plan.name("y", plan.map(_channels, x2, to=E4M3), "token", "channel")

    if not layer.merges_to:
        return {"output": y}
    merged = plan.chain(common.quarters_side_by_side(plan, layer, y), w["Wm"], w["bm"])
    merged = plan.map(_clamped_channels, merged, limit=VARIANTS[variant_name], to=E4M3)
    return {"output": y, "merged": plan.name("merge", merged, "cell", "merged_channel")}


def channels_of_columns(count: int) -> list[int]:
    return [first + channel for first in range(0, count, 32) for channel in _CHANNEL_OF_COLUMN]


def _front(plan: Plan, layer: Layer, w: Mapping[str, Matrix], inputs: Mapping[str, Matrix]) -> Matrix:
    if not layer.expands_from:
        return plan.map(_columns, inputs["input"])
    expanded = plan.map(unchanged, plan.chain(inputs["input"], w["Wx"], w["bx"]), to=E4M3)
    plan.name("expand", expanded, "cell", "hidden_column")
    return plan.map(add, common.quarters_as_tokens(plan, layer, expanded), plan.map(_columns, inputs["skip"]))


def _norm(plan: Plan, x: Matrix, gain: Matrix) -> Matrix:
    r = plan.map(_inverse_root, plan.reduce(tree_of_squares, x), profile=plan.profile)
    return plan.map(_scaled, x, r, gain, to=E4M3)


def _attention(plan: Plan, layer: Layer, w: Mapping[str, Matrix], n: Matrix) -> Matrix:
    """The queries are also the keys, and a head's four windows share its table."""
    queries = plan.chain(n, w["Wq"])
    by_head(plan, "Q", plan.map(unchanged, queries, to=E4M3))
    values = by_head(plan, "V", plan.chain(n, w["Wv"]))
    windows = [slice(first, first + _KEYS) for first in range(0, TOKENS, _KEYS)]

    # A kernel has the queries as the result of one product and needs them as operands of the next, so in channel order.
    q = plan.map(_channels, queries, to=E4M3)
    keys = plan.rearrange(q, np.transpose)
    s = plan.name("scores", new_matrix((layer.heads, TOKENS, _KEYS), F16), "head", "token", "key")
    for head, table in enumerate(w["T"]):
        features = slice(HEAD_WIDTH * head, HEAD_WIDTH * (head + 1))
        for window in windows:
            plan.chain(q[window, features], keys[features, window], table, out=s[head, window])
    e = plan.map(_exponential, s)
    p = common.probabilities(plan, e, plan.reduce(tree_sum, e))
    o = new_matrix((TOKENS, layer.heads * HEAD_WIDTH), F16)
    for weights, v, out in zip(p, values, by_head(plan, "O", o), strict=True):
        for window in windows:
            plan.chain(weights[window], v[window], out=out[window])
    return o


def _channels(x: Half) -> Half:
    return x[_COLUMN_OF_CHANNEL]


def _columns(x: Half) -> Half:
    return x[_CHANNEL_OF_COLUMN]


def _inverse_root(s: Half, profile: Profile) -> Half:
    return (s + 2.0**-13).through_f32("rsqrt", profile)


def _scaled(x: Half, r: Half, gain: Half) -> Half:
    return _channels(x * (r * gain))


def _activation(z: Half) -> Half:
    return _channels(gelu(z))


def _clamped_channels(x: Half, limit: float | None) -> Half:
    return _channels(x if limit is None else x.clamp(limit))


def _exponential(s: Half) -> Half:
    """A cheap one, which moves the fraction of p into the exponent. It works on pairs, which shows only with NaN."""
    t = (s * 0.017181396484375).clamp(0.55615234375)
    p = t.fma((-t).fma(t, 0.92724609375), 1.375)
    return Half(((p.value.view(U32) << 5) + 0x7FF88000).view(F16))
