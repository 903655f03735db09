"""The calling convention.

Each thread has a stack in its local memory, and two hidden registers, `frame` and `stack`. A caller writes the start of
the callee's frame above `stack`, and reads the results from there afterwards. A frame holds, in order:

    which call to return to | the caller's `frame` | results | parameters | variables | saved registers

Registers have fixed slots, so a function that may be entered again saves those that outlive a call.
"""

from collections import defaultdict

from rrlab.languages.ptx.declare import Emitter
from rrlab.languages.ptx.instructions.control import SYSTEM_CALLS
from rrlab.languages.ptx.link import Linked, aligned_up, lay_out, size_of
from rrlab.languages.ptx.special import FUNCTION_SPACING
from rrlab.languages.ptx.syntax import Address, Arguments, Function, Operand, Variable, Vector
from rrlab.machine import limits
from rrlab.machine.assemble import lasting_registers
from rrlab.machine.program import Role, Step, require
from rrlab.machine.registers import Label, Register
from rrlab.machine.state import WINDOWS, Kind

_RETURN_TO, _CALLERS_FRAME, _HEADER_SIZE = 0, 8, 16


class Calls:
    def __init__(self, linked: Linked, code: Emitter) -> None:
        self._linked, self._code = linked, code
        self.starts = {function: Label(function.name) for function in linked.functions}
        self.frame_sizes: dict[Function, int] = {}
        self.headroom = 0
        self._indirect = [self.starts[each] for each in linked.functions if each in linked.pointed_at]
        # By callee, where each call goes on. The functions that pointers reach share the list under None.
        self._returns: dict[Function | None, list[Label]] = defaultdict(list)
        self._return_steps: dict[Function, Step] = {}
        self._copied_pieces = 0
        variables = [each for function in linked.functions for each in _own_memory(function)]
        self._alignment = max([16, *(each.align for each in variables)])

    @property
    def stack_size(self) -> int:
        is_unbounded = self._linked.recursive or any(
            statement.opcode.startswith("alloca") for each in self._linked.functions for statement in each.statements
        )
        return sum(self.frame_sizes.values()) + self.headroom + (limits.RECURSION_BYTES if is_unbounded else 0)

    def begin(self, function: Function) -> dict[Variable, int]:
        """Start on a function. Returns the offsets of its variables."""
        self._function, self.end_label = function, Label("return")
        self._offsets, start = ({}, self._linked.sizes["local"]) if function.is_entry else _signature(function)
        variables = [each for each in function.variables if each.space in ("local", "param")]
        offsets, self._size = lay_out(variables, start)
        self._offsets.update(zip(variables, offsets, strict=True))
        return {each: offset for each, offset in self._offsets.items() if isinstance(each, Variable)}

    def enter(self, body: list[Step | Label]) -> None:
        """Add the prologue of a function, now that its body is known."""
        code, function = self._code, self._function
        code.items.append(self.starts[function])
        if function.is_entry:
            self.frame_sizes[function] = aligned_up(self._size, self._alignment)
            if "stack" in code.machine:
                code.emit("mov.u64", self._stack, self.frame_sizes[function])
            return
        machine = set(code.machine.values())
        used = [*lasting_registers(body), *(each for each in self._offsets if isinstance(each, Register))]
        lasting = [each for each in dict.fromkeys(used) if each not in machine]
        saved = lasting if function in self._linked.recursive else []
        offsets, size = lay_out(saved, self._size)
        self._saved = dict(zip(saved, offsets, strict=True))
        self.frame_sizes[function] = aligned_up(size, self._alignment)

        code.emit("st.local.u64", Address(self._stack, _CALLERS_FRAME), self._frame)
        code.emit("alloca.u64", self._frame, self.frame_sizes[function], self._alignment)
        for register, offset in self._saved.items():
            self._store(Address(self._frame, offset), register, size_of(register))
        for register in lasting:
            if register in function.parameters:
                self._load(register, Address(self._frame, self._offsets[register]), size_of(register))
            else:
                code.role = Role.UNDEFINES
                code.emit("mov.pred" if register.type == "pred" else f"mov.b{8 * size_of(register)}", register, 0)
                code.role = Role.FRAME

    def leave(self) -> None:
        if self._function.is_entry:
            self._code.control(Kind.EXIT)
        else:
            self._code.control(Kind.BRANCH, target=self.end_label)

    def end(self) -> None:
        """Add the epilogue."""
        code = self._code
        code.items.append(self.end_label)
        if self._function.is_entry:
            code.control(Kind.EXIT)
            return
        for result in self._function.returns:
            if isinstance(result, Register):
                self._store(Address(self._frame, self._offsets[result]), result, size_of(result))
        for register, offset in self._saved.items():
            self._load(register, Address(self._frame, offset), size_of(register))
        call = Register("call", "u32")
        code.emit("mov.u64", self._stack, self._frame)
        code.emit("ld.local.u32", call, Address(self._stack, _RETURN_TO))
        code.emit("ld.local.u64", self._frame, Address(self._stack, _CALLERS_FRAME))
        code.control(Kind.SWITCH, call)
        assert isinstance(code.items[-1], Step)
        self._return_steps[self._function] = code.items[-1]

    def finish(self) -> None:
        """Complete the returns, now that all calls are known."""
        for function, step in self._return_steps.items():
            returns = self._returns_of(function)
            step.sources = [*step.sources, len(returns), *returns]

    def call(self, callee: Operand, arguments: Arguments, results: Arguments, signature: Function) -> None:
        require(not signature.is_entry, f"{signature.name} is a kernel, which cannot be called")
        require(not isinstance(callee, Function) or callee is signature, "a call by name takes no prototype")
        offsets, size = _signature(signature)
        arguments, results = _components(arguments), _components(results)
        require(len(arguments.items) == len(signature.parameters), f"{signature.name} takes other arguments")
        require(len(results.items) == len(signature.returns), f"{signature.name} has other results")
        require(size <= limits.LOCAL_BYTES, f"the arguments of {signature.name} take {size:,} bytes")
        self.headroom = max(self.headroom, aligned_up(size, self._alignment))
        for formal, argument in zip(signature.parameters, arguments.items, strict=True):
            self._store(Address(self._stack, offsets[formal]), argument, size_of(formal))
        if isinstance(callee, Function) and not callee.defined and callee.name in SYSTEM_CALLS:
            self._call_system(callee, offsets)
        else:
            self._jump_and_return(callee)
        for formal, result in zip(signature.returns, results.items, strict=True):
            self._load(result, Address(self._stack, offsets[formal]), size_of(formal))

    def _call_system(self, callee: Function, offsets: dict[Variable | Register, int]) -> None:
        opcode, *types = SYSTEM_CALLS[callee.name]
        results, sources = ([Register(callee.name, kind) for kind in kinds] for kinds in types)
        shapes = [list(map(size_of, each)) for each in (results, sources, callee.returns, callee.parameters)]
        require(shapes[:2] == shapes[2:], f"{callee.name} is not declared as the driver defines it")
        for formal, register in zip(callee.parameters, sources, strict=True):
            self._load(register, Address(self._stack, offsets[formal]), size_of(formal))
        self._code.emit(opcode, *results, *sources)
        for formal, register in zip(callee.returns, results, strict=True):
            self._store(Address(self._stack, offsets[formal]), register, size_of(formal))

    def _jump_and_return(self, callee: Operand) -> None:
        code, returns = self._code, self._returns_of(callee)
        if returns is self._returns[None]:
            require(
                len(returns) * len(self._indirect) < limits.CALL_TARGETS,
                f"the calls that may reach any of {len(self._indirect):,} functions through pointers pass the limit of "
                f"{limits.CALL_TARGETS:,} targets",
            )
        code.emit("st.local.u32", Address(self._stack, _RETURN_TO), len(returns))
        if isinstance(callee, Function):
            require(
                callee in self.starts, f"{callee.name} is not defined in this module, and rrlab does not provide it"
            )
            code.control(Kind.BRANCH, target=self.starts[callee])
        else:
            number = Register("callee", "u32")
            code.emit("rrlab.function_number.u64", number, callee, WINDOWS["function"], FUNCTION_SPACING)
            code.control(Kind.SWITCH, number, len(self._indirect), *self._indirect)
        returns.append(Label("after call"))
        code.items.append(returns[-1])

    def _returns_of(self, callee: Operand) -> list[Label]:
        return self._returns[callee if isinstance(callee, Function) and callee not in self._linked.pointed_at else None]

    @property
    def _frame(self) -> Register:
        return self._code.hidden("frame", "u64")

    @property
    def _stack(self) -> Register:
        return self._code.hidden("stack", "u64")

    def _store(self, address: Address, value: Operand, size: int) -> None:
        if isinstance(value, Variable) and value.space == "param":
            self._copy(address, Address(value), min(size, value.size), value.align)
            return
        if isinstance(value, Register) and value.type == "pred":
            predicate, value = value, Register("flag", "u16")
            self._code.emit("selp.u16", value, 1, 0, predicate)
        self._code.emit(f"st.local.b{8 * size}", address, value)

    def _load(self, target: Operand, address: Address, size: int) -> None:
        if isinstance(target, Variable):
            self._copy(Address(target), address, min(size, target.size), target.align)
        elif isinstance(target, Register) and target.type == "pred":
            flag = Register("flag", "u16")
            self._code.emit("ld.local.u8", flag, address)
            self._code.emit("setp.ne.u16", target, flag, 0)
        else:
            self._code.emit(f"ld.local.b{8 * size}", target, address)

    def _copy(self, target: Address, source: Address, size: int, alignment: int) -> None:
        piece = next(each for each in (8, 4, 2, 1) if not (size | alignment | target.offset | source.offset) % each)
        self._copied_pieces += max(size // piece - 1, 0)
        require(
            self._copied_pieces <= limits.COPIED_PIECES,
            f"the structures that calls pass by value have over {limits.COPIED_PIECES:,} pieces, which is the limit",
        )
        carrier = self._code.hidden("copied", "b64")
        for offset in range(0, size, piece):
            self._code.emit(f"ld.local.b{8 * piece}", carrier, source._replace(offset=source.offset + offset))
            self._code.emit(f"st.local.b{8 * piece}", target._replace(offset=target.offset + offset), carrier)


def _signature(function: Function) -> tuple[dict[Variable | Register, int], int]:
    formals = [*function.returns, *function.parameters]
    offsets, end = lay_out(formals, _HEADER_SIZE)
    return dict(zip(formals, offsets, strict=True)), end


def _components(listed: Arguments) -> Arguments:
    """A vector counts as its components, as it does among the parameters."""
    groups = (each.items if isinstance(each, Vector) else (each,) for each in listed.items)
    return Arguments(tuple(item for group in groups for item in group))


def _own_memory(function: Function) -> list[Variable]:
    everything = [*function.returns, *function.parameters, *function.variables]
    return [each for each in everything if isinstance(each, Variable) and each.space in ("local", "param")]
