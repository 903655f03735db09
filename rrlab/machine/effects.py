"""What an operation does, in the terms that the debugger needs. It is declared once, beside the operation's meaning.

Which bits reach which result is told by *wires*. `why` follows them backwards and the checks forwards, and a test holds
them to the handlers: a bit without a wire to a result cannot change it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, Flag, IntEnum, IntFlag, auto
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
    picks: Numbers | None = None  # of a sparse A, which has only its stored elements: the row of B for each

    def b_rows(self, number: int, row: int) -> Numbers:
        """The rows of B that the elements of one row of A multiply."""
        return np.arange(self.a.item.shape[2]) if self.picks is None else np.asarray(self.picks[number, row])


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

    def read(self, address: int, size: int) -> bytes:
        """Memory at a generic address, as it was before."""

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


class Strength(IntEnum):
    """What other threads may count on when an operation accesses memory."""

    WEAK = 0
    UNCACHED = 1  # weak, but it goes past the cache that only its own block sees
    VOLATILE = 2
    COHERENT = 3  # relaxed, acquiring or releasing
    ATOMIC = 4  # it reads and writes in one, and its one access counts as a write


class Scope(IntEnum):
    """The threads among which an operation's strength and its order hold."""

    BLOCK = 0
    CLUSTER = 1
    DEVICE = 2


class Order(IntFlag):
    """How an operation orders accesses to memory."""

    NONE = 0
    RELEASES = auto()  # from here on, a strong write hands over all that its threads know to be over
    ACQUIRES = auto()  # takes over what strong reads have been handed, its own included
    POSTS = auto()  # leaves its threads' past in its mailbox. The outcome of its access has the lanes that end a phase
    COLLECTS = auto()  # takes over what was left there in past phases, in the lanes of its access's outcome
    COMMITS = auto()  # closes a group of its `flight`
    AWAITS = auto()  # all groups but as many as its immediate `pending` says. If it posts, its mailbox does the waiting
    MEETS = auto()  # a barrier for the lanes that run it together, in both halves of a subgroup
    RELAXED = auto()  # it posts only that its threads have come: what they wrote takes a release of its own
    FENCES_SHARED_PROXY = auto()  # shows the writes so far to bulk copies and products
    FENCES_GLOBAL_PROXY = auto()
    FENCES_REGISTERS = auto()  # shows the writes to registers so far to products that run in the background
    FENCES = RELEASES | ACQUIRES


class Flight(Flag):
    """Work that a card does in the background. Each kind has groups of its own."""

    NONE = 0
    COPY = auto()
    BULK_READ = auto()
    BULK_WRITE = auto()
    PRODUCT = auto()  # its results are in flight too, and a wait is for the whole warpgroup
    SIGNALLED = auto()  # it has no groups, and is over with the phase of its mailbox
    BULK = BULK_READ | BULK_WRITE


class Mailbox(Enum):
    """Where an operation posts or collects."""

    ADDRESS = auto()  # of its last access, which is strong
    CLUSTER = auto()


class Undefined(NamedTuple):
    """When a language leaves an operation's results open. The operation gives some value all the same."""

    what: str  # such as "divides by zero"
    lanes: Callable[[Execution], Flags]
    is_elementwise: bool = False  # `lanes` needs only values, and takes those of many executions at once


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
    space: str | None = None  # that it writes, or else reads or fences; None for generic addresses
    strength: Strength = Strength.WEAK
    update: str = ""  # of an atomic operation on one element: "add", "min" or the like
    image: Use | None = None
    order: Order = Order.NONE
    scope: Scope = Scope.DEVICE
    mailbox: Mailbox = Mailbox.ADDRESS
    flight: Flight = Flight.NONE  # that its accesses are, or that it commits or awaits

    product: Callable[[Execution], Product] | None = None  # a flow then has only the bits that are not D's
    moves_matrix: bool = False
    fragments: str = ""  # what `rrlab.fragments` calls its matrices, where the opcode does not say
    formats: Mapping[str, Format] = field(default_factory=dict)  # of the elements in operands that are typed as bits
    is_heavy: bool = False  # one execution may take a millisecond

    def __post_init__(self) -> None:
        if self.space == "cluster":  # whose shared memory it is, only an address tells
            object.__setattr__(self, "space", "shared")

    @property
    def is_strong(self) -> bool:
        return self.strength >= Strength.VOLATILE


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
