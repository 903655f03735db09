"""The operands of a step, by the names that its instruction gives them and with the types that they hold."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.languages.ptx.declare import Modifiers
from rrlab.languages.ptx.syntax import Register
from rrlab.machine.program import Constant, Step
from rrlab.machine.state import LANES
from rrlab.numerics.formats import F32, FORMATS, U32, U64, Format
from rrlab.numerics.layouts import Layout, Shape, mma_layout, moved_layout, wgmma_layout, wmma_layout


class Operand(NamedTuple):
    items: tuple[Register | Constant, ...]
    format: Format  # of an element, of which an item may hold several
    is_address: bool = False


def results_of(step: Step) -> dict[str, Operand]:
    if step.form is None:
        return {}
    items = iter(step.results)
    return {
        each.parameter.name: Operand(
            tuple(next(items) for _ in each.widths), _format(step.form.op, each.parameter.name, each.type.element)
        )
        for each in step.form.bindings
        if each.parameter.is_written and each.widths
    }


def sources_of(step: Step) -> dict[str, Operand]:
    items = (item for item in step.sources if isinstance(item, Register | Constant))
    if step.form is None:
        return {str(number): Operand((item,), U32) for number, item in enumerate(items)}
    sources = {}
    for parameter, kind, widths, *_ in step.form.bindings:
        if parameter.is_read and widths:
            is_address = parameter.shape == "["
            element = U64 if is_address else _format(step.form.op, parameter.name, kind.element)
            sources[parameter.name] = Operand(tuple(next(items) for _ in widths), element, is_address)
    return sources


def is_product(step: Step) -> bool:
    """mma, wmma.mma or wgmma.mma_async."""
    return step.form is not None and "dtype" in step.form.op.named and "shape" in step.form.op.named


def matrix_type(op: Modifiers, role: str) -> str:
    """A wmma on f16 does not name its factors' type, and a wgmma has one type for C and D."""
    return op.named.get(f"{role}type") or (op.named["dtype"] if role == "c" else "f16")


def matrix_layout(op: Modifiers, role: str) -> Layout:
    """In one warp's registers. Of a wgmma, that is 16 of its 64 rows."""
    shape, type_name = Shape.named(op.named["shape"]), matrix_type(op, role)
    if op.mnemonic == "wgmma":
        layout = wgmma_layout(shape, role, type_name)
        return replace(layout, lane_steps=layout.lane_steps[:5])
    if op.mnemonic == "wmma":
        return wmma_layout(shape, role, type_name)
    return mma_layout(shape, role, type_name, op.named.get(f"{role}order"))


@functools.lru_cache(maxsize=256)
def layout_in_memory(op: Modifiers) -> Layout | None:
    """Of a statement that loads or stores a fragment, with the rows that lie along memory."""
    if op.mnemonic in ("ldmatrix", "stmatrix"):
        return moved_layout(int(op.named["number"][1:]), transposed="trans" in op.words)
    if op.mnemonic != "wmma":
        return None
    layout = wmma_layout(Shape.named(op.named["shape"]), op.named["matrix"], op.named["type"])
    return layout if op.named["order"] == "row" else layout.transposed


def shuffle_sources(op: Modifiers, b: Any, c: Any) -> NDArray[np.int64]:
    """The lane from which each lane of a shfl takes its value. `b` and `c` are the operands, for one lane or all."""
    lane, b, segment = np.arange(LANES), b & 31, c >> 8 & 31
    limit = lane & segment | c & 31 & ~segment
    source = {"up": lane - b, "down": lane + b, "bfly": lane ^ b, "idx": lane & segment | b & ~segment}[op.mode]
    return np.where(source >= limit if op.mode == "up" else source <= limit, source, lane)


def format_named(type_name: str) -> Format:
    """Also tf32, and the integers of fewer than 8 bits."""
    if type_name in FORMATS or type_name == "tf32":
        return FORMATS.get(type_name, F32)
    return Format(type_name, "signed" if type_name[0] == "s" else "unsigned", int(type_name[1:]))


def _format(op: Modifiers, name: str, declared: Format) -> Format:
    """Fragments are declared as bits."""
    if "shape" not in op.named or name not in ("a", "b", "c", "d"):
        return declared
    element = format_named(op.named["type"] if "type" in op.named else matrix_type(op, name))
    return element if element.bits >= 8 else declared
