"""Which instructions a kernel can reach, and under which float modes."""

import contextlib
from collections.abc import Iterator, Mapping

from rrlab.languages.rdna.code_object import CodeObject, CodeObjectError, KernelDescriptor
from rrlab.languages.rdna.mode import FloatModes
from rrlab.languages.rdna.syntax import RdnaInstruction
from rrlab.machine.program import Refusal

_CALLS = ("s_swappc_b64", "s_call_b64")
_ENDS = ("s_endpgm", "s_branch", "s_setpc_b64", "s_trap", "s_sethalt", "s_code_end", ".long")
_SETS_MODES = ("s_round_mode", "s_denorm_mode", "s_setreg_b32", "s_setreg_imm32_b32")
_IDIOM_LENGTH = 6  # instructions after s_getpc_b64, waits included


class Reach:
    """All addresses are the object's own.

    - `modes`: for each instruction that can run.
    - `indirect_targets`: where a jump through registers may lead: after a call, or to an address that the code holds.
    - `references`: each instruction that calls or takes the address of code, with that address.
    - `pc_extensions`: the instructions that extend the sign of an address from s_getpc_b64.
    - `vector_registers`: how many the kernel is given, which bounds an index into them.
    """

    def __init__(self, code: CodeObject, instructions: Mapping[int, RdnaInstruction], kernel: KernelDescriptor) -> None:
        self._code, self._instructions = code, instructions
        self.modes: dict[int, FloatModes] = {}
        self.indirect_targets: set[int] = set()
        self.references: set[tuple[int, int]] = set()
        self.pc_extensions: set[int] = set()
        self.vector_registers = min(8 * ((kernel.resources_1 & 0x3F) + 1), 256)
        pending = [(kernel.entry, FloatModes.at_start(kernel, code.generation))]
        while pending:
            address, modes = pending.pop()
            if address not in instructions:
                raise CodeObjectError(
                    f"{code.name}: {kernel.name} runs into {address:#x}, where no instruction starts."
                )
            known = self.modes.get(address)
            if (modes := known.joined(modes) if known else modes) == known:
                continue
            self.modes[address], instruction = modes, instructions[address]
            if instruction.origin.opcode in _SETS_MODES:
                with contextlib.suppress(Refusal):  # lowering reports it
                    modes = modes.after(instruction.statements[0])
            pending += ((each, modes) for each in self._successors(instruction))

    def following(self, instruction: RdnaInstruction) -> Iterator[RdnaInstruction]:
        """What runs after it if no branch is taken."""
        while instruction.origin.opcode not in _ENDS and instruction.end in self._instructions:
            instruction = self._instructions[instruction.end]
            yield instruction

    def _successors(self, instruction: RdnaInstruction) -> Iterator[int]:
        """A callee gives the modes back as it got them, as the calling convention demands."""
        opcode = instruction.origin.opcode
        if opcode not in _ENDS:
            yield instruction.end
        if (target := instruction.branch_target) is not None:
            if opcode in _CALLS:
                self.references.add((instruction.address, target))
            yield target
        if opcode in _CALLS:
            self.indirect_targets.add(instruction.end)
        held = self._code.pointers if opcode == "s_swappc_b64" else []
        for address in self._computed_from(instruction) if opcode == "s_getpc_b64" else held:
            if address in self._instructions:
                self.indirect_targets.add(address)
                self.references.add((instruction.address, address))
                yield address

    def _computed_from(self, start: RdnaInstruction) -> Iterator[int]:
        """Compilers add a literal to the result of s_getpc_b64 at once."""
        pair, instruction = [name for each in start.statements[0].operands for name in each.registers], start
        for _ in range(_IDIOM_LENGTH if len(pair) == 2 else 0):
            if instruction.end not in self._instructions:
                return
            instruction = self._instructions[instruction.end]
            mnemonic, operands, *_ = instruction.statements[0]
            if mnemonic == "s_sext_i32_i16" and [each.text for each in operands] == [pair[1]] * 2:
                self.pc_extensions.add(instruction.address)
            elif mnemonic in ("s_add_u32", "s_add_co_u32") and len(operands) == 3 and operands[1].text == pair[0]:
                if isinstance(distance := operands[2].number, int):
                    yield (start.end + distance) % (1 << 32)
                return
