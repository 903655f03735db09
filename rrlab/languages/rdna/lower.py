"""Lower a kernel, and all that it can reach, to a Program."""

import functools
import re

import rrlab.languages.rdna.instructions  # noqa: F401  # which fills RULES
from rrlab.languages.rdna.builder import WaveBuilder
from rrlab.languages.rdna.code_object import CodeObject, KernelDescriptor
from rrlab.languages.rdna.declare import RULES
from rrlab.languages.rdna.dpp import exchange_first_source
from rrlab.languages.rdna.flow import Reach
from rrlab.languages.rdna.listing import RdnaListing
from rrlab.languages.rdna.start import HAS_DYNAMIC_STACK, argument_segment, start_wave
from rrlab.languages.rdna.syntax import Disassembly, RdnaInstruction
from rrlab.machine import limits
from rrlab.machine.program import MemoryLayout, Origin, Program, Refusal, Role, StaticMemory, require
from rrlab.machine.registers import Label, Register
from rrlab.machine.state import LANES, Kind

_ABSENT = {
    r"\.long": "llvm-objdump could not decode it; a newer one may",
    "image_": "image instructions are not implemented",
    "v_swmmac_": "sparse matrix products are not implemented",
    r"t?buffer_\w+_format_": "accesses that convert texels are not implemented",
    r"s_\w+exec_b64": "it is for waves of 64, which are not implemented",
}


def lower(module: CodeObject, disassembly: Disassembly, kernel: KernelDescriptor) -> Program:
    require(not kernel.unimplemented, f"{module.name}: {kernel.name} needs {kernel.unimplemented}, which rrlab lacks.")
    reach = Reach(module, disassembly.instructions, kernel)
    instructions = [disassembly.instructions[address] for address in sorted(reach.modes)]
    targets = {kernel.entry, *reach.indirect_targets, *(each.branch_target for each in instructions)}
    code, start = WaveBuilder(module.generation, reach), Label("start")
    code.origin = heading = Origin(max(disassembly.instructions[kernel.entry].origin.line - 1, 1), "start")
    code.place(start)
    block_indices = start_wave(code, kernel)
    if instructions[0].address != kernel.entry:
        code.control(Kind.BRANCH, target=code.labels[kernel.entry])

    code.role, refused = Role.INSTRUCTION, []
    for instruction in instructions:
        if instruction.address in targets:
            code.place(code.labels[instruction.address])
        try:
            _lower_instruction(code, instruction)
        except Refusal as refusal:
            refused.append((instruction.origin, str(refusal)))
        except (LookupError, ValueError):  # the text of a saved listing, or of a later LLVM, may have any shape
            refused.append((instruction.origin, f"its operands are not understood, in `{instruction.text}`"))
        code.finish()
    assert isinstance(code.exec.item, Register)
    return Program(
        RdnaListing(module, disassembly, kernel, code),
        heading.line,
        [each.origin for each in instructions],
        code.items,
        start,
        _memory(module, kernel),
        code.presets,
        block_indices,
        [*code.zeroed, *code.partly_written()],
        refused,
        list(code.notes),
        unmeasured_chip="Radeon",
        subgroup=LANES,
        lane_mask=code.exec.item,
    )


def _lower_instruction(code: WaveBuilder, instruction: RdnaInstruction) -> None:
    code.instruction, code.origin, code.modes = instruction, instruction.origin, code.reach.modes[instruction.address]
    if instruction.address in code.reach.pc_extensions:
        return  # rrlab's addresses have bit 47 set, and are not extended
    for statement in instruction.statements:
        if statement.mnemonic not in RULES:
            raise Refusal(_why_absent(statement.mnemonic))
        code.begin(statement)
        if statement.has_dpp:
            exchange_first_source(code)
        RULES[statement.mnemonic](code)
        code.end()


def _why_absent(mnemonic: str) -> str:
    return next((why for pattern, why in _ABSENT.items() if re.match(pattern, mnemonic)), "it is not implemented")


def _memory(module: CodeObject, kernel: KernelDescriptor) -> MemoryLayout:
    stack_size = kernel.private_size + (limits.RECURSION_BYTES if kernel.properties & HAS_DYNAMIC_STACK else 0)
    return MemoryLayout(
        shared=range(kernel.shared_size),
        stack_size=stack_size,
        stack_start=stack_size,
        module=StaticMemory(len(module.image), {0: module.image}),
        whole_words=True,
        arguments=functools.partial(argument_segment, kernel),
    )
