"""The elements that are wrong: a few to follow back, and many to watch while the port is changed."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Result
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.elements import Bits, ElementType, Reals, Tolerance
from rrlab.comparison.pair import MemoryRange, Pair, chunks
from rrlab.comparison.spans import NOBODY, Indices, Spans
from rrlab.comparison.tally import Mismatches, Runs
from rrlab.debugger.symptom import Element
from rrlab.machine.runtime.memory import Memory
from rrlab.model.writes import Writes
from rrlab.numerics.formats import U8

_MOST_WRONG = 1 << 13  # of one output, from its start
_FOLLOWED = 4
_KINDS = ("wrong", "missing", "stray")


class Symptom(NamedTuple):
    """`kind` is "wrong", "missing" or "stray". `block` is the port's that wrote it, or NOBODY."""

    pair: Pair
    position: int
    kind: str
    block: int
    error: float

    @property
    def element(self) -> Element:
        place, kind = _place(self.pair), _element_type(self.pair)
        offset = place.start + self.position * place.element_size
        return Element(place.target.kind == "surface", place.target.key, offset, kind.format if kind else U8)

    def __str__(self) -> str:
        return f"{self.pair.name}[{', '.join(map(str, self.pair.index(self.position)))}]"


class _Watched(NamedTuple):
    memory: Bits  # all of an allocation or a surface, as elements
    at: Indices
    expected: Bits
    positions: Indices
    element: ElementType | None


class ElementStates(NamedTuple):
    """Of the elements of a Watch. Those of unknown type count as unsigned numbers."""

    bits: NDArray[np.uint64]
    numbers: Reals
    wrong: NDArray[np.bool_]


class Watch:
    """Some elements in the memory of a bench."""

    def __init__(self, parts: Mapping[str, _Watched], tolerance: Tolerance) -> None:
        self._parts, self._tolerance = parts, tolerance
        self._expected_numbers = [_numbers(part, part.expected) for part in parts.values()]
        self.expected = self.reading([part.expected for part in parts.values()])

    def contents(self) -> list[Bits]:
        """Of each output."""
        return [part.memory.take(part.at) for part in self._parts.values()]

    def reading(self, contents: list[Bits]) -> ElementStates:
        parts = zip(self._parts.values(), contents, self._expected_numbers, strict=True)
        readings = [self._reading(*each) for each in parts] or [_NO_READING]
        return readings[0] if len(readings) == 1 else ElementStates(*map(np.concatenate, zip(*readings, strict=True)))

    def among(self, elements: Mapping[str, Spans]) -> NDArray[np.bool_]:
        flags = (elements.get(name, Spans.of()).contain(part.positions) for name, part in self._parts.items())
        return np.concatenate([np.zeros(0, np.bool_), *flags])

    def _reading(self, part: _Watched, bits: Bits, expected: Reals) -> ElementStates:
        numbers, wrong = _numbers(part, bits), bits != part.expected
        if self._tolerance and part.element:
            with np.errstate(invalid="ignore", over="ignore"):
                error = np.abs(numbers - expected)
            is_near = self._tolerance.admits(error, np.abs(expected), part.element.ulps(part.expected, bits))
            wrong &= ~(is_near & np.isfinite(error))
        return ElementStates(bits.astype(np.uint64), numbers, wrong)


_NO_READING = ElementStates(np.zeros(0, np.uint64), np.zeros(0), np.zeros(0, np.bool_))


def _numbers(part: _Watched, bits: Bits) -> Reals:
    return part.element.values(bits, part.positions) if part.element else bits.astype(np.float64)


