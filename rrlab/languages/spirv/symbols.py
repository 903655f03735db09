"""The variables of a shader's source: from NonSemantic.Shader.DebugInfo where a module has that, or else from OpName.

An optimised module keeps no variables, but says with DebugValue when one gets a value. Each of those becomes a move
to registers that only the debugger reads.
"""

import itertools
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from rrlab.languages.spirv import grammar
from rrlab.languages.spirv.builder import AlreadyRefused, Builder
from rrlab.languages.spirv.module import Instruction, SpirvFunction, string_of
from rrlab.languages.spirv.values import Data, DataType, MemoryPointer, Packing, RegisterPointer, Sort
from rrlab.machine.building import Scalar
from rrlab.machine.program import Origin, Refusal, Role
from rrlab.machine.registers import Constant, Register
from rrlab.machine.state import WINDOWS
from rrlab.machine.symbols import SourceMember, SourceType, SourceVariable
from rrlab.numerics.formats import FORMATS, PRED

_DEEPEST = 64  # scopes, inlined calls and types
_MOST_PARTS = 4096  # of a type, and scalars of a variable that DebugValue describes
_ENCODINGS = {3: "f", 4: "s", 5: "s", 6: "u", 7: "u"}
# Debug information that does not fit is left out: the shader runs without it.
_UNFIT = (AlreadyRefused, Refusal, AssertionError, AttributeError, LookupError, TypeError, ValueError)


@dataclass
class _Declared:
    """One variable of one inlined call, as the debug information has it."""

    name: str
    scope: int
    inlined_at: int
    line: int  # of the listing, where it first has a place
    type: SourceType | None = None  # with `registers`, unless it is all in `value`
    registers: list[Register | Constant | None] = field(default_factory=list)
    value: object = None


@dataclass
class _Frame:
    """One inlined call."""

    function: SpirvFunction
    values: dict[int, object] = field(default_factory=dict)  # of its parameters and variables
    declared: dict[tuple[int, int], _Declared] = field(default_factory=dict)


