"""A second witness, for programs that reach one value by different steps: the first values that the other lacks.

It pairs nothing. A value is *explained* if the same number is anywhere behind the other side's element.
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterator

from rrlab.debugger.blame.tracing import Clue, access_among
from rrlab.debugger.blame.values import BlockValue, Calculation, Moment
from rrlab.display import list_text

_MOST_VALUES = 2500
_MOST_CLUES = 4
_WEIGHT, _IF_FOREIGN = 0.8, 1.0
_GATHERING = (Calculation.SUM, Calculation.EXTREME, Calculation.MULTIPLY_ADD, Calculation.MATRIX)


def frontier_clues(port: BlockValue, original: BlockValue) -> Iterator[Clue]:
    """Nothing if there are too many values behind the two to know which are explained."""
    if not ((ours := _behind(port)) and (theirs := _behind(original))):
        return
    known = {each.number for each in theirs}
    by_row = {
        port.block.row(moment.entry): (each, moment)
        for each in _first_unexplained(port, known)
        if (moment := each.made or each.moves[-1])
    }
    for rank, (value, moment) in enumerate(sorted(by_row.values(), key=lambda each: each[1])[:_MOST_CLUES]):
        weight = _WEIGHT * 0.8**rank
        if value.made is None:
            text = f"loads {value}, which plays no part in the original's value"
            yield Clue("address", text, weight, moment, None, value.moves, value.moves)
        else:
            operands = list_text(map(str, value.inputs), most=3)
            text = f"makes {value} of {operands}; the original has the same inputs, but never this result"
            yield Clue("value", text, weight, moment)

    for rank, (value, access) in enumerate(itertools.islice(_foreign_parts(ours, known), 2)):
        text = f"takes {value}, of whose inputs none plays a part in the original's value"
        yield Clue("address", text, _IF_FOREIGN * 0.8**rank, access, None, value.moves, value.moves)

    # What the port leaves out shows as a value of the original whose inputs it has, and uses otherwise.
    makers = {each.number: each for each in ours if each.is_telling}
    users = {each: user for user in ours for each in user.inputs}
    lacking = [each for each in _first_unexplained(original, {each.number for each in ours}) if each.made]
    for rank, value in enumerate(sorted(lacking, key=lambda each: each.made or ())[:2]):
        own = [makers[each.number] for each in value.inputs if each.number in makers]
        if last := max(own, key=lambda each: each.made or (), default=None):
            text = f"has {last}, but never the {value} that the original makes of it"
            for place in filter(None, (last.made, *last.moves[-2:], users.get(last, last).made)):
                yield Clue("value", text, _WEIGHT * 0.8 ** (rank + 1), place, value.made)


def _foreign_parts(values: list[BlockValue], known: set[float | int]) -> Iterator[tuple[BlockValue, Moment]]:
    """Those that were made of unexplained inputs alone, the nearest first, each with the step that brings it."""
    inputs_known: dict[object, set[bool]] = defaultdict(set)
    for value in sorted(values, key=lambda each: each.made or ()):
        own = inputs_known[_identity(value)]
        own.update([value.number in known] if value.is_loaded and value.is_telling else [])
        own.update(*(inputs_known[_identity(each)] for each in value.inputs))
    for user in values:
        for value in user.inputs if True in inputs_known[_identity(user)] else ():
            is_foreign = value.made and inputs_known[_identity(value)] == {False}
            if is_foreign and (access := access_among(value, value.moves)):
                yield value, access


def _behind(root: BlockValue) -> list[BlockValue]:
    """Empty if there are too many."""
    found, pending = {_identity(root): root}, deque([root])
    while pending:
        value = pending.popleft()
        if len(found) > _MOST_VALUES or value.arithmetic is Calculation.MATRIX:
            return []
        fresh = {key: each for each in value.inputs if (key := _identity(each)) not in found}
        found |= fresh
        pending += fresh.values()
    return list(found.values())


def _identity(value: BlockValue) -> object:
    return (value.made, value.origin.bit, value.number) if value.made else value


def _first_unexplained(root: BlockValue, known: set[float | int]) -> Iterator[BlockValue]:
    """Those whose inputs are all explained. A partial sum is passed over, as the other side may add otherwise."""
    seen, pending = {_identity(root)}, [root]
    while pending:
        value = pending.pop()
        if value.number not in known and not value.is_constant and (value.made or value.moves):
            is_first = all(each.number in known or each.is_constant for each in value.inputs)
            if is_first and value.is_telling and value.arithmetic not in _GATHERING:
                yield value
        for each in value.inputs:
            if (each.number not in known or not each.is_telling) and _identity(each) not in seen:
                seen.add(_identity(each))
                pending.append(each)
