"""The arithmetic of the K and M layers, for one block of 8 x 8 tokens. Every operation on a Half rounds to f16.

A block of K is one window. A block of M is four windows of 4 x 4, and its matrix products take their input in channel
order and give their output in column order, a shuffle of each 32.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from rrlab.dlss.layers import HEAD_WIDTH, Layer
from rrlab.dlss.plan import Half, Matrix, Plan, exact_sum, new_matrix, tree_sum, unchanged
from rrlab.numerics.formats import E4M3, F16, U32
from rrlab.numerics.profiles import Profile

Matrices = Mapping[str, Matrix]

_TOKENS, _CELLS = 64, 16
_M_VARIANTS = {"clamp": 6.28125, "noclamp": None}  # the limit of the merged values
_COLUMN_OF_CHANNEL = [16 * (c // 2 % 2) + 2 * (c // 4) + c % 2 for c in range(32)]
_CHANNEL_OF_COLUMN = [_COLUMN_OF_CHANNEL.index(column) for column in range(32)]
_KEYS = 16


def _add(a: Half, b: Half) -> Half:
    return a + b


def _multiply(a: Half, b: Half) -> Half:
    return a * b


def _gelu(z: Half, keep_nan: bool = True) -> Half:
    c = z.clamp(2, keep_nan)
    return z * (0.5 + c * (0.412109375 - 0.0810546875 * abs(c)))


def _tree_of_squares(row: list[Half]) -> Half:
    return tree_sum([x * x for x in row])


def _reciprocal(x: Half, profile: Profile) -> Half:
    return x.through_f32("rcp", profile)


def _probabilities(plan: Plan, exponentials: Matrix, sums: Matrix) -> Matrix:
    plan.name("exponentials", exponentials, "head", "token", "key")
    plan.name("row_sums", sums[..., 0], "head", "token")
    scaled = plan.map(_multiply, exponentials, plan.map(_reciprocal, sums, profile=plan.profile))
    return plan.name("probabilities", scaled, "head", "token", "key")


def _by_head(plan: Plan, name: str, matrix: Matrix) -> Matrix:
    """A view [head][token][feature] of heads that lie side by side, under the name of a stage."""
    return plan.name(name, matrix.reshape(_TOKENS, -1, HEAD_WIDTH).swapaxes(0, 1), "head", "token", "feature")


def _quarters_side_by_side(plan: Plan, layer: Layer, tokens: Matrix) -> Matrix:
    """For merging: each cell's row is its four tokens."""
    return plan.rearrange(tokens, lambda each: each[_tokens_of_cells(layer)].reshape(_CELLS, -1))


def _quarters_as_tokens(plan: Plan, layer: Layer, cells: Matrix) -> Matrix:
    """For expanding: the inverse."""
    return plan.rearrange(cells, lambda each: each.reshape(_TOKENS, -1)[np.argsort(_tokens_of_cells(layer))])


def _tokens_of_cells(layer: Layer) -> list[int]:
    rows = {place: row for row, place in enumerate(layer.places())}
    return [rows[2 * u + x, 2 * v + y] for u, v in layer.places(is_half_size=True) for y in (0, 1) for x in (0, 1)]


class _KVariant(NamedTuple):
    sum_of_squares: Callable[..., Half]
    row_sum: Callable[..., Half]
    keep_nan: bool  # in clamps


def _exact_squares(row: list[Half]) -> Half:
    return exact_sum(row, squared=True)


_K_VARIANTS = {
    "fragment": _KVariant(_tree_of_squares, exact_sum, keep_nan=True),
    "legacy": _KVariant(_exact_squares, exact_sum, keep_nan=True),
    "vendor": _KVariant(_tree_of_squares, tree_sum, keep_nan=False),
}


VARIANTS = {"K": list(_K_VARIANTS), "M": list(_M_VARIANTS)}  # the first of each is the default


def plan_layer(plan: Plan, layer: Layer, variant: str, weights: Matrices, inputs: Matrices) -> dict[str, Matrix]:
    """Add the layer's work to the plan, and return its outputs by name."""
    return (_plan_k if layer.network == "K" else _plan_m)(plan, layer, variant, weights, inputs)


# The K network


