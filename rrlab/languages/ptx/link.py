"""Find what a kernel reaches, give those variables and functions their addresses, and literals their bits."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rrlab.errors import PtxError
from rrlab.languages.graphs import post_order
from rrlab.languages.ptx.instructions.control import HEAP_ALIGNMENT, SYSTEM_CALLS
from rrlab.languages.ptx.special import FUNCTION_SPACING, MODULE_START, SHARED_START
from rrlab.languages.ptx.syntax import Address, AddressOf, Arguments, Float, Function, Module, Targets, Variable, Vector
from rrlab.machine import limits
from rrlab.machine.program import Refusal, StaticMemory
from rrlab.machine.registers import TYPES, Register, Type
from rrlab.machine.state import ALL_LANES, WINDOW_SIZE, WINDOWS
from rrlab.model.arguments import BANK_OFFSETS
from rrlab.numerics.formats import F16, F32, F64, PRED

_DTYPES = {F16: np.float16, F32: np.float32, F64: np.float64}
_LIMITS = {
    "local": limits.LOCAL_BYTES,
    "shared": limits.SHARED_BYTES,
    "const": limits.CONSTANT_BYTES,
    "global": limits.GLOBAL_BYTES,
}
_Symbol = Function | Variable
_Uses = dict[_Symbol, list[_Symbol]]


def literal_bits(literal: int | Float, kind: Type) -> int:
    element = kind.element
    if isinstance(literal, int):
        if element is PRED:
            return ALL_LANES if literal else 0
        if element.is_float and literal:
            raise Refusal(f"the integer {literal} stands where a value of type {element} belongs")
        return literal % (1 << kind.bits)
    if literal.width == kind.bits:
        return literal.bits
    if element.kind == "unsigned" and kind.bits in (32, 64):
        element = F32 if kind.bits == 32 else F64
    if element not in _DTYPES or kind.packed > 1:
        raise Refusal(f"a floating-point literal stands where a value of type {element} belongs")
    value = np.array(literal.bits, f"u{literal.width // 8}").view(f"f{literal.width // 8}")
    with np.errstate(all="ignore"):
        return int(value.astype(_DTYPES[element]).view(f"u{element.size}"))


class Captured(NamedTuple):
    """A variable of the module that is one of the launch's allocations."""

    name: str
    base: int
    size: int


@dataclass
class Linked:
    entry: Function
    functions: list[Function]  # callees before their callers, and the entry last
    recursive: set[Function]  # that may be entered again before they return
    pointed_at: set[Function]  # that a call through a pointer may reach
    addresses: dict[Variable | Function, int] = field(default_factory=dict)  # each in its own state space
    sizes: dict[str, int] = field(default_factory=dict)  # by state space; "shared" is where the dynamic part starts
    initial: dict[Variable, bytes] = field(default_factory=dict)
    captured: set[Variable] = field(default_factory=set)
    arguments_start: int = 0  # the address of a launch's first byte of arguments
    heap: int = 0  # where it starts among the global variables
    notes: list[str] = field(default_factory=list)

    def window(self, space: str) -> StaticMemory:
        """Of "const" or "global". A captured constant is copied from the launch."""
        captured = {each: each.name for each in self.captured if each.space == "const"}
        contents: dict[Variable, bytes | str] = {**self.initial, **captured}
        offsets = {self.addresses[each] % WINDOW_SIZE: data for each, data in contents.items() if each.space == space}
        return StaticMemory(self.sizes[space], offsets)

    def generic_address(self, target: Variable | Function) -> int:
        return self.addresses[target] + (WINDOWS.get(target.space, 0) if isinstance(target, Variable) else 0)


