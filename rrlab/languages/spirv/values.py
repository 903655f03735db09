"""Types, their layout in memory, and what an id stands for once vectors and structures are split into scalars."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from rrlab.machine.building import Scalar
from rrlab.machine.program import require
from rrlab.numerics.formats import U32, Format
from rrlab.numerics.sampler import Sampler
from rrlab.numerics.texels import Channel

MOST_SCALARS = 1 << 16  # of one value
MOST_PARTS = 1 << 19  # of a type that is gone through, as an empty structure has no scalar


class Sort(Enum):
    VOID = auto()  # also the type of a function
    SCALAR = auto()
    VECTOR = auto()
    MATRIX = auto()  # of column vectors
    ARRAY = auto()
    STRUCT = auto()
    FRAGMENT = auto()  # one lane's part of a cooperative matrix
    POINTER = auto()  # as a value, a generic address
    HANDLE = auto()  # of an image or a sampler


class Packing(NamedTuple):
    """How a type lies in memory: as its decorations say, or else as C would pack it."""

    is_explicit: bool = False
    column_stride: int = 0  # of the matrices in it
    component_stride: int = 0  # of the vectors in it, if those are the columns of a row-major matrix


@dataclass(eq=False)
class DataType:
    sort: Sort
    format: Format = U32  # of its scalars, unless there is a structure in it
    element: DataType | None = None  # of a sequence, or what a pointer points at
    count: int = 0  # of a sequence; 0 for an array whose length is that of its buffer
    members: Sequence[Member] = ()
    decorations: Mapping[str, Sequence[int]] = field(default_factory=dict)
    storage: str = ""  # of a pointer
    details: Sequence[int] = ()  # an image's operands from Dim on; a cooperative matrix's rows, columns and use

    def __post_init__(self) -> None:
        """Worked out now, from its parts', so that no nesting makes a deep recursion."""
        self.scalars, self.size, self.alignment, self.depth = 1, max(self.format.size, 1), max(self.format.size, 1), 0
        self.parts = 1  # itself, and all that it is made of at any depth
        if self.sort is Sort.VOID:
            self.scalars = 0
        elif self.sort is Sort.STRUCT:
            self.scalars, self.size, self.alignment, self._offsets, self._firsts = 0, 0, 1, [], []
            for kind in (member.type for member in self.members):
                self._offsets.append(self.size + -self.size % kind.alignment)
                self._firsts.append(self.scalars)
                self.parts += kind.parts
                self.scalars, self.size = self.scalars + kind.scalars, self._offsets[-1] + kind.size
                self.alignment, self.depth = max(self.alignment, kind.alignment), max(self.depth, kind.depth + 1)
            self.size += -self.size % self.alignment
        elif self.is_sequence:
            inner = self.inner
            self.scalars, self.size, self.depth = self.count * inner.scalars, self.count * inner.size, inner.depth + 1
            self.parts += self.count * inner.parts
            # A vector is aligned for vector accesses, where that costs nothing.
            is_vector = self.sort in (Sort.VECTOR, Sort.FRAGMENT)
            self.alignment = max(min(self.size & -self.size, 16), inner.alignment) if is_vector else inner.alignment

    @property
    def is_sequence(self) -> bool:
        return self.sort in (Sort.VECTOR, Sort.MATRIX, Sort.ARRAY, Sort.FRAGMENT)

    @property
    def inner(self) -> DataType:
        require(self.element, "it reaches into a value that has no elements")
        assert self.element
        return self.element

    @cached_property
    def formats(self) -> list[Format]:
        """Of its scalars, in order."""
        require(
            self.scalars <= MOST_SCALARS,
            f"it has a value of {self.scalars:,} scalars, and the limit is {MOST_SCALARS:,}",
        )
        self.require_few_parts()
        if self.sort is Sort.STRUCT:
            return [each for member in self.members for each in member.type.formats]
        return self.inner.formats * self.count if self.is_sequence else [self.format] * self.scalars

    def require_few_parts(self) -> None:
        require(self.parts <= MOST_PARTS, f"its type has more than {MOST_PARTS:,} parts, which is the limit")

    def part(self, index: int) -> tuple[DataType, int]:
        """A member or an element, and how many scalars come before it."""
        if self.sort is Sort.STRUCT:
            return self.members[index].type, self._firsts[index]
        require(self.is_sequence and 0 <= index < self.count, f"it names element {index} of {self.count}")
        return self.inner, index * self.inner.scalars

    def stride(self, packing: Packing) -> int:
        """Between the elements of a sequence."""
        if self.sort is Sort.MATRIX:
            return packing.column_stride or self.inner.size
        if self.sort is not Sort.ARRAY:
            return packing.component_stride or self.inner.size
        return self.decorations["ArrayStride"][0] if packing.is_explicit else self.inner.size

    def member_at(self, index: int, packing: Packing) -> tuple[int, Packing]:
        """The offset of a member, and its own packing."""
        if not packing.is_explicit:
            return self._offsets[index], packing
        kind, _, decorations = self.members[index]
        stride = decorations.get("MatrixStride", (0,))[0]
        strides = (kind.format.size, stride) if "RowMajor" in decorations else (stride, 0)
        return decorations["Offset"][0], Packing(True, *strides)

    def offsets(self, packing: Packing, start: int = 0) -> Iterator[int]:
        """Of its scalars in memory."""
        if self.sort is Sort.STRUCT:
            for index, member in enumerate(self.members):
                offset, own = self.member_at(index, packing)
                yield from member.type.offsets(own, start + offset)
        elif self.is_sequence:
            for index in range(self.count if self.scalars else 0):
                yield from self.inner.offsets(packing, start + index * self.stride(packing))
        else:
            yield start

    def paths(self, start: str) -> Iterator[str]:
        """The names of its scalars, as in `light.colour[2]`."""
        if self.sort is Sort.STRUCT:
            for member in self.members:
                yield from member.type.paths(f"{start}.{member.name}")
        elif self.is_sequence:
            for index in range(self.count if self.scalars else 0):
                yield from self.inner.paths(f"{start}[{index}]")
        else:
            yield start


