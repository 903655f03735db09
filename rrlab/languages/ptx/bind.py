"""Turn the operands of a statement into the registers and constants of a step."""

from collections.abc import Callable, Sequence
from typing import Any

from rrlab.languages.ptx.declare import Modifiers, Parameter, Trait, state_space
from rrlab.languages.ptx.decode import ABSENT, parameter_types
from rrlab.languages.ptx.link import Linked, literal_bits
from rrlab.languages.ptx.special import CLOCKS, QUOTIENTS, SHARED_BASE, special_type
from rrlab.languages.ptx.syntax import Address, AddressOf, Computed, Float, Function, Operand, Special, Variable, Vector
from rrlab.machine import effects, limits
from rrlab.machine.effects import Passing
from rrlab.machine.program import Form, Item, Refusal, require
from rrlab.machine.registers import WIDTHS, Constant, Not, Register, Type
from rrlab.machine.state import WINDOWS, window_of
from rrlab.numerics.formats import unsigned

_SPACES = ("global", "shared", "cluster", "local", "const", "param")
_TICKS_PER_READING = 1024


class Binder:
    """Some operands take a step of their own first, such as `!p`; `emit` adds those."""

    def __init__(self, linked: Linked, emit: Callable[..., None], has_ranks: bool) -> None:
        self.linked, self._emit, self._has_ranks = linked, emit, has_ranks
        self.frame: dict[Variable, int] = {}  # the current function's variables, as offsets from the frame register
        self.machine: dict[str, Register] = {}  # special and hidden registers
        self.named: list[Variable | Function] = []  # whose addresses it has given out
        self._forms: dict[object, Form] = {}

    def hidden(self, name: str, type_name: str) -> Register:
        if name not in self.machine:
            self.machine[name] = Register(name, type_name, is_visible=name.startswith("%"))
        return self.machine[name]

    def bind(self, op: Modifiers, operands: Sequence[Operand]) -> tuple[Form, list[Register], list[Item]]:
        """The form of a statement, the registers that it writes, and what it reads."""
        results: list[Register] = []
        sources: list[Item] = []
        bindings: list[tuple[Any, ...]] = []  # the arguments of _operand, but for the parameter
        for number, (parameter, kind) in enumerate(zip(op.definition.parameters, parameter_types(op), strict=True)):
            operand = self.hidden(parameter.name, parameter.type or "") if parameter.hidden else operands[number]
            if (
                type(operand) is Register and parameter.passing is Passing.VALUE and WIDTHS[operand.type] == kind.bits
            ):  # most are
                if parameter.is_written:
                    results.append(operand)
                if parameter.is_read:
                    sources.append(operand)
                bindings.append((kind, (kind.bits,), None))
            else:
                selectors: tuple[str, ...] = ()
                while Trait.SELECTS in op.definition.traits and isinstance(operand, Computed) and not operand.argument:
                    selectors += (operand.operation,)
                    operand = operand.operand
                bindings.append((*self._bind(op, parameter, kind, operand, results, sources), selectors))
        key = (op, *bindings)
        if (form := self._forms.get(key)) is None:
            require(len(self._forms) < limits.FORMS, f"the kernel passes the limit of {limits.FORMS:,} different forms")
            paired = zip(op.definition.parameters, bindings, strict=True)
            form = self._forms[key] = Form(op.lowered, tuple(_operand(each, *rest) for each, rest in paired))
        return form, results, sources

    def source(self, operand: Operand, kind: Type, loose: bool = False) -> Register | Constant:
        if isinstance(operand, Register):
            return _checked(operand, kind, loose)
        if isinstance(operand, int | Float):
            return Constant(literal_bits(operand, kind), kind.bits)
        if isinstance(operand, Not):
            inverse = Register(f"!{operand.predicate.name}", "pred")
            self._emit("not.pred", inverse, operand.predicate)
            return _checked(inverse, kind, loose)
        if isinstance(operand, Special):
            return self._special(operand.name, kind)
        if isinstance(operand, Computed) and operand.operation == "add":
            total = Register("sum", f"b{kind.bits}")
            self._emit(f"add.u{kind.bits}", total, operand.operand, operand.argument)
            return total
        if isinstance(operand, Variable | Function):
            operand = AddressOf(operand)
        if not isinstance(operand, AddressOf):
            raise Refusal("an operand is not a register, a number or an address")
        if self._differs_by_rank(operand.target):
            address, offset = Register(f"&{operand.target.name}", "u64"), self._address_of(operand.target)
            self._emit("add.u64", address, self.hidden(SHARED_BASE, "u64"), offset + operand.offset)
            return _checked(address, kind, loose=True)
        if operand.target not in self.frame:
            return Constant(literal_bits(self._address_of(operand.target) + operand.offset, kind), kind.bits)
        assert isinstance(operand.target, Variable)
        address = Register(f"&{operand.target.name}", "u64")
        self._emit("add.u64", address, self.hidden("frame", "u64"), self.frame[operand.target] + operand.offset)
        return _checked(address, kind, loose=True)

    def _bind(
        self,
        op: Modifiers,
        parameter: Parameter,
        kind: Type,
        operand: Operand,
        results: list[Register],
        sources: list[Item],
    ) -> tuple[Type, tuple[int, ...], int | None]:
        if operand is ABSENT:
            return kind, (), None
        if parameter.passing is Passing.IMMEDIATE:
            require(isinstance(operand, int), f"its operand {parameter.name} must be an integer literal")
            assert isinstance(operand, int)
            return kind, (), operand
        if isinstance(operand, Address):
            spaces = {state_space(word) for word in op.words}
            base, offset = self._address(operand, is_generic=parameter.type == "generic" or spaces.isdisjoint(_SPACES))
            sources += (base, offset)
            is_common = isinstance(base, Constant) and "local" not in (*spaces, window_of(base.bits + offset))
            return kind, (base.width,), int(is_common)

        items = operand.items if isinstance(operand, Vector) else (operand,)
        if parameter.type == "part":
            require(len(items) in (2, 4) and kind.bits >= 8 * len(items), f"it cannot have {len(items)} parts")
            kind = Type(unsigned(kind.bits // len(items)))
        bound: Sequence[Register | Constant] = ()
        if parameter.is_written:
            bound = written = [self._result(item, kind, Trait.LOOSE in op.definition.traits) for item in items]
            results += written
        if parameter.is_read:
            bound = [self.source(item, kind, Trait.LOOSE in op.definition.traits) for item in items]
            sources += bound
        return kind, tuple(each.width for each in bound), None

    def _result(self, operand: Operand, kind: Type, loose: bool) -> Register:
        if operand is None:
            return Register("_", "pred" if kind.bits == 1 else f"b{kind.bits}")
        if not isinstance(operand, Register):
            raise Refusal("its result must go to a register")
        return _checked(operand, kind, loose)

    def _special(self, name: str, kind: Type) -> Register:
        register = self.hidden(name, special_type(name))
        if name in CLOCKS:
            self._emit(f"add.{register.type}", register, register, _TICKS_PER_READING)
        elif name in QUOTIENTS:
            self._emit("div.u32", register, *map(Special, QUOTIENTS[name]))
        return _checked(register, kind, loose=True)

    def _address(self, address: Address, is_generic: bool) -> tuple[Register | Constant, int]:
        """A base, and an offset that fits 32 bits."""
        base, offset = address.base, address.offset
        if isinstance(base, Variable) and base in self.frame:
            offset += self.frame[base] + (WINDOWS["local"] if is_generic else 0)
            base = self.hidden("frame", "u64")
        elif isinstance(base, Variable) and self._differs_by_rank(base):
            offset += self._address_of(base) + (WINDOWS["shared"] if is_generic else 0)
            base = self.hidden(SHARED_BASE, "u64")
        if not isinstance(base, Register):
            if base is not None:
                offset += self._address_of(base) + (WINDOWS.get(base.space, 0) if is_generic else 0)
            return Constant(offset - offset % (1 << 31) & (1 << 64) - 1, 64), offset % (1 << 31)
        require(WIDTHS[base.type] in (32, 64), f"{base.name} is too narrow or too wide for an address")
        if -(1 << 31) <= offset < 1 << 31:
            return base, offset
        far = Register(f"{base.name}+", base.type)
        self._emit(f"add.u{WIDTHS[base.type]}", far, base, offset)
        return far, 0

    def _differs_by_rank(self, target: Variable | Function) -> bool:
        return self._has_ranks and isinstance(target, Variable) and target.space == "shared"

    def _address_of(self, target: Variable | Function) -> int:
        require(target in self.linked.addresses, f"rrlab has no address for {target.name}")
        self.named.append(target)
        return self.linked.addresses[target]


def _operand(
    parameter: Parameter, kind: Type, widths: tuple[int, ...], value: int | None, selectors: tuple[str, ...] = ()
) -> effects.Operand:
    return effects.Operand(
        parameter.name, kind, widths, parameter.passing, parameter.is_read, parameter.is_written, value, selectors
    )


def _checked(register: Register, kind: Type, loose: bool) -> Register:
    width = WIDTHS[register.type]
    if width != kind.bits and not (loose and width > kind.bits > 1):
        raise Refusal(f"{register.name} is a .{register.type} register, and {kind.bits}-bit values go there")
    return register