class ShaderSymbols:
    """It follows the lowering, and answers for the listing afterwards."""

    def __init__(self, code: Builder) -> None:
        self._code, self._module = code, code.module
        self._open: list[_Frame] = []
        self._frames: list[_Frame] = []
        self._frame_of: dict[Origin, _Frame] = {}
        self._debug: dict[int, Instruction] = {}  # by id
        self._scope_lines: list[int] = []
        self._scopes: list[tuple[int, int]] = []  # from each of those lines on: the scope, and where it is inlined
        self._before: dict[int, list[Instruction]] = {}  # by line, the declarations and values that lead up to it
        self._valued: dict[Register, tuple[_Declared, int]] = {}
        self._parts = 0
        self._read()

    def enter(self, function: SpirvFunction) -> None:
        """Begin a call whose parameters have their values."""
        self._open.append(
            _Frame(function, {each.result: self._code.values.get(each.result) for each in function.parameters})
        )
        self._frames.append(self._open[-1])

    def leave(self) -> None:
        frame = self._open.pop()
        for each in itertools.chain.from_iterable(frame.function.blocks.values()):
            if each.name == "OpVariable":
                frame.values[each.result] = self._code.values.get(each.result)

    def reach(self, instruction: Instruction) -> None:
        """Before an instruction of the current call is lowered, with its Origin in the Builder."""
        code, frame = self._code, self._open[-1]
        origin, role = code.origin, code.role
        self._frame_of[origin] = frame
        for each in self._before.get(instruction.line, ()):
            code.origin, code.role = Origin(each.line, each.name), Role.FRAME
            self._frame_of[code.origin] = frame
            with suppress(*_UNFIT):
                self._declare(frame, each)
        code.origin, code.role = origin, role

    def visible(self, origin: Origin) -> Iterator[SourceVariable]:
        """The innermost first."""
        if frame := self._frame_of.get(origin):
            yield from self._by_scope(frame, origin.line) if frame.declared else self._by_use(frame, origin.line)
        yield from self._globals

    def inlined_calls(self, origin: Origin) -> list[tuple[str, int]]:
        """The lines of the calls that an optimiser has inlined, from the inside out."""
        calls: list[tuple[str, int]] = []
        with suppress(*_UNFIT):
            site = self._scope_at(origin.line)[1]
            while site and len(calls) < _DEEPEST:
                line, scope, *outer = self._debug[site].operands
                source = self._debug[scope].operands[2 if self._debug[scope].name.endswith("Function") else 0]
                calls.append((self._text(self._debug[source].operands[0]), self._code.number(line)))
                site = outer[0] if outer else 0
        return calls

    @cached_property
    def in_memory(self) -> list[SourceVariable]:
        return [each for each in self._all if each.registers is None]

    @cached_property
    def by_register(self) -> dict[Register, str]:
        names = {}
        for scalar in (each for whole in reversed(self._all) if whole.registers for each in whole.scalars()):
            if scalar.registers and isinstance(item := scalar.registers[scalar.start], Register):
                names[item] = scalar.name
        for register, (declared, index) in self._valued.items():
            if (whole := self._variable(declared)) and (part := whole.scalar_at(index)):
                names.setdefault(register, part.name)
        return names

    @cached_property
    def _all(self) -> list[SourceVariable]:
        """A caller's variable comes before the parameter that points to it."""
        found = list(self._globals)
        for frame in self._frames:
            found += filter(None, map(self._variable, frame.declared.values()))
            found += self._named(frame).values()
        return found

    def _read(self) -> None:
        pending: list[Instruction] = []
        for each in self._module.instructions:
            if each.name == "OpString" or each.name.startswith("OpExtInst.Debug"):
                self._debug[each.result] = each
                if each.name in ("OpExtInst.DebugDeclare", "OpExtInst.DebugValue"):
                    pending.append(each)
                elif each.name == "OpExtInst.DebugScope":
                    scope, site = (*each.operands, 0, 0)[:2]
                    self._scope_lines.append(each.line)
                    self._scopes.append((scope, site))
            elif pending and each.name not in _NOT_LOWERED:
                self._before[each.line], pending = pending, []

    def _declare(self, frame: _Frame, instruction: Instruction) -> None:
        code, (variable, number, _, *indices) = self._code, instruction.operands
        name, kind, _, _, _, scope, *_ = self._debug[variable].operands
        site = self._scope_at(instruction.line)[1]
        fresh = _Declared(self._text(name), scope, site, instruction.line)
        declared, value = frame.declared.setdefault((variable, site), fresh), code.values.get(number)
        if not indices and (instruction.name == "OpExtInst.DebugDeclare" or not isinstance(value, Data)):
            declared.value = value
            return
        if declared.type is None:
            self._parts = 0
            declared.type = self._debug_type(kind)
            declared.registers = [None] * min(declared.type.size, _MOST_PARTS)
        part = SourceVariable("", declared.type)
        for index in map(code.number, indices):
            part = part.element(index) if part.type.element else list(part.members().values())[index]
        if isinstance(value, RegisterPointer):
            for index in range(min(value.type.scalars, part.type.size)):
                declared.registers[part.start + index] = value.scalars[value.first + index].item
        elif isinstance(value, Data) and value.type.scalars == part.type.size and not self._is_undefined(number):
            for index, scalar in enumerate(value.scalars, part.start):
                target = declared.registers[index] = declared.registers[index] or code.fresh(scalar.format).item
                if target.width == scalar.format.bits:
                    code.move(Scalar(target, scalar.format), scalar)
                if isinstance(scalar.item, Register):
                    self._valued.setdefault(scalar.item, (declared, index))

    def _is_undefined(self, number: int) -> bool:
        return number in self._code.definitions and self._code.definitions[number].name == "OpUndef"

    def _debug_type(self, number: int, depth: int = 0) -> SourceType:
        """As it lies in registers."""
        self._parts += 1
        if depth > _DEEPEST or self._parts > _MOST_PARTS:
            raise Refusal("the type is too large")
        constant, described = self._code.number, self._debug[number]
        operands = described.operands
        match described.name.removeprefix("OpExtInst.DebugType"):
            case "Basic":
                bits, encoding = constant(operands[1]), constant(operands[2])
                element = FORMATS[f"{_ENCODINGS[encoding]}{bits}"] if encoding in _ENCODINGS else PRED
                return SourceType(1, _SMALL_FLOATS.get(self._text(operands[0]), element))
            case "Vector" | "Matrix" | "Array" as sort:
                kind = self._debug_type(operands[0], depth + 1)
                for count in map(constant, reversed(operands[1:]) if sort == "Array" else operands[1:2]):
                    kind = SourceType(count * kind.size, None, kind, count, kind.size, sort == "Vector")
                return kind
            case "Composite":
                members, size = [], 0
                for each in (self._debug[key] for key in operands[9:]):
                    if each.name == "OpExtInst.DebugTypeMember":
                        kind = self._debug_type(each.operands[1], depth + 1)
                        members.append(SourceMember(self._text(each.operands[0]), size, kind))
                        size += kind.size
                return SourceType(size, members=members)
            case "Qualifier" | "Pointer" | "Template":
                return self._debug_type(operands[0], depth + 1)
            case "def":
                return self._debug_type(operands[1], depth + 1)
        raise Refusal("the type is not known")

    def _scope_at(self, line: int) -> tuple[int, int]:
        found = bisect_left(self._scope_lines, line)
        return self._scopes[found - 1] if found else (0, 0)

    def _by_scope(self, frame: _Frame, line: int) -> Iterator[SourceVariable]:
        scope, site = self._scope_at(line)
        begun = [each for each in frame.declared.values() if each.inlined_at == site and each.line <= line]
        for _ in range(_DEEPEST):
            yield from filter(None, (self._variable(each) for each in reversed(begun) if each.scope == scope))
            block = self._debug.get(scope)
            if not (block and block.name == "OpExtInst.DebugLexicalBlock" and len(block.operands) > 3):
                break
            scope = block.operands[3]

    def _by_use(self, frame: _Frame, line: int) -> list[SourceVariable]:
        """Names alone tell no scopes. Of those used so far, first come the ones that are used again."""
        named, first, last = self._named(frame), {each.result: 0 for each in frame.function.parameters}, {}
        for each in itertools.chain.from_iterable(frame.function.blocks.values()):
            for key in named.keys() & (each.operands if each.name in _TAKE_POINTERS else each.operands[:1]):
                first.setdefault(key, each.line)
                last[key] = each.line
        begun = [key for key in named if first.get(key, line + 1) <= line]
        begun.sort(key=lambda key: (1, first[key]) if last.get(key, 0) >= line else (0, last.get(key, 0)), reverse=True)
        return [named[key] for key in begun]

    def _named(self, frame: _Frame) -> dict[int, SourceVariable]:
        names = {key: self._module.names.get(key) or f"%{key}" for key in frame.values}
        found = {key: self._placed(name, frame.values[key]) for key, name in names.items() if not _is_temporary(name)}
        return {key: variable for key, variable in found.items() if variable}

    @cached_property
    def _globals(self) -> list[SourceVariable]:
        described = (each.operands for each in self._debug.values() if each.name == "OpExtInst.DebugGlobalVariable")
        names = {operands[7]: self._text(operands[0]) for operands in described if len(operands) > 7}
        found: list[SourceVariable] = []
        for key, each in self._module.declarations.items():
            name = self._module.names.get(key, names.get(key))
            if built_in := self._code.decorations(each).get("BuiltIn"):
                name = name or _glsl_name(grammar.name_of("BuiltIn", built_in[0]))
            if each.name == "OpVariable" or name:
                variable = self._placed(f"%{key}" if name is None else name, self._code.values.get(key))
                found += _unwrapped(variable) if variable else ()
        return found

    def _variable(self, declared: _Declared) -> SourceVariable | None:
        if declared.type is not None and declared.type.size <= _MOST_PARTS:
            return SourceVariable(declared.name, declared.type, registers=declared.registers)
        return self._placed(declared.name, declared.value) or SourceVariable(declared.name, SourceType(0), registers=())

    def _placed(self, name: str, value: object) -> SourceVariable | None:
        self._parts = 0
        with suppress(*_UNFIT):
            if isinstance(value, Data) or (isinstance(value, RegisterPointer) and value.choice is None):
                first = value.first if isinstance(value, RegisterPointer) else 0
                return SourceVariable(name, self._type(value.type), first, [each.item for each in value.scalars])
            if isinstance(value, MemoryPointer) and value.base.number == 0:
                if value.buffer is None:
                    start = WINDOWS[value.space or ""] + value.offset
                    return SourceVariable(name, self._type(value.type, value.packing), start)
                (piece,) = value.buffer.pieces
                kind = self._type(value.type, value.packing, value.buffer.size)
                return SourceVariable(name, replace(kind, size=value.buffer.size), piece.address - piece.start)
        return None

    def _type(self, kind: DataType, packing: Packing | None = None, room: int = 0) -> SourceType:
        """In memory, or without a packing in registers. An array without a length fills the room."""
        self._parts += 1
        if self._parts > _MOST_PARTS:
            raise Refusal("the type is too large")
        if kind.sort is Sort.STRUCT:
            members = []
            for index, member in enumerate(kind.members):
                offset, own = (kind.part(index)[1], None) if packing is None else kind.member_at(index, packing)
                members.append(SourceMember(member.name, offset, self._type(member.type, own, room - offset)))
            return SourceType(max((each.offset + each.type.size for each in members), default=0), members=members)
        if not kind.is_sequence:
            return SourceType(1 if packing is None else kind.size, kind.format)
        element = self._type(kind.inner, packing)
        stride = element.size if packing is None else kind.stride(packing)
        count = kind.count or max(room, 0) // max(stride, 1)
        size = (count - 1) * stride + element.size if count else 0
        return SourceType(size, None, element, count, stride, kind.sort is Sort.VECTOR)

    def _text(self, number: int) -> str:
        return string_of(self._debug[number].operands) if number in self._debug else ""


