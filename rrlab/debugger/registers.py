"""Between the names that a user knows and the registers of a program."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import cached_property

from rrlab.debugger.operands import Items, results_of, sources_of
from rrlab.debugger.trace import Trace
from rrlab.errors import Error, suggestion
from rrlab.machine.program import Step
from rrlab.machine.registers import TYPES, Register
from rrlab.numerics.formats import Format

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

    def visible(
        self, entries: Iterable[int], of: Callable[[Step], dict[str, Items]], with_guard: bool = False
    ) -> list[str]:
        steps = [self._trace.step_of(entry) for entry in entries]
        items: list[object] = [steps[-1].predicate] if with_guard else []
        items += [item for step in steps for operand in of(step).values() for item in operand.items]
        return list(dict.fromkeys(item.name for item in items if isinstance(item, Register) and item.is_visible))

    def _usual_format(self, register: Register) -> Format:
        """Registers are mostly declared as bits, so go by what writes it or else by what reads it."""
        steps = [self._program.steps[row] for row, each in self._uses.get(register.name, ()) if each is register]
        operands = (
            each for step in steps[:_MOST_COPIES] for of in (results_of, sources_of) for each in of(step).values()
        )
        formats = [each.format for each in operands if register in each.items and each.format.bits <= register.width]
        typed = [each for each in formats if each.is_float] or [each for each in formats if each.is_signed]
        return typed[0] if typed else TYPES[register.type].element

    @cached_property
    def _uses(self) -> dict[str, list[tuple[int, Register]]]:
        uses: dict[str, list[tuple[int, Register]]] = {}
        for row, step in enumerate(self._program.steps):
            for item in (*step.results, *step.sources, step.predicate):
                if type(item) is Register:
                    uses.setdefault(item.name, []).append((row, item))
        return uses


def is_visible(item: object) -> bool:
    return isinstance(item, Register) and item.is_visible
