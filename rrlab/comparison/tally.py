"""The elements that differ: the kind and size of each fault, their sums by block, and the worst of them to read."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.comparison.elements import Bits, ElementType, Reals, Tolerance
from rrlab.comparison.pair import Chunk, Pair, Side, chunks
from rrlab.comparison.partition import Label, Partition
from rrlab.comparison.spans import NOBODY, Indices, Mask, sorted_edges
from rrlab.display import Summary, Table, count_text
from rrlab.numerics.formats import decode

KINDS = ("wrong", "signed_zero", "missing", "stray", "unchanged_in_actual", "unchanged_in_expected")
FLUSHES = ("flushed_in_actual", "flushed_in_expected")
COUNTS = (
    "elements",
    "differing",
    "failing",
    *KINDS,
    *FLUSHES,
    "untyped",
    "nonfinite_differing",
    "nonfinite_expected",
    "nonfinite_actual",
)
ERRORS = ("max_abs", "max_steps", "peak", "rms", "psnr")
_MAXIMA = ("max_abs", "max_rel", "max_steps", "peak")


class Runs(NamedTuple):
    """Consecutive stretches of an array, each from `first[i]` to the next, that have one owner."""

    first: Indices
    owner: Indices

    @classmethod
    def of(cls, chunk: Chunk, partition: Partition) -> "Runs":
        owners = partition.owners(chunk)
        edges = sorted_edges(np.array([0, len(chunk)]), owners.start, owners.stop)[:-1]
        return cls(edges, owners.owner_at(edges))

    def among(self, positions: Indices) -> "Runs":
        """The same stretches in an array that holds only the elements at these positions."""
        first = positions.searchsorted(self.first)
        filled = np.diff(first, append=len(positions)) > 0
        return Runs(first[filled], self.owner[filled])

    def lengths(self, total: int) -> Indices:
        return np.diff(self.first, append=total)


class Distances(NamedTuple):
    """Where a NaN or an infinity is involved, the error and the ulps are infinite, so that no maximum drops them."""

    error: Reals
    ulps: Reals
    magnitude: Reals  # of the expected value
    nonfinite: Mask


@dataclass(frozen=True)
class Mismatches:
    chunk: Chunk
    positions: Indices  # in the chunk
    runs: Runs
    knows_every_store: bool

    @classmethod
    def of(cls, chunk: Chunk, differing: Mask, runs: Runs, partition: Partition) -> "Mismatches":
        positions = np.flatnonzero(differing)
        return cls(chunk, positions, runs.among(positions), partition.knows_every_store)

    @cached_property
    def expected(self) -> Bits:
        return self._taken(self.chunk.pair.expected.bits)

    @cached_property
    def actual(self) -> Bits:
        return self._taken(self.chunk.pair.actual.bits)

    @property
    def owners(self) -> Indices:
        return np.repeat(self.runs.owner, self.runs.lengths(len(self.positions)))

    @cached_property
    def distances(self) -> Distances | None:
        """None for bytes of unknown type."""
        if (element := self.chunk.pair.element) is None:
            return None
        positions = self.positions + self.chunk.low if element.full_scale else self.positions
        expected, ulps = element.values(self.expected, positions), element.ulps(self.expected, self.actual)
        if element.format.is_float or element.full_scale:
            with np.errstate(invalid="ignore", over="ignore"):
                error = np.abs(element.values(self.actual, positions) - expected)
        else:
            error = ulps  # exact, even where 64-bit integers do not fit in a float
        magnitude = np.abs(expected, out=expected)
        nonfinite = element.are_nonfinite(self.expected) | element.are_nonfinite(self.actual)
        if nonfinite.any():
            error[nonfinite], ulps[nonfinite], magnitude[nonfinite] = np.inf, np.inf, 0
        return Distances(error, ulps, magnitude, nonfinite)

    @cached_property
    def kinds(self) -> dict[str, Mask]:
        """A mask for each of KINDS. Every element is in exactly one."""
        pair = self.chunk.pair
        by_expected, by_actual = self._stored(pair.expected, self.expected), self._stored(pair.actual, self.actual)
        only_expected, only_actual = by_expected & ~by_actual, by_actual & ~by_expected
        nothing = np.zeros(len(self.positions), bool)

        # An element that equals its start value may still have been stored. Only a list of writes proves otherwise.
        missing = only_expected if pair.actual.written else nothing
        if pair.expected.written or not only_actual.any():
            stray = only_actual
        else:
            stray = only_actual & (self.owners < 0) if self.knows_every_store else nothing
        rest = ~(missing | stray)
        signed_zero = rest & (self.distances.ulps == 0) if self.distances else nothing
        rest &= ~signed_zero
        wrong = rest & ~(only_expected | only_actual)
        return dict(
            zip(KINDS, (wrong, signed_zero, missing, stray, rest & only_expected, rest & only_actual), strict=True)
        )

    @cached_property
    def flushes(self) -> dict[str, Mask]:
        """A mask for each of FLUSHES: that side stored a zero where the other has a subnormal. Empty without floats."""
        element = self.chunk.pair.element
        if element is None or not element.format.is_float:
            return {}
        stored = ~(self.kinds["missing"] | self.kinds["stray"])
        sides = (self.actual, self.expected), (self.expected, self.actual)
        return {
            name: stored & (element.magnitudes(zero) == 0) & element.are_subnormal(other)
            for name, (zero, other) in zip(FLUSHES, sides, strict=True)
        }

    def failing(self, tolerance: Tolerance) -> Mask:
        """No tolerance excuses a missing or stray store, or a byte of unknown type."""
        if not tolerance or (distances := self.distances) is None:
            return np.ones(len(self.positions), bool)
        admitted = tolerance.admits(distances.error, distances.magnitude, distances.ulps)
        return ~admitted | self.kinds["missing"] | self.kinds["stray"]

    def _stored(self, side: Side, bits: Bits) -> Mask:
        """Whether the side stored each element. If nothing tells, it is taken to have."""
        written = self.chunk.written(side)
        listed = None if written is None else written.mask(len(self.chunk)).take(self.positions)
        if listed is not None and (listed.all() or side.start is None):
            return listed
        if side.start is None:
            return np.ones(len(bits), bool)
        changed: Mask = bits != self._taken(side.start)
        return changed if listed is None else changed | listed

    def _taken(self, bits: Bits) -> Bits:
        return self.chunk.of(bits).take(self.positions)


class Tally(dict[str, NDArray[Any]]):
    """Columns with an entry for each part, and a last one for what no part owns. They appear when first used."""

    def __init__(self, parts: int) -> None:
        self._length = parts + 1

    def __missing__(self, name: str) -> NDArray[Any]:
        column = self[name] = np.zeros(self._length, np.float64 if name in (*_MAXIMA, "squares") else np.int64)
        return column

    @classmethod
    def combined(cls, parts: int, tallies: Iterable[tuple[slice, "Tally"]]) -> "Tally":
        """One tally from several, each over its slice of the parts."""
        total = cls(parts)
        for where, tally in tallies:
            for name, column in tally.items():
                for into, source in ((total[name][where], column[:-1]), (total[name][-1:], column[-1:])):
                    _combiner(name)(into, source, out=into)
        return total

    def pooled(self) -> "Tally":
        """A tally whose one entry covers everything."""
        total = Tally(0)
        total.update({name: _combiner(name).reduce(column, keepdims=True) for name, column in self.items()})
        return total

    def add(self, name: str, runs: Runs, values: NDArray[Any]) -> None:
        """Take in one value for each element of the runs."""
        if values.dtype != bool or values.any():
            self.add_by_run(name, runs, _combiner(name).reduceat(values, runs.first, dtype=self[name].dtype))

    def add_by_run(self, name: str, runs: Runs, values: NDArray[Any]) -> None:
        _combiner(name).at(self[name], runs.owner, values)

    def figures(self) -> dict[str, NDArray[Any]]:
        """COUNTS and ERRORS. The errors are NaN where no value was compared, or only bytes of unknown type differ."""
        peak = np.maximum(self["peak"], 1)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            rms = np.sqrt(self["squares"] / self["values"])
            psnr = 20 * (np.log10(peak) - np.log10(rms))
        known = (self["values"] > 0) & ((self["untyped"] == 0) | (self["max_steps"] > 0))
        errors = zip(ERRORS, (self["max_abs"], self["max_steps"], peak, rms, psnr), strict=True)
        return {name: self[name] for name in COUNTS} | {name: np.where(known, each, np.nan) for name, each in errors}


def tally_pair(pair: Pair, partition: Partition, tolerance: Tolerance) -> Tally:
    parts = partition.parts_of(pair)
    tally = Tally(parts.stop - parts.start)
    for chunk in chunks(pair):
        runs = Runs.of(chunk, partition)
        _add_contents(tally, chunk, runs)
        if (differing := chunk.differing()) is not None:
            _add_mismatches(tally, Mismatches.of(chunk, differing, runs, partition), tolerance)
    return tally


def _combiner(name: str) -> np.ufunc:
    return np.maximum if name in _MAXIMA else np.add


def _add_contents(tally: Tally, chunk: Chunk, runs: Runs) -> None:
    """The figures that count equal elements too."""
    pair, compared = chunk.pair, chunk.compared
    sizes = runs.lengths(len(chunk)) if compared is None else np.add.reduceat(compared, runs.first, dtype=np.int64)
    tally.add_by_run("elements", runs, sizes)
    if (element := pair.element) is None:
        return
    tally.add_by_run("values", runs, sizes)
    expected = _magnitudes(element, chunk.of(pair.expected.bits), compared)
    if element.format.is_float:
        actual = _magnitudes(element, chunk.of(pair.actual.bits), compared)
        tally.add("nonfinite_actual", runs, actual > element.format.largest)
        if (nonfinite := expected > element.format.largest).any():
            tally.add("nonfinite_expected", runs, nonfinite)
            expected = np.where(nonfinite, 0, expected)
    if not element.full_scale:  # a normalised value never passes 1, the least peak
        peaks: Reals = np.abs(element.values(np.maximum.reduceat(expected, runs.first), runs.first))
        tally.add_by_run("peak", runs, peaks)


def _magnitudes(element: ElementType, bits: Bits, compared: Mask | None) -> Bits:
    return element.magnitudes(bits if compared is None else np.where(compared, bits, 0))


def _add_mismatches(tally: Tally, found: Mismatches, tolerance: Tolerance) -> None:
    runs = found.runs
    sizes = runs.lengths(len(found.positions))
    tally.add_by_run("differing", runs, sizes)
    for name, mask in (("failing", found.failing(tolerance)), *found.kinds.items(), *found.flushes.items()):
        if mask.all():
            tally.add_by_run(name, runs, sizes)
        else:
            tally.add(name, runs, mask)
    if (distances := found.distances) is None:
        tally.add_by_run("untyped", runs, sizes)
        return
    tally.add("nonfinite_differing", runs, distances.nonfinite)
    tally.add("max_abs", runs, distances.error)
    tally.add("max_steps", runs, distances.ulps)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        tally.add("squares", runs, np.square(distances.error))
        relative = np.fmax.reduce(distances.error / distances.magnitude, initial=0)  # 0 / 0 is -0 against +0
    tally["max_rel"][-1] = max(tally["max_rel"][-1], relative)  # wanted only for the whole output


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
    for chunk in chunks(pair):
        runs = Runs.of(chunk, partition)
        if (part is None or part in runs.owner) and (differing := chunk.differing()) is not None:
            if part is not None:
                differing &= np.repeat(runs.owner == part, runs.lengths(len(chunk)))
            yield Mismatches.of(chunk, differing, runs, partition)


def _described(found: Mismatches, chosen: Sequence[int], partition: Partition) -> Iterator[Difference]:
    pair, distances, owners = found.chunk.pair, found.distances, found.owners
    for at in chosen:
        position = found.chunk.low + int(found.positions[at])
        yield Difference(
            pair.name,
            pair.index(position),
            None if owners[at] == NOBODY else partition.label(partition.parts_of(pair).start + int(owners[at])),
            next(kind for kind, mask in found.kinds.items() if mask[at]),
            _value(pair.element, pair.expected.bits, position),
            _value(pair.element, pair.actual.bits, position),
            _bits_text(found.expected, at),
            _bits_text(found.actual, at),
            distances and float(distances.error[at]),
            distances and float(distances.ulps[at]),
        )


def element_text(element: ElementType | None, bits: Bits, position: int) -> str:
    """Such as "0.796 (0xcb)"."""
    return _value_text(_value(element, bits, position), _bits_text(bits, position))


def _bits_text(bits: Bits, position: int) -> str:
    return f"0x{bits[position]:0{2 * bits.itemsize}x}"


def _value(element: ElementType | None, bits: Bits, position: int) -> float | None:
    if element is None:
        return None
    one = bits[position : position + 1]
    if element.full_scale:
        return float(element.values(one, np.array([position]))[0])
    value: float = decode(one, element.format).item()  # an int stays one
    return value


def _value_text(value: float | None, bits: str) -> str:
    if value is None:
        return bits
    digits = {2: 3, 4: 5, 8: 9, 16: 17}[len(bits) - 2]  # enough to tell neighbouring values apart
    return f"{value if isinstance(value, int) else format(value, f'.{digits}g')} ({bits})"