def link(module: Module, entry: Function, captured: Iterable[Captured] = (), arguments_start: int = 0) -> Linked:
    uses = _uses(entry)
    reached: list[_Symbol] = post_order(entry, uses.__getitem__)
    functions = [each for each in reached if isinstance(each, Function) and each.defined]
    linked = Linked(entry, functions, set(functions[:-1]) - _never_reentered(reached, uses), _pointed_at(reached))
    for number, function in enumerate(sorted(functions, key=lambda each: each not in linked.pointed_at)):
        linked.addresses[function] = WINDOWS["function"] + FUNCTION_SPACING * number
    parameters = [each for each in entry.parameters if isinstance(each, Variable)]
    offsets, end = lay_out(parameters, arguments_start)
    linked.arguments_start, linked.sizes["param"] = arguments_start, end - arguments_start
    linked.addresses.update(zip(parameters, offsets, strict=True))

    variables = sorted((each for each in uses if isinstance(each, Variable)), key=lambda each: (each.line, each.name))
    _adopt(module, linked, [each for each in module.variables if each in uses], captured)
    # The module's own local variables lie below the kernel's frame.
    _place(module, linked, "local", [each for each in module.variables if each.space == "local" and each in uses])
    for space in ("shared", "const", "global"):
        _place(
            module, linked, space, [each for each in variables if each.space == space and each not in linked.addresses]
        )
    variables = [each for each in variables if each not in linked.captured]
    if any(isinstance(each, Function) and each.name == "malloc" and not each.defined for each in uses):
        linked.heap = aligned_up(linked.sizes["global"], HEAP_ALIGNMENT)
        linked.sizes["global"] = linked.heap + limits.HEAP_BYTES
        linked.notes.append("The kernel calls malloc. Its addresses are not a card's, and it never gives null.")
    for variable in variables:
        if variable.initial:
            linked.initial[variable] = _initial_bytes(module, linked, variable)
    if unset := [each.name for each in variables if each.space in ("global", "const") and not each.initial]:
        linked.notes.append(
            f"The module's variables {', '.join(unset)} start as zeros: a capture does not hold what the program or "
            "an earlier launch put there."
        )
    return linked


def lay_out(items: Iterable[Variable | Register], start: int = 0) -> tuple[list[int], int]:
    """The offset of each, as C would pack them, and where they end."""
    offsets = []
    for item in items:
        size = size_of(item)
        offsets.append(aligned_up(start, item.align if isinstance(item, Variable) else size))
        start = offsets[-1] + size
    return offsets, start


def start_of_arguments(entry: Function, size: int) -> int:
    """Where `size` bytes of arguments start in the parameter space, so that all are as aligned as on their card.

    Chips differ in that, and a capture does not name its chip. But two layouts that differ never have the same size.
    Failing a whole fit, the arguments may be those of the first parameters, as a port's are.
    """
    widest = max((each.align for each in entry.parameters if isinstance(each, Variable)), default=1)
    starts = list(dict.fromkeys(offset % widest for offset in BANK_OFFSETS))
    if len(starts) > 1:
        for count in range(len(entry.parameters), 0, -1):
            fitting = [start for start in starts if lay_out(entry.parameters[:count], start)[1] - start == size]
            if fitting:
                return fitting[0]
    return 0


