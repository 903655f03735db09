"""Declaring instructions in the manual's own syntax. One declaration drives decoding, refusal and help.

    @instruction("mad.{hi,lo}{.sat}.type d, a, b, c", type="s32 u32")

In the opcode, `.{x,y}` is a choice and `{.x}` is optional. A word that names a keyword argument, or one of COMMON,
stands for one of its words. As for ptxas, order matters only among types, and among words that fit the same place.

The operands `d`, `p` and `q` are results, which the function returns; it receives the others by name.

    a        of the instruction's type      a:u32    of that type, or of the one that a named word chose
    {a}      a list of registers            a:wide   twice as wide as the instruction's type
    [a]      an address                     {a}:part each an equal part of the instruction's type
    #a       a Python int                   a?       may be left out, and is then None
    d|p      a result and an optional one   +d       both read and written
    [a]:generic  a generic address, whichever state spaces the opcode names
    ; carry  after a semicolon, registers of the machine that the statement does not name; `=carry` is only written

The function may also take `op` (the Modifiers), `form` (the Form), `profile` (the numerics) and `warp` (the machine).
Its results depend on its own lane's operands, unless `@having` declares other Effects. With `@reuse`, the function
takes only `op`, and returns one of the machine's operations.
"""

import functools
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol, TypeVar

from rrlab.languages.ptx.syntax import Arguments, Function, Operand
from rrlab.machine.effects import Effects, Passing
from rrlab.machine.program import Failure, Item, Operation, Role, Step
from rrlab.machine.registers import TYPES, Label, Register
from rrlab.machine.state import Kind
from rrlab.numerics.formats import Format
from rrlab.numerics.profiles import Aspect

COMMON = {
    "rnd": "rn rz rm rp",
    "irnd": "rni rzi rmi rpi",
    "scope": "cta cluster gpu sys",
    "smem": "shared shared::cta",
}

_PASSINGS = {"": Passing.VALUE, "{": Passing.LIST, "[": Passing.ADDRESS, "#": Passing.IMMEDIATE}
_SPACE_PLACES = ("space", "smem", "origin")

_Function = TypeVar("_Function", bound=Callable[..., Any])
_PLACE = re.compile(r"\{\.(?P<optional>[^}]+)\}|\.\{(?P<choice>[^}]+)\}|\.(?P<word>[\w:]+)")
_OPERAND = re.compile(r"(?P<role>[+=]?)(?P<shape>[{\[#]?)(?P<name>\w+)[}\]]?(?::(?P<type>\w+))?(?P<optional>\??)")


class Trait(Enum):
    LOOSE = "its registers may be wider than its type"
    SELECTS = "its operands may be negated, or name a part of a register"
    IN_PLACE = "its list +{d} is a RegisterList, which it reads and writes itself"
    REUSES = "its function returns an Operation"
    EXPANDS = "it is rewritten into other steps"


class Emitter(Protocol):
    """What an expansion writes to. Its steps belong to the statement being expanded, and have that one's guard."""

    heap: int  # its address
    ranks: int  # blocks in a cluster
    items: list[Step | Label]  # so far
    machine: dict[str, Register]  # special and hidden registers
    role: Role  # of the steps that are added

    def emit(self, opcode: str, *operands: Operand) -> None:
        """Add an ordinary instruction."""

    def control(self, kind: Kind, *sources: Item, target: Item = 0) -> None:
        """Add a step for the scheduler."""

    def guarded(self, guard: Register | None) -> AbstractContextManager[None]:
        """Within it, steps have another guard than the statement's."""

    def repeat_until(self, opcode: str) -> None:
        """Repeat an instruction whose only operand is the result of `warp.wait_unless`."""

    def source(self, operand: Operand, type_name: str) -> Item: ...

    def hidden(self, name: str, type_name: str) -> Register:
        """A register of the machine, which PTX cannot name."""

    def call(self, callee: Operand, arguments: Arguments, results: Arguments, signature: Function) -> None: ...

    def leave(self) -> None:
        """Return from the function."""


class Declarer(Protocol):
    def __call__(self, function: _Function, /) -> _Function: ...


@dataclass(frozen=True)
class WordPlace:
    """A position in the opcode."""

    words: frozenset[str]
    name: str | None
    optional: bool


@dataclass(frozen=True)
class Parameter:
    """An operand, as declared."""

    name: str
    passing: Passing
    type: str | None
    optional: bool
    is_read: bool
    is_written: bool
    paired: bool = False  # the second of d|p
    hidden: bool = False


@dataclass(frozen=True, eq=False)
class Definition:
    syntax: str
    function: Callable[..., Any]
    places: tuple[WordPlace, ...]
    parameters: tuple[Parameter, ...]
    kind: Kind
    traits: frozenset[Trait | Aspect]

    def match(self, words: Sequence[str]) -> "Modifiers | None":
        chosen: dict[int, str] = {}
        for word in words:
            free = (number for number, place in enumerate(self.places) if word in place.words and number not in chosen)
            if (number := next(free, None)) is None:
                return None
            chosen[number] = word
        if any(not place.optional and number not in chosen for number, place in enumerate(self.places)):
            return None
        type_places = [number for number, word in chosen.items() if word in TYPES]
        if type_places != sorted(type_places):
            return None
        named = {name: word for number, word in chosen.items() if (name := self.places[number].name)}
        named |= {name: state_space(word) for name, word in named.items() if name in _SPACE_PLACES}
        return Modifiers(self, tuple(words), named)


