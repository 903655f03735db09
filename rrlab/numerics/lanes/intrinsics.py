"""What Numba functions need in order to call routines and to share memory."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_U32, _U64 = ir.IntType(32), ir.IntType(64)


@intrinsic
def _call(typing_context: Any, routine: Any, a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        kind = ir.FunctionType(_U32, [_U64, _U64, _U64, _U32, _U32])
        return builder.zext(builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:]), _U64)

    return types.int64(*[types.int64] * 4, types.uint32, types.uint32), generate


@intrinsic
def _load_word(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.zext(builder.load(builder.inttoptr(arguments[0], _U32.as_pointer())), _U64)

    return types.int64(types.int64), generate


@intrinsic
def _take_ticket(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.atomic_rmw("add", builder.inttoptr(arguments[0], _U64.as_pointer()), _U64(1), "monotonic")

    return types.int64(types.int64), generate


@intrinsic
def _address_of(typing_context: Any, array: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.ptrtoint(context.make_array(array)(context, builder, arguments[0]).data, _U64)

    return types.int64(array), generate


address_of: Any = _address_of  # (array) -> where its data starts, as int64
call_routine: Any = _call  # (routine, u64, u64, u64, u32, u32) -> its result
load_word: Any = _load_word  # (address) -> the u32 there
take_ticket: Any = _take_ticket  # (address) -> the i64 there, which is incremented atomically
