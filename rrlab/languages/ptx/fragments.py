"""The type and the layout of each fragment of a matrix instruction. Its role is a, b, c or d, or e for metadata."""

from rrlab.languages.ptx.declare import Modifiers
from rrlab.languages.ptx.sparsity import is_sparse
from rrlab.numerics.layouts import Layout, Shape, metadata_layout, mma_layout, moved_layout, wgmma_layout, wmma_layout

_MOVES = ("ldmatrix", "stmatrix", "movmatrix")


def roles_of(op: Modifiers) -> str:
    """Of the matrices that may be in registers. wgmma's C is what D held."""
    if "matrix" in op.named:
        return op.named["matrix"]
    roles = {"wgmma": "acd", "ldmatrix": "d", "stmatrix": "b", "movmatrix": "ad"}.get(op.mnemonic, "abcd")
    return f"{roles}e" if is_sparse(op) else roles


def type_of(op: Modifiers, role: str) -> str:
    """A wmma on f16 does not name the type of its factors."""
    if op.mnemonic in _MOVES:
        return "b16"
    if role == "e":
        return f"u{layout_of(op, role).bits}"
    if op.mnemonic == "wgmma" and role == "c":
        role = "d"
    return op.named.get("type") or op.named.get(f"{role}type", "f16")


def layout_of(op: Modifiers, role: str) -> Layout:
    """That of a sparse A has only its stored elements."""
    if op.mnemonic == "movmatrix":
        return moved_layout(transposed=role == "d")
    if op.mnemonic in _MOVES:
        return moved_layout(int(op.number[1:]), transposed=op.trans)
    shape = Shape.named(op.shape)
    if role == "e":
        return metadata_layout(shape, op.atype)
    if role == "a" and is_sparse(op):
        shape = shape.stored
    if op.mnemonic == "mma":
        return mma_layout(shape, role, type_of(op, role), op.named.get(f"{role}order"))
    return (wgmma_layout if op.mnemonic == "wgmma" else wmma_layout)(shape, role, type_of(op, role))
