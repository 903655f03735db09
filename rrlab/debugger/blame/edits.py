"""The small changes of a port that would undo the usual slips: other constants, variables and operators."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rrlab.debugger.blame import forms
from rrlab.debugger.blame.leads import Leads
from rrlab.debugger.blame.trials import NEW_CONSTANTS, Change, Derived
from rrlab.debugger.blame.values import Line
from rrlab.debugger.blame.vocabulary import (
    Input,
    Number,
    Vocabulary,
    Word,
    constant_name,
    constant_of,
    nearest,
    number_of,
)
from rrlab.debugger.names import SourceLine
from rrlab.machine.effects import Passing
from rrlab.machine.program import Form, Program, Step
from rrlab.machine.registers import Constant, Label, Not, Register
from rrlab.machine.state import LANES
from rrlab.numerics.formats import S32, Format

_MOST_FORMS = 16
_MOST_EXCHANGED = 8  # names on one line
_NEAR = 6  # variables, for the edits of which there would be too many otherwise
_OFFSETS = (1, 2, 4, 8, 12, 16)  # bytes
_LIMITS = {(1 << bits) - 1 for bits in (3, 4, 7, 8, 15, 16)}  # of narrow integers
_SHIFTS: dict[str, Callable[[int], int]] = {
    "1 higher": lambda number: number + 1,
    "1 lower": lambda number: number - 1,
    "doubled": lambda number: number * 2,
    "halved": lambda number: number // 2,
}

# What makes one edit likelier than others of its kind.
_USES_THE_UNUSED = 0.3
_LEAVES_UNUSED = -0.25
_FILLS_A_COPY = 0.15  # a line that only copies a value was probably meant to do something to it


class Edit(NamedTuple):
    """`text` goes on from "with". `merit` is added to its family's likelihood."""

    text: str
    changes: Sequence[Change]
    merit: float = 0.0


class Family(NamedTuple):
    """Edits of one kind at one place. `likelihood` says how often a person's slip is undone by such an edit."""

    likelihood: float
    edits: Callable[[], Iterator[Edit]]


class _Quantity(NamedTuple):
    """What the copies of a step take at a `position`, or give if that is None."""

    site: list[int]
    position: int | None
    name: str
    format: Format


