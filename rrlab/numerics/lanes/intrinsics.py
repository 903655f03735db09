"""What Numba functions need in order to call routines and to share memory."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types

intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic
_U32, _U64 = ir.IntType(32), ir.IntType(64)


@intrinsic
def call_routine(typing_context: Any, routine: Any, a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
    """Call a routine of three u64 and two u32."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        kind = ir.FunctionType(_U32, [_U64, _U64, _U64, _U32, _U32])
        return builder.zext(builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:]), _U64)

    return types.int64(*[types.int64] * 4, types.uint32, types.uint32), generate


@intrinsic
def load_word(typing_context: Any, address: Any) -> Any:
    """The u32 at an address."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.zext(builder.load(builder.inttoptr(arguments[0], _U32.as_pointer())), _U64)

    return types.int64(types.int64), generate


@intrinsic
def store_word(typing_context: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        builder.store(arguments[1], builder.inttoptr(arguments[0], _U32.as_pointer()))

    return types.void(types.int64, types.uint32), generate


@intrinsic
def take_ticket(typing_context: Any, address: Any) -> Any:
    """The i64 at an address, which is incremented atomically."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.atomic_rmw("add", builder.inttoptr(arguments[0], _U64.as_pointer()), _U64(1), "monotonic")

    return types.int64(types.int64), generate


@intrinsic
def address_of(typing_context: Any, array: Any) -> Any:
    """Where an array's data starts."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.ptrtoint(context.make_array(array)(context, builder, arguments[0]).data, _U64)

    return types.int64(array), generate
