"""What an operation does, in the terms that the debugger needs. It is declared once, beside the operation's meaning.

Which bits reach which result is told by *wires*. `why` follows them backwards and the checks forwards, and a test holds
them to the handlers: a bit without a wire to a result cannot change it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, Flag, auto
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rrlab.machine.registers import Type
from rrlab.machine.state import LANES, Use
from rrlab.numerics.formats import Format

Numbers: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Lanewise: TypeAlias = int | Numbers  # one number for all lanes, or one for each

LANE = np.arange(LANES)
EVERY_LANE = np.ones(LANES, np.bool_)
MEMORY = "memory"  # as an operand: its items are the accesses of an execution, in order


class Passing(Enum):
    VALUE = auto()
    LIST = auto()
    ADDRESS = auto()  # a base, and then an offset that is an int
    IMMEDIATE = auto()  # a Python int


class Operand(NamedTuple):
    """How some items of a step reach one parameter of its operation."""

    name: str
    type: Type
    widths: tuple[int, ...]  # of its registers, which may be wider than the type; none if it is left out or immediate
    passing: Passing = Passing.VALUE
    is_read: bool = True
    is_written: bool = False
    value: int | None = None  # of an immediate; for an address, 1 if all lanes mean the same bytes
    selectors: tuple[str, ...] = ()  # words for the operation's own use, such as "negate"


class Bits(NamedTuple):
    """Neighbouring bits of one item of an operand. Memory is as it was before as a source, and after as a target."""

    operand: str
    item: int
    low: Lanewise
    width: Lanewise
    lane: Lanewise | None = None  # of a source that is not the target's own lane
    format: Format | None = None  # of a source whose operand does not say


class Relation(Enum):
    """How the target of a wire depends on its source."""

    COPY = auto()  # the same bits
    CONVERT = auto()  # the same number in another format
    BITWISE = auto()  # each bit depends on the bit in the same place
    COMPUTE = auto()  # any bit may depend on any
    CHOOSE = auto()  # it decides which bits are copied


class Wire(NamedTuple):
    relation: Relation
    target: Bits
    source: Bits
    lanes: Flags = EVERY_LANE  # of the target, in which the wire exists
    absorbing: int | None = None  # of a BITWISE wire: the bit that settles the target alone. The other is neutral


class Access(NamedTuple):
    """`size` bytes at a generic address, for each of some lanes. Lanes that were out of range are left out."""

    lanes: Flags
    addresses: Numbers
    size: int
    writes: bool


class Matrix(NamedTuple):
    """Where the elements of a matrix are: arrays over [product][row][column]."""

    operand: str
    item: Numbers
    lane: Numbers
    low: Numbers
    format: Format


class Product(NamedTuple):
    """D = A B + C. `adds` is False where C is left out."""

    a: Matrix
    b: Matrix
    c: Matrix
    d: Matrix
    adds: bool = True


class Execution(Protocol):
    """One step, as some lanes of a warp ran it."""

    @property
    def operands(self) -> Mapping[str, Operand]:
        """Those that are not left out, by name."""

    @property
    def effects(self) -> "Effects": ...

    @property
    def accesses(self) -> Sequence[Access]: ...

    @property
    def members(self) -> Flags:
        """The lanes that ran it, with those that they met from other steps."""

    def values(self, operand: str, item: int = 0) -> Numbers:
        """Of each lane, as unsigned bits."""

    def channels_at(self, address: int) -> tuple[Sequence[int], Format]:
        """Of the surface there: the widths of a texel's channels, and the type that a formatted store converts."""


Flow: TypeAlias = Callable[[Execution], Iterable[Wire]]


def whole(run: Execution, operand: str, item: int = 0) -> Bits:
    """All the bits that an operand's type has, or that an access has in each lane."""
    width = 8 * run.accesses[item].size if operand == MEMORY else run.operands[operand].type.bits
    return Bits(operand, item, 0, width)


def items(run: Execution, operand: str) -> list[Bits]:
    return [whole(run, operand, item) for item in range(len(run.operands[operand].widths))]


def results(run: Execution) -> list[Bits]:
    return [bits for name, each in run.operands.items() if each.is_written for bits in items(run, name)]


