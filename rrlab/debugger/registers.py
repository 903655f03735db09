"""Between the names that a user knows and the registers and statements of a program."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import cached_property

from rrlab.debugger.operands import Operand, results_of, sources_of
from rrlab.debugger.trace import Trace
from rrlab.errors import Error, suggestion
from rrlab.languages.ptx.bind import width_of
from rrlab.languages.ptx.syntax import Not, Register, Statement
from rrlab.machine.program import Step
from rrlab.machine.register_types import TYPES
from rrlab.numerics.formats import Format
from rrlab.text import printable

_LONGEST_STATEMENT = 24  # lines
_MOST_COPIES = 8  # to look through for a register's type


class RegisterNames:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._program = trace, trace.program
        self._formats: dict[Register, Format] = {}

    def find(self, name: str, time: int) -> tuple[Register, Format]:
        """Of several scopes' registers with the name, the nearest to the statement at that time; and what it holds."""
        if name not in self._uses:
            advice = suggestion(str(name), self._uses) if len(self._uses) < 5000 else ""
            raise Error(f"The kernel uses no register {name!r}.{advice}")
        here = int(self._trace.entries["row"][min(time, len(self._trace) - 1)])
        uses = self._uses[name]
        after = bisect_left(uses, here, key=lambda use: use[0])
        register = min(uses[max(after - 1, 0) : after + 1], key=lambda use: abs(use[0] - here + 0.25))[1]
        return register, self.format_of(register)

    def format_of(self, register: Register) -> Format:
        if register not in self._formats:
            self._formats[register] = self._usual_format(register)
        return self._formats[register]

    def is_visible(self, item: object) -> bool:
        """Whether the user can name it: not a register of the machine, nor one between the rows of a statement."""
        return isinstance(item, Register) and (item.name.startswith("%") or item in self.declared)

    def visible(
        self, entries: Iterable[int], of: Callable[[Step], dict[str, Operand]], with_guard: bool = False
    ) -> list[str]:
        steps = [self._trace.step_of(entry) for entry in entries]
        items: list[object] = [_guard_of(steps[0].statement)] if with_guard else []
        items += [item for step in steps for operand in of(step).values() for item in operand.items]
        return list(dict.fromkeys(item.name for item in items if isinstance(item, Register) and self.is_visible(item)))

    def text(self, statement: Statement) -> str:
        """As written, on one line."""
        text = " ".join(
            re.sub("//.*", "", line) for line in self._lines[statement.line - 1 : statement.line + _LONGEST_STATEMENT]
        )
        found = re.search(rf"(@!?\s*\S+\s+)?(?<![\w.]){re.escape(statement.opcode)}(?![\w.])[^;]*", text)
        return printable(" ".join(found[0].split())) if found else statement.opcode

    @cached_property
    def declared(self) -> set[Register]:
        found: set[Register] = set()
        pending: list[object] = [(step.statement.operands, step.statement.guard) for step in self._program.steps]
        while pending:
            item = pending.pop()
            if type(item) is Register:
                found.add(item)
            elif isinstance(item, tuple):
                pending += item
            else:
                pending += [getattr(item, field) for field in ("items", "operand") if hasattr(item, field)]
        return found

    def _usual_format(self, register: Register) -> Format:
        """Registers are mostly declared as bits, so go by what writes it or else by what reads it."""
        steps = [self._program.steps[row] for row, each in self._uses.get(register.name, ()) if each is register]
        operands = (
            each for step in steps[:_MOST_COPIES] for of in (results_of, sources_of) for each in of(step).values()
        )
        formats = [
            each.format for each in operands if register in each.items and each.format.bits <= width_of(register)
        ]
        typed = [each for each in formats if each.is_float] or [each for each in formats if each.is_signed]
        return typed[0] if typed else TYPES[register.type].element

    @cached_property
    def _lines(self) -> list[str]:
        return self._program.module.text.split("\n")

    @cached_property
    def _uses(self) -> dict[str, list[tuple[int, Register]]]:
        uses: dict[str, list[tuple[int, Register]]] = {}
        for row, step in enumerate(self._program.steps):
            for item in (*step.results, *step.sources, _guard_of(step.statement)):
                if type(item) is Register:
                    uses.setdefault(item.name, []).append((row, item))
        return uses


def _guard_of(statement: Statement) -> Register | None:
    return statement.guard.predicate if isinstance(statement.guard, Not) else statement.guard
