"""Follow a wrong value and the original's back together, to where they part."""

import heapq
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rrlab.debugger.blame.pairing import cancelled, paired, paired_terms
from rrlab.debugger.blame.values import (
    BlockValue,
    Calculation,
    Moment,
    Summand,
    distance,
    number_text,
    precision,
    same,
)
from rrlab.display import count_text, list_text

_MOST_PAIRS = 40  # that are followed for one element
_LEAST_WEIGHT = 0.08
_BRANCHES = 3  # of the differing operands of one value, how many are followed
_FEWEST_NARROW = 6  # values of a narrow format, of which a few are found anywhere by chance
_UNSURE = 0.4  # for two values that may not stand for each other, since all around them differ too
_ON_THE_WAY = 0.15  # how suspect a step is for handling a value that was wrong before
_VERBS = {"term": "adds", "factor": "multiplies by", "operand": "uses"}


@dataclass(frozen=True)
class Clue:
    """What is wrong at one step of the port.

    `addresses` and `conditions` are steps that may have gone to the wrong place, or run at the wrong times.
    `remedy` has values of the port, each with the original's that belongs there.
    """

    kind: str
    text: str
    weight: float
    moment: Moment
    original: Moment | None = None
    addresses: Sequence[Moment] = ()
    conditions: Sequence[Moment] = ()
    remedy: Sequence[tuple[BlockValue, BlockValue]] = ()


class Usage(NamedTuple):
    """How each side went on with a value."""

    port: Moment
    original: Moment
    role: str = "operand"


@dataclass(frozen=True)
class _Pair:
    """Two values that should be the same. `alike` has all the wrong operands of their user, these too."""

    port: BlockValue
    original: BlockValue
    use: Usage
    weight: float
    alike: Sequence[tuple[BlockValue, BlockValue]] = field(default_factory=list)

    @property
    def error(self) -> float:
        return distance(self.port.number, self.original.number)


