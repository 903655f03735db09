"""What has an effect at run time: host memory, variables, control flow, and the processor's rounding mode.

An address is a scalar u64 Value, and nothing here checks it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from rrlab.numerics.formats import FORMATS, U32, U64, Format
from rrlab.numerics.lanes.values import Value, aligned, builder, call_intrinsic, constant, ir_type, spelled, stack_slot

_ROUNDING_CODES = {"rz": 0, "rn": 1, "rp": 2, "rm": 3}


def load(address: Value, element: Format, count: int | None = None) -> Value:
    return Value(builder().load(_pointer(address, ir_type(element, count)), align=1), element, count)


def store(address: Value, value: Value) -> None:
    builder().store(value.ir, _pointer(address, value.ir.type), align=1)


def exchange(address: Value, value: Value) -> Value:
    """Swap an integer with memory, atomically and in order with all other accesses."""
    old = builder().atomic_rmw("xchg", _pointer(address, value.ir.type), value.ir, "seq_cst")
    return Value(old, value.format, None)


@dataclass(frozen=True, eq=False)
class Buffer:
    """An array in memory: `buffer[i]` is one element, and `buffer.read(i, n)` is n of them."""

    address: Value
    format: Format

    def at(self, index: Value | int) -> Value:
        return self.address + (index.to(U64) if isinstance(index, Value) else index) * self.format.size

    def read(self, index: Value | int, count: int) -> Value:
        return load(self.at(index), self.format, count)

    def __getitem__(self, index: Value | int) -> Value:
        return load(self.at(index), self.format)

    def __setitem__(self, index: Value | int, value: Value) -> None:
        """Store a scalar, or a vector from `index` on."""
        store(self.at(index), value)

    @staticmethod
    def holding(*parts: Value) -> Buffer:
        """Stack memory filled with equally long vectors, so that a loop can index them."""
        buffer = scratch(parts[0].format, len(parts) * len(parts[0]))
        for number, part in enumerate(parts):
            buffer[number * len(part)] = part
        return buffer


def scratch(element: Format, count: int) -> Buffer:
    return Buffer(_address(stack_slot(ir.ArrayType(ir_type(element), count))), element)


@dataclass(frozen=True, eq=False)
class Record:
    """A NumPy record of integers in memory: `record["field"]`."""

    address: Value
    layout: np.dtype[Any]

    def at(self, field: str) -> Value:
        assert self.layout.fields
        return self.address + self.layout.fields[field][1]

    def __getitem__(self, field: str) -> Value:
        return load(self.at(field), _format_of(self.layout[field]))

    def __setitem__(self, field: str, value: Value | int) -> None:
        element = _format_of(self.layout[field])
        store(self.at(field), value.to(element) if isinstance(value, Value) else constant(value, element))


def lookup(table: NDArray[Any], index: Value) -> Value:
    """`table[index]` for each element. The table becomes part of the code, and every index must be inside it."""
    data, module = table.tobytes(), builder().module
    name = f"table.{hashlib.sha256(data).hexdigest()[:16]}"
    if name not in module.globals:
        kind = ir.ArrayType(ir.IntType(8), len(data))
        variable = ir.GlobalVariable(module, kind, name)
        variable.linkage, variable.global_constant, variable.align = "internal", True, 64
        variable.initializer = spelled(kind, 'c"\\' + data.hex("\\") + '"')
    return gather(Buffer(_address(module.globals[name]), _format_of(table.dtype)), index)


def gather(buffer: Buffer, index: Value) -> Value:
    """`buffer[index]` for each element."""
    if index.count is None:
        return buffer[index]
    indices = Buffer.holding(index)
    result = ir_type(buffer.format, index.count)(ir.Undefined)
    for position in range(index.count):
        result = builder().insert_element(result, buffer[indices[position]].ir, ir.IntType(32)(position))
    return Value(result, buffer.format, index.count)


def _format_of(dtype: np.dtype[Any]) -> Format:
    return FORMATS[f"{dtype.kind.replace('i', 's')}{8 * dtype.itemsize}"]


def _pointer(address: Value, kind: ir.Type) -> ir.Value:
    return builder().inttoptr(address.ir, kind.as_pointer())


def _address(pointer: ir.Value) -> Value:
    return Value(builder().ptrtoint(pointer, ir_type(U64)), U64, None)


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


def fence(ordering: str = "seq_cst") -> None:
    """Order memory accesses with respect to other host threads. On x86, "acquire" and "release" cost nothing."""
    builder().fence(ordering)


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