class Outputs:
    """What the port should leave in memory, and where it does not."""

    def __init__(self, comparison: Comparison, expected: Result, actual: Result) -> None:
        assert actual.writes is not None
        self.comparison, self.expected, self.actual, self._writes = comparison, expected, actual, actual.writes
        self.symptoms = [each for pair in comparison.unequal for each in self._failing(pair)]

    def chosen(self) -> list[Symptom]:
        """The worst of each kind in each output, and then others of its block, which cost no further recording."""
        groups: dict[tuple[int, str], list[Symptom]] = {}
        for each in self.symptoms:
            groups.setdefault((_KINDS.index(each.kind), each.pair.name), []).append(each)
        chosen: list[Symptom] = []
        for key in sorted(groups)[:_FOLLOWED]:
            alike = sorted(groups[key], key=lambda each: -each.error)
            near = [each for each in alike if each.block == alike[0].block]
            count = max(_FOLLOWED // len(groups), 1) if alike[0].kind == "wrong" else 1
            chosen += near[: (len(near) + 1) // 2 : max(len(near) // (2 * count), 1)][:count]
        return chosen

    def typical(self) -> list[Symptom]:
        """Some with middling errors. The worst are often zeros or infinities, which hide how they came about."""
        wrong = sorted((each for each in self.symptoms if each.kind == "wrong"), key=lambda each: -each.error)
        return [wrong[len(wrong) * fifth // 5] for fifth in (1, 2, 3, 4)] if wrong else []

    def symptom_at(self, element: Element) -> Symptom | None:
        """None if the element is right, or is not compared."""
        for pair in self.comparison.unequal:
            place = _place(pair)
            is_there = (place.target.kind == "surface", place.target.key) == element[:2]
            if is_there and place.start <= element.offset < place.stop:
                position = (element.offset - place.start) // place.element_size
                if found := next(self._failing(pair, position), None):
                    return found
        return None

    def blocks_near(self, symptom: Symptom) -> list[tuple[int, int]]:
        """The port's blocks that write nearest to an element, each with such a byte: before it, and after."""
        written, offset = _place(symptom.pair).target.owned(self._writes), symptom.element.offset
        after = int(written.start.searchsorted(offset, "right"))
        near = [(int(written.owner[after - 1]), int(written.stop[after - 1]) - 1)] if after else []
        near += [(int(written.owner[after]), int(written.start[after]))] if after < len(written.start) else []
        return sorted(near, key=lambda each: abs(each[1] - offset))

    def rightful_place(self, symptom: Symptom) -> Symptom | None:
        """The element that should hold a wrong one's value, if most wrong values of that output belong elsewhere."""
        alike, place = [each for each in self.symptoms if each.pair is symptom.pair], _place(symptom.pair)
        positions, actual = [each.position for each in alike], _elements(self.actual, place)
        stored = actual[[each.position for each in alike if each.kind != "missing"]]
        stored, expected = stored[stored != 0], _elements(self.expected, place)[positions]
        if not len(stored) or np.isin(stored, expected).mean() - np.isin(stored ^ 1, expected).mean() < 0.5:
            return None  # the second share is that of chance
        return next((alike[at] for at in np.flatnonzero(expected == actual[symptom.position])), None)

    def owed(self, blocks: Indices, symptoms: list[Symptom]) -> dict[str, Spans]:
        """The elements that some blocks get right, and some wrong ones."""
        wrong, wanted, owed = spans_of(self.symptoms), spans_of(symptoms), {}
        for pair in self.comparison.pairing.pairs:
            written = _place(pair).target.owned(self._writes)
            own = _place(pair).elements(written.where(np.isin(written.owner, blocks)))
            owed[pair.name] = Spans.union(
                [own.without(wrong.get(pair.name, Spans.of())), wanted.get(pair.name, Spans.of())]
            )
        return owed

    def watch(self, memory: Memory, writes: Writes, others: Mapping[str, Spans]) -> Watch:
        parts = {}
        for pair in self.comparison.pairing.pairs:
            place = _place(pair)
            spans = Spans.union([place.elements(place.target.written(writes)), others.get(pair.name, Spans.of())])
            spans = spans.intersection(pair.scope)
            positions = np.concatenate([np.zeros(0, np.int64), *map(np.arange, spans.start, spans.stop)])
            if pair.channels is not None:
                positions = positions[pair.channels[positions % len(pair.channels)]]
            if len(positions):
                parts[pair.name] = self._watched(pair, positions, memory)
        return Watch(parts, self.comparison.tolerance)

    def _watched(self, pair: Pair, positions: Indices, memory: Memory) -> _Watched:
        place, at = _place(pair), positions
        if place.target.kind == "alloc":
            live = place.cut(memory.buffers[place.target.key])
        else:
            store = next(each for each in memory.images.writable if place.target.key in each.surfaces)
            size = place.element_size
            live = store.rows.reshape(-1).view(f"u{size}")
            at = positions + positions // (store.row_size // size) * ((store.rows.shape[1] - store.row_size) // size)
        return _Watched(live, at, _elements(self.expected, place)[positions], positions, _element_type(pair))

    def _failing(self, pair: Pair, only: int | None = None) -> Iterator[Symptom]:
        place, partition, count = _place(pair), self.comparison.partition, 0
        written = place.elements(place.target.owned(self._writes))
        for chunk in chunks(pair):
            if (only is not None and not chunk.low <= only < chunk.high) or (differing := chunk.differing()) is None:
                continue
            found = Mismatches.of(chunk, differing, Runs.of(chunk, partition), partition)
            positions = found.positions + chunk.low
            is_wanted = found.failing(self.comparison.tolerance) & (True if only is None else positions == only)
            at = np.flatnonzero(is_wanted)[: _MOST_WRONG - count]
            blocks = written.owner_at(positions[at])
            kinds = np.select([blocks == NOBODY, found.kinds["stray"][at]], ["missing", "stray"], "wrong")
            errors = found.distances.error[at] if found.distances else np.zeros(len(at))
            for each in zip(positions[at].tolist(), kinds.tolist(), blocks.tolist(), errors.tolist(), strict=True):
                yield Symptom(pair, *each)
            if (count := count + len(at)) >= _MOST_WRONG:
                return


def spans_of(symptoms: list[Symptom]) -> dict[str, Spans]:
    """By the name of their output."""
    positions: dict[str, list[int]] = {}
    for each in symptoms:
        positions.setdefault(each.pair.name, []).append(each.position)
    return {name: Spans.union([Spans.of(each, np.add(each, 1))]) for name, each in positions.items()}


def _place(pair: Pair) -> MemoryRange:
    assert pair.place
    return pair.place


def _elements(run: Result, place: MemoryRange) -> Bits:
    if place.target.kind == "alloc":
        return place.cut(run.buffers[place.target.key])
    return np.ascontiguousarray(run.surfaces[place.target.key]).reshape(-1).view(f"u{place.element_size}")


def _element_type(pair: Pair) -> ElementType | None:
    """None for bytes of unknown type, and for channels that share bytes."""
    return pair.element if pair.element and pair.element.format.size == _place(pair).element_size else None
