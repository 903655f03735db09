"""Which arguments a kernel may use as textures and surfaces. Handles are small numbers, so their values do not tell."""

from collections import defaultdict

from rrlab.languages.ptx.sources import Kernel
from rrlab.languages.ptx.syntax import Address, Statement, Variable
from rrlab.machine.registers import Register
from rrlab.model.images import Kind

_USERS: dict[str, Kind] = {
    **dict.fromkeys(("tex", "tld4", "txq"), "texture"),
    **dict.fromkeys(("suld", "sust", "sured", "suq"), "surface"),
}


def handle_offsets(kernel: Kernel, offsets: list[int], size: int) -> dict[int, list[Kind]]:
    """`offsets` are those of the parameters. Where a handle is not simply loaded from one, any word may be it."""
    starts = dict(zip(kernel.entry.parameters, offsets, strict=True))
    definitions: dict[object, list[Statement]] = defaultdict(list)
    for statement in kernel.entry.statements:
        if statement.operands and isinstance(statement.operands[0], Register):
            definitions[statement.operands[0]].append(statement)

    def origins(register: object) -> list[int]:
        match definitions[register]:
            case [Statement(operands=(_, Address(base=Variable() as parameter, offset=offset)))] if parameter in starts:
                return [starts[parameter] + offset]
        return list(range(0, size - 7, 8))

    kinds: dict[int, dict[Kind, None]] = defaultdict(dict)
    for function in kernel.module.functions.values():
        if function is kernel.entry or not function.is_entry:
            for statement in function.statements:
                if kind := _USERS.get(statement.opcode.partition(".")[0]):
                    handle = next((each.base for each in statement.operands if isinstance(each, Address)), None)
                    for offset in origins(handle):
                        kinds[offset][kind] = None
    return {offset: list(kinds[offset]) for offset in sorted(kinds) if offset + 8 <= size}
