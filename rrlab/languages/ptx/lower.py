"""Lower the statements of a kernel and of all that it calls to steps."""

import re
from dataclasses import dataclass, field

from rrlab.languages.ptx.bind import Binder, width_of
from rrlab.languages.ptx.calls import Calls
from rrlab.languages.ptx.declare import Modifiers, Refusal, Trait, require
from rrlab.languages.ptx.decode import decode
from rrlab.languages.ptx.fusion.rewrite import Assembler, rewrite
from rrlab.languages.ptx.link import Linked
from rrlab.languages.ptx.syntax import Address, Arguments, Function, Label, Not, Operand, Register, Statement, Targets
from rrlab.machine.order import order_blocks
from rrlab.machine.program import Constant, Form, Item, Step
from rrlab.machine.register_types import TYPES
from rrlab.machine.state import ALL_LANES, WINDOWS, Kind

_PARAM_SPACE = re.compile(r"\.param(::\w+)?")


@dataclass
class Lowered:
    """The functions one after the other. A label stands before the step that it names."""

    code: list[Step | Label]
    start: Label
    machine: dict[str, Register]  # special and hidden registers
    stack_size: int
    stack_start: int  # how much of it the entry uses, with room for the arguments of a call
    stack_headroom: int
    refusals: list[tuple[Statement, str]] = field(default_factory=list)


def lower(linked: Linked, assembler: Assembler) -> Lowered:
    lowering = _Lowering(linked)
    code = [item for function in linked.functions for item in lowering.function(function, assembler)]
    calls = lowering.calls
    calls.finish()
    return Lowered(
        code,
        calls.starts[linked.entry],
        lowering.machine,
        calls.stack_size,
        calls.frame_sizes[linked.entry] + calls.headroom,
        calls.headroom,
        lowering.refusals,
    )


class _Lowering:
    """The Code that expansions write to."""

    def __init__(self, linked: Linked) -> None:
        self.binder = Binder(linked, self.emit)
        self.machine = self.binder.machine
        self.heap = WINDOWS["module"] + linked.heap
        self.calls = Calls(linked, self)
        self.refusals: list[tuple[Statement, str]] = []
        self.items: list[Step | Label] = []
        self.statement = Statement("", (), 0)

    def function(self, function: Function, assembler: Assembler) -> list[Step | Label]:
        self._function = function
        self.binder.frame = self.calls.begin(function)
        labels, rewritten = _labels(function), rewrite(function, assembler)
        body: list[Step | Label] = []
        self.items = body
        for index, self.statement in enumerate(function.statements):
            body += labels.get(index, ())
            try:
                require(not self.statement.opcode.startswith("rrlab"), "there is no such instruction")
                for opcode, operands in rewritten.get(index) or [self.statement[:2]]:
                    self.emit(opcode, *operands)
            except Refusal as refusal:
                self.refusals.append((self.statement, str(refusal)))
        body += labels.get(len(function.statements), ())
        body = order_blocks(body, self.calls.end_label)

        self.statement = Statement(f"the start of {function.name}", (), function.line)
        prologue: list[Step | Label] = []
        self.items = prologue
        self.calls.enter(body)
        self.statement = Statement(f"the end of {function.name}", (), function.line)
        self.items = body
        self.calls.end()
        return prologue + body

    def emit(self, opcode: str, *operands: Operand) -> None:
        if ".param" in opcode and self._is_in_frame(opcode, operands):
            opcode = _PARAM_SPACE.sub(".local", opcode)
        op, paired = decode(opcode, operands)
        if Trait.EXPANDS in op.definition.traits:
            _expand(self, op, operands)
            return
        form, results, sources = self.binder.bind(op, paired)
        step = Step(op.definition.kind, self.statement, self._guard(), results, sources, form)
        if Trait.POLLS in op.definition.traits:
            sources.append(self.hidden(f"poll {len(self.machine)}", "b64"))  # hidden, so it outlasts calls
        if step.kind is Kind.COLLECTIVE:
            self._prepare_meeting(step, form, sources)
        self.items.append(step)

    def control(self, kind: Kind, *sources: Item, target: Item = 0) -> None:
        self.items.append(Step(kind, self.statement, self._guard(), (), list(sources), target=target))

    def source(self, operand: Operand, type_name: str) -> Item:
        return _exactly(self.binder.source(operand, TYPES[type_name]), TYPES[type_name].bits)

    def hidden(self, name: str, type_name: str) -> Register:
        return self.binder.hidden(name, type_name)

    def call(self, callee: Operand, arguments: Arguments, results: Arguments, signature: Function) -> None:
        self.calls.call(callee, arguments, results, signature)

    def leave(self) -> None:
        self.calls.leave()

    def _guard(self) -> Register | Not | None:
        guard = self.statement.guard
        if guard is not None:
            self.binder.source(guard.predicate if isinstance(guard, Not) else guard, TYPES["pred"])
        return guard

    def _is_in_frame(self, opcode: str, operands: tuple[Operand, ...]) -> bool:
        """The parameters of a call live on the stack, and only those of the entry in the .param space."""
        if not opcode.startswith(("ld.", "st.")):
            return False
        bases = [operand.base for operand in operands if isinstance(operand, Address)]
        return (
            not self._function.is_entry or opcode.startswith("st.") or any(map(self.binder.frame.__contains__, bases))
        )

    def _prepare_meeting(self, step: Step, form: Form, sources: list[Item]) -> None:
        """Lanes may meet from different statements, so each puts its operand `a` where all of them will look."""
        step.target = Constant(ALL_LANES, 32)
        read = [binding.parameter.name for binding in form.bindings if binding.parameter.is_read and binding.widths]
        for position, (name, item) in enumerate(zip(read, sources, strict=True)):
            assert isinstance(item, Register | Constant)
            if name == "membermask":
                step.target = _exactly(item, 32)
            elif name == "a":
                type_name = "pred" if width_of(item) == 1 else f"b{width_of(item)}"
                sources[position] = offered = self.hidden(f"offered {type_name}", type_name)
                self.emit(f"mov.{type_name}", offered, item.bits if isinstance(item, Constant) else item)


def _expand(code: _Lowering, op: Modifiers, operands: tuple[Operand, ...]) -> None:
    parameters = op.definition.parameters
    least = sum(not parameter.optional for parameter in parameters)
    require(least <= len(operands) <= len(parameters), f"its operands do not fit {op.definition.syntax}")
    op.definition.function(code, op, *operands)


def _exactly(item: Register | Constant, bits: int) -> Item:
    """A handler narrows a special register or an address that is wider than it needs, but the scheduler does not."""
    require(width_of(item) == bits, f"it takes {bits}-bit values, and not one of {width_of(item)} bits")
    return item


def _labels(function: Function) -> dict[int, list[Label]]:
    """The labels that are branched to, by statement."""
    labels: dict[int, list[Label]] = {}
    for statement in function.statements:
        if statement.opcode.startswith("br"):
            for operand in statement.operands:
                for item in operand.items if isinstance(operand, Targets) else (operand,):
                    if isinstance(item, Label) and item not in labels.setdefault(item.index, []):
                        labels[item.index].append(item)
    return labels
