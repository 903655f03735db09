"""The table of instructions, and the notation that fills it.

Most instructions compute one result from their operands, and are declared with their syntax and a function over lanes:

    @instruction("v_{which=min,max}_{u32,i32,u16,i16} d, a, b")
    def extreme(which: str, a: Value, b: Value) -> Value: ...

- Braces list alternatives. With a name, the function gets the one that was chosen.
- `d` is the result, and `a`, `b`, `c` and `e` are the sources, in any order. Each has the type that ends the mnemonic,
  packed if that starts with `v_pk_`, unless it has its own, as in `b:u32`, `a:f16x2` or `d:mask`.
- After a semicolon come the operands that are not written: `; c=d` for an accumulator, `; c=scc`, `; e=vcc_lo`.
- `flag=` is a second function, for the operand `flag` or else for SCC. It may take the first one's `result`.
- `clamped=` is a function that takes the place of the first under the modifier `clamp`.
- A function gets, if it takes them: `profile`, `form`, `clamp`, and from the MODE register the whole `mode`, or
  only `ftz`, `source_ftz` or `saturates`. A float result gets its output modifiers in any case.
- `@meaning` declares its effects, if they are not lanewise. A machine's Operation can stand in its place.

Any other instruction has a rule, which is declared with `@lowers` and takes the WaveBuilder.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

from rrlab.languages.rdna.builder import WaveBuilder
from rrlab.machine.building import Scalar, operation_of, parameters_of
from rrlab.machine.program import Operation
from rrlab.machine.registers import TYPES, Type
from rrlab.numerics.formats import PRED

Rule: TypeAlias = Callable[[WaveBuilder], None]
Meaning: TypeAlias = Callable[..., Any] | Operation
RULES: dict[str, Rule] = {}  # by mnemonic

_Declared = TypeVar("_Declared", bound=Meaning)
_Rule = TypeVar("_Rule", bound=Callable[..., None])
_BRACES = re.compile(r"\{(?:(\w+)=)?([\w,]*)\}")
_TYPE = re.compile(r"(?<![a-z])(?:[biuf]\d+|bf16)(?:x\d)?(?![a-z\d])|mask")


class _OperandSlot(NamedTuple):
    """An operand of the syntax: at a position, or in a register that the instruction does not name."""

    type: Type
    place: int | str


def lowers(*patterns: str) -> Callable[[_Rule], _Rule]:
    """Declare the rule of some mnemonics. It gets the named alternatives as keywords."""

    def declare(rule: _Rule) -> _Rule:
        for pattern in patterns:
            for mnemonic, chosen in _expanded(pattern):
                _add(mnemonic, functools.partial(rule, **chosen))
        return rule

    return declare


def instruction(
    *syntaxes: str, flag: Meaning | None = None, clamped: Meaning | None = None
) -> Callable[[_Declared], _Declared]:
    def declare(meaning: _Declared) -> _Declared:
        for syntax in syntaxes:
            for text, chosen in _expanded(syntax):
                _add(text.partition(" ")[0], functools.partial(_lower, text, chosen, meaning, flag, clamped))
        return meaning

    return declare


def chain(pattern: str, first: Meaning, second: Meaning) -> None:
    """Declare `d, a, b, c` as the two steps of second(first(a, b), c), which a compiler has joined."""

    @lowers(pattern)
    def rule(code: WaveBuilder) -> None:
        slots, count = _slots(f"{code.statement.mnemonic} d, a, b, c")
        code.require_operands(count)
        a, b, c = (_read(code, slots[name]) for name in "abc")
        result = computed(code, second, a.type, {"a": computed(code, first, a.type, {"a": a, "b": b}), "b": c})
        code.write(0, code.modified(result) if result.format.is_float else result)


def type_named(name: str) -> Type:
    """From a suffix of AMD's. Its 24-bit integers lie in 32 bits."""
    if name == "mask":
        return Type(PRED)
    element, _, packed = name.partition("x")
    element = re.sub("^i", "s", element).replace("24", "32")
    return Type(TYPES[element].element, int(packed or 1))