class Editor:
    """`kept` is as its Vocabulary has it."""

    def __init__(self, leads: Leads, original: Program) -> None:
        program, lines = leads.player.program, leads.lines
        self._program, self._steps, self._lines = program, program.steps, lines
        self._words = Vocabulary(leads.player, leads.slices, lines, original)
        self._calls = {call for step in self._steps for call in program.listing.source_lines(step.origin)[1:]}
        self.kept = self._words.kept
        self._is_editable = [leads.can_be_suspect(row) and _is_needed(leads, row) for row in range(len(lines))]
        self._forms = [form for each in (original, program) for form in each.forms if forms.only_computes(form)]
        self._rows_of: dict[Line, list[int]] = defaultdict(list)
        for row, line in enumerate(lines):
            self._rows_of[line].append(row)

    def sites(self, rows: Sequence[int]) -> list[list[int]]:
        """The rows that are copies of one piece of source, through inlining or unrolling; and those alone too."""
        alike: dict[Hashable, list[int]] = defaultdict(list)
        first, listing = 0, self._program.listing
        for row, step in enumerate(self._steps):
            first = first if step.origin is self._steps[first].origin else row
            if not self._is_editable[row]:
                continue
            constants = tuple(each if isinstance(each, Constant) else None for each in step.sources)
            if step.form:  # this holds what a compiler has copied, and what only looks alike
                alike[self._lines[row], step.form, constants].append(row)
                alike[self._lines[row], step.form, tuple(map(bool, constants)), "unrolled"].append(row)
                alike[step.origin.line, step.form, constants, "vector"].append(row)
                alike[tuple(listing.source_lines(step.origin)) or row, step.form, constants, "call"].append(row)
            alike[step.origin.line, row - first, step.form, constants].append(row)
        wanted = set(rows)
        distinct = dict.fromkeys(tuple(each) for each in alike.values() if not wanted.isdisjoint(each))
        return [list(each) for each in distinct]

    def families(self, site: list[int]) -> Iterator[Family]:
        step = self._steps[site[0]]
        if all(self._steps[row].predicate not in (None, self._program.lane_mask) for row in site):
            yield _family(0.7, self._guards, site)
        if step.form is None or step.form.operation.in_place:
            return
        yield _family(0.95, self._operators, site)
        if forms.only_computes(step.form):
            yield _family(0.9, self._swaps, site)
            yield _family(0.7, self._omissions, site)
            yield _family(0.9, self._regroupings, site)
        for source in self._words.inputs[step]:
            yield from self._replacements(site, source)
        for value in self._values(site):
            merit = _FILLS_A_COPY if self._only_copies(site[0]) else 0
            yield _family(0.7 + merit, self._adjustments, value)
            yield _family(0.55 + merit, self._combinations, value)
            yield _family(0.5 + merit, self._rarer_combinations, value)

    def exchanges(self, row: int) -> Iterator[Edit]:
        """Of two variables or constants throughout a row's line. A vector goes whole, and by its components."""
        uses: dict[str, list[tuple[Step, Input]]] = defaultdict(list)
        for each in self._rows_of[self._lines[row]]:
            for source in self._words.inputs[self._steps[each]] if self._is_editable[each] else ():
                is_number = isinstance(source.item, Constant) and source.operand.passing is Passing.VALUE
                if source.is_plain and (is_number or self._words.is_variable(each, source)):
                    name = self._words.input_name(each, source)
                    for key in {name, name if is_number else name.partition(".")[0] or name}:
                        uses[key].append((self._steps[each], source))
        for is_constant in (False, True):
            names = sorted(name for name in uses if isinstance(uses[name][0][1].item, Constant) == is_constant)
            for first, second in itertools.combinations(names[:_MOST_EXCHANGED], 2):
                yield Edit(f"{first} and {second} exchanged", _exchanged(uses[first], uses[second]))

    def _each(self, site: list[int], text: str, change: Callable[[Step], Change], merit: float = 0.0) -> Edit:
        return Edit(text, [change(self._steps[row]) for row in site], merit)

    def _only_copies(self, row: int) -> bool:
        """And not as the arguments of a call."""
        line, steps = self._lines[row], (self._steps[each] for each in self._rows_of[self._lines[row]])
        is_call = isinstance(line, SourceLine) and line[:2] in self._calls
        return not is_call and all(_is_move(step) for step in steps if step.form)

    # Other operations.

    def _guards(self, site: list[int]) -> Iterator[Edit]:
        def opposite(step: Step) -> Change:
            assert step.predicate
            return Change(step, guard=step.predicate if isinstance(step.guard, Not) else Not(step.predicate))

        yield self._each(site, "the opposite condition", opposite)
        for guard in (True, False):
            yield self._each(site, "no condition", functools.partial(Change, guard=guard))

    def _operators(self, site: list[int]) -> Iterator[Edit]:
        own = self._steps[site[0]].form
        assert own
        if _is_move(self._steps[site[0]]):
            return
        others = dict(forms.alternatives(own, self._program.subgroup))
        if forms.only_computes(own) and not own.operation.effects.only_moves:
            fitting = [each for each in self._forms if forms.shape_of(each) == forms.shape_of(own) and each != own]
            others |= dict.fromkeys(fitting[:_MOST_FORMS], "another operation")
        for form, text in others.items():
            yield self._each(site, text, functools.partial(Change, form=form))

    def _swaps(self, site: list[int]) -> Iterator[Edit]:
        for first, second in itertools.combinations(self._words.inputs[self._steps[site[0]]][:3], 2):
            if first.item.width == second.item.width:
                taken = {first.position: second.position, second.position: first.position}
                yield self._each(site, "its operands exchanged", functools.partial(_rearranged, taken=taken))

    def _omissions(self, site: list[int]) -> Iterator[Edit]:
        step = self._steps[site[0]]
        for source in self._words.inputs[step] if len(step.results) == 1 and not step.effects.only_moves else ():
            if source.item.width == step.results[0].width <= 64:
                moved = functools.partial(_rearranged, taken={0: source.position}, form=forms.move(source.item.width))
                text = f"only {self._words.input_name(site[0], source)}, and no operation on it"
                yield self._each(site, text, moved)
        if [each.width for each in (*step.results, *step.sources) if not isinstance(each, int | Label)] == [1, 32, 32]:
            for symbol, how_often in (("==", "always"), ("!=", "never")):
                settled = functools.partial(_rearranged, taken={1: 0}, form=forms.binary(symbol, S32))
                yield self._each(site, f"a condition that {how_often} holds", settled)

    def _regroupings(self, site: list[int]) -> Iterator[Edit]:
        """Two operations of one line in the other order, such as (a - b) * c for a - b * c."""
        for source in self._words.inputs[self._steps[site[0]]]:
            makers = [self._words.makers.get((row, source.position)) for row in site]
            pairs = [
                (self._steps[row], self._steps[maker])
                for row, maker in zip(site, makers, strict=True)
                if maker is not None and self._lines[maker] == self._lines[row]
            ]
            if len(pairs) == len(site) and all(_is_arithmetic(step) for pair in pairs for step in pair):
                for inner in range(min(len(maker.sources) for _, maker in pairs)):
                    changes = [_regrouped(*pair, source.position, inner) for pair in pairs]
                    yield Edit("two of its operations in the other order", changes)

    # Other operands.

    def _replacements(self, site: list[int], source: Input) -> Iterator[Family]:
        is_constant, passing = isinstance(source.item, Constant), source.operand.passing
        maker = self._words.makers.get((site[0], source.position))
        if passing is Passing.ADDRESS:
            yield _family(0.9 if is_constant else 0.6, self._offsets, site, source)
        if is_constant and any(self._steps[row].sources[source.position] != source.item for row in site):
            if source.is_plain and not source.format.is_float and len(site) <= NEW_CONSTANTS:
                yield _family(0.9, self._shifted_constants, site, source)
        elif is_constant and source.is_plain and passing is not Passing.ADDRESS:
            yield _family(1.0, self._near_constants, site, source)
            yield _family(0.85, self._far_constants, site, source)
            yield _family(0.7, self._other_variables, site, source)
        elif self._words.is_variable(site[0], source) or (maker is not None and self._steps[maker].effects.reads):
            yield _family(0.9, self._other_variables, site, source)
            if source.is_plain and passing is not Passing.ADDRESS:
                yield _family(0.4, self._plain_constants, site, source)

    def _offsets(self, site: list[int], source: Input) -> Iterator[Edit]:
        at = source.position + 1
        if all(isinstance(offset := self._steps[row].sources[at], int) and abs(offset) < 1 << 30 for row in site):
            for size in (sign * each for each in _OFFSETS for sign in (1, -1)):
                text = f"an address {abs(size)} bytes {'higher' if size > 0 else 'lower'}"
                yield self._each(site, text, functools.partial(_displaced, at=at, size=size))

    def _near_constants(self, site: list[int], source: Input) -> Iterator[Edit]:
        own, is_float = _number(source), source.format.is_float
        theirs = nearest(self._words.their_numbers, own)[: None if is_float else 4]
        near = [own + 1, own - 1, own * 2, own / 2 if is_float else own // 2, -own, 0]
        return self._constants(site, source, [*theirs, *near] if is_float else [*near, *theirs])

    def _far_constants(self, site: list[int], source: Input) -> Iterator[Edit]:
        own = _number(source)
        known = [*nearest(self._words.their_numbers, own)[4:], *nearest(self._words.own_numbers, own)[:8]]
        if source.format.is_float:
            return self._constants(site, source, [1, -1e30, 1e30, *known])
        steps = [own + sign * size for size in (2, 3, 4, 7, 8, 16) for sign in (1, -1)]
        masks = [2 * own + 1, LANES - 1, LANES, 15, 255]
        return self._constants(site, source, [1, own * 4, own // 4, *masks, *steps, *known])

    def _shifted_constants(self, site: list[int], source: Input) -> Iterator[Edit]:
        """In an unrolled loop each copy has its own constant, which was the loop's variable."""

        def shifted(step: Step, shift: Callable[[int], int]) -> Change:
            own = step.sources[source.position]
            assert isinstance(own, Constant)
            return Change(step, {source.position: constant_of(shift(own.bits), source.format)})

        for text, shift in _SHIFTS.items():
            yield self._each(site, f"its constants {text}", functools.partial(shifted, shift=shift))

    def _plain_constants(self, site: list[int], source: Input) -> Iterator[Edit]:
        theirs = nearest(self._words.their_numbers, 0.0)[:8] if source.format.is_float else [LANES - 1]
        return self._constants(site, source, [0, 1, *theirs])

    def _constants(self, site: list[int], source: Input, numbers: Iterable[Number]) -> Iterator[Edit]:
        element = source.format
        for new in dict.fromkeys(constant_of(number, element) for number in numbers):
            if new != source.item:
                text = f"{constant_name(new, element)} in place of {self._words.input_name(site[0], source)}"
                change = functools.partial(Change, sources={source.position: new})
                yield self._each(site, text, change, self._loss(site, source))

    def _other_variables(self, site: list[int], source: Input) -> Iterator[Edit]:
        words, element = self._words, source.format
        if element.bits != source.item.width:
            element = forms.move(source.item.width).operands[0].type.element if source.item.width <= 64 else element
        for word in (*words.variables(site, element), *words.arguments(site, element)):
            if word.items[0] != source.item and word.items[0].width == source.item.width:
                pairs = zip(site, word.items, strict=True)
                changes = [Change(self._steps[row], {source.position: item}) for row, item in pairs]
                text = f"{word.name} in place of {words.input_name(site[0], source)}"
                yield Edit(text, changes, _gain(word) + self._loss(site, source))

    def _loss(self, site: list[int], source: Input) -> float:
        return _LEAVES_UNUSED if self._words.is_only_use(site[0], source) else 0.0

    # An operation more.

    def _values(self, site: list[int]) -> Iterator[_Quantity]:
        """What a step takes, unless its line has only just copied that; and what it hands to another line."""
        words, row = self._words, site[0]
        step = self._steps[row]
        for source in words.inputs[step]:
            maker = words.makers.get((row, source.position))
            is_copy = maker is not None and self._lines[maker] == self._lines[row] and _is_move(self._steps[maker])
            is_number = source.is_plain and source.operand.passing is not Passing.ADDRESS
            element = forms.arithmetic_format(source.format)
            if element and is_number and isinstance(source.item, Register) and not is_copy:
                yield _Quantity(site, source.position, words.input_name(row, source), element)
        if len(step.results) == 1 and not _is_move(step):
            uses = words.readers.get((row, step.results[0]), [])
            handed_on = [each for user, each in uses if self._lines[user] != self._lines[row] and each.is_plain]
            if handed_on and (element := forms.arithmetic_format(handed_on[0].format)):
                yield _Quantity(site, None, words.result_name(row), element)

    def _adjustments(self, value: _Quantity) -> Iterator[Edit]:
        element, words = value.format, self._words
        for name, form in forms.functions(element).items():
            yield self._computed(value, f"{name}({value.name})", form)
        theirs = [each for each in words.their_numbers if isinstance(each, float) == element.is_float]
        lacking = [each for each in theirs if each not in words.own_numbers][:4]
        tried: list[tuple[str, Number]]
        if element.is_float:
            tried = [*itertools.product(("*", "+", "-", "min", "max"), lacking or theirs[:4]), ("max", 0.0)]
            tried += [("+", 0.5), ("-", 0.5), ("+", 1.0), ("-", 1.0), ("*", 2.0), ("*", 0.5)]
        else:
            tried = [("+", 1), ("-", 1), ("*", 2), (">>", 1), ("+", 2), ("-", 2), ("*", 4), ("max", 0)]
            tried += [("&", 255), ("&", LANES - 1), ("&", 15), *itertools.product(("min", "max", "+"), lacking)]
            tried += [("min", each) for each in theirs if each in _LIMITS] + [
                ("max", each) for each in theirs if ~int(each) in _LIMITS
            ]
        for symbol, number in dict.fromkeys(tried):
            yield self._combined(value, symbol, self._literal(value, number))

    def _combinations(self, value: _Quantity) -> Iterator[Edit]:
        words, given = self._words, (value.site, value.format)
        for word in (*words.variables(*given), *words.arguments(*given)):
            for symbol in ("+", "-", "*") if value.format.is_float else ("+", "-"):
                yield self._combined(value, symbol, word)

    def _rarer_combinations(self, value: _Quantity) -> Iterator[Edit]:
        """A limit, a scale, or the start of a row: an index times one of the arguments."""
        element = value.format
        variables, arguments = (each(value.site, element) for each in (self._words.variables, self._words.arguments))
        for word in (*variables[:_NEAR], *arguments):
            for symbol in ("/", "min", "max") if element.is_float else ("*", "min"):
                yield self._combined(value, symbol, word)
        if element.is_float:
            return
        for size in [each for each in self._words.own_numbers if isinstance(each, int) and 2 < each <= 64][:_NEAR]:
            yield self._combined(value, "*", self._literal(value, size))
        for index, stride in itertools.product(self._indices(variables), arguments[:3]):
            text = f"{value.name} + {index.name} * {stride.name}"
            yield self._computed(value, text, forms.multiply_add(element), index, stride)

    def _indices(self, variables: list[Word]) -> list[Word]:
        blocks = [each for each in variables if each.items[0] in self._program.block_indices]
        return [*variables[: _NEAR // 2], *blocks]

    def _literal(self, value: _Quantity, number: Number) -> Word:
        constant = constant_of(number, value.format)
        return Word(constant_name(constant, value.format), [constant] * len(value.site))

    def _combined(self, value: _Quantity, symbol: str, word: Word) -> Edit:
        text = f"{symbol}({value.name}, {word.name})" if symbol.isalpha() else f"{value.name} {symbol} {word.name}"
        return self._computed(value, text, forms.binary(symbol, value.format), word)

    def _computed(self, value: _Quantity, text: str, form: Form, *others: Word) -> Edit:
        changes = []
        for copy, row in enumerate(value.site):
            step, rest = self._steps[row], [each.items[copy] for each in others]
            if value.position is None:
                changes.append(Change(step, result=Derived(form, (step.results[0], *rest))))
            else:
                changes.append(Change(step, {value.position: Derived(form, (step.sources[value.position], *rest))}))
        return Edit(f"{text} in place of {value.name}", changes, sum(map(_gain, others)))


def _family(likelihood: float, edits: Callable[..., Iterator[Edit]], *given: object) -> Family:
    return Family(likelihood, functools.partial(edits, *given))


def _is_needed(leads: Leads, row: int) -> bool:
    """False for a step that only makes what nothing reads, such as a carry."""
    form = leads.player.program.steps[row].form
    return not (form and forms.is_pure(form)) or bool(leads.slices.users(row))


def _gain(word: Word) -> float:
    return _USES_THE_UNUSED if word.is_unused else 0.0


def _number(source: Input) -> Number:
    assert isinstance(source.item, Constant)
    return number_of(source.item, source.format)


def _is_move(step: Step) -> bool:
    return step.effects.only_moves and len(step.sources) == 1


def _is_arithmetic(step: Step) -> bool:
    """On up to three numbers of 32 bits, which a spare step can repeat."""
    items = (*step.results, *step.sources)
    is_narrow = all(isinstance(each, Register | Constant) and each.width == 32 for each in items)
    fits = len(step.results) == 1 and len(step.sources) <= 3 and is_narrow
    return bool(fits and step.form and forms.only_computes(step.form) and not _is_move(step))


def _regrouped(outer: Step, inner: Step, outer_position: int, inner_position: int) -> Change:
    """The outer step is applied to one source of the inner, and then the inner to that."""
    assert outer.form
    assert inner.form
    first = [inner.sources[inner_position] if at == outer_position else each for at, each in enumerate(outer.sources)]
    second = [Derived(outer.form, first) if at == inner_position else each for at, each in enumerate(inner.sources)]
    return Change(outer, result=Derived(inner.form, second))


def _rearranged(step: Step, taken: Mapping[int, int], form: Form | None = None) -> Change:
    """With sources that come from other positions."""
    return Change(step, {position: step.sources[other] for position, other in taken.items()}, form)


def _displaced(step: Step, at: int, size: int) -> Change:
    offset = step.sources[at]
    assert isinstance(offset, int)
    return Change(step, {at: offset + size})


def _exchanged(first: list[tuple[Step, Input]], second: list[tuple[Step, Input]]) -> list[Change]:
    changes: dict[Step, dict[int, Register | Constant]] = defaultdict(dict)
    for own, others in ((first, second), (second, first)):
        for (step, source), (_, partner) in zip(own, itertools.cycle(others), strict=False):
            if partner.item.width == source.item.width:
                changes[step][source.position] = partner.item
    return [Change(step, each) for step, each in changes.items()]