class Modifiers:
    """`op.ftz` tells whether a word is present; `op.rnd` is the word in a named place, or None."""

    def __init__(self, definition: Definition, words: tuple[str, ...], named: Mapping[str, str]) -> None:
        self.definition, self.words, self.named = definition, words, named

    def __getattr__(self, name: str) -> Any:
        places = [place for each in _BY_FUNCTION[self.definition.function] for place in each.places]
        if any(place.name == name for place in places):
            return self.named.get(name)
        if any(name in place.words for place in places):
            return name in self.words
        raise AttributeError(f"{self.definition.function.__name__} declares no modifier {name}")

    @functools.cached_property
    def lowered(self) -> Operation:
        """What the machine runs for it."""
        function, traits = self.definition.function, self.definition.traits
        if "op" in inspect.signature(function).parameters:
            function = functools.partial(function, op=self)
        if Trait.REUSES in traits:
            reused: Operation = function()
            return reused
        effects, failure = _DECLARED.get(self.definition.function, (Effects(), None))
        aspect = next((trait for trait in traits if isinstance(trait, Aspect)), None)
        own = effects if isinstance(effects, Effects) else effects(self)
        return Operation(function, own, self.definition.kind, aspect, failure, in_place=Trait.IN_PLACE in traits)

    @property
    def mnemonic(self) -> str:
        return mnemonic_of(self.definition.syntax)

    @property
    def type_name(self) -> str:
        """The instruction's type: the word in the place named `type`, or else the last type in the opcode."""
        return self.named.get("type") or next((word for word in reversed(self.words) if word in TYPES), "b32")

    @property
    def length(self) -> int:
        """Of the vector in the place named `vector`, or 1."""
        return int(self.named.get("vector", "v1")[1:])

    def element(self, place: str = "") -> Format:
        """The element format of the instruction's type, or of the type in a named place."""
        return TYPES[self.named[place] if place else self.type_name].element


DEFINITIONS: dict[str, list[Definition]] = defaultdict(list)  # by mnemonic
_BY_FUNCTION: dict[Callable[..., Any], list[Definition]] = defaultdict(list)
_DECLARED: dict[
    Callable[..., Any], tuple[Effects | Callable[[Modifiers], Effects], Failure | list[Failure] | None]
] = {}


def instruction(syntax: str, /, *traits: Kind | Trait | Aspect, **choices: str) -> Declarer:
    """Declare a function over lanes as the meaning of a form. Declarations can be stacked.

    `{add,sub}.s32` declares two mnemonics at once. An Aspect says that the profile decides the form's bits.
    """
    opcode, _, operands = syntax.partition(" ")
    several = re.match(r"\{([\w,]+)\}", opcode)
    syntaxes = [name + syntax[several.end() :] for name in several[1].split(",")] if several else [syntax]
    places = tuple(_place(found, COMMON | choices) for found in _PLACE.finditer(opcode))

    kind = next((trait for trait in traits if isinstance(trait, Kind)), Kind.COMPUTE)
    flags = frozenset(trait for trait in traits if not isinstance(trait, Kind))

    def declare(function: _Function) -> _Function:
        for each in syntaxes:
            definition = Definition(each, function, places, _parameters(operands), kind, flags)
            # Stacked declarations arrive from the bottom up, and are to be tried from the top down.
            known = DEFINITIONS[mnemonic_of(each)]
            known.insert(sum(other.function is not function for other in known), definition)
            _BY_FUNCTION[function].append(definition)
        return function

    return declare


def having(
    effects: Effects | Callable[[Modifiers], Effects], failure: Failure | list[Failure] | None = None
) -> Declarer:
    """Declare the effects of an instruction's function, and the words for its Fault.OWN."""

    def declare(function: _Function) -> _Function:
        _DECLARED[function] = effects, failure
        return function

    return declare


def reuse(syntax: str, /, *traits: Trait, **choices: str) -> Declarer:
    return instruction(syntax, Trait.REUSES, *traits, **choices)


def expansion(syntax: str, **choices: str) -> Declarer:
    """Declare a form that is rewritten into other steps. The function gets an Emitter, `op`, and the operands."""
    return instruction(syntax, Trait.EXPANDS, **choices)


def state_space(word: str) -> str:
    """As the machine calls it."""
    return "cluster" if word == "shared::cluster" else word.partition("::")[0]


def mnemonic_of(text: str) -> str:
    return re.split(r"[.{ ]", text, maxsplit=1)[0]


def _place(found: re.Match[str], choices: Mapping[str, str]) -> WordPlace:
    text = found["optional"] or found["choice"] or found["word"]
    words = choices[text].split() if text in choices else text.replace(".", "").split(",")
    return WordPlace(frozenset(words), text if text in choices else None, bool(found["optional"]))


def _parameters(text: str) -> tuple[Parameter, ...]:
    parameters = []
    for found in _OPERAND.finditer(text):
        paired, hidden = text[: found.start()].endswith("|"), ";" in text[: found.start()]
        is_written = found["name"] in ("d", "p", "q") or bool(found["role"])
        is_read = not is_written or found["role"] == "+"
        optional = paired or bool(found["optional"])
        parameters.append(
            Parameter(
                found["name"], _PASSINGS[found["shape"]], found["type"], optional, is_read, is_written, paired, hidden
            )
        )
    return tuple(parameters)
