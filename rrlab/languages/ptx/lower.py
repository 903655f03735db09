"""Lower the statements of a kernel, and of all that it calls, to a Program."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

from rrlab.languages.ptx.bind import Binder
from rrlab.languages.ptx.calls import Calls
from rrlab.languages.ptx.declare import Modifiers, Trait
from rrlab.languages.ptx.decode import decode
from rrlab.languages.ptx.dwarf import Home, KernelSymbols
from rrlab.languages.ptx.fusion.rewrite import Ptxas, rewrite
from rrlab.languages.ptx.instructions.movement import store_around_sinks
from rrlab.languages.ptx.link import Linked
from rrlab.languages.ptx.listing import PtxListing
from rrlab.languages.ptx.special import BLOCK_INDICES, PRESETS, RESERVED_SHARED, SHARED_START, UNREPEATABLE
from rrlab.languages.ptx.syntax import (
    Address,
    Arguments,
    Function,
    Mark,
    Module,
    Operand,
    Statement,
    Variable,
    Vector,
)
from rrlab.machine.order import order_blocks
from rrlab.machine.program import Form, Item, MemoryLayout, Origin, Program, Refusal, Role, SharedArray, Step, require
from rrlab.machine.registers import TYPES, Constant, Label, Not, Register
from rrlab.machine.state import ALL_LANES, OFFSET_BITS, WINDOWS, Kind
from rrlab.model.memory import Dim3

_PARAM_SPACE = re.compile(r"\.param(::\w+)?")
_FUSION_NOTE = (
    "fuse=True is a model of a compiler: it contracts mul and add where ptxas 13.0 was seen to. "
    "A driver may choose otherwise, above all in a loop that it unrolls."
)


def lower(module: Module, linked: Linked, assembler: Ptxas, cluster: Dim3 | None = None) -> Program:
    lowering = _Lowering(linked, math.prod(cluster or ()))
    code: list[Step | Label] = []
    for number, function in enumerate(linked.functions, 1):  # callees come before their callers
        code += (items := lowering.function(function, assembler))
        lowering.describe(function, items, len(linked.functions) - number, has_variables="debug" in module.target)
    calls, machine = lowering.calls, lowering.machine
    calls.finish()
    notes = list(linked.notes)
    if read := sorted(UNREPEATABLE & machine.keys()):
        notes.append(f"The kernel reads {', '.join(read)}. A card's values vary, and those of a replay are made up.")
    if assembler.fuse:
        notes.append(_FUSION_NOTE)
    memory = MemoryLayout(
        shared=range(SHARED_START, linked.sizes["shared"]),
        reserved_shared=SHARED_START if RESERVED_SHARED.keys() & machine.keys() else 0,
        stack_size=calls.stack_size,
        stack_start=calls.frame_sizes[linked.entry] + calls.headroom,
        stack_headroom=calls.headroom,
        arguments_start=linked.arguments_start,
        constants=linked.window("const"),
        module=linked.window("global"),
    )
    symbols = KernelSymbols(module.text, lowering.homes, lowering.registers)
    return Program(
        PtxListing(module, lowering.unlocated, lowering.depths, symbols),
        linked.entry.line,
        lowering.origins,
        code,
        calls.starts[linked.entry],
        memory,
        presets={register: PRESETS[name] for name, register in machine.items() if name in PRESETS},
        block_indices={register: BLOCK_INDICES[name] for name, register in machine.items() if name in BLOCK_INDICES},
        zeroed=[register for name, register in machine.items() if name not in PRESETS and name not in BLOCK_INDICES],
        refused=lowering.refused,
        notes=notes,
        pointers=lowering.pointers,
        cluster=cluster,
    )


class _Lowering:
    """The Emitter that expansions write to."""

    _statement: Statement
    _origin: Origin

    def __init__(self, linked: Linked, ranks: int) -> None:
        self.ranks = ranks
        self.binder = Binder(linked, self.emit, has_ranks=ranks > 1)
        self.machine = self.binder.machine
        self.heap = WINDOWS["module"] + linked.heap
        self.calls = Calls(linked, self)
        self.origins: list[Origin] = []
        self.unlocated: set[Origin] = set()  # that no `.loc` applies to
        self.refused: list[tuple[Origin, str]] = []
        self.items: list[Step | Label] = []
        self.pointers: dict[Origin, SharedArray] = {}
        self.depths: dict[Origin, int] = {}
        self.homes = {each.name: Home(linked.generic_address(each)) for each in linked.addresses}
        self.registers: dict[int, dict[str, Register]] = {}  # by the line of their function

    def function(self, function: Function, assembler: Ptxas) -> list[Step | Label]:
        self._function = function
        self.binder.frame = self.calls.begin(function)
        labels, rewritten = _labels(function), rewrite(function, assembler)
        body: list[Step | Label] = []
        self.items = body
        for index, statement in enumerate(function.statements):
            body += labels.get(index, ())
            self._begin(statement, Role.INSTRUCTION)
            self.origins.append(self._origin)
            try:
                require(not statement.opcode.startswith("rrlab"), "there is no such instruction")
                for opcode, operands in rewritten.get(index) or [statement[:2]]:
                    self.emit(opcode, *operands)
            except Refusal as refusal:
                self.refused.append((self._origin, str(refusal)))
            if self.binder.named:
                self._note_pointer()
        body += labels.get(len(function.statements), ())
        body = order_blocks(body, self.calls.end_label)

        self._begin(Statement(f"the start of {function.name}", (), function.line), Role.FRAME)
        prologue: list[Step | Label] = []
        self.items = prologue
        self.calls.enter(body)
        self._begin(Statement(f"the end of {function.name}", (), function.line), Role.FRAME)
        self.items = body
        self.calls.end()
        return prologue + body

    def describe(self, function: Function, items: list[Step | Label], depth: int, has_variables: bool) -> None:
        """Keep what the debugger needs of the function that was lowered last."""
        steps = [each for each in items if isinstance(each, Step)]
        if depth:
            self.depths |= {each.origin: depth for each in steps}
        if has_variables:
            self.registers[function.line] = {each.name: each for step in steps for each in step.results}
            frame = None if function.is_entry else self.machine.get("frame")
            self.homes |= {each.name: Home(WINDOWS["local"] + at, frame) for each, at in self.binder.frame.items()}

    def emit(self, opcode: str, *operands: Operand) -> None:
        if ".param" in opcode and self._is_in_frame(opcode, operands):
            opcode = _PARAM_SPACE.sub(".local", opcode)
        if opcode.startswith("st."):
            match operands:
                case (Address() as address, Vector() as values, *policy) if None in values.items:
                    store_around_sinks(self, opcode, address, values, *policy)
                    return
        op, paired = decode(opcode, operands)
        if Trait.EXPANDS in op.definition.traits:
            _expand(self, op, operands)
            return
        form, results, sources = self.binder.bind(op, paired)
        step = Step(form.operation.kind, self._origin, self._guard(), results, sources, form, role=self.role)
        if form.operation.polls:
            sources.append(self.hidden(f"poll {len(self.machine)}", "b64"))  # hidden, so it outlasts calls
        if step.kind is Kind.COLLECTIVE:
            self._prepare_meeting(step, form, sources)
        self.items.append(step)

    def control(self, kind: Kind, *sources: Item, target: Item = 0) -> None:
        self.items.append(Step(kind, self._origin, self._guard(), (), list(sources), target=target, role=self.role))

    @contextmanager
    def guarded(self, guard: Register | None) -> Iterator[None]:
        statement, self._statement = self._statement, self._statement._replace(guard=guard)
        yield
        self._statement = statement

    def repeat_until(self, opcode: str) -> None:
        again, done, is_over = Label("again"), Label("done"), Register("wait is over", "u32")
        self.items.append(again)
        self.emit(opcode, is_over)
        self.control(Kind.SWITCH, is_over, 2, again, done)
        self.items.append(done)

    def source(self, operand: Operand, type_name: str) -> Item:
        return _exactly(self.binder.source(operand, TYPES[type_name]), TYPES[type_name].bits)

    def hidden(self, name: str, type_name: str) -> Register:
        return self.binder.hidden(name, type_name)

    def call(self, callee: Operand, arguments: Arguments, results: Arguments, signature: Function) -> None:
        self.calls.call(callee, arguments, results, signature)

    def leave(self) -> None:
        self.calls.leave()

    def _note_pointer(self) -> None:
        target, *others = self.binder.named
        self.binder.named.clear()
        if isinstance(target, Variable) and target.space == "shared" and not others:
            start, size = self.binder.linked.addresses[target], OFFSET_BITS if target.extern else target.size
            self.pointers[self._origin] = SharedArray(target.name, range(start, start + size))

    def _begin(self, statement: Statement, role: Role) -> None:
        self._statement, self._origin, self.role = statement, Origin(statement.line, statement.opcode), role
        if statement.location is None:
            self.unlocated.add(self._origin)

    def _guard(self) -> Register | Not | None:
        guard = self._statement.guard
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
        read = [each.name for each in form.operands if each.is_read and each.widths]
        for position, (name, item) in enumerate(zip(read, sources, strict=True)):
            assert isinstance(item, Register | Constant)
            if name == "membermask":
                step.target = _exactly(item, 32)
            elif name == "a":
                type_name = "pred" if item.width == 1 else f"b{item.width}"
                sources[position] = offered = self.hidden(f"offered {type_name}", type_name)
                self.emit(f"mov.{type_name}", offered, item.bits if isinstance(item, Constant) else item)


def _expand(code: _Lowering, op: Modifiers, operands: tuple[Operand, ...]) -> None:
    parameters = op.definition.parameters
    least = sum(not parameter.optional for parameter in parameters)
    require(least <= len(operands) <= len(parameters), f"its operands do not fit {op.definition.syntax}")
    op.definition.function(code, op, *operands)


def _exactly(item: Register | Constant, bits: int) -> Item:
    """A handler narrows a special register or an address that is wider than it needs, but the scheduler does not."""
    require(item.width == bits, f"it takes {bits}-bit values, and not one of {item.width} bits")
    return item


def _labels(function: Function) -> dict[int, list[Mark]]:
    """The labels that are branched to, by statement."""
    labels: dict[int, list[Mark]] = {}
    for statement in function.statements:
        if statement.opcode.startswith("br"):
            for mark in statement.marks:
                if mark not in labels.setdefault(mark.index, []):
                    labels[mark.index].append(mark)
    return labels
