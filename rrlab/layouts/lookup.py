"""`fragments`: the layouts of PTX's matrix instructions, RDNA's dense WMMA, shaders' matrices and stored weights.

PTX's own declarations say which forms it has. See docs/guides/fragments.md.
"""

import itertools
import re

import numpy as np

from rrlab.dlss.layers import LAYERS, Weight, weight_layout
from rrlab.errors import Error, suggestion
from rrlab.languages.ptx.declare import Modifiers
from rrlab.languages.ptx.decode import readings
from rrlab.languages.ptx.fragments import layout_of, roles_of, type_of
from rrlab.languages.ptx.sparsity import is_sparse
from rrlab.layouts.fragment import EMPTY, Fragment, Numbers, spread
from rrlab.machine.program import Refusal
from rrlab.numerics.formats import FORMATS
from rrlab.numerics.layouts import (
    COOPERATIVE_SIDES,
    FRAGMENT_LAYOUTS,
    RADEON_BITS,
    RADEON_PRODUCTS,
    CooperativeMatrix,
    Layout,
    RadeonProduct,
    radeon_layout,
)

_AMD_PREFIXES = ("rdna", "v_wmma", "v_swmmac")

PTX_MNEMONICS = ("mma", "wmma", "wgmma", "ldmatrix", "stmatrix", "movmatrix")
_PTX_EXAMPLES = (
    "mma.m16n8k16.f32.f16.f16.f32",
    "mma.m16n8k16.f16.f16.f16.f16",
    "mma.m16n8k32.f32.e4m3.e4m3.f32",
    "mma.m16n8k8.f32.tf32.tf32.f32",
    "mma.m16n8k32.s32.s8.s8.s32",
    "mma.m8n8k4.f32.f16.f16.f32",
    "mma.sp.m16n8k32.f32.f16.f16.f32",
    "wmma.mma.m16n16k16.f16.f16",
    "wmma.mma.m32n8k16.f32.f32",
    "wgmma.mma_async.m64n16k16.f32.f16.f16",
    "ldmatrix.m8n8.x4.b16",
    "ldmatrix.m8n8.x4.trans.b16",
    "stmatrix.m8n8.x4.b16",
    "movmatrix.m8n8.trans.b16",
)

_WAVES = {"wave32": 32, "wave64": 64}
_AMD_EVIDENCE = {
    "rdna3": "published in AMD's matrix instruction calculator; not measured",
    "rdna4": "published in AMD's RDNA4 ISA guide, section 7.12.2; not measured",
}

_COOPERATIVE = "coopmat."
_COOPERATIVE_EXAMPLES = tuple(f"{_COOPERATIVE}{chip}.m16n16k16.f32.f16.f16.f32" for chip in FRAGMENT_LAYOUTS)

_LANES, _LANE_BYTES, _REGISTER_BYTES = 32, 16, 4
_TILE_BYTES = _LANES * _LANE_BYTES
_TILES = {"k-tile": "k-enc2", "m-tile": "m-enc1"}  # all of a network's layers have the same tiles

WEIGHT_NAMES = (*_TILES, *LAYERS)

AMD_EXAMPLES = tuple(
    f"{chip}.{wave}.{name}" for chip, forms in RADEON_PRODUCTS.items() for wave in _WAVES for name in forms
)
EXAMPLES = (*_PTX_EXAMPLES, *WEIGHT_NAMES, *_COOPERATIVE_EXAMPLES, *AMD_EXAMPLES)


def fragments(instruction: str, matrix: str | None = None) -> Fragment:
    """Which lane, register and bits hold each element of a matrix, and the reverse. `matrix` defaults to the first.

    fragments("mma.m16n8k16.f32.f16.f16.f32", "A")          # or a whole PTX statement
    fragments("rdna3.wave64.v_wmma_f16_16x16x16_f16.opsel", "D")
    fragments("coopmat.rdna4.m16n16k16.f32.f16.f16.f32", "C")  # a shader's cooperative matrix
    fragments("k-enc2", "W1")                               # with byte offsets; "k-tile" and "m-tile" are one tile
    """
    name = opcode_of(instruction)
    matrix = _chosen_matrix(name, matrix, matrices_of(name))
    if name in WEIGHT_NAMES:
        return _weight_fragment(name, matrix)
    if name.startswith(_COOPERATIVE):
        return _cooperative_fragment(name, matrix)
    return _amd_fragment(name, matrix) if name.lower().startswith(_AMD_PREFIXES) else _ptx_fragment(name, matrix)


def matrices_of(name: str) -> list[str]:
    if name in WEIGHT_NAMES:
        return list(_weights(name))
    if name.startswith(_COOPERATIVE):
        return list(_read_cooperative(name))
    if name.lower().startswith(_AMD_PREFIXES):
        return list("ABCD")
    if name.split(".")[0] in PTX_MNEMONICS:
        return list(roles_of(_read_ptx(name)).upper())
    raise Error(
        f"{name!r} has no fragments.{suggestion(name, EXAMPLES)} Name a form of {', '.join(PTX_MNEMONICS)}; "
        f"one of AMD's, such as {AMD_EXAMPLES[0]}; a shader's, such as {_COOPERATIVE_EXAMPLES[0]}; "
        "or weights, such as k-tile or m-enc1."
    )


