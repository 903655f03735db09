"""Branches, calls, barriers, the stack, and the functions that a driver provides."""

from rrlab.languages.ptx.declare import Emitter, Modifiers, Trait, expansion, having, instruction
from rrlab.languages.ptx.special import HEAP_TOP
from rrlab.languages.ptx.syntax import Address, Arguments, Function, Mark, Operand, Targets
from rrlab.machine.effects import Effects
from rrlab.machine.operations.printing import printed
from rrlab.machine.program import Failure, Refusal, Role, require
from rrlab.machine.state import SEGMENT, VOTERS, VOTES, Fault, Kind
from rrlab.machine.warp import Warp, abort, mask_of
from rrlab.numerics.formats import S64, U32, U64
from rrlab.numerics.lanes import Record, Value, load, maximum, minimum, where

HEAP_ALIGNMENT = 16
# For each function, the statement that does its work, and the types of its results and parameters.
SYSTEM_CALLS = {
    "vprintf": ("rrlab.vprintf", ["b32"], ["b64", "b64"]),
    "__assertfail": ("rrlab.assertfail", [], ["b64", "b64", "b32", "b64", "b64"]),
    "malloc": ("rrlab.malloc", ["b64"], ["b64"]),
    "free": ("rrlab.free", [], ["b64"]),
}


@expansion("bra{.uni} target")
def bra(code: Emitter, op: Modifiers, target: Operand) -> None:
    code.control(Kind.BRANCH, target=_label(target))


@expansion("brx.idx{.uni} index, targets")
def brx(code: Emitter, op: Modifiers, index: Operand, targets: Operand) -> None:
    if not isinstance(targets, Targets):
        raise Refusal("its second operand must name a .branchtargets list")
    code.control(Kind.SWITCH, code.source(index, "u32"), len(targets.items), *map(_label, targets.items))


@expansion("call{.uni} results?, callee, arguments?, prototype?")
def call(code: Emitter, op: Modifiers, *operands: Operand) -> None:
    rest = list(operands)
    results = _take_list(rest)
    callee = rest.pop(0) if rest else None
    arguments = _take_list(rest)
    signature = rest[0] if rest else callee
    if isinstance(signature, Targets) and signature.items:
        signature = signature.items[0]
    if not isinstance(signature, Function) or len(rest) > 1:
        raise Refusal("it needs a function, or a pointer with a .callprototype or .calltargets")
    code.call(callee, arguments, results, signature)


@expansion("ret{.uni}")
def ret(code: Emitter, op: Modifiers) -> None:
    code.leave()


@expansion("exit")
def exit_(code: Emitter, op: Modifiers) -> None:
    code.control(Kind.EXIT)


@instruction("trap")
@instruction("brkpt")
@having(Effects(), Failure("aborts the kernel"))
def trap(warp: Warp) -> None:
    abort(warp)


@expansion("{bar,barrier}{.cta}.sync{.aligned} a, b?")
@expansion("{bar,barrier}{.cta}.arrive{.aligned} a, b")
def barrier(code: Emitter, op: Modifiers, a: Operand, b: Operand = 0) -> None:
    """Barrier `a`, for `b` threads or for the whole block."""
    _meet(code, op, Kind.ARRIVE if op.arrive else Kind.SYNC, a, b, 0)


@expansion("{bar,barrier}{.cta}.red.popc{.aligned}.u32 d, a, b?, c")
@expansion("{bar,barrier}{.cta}.red.{and,or}{.aligned}.pred d, a, b?, c")
def barrier_reduction(code: Emitter, op: Modifiers, d: Operand, a: Operand, *rest: Operand) -> None:
    _meet(code, op, Kind.SYNC, a, rest[0] if len(rest) == 2 else 0, rest[-1])
    operation = next(word for word in op.words if word in ("popc", "and", "or"))
    code.emit(f"rrlab.votes.{operation}.{op.type_name}", d)


@instruction("rrlab.votes.operation.{u32,pred} d", operation="popc and or")
def barrier_result(op: Modifiers, warp: Warp) -> Value:
    votes, voters = load(warp.registers + VOTES, U32), load(warp.registers + VOTERS, U32)
    return {"popc": votes, "and": votes == voters, "or": votes != 0}[op.operation]


@instruction("rrlab.function_number.u64 d:u32, a, #first, #spacing")
def function_number(a: Value, first: int, spacing: int) -> Value:
    """Anything but the address of a function gives a number that no table has."""
    return where(a % spacing == 0, minimum((a - first) / spacing, U32.highest), -1).to(U32)


@instruction("alloca.{u32,u64} d, size, #alignment?; +stack:u64", Trait.LOOSE)
def alloca(warp: Warp, size: Value, alignment: int | None, stack: Value) -> tuple[Value, Value]:
    """The local segment grows with the deepest stack, so that only so much need be cleared for the next block."""
    require(alignment in (None, 0, *(1 << bit for bit in range(24))), "its alignment is a power of two, up to 2^23")
    segment, alignment = Record(warp.field("local_segment"), SEGMENT), max(alignment or 0, 16)
    room = segment["stride"].view(U64)
    start = minimum(stack, room) + (alignment - 1) & -alignment
    top = start + (minimum(size.to(U64), room + 1) + 15 & -16)
    end = top + warp.field("stack_headroom")
    warp.fail_in(mask_of(end > room) & warp.mask, Fault.STACK_OVERFLOW)
    segment["size"] = maximum(segment["size"], where(warp.active, end, 0).reduce("max").view(S64))
    return start.to(size.format), top


@instruction("stacksave.{u32,u64} d; stack:u64")
def stacksave(op: Modifiers, stack: Value) -> Value:
    return stack.to(op.element())


@instruction("stackrestore.{u32,u64} a; =stack:u64")
def stackrestore(a: Value) -> Value:
    return a.to(U64)


def _meet(code: Emitter, op: Modifiers, kind: Kind, number: Operand, threads: Operand, predicate: Operand) -> None:
    if op.mnemonic == "bar" or op.aligned:
        code.role = Role.CONVERGENT
    code.control(kind, code.source(number, "u32"), code.source(threads, "u32"), code.source(predicate, "pred"))


def _label(operand: Operand) -> Mark:
    if not isinstance(operand, Mark):
        raise Refusal("its target must be a label")
    return operand


def _take_list(operands: list[Operand]) -> Arguments:
    if operands and isinstance(first := operands[0], Arguments):
        del operands[0]
        return first
    return Arguments(())


@instruction("rrlab.vprintf d:b32, pattern:b64, arguments:b64")
def vprintf(warp: Warp) -> Value:
    return printed(warp)


@instruction("rrlab.assertfail condition:b64, file:b64, line:b32, function:b64, character_size:b64")
def assertfail(warp: Warp) -> None:
    warp.fail_in(warp.mask, Fault.ASSERTION)


@expansion("rrlab.malloc d, size")
def malloc(code: Emitter, op: Modifiers, d: Operand, size: Operand) -> None:
    """Memory is handed out once. What lies beyond the heap is out of range, like any other such address."""
    code.emit("add.u64", d, size, HEAP_ALIGNMENT - 1)
    code.emit("and.b64", d, d, -HEAP_ALIGNMENT)
    code.emit("atom.global.add.u64", d, Address(None, HEAP_TOP), d)
    code.emit("add.u64", d, d, code.heap)


@instruction("rrlab.free address:b64")
def free() -> None:
    """Nothing is reused."""
