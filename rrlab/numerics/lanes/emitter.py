"""The LLVM function that Values are being emitted into, and LLVM's names for our types."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from llvmlite import ir

from rrlab.numerics.formats import F32, F64, Format

_current: ContextVar[ir.IRBuilder] = ContextVar("builder")


def builder() -> ir.IRBuilder:
    return _current.get()


@contextmanager
def emitting(target: ir.IRBuilder) -> Iterator[None]:
    token = _current.set(target)
    try:
        yield
    finally:
        _current.reset(token)


def ir_type(element: Format, count: int | None = None) -> ir.Type:
    """Floats narrower than f32 are carried as their bits, so that LLVM never does arithmetic on them."""
    scalar = ir.FloatType() if element is F32 else ir.DoubleType() if element is F64 else ir.IntType(element.bits)
    return scalar if count is None else ir.VectorType(scalar, count)


def call_intrinsic(name: str, result: ir.Type, *arguments: ir.Value, overloaded: bool = True) -> ir.Value:
    """Call `llvm.NAME`, in the overload for the first argument's type."""
    name = f"llvm.{name}"
    if overloaded:
        kind = arguments[0].type
        is_vector = isinstance(kind, ir.VectorType)
        name += f".v{kind.count}{kind.element.intrinsic_name}" if is_vector else f".{kind.intrinsic_name}"
    module = builder().module
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder().call(module.globals.get(name) or ir.Function(module, signature, name), arguments)


def stack_slot(kind: ir.Type, align: int = 64) -> ir.Value:
    """Stack memory. It is reserved on entry, so asking for it inside a loop does not grow the stack."""
    block = builder().block
    builder().position_at_start(builder().function.entry_basic_block)
    slot = builder().alloca(kind)
    slot.align = align
    builder().position_at_end(block)
    return slot


def spelled(kind: ir.Type, text: str) -> ir.Value:
    """A constant from its text, which is many times quicker than llvmlite's object for each element."""
    value = ir.FormattedConstant(ir.IntType(1), text)
    value.type = kind
    value.get_reference()  # llvmlite keeps what this returns
    return value
