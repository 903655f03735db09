"""Single differing elements, for people to read."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rrlab.comparison.elements import Bits, Reals
from rrlab.comparison.mismatches import Mismatches, Runs
from rrlab.comparison.pair import Pair
from rrlab.comparison.partition import Label, Partition
from rrlab.comparison.spans import NOBODY
from rrlab.comparison.windows import windows
from rrlab.display import Summary, Table, count_text
from rrlab.numerics.formats import decode


@dataclass(frozen=True)
class Difference:
    """One element. For a byte of unknown type, the values, the error and the steps are None."""

    output: str
    index: tuple[int, ...]
    block: Label | None
    kind: str
    expected: float | None
    actual: float | None
    expected_bits: str
    actual_bits: str
    error: float | None
    steps: float | None


class Differences(list[Difference]):
    """A list that shows as a table: the worst of `total` differing elements."""

    def __init__(self, worst: Iterable[Difference], total: int) -> None:
        super().__init__(worst)
        self.total = total

    def __repr__(self) -> str:
        return self.describe().text()

    def _repr_html_(self) -> str:
        return self.describe().html()

    def describe(self) -> Summary:
        title = (f"{len(self):,} of " if len(self) < self.total else "") + count_text(self.total, "element")
        return Summary("Differences", title, tables=[difference_table("Worst first", self)])


def difference_table(title: str, differences: Sequence[Difference]) -> Table:
    rows = [
        (
            f"{each.output}[{', '.join(map(str, each.index))}]",
            "none" if each.block is None else each.block,
            _value_text(each.expected, each.expected_bits),
            _value_text(each.actual, each.actual_bits),
            "" if each.steps is None else f"{each.steps:,.0f}",
            each.kind.replace("_", " "),
        )
        for each in differences
    ]
    return Table(title, ("element", "in", "expected", "actual", "steps", "kind"), rows)


def worst_differences(pairs: Sequence[Pair], partition: Partition, part: int | None, limit: int) -> Differences:
    """The elements with the largest errors in one part, or in all. Equal errors keep their order in memory."""
    kept: list[tuple[float, Difference]] = []
    total = 0
    for pair in pairs:
        for found in _mismatches(pair, partition, part):
            total += len(found.positions)
            ranks = _ranks(found)
            better = np.flatnonzero(ranks > (kept[-1][0] if kept and len(kept) == limit else -np.inf))
            chosen = better[np.argsort(-ranks[better], kind="stable")[:limit]]
            new = zip(ranks[chosen].tolist(), _described(found, chosen.tolist(), partition), strict=True)
            kept = heapq.nlargest(limit, [*kept, *new], key=lambda entry: entry[0])
    return Differences((difference for _, difference in kept), total)


def _ranks(found: Mismatches) -> Reals:
    """The errors, but for a subnormal that became zero their logarithm, which is negative and so comes last."""
    ranks = found.distances.error.copy() if found.distances else np.zeros(len(found.positions))
    for flushed in found.flushes.values():
        np.log2(ranks, out=ranks, where=flushed)
    return ranks


def _mismatches(pair: Pair, partition: Partition, part: int | None) -> Iterator[Mismatches]:
    parts = partition.parts_of(pair)
    if part is not None and part != NOBODY:
        if not parts.start <= part < parts.stop:
            return
        part -= parts.start
    for window in windows(pair):
        runs = Runs.of(window, partition)
        if (part is None or part in runs.owner) and (differing := window.differing()) is not None:
            if part is not None:
                differing &= np.repeat(runs.owner == part, runs.lengths(len(window)))
            yield Mismatches.of(window, differing, runs, partition)


def _described(found: Mismatches, chosen: Sequence[int], partition: Partition) -> Iterator[Difference]:
    pair, distances, owners = found.window.pair, found.distances, found.owners
    digits = 2 * found.expected.itemsize
    for at in chosen:
        position = found.window.low + int(found.positions[at])
        yield Difference(
            pair.name,
            pair.index(position),
            None if owners[at] == NOBODY else partition.label(partition.parts_of(pair).start + int(owners[at])),
            next(kind for kind, mask in found.kinds.items() if mask[at]),
            _value(pair, pair.expected.bits, position),
            _value(pair, pair.actual.bits, position),
            f"0x{found.expected[at]:0{digits}x}",
            f"0x{found.actual[at]:0{digits}x}",
            distances and float(distances.error[at]),
            distances and float(distances.steps[at]),
        )


def _value(pair: Pair, bits: Bits, position: int) -> float | None:
    if pair.element is None:
        return None
    one = bits[position : position + 1]
    if pair.element.full_scale:
        return float(pair.element.values(one, np.array([position]))[0])
    value: float = decode(one, pair.element.format).item()  # an int stays one
    return value


def _value_text(value: float | None, bits: str) -> str:
    if value is None:
        return bits
    digits = {2: 3, 4: 5, 8: 9, 16: 17}[len(bits) - 2]  # enough to tell neighbouring values apart
    return f"{value if isinstance(value, int) else format(value, f'.{digits}g')} ({bits})"
