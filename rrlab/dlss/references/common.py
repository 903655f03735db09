"""The stages that both networks have."""

import numpy as np

from rrlab.dlss.layers import HEAD_WIDTH, Layer
from rrlab.dlss.references.halves import Half, tree_sum
from rrlab.dlss.references.plan import Matrix, Plan
from rrlab.numerics.profiles import Profile

TOKENS, CELLS = 64, 16


def add(a: Half, b: Half) -> Half:
    return a + b


def multiply(a: Half, b: Half) -> Half:
    return a * b


def gelu(z: Half, keep_nan: bool = True) -> Half:
    c = z.clamp(2, keep_nan)
    return z * (0.5 + c * (0.412109375 - 0.0810546875 * abs(c)))


def tree_of_squares(row: list[Half]) -> Half:
    return tree_sum([x * x for x in row])


def reciprocal(x: Half, profile: Profile) -> Half:
    return x.through_f32("rcp", profile)


def probabilities(plan: Plan, exponentials: Matrix, sums: Matrix) -> Matrix:
    plan.name("exponentials", exponentials, "head", "token", "key")
    plan.name("row_sums", sums[..., 0], "head", "token")
    scaled = plan.map(multiply, exponentials, plan.map(reciprocal, sums, profile=plan.profile))
    return plan.name("probabilities", scaled, "head", "token", "key")


def by_head(plan: Plan, name: str, matrix: Matrix) -> Matrix:
    """A view [head][token][feature] of heads that lie side by side, under the name of a stage."""
    return plan.name(name, matrix.reshape(TOKENS, -1, HEAD_WIDTH).swapaxes(0, 1), "head", "token", "feature")


def quarters_side_by_side(plan: Plan, layer: Layer, tokens: Matrix) -> Matrix:
    """For merging: each cell's row is its four tokens."""
    return plan.rearrange(tokens, lambda each: each[_tokens_of_cells(layer)].reshape(CELLS, -1))


def quarters_as_tokens(plan: Plan, layer: Layer, cells: Matrix) -> Matrix:
    """For expanding: the inverse."""
    return plan.rearrange(cells, lambda each: each.reshape(TOKENS, -1)[np.argsort(_tokens_of_cells(layer))])


def _tokens_of_cells(layer: Layer) -> list[int]:
    rows = {place: row for row, place in enumerate(layer.places())}
    return [rows[2 * u + x, 2 * v + y] for u, v in layer.places(is_half_size=True) for y in (0, 1) for x in (0, 1)]