_SMALL_FLOATS = {"bfloat16_t": FORMATS["bf16"], "floate4m3_t": FORMATS["e4m3"], "floate5m2_t": FORMATS["e5m2"]}
_NOT_LOWERED = ("OpLine", "OpNoLine", "OpLabel", "OpPhi", "OpVariable", "OpSelectionMerge", "OpLoopMerge")
_TAKE_POINTERS = ("OpFunctionCall", "OpCopyMemory")


def _unwrapped(variable: SourceVariable) -> list[SourceVariable]:
    """The members of a block without a name are variables. Slang and DXC wrap a buffer's array in a block."""
    members = variable.members()
    if not variable.name:
        return list(members.values())
    if list(members) in (["__member0"], ["0"]):
        return [replace(each, name=variable.name) for each in members.values()]
    return [variable]


def _is_temporary(name: str) -> bool:
    """What glslang and DXC call their copies of arguments and of arrays to index."""
    return name in ("param", "indexable", "arg") or name.startswith(("param.var.", "temp.var."))


def _glsl_name(built_in: str) -> str:
    name = built_in.replace("Workgroup", "WorkGroup").replace("SubgroupLocal", "Subgroup")
    return f"gl_{name.removesuffix('Id')}ID" if name.endswith("Id") else f"gl_{name}"