def _plan_k(plan: Plan, layer: Layer, variant_name: str, w: Matrices, inputs: Matrices) -> dict[str, Matrix]:
    variant = _K_VARIANTS[variant_name]
    x0 = plan.name("x0", _k_front(plan, layer, variant, w, inputs), "token", "channel")
    squares = plan.reduce(variant.sum_of_squares, x0)
    plan.name("squares", squares[:, 0], "token")
    r = plan.map(_k_inverse_root, squares, profile=plan.profile)
    n = plan.name("norm", plan.map(_k_scaled, x0, r, w["g1"]), "token", "channel")

    o = _k_attention(plan, layer, variant, w, n)
    projection = plan.name("projection", plan.chain(o, w["Wo"], w["bo"]), "token", "channel")
    x1 = plan.name("x1", plan.map(_add, projection, x0), "token", "channel")

    m = plan.name("mlp_input", plan.map(_multiply, x1, w["g2"]), "token", "channel")
    hidden = plan.name("mlp_hidden", plan.chain(m, w["W1"], w["b1"]), "token", "hidden")
    g = plan.name("mlp_activation", plan.map(_gelu, hidden, keep_nan=variant.keep_nan), "token", "hidden")
    y = plan.name("mlp", plan.chain(g, w["W2"], plan.map(_add, x1, w["b2"])), "token", "channel")

    if layer.projects_to:
        head = plan.chain(y, w["Wp"], w["bp"])[:, : layer.projects_to]
        return {"output": plan.name("head_output", head, "token", "output")}
    if not layer.merges_to:
        return {"output": y}
    merged = plan.chain(_quarters_side_by_side(plan, layer, y), w["Wm"], w["bm"])
    return {"output": y, "merged": plan.name("merge", merged, "cell", "merged_channel")}


def _k_front(plan: Plan, layer: Layer, variant: _KVariant, w: Matrices, inputs: Matrices) -> Matrix:
    if layer.embeds_from:
        return plan.map(Half.at_least_zero, plan.chain(inputs["input"], w["We"], w["be"]), keep_nan=variant.keep_nan)
    if layer.expands_from:
        expanded = plan.name("expand", plan.chain(inputs["input"], w["Wx"], w["bx"]), "cell", "hidden")
        return plan.map(_add, _quarters_as_tokens(plan, layer, expanded), inputs["skip"])
    return inputs["input"]


def _k_attention(plan: Plan, layer: Layer, variant: _KVariant, w: Matrices, n: Matrix) -> Matrix:
    projected = {
        name: _by_head(plan, name, plan.chain(n, w[f"W{name.lower()}"])) for name in "QKV" if f"W{name.lower()}" in w
    }
    if layer.is_position_only:
        p = w["T"]
    else:
        s = plan.name("scores", new_matrix((layer.heads, _TOKENS, _TOKENS), F16), "head", "token", "key")
        for q, k, table, scores in zip(projected["Q"], projected["K"], w["T"], s, strict=True):
            plan.chain(q, plan.rearrange(k, np.transpose), table, out=scores)
        e = plan.map(_k_exponential, s, keep_nan=variant.keep_nan, profile=plan.profile)
        p = _probabilities(plan, e, plan.reduce(variant.row_sum, e))
    o = new_matrix((_TOKENS, layer.heads * HEAD_WIDTH), F16)
    for weights, v, out in zip(p, projected["V"], _by_head(plan, "O", o), strict=True):
        plan.chain(weights, v, out=out)
    return o


def _k_inverse_root(s: Half, profile: Profile) -> Half:
    """There is no epsilon, so a token of zeros makes NaN."""
    return s.through_f32("rsqrt", profile)


def _k_scaled(x: Half, r: Half, gain: Half) -> Half:
    return x * (r * gain)


def _k_exponential(s: Half, keep_nan: bool, profile: Profile) -> Half:
    """The scores are not scaled, and the row's maximum is not subtracted."""
    t = s.clamp(21.640625, keep_nan)
    p = (t * t).fma(-0.0007119178771972656, 1)
    return t.fma(p, -5.05078125).exp2(profile)


# The M network


