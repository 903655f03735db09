"""A layer of the K network, for one window of 8 x 8 tokens. Every operation on a Half rounds to f16."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from rrlab.dlss.layers import HEAD_WIDTH, Layer
from rrlab.dlss.references import common
from rrlab.dlss.references.common import TOKENS, add, by_head, gelu, multiply, tree_of_squares
from rrlab.dlss.references.halves import Half, exact_sum, tree_sum
from rrlab.dlss.references.plan import Matrix, Plan, new_matrix
from rrlab.numerics.formats import F16
from rrlab.numerics.profiles import Profile


class Variant(NamedTuple):
    sum_of_squares: Callable[..., Half]
    row_sum: Callable[..., Half]
    keep_nan: bool  # in clamps


def _exact_squares(row: list[Half]) -> Half:
    return exact_sum(row, squared=True)


VARIANTS = {
    "fragment": Variant(tree_of_squares, exact_sum, keep_nan=True),
    "legacy": Variant(_exact_squares, exact_sum, keep_nan=True),
    "vendor": Variant(tree_of_squares, tree_sum, keep_nan=False),
}


def plan_layer(
    plan: Plan, layer: Layer, variant_name: str, w: Mapping[str, Matrix], inputs: Mapping[str, Matrix]
) -> dict[str, Matrix]:
    variant = VARIANTS[variant_name]
    x0 = plan.name("x0", _front(plan, layer, variant, w, inputs), "token", "channel")
    squares = plan.reduce(variant.sum_of_squares, x0)
    plan.name("squares", squares[:, 0], "token")
    r = plan.map(_inverse_root, squares, profile=plan.profile)
    n = plan.name("norm", plan.map(_scaled, x0, r, w["g1"]), "token", "channel")

    o = _attention(plan, layer, variant, w, n)
    projection = plan.name("projection", plan.chain(o, w["Wo"], w["bo"]), "token", "channel")
    x1 = plan.name("x1", plan.map(add, projection, x0), "token", "channel")

    m = plan.name("mlp_input", plan.map(multiply, x1, w["g2"]), "token", "channel")
    hidden = plan.name("mlp_hidden", plan.chain(m, w["W1"], w["b1"]), "token", "hidden")
    g = plan.name("mlp_activation", plan.map(gelu, hidden, keep_nan=variant.keep_nan), "token", "hidden")
    y = plan.name("mlp", plan.chain(g, w["W2"], plan.map(add, x1, w["b2"])), "token", "channel")

    if layer.projects_to:
        return {
            "output": plan.name(
                "head_output", plan.chain(y, w["Wp"], w["bp"])[:, : layer.projects_to], "token", "output"
            )
        }
    if not layer.merges_to:
        return {"output": y}
    merged = plan.chain(common.quarters_side_by_side(plan, layer, y), w["Wm"], w["bm"])
    return {"output": y, "merged": plan.name("merge", merged, "cell", "merged_channel")}


def _front(plan: Plan, layer: Layer, variant: Variant, w: Mapping[str, Matrix], inputs: Mapping[str, Matrix]) -> Matrix:
    if layer.embeds_from:
        return plan.map(Half.at_least_zero, plan.chain(inputs["input"], w["We"], w["be"]), keep_nan=variant.keep_nan)
    if layer.expands_from:
        expanded = plan.name("expand", plan.chain(inputs["input"], w["Wx"], w["bx"]), "cell", "hidden")
        return plan.map(add, common.quarters_as_tokens(plan, layer, expanded), inputs["skip"])
    return inputs["input"]


def _attention(plan: Plan, layer: Layer, variant: Variant, w: Mapping[str, Matrix], n: Matrix) -> Matrix:
    projected = {
        name: by_head(plan, name, plan.chain(n, w[f"W{name.lower()}"])) for name in "QKV" if f"W{name.lower()}" in w
    }
    if layer.is_position_only:
        p = w["T"]
    else:
        s = plan.name("scores", new_matrix((layer.heads, TOKENS, TOKENS), F16), "head", "token", "key")
        for q, k, table, scores in zip(projected["Q"], projected["K"], w["T"], s, strict=True):
            plan.chain(q, plan.rearrange(k, np.transpose), table, out=scores)
        e = plan.map(_exponential, s, keep_nan=variant.keep_nan, profile=plan.profile)
        p = common.probabilities(plan, e, plan.reduce(variant.row_sum, e))
    o = new_matrix((TOKENS, layer.heads * HEAD_WIDTH), F16)
    for weights, v, out in zip(p, projected["V"], by_head(plan, "O", o), strict=True):
        plan.chain(weights, v, out=out)
    return o


def _inverse_root(s: Half, profile: Profile) -> Half:
    """There is no epsilon, so a token of zeros makes NaN."""
    return s.through_f32("rsqrt", profile)


def _scaled(x: Half, r: Half, gain: Half) -> Half:
    return x * (r * gain)


def _exponential(s: Half, keep_nan: bool, profile: Profile) -> Half:
    """The scores are not scaled, and the row's maximum is not subtracted."""
    t = s.clamp(21.640625, keep_nan)
    p = (t * t).fma(-0.0007119178771972656, 1)
    return t.fma(p, -5.05078125).exp2(profile)
