"""Run-time control flow, variables, and the processor's rounding mode."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from llvmlite import ir

from rrlab.numerics.formats import U32, U64
from rrlab.numerics.lanes.emitter import builder, call_intrinsic, stack_slot
from rrlab.numerics.lanes.memory import Buffer
from rrlab.numerics.lanes.values import Value, aligned, constant

_ROUNDING_CODES = {"rz": 0, "rn": 1, "rp": 2, "rm": 3}


class Cell:
    """A variable, to carry a Value out of a `when` or around a loop."""

    def __init__(self, initial: Value) -> None:
        self._initial = initial
        self._slot = stack_slot(initial.ir.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(builder().load(self._slot), self._initial.format, self._initial.count)

    @value.setter
    def value(self, value: Value | float) -> None:
        builder().store(aligned(self._initial, value)[1].ir, self._slot)


@contextmanager
def when(condition: Value, likely: bool | None = None) -> Iterator[None]:
    """Run the body if a scalar predicate holds."""
    with builder().if_then(condition.ir, likely=likely):
        yield


@contextmanager
def repeat(condition: Callable[[], Value]) -> Iterator[None]:
    """Run the body for as long as a scalar predicate holds."""
    test, body, after = (builder().append_basic_block() for _ in range(3))
    builder().branch(test)
    builder().position_at_end(test)
    builder().cbranch(condition().ir, body, after)
    builder().position_at_end(body)
    yield
    builder().branch(test)
    builder().position_at_end(after)


@contextmanager
def loop(stop: Value | int, step: int = 1) -> Iterator[Value]:
    """Run the body for 0, step, 2 * step, ... below `stop`, as u64."""
    index = Cell(constant(0, U64))
    with repeat(lambda: index.value < stop):
        yield index.value
        index.value += step


def leave(result: Value) -> None:
    """Return from the routine. Nothing may follow in the same `when`."""
    builder().ret(result.ir)


def call(routine: Value, *arguments: Value) -> Value:
    """Call the Routine at an address."""
    signature = ir.FunctionType(ir.IntType(32), [argument.ir.type for argument in arguments])
    pointer = builder().inttoptr(routine.ir, ir.PointerType(signature))
    return Value(builder().call(pointer, [argument.ir for argument in arguments]), U32, None)


def fence() -> None:
    """Order memory accesses with respect to other host threads."""
    builder().fence("seq_cst")


@contextmanager
def rounding(mode: str) -> Iterator[None]:
    """Round towards rz, rm or rp in the body.

    LLVM moves arithmetic freely, so only work that starts from loads and ends in stores within the body stays in it.
    """
    _set_rounding(mode)
    yield
    _set_rounding("rn")


def rounded(mode: str, function: Callable[..., Value], *operands: Value) -> Value:
    """`function(*operands)` on vectors, each of its operations rounded as `mode` says."""
    if mode == "rn":
        return function(*operands)
    count = len(operands[0])
    stored = Buffer.holding(*operands)
    with rounding(mode):
        result = Buffer.holding(function(*(stored.read(number * count, count) for number in range(len(operands)))))
    return result.read(0, count)


def _set_rounding(mode: str) -> None:
    _keep_memory_order()
    call_intrinsic("set.rounding", ir.VoidType(), ir.IntType(32)(_ROUNDING_CODES[mode]), overloaded=False)
    _keep_memory_order()


def _keep_memory_order() -> None:
    builder().asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)