class Member(NamedTuple):
    type: DataType
    name: str
    decorations: Mapping[str, Sequence[int]]


class Data(NamedTuple):
    """A value. No later step changes its registers while it can be used, so values may share them."""

    type: DataType
    scalars: Sequence[Scalar]


class BufferPiece(NamedTuple):
    """`size` bytes of a bound buffer from `start` on, which lie at a generic address."""

    start: int
    address: int
    size: int


class ShaderBuffer(NamedTuple):
    """What a descriptor shows of memory. An offset outside its pieces leads to `outside`, where nothing is."""

    pieces: Sequence[BufferPiece]
    outside: int

    @property
    def size(self) -> int:
        return max((piece.start + piece.size for piece in self.pieces), default=0)


class ImageView(NamedTuple):
    """How a shader sees an image."""

    channels: tuple[Channel, ...]
    sampler: Sampler | None


@dataclass(frozen=True, slots=True)
class RegisterPointer:
    """A pointer into a variable that is kept in registers. With a `choice`, that many scalars further on."""

    type: DataType
    scalars: Sequence[Scalar]
    first: int = 0
    choice: Scalar | None = None
    is_fixed: bool = False  # nothing writes it


@dataclass(frozen=True, slots=True)
class MemoryPointer:
    """A pointer: `base` + `offset` in a state space, in a bound buffer, or else as a generic address."""

    type: DataType
    space: str | None
    base: Scalar
    offset: int = 0
    alignment: int = 1 << 30  # of `base`
    packing: Packing = field(default_factory=Packing)
    buffer: ShaderBuffer | None = None
    is_coherent: bool = False
    buffers: Sequence[ShaderBuffer] = ()  # of an array of descriptors; `buffer` is then an empty one
    choice: Scalar | None = None  # among those, if it is not a constant


Reference = RegisterPointer | MemoryPointer