def _plan_m(plan: Plan, layer: Layer, variant_name: str, w: Matrices, inputs: Matrices) -> dict[str, Matrix]:
    x0 = plan.name("x0", _m_front(plan, layer, w, inputs), "token", "column")
    n1 = plan.name("norm", _m_norm(plan, x0, w["g1"]), "token", "channel")

    o = plan.map(_channels, _m_attention(plan, layer, w, n1), to=E4M3)
    x1 = plan.name("projection", plan.chain(o, w["Wo"], plan.map(_add, x0, w["bo"])), "token", "column")

    n2 = plan.name("mlp_input", _m_norm(plan, x1, w["g2"]), "token", "channel")
    hidden = plan.name("mlp_hidden", plan.chain(n2, w["W1"], w["b1"]), "token", "hidden_column")
    g = plan.name("mlp_activation", plan.map(_m_activation, hidden, to=E4M3), "token", "hidden")
    x2 = plan.name("mlp", plan.chain(g, w["W2"], plan.map(_add, x1, w["b2"])), "token", "column")
    y = plan.name("y", plan.map(_channels, x2, to=E4M3), "token", "channel")

    if not layer.merges_to:
        return {"output": y}
    merged = plan.chain(_quarters_side_by_side(plan, layer, y), w["Wm"], w["bm"])
    merged = plan.map(_clamped_channels, merged, limit=_M_VARIANTS[variant_name], to=E4M3)
    return {"output": y, "merged": plan.name("merge", merged, "cell", "merged_channel")}


def channels_of_columns(count: int) -> list[int]:
    return [first + channel for first in range(0, count, 32) for channel in _CHANNEL_OF_COLUMN]


def _m_front(plan: Plan, layer: Layer, w: Matrices, inputs: Matrices) -> Matrix:
    if not layer.expands_from:
        return plan.map(_columns, inputs["input"])
    expanded = plan.map(unchanged, plan.chain(inputs["input"], w["Wx"], w["bx"]), to=E4M3)
    plan.name("expand", expanded, "cell", "hidden_column")
    return plan.map(_add, _quarters_as_tokens(plan, layer, expanded), plan.map(_columns, inputs["skip"]))


def _m_norm(plan: Plan, x: Matrix, gain: Matrix) -> Matrix:
    r = plan.map(_m_inverse_root, plan.reduce(_tree_of_squares, x), profile=plan.profile)
    return plan.map(_m_scaled, x, r, gain, to=E4M3)


def _m_attention(plan: Plan, layer: Layer, w: Matrices, n: Matrix) -> Matrix:
    """The queries are also the keys, and a head's four windows share its table."""
    queries = plan.chain(n, w["Wq"])
    _by_head(plan, "Q", plan.map(unchanged, queries, to=E4M3))
    values = _by_head(plan, "V", plan.chain(n, w["Wv"]))
    windows = [slice(first, first + _KEYS) for first in range(0, _TOKENS, _KEYS)]

    # A kernel has the queries as the result of one product and needs them as operands of the next, so in channel order.
    q = plan.map(_channels, queries, to=E4M3)
    keys = plan.rearrange(q, np.transpose)
    s = plan.name("scores", new_matrix((layer.heads, _TOKENS, _KEYS), F16), "head", "token", "key")
    for head, table in enumerate(w["T"]):
        features = slice(HEAD_WIDTH * head, HEAD_WIDTH * (head + 1))
        for window in windows:
            plan.chain(q[window, features], keys[features, window], table, out=s[head, window])
    e = plan.map(_m_exponential, s)
    p = _probabilities(plan, e, plan.reduce(tree_sum, e))
    o = new_matrix((_TOKENS, layer.heads * HEAD_WIDTH), F16)
    for weights, v, out in zip(p, values, _by_head(plan, "O", o), strict=True):
        for window in windows:
            plan.chain(weights[window], v[window], out=out[window])
    return o


def _channels(x: Half) -> Half:
    return x[_COLUMN_OF_CHANNEL]


def _columns(x: Half) -> Half:
    return x[_CHANNEL_OF_COLUMN]


def _m_inverse_root(s: Half, profile: Profile) -> Half:
    return (s + 2.0**-13).through_f32("rsqrt", profile)


def _m_scaled(x: Half, r: Half, gain: Half) -> Half:
    return _channels(x * (r * gain))


def _m_activation(z: Half) -> Half:
    return _channels(_gelu(z))


def _clamped_channels(x: Half, limit: float | None) -> Half:
    return _channels(x if limit is None else x.clamp(limit))


def _m_exponential(s: Half) -> Half:
    """A cheap one, which moves the fraction of p into the exponent. It works on pairs, which shows only with NaN."""
    t = (s * 0.017181396484375).clamp(0.55615234375)
    p = t.fma((-t).fma(t, 0.92724609375), 1.375)
    return Half(((p.value.view(U32) << 5) + 0x7FF88000).view(F16))
