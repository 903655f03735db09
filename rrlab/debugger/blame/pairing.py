"""Which of the port's operands and terms stand for which of the original's."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from rrlab.debugger.blame.values import BlockValue, Summand, distance

_MOST_RANKED = 12  # operands, of which every pair is tried for likeness

_Item = TypeVar("_Item")


def cancelled(
    own: Sequence[_Item], others: Sequence[_Item], agree: Callable[[_Item, _Item], bool]
) -> tuple[list[tuple[_Item, _Item]], list[_Item], list[_Item]]:
    """The pairs that agree, and what is left on each side."""
    pairs, left, rest = [], [], list(others)
    for item in own:
        if (at := next((at for at, other in enumerate(rest) if agree(item, other)), None)) is None:
            left.append(item)
        else:
            pairs.append((item, rest.pop(at)))
    return pairs, left, rest


def _likeness(port: BlockValue, original: BlockValue) -> float:
    port, original = port.unrounded, original.unrounded
    kinds = [(each.is_constant, each.is_loaded, each.is_compound or each.arithmetic) for each in (port, original)]
    likeness = 2.0 * (kinds[0] == kinds[1]) + 0.5 * (1 - distance(port.number, original.number))
    if port.is_loaded and original.is_loaded:
        places = [each.block.player.place(each.origin.address).allocation for each in (port, original)]  # type: ignore[union-attr]
        return likeness + 2 * (places[0] == places[1])
    numbers = [{each.number for each in value.inputs} - {0} for value in (port, original)]
    return likeness + 4 * len(numbers[0] & numbers[1]) / max(len(numbers[0]), 1)


def paired(own: Sequence[BlockValue], others: Sequence[BlockValue]) -> list[tuple[BlockValue, BlockValue]]:
    """Which values stand for each other: the most alike, or else those in the same place."""
    if len(own) * len(others) == 1 or max(len(own), len(others)) > _MOST_RANKED:
        return list(zip(own, others, strict=False))
    ranked = sorted(
        itertools.product(range(len(own)), range(len(others))),
        key=lambda at: 0.3 * (at[0] != at[1]) - _likeness(own[at[0]], others[at[1]]),
    )
    chosen: dict[int, int] = {}
    for mine, other in ranked:
        if mine not in chosen and other not in chosen.values():
            chosen[mine] = other
    return [(own[mine], others[other]) for mine, other in chosen.items()]


def paired_terms(
    ours: Sequence[Summand], theirs: Sequence[Summand], noise: float
) -> tuple[list[tuple[Summand, Summand]], list[Summand], list[Summand]]:
    """The terms that stand for each other, and those that only the port or only the original has."""
    own, others = dict(enumerate(ours)), dict(enumerate(theirs))
    pairs: list[tuple[Summand, Summand]] = []
    is_narrow = any(each.format.bits < 32 for term in ours[:2] for each in term.factors)

    def pair_off(keys: Callable[[int, Summand], Sequence[object]], by_numbers: bool = True) -> None:
        """Among many narrow numbers a few are equal by chance, and pairing those would put the rest out of order."""
        waiting: dict[object, list[int]] = defaultdict(list)
        for at, term in others.items():
            for key in keys(at, term):
                waiting[key].append(at)
        partners: dict[int, int] = {}  # by the original's term
        for at, term in own.items():
            if fitting := [other for key in keys(at, term) for other in waiting[key] if other not in partners]:
                partners[min(fitting, key=lambda other: abs(other - at))] = at
        fewer = min(len(own), len(others))
        if not (by_numbers and is_narrow and fewer > _MOST_RANKED and len(partners) < fewer / 2):
            pairs.extend((own.pop(mine), others.pop(other)) for other, mine in partners.items())

    def numbers(term: Summand) -> list[float]:
        return [each.number for each in term.factors]

    def anchors(term: Summand) -> list[float]:
        """A factor that both sides have, such as a weight, shows which terms belong together."""
        return [each.number for each in term.factors if each.number and (len(term.factors) > 1 or each.is_telling)]

    pair_off(lambda at, term: [(at, term.sign, *sorted(numbers(term)))], by_numbers=False)
    pair_off(lambda _, term: [(term.sign, *sorted(numbers(term)))])
    pair_off(lambda at, term: [(at, each) for each in anchors(term)], by_numbers=False)
    pair_off(lambda _, term: anchors(term))
    pair_off(lambda _, term: [abs(term.number)])
    if noise and len(own) * len(others) < (_MOST_RANKED**2 if is_narrow else 1 << 16):
        near, _, _ = cancelled(list(own), list(others), lambda a, b: distance(own[a].number, others[b].number) <= noise)
        pairs += [(own.pop(mine), others.pop(other)) for mine, other in near]
    if max(len(own), len(others)) <= _MOST_RANKED:
        firsts = [{term.factors[0]: at for at, term in side.items()} for side in (own, others)]
        for port, original in paired(list(firsts[0]), list(firsts[1])):
            pairs.append((own.pop(firsts[0][port]), others.pop(firsts[1][original])))
    pair_off(lambda at, _: [at], by_numbers=False)
    pair_off(lambda *_: [None], by_numbers=False)
    return pairs, list(own.values()), list(others.values())
