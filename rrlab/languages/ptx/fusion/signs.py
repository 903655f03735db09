"""A selection of f32 changes the sign of an operand itself, and so keeps the payload that neg or abs takes from a NaN.

Each statement on the way to one gets a twin that changes only the sign bit, and the selection reads the twin's result.
"""

import re

from rrlab.languages.ptx.fusion.flow import Flow, Instruction
from rrlab.languages.ptx.syntax import Operand
from rrlab.machine.registers import Register

_SELECTION = re.compile(r"selp\.f32|slct(\.ftz)?\.f32\.[sf]32")
_TWINS = {"neg.f32": "rrlab.neg.f32", "abs.f32": "rrlab.abs.f32"}
_COPIES = ("mov.f32", "mov.b32")


def may_select_signs(opcodes: set[str]) -> bool:
    return not opcodes.isdisjoint(_TWINS) and any(map(_SELECTION.fullmatch, opcodes))


def select_signs(flow: Flow) -> dict[int, list[Instruction]]:
    """By position, the instructions that run in a statement's place."""
    sources: dict[int, int | None] = {}  # of each statement that could have a twin: the one before it in its chain
    results: dict[int, Register] = {}  # of the twins that are needed
    instructions: dict[int, list[Instruction]] = {}

    def writer(operand: Operand, position: int) -> int | None:
        found = flow.version(operand, position)[0] if type(operand) is Register else None
        return found if found in sources else None

    def twin(last: int) -> Register:
        chain: list[int] = []
        position: int | None = last
        while position is not None and position not in results:
            chain.append(position)
            position = sources[position]
        for position in reversed(chain):
            opcode, (result, source), *_ = statement = flow.statements[position]
            assert type(result) is Register
            results[position], before = Register(result.name, "f32"), sources[position]
            operands = results[position], source if before is None else results[before]
            instructions[position] = [(_TWINS.get(opcode, opcode), operands), statement[:2]]
        return results[last]

    for position, (opcode, operands, _, guard, _) in enumerate(flow.statements):
        if guard is None and len(operands) == 2 and type(operands[0]) is Register:
            if opcode in _TWINS or (opcode in _COPIES and writer(operands[1], position) is not None):
                sources[position] = writer(operands[1], position)
        elif len(operands) == 4 and _SELECTION.fullmatch(opcode):
            writers = [writer(each, position) for each in operands[1:3]]
            if writers != [None, None]:
                chosen = (own if at is None else twin(at) for own, at in zip(operands[1:3], writers, strict=True))
                instructions[position] = [(opcode, (operands[0], *chosen, operands[3]))]
    return instructions