class Tracer:
    """`noise` is the relative error that the port's arithmetic may have without being wrong."""

    def __init__(self, noise: float) -> None:
        self._noise, self._order = noise, itertools.count()
        self._pending: list[tuple[float, int, _Pair]] = []
        self._seen: set[tuple[BlockValue, BlockValue]] = set()
        self._clues: list[Clue] = []

    def clues(self, port: BlockValue, original: BlockValue, port_store: Moment, original_store: Moment) -> list[Clue]:
        self._add(_Pair(port, original, Usage(port_store, original_store), 1.0))
        for _ in range(_MOST_PAIRS):
            if self._pending:
                self._follow(heapq.heappop(self._pending)[2])
        return self._clues

    def _add(self, pair: _Pair) -> None:
        if pair.weight >= _LEAST_WEIGHT and (key := (pair.port, pair.original)) not in self._seen:
            self._seen.add(key)
            heapq.heappush(self._pending, (-pair.weight, -next(self._order), pair))

    def _note(
        self,
        pair: _Pair,
        kind: str,
        text: str,
        moment: Moment | None,
        share: float = 1.0,
        *,
        addresses: Sequence[Moment] = (),
        conditions: Sequence[Moment] = (),
        is_source: bool = False,
        there: Moment | None = None,
    ) -> None:
        """With `is_source` the error begins in this very value, so that it proves something to replace it.

        `there` is the original's matching step: by default the one that makes its value, or else loads or uses it.
        """
        original, weight = pair.original, share * pair.weight
        load = original.moves[-1] if original.is_loaded and original.moves else None
        there = there or original.made or load or pair.use.original
        remedy = (pair.alike or [(pair.port, original)]) if is_source else ()
        self._clues.append(Clue(kind, text, weight, moment or pair.use.port, there, addresses, conditions, remedy))

    def _agreement(self, pair: _Pair) -> Callable[[BlockValue, BlockValue], bool]:
        """Whether two values are too near to account for the error of a pair."""

        def agree(port: BlockValue, original: BlockValue) -> bool:
            noise = max(self._noise, 4 * min(precision(port.format), 2**-10)) if port.format.is_float else 0
            return distance(port.number, original.number) <= min(noise, pair.error / 32)

        return agree

    def _follow(self, pair: _Pair) -> None:
        port, original, agree = pair.port.unrounded, pair.original.unrounded, self._agreement(pair)
        moves = [*pair.port.moves, *(port.moves if port is not pair.port else ())]
        gives = f"gives {_shown(pair.port)}; the original has {_shown(pair.original)} here"
        if (port is not pair.port or original is not pair.original) and agree(port, original):
            self._note_rounding(pair, [pair.port], [pair.original])
            if same(port.number, original.number):
                return
            pair = _Pair(port, original, pair.use, pair.weight / 2)
            agree = self._agreement(pair)
        if port.made is None:
            self._note_found(pair, port, original, moves)
            return

        self._note(pair, "value", gives, port.made, _ON_THE_WAY, addresses=moves, conditions=[port.made, *moves])
        if self._is_misplaced(pair):
            text = f"takes {_shown(pair.port)}, where another of the block's values belongs: {_shown(pair.original)}"
            if access := access_among(port, moves):
                self._note(pair, "address", text, access, addresses=moves, conditions=moves)
                pair = replace(pair, weight=pair.weight * 0.6)
            else:  # nothing brings it from the thread that has it
                self._note(pair, "value", text, None, 0.7)
        if self._note_containment(pair, port, original, agree):
            pair = replace(pair, weight=pair.weight / 2)
        if original.made is None:
            text = f"computes {_shown(port)}; the original uses {original} here"
            self._note(pair, "value", text, port.made, 0.7, addresses=port.moves, conditions=port.moves)
            self._note(pair, "value", text, None, 0.6)
        elif only := _only_difference(port, original):
            self._add(_Pair(*only, pair.weight))
        elif port.is_compound or original.is_compound:
            self._compare_sums(pair, port, original, agree)
        else:
            self._compare_operands(pair, port, original, agree)

    def _note_found(self, pair: _Pair, port: BlockValue, original: BlockValue, moves: list[Moment]) -> None:
        """The port's value was not computed."""
        agree, verb = self._agreement(pair), _VERBS[pair.use.role]
        if self._note_containment(pair, port, original, agree):
            pair = replace(pair, weight=pair.weight / 2)
        if port.is_loaded:
            if port.place == original.place:
                self._note(
                    pair,
                    "value",
                    f"reads {port}; the original reads {_shown(original)}",
                    moves[0] if moves else None,
                    addresses=moves,
                )
                for move in moves:
                    self._note(pair, "value", f"takes {port}; the original takes {_shown(original)}", move, 0.7)
                return
            text = f"loads {port}; the original uses {original} here"
            self._note(
                pair, "address", text, moves[-1] if moves else None, addresses=moves, conditions=moves, is_source=True
            )
        elif port.is_constant and original.is_constant:
            text = f"{verb} {_shown(port)}; the original {'by' if verb.endswith('by') else verb} {_shown(original)}"
            self._note(pair, "constant", text, moves[-1] if moves else None, conditions=moves)
            self._note(pair, "constant", text, None, 0.7)
        else:
            text = f"{verb} {_shown(port)}; the original {verb} {original} here"
            self._note(
                pair,
                "condition" if moves else "value",
                text,
                moves[0] if moves else None,
                0.8,
                addresses=moves,
                conditions=[*moves, pair.use.port],
            )

    def _is_misplaced(self, pair: _Pair) -> bool:
        """Whether the port computes the values that belong here, and only brings others."""
        pairs = [each for each in (pair.alike or [(pair.port, pair.original)]) if each[1].number != 0][:32]
        if not (pairs and pair.port.made):
            return False
        if pair.port.origin.format.bits < 32 and len(pairs) < _FEWEST_NARROW:
            return False
        made = pair.port.block.made_by(pair.port)

        def found(scale: float) -> float:
            return sum(scale * original.number in made for _, original in pairs) / len(pairs)

        by_chance = max(found(-1), found(2), found(0.5))  # narrow formats have few values
        return found(1) - by_chance > 0.5

    def _note_containment(
        self, pair: _Pair, port: BlockValue, original: BlockValue, agree: Callable[[BlockValue, BlockValue], bool]
    ) -> bool:
        """One side's value may be a stage on the way to the other's. Sums and extremes leave that to their operands."""
        if (port.is_compound and original.is_compound) or port.arithmetic is original.arithmetic is Calculation.EXTREME:
            return False
        for value, user in port.neighbours.items():
            if agree(value, original) and value.is_telling:
                text = f"makes {_shown(user)} of {value}, which the original uses as it is"
                self._note(pair, "value", text, user.made)
                return True
        for value, user in original.neighbours.items():
            if agree(port, value) and value.is_telling:
                text = f"uses {port} as it is; the original makes {_shown(original)} of it first"
                others = [each for each in user.inputs if each is not value]
                text += f", with {others[0]}" if len(others) == 1 else ""
                moves = port.moves
                self._note(pair, "value", text, None, 0.8, addresses=moves, conditions=moves)
                self._note(pair, "value", text, port.made or (moves[-1] if moves else None), 0.9)
                self._note_omission(pair, "value", text, port)
                return True
        return False

    def _note_omission(self, pair: _Pair, kind: str, text: str, value: BlockValue) -> None:
        """A step that is left out could belong anywhere from where a value is made to where it is used."""
        for rank, move in enumerate([*value.moves[::-1], pair.use.port]):
            self._note(pair, kind, text, move, 0.95 * 0.96**rank)

    def _compare_operands(
        self, pair: _Pair, port: BlockValue, original: BlockValue, agree: Callable[[BlockValue, BlockValue], bool]
    ) -> None:
        assert port.made
        assert original.made
        _, own, others = cancelled(port.operands, original.operands, agree)
        use, is_alike = Usage(port.made, original.made), len(port.operands) == len(original.operands)
        share = 1.0 if is_alike else 0.75
        if port.arithmetic is original.arithmetic is Calculation.EXTREME:  # only the winners matter
            share *= _UNSURE if min(len(own), len(others)) > _BRANCHES else 1.0
            winners = [
                [each for each in side if same(each.number, value.number)]
                for side, value in ((own, port), (others, original))
            ]
            is_clamped = 0 < len(own) == len(others) <= _BRANCHES  # each side has met another of the same limits
            own, others = (winners[0] or own, winners[1] or others) if any(winners) or is_clamped else ([], [])
        elif not is_alike:  # one side may take in one step what the other takes in several
            own = [each for each in own if not any(agree(each, near) for near in original.neighbours)]
            others = [each for each in others if not any(agree(near, each) for near in port.neighbours)]
        rounds = _distinct_steps(port.contest[1]) if port.arithmetic is Calculation.EXTREME else [port]
        moves = [move for each in (*rounds, *own[:8]) for move in each.moves]
        made = [each.made for each in rounds if each.made]
        if own and others:
            self._branch(pair, paired(own, others), use, share)
            if not is_alike:
                text = f"gives {_made_from(port, own)}; the original gets {_made_from(original, others)}"
                self._note(pair, "value", text, port.made, 0.6, addresses=moves, conditions=made)
        elif own or others:
            if others and (winner := _winner(original, others)):
                text = f"gives {_shown(port)}; the original picks {winner}, which the port does not consider here"
            elif others:
                text = f"gives {_shown(port)} without {others[0]}, from which the original gets {_shown(original)}"
            elif winner := _winner(port, own):
                text = f"picks {winner}, which the original does not consider for its {_shown(original)}"
            else:
                text = f"gives {_shown(port)} from {own[0]}, which the original does not use for its {_shown(original)}"
            for rank, step in enumerate(made[:4]):
                self._note(pair, "value", text, step, 0.9 ** (rank + 1), addresses=moves, conditions=[*made, *moves])
            for each in own[:_BRANCHES]:
                self._add(_Pair(each, original, Usage(port.made, pair.use.original), pair.weight / 2))
            for each in others[:_BRANCHES]:
                self._add(_Pair(port, each, Usage(pair.use.port, original.made), pair.weight / 2))
        else:
            operands = list_text(map(_shown, port.operands), most=3)
            text = f"makes {_shown(port)} of {operands}; the original makes {_shown(original)} of the same"
            self._note(pair, "value", text, port.made, is_source=True, there=original.made)
            self._follow_noise(pair, port.operands, original.operands, use)

    def _follow_noise(self, pair: _Pair, own: Sequence[BlockValue], others: Sequence[BlockValue], use: Usage) -> None:
        """A step may blow up an error that is small in its operands, as a subtraction or a floor does."""
        _, own, others = cancelled(own, others, lambda a, b: same(a.number, b.number))
        near = [each for each in paired(own, others) if distance(each[0].number, each[1].number) < 2**-6]
        self._branch(pair, near, use, 0.6)

    def _branch(self, pair: _Pair, pairs: list[tuple[BlockValue, BlockValue]], use: Usage, share: float) -> None:
        worst = sorted(pairs, key=lambda each: -distance(each[0].number, each[1].number))
        for rank, (port, original) in enumerate(worst[:_BRANCHES]):
            self._add(_Pair(port, original, use, pair.weight * share * 0.7**rank, pairs))

    def _compare_sums(
        self, pair: _Pair, port: BlockValue, original: BlockValue, agree: Callable[[BlockValue, BlockValue], bool]
    ) -> None:
        ours, theirs = port.as_sum, original.as_sum
        noise = min(max(self._noise, 4 * precision(port.format)), pair.error / 32) if port.format.is_float else 0
        pairs, extra, missing = paired_terms(ours.terms, theirs.terms, noise)
        gap = abs(port.number - original.number)

        def matters(error: float) -> bool:
            return not error <= gap / (8 * len(ours.terms) + 8) or not math.isfinite(gap)

        differing = [each for each in pairs if not same(each[0].number, each[1].number)]
        wrong = [each for each in differing if matters(abs(each[0].number - each[1].number))]
        wrong.sort(key=lambda each: -_finite(abs(each[0].number - each[1].number)))
        extra, missing = ([each for each in terms if matters(abs(each.number))] for terms in (extra, missing))
        steps = _distinct_steps(ours.steps)
        moves = [move for step in steps for move in step.moves]
        made = [step.made for step in steps if step.made]
        for step in steps:
            text = f"gives {_shown(step)}, on the way to {_shown(port)}; the original comes to {_shown(original)}"
            self._note(pair, "value", text, step.made, _ON_THE_WAY, addresses=step.moves, conditions=made[:1])

        if extra or missing:
            share = 0.7 if wrong else 1.0
            counts = f"adds {count_text(len(ours.terms), 'term')}, and the original {len(theirs.terms):,}"
            if missing:
                text = f"{counts}: {_term_text(missing[0])} is left out"
                adders = _distinct_steps([each.adder for each in ours.terms]) or [port]
                for adder in adders[:4]:
                    self._note(
                        pair, "condition", text, adder.made, share * 0.8, addresses=moves, conditions=[*made, *moves]
                    )
                self._note(pair, "value", text, None, share * 0.5)
            for term in extra[:2]:
                text = f"{counts}: {_term_text(term)} does not belong here"
                own = [move for each in term.factors for move in each.moves]
                self._note(
                    pair,
                    "condition",
                    text,
                    term.adder.made,
                    share * 0.8,
                    addresses=[*own, *moves],
                    conditions=[*made, *own],
                )
                if len(term.factors) == 1 and term.factors[0].is_constant and own:
                    self._note(
                        pair, "constant", f"starts a sum from {_term_text(term)}; the original does not", own[-1], share
                    )
        elif not wrong:
            self._note_arithmetic(pair, port, original)
            wrong = differing
        self._compare_terms(pair, wrong, agree, 0.6 if extra or missing or wrong is differing else 1.0)
        if len(wrong) > 1 and len(steps) > 1:  # a whole partial sum may be another thread's
            text = f"adds {len(ours.terms):,} terms, of which {len(wrong):,} are not the original's"
            self._note(pair, "address", text, port.made, 0.3, addresses=moves, conditions=moves)

    def _compare_terms(
        self,
        pair: _Pair,
        wrong: list[tuple[Summand, Summand]],
        agree: Callable[[BlockValue, BlockValue], bool],
        share: float,
    ) -> None:
        rests = [cancelled(ours.factors, theirs.factors, agree)[1:] for ours, theirs in wrong]
        alike = [(own[0], others[0]) for own, others in rests if len(own) == len(others) == 1]
        for rank, ((ours, theirs), (own, others)) in enumerate(zip(wrong[:_BRANCHES], rests, strict=False)):
            weight, is_product = share * 0.7**rank, len(ours.factors) > 1
            use = Usage(
                ours.multiplier.made or pair.use.port,
                theirs.multiplier.made or pair.use.original,
                "factor" if is_product else "term",
            )
            if ours.sign != theirs.sign and same(ours.number, -theirs.number):
                verbs = ("adds", "subtracts")[:: ours.sign]
                text = f"{verbs[0]} {_term_text(ours._replace(sign=1))}; the original {verbs[1]} it"
                self._note(pair, "value", text, ours.adder.made, weight)
            elif own and others:
                for port, original in sorted(
                    paired(own, others), key=lambda each: -distance(each[0].number, each[1].number)
                )[:2]:
                    if (port.unrounded, original.unrounded) != (pair.port.unrounded, pair.original.unrounded):
                        self._add(_Pair(port, original, use, pair.weight * weight, alike if len(own) == 1 else ()))
                        weight *= 0.8
            elif own:
                self._note(pair, "value", f"multiplies by {own[0]}; the original does not", use.port, weight)
            elif others:
                text = f"lacks the factor {others[0]}, by which the original multiplies {_term_text(ours)}"
                self._note(pair, "value", text, use.port, weight * 0.8)
                for factor in ours.factors:
                    self._note(pair, "value", text, factor.made or next(reversed(factor.moves), None), weight * 0.9)
            else:
                self._follow_noise(
                    _Pair(pair.port, pair.original, use, pair.weight * weight), ours.factors, theirs.factors, use
                )

    def _note_arithmetic(self, pair: _Pair, port: BlockValue, original: BlockValue) -> None:
        """The terms are the original's, and their sum is not."""
        ours, theirs = port.as_sum, original.as_sum
        if self._note_rounding(pair, ours.steps, theirs.steps, only_narrower=True):
            return
        coarsest = max(precision(each.origin.format) for each in (port, original, *ours.steps, *theirs.steps))
        bound = 2 * (len(ours.steps) + len(ours.terms)) * coarsest * sum(abs(each.number) for each in ours.terms)
        results = f"{_shown(port)} for the original's {_shown(original)}"
        if abs(port.number - original.number) <= bound:
            terms = count_text(len(ours.terms), "term")
            text = f"has the original's {terms}, but adds, multiplies or rounds in another order: {results}"
            for step in (port, *_distinct_steps(ours.steps)):
                self._note(pair, "order", text, step.made, 1.0 if step is port else 0.8)
        else:
            self._note(pair, "value", f"gets {results} from the same terms", port.made)

    def _note_rounding(
        self, pair: _Pair, ours: Sequence[BlockValue], theirs: Sequence[BlockValue], only_narrower: bool = False
    ) -> bool:
        """Of the steps of each side, the one with the narrowest result decides."""
        if not (ours and theirs):
            return False
        port, original = (max(steps, key=lambda each: precision(each.origin.format)) for steps in (ours, theirs))
        own, other = port.origin.format, original.origin.format
        if precision(own) > precision(other):
            text = f"rounds to {own} here; the original keeps {other}"
        elif precision(own) < precision(other):
            text = f"keeps {own} here; the original rounds to {other}"
        elif only_narrower:
            return False
        else:
            text = f"rounds {_shown(port.unrounded)} to {_shown(port)}; the original to {_shown(original)}"
        self._note(pair, "rounding", text, port.made, is_source=True)
        if precision(own) < precision(other):
            self._note_omission(pair, "rounding", text, port)
        return True