def computed(code: WaveBuilder, meaning: Meaning, result: Type, sources: Mapping[str, Scalar], **chosen: Any) -> Scalar:
    """Add the step of a meaning, with those of the sources and the options that it takes."""
    if isinstance(meaning, Operation):
        wanted, operation = parameters_of(meaning.meaning), meaning
    else:
        wanted = parameters_of(meaning)
        operation = operation_of(meaning, **chosen, **_options(code, wanted, result, sources))
    return code.apply(operation, result, **{name: each for name, each in sources.items() if name in wanted})


def _options(code: WaveBuilder, wanted: frozenset[str], result: Type, sources: Mapping[str, Scalar]) -> dict[str, Any]:
    """Only those that are wanted, since a mode may be unknown, and asking for a modifier accepts it."""
    floats = [each for each in (result.element, *(source.format for source in sources.values())) if each.is_float]
    options: dict[str, Callable[[], object]] = {
        "clamp": lambda: code.flag("clamp"),
        "mode": lambda: code.modes.of(floats[0]),
        "ftz": lambda: code.modes.flushes(floats[0]),
        "source_ftz": lambda: code.modes.flushes(sources["a"].format),
        "saturates": lambda: code.modes.saturates_f16,
    }
    return {name: option() for name, option in options.items() if name in wanted}


def _lower(
    syntax: str,
    chosen: Mapping[str, str],
    meaning: Meaning,
    flag: Meaning | None,
    clamped: Meaning | None,
    code: WaveBuilder,
) -> None:
    if clamped and code.flag("clamp"):
        meaning = clamped
    slots, count = _slots(syntax)
    code.require_operands(count)
    sources = {name: _read(code, slot) for name, slot in slots.items() if name not in ("d", "flag")}
    result = computed(code, meaning, slots["d"].type, sources, **chosen)
    if flag:
        raised = computed(code, flag, Type(PRED), {**sources, "result": result}, **chosen)
        _write(code, slots.get("flag", _OperandSlot(Type(PRED), "scc")), raised)
    _write(code, slots["d"], code.modified(result) if result.format.is_float else result)


def _read(code: WaveBuilder, slot: _OperandSlot) -> Scalar:
    if isinstance(slot.place, int):
        return code.read(slot.place, slot.type)
    return code.scc if slot.place == "scc" else code.flags_of(slot.place)


def _write(code: WaveBuilder, slot: _OperandSlot, value: Scalar) -> None:
    if isinstance(slot.place, int):
        code.write(slot.place, value)
    else:
        code.assign(slot.place, value)


@functools.cache
def _slots(syntax: str) -> tuple[dict[str, _OperandSlot], int]:
    """By name, and how many of them are written in the instruction."""
    mnemonic, _, rest = syntax.partition(" ")
    written, _, implied = (re.findall(r"[\w:=]+", part) for part in rest.partition(";"))

    def usual() -> Type:
        kind = type_named(_TYPE.findall(mnemonic)[-1])
        return Type(kind.element, 2) if mnemonic.startswith("v_pk_") else kind

    slots = {}
    for position, text in enumerate(written):
        name, _, kind = text.partition(":")
        slots[name] = _OperandSlot(type_named(kind) if kind else usual(), position)
    for text in implied:
        name, _, place = text.partition("=")
        slots[name] = slots[place] if place in slots else _OperandSlot(Type(PRED), place)
    return slots, len(written)


def _expanded(pattern: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each way to choose among the alternatives, with the choices that have names."""
    braces, template = _BRACES.findall(pattern), _BRACES.sub("{}", pattern)
    for words in itertools.product(*(listed.split(",") for _, listed in braces)):
        yield template.format(*words), {name: word for (name, _), word in zip(braces, words, strict=True) if name}


def _add(mnemonic: str, rule: Rule) -> None:
    assert mnemonic not in RULES, f"{mnemonic} is declared twice"
    RULES[mnemonic] = rule