def size_of(item: Variable | Register) -> int:
    return item.size if isinstance(item, Variable) else max(TYPES[item.type].bits // 8, 1)


def aligned_up(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


def _adopt(module: Module, linked: Linked, variables: list[Variable], captured: Iterable[Captured]) -> None:
    """A captured .global variable stays where the device had it, so that pointers to it hold."""
    by_name = {each.name: each for each in captured}
    for variable in variables:
        if variable.space in ("global", "const") and (found := by_name.get(variable.name)):
            if found.size != variable.size:
                raise PtxError(
                    f"{module.name}:{variable.line}: {variable.name} has {variable.size:,} bytes, "
                    f"but the capture holds {found.size:,} for it."
                )
            linked.captured.add(variable)
            if variable.space == "global":
                linked.addresses[variable] = found.base


def _place(module: Module, linked: Linked, space: str, variables: list[Variable]) -> None:
    dynamic = [each for each in variables if space == "shared" and each.extern]
    static = [each for each in variables if not (space == "shared" and each.extern)]
    for each in static:
        if problem := _why_unplaced(each):
            raise PtxError(f"{module.name}:{each.line}: {each.name} {problem}.")
    start = {"shared": SHARED_START, "global": MODULE_START}.get(space, 0)
    offsets, end = lay_out(static, start)
    if dynamic:
        end = aligned_up(end, max(16, *(each.align for each in dynamic)))
    if end - start > _LIMITS[space]:
        raise PtxError(
            f"{module.name}:{(static or dynamic)[-1].line}: the .{space} variables take {end - start:,} bytes, "
            f"and the limit is {_LIMITS[space]:,}."
        )
    base = WINDOWS["module"] if space == "global" else 0
    linked.addresses.update({each: base + offset for each, offset in zip(static, offsets, strict=True)})
    linked.addresses.update(dict.fromkeys(dynamic, end))
    linked.sizes[space] = end


def _why_unplaced(variable: Variable) -> str | None:
    if variable.extern:
        return "is defined in another module"
    if variable.type == "pred":
        return "is a .pred, which only a register can be"
    return None if variable.type in TYPES else f"is a .{variable.type}; only handles are supported"


def _initial_bytes(module: Module, linked: Linked, variable: Variable) -> bytes:
    kind = TYPES[variable.type]

    def element(value: int | Float | AddressOf) -> bytes:
        if isinstance(value, AddressOf):
            if value.target not in linked.addresses:
                raise Refusal(f"it holds the address of {value.target.name}, which the module does not define")
            address = linked.generic_address(value.target) if value.generic else linked.addresses[value.target]
            value = address + value.offset >> 8 * (value.byte or 0) & (-1 if value.byte is None else 0xFF)
        return literal_bits(value, kind).to_bytes(kind.bits // 8, "little")

    try:
        return b"".join(map(element, variable.initial))[: variable.size]
    except Refusal as error:
        raise PtxError(f"{module.name}:{variable.line}: {variable.name} cannot be initialised: {error}.") from None


def _uses(entry: Function) -> _Uses:
    """For all that the entry reaches, what it names directly."""
    uses: _Uses = {}
    pending: list[_Symbol] = [entry]
    while pending:
        symbol = pending.pop()
        if symbol not in uses:
            if isinstance(symbol, Variable):
                named = symbols(symbol.initial)
            else:
                named = symbols(operand for statement in symbol.statements for operand in statement.operands)
            uses[symbol] = [each for each in dict.fromkeys(named) if not (isinstance(each, Function) and each.is_entry)]
            pending += uses[symbol]
    return uses


def symbols(operands: Iterable[object]) -> Iterator[_Symbol]:
    for operand in operands:
        if isinstance(operand, Register | int):
            continue
        if isinstance(operand, Function | Variable):
            yield operand
        elif isinstance(operand, AddressOf):
            yield operand.target
        elif isinstance(operand, Address):
            yield from symbols((operand.base, *operand.rest))
        elif isinstance(operand, Vector | Arguments | Targets):
            yield from symbols(operand.items)


def _never_reentered(used_first: list[_Symbol], uses: _Uses) -> set[_Symbol]:
    """Those that lead to no cycle, and to no call through a pointer, which may lead anywhere."""
    safe: set[_Symbol] = set()
    for symbol in used_first:
        is_table = isinstance(symbol, Variable) and any(isinstance(each, Function) for each in uses[symbol])
        if not is_table and not _is_prototype(symbol) and safe.issuperset(uses[symbol]):
            safe.add(symbol)
    return safe


def _pointed_at(reached: list[_Symbol]) -> set[Function]:
    """The functions that are named other than as the callee of a call."""
    if sum(isinstance(each, Function) for each in reached) == 1:
        return set()
    operands: list[object] = []
    for symbol in reached:
        if isinstance(symbol, Variable):
            operands += symbol.initial
        else:
            for opcode, named, *_ in symbol.statements:
                is_call = opcode.startswith("call")
                operands += [each for each in named if not (is_call and isinstance(each, Function))]
    return {each for each in symbols(operands) if isinstance(each, Function) and each.defined and not each.is_entry}


def _is_prototype(symbol: _Symbol) -> bool:
    return isinstance(symbol, Function) and not symbol.defined and symbol.name not in SYSTEM_CALLS
