"""Cooperative matrices."""

from rrlab.languages.spirv.pipeline import Pipeline
from rrlab.machine.program import Refusal
from rrlab.numerics.formats import Format


def fragment_length(pipeline: Pipeline, element: Format, rows: int, columns: int, use: int) -> int:
    raise Refusal("rrlab does not implement cooperative matrices")