def opcode_of(statement: str) -> str:
    """Without the guard and operands, so that a statement can be pasted."""
    if not isinstance(statement, str):
        raise Error(f"An instruction is a string, such as {EXAMPLES[0]!r}, not a {type(statement).__name__}.")
    opcode = re.split(r"[\s{\[;]", re.sub(r"^\s*(@\S+\s+)?", "", statement), maxsplit=1)[0]
    return _with_chip(opcode.lower(), statement) if opcode.lower().startswith("v_wmma") else opcode


def _chosen_matrix(instruction: str, matrix: str | None, names: list[str]) -> str:
    """The first of the names, unless `matrix` is another of them in either case."""
    for name in names:
        if matrix is None or str(matrix).lower() == name.lower():
            return name
    raise Error(f"{instruction} has no matrix {matrix!r} in registers. It has {', '.join(names)}.")


def _ptx_fragment(opcode: str, matrix: str) -> Fragment:
    op, role = _read_ptx(opcode), matrix.lower()
    type_name, layout = type_of(op, role), layout_of(op, role)
    shape, held = spread(layout)
    evidence = "measured on sm_90" + ("; PTX leaves it open" if op.mnemonic == "wmma" else ", and as PTX prescribes")
    return Fragment(opcode, matrix, type_name, shape, evidence, held, layout.bits, _ptx_notes(op, role, layout))


def _read_ptx(opcode: str) -> Modifiers:
    """The words that every form has may be left out, and .row.col is the default of a product."""
    words = opcode.split(".")
    words += [word for word in ("sync", "aligned") if word not in words]
    if "mma" in words and not {"row", "col"} & set(words):
        words += ["row", "col"]
    try:
        op = readings(".".join(words))[0]
    except Refusal as refusal:
        raise Error(f"{opcode}: {refusal}") from None
    if op.mnemonic == "wgmma" and "shape" not in op.named:
        raise Error(f"{opcode} has no fragments.")
    return op


def _ptx_notes(op: Modifiers, role: str, layout: Layout) -> list[str]:
    if role == "e":
        return ["The metadata place A's stored elements, or pairs of those of 4 bits. The selector chooses a matrix."]
    if role == "a" and is_sparse(op):
        return ["A is sparse, and these are its stored elements: half of each row. E says where they belong."]
    if "r0" in layout.element_steps:
        return ["wmma.load fills the spare registers with copies, which wmma.mma does not read."]
    if op.mnemonic in ("ldmatrix", "stmatrix"):
        return ["Rows are those in memory. Lane 8m + r gives the address of row r of matrix m."]
    if op.mnemonic == "movmatrix":
        return ["A and D both name the elements by their row and column in A."]
    if op.mnemonic == "wgmma":
        return ["Lanes are the 128 threads of a warpgroup. B is always in shared memory, and A may be."]
    return []


def _amd_fragment(instruction: str, matrix: str) -> Fragment:
    chip, lanes, form, opsel = _read_amd(instruction)
    type_name = {"A": form.a, "B": form.b}.get(matrix, form.sums)
    bits, layout, notes = RADEON_BITS[type_name], radeon_layout(chip, form, matrix.lower(), lanes), []
    shape, held = spread(layout)
    if chip == "rdna3" and matrix in "AB":
        notes.append("Every sixteen lanes must hold the same copy of the matrix.")
    if layout.lanes < lanes:
        held = np.concatenate([held, np.full_like(held, EMPTY)])
        notes.append("Lanes 32 to 63 are not read.")
    if bits < layout.bits:
        unused = np.full_like(held, EMPTY)
        held = np.concatenate([unused, held] if opsel else [held, unused], axis=-1)
        notes.append("A register holds one element: in its low half, or with .opsel (OPSEL[2]) in its high half.")
    return Fragment(instruction, matrix, type_name, shape, _AMD_EVIDENCE[chip], held, bits, notes)


def _read_amd(instruction: str) -> tuple[str, int, RadeonProduct, bool]:
    """From CHIP{.WAVE}.MNEMONIC{.opsel}."""
    chip, *words = instruction.lower().split(".")
    if chip not in RADEON_PRODUCTS:
        raise Error(f"{instruction}: start with rdna3. or rdna4., as in {AMD_EXAMPLES[0]}.")
    lanes = _WAVES[words.pop(0)] if words and words[0] in _WAVES else 32
    name, forms = ".".join(words).removesuffix(".opsel"), RADEON_PRODUCTS[chip]
    if not name:
        raise Error(
            f"{instruction} names no instruction. Add one, as in {instruction.rstrip('.')}.{next(iter(forms))}."
        )
    if name not in forms:
        raise Error(f"{name!r} is not a dense WMMA instruction of {chip}.{suggestion(name, forms)}")
    opsel = words[-1] == "opsel"
    if opsel and (chip, RADEON_BITS[forms[name].sums]) != ("rdna3", 16):
        raise Error(f"{instruction}: .opsel applies only to the 16-bit results of rdna3.")
    return chip, lanes, forms[name], opsel