def inputs(run: Execution) -> list[Bits]:
    """All that is read, but for addresses and the other controls."""
    names = (name for name, each in run.operands.items() if each.is_read and each.passing is not Passing.ADDRESS)
    return [bits for name in names if name not in run.effects.controls for bits in items(run, name)]


def lanewise(run: Execution) -> Iterator[Wire]:
    """A lane's results depend on all of its own inputs. Elements that are packed alike do not mix."""
    for target in results(run):
        kind = run.operands[target.operand].type
        for source in inputs(run):
            other = run.operands[source.operand].type
            parts = kind.packed if (other.packed, other.bits) == (kind.packed, kind.bits) else 1
            for part in range(parts):
                yield Wire(Relation.COMPUTE, part_of(target, part, parts), part_of(source, part, parts))


def part_of(bits: Bits, part: int, parts: int) -> Bits:
    width = bits.width // parts
    return bits._replace(low=bits.low + part * width, width=width)


class Strength(Enum):
    """What other threads may count on when an operation accesses memory."""

    WEAK = auto()
    VOLATILE = auto()
    COHERENT = auto()  # relaxed, acquiring or releasing
    ATOMIC = auto()  # it reads and writes in one, and its one access counts as a write


class Order(Flag):
    """How an operation orders accesses to memory."""

    NONE = 0
    FENCES = auto()  # with it, strong accesses can hand over what came before them
    POSTS = auto()  # leaves its threads' past in its mailbox
    COLLECTS = auto()  # takes over what was left there; if it has a result that is a predicate, only where that is true
    STARTS_COPY = auto()  # its write is over only at a wait
    COMMITS_COPIES = auto()  # closes a group of those
    AWAITS_COPIES = auto()  # all, or all groups but as many as its immediate `pending` says
    MEETS = auto()  # a barrier for the lanes that run it together, and the other half's in its operand `others`
    RUNS_AHEAD = auto()  # asynchronous on a card, in a way that the checks do not follow


class Mailbox(Enum):
    """Where an operation posts or collects."""

    ADDRESS = auto()  # of its last access, which is strong
    WARPGROUP = auto()
    CLUSTER = auto()


class Undefined(NamedTuple):
    """When a language leaves an operation's results open. The operation gives some value all the same."""

    what: str  # such as "divides by zero"
    lanes: Callable[[Execution], Flags]


@dataclass(frozen=True, eq=False)
class Effects:
    flow: Flow = lanewise
    controls: tuple[str, ...] = ()  # operands besides addresses that decide where it accesses, or whom it meets
    only_moves: bool = False  # it makes no value that was not in a register or a constant
    undefined: Undefined | None = None
    reads_other_half: bool = False  # of a subgroup of 64, as its operand `other`. Wires number those lanes from 32
    stays_in_lane: bool = False  # no wire of its own flow comes from another lane
    terms: tuple[tuple[str, ...], ...] = ()  # its result is the sum of these products of operands, and wraps

    reads: bool = False
    writes: bool = False
    space: str | None = None  # that it writes, or else reads; None for generic addresses
    strength: Strength = Strength.WEAK
    image: Use | None = None
    order: Order = Order.NONE
    mailbox: Mailbox = Mailbox.ADDRESS

    product: Callable[[Execution], Product] | None = None  # in place of a flow
    moves_matrix: bool = False
    fragments: str = ""  # what `rrlab.fragments` calls its matrices, where the opcode does not say
    formats: Mapping[str, Format] = field(default_factory=dict)  # of the elements in operands that are typed as bits
    is_heavy: bool = False  # one execution may take a millisecond

    @property
    def is_strong(self) -> bool:
        return self.strength is not Strength.WEAK


def wires_of(run: Execution) -> list[Wire]:
    """With those into the sign extension of a register that is wider than its type."""
    wires = list(run.effects.flow(run))
    for name, operand in run.operands.items():
        bits = operand.type.bits
        if not (operand.is_written and operand.type.element.is_signed and max(operand.widths, default=0) > bits):
            continue
        for relation, target, source, lanes, _ in [each for each in wires if each.target.operand == name]:
            if relation is Relation.COPY:
                source = source._replace(low=source.low + source.width - 1, width=1)
            extension = Bits(name, target.item, bits, operand.widths[target.item] - bits)
            wires.append(Wire(Relation.COMPUTE, extension, source, lanes & (target.low + target.width == bits)))
    return wires
