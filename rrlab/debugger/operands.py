"""The registers and constants of a step, by the names that its operation gives them and with what they hold."""

from typing import NamedTuple

from rrlab.machine.effects import Shape
from rrlab.machine.program import Step
from rrlab.machine.registers import Constant, Register
from rrlab.numerics.formats import U32, U64, Format


class Items(NamedTuple):
    items: tuple[Register | Constant, ...]
    format: Format  # of an element, of which an item may hold several


def results_of(step: Step) -> dict[str, Items]:
    if step.form is None:
        return {}
    items, formats = iter(step.results), step.effects.formats
    return {
        each.name: Items(tuple(next(items) for _ in each.widths), formats.get(each.name, each.type.element))
        for each in step.form.operands
        if each.is_written and each.widths
    }


def sources_of(step: Step) -> dict[str, Items]:
    items = (item for item in step.sources if isinstance(item, Register | Constant))
    if step.form is None:
        return {str(number): Items((item,), U32) for number, item in enumerate(items)}
    sources = {}
    for each in step.form.operands:
        if each.is_read and each.widths:
            element = U64 if each.shape is Shape.ADDRESS else step.effects.formats.get(each.name, each.type.element)
            sources[each.name] = Items(tuple(next(items) for _ in each.widths), element)
    return sources
