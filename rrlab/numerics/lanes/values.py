"""Values, which are typed scalars and vectors with NumPy's operators, and the functions of their elements.

Each operation adds to the LLVM function that `emitting` names.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from llvmlite import ir

from rrlab.numerics.formats import F16, F32, F64, PRED, Format, signed, unsigned

_current: ContextVar[ir.IRBuilder] = ContextVar("builder")

_INDEX = ir.IntType(32)
_Operator = Callable[["Value", "Value | float"], "Value"]

_INTEGRAL = {"rn": "rint", "rz": "trunc", "rm": "floor", "rp": "ceil"}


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


def _operator(on_unsigned: str, on_signed: str = "", on_floats: str = "", reflected: bool = False) -> _Operator:
    def apply(self: Value, other: Value | float) -> Value:
        a, b = aligned(other, self) if reflected else aligned(self, other)
        if a.format.is_float and not (on_floats and a.format in (F32, F64)):
            raise TypeError(f"{on_unsigned} is not defined on {a.format}")
        name = on_floats if a.format.is_float else (a.format.is_signed and on_signed) or on_unsigned
        return Value(getattr(builder(), name)(a.ir, b.ir), a.format, a.count)

    return apply


def _comparison(relation: str) -> _Operator:
    def apply(self: Value, other: Value | float) -> Value:
        a, b = aligned(self, other)
        if a.format in (F32, F64):
            compare = builder().fcmp_unordered if relation == "!=" else builder().fcmp_ordered
        elif a.format.is_float:
            raise TypeError(f"{relation} is not defined on {a.format}")
        else:
            compare = builder().icmp_signed if a.format.is_signed else builder().icmp_unsigned
        return Value(compare(relation, a.ir, b.ir), PRED, a.count)

    return apply


class Value:
    """`count` elements of one format, or a scalar if `count` is None.

    Operands must agree in format; Python numbers and scalars are broadcast. As in C, a shift by the width or more
    gives an arbitrary element, and an integer division by zero must not be asked for.
    """

    __slots__ = ("count", "format", "ir")

    def __init__(self, value: ir.Value, element: Format, count: int | None) -> None:
        self.ir, self.format, self.count = value, element, count

    __add__ = __radd__ = _operator("add", on_floats="fadd")
    __sub__ = _operator("sub", on_floats="fsub")
    __rsub__ = _operator("sub", on_floats="fsub", reflected=True)
    __mul__ = __rmul__ = _operator("mul", on_floats="fmul")
    __truediv__ = _operator("udiv", "sdiv", "fdiv")  # on integers it truncates
    __rtruediv__ = _operator("udiv", "sdiv", "fdiv", reflected=True)
    __mod__ = _operator("urem", "srem")
    __and__ = __rand__ = _operator("and_")
    __or__ = __ror__ = _operator("or_")
    __xor__ = __rxor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rlshift__ = _operator("shl", reflected=True)
    __rshift__ = _operator("lshr", "ashr")
    __rrshift__ = _operator("lshr", "ashr", reflected=True)
    __eq__ = _comparison("==")  # type: ignore[assignment]
    __ne__ = _comparison("!=")  # type: ignore[assignment]
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")

    def __bool__(self) -> bool:
        raise TypeError("A Value is known only at run time: use where() or when()")

    def __len__(self) -> int:
        return self.count or 1

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        return (self.bits ^ self.format.sign_bit).view(self.format) if self.format.is_float else 0 - self

    def __abs__(self) -> Value:
        if self.format.is_float:
            return (self.bits & self.format.sign_bit - 1).view(self.format)
        return Value(call_intrinsic("abs", self.ir.type, self.ir, ir.IntType(1)(0)), self.format, self.count)

    def __getitem__(self, index: int | slice | Iterable[int] | Value) -> Value:
        """One element for an int or a scalar Value; else a rearrangement that is fixed in the code."""
        if isinstance(index, int | Value):
            position = _INDEX(index) if isinstance(index, int) else index.ir
            return Value(builder().extract_element(self.ir, position), self.format, None)
        return _shuffle(self, self, range(len(self))[index] if isinstance(index, slice) else index)

    def like(self, number: float) -> Value:
        return constant(number, self.format, self.count)

    @property
    def bits(self) -> Value:
        return self.view(unsigned(self.format.bits))

    @property
    def signed(self) -> Value:
        return self.view(signed(self.format.bits))

    def view(self, element: Format) -> Value:
        """The same bits as other elements, low bits first."""
        same_width = element.bits == self.format.bits
        count = self.count if same_width else len(self) * self.format.bits // element.bits
        return Value(builder().bitcast(self.ir, ir_type(element, count)), element, count)

    def joined(self) -> Value:
        """All the bits as one unsigned scalar: 32 predicates give a lane mask."""
        element = unsigned(len(self) * self.format.bits)
        return Value(builder().bitcast(self.ir, ir_type(element)), element, None)

    def to(self, element: Format) -> Value:
        """C's conversion among integers, f32 and f64. A float must fit the integer that it is truncated to."""
        source = self.format
        if source.is_float and element.is_float:
            name = "fpext" if element.bits > source.bits else "fptrunc"
        elif source.is_float:
            name = "fptosi" if element.is_signed else "fptoui"
        elif element.is_float:
            name = "sitofp" if source.is_signed else "uitofp"
        else:
            name = "trunc" if element.bits < source.bits else "sext" if source.is_signed else "zext"
        return Value(getattr(builder(), name)(self.ir, ir_type(element, self.count)), element, self.count)

    def tile(self, times: int) -> Value:
        """a b a b ..., or a scalar in every element."""
        if self.count is not None:
            return self[list(range(self.count)) * times]
        single = builder().insert_element(ir_type(self.format, 1)(ir.Undefined), self.ir, _INDEX(0))
        return Value(single, self.format, 1).tile(times)

    def repeat(self, times: int) -> Value:
        """a a b b ..."""
        return self[[index // times for index in range(len(self) * times)]]

    def split(self, ways: int) -> list[Value]:
        """The inverse of `interleave`."""
        return [self[first::ways] for first in range(ways)]

    def any(self) -> Value:
        return self.joined() != 0

    def all(self) -> Value:
        return self.joined() == -1

    def reduce(self, operation: str) -> Value:
        """Combine the elements of an integer vector by add, and, or, xor, min or max."""
        if operation in ("min", "max"):
            operation = ("s" if self.format.is_signed else "u") + operation
        return Value(call_intrinsic(f"vector.reduce.{operation}", ir_type(self.format), self.ir), self.format, None)


def constant(numbers: float | Iterable[float], element: Format, count: int | None = None) -> Value:
    """One number in every element, or one for each. Integers wrap; a narrow float is given by its bits."""

    def literal(number: float) -> float:
        return float(number) if element in (F32, F64) else int(number) % (1 << element.bits)

    if isinstance(numbers, Iterable):
        elements = [str(ir_type(element)(literal(number))) for number in numbers]
        return Value(spelled(ir_type(element, len(elements)), f"<{', '.join(elements)}>"), element, len(elements))
    scalar = ir_type(element)(literal(numbers))
    return Value(scalar if count is None else spelled(ir_type(element, count), f"splat ({scalar})"), element, count)


def aligned(*operands: Value | float) -> list[Value]:
    """The operands as Values of one format and count."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    widest = max(values, key=lambda value: value.count or 0)
    for value in values:
        if value.format != widest.format or value.count not in (None, widest.count):
            raise TypeError(f"Cannot combine {value.count} x {value.format} with {widest.count} x {widest.format}")
    return [broadcast(each, widest.count) if isinstance(each, Value) else widest.like(each) for each in operands]


def broadcast(value: Value, count: int | None) -> Value:
    return value.tile(count) if count and value.count is None else value


def concatenate(parts: Sequence[Value]) -> Value:
    """Join a power of two of equally long vectors."""
    if len(parts) == 1:
        return parts[0]
    low, high = concatenate(parts[: len(parts) // 2]), concatenate(parts[len(parts) // 2 :])
    return _shuffle(low, high, range(2 * len(low)))


def interleave(parts: Sequence[Value]) -> Value:
    """The first element of each part, then the second of each, and so on."""
    length = len(parts[0])
    padding = [parts[0]] * ((1 << (len(parts) - 1).bit_length()) - len(parts))
    return concatenate([*parts, *padding])[
        [part * length + index for index in range(length) for part in range(len(parts))]
    ]


def _shuffle(first: Value, second: Value, indices: Iterable[int]) -> Value:
    order = [f"i32 {index}" for index in indices]
    mask = spelled(ir.VectorType(_INDEX, len(order)), f"<{', '.join(order)}>")
    mask.constant = []  # llvmlite would walk this to check the indices, which LLVM does too
    return Value(builder().shuffle_vector(first.ir, second.ir, mask), first.format, len(order))


def where(condition: Value, if_true: Value | float, if_false: Value | float) -> Value:
    a, b = (broadcast(value, condition.count) for value in aligned(if_true, if_false))
    return Value(builder().select(condition.ir, a.ir, b.ir), a.format, a.count)


def minimum(a: Value, b: Value | float) -> Value:
    """Of floats, `b` when either is NaN."""
    return where(a < b, a, b)


def maximum(a: Value, b: Value | float) -> Value:
    """Of floats, `b` when either is NaN."""
    return where(a > b, a, b)


def clamp(value: Value, lowest: Value | float, highest: Value | float) -> Value:
    return minimum(maximum(value, lowest), highest)


def fused_multiply_add(a: Value, b: Value | float, c: Value | float) -> Value:
    return _intrinsic("fma", *aligned(a, b, c))


def to_integral(value: Value, mode: str) -> Value:
    """Round a float to a whole number: rn, rz, rm or rp."""
    return _intrinsic(_INTEGRAL[mode], value)


def library_function(name: str, value: Value) -> Value:
    """One of the C library's that LLVM has an intrinsic for, such as sqrt, exp2, log, asin or tanh."""
    return _intrinsic(name, value)


def count_ones(value: Value) -> Value:
    return _intrinsic("ctpop", value)


def reverse_bits(value: Value) -> Value:
    return _intrinsic("bitreverse", value)


def leading_zeros(value: Value) -> Value:
    return _count_zeros("ctlz", value)


def trailing_zeros(value: Value) -> Value:
    return _count_zeros("cttz", value)


def _count_zeros(name: str, value: Value) -> Value:
    zero_is_undefined = ir.IntType(1)(0)
    return Value(call_intrinsic(name, value.ir.type, value.ir, zero_is_undefined), value.format, value.count)


def _intrinsic(name: str, *operands: Value) -> Value:
    first = operands[0]
    return Value(call_intrinsic(name, first.ir.type, *(each.ir for each in operands)), first.format, first.count)


def half_to_single(value: Value) -> Value:
    """The processor's own conversion. Use this and its inverse only if `has_half_conversions()`."""
    halves = builder().bitcast(value.ir, _half_type(value.count))
    return Value(builder().fpext(halves, ir_type(F32, value.count)), F32, value.count)


def single_to_half(value: Value) -> Value:
    halves = builder().fptrunc(value.ir, _half_type(value.count))
    return Value(builder().bitcast(halves, ir_type(F16, value.count)), F16, value.count)


def _half_type(count: int | None) -> ir.Type:
    return ir.HalfType() if count is None else ir.VectorType(ir.HalfType(), count)
