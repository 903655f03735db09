"""Every opcode that LLVM decodes is lowered, or is one that the manual lists as refused. No modifier breaks a rule."""

import random
import re

import pytest

from rrlab.languages.rdna.code_object import CodeObject
from rrlab.languages.rdna.declare import RULES
from rrlab.languages.rdna.disassembler import read_code_object
from rrlab.languages.rdna.lower import lower
from rrlab.languages.rdna.syntax import Disassembly
from tests.support.rdna import assembled, needs_clang, on_both_targets

NOP, NULL, DPP16, DPP8, LITERAL = 0xBF800000, 124, 0xFA, 0xE9, 0xFF
SOURCE = (0, 0, 4, 130, 242, 260, 260, 260)  # s0, s4, 2, 1.0, v4
SCALAR, VECTOR, FLAG = (0, 4, 130), (0, 8), (0, 0, 0, 1)
SHORT_SOURCE = (*SOURCE, 388, DPP16, DPP8, LITERAL)  # 388 is v4.h
SOURCES = {32: (*SOURCE, DPP16, DPP8), 41: SOURCE, 50: (0, 0, *SOURCE)}
LANES = (0xFF010104, 0xFF091104)  # DPP's word


def flags(*positions):
    return dict.fromkeys(positions, FLAG)


# The first word, where the opcode starts and how many there are, and values to try for each field, by its lowest bit.
ENCODINGS = [
    (0xBE800000, 8, 256, {0: (*SCALAR, 131), 16: (0, 8)}),
    (0x80000000, 23, 96, {0: SCALAR, 8: SCALAR, 16: (8,)}),
    (0xB0000000, 23, 29, {0: (0x3801,), 16: (0, 8)}),
    (0xBF000000, 16, 128, {0: SCALAR, 8: SCALAR}),
    (0xBF800000, 16, 128, {}),
    (0x7E000000, 9, 128, {0: SHORT_SOURCE, 17: VECTOR, 32: LANES}),
    (0x00000000, 25, 62, {0: SHORT_SOURCE, 9: VECTOR, 17: VECTOR, 32: LANES}),
    (0x7C000000, 17, 256, {0: SHORT_SOURCE, 9: VECTOR, 32: LANES}),
    (0xD4000000, 16, 1024, {0: (0, 8, 126), **flags(8, 11, 12, 14, 15, 59, 61), **SOURCES, 64: LANES}),
    (0xCC000000, 16, 128, {0: (16,), **flags(8, 11, 15, 61), 14: (0, 1, 1), 59: (0, 3, 3), **SOURCES, 64: LANES}),
    (0xC8000000, 17, 512, {0: (260,), 9: (5,), 32: (262,), 41: (7,), 49: (8,), 56: (20,)}),
    (0xD8000000, 18, 256, {0: (0, 4), 32: VECTOR, 40: VECTOR, 48: VECTOR, 56: VECTOR}),
]
MEMORY = {
    "gfx1100": [
        (0xF4000000, 18, 64, {0: (0, 2), 6: (0, 16), 32: (0, 16), 57: (0, 4, NULL), **flags(13, 14)}),
        (0xDC000000, 18, 128, {**flags(13, 15, 55), 14: (0, 1), 16: (0, 1, 2), 40: VECTOR, 48: (4, NULL, NULL)}),
        (0xE0000000, 18, 256, {0: (0, 4), **flags(12, 13, 14, 54, 55), 40: VECTOR, 56: (0, 128)}),
    ],
    "gfx1201": [
        (0xF4000000, 13, 64, {0: (0, 2), 6: (0, 16), 32: (0, 16), 57: (0, 4, NULL), **flags(21, 23)}),
        (0xEC000000, 14, 128, {0: (4, NULL, NULL), 24: (0, 1, 2), **flags(49, 51), 52: (0, 1), 55: VECTOR}),
        (0xC4000000, 14, 128, {0: (0, NULL), 32: VECTOR, 55: (0, 1), **flags(51, 52, 62, 63), 72: (0, 4)}),
    ],
}
TRIES = 40
REFUSED = re.compile(
    r"""s_\w+exec_b64 | v_swmmac_\w+ | v_illegal | buffer_\w+_format_\w+ | \w+_(load|store)_block
    | ds_(gws|bvh)_\w+ | ds_ordered_count | ds_\w+_gs_reg_rtn | global_atomic_ordered_add_b64 | \w+_load_lds_\w+
    | s_barrier_(signal_isfirst|init|join|leave) | s_get_barrier_state | s_wakeup_barrier | s_alloc_vgpr
    | s_(rfe_b64|setkill|sendmsghalt|cbranch_cdbg\w+|endpgm_\w+|subvector_loop_\w+)""",
    re.VERBOSE,
)
LEFT_OUT = re.compile(
    r"""\.long | .*(/\*|sext\() | \w+_addtid_b32\ \w+,\ off\b  # what is not valid
    | s_(setreg|\w+_mode|sendmsg(?!halt)|barrier_(signal|wait)\b|setpc|swappc|call)  # what needs real operands""",
    re.VERBOSE,
)


def read(lines, target):
    data, text = read_code_object(assembled("\n".join([*lines, "s_endpgm"]), target))
    return CodeObject("port.hsaco", data), Disassembly(text)


def as_data(encoding):
    return f".byte {', '.join(map(str, encoding))}"


def decodable(target):
    """One instruction for each mnemonic with each set of modifiers."""
    rng, lines = random.Random(0), []
    for first, shift, count, fields in ENCODINGS + MEMORY[target]:
        for opcode in range(count):
            choices = (sum(rng.choice(values) << low for low, values in fields.items()) for _ in range(TRIES))
            for bits in sorted(set(choices)):
                lines.append(f".octa {first | opcode << shift | bits | NOP << 96:#x}")
    module, disassembly = read(lines, target)
    found = {}
    for address, each in disassembly.instructions.items():
        if (address - module.kernels["test"].entry) % 16 == 0 and not LEFT_OUT.match(each.text):
            found.setdefault(tuple((part.mnemonic, *part.modifiers) for part in each.statements), each)
    return list(found.values())


@needs_clang
@pytest.mark.sweep
@on_both_targets
def test_only_the_listed_opcodes_are_refused(target):
    instructions = decodable(target)
    skippable = [f"s_cbranch_scc0 {len(each.encoding) // 4}\n{as_data(each.encoding)}" for each in instructions]
    module, disassembly = read(skippable, target)
    program = lower(module, disassembly, module.kernels["test"])
    mnemonics = {part.mnemonic for each in instructions for part in each.statements}
    assert len(mnemonics) > 950
    assert {each for each in mnemonics if not REFUSED.fullmatch(each)} <= RULES.keys()
    plain = {each.text for each in instructions if not any(part.modifiers for part in each.statements)}
    refused = {program.listing.instruction(each) for each, _ in program.refused if not REFUSED.fullmatch(each.opcode)}
    assert refused & plain == set()