def _with_chip(mnemonic: str, statement: str) -> str:
    """How many registers D and A take tells the chip and the wave. Without operands, those are rdna4 and wave32."""
    operands = re.findall(r"\bv(?:\[(\d{1,3}):(\d{1,3})\]|\d+)", statement)
    counts = [int(last) - int(first) + 1 if last else 1 for first, last in operands[:2]]
    for (chip, forms), (wave, lanes) in itertools.product(RADEON_PRODUCTS.items(), _WAVES.items()):
        form = forms.get(mnemonic)
        if form and counts == [radeon_layout(chip, form, role, lanes).registers for role in "da"]:
            return f"{chip}.{wave}.{mnemonic}" + (".opsel" if chip == "rdna3" and "op_sel:[0,0,1" in statement else "")
    return f"rdna4.wave32.{mnemonic}"


def _cooperative_fragment(name: str, matrix: str) -> Fragment:
    found = _read_cooperative(name)[matrix]
    notes = ["Register i is element i of the matrix, as a shader indexes it."]
    if found.chip == "rdna3" and found.use != "c":
        notes.append("All copies of an element must be equal.")
    shape, held = spread(found.layout)
    return Fragment(name, matrix, found.element.name, shape, found.evidence, held, found.element.bits, notes)


def _read_cooperative(name: str) -> dict[str, CooperativeMatrix]:
    """From coopmat.CHIP.mMnNkK.D.A.B.C for a product, or coopmat.CHIP.USE.ROWSxCOLUMNS.TYPE for one matrix."""
    side, types = f"({'|'.join(map(str, COOPERATIVE_SIDES))})", rf"\.({'|'.join(FORMATS)})"
    start = rf"coopmat\.({'|'.join(FRAGMENT_LAYOUTS)})\."
    if one := re.fullmatch(rf"{start}([abc])\.{side}x{side}{types}", name):
        chip, use, rows, columns, element = one.groups()
        return {use.upper(): CooperativeMatrix(chip, use, int(rows), int(columns), FORMATS[element])}
    if product := re.fullmatch(f"{start}m{side}n{side}k{side}{4 * types}", name):
        chip, m, n, k, d, a, b, c = product.groups()
        matrices = {"A": ("a", m, k, a), "B": ("b", k, n, b), "C": ("c", m, n, c), "D": ("c", m, n, d)}
        return {
            role: CooperativeMatrix(chip, use, int(rows), int(columns), FORMATS[element])
            for role, (use, rows, columns, element) in matrices.items()
        }
    raise Error(
        f"{name!r} is no cooperative matrix. Name a product, such as {_COOPERATIVE_EXAMPLES[0]}, or one matrix, "
        f"such as coopmat.nvidia.b.16x8.f16. The layouts are {', '.join(FRAGMENT_LAYOUTS)}, and sides are 8, 16 or 32."
    )


def _weight_fragment(name: str, matrix: str) -> Fragment:
    """A tile is 512 bytes, of which each lane loads 16 into four registers."""
    offsets, element = _weights(name)[matrix]
    starts = _tile_starts(offsets)
    tile = np.searchsorted(starts, offsets, side="right") - 1
    lane, byte = np.divmod(offsets - starts[tile], _LANE_BYTES)
    held = np.full((_LANES, len(starts), _LANE_BYTES // element.size), EMPTY)
    held[lane, tile, byte // element.size] = np.arange(offsets.size).reshape(offsets.shape)
    held = held.reshape(_LANES, -1, _REGISTER_BYTES // element.size)
    notes = [
        "Rows are queries and columns are keys." if matrix == "T" else "Rows are inputs and columns are outputs.",
        "Lane l loads bytes 16l to 16l + 15 of a tile."
        if name in _TILES
        else "Offsets count from the weights pointer. Registers 4t to 4t + 3 are tile t, in the order of addresses.",
    ]
    evidence = "as the reference models read it"
    return Fragment(name, matrix, element.name, offsets.shape, evidence, held, element.bits, notes, offsets)


def _weights(name: str) -> dict[str, Weight]:
    weights = weight_layout(LAYERS[_TILES.get(name, name)]).weights
    if name not in _TILES:
        return {key: weight for key, weight in weights.items() if weight.offsets.ndim > 1}
    matrix, table = weights["Wo"], weights["T"]
    of_matrix, of_table = matrix.offsets[: 32 // matrix.format.size, :16], table.offsets[0, :16, :16]
    return {
        "W": Weight(of_matrix - of_matrix.min(), matrix.format),
        "T": Weight(of_table - of_table.min(), table.format),
    }


def _tile_starts(offsets: Numbers) -> Numbers:
    """Other items lie between a weight's tiles, and a tile may be padded, but never at its first byte."""
    ordered, starts, next_one = np.sort(offsets, axis=None), [], 0
    while next_one < len(ordered):
        starts.append(ordered[next_one])
        next_one = int(np.searchsorted(ordered, starts[-1] + _TILE_BYTES))
    return np.array(starts)
