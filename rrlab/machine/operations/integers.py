"""Integer sums and products, which wrap."""

from rrlab.machine.building import meaning
from rrlab.machine.effects import Effects
from rrlab.numerics.lanes import Value


@meaning(Effects(terms=(("a",), ("b",))))
def add(a: Value, b: Value) -> Value:
    return a + b


def subtract(a: Value, b: Value) -> Value:
    return a - b


@meaning(Effects(terms=(("a", "b"),)))
def multiply(a: Value, b: Value) -> Value:
    return a * b


@meaning(Effects(terms=(("a", "b"), ("c",))))
def multiply_add(a: Value, b: Value, c: Value) -> Value:
    return a * b + c
