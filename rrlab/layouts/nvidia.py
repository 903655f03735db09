"""The fragments of PTX instructions. The interpreter's own declarations say which forms there are."""

from rrlab.errors import Error
from rrlab.languages.ptx.declare import Modifiers
from rrlab.languages.ptx.decode import readings
from rrlab.layouts.fragment import Fragment, spread
from rrlab.machine.program import Refusal
from rrlab.numerics.layouts import Layout, Shape, mma_layout, moved_layout, wgmma_layout, wmma_layout

MNEMONICS = ("mma", "wmma", "wgmma", "ldmatrix", "stmatrix", "movmatrix")
EXAMPLES = (
    "mma.m16n8k16.f32.f16.f16.f32",
    "mma.m16n8k16.f16.f16.f16.f16",
    "mma.m16n8k32.f32.e4m3.e4m3.f32",
    "mma.m16n8k8.f32.tf32.tf32.f32",
    "mma.m16n8k32.s32.s8.s8.s32",
    "mma.m8n8k4.f32.f16.f16.f32",
    "wmma.mma.m16n16k16.f16.f16",
    "wmma.mma.m32n8k16.f32.f32",
    "wgmma.mma_async.m64n16k16.f32.f16.f16",
    "ldmatrix.m8n8.x4.b16",
    "ldmatrix.m8n8.x4.trans.b16",
    "stmatrix.m8n8.x4.b16",
    "movmatrix.m8n8.trans.b16",
)


def matrices(opcode: str) -> list[str]:
    op = _read(opcode)
    if "matrix" in op.named:
        return [op.matrix.upper()]
    return list({"wgmma": "ACD", "ldmatrix": "D", "stmatrix": "B", "movmatrix": "AD"}.get(op.mnemonic, "ABCD"))


def fragment(opcode: str, matrix: str) -> Fragment:
    op, role = _read(opcode), matrix.lower()
    type_name, layout = _layout(op, role)
    shape, held = spread(layout)
    evidence = "measured on sm_90" + ("; PTX leaves it open" if op.mnemonic == "wmma" else ", and as PTX prescribes")
    return Fragment(opcode, matrix, type_name, shape, evidence, held, layout.bits, _notes(op, layout))


def _read(opcode: str) -> Modifiers:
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


def _layout(op: Modifiers, role: str) -> tuple[str, Layout]:
    if op.mnemonic == "movmatrix":
        return "b16", moved_layout(transposed=role == "d")
    if op.mnemonic in ("ldmatrix", "stmatrix"):
        return "b16", moved_layout(int(op.number[1:]), transposed=op.trans)
    shape = Shape.named(op.shape)
    if op.mnemonic == "wgmma":
        type_name = op.atype if role == "a" else op.dtype
        return type_name, wgmma_layout(shape, role, type_name)
    type_name = op.named.get("type") or op.named.get(f"{role}type", "f16")
    if op.mnemonic == "wmma":
        return type_name, wmma_layout(shape, role, type_name)
    return type_name, mma_layout(shape, role, type_name, op.named.get(f"{role}order"))


def _notes(op: Modifiers, layout: Layout) -> list[str]:
    if "r0" in layout.element_steps:
        return ["wmma.load fills the spare registers with copies, which wmma.mma does not read."]
    if op.mnemonic in ("ldmatrix", "stmatrix"):
        return ["Rows are those in memory. Lane 8m + r gives the address of row r of matrix m."]
    if op.mnemonic == "movmatrix":
        return ["A and D both name the elements by their row and column in A."]
    if op.mnemonic == "wgmma":
        return ["Lanes are the 128 threads of a warpgroup. B is always in shared memory, and A may be."]
    return []