def _only_difference(port: BlockValue, original: BlockValue) -> tuple[BlockValue, BlockValue, Usage] | None:
    """Of two differences or two products, if their other operand is the same. Flattening would blur that."""
    roles = {Calculation.DIFFERENCE: "operand", Calculation.PRODUCT: "factor"}
    if not (port.made and original.made and port.arithmetic is original.arithmetic and port.arithmetic in roles):
        return None
    differing = [
        each for each in zip(port.inputs, original.inputs, strict=True) if not same(each[0].number, each[1].number)
    ]
    return (*differing[0], Usage(port.made, original.made, roles[port.arithmetic])) if len(differing) == 1 else None


def _shown(value: BlockValue) -> str:
    return number_text(value.number, value.format)


def _winner(value: BlockValue, operands: Sequence[BlockValue]) -> BlockValue | None:
    """Of a minimum or a maximum, the one that it is, if that is among them."""
    winners = (each for each in operands if same(each.number, value.number))
    return next(winners, None) if value.arithmetic is Calculation.EXTREME else None


def _made_from(value: BlockValue, operands: Sequence[BlockValue]) -> str:
    return str(_winner(value, operands) or f"{_shown(value)} from {operands[0]}")


def _term_text(term: Summand) -> str:
    factors = [f"({each})" if each.is_loaded and len(term.factors) > 1 else str(each) for each in term.factors]
    return ("-" if term.sign < 0 else "") + " * ".join(factors)


def _finite(number: float) -> float:
    return number if math.isfinite(number) else math.inf


def access_among(value: BlockValue, moves: Sequence[Moment]) -> Moment | None:
    """The last move that chose among values: through memory, or between lanes."""
    trace = value.block.trace
    effects = (trace.step_of(each.entry).effects for each in moves)
    chosen = (move for move, each in zip(moves, effects, strict=True) if each.reads or each.writes or each.controls)
    return next(chosen, None)


def _distinct_steps(values: Sequence[BlockValue]) -> list[BlockValue]:
    """One for each step that made or moved some."""

    def rows(value: BlockValue) -> tuple[int, ...]:
        return tuple(value.block.row(each.entry) for each in (value.made, *value.moves) if each)

    return list({rows(each): each for each in reversed(values)}.values())[::-1]
