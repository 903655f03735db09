"""The forward pass: propagate copies and constants, reuse results, move offsets into addresses, and unroll loops.

It goes through the code once, and keeps what is known of each register's contents. What was learnt after a branch is
forgotten at the branch's label, and what a loop writes is forgotten at its header. Results go to new temporaries and
are copied on from there, so that they outlive a second write to their register. `prune` drops the unread copies.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from rrlab.machine.effects import Passing
from rrlab.machine.optimiser.folding import ConstantFolder
from rrlab.machine.optimiser.loops import count_turns, loop_ends, peeled, relabelled
from rrlab.machine.optimiser.steps import Items, copy, is_access, is_copy, is_pure, registers_read, target_of
from rrlab.machine.program import Form, Item, Step
from rrlab.machine.registers import Constant, Label, Not, Register
from rrlab.machine.state import Kind

_MOST_TURNS = 64  # of a loop that is unrolled
_MOST_UNROLLED = 60_000  # steps of a program, which take some tenths of a second


@dataclass(eq=False, slots=True)
class _Contents:
    """What a register holds from one write to the next."""

    register: Register
    same_as: _Contents | Constant | None = None
    base: _Contents | None = None  # it is that plus `offset`, and wraps
    offset: int = 0
    since: int = 0  # how many branches came before it
    is_forgotten: bool = False


_Source: TypeAlias = _Contents | Constant


class Propagation:
    def __init__(self, folder: ConstantFolder, unrolls: bool) -> None:
        self.temporaries: set[Register] = set()
        self._folder, self._allowance = folder, _MOST_UNROLLED if unrolls else 0
        self._code: Items = []
        self._contents: dict[Register, _Contents] = {}
        self._learnt: list[_Contents] = []
        self._computed: dict[object, _Contents] = {}
        self._branches: dict[Label, list[int]] = {}  # to each label so far, by their numbers
        self._branch_count = 0
        self._is_reached = True

    def run(self, code: Sequence[Step | Label]) -> Items:
        ends, position = loop_ends(code), 0
        while position < len(code):
            item = code[position]
            if isinstance(item, Step):
                if self._is_reached:
                    self._step(item)
            else:
                self._label(item)
                if item in ends:
                    self._loop(list(code[position : ends[item]]))
                    position = ends[item] - 1
            position += 1
        return self._code

    def _label(self, label: Label) -> None:
        if not (branches := self._branches.pop(label, None)):
            return
        while self._learnt and self._learnt[-1].since > branches[0]:
            self._learnt.pop().is_forgotten = True
        if target_of(self._code[-1]) is label:
            self._code.pop()
            branches.pop()
        if branches:
            self._code.append(label)
        self._is_reached = True

    def _loop(self, loop: Items) -> None:
        """The loop itself follows the turns that are peeled off, so a wrong count could only cost time."""
        end = Label("end of a loop")
        for _ in range(self._turns(loop)):
            if self._is_reached:
                self.run(peeled(loop, end))
        if self._is_reached:
            header, *body = relabelled(loop)
            for step in body:
                for register in step.results if isinstance(step, Step) else ():
                    self._contents.pop(register, None)
            self._code.append(header)
            self.run(body)
            assert isinstance(header, Label)
            self._branches.pop(header, None)
        self._label(end)

    def _turns(self, loop: Items) -> int:
        """A loop with a barrier or the like spends its time there, and is not unrolled."""
        steps = [each for each in loop if isinstance(each, Step)]
        most = min(_MOST_TURNS, self._allowance // len(loop))
        if most <= 0 or not self._is_reached or any(each.kind not in (Kind.COMPUTE, Kind.BRANCH) for each in steps):
            return 0
        read = {register for step in steps for register in registers_read(step) if register in self._contents}
        known = {register: value for register in read if isinstance(value := self._read(register), Constant)}
        turns = count_turns(loop, known, self._folder, most + 1)
        self._allowance -= turns * len(loop) or len(loop)
        return turns

    def _step(self, step: Step) -> None:
        guard = step.guard
        if guard and step.predicate:
            test, is_negated = self._read(step.predicate), isinstance(guard, Not)
            if isinstance(test, _Contents):
                guard = Not(test.register) if is_negated else test.register
            elif bool(test.bits) == is_negated:
                return
            else:
                guard = None
        if not guard and is_copy(step):
            self._assign(step, step.results[0], self._read(step.sources[0]))
            return
        if not guard and is_pure(step) and len(step.results) == 1 and int not in map(type, step.sources):
            self._assign(step, step.results[0], self._compute(step, [self._read(each) for each in step.sources]))
            return
        step = Step(step.kind, step.origin, guard, step.results, step.sources, step.form, step.target, step.role)
        if is_pure(step) or is_access(step):
            step.sources = list(self._simplest_sources(step))
            self._emit(step, renames=not guard)
        else:
            self._emit(step, renames=False)

    def _emit(self, step: Step, renames: bool) -> None:
        self._code.append(step)
        if renames:
            results, made = step.results, [self._temporary(each) for each in step.results]
            step.results = [each.register for each in made]
            for register, contents in zip(results, made, strict=True):
                self._assign(step, register, contents)
        else:
            for register in step.results:
                self._contents.pop(register, None)
        if target := target_of(step):
            self._branches.setdefault(target, []).append(self._branch_count)
            self._branch_count += 1
        if step.kind in (Kind.BRANCH, Kind.EXIT) and not step.guard:
            self._is_reached = False

    def _assign(self, step: Step, register: Register, value: _Source) -> None:
        if (item := _item(value)) is not register:
            self._code.append(copy(step, register, item))
            self._learn(_Contents(register, same_as=value))

    def _compute(self, step: Step, sources: Sequence[_Source]) -> _Source:
        assert step.form
        constants = [each for each in sources if isinstance(each, Constant)]
        if len(constants) == len(sources):
            return self._folder.result(step.form, constants, step.results[0].width) or self._result_of(step, sources)
        base, offset = self._as_sum(step, step.form, sources)
        if base and not offset:
            return base
        result = self._result_of(step, sources)
        if base and result is not base:
            result.base, result.offset = base, offset
        return result

    def _result_of(self, step: Step, sources: Sequence[_Source]) -> _Contents:
        key = id(step.form), *sources
        if (result := self._computed.get(key)) is None or not self._is_held(result):
            result = self._computed[key] = self._temporary(step.results[0])
            items = [_item(each) for each in sources]
            self._code.append(Step(step.kind, step.origin, None, [result.register], items, step.form, role=step.role))
        return result

    def _as_sum(self, step: Step, form: Form, sources: Sequence[_Source]) -> tuple[_Contents | None, int]:
        """A linear step's result as a base and an offset: (x + 3) * 4 + 8 is x * 4, and 20."""
        if not (terms := form.operation.effects.terms):
            return None, 0
        width = step.results[0].width
        if any(each.widths != (width,) or each.type.bits != width for each in form.operands):
            return None, 0
        operands = dict(zip((each.name for each in form.operands if each.is_read), sources, strict=True))
        bases: dict[str, _Source] = {name: Constant(0, width) for name in operands}
        offset, scaled = 0, []
        for term in terms:
            factors = {name: each for name in term if isinstance(each := operands[name], Constant)}
            variables = {name: each for name in term if isinstance(each := operands[name], _Contents)}
            scale = math.prod(each.bits for each in factors.values())
            if len(variables) > 1:
                return None, 0
            if not variables:
                offset += scale
            for name, variable in variables.items():
                base, further = self._split(variable)
                bases |= {**factors, name: base}
                offset += scale * further
                scaled.append((scale, base))
        if len(scaled) == 1 and scaled[0][0] == 1:
            return scaled[0][1], offset % (1 << width)
        return self._result_of(step, list(bases.values())), offset % (1 << width)

    def _split(self, contents: _Contents) -> tuple[_Contents, int]:
        return (contents.base, contents.offset) if contents.base and self._is_held(contents.base) else (contents, 0)

    def _simplest_sources(self, step: Step) -> Iterator[Item]:
        assert step.form
        items = iter(step.sources)
        for operand in step.form.operands:
            if operand.passing is not Passing.ADDRESS:
                yield from (_item(self._read(next(items))) for _ in operand.widths if operand.is_read)
            elif operand.widths:
                address, offset, half = self._read(next(items)), next(items), 1 << operand.widths[0] - 1
                assert isinstance(offset, int)
                if isinstance(address, _Contents):
                    base, further = self._split(address)
                    if abs(total := (offset + further + half) % (2 * half) - half) < 1 << 31:
                        address, offset = base, total
                yield from (_item(address), offset)

    def _read(self, item: Item) -> _Source:
        """The oldest place that has an item's bits."""
        if isinstance(item, Constant):
            return item
        assert isinstance(item, Register)
        if (contents := self._contents.get(item)) is None or contents.is_forgotten:
            return self._learn(_Contents(item))
        same = contents.same_as
        return same if isinstance(same, Constant) or (same and self._is_held(same)) else contents

    def _is_held(self, contents: _Contents) -> bool:
        return not contents.is_forgotten and self._contents.get(contents.register) is contents

    def _temporary(self, like: Register) -> _Contents:
        register = Register(like.name, like.type)
        self.temporaries.add(register)
        return self._learn(_Contents(register))

    def _learn(self, contents: _Contents) -> _Contents:
        self._contents[contents.register] = contents
        contents.since = self._branch_count
        self._learnt.append(contents)
        return contents


def _item(source: _Source) -> Register | Constant:
    return source if isinstance(source, Constant) else source.register
