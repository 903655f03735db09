"""`FragmentViewer`: a matrix beside the lanes that hold it."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import traitlets

from rrlab.debugger.debugger import Debugger
from rrlab.errors import Error
from rrlab.layouts import live
from rrlab.layouts.fragment import Fragment
from rrlab.layouts.lookup import EXAMPLES, fragments, matrices_of, opcode_of
from rrlab.widgets.base import View, checks, command, script, stylesheet
from rrlab.widgets.stepper_data import group_name

_MOST_ELEMENTS = 1 << 15  # each is a cell on both sides


class FragmentViewer(View):
    """Shows what `rrlab.fragments` does, or follows a Debugger and adds the values of the matrix instruction it is on.

    `element` and `slot` are the selection, and setting one sets the other. `show` is "layout", "values" or "origins".
    """

    _esm = script("fragment_viewer")
    _css = stylesheet("fragment_viewer")

    instruction = traitlets.Unicode().tag(sync=True)
    matrix = traitlets.Unicode().tag(sync=True)
    show = traitlets.Enum(("layout", "values", "origins"), "layout").tag(sync=True)
    element = traitlets.Any(None)
    slot = traitlets.Any(None).tag(sync=True)

    _examples = traitlets.Any().tag(sync=True)
    _sheet = traitlets.Any().tag(sync=True)
    _status = traitlets.Unicode().tag(sync=True)

    def __init__(self, source: str | Debugger = EXAMPLES[0], matrix: str | None = None, **traits: Any) -> None:
        self.debugger = source if isinstance(source, Debugger) else None
        self._is_linking = False
        source = traits.pop("instruction", source)
        self._own = _drawable_opcodes(self.debugger) if self.debugger else []
        name = next(iter(self._own), EXAMPLES[0]) if isinstance(source, Debugger) else opcode_of(source)
        self.fragment = _drawable(name, matrix)
        self._preferred = self.fragment.matrix  # outlasts instructions that have no such matrix
        selection = {key: traits.pop(key) for key in ("element", "slot") if key in traits}
        traits.setdefault("show", "values" if self.debugger else "layout")
        super().__init__(instruction=name, matrix=self.fragment.matrix, _examples=[*self._own, *EXAMPLES], **traits)
        self.observe(self._choose, ["instruction", "matrix"])
        self.observe(lambda _: self._draw(), "show")
        self.observe(self._link, ["element", "slot"])
        self._load()
        for key, value in selection.items():
            setattr(self, key, value)
        if self.debugger:
            self.debugger.cursor.listeners.append(self._follow)

    def turn_to(self, debugger: Debugger) -> None:
        """Follow another debugger."""
        self._stop_following()
        self.debugger, self._own = debugger, _drawable_opcodes(debugger)
        self._examples = [*self._own, *EXAMPLES]
        debugger.cursor.listeners.append(self._follow)
        if self._own and self.instruction not in self._own:
            self.instruction = self._own[0]
        self._follow()

    def close(self) -> None:
        self._stop_following()
        super().close()

    def _stop_following(self) -> None:
        debugger = getattr(self, "debugger", None)
        if debugger and self._follow in debugger.cursor.listeners:
            debugger.cursor.listeners.remove(self._follow)

    @checks("instruction")
    def _check_instruction(self, value: Any) -> str:
        name = opcode_of(value)
        return _drawable(name, self._matrix_for(name)).instruction

    @checks("matrix")
    def _check_matrix(self, value: Any) -> str:
        return _drawable(self.instruction, value).matrix

    @checks("element")
    def _check_element(self, value: Any) -> tuple[int, ...] | None:
        if value is None:
            return None
        return self.fragment.element_in(*self.fragment.slots_of(*np.ravel(value).tolist())[0])

    @checks("slot")
    def _check_slot(self, value: Any) -> tuple[int, ...] | None:
        if value is None:
            return None
        if np.shape(value) != (3,):
            raise Error(f"A slot is (lane, register, low_bit), not {value!r}.")
        self.fragment.element_in(*value)
        lane, register, bit = map(int, value)
        return lane, register, bit - bit % self.fragment.bits

    def _matrix_for(self, name: str) -> str:
        names = matrices_of(name)
        return self._preferred if self._preferred in names else names[0]

    def _link(self, change: Any) -> None:
        if self._is_linking:
            return
        self._is_linking = True
        try:
            if change.name == "slot":
                self.element = change.new and self.fragment.element_in(*change.new)
            else:
                self.slot = change.new and self.fragment.slots_of(*change.new)[0]
        finally:
            self._is_linking = False

    def _choose(self, change: Any) -> None:
        if change.name == "matrix" and self.matrix != self._matrix_for(self.instruction):
            self._preferred = self.matrix
        if self.matrix == (matrix := self._matrix_for(self.instruction)):
            self._load()
        else:
            self.matrix = matrix  # which calls this again

    def _load(self) -> None:
        """The selected element stays selected if the matrix keeps its shape, so that layouts can be compared."""
        before, self.fragment = self.fragment, fragments(self.instruction, self.matrix)
        with self.hold_sync():
            if self.fragment.shape != before.shape or self.element is None:
                self.element = self.slot = None
            elif self.slot not in (slots := self.fragment.slots_of(*self.element)):
                self.slot = slots[0]
            self._draw()

    def _draw(self) -> None:
        fragment, debugger = self.fragment, self.debugger
        sheet: dict[str, Any] = {
            **{name: getattr(fragment, name) for name in ("matrix", "type", "shape", "bits")},
            "matrices": matrices_of(self.instruction),
            "notes": [*fragment.notes, f"Evidence: {fragment.evidence}."],
            "slots": fragment.held.shape,
            "held": fragment.held.astype("<i4").tobytes(),
            "shows": ["layout"],
        }
        if fragment.offsets is not None:
            sheet |= {"shows": ["layout", "origins"], "offsets": _doubles(fragment.offsets)}
        if debugger and live.opcode(debugger) == self.instruction:
            self._status = f"Step {debugger.step:,}, line {debugger.line}, {group_name(debugger)}"
            with self.errors_in_place():
                self._add_live(sheet, debugger)
        elif debugger and not self._own:
            self._status = "This block runs no matrix instruction whose layout is known, so this is only an example."
        elif debugger:
            self._status = f"Step {debugger.step:,} is not on this instruction, so only its layout is shown."
        self._sheet = sheet | {"show": self.show if self.show in sheet["shows"] else "layout"}

    def _add_live(self, sheet: dict[str, Any], debugger: Debugger) -> None:
        held = live.LiveFragment(debugger, self.fragment)
        sheet |= {"names": held.registers, "span": held.span, "values": _doubles(held.values())}
        sheet["shows"] = ["layout", "values", "origins"]
        if self.show == "origins":  # on request, since it follows every element back
            allocations, offsets = held.origins()
            sheet |= {"allocations": _doubles(allocations), "offsets": _doubles(offsets)}

    def _follow(self) -> None:
        assert self.debugger
        self._error = ""
        with self.errors_in_place():
            name = live.opcode(self.debugger) or self.instruction
            if name == self.instruction:
                self._draw()
            else:
                self.instruction = name

    @command
    def _seek(self, backwards: bool) -> None:
        if self.debugger and not live.run_to_matrix(self.debugger, backwards=backwards):
            raise Error(f"No matrix instruction runs {'before' if backwards else 'after'} this step.")

    def _picture(self) -> str:
        """The layout alone: values may be weights."""
        return self.fragment._repr_html_()


def _drawable_opcodes(debugger: Debugger) -> list[str]:
    """The current one comes first."""
    names = []
    for name in dict.fromkeys(filter(None, [live.opcode(debugger), *live.own_opcodes(debugger)])):
        with suppress(Error):
            names.append(_drawable(name, None).instruction)
    return names


def _drawable(name: str, matrix: str | None) -> Fragment:
    fragment = fragments(name, matrix)
    if (size := math.prod(fragment.shape)) > _MOST_ELEMENTS:
        raise Error(
            f"{fragment.matrix} of {name} has {size:,} elements, too many to draw. View k-tile or m-tile, "
            "or look elements up with rrlab.fragments."
        )
    return fragment


def _doubles(array: Any) -> bytes:
    return np.asarray(array, "<f8").tobytes()
