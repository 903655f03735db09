"""Work out a pure step whose sources are constants, by running its handler: there is no second meaning to drift."""

import ctypes
from collections.abc import Callable, Sequence

from rrlab.machine.emit import HANDLER
from rrlab.machine.program import Form
from rrlab.machine.registers import Constant
from rrlab.machine.state import ALL_LANES, LANES
from rrlab.numerics.lanes import Routine

_SLOT = 16 * LANES  # bytes of the widest register


class ConstantFolder:
    def __init__(self, handler_of: Callable[[Form], Routine]) -> None:
        self._handler_of = handler_of
        self._known: dict[object, Constant | None] = {}

    def result(self, form: Form, sources: Sequence[Constant], width: int) -> Constant | None:
        """Of a form with one result, if that is the same in all lanes."""
        key = id(form), *sources  # a program keeps its forms, and hashing one is slow
        if key not in self._known:
            self._known[key] = self._run(form, sources, width)
        return self._known[key]

    def _run(self, form: Form, sources: Sequence[Constant], width: int) -> Constant | None:
        slots = [b"", *(each.bits.to_bytes(4 if each.width == 1 else each.size, "little") * LANES for each in sources)]
        registers = ctypes.create_string_buffer(b"".join(each.ljust(_SLOT, b"\0") for each in slots))
        row = (ctypes.c_int32 * len(slots))(*range(0, _SLOT * len(slots), _SLOT))
        HANDLER(self._handler_of(form).address)(None, registers, row, ALL_LANES, ALL_LANES)
        lanes = registers.raw[: LANES * width // 8]
        first = lanes if width == 1 else lanes[: width // 8]
        bits = int.from_bytes(first, "little")
        is_uniform = bits in (0, ALL_LANES) if width == 1 else lanes == first * LANES
        return Constant(bits, width) if is_uniform else None
