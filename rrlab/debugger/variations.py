"""A program in which some approximated instructions compute otherwise: as another profile says, or a little off."""

import functools
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from rrlab.debugger.names import results_of
from rrlab.executors import Inputs
from rrlab.machine.assemble import Executable, assemble
from rrlab.machine.effects import Operand
from rrlab.machine.program import Form, Operation, Origin, Program, Role, Step
from rrlab.machine.registers import Constant, Label, Register, Type
from rrlab.machine.setup import Setup
from rrlab.machine.state import Kind
from rrlab.numerics.formats import Format, unsigned
from rrlab.numerics.lanes import Value, where
from rrlab.numerics.profiles import Profile

FAR = 0  # as a number of steps: a quarter of the value or more, which shows all that an instruction can reach


def approximated(program: Program) -> list[Origin]:
    """The instructions whose bits a profile decides."""
    return list(dict.fromkeys(step.origin for step in program.steps if _is_approximated(step)))


@dataclass(frozen=True)
class VariedCode:
    """`profiles` are by opcode. `nudges` move each finite result of an instruction by so many steps away from zero."""

    program: Program
    profiles: Mapping[str, Profile] = field(default_factory=dict)
    nudges: Mapping[Origin, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def inputs(self) -> Inputs:
        return Inputs.of([])

    def executable(self, setup: Setup, keep_registers: bool) -> Executable:
        code = [each for item in self.program.code for each in self._varied(item)]
        # Past the cache, from which a few hundred trials would push everything else.
        return assemble.__wrapped__(replace(self.program, code=code), setup.profile, keep_registers)

    def _varied(self, item: Step | Label) -> Iterator[Step | Label]:
        if isinstance(item, Label) or not _is_approximated(item):
            yield item
            return
        assert item.form
        profile = self.profiles.get(item.origin.opcode)
        yield replace(item, form=_under(profile, item.form)) if profile else item
        if (steps := self.nudges.get(item.origin)) is None:
            return
        for registers, element in results_of(item).values():
            for each in registers if element.is_float else ():
                assert isinstance(each, Register)
                distance = 1 << element.fraction_bits - 1 if steps == FAR else steps % (1 << element.bits)
                sources, form = (each, Constant(distance, element.bits)), _nudging(element, each.width)
                yield Step(Kind.COMPUTE, item.origin, item.guard, [each], sources, form, role=Role.FRAME)


def _is_approximated(step: Step) -> bool:
    return step.form is not None and step.form.operation.aspect is not None


@functools.cache
def _under(profile: Profile, form: Form) -> Form:
    operation = form.operation
    if "profile" not in inspect.signature(operation.meaning).parameters:
        return form
    return Form(replace(operation, meaning=functools.partial(operation.meaning, profile=profile)), form.operands)


@functools.cache
def _nudging(element: Format, width: int) -> Form:
    bits, packed = unsigned(element.bits), width // element.bits

    def nudge(a: Value, b: Value) -> Value:
        moved = a + b.repeat(packed)
        is_finite, stays_finite = ((each & element.sign_bit - 1) <= element.largest for each in (a, moved))
        return where(is_finite & stays_finite, moved, a)

    whole = Type(bits, packed)
    result = Operand("d", whole, (width,), is_read=False, is_written=True)
    return Form(Operation(nudge), (result, Operand("a", whole, (width,)), Operand("b", Type(bits), (element.bits,))))
