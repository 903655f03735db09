"""The names and operands of instructions and enumerants, read from Khronos's grammar files in `grammars/`."""

import functools
import gzip
import json
from importlib.resources import files
from typing import Any, NamedTuple

CORE, GLSL, DEBUG_INFO = "core", "GLSL.std.450", "NonSemantic.Shader.DebugInfo.100"


class Signature(NamedTuple):
    name: str
    has_type: bool
    has_result: bool
    operands: tuple[tuple[str, str], ...]  # after those two: the kind of each, and "", "?" or "*"


class Enumerant(NamedTuple):
    name: str
    parameters: tuple[str, ...]  # the kinds of the operands that follow it


@functools.cache
def signatures(grammar: str) -> dict[int, Signature]:
    """By opcode."""
    found = {}
    for each in _document(grammar)["instructions"]:
        operands = [(operand["kind"], operand.get("quantifier", "")) for operand in each.get("operands", ())]
        kinds = [kind for kind, _ in operands]
        rest = tuple(operand for operand in operands if operand[0] not in ("IdResultType", "IdResult"))
        found[each["opcode"]] = Signature(each["opname"], "IdResultType" in kinds, "IdResult" in kinds, rest)
    return found


@functools.cache
def enumerants(kind: str) -> dict[int, Enumerant]:
    """By value. Of a mask, by the value of each bit."""
    return {
        int(str(each["value"]), 0): Enumerant(each["enumerant"], tuple(p["kind"] for p in each.get("parameters", ())))
        for each in operand_kinds()[kind].get("enumerants", ())
    }


def name_of(kind: str, value: int) -> str:
    found = enumerants(kind).get(value)
    return found.name if found else f"{kind} {value}"


def flags_of(kind: str, mask: int) -> list[str]:
    return [name_of(kind, 1 << bit) for bit in range(32) if mask >> bit & 1]


@functools.cache
def operand_kinds() -> dict[str, Any]:
    return {each["kind"]: each for each in _document(CORE)["operand_kinds"]}


@functools.cache
def _document(grammar: str) -> Any:
    return json.loads(gzip.decompress((files(__package__) / "grammars" / f"{grammar}.json.gz").read_bytes()))
