"""The seam between the languages and the machine: what a front end makes of a kernel."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from pathlib import PureWindowsPath
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rrlab.capture.launch import Launch
from rrlab.errors import Error
from rrlab.machine.effects import Effects, Lanewise, Numbers, Operand
from rrlab.machine.registers import Constant, Label, Not, Register
from rrlab.machine.state import LANES, Kind
from rrlab.machine.symbols import Conventions, SourceVariable
from rrlab.model.writes import Patch
from rrlab.numerics.profiles import Aspect
from rrlab.text import printable

_LISTED_REFUSALS = 50


class Refusal(Error):
    """Why an instruction cannot run. Whoever catches it adds where that is."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Refusal(otherwise)


class Failure(NamedTuple):
    """The words for an operation's own fault. `what` may hold {value}, or {place} if the value is an address.

    Among a list of them, the fault's size chooses.
    """

    what: str
    advice: str = ""


@dataclass(frozen=True, eq=False)
class Operation:
    """A meaning and its effects. Front ends keep the ones they make, since each new one is compiled by itself.

    The meaning is a function over lanes. It takes operands by name, and `warp`, `form` and `profile` if it wants
    them. It returns the results, in the order of their operands.
    """

    meaning: Callable[..., Any]
    effects: Effects = field(default_factory=Effects)
    kind: Kind = Kind.COMPUTE
    aspect: Aspect | None = None  # by which the profile decides its bits
    failure: Failure | list[Failure] | None = None  # for Fault.OWN
    polls: bool = False  # a waiting thread may repeat it. Its step has a last source, to remember what it saw
    in_place: bool = False  # its first operand is a RegisterList, which it reads and writes itself

    @cached_property
    def needs_only_registers(self) -> bool:
        """Without `warp`, a meaning can neither fail, nor reach memory, nor tell which lanes run."""
        return not (self.polls or self.in_place or "warp" in inspect.signature(self.meaning).parameters)


class Form(NamedTuple):
    """An operation with the types of its operands: all that decides a handler's code, apart from the profile."""

    operation: Operation
    operands: tuple[Operand, ...]

    def operand(self, name: str) -> Operand:
        return next(each for each in self.operands if each.name == name)


@dataclass(eq=False, slots=True)
class Origin:
    """One instruction of the language. `opcode` is its name, and then any modifiers, each after a dot."""

    line: int  # of the listing
    opcode: str

    @property
    def name(self) -> str:
        return self.opcode.partition(".")[0]

    def matches(self, wanted: str) -> bool:
        """Whether its name is that one, or starts with those words, and it has at least those modifiers."""
        name, *modifiers = wanted.split(".")
        return f"{self.name}_".startswith(f"{name}_") and set(modifiers) <= set(self.opcode.split(".")[1:])


class Role(Enum):
    """What a step is for."""

    INSTRUCTION = auto()
    CONVERGENT = auto()  # an instruction that all lanes of a warp must reach at this very step
    FRAME = auto()  # the start or the end of a function, which no instruction of the user's asks for
    UNDEFINES = auto()  # like FRAME, and what it writes counts as never written

    @property
    def is_the_users(self) -> bool:
        return self in (Role.INSTRUCTION, Role.CONVERGENT)


# An int goes into the operand array as it is, and a Label as the number of its row.
Item: TypeAlias = Register | Constant | Label | int


@dataclass(slots=True, eq=False)
class Step:
    """One row of the machine. An instruction becomes one or more. Only the scheduler's own kinds have no form."""

    kind: Kind
    origin: Origin
    guard: Register | Not | None
    results: Sequence[Register]
    sources: Sequence[Item]
    form: Form | None = None
    target: Item = 0
    role: Role = Role.INSTRUCTION

    @property
    def predicate(self) -> Register | None:
        """The register that the guard tests."""
        return self.guard.predicate if isinstance(self.guard, Not) else self.guard

    @property
    def effects(self) -> Effects:
        return self.form.operation.effects if self.form else _NO_EFFECTS


_NO_EFFECTS = Effects()


class Listing(ABC):
    """The code as users read it, and what it was compiled from."""

    name: str  # what messages call it
    text: str
    conventions: Conventions

    @abstractmethod
    def instruction(self, origin: Origin) -> str:
        """As it is written, on one line."""

    @abstractmethod
    def source_lines(self, origin: Origin) -> Sequence[tuple[str, int]]:
        """The file and line that an instruction comes from, and then those of the calls that were inlined."""

    @abstractmethod
    def source_text(self, file: str) -> Mapping[int, str]:
        """The lines of a source file that the code carries with it, by number."""

    def last_line(self, origin: Origin) -> int:
        """Of an instruction, which may be written on several."""
        return origin.line

    def call_depth(self, origin: Origin) -> int:
        """A number that is higher in a function than in its callers, for the calls that are not inlined."""
        return 0

    def variables(self, origin: Origin) -> Iterable[SourceVariable]:
        """Those of the source that are in scope at an instruction, the innermost first."""
        return ()

    def variables_in_memory(self) -> Sequence[SourceVariable]:
        """Those that have one address for the whole run."""
        return ()

    def variable_in(self, register: Register) -> str | None:
        """The scalar of the source that a register stands for, such as `light.colour.x`."""
        return None

    def only_renames(self, origin: Origin) -> bool:
        """Whether its copies within a thread are the compiler's own business, which explanations pass over."""
        return False

    def warp_name(self, warp: int) -> str:
        """What follows the word for a group of lanes."""
        return str(warp)

    def refusals(self, refused: Iterable[tuple[Origin, str]]) -> str:
        """All that cannot run, with one line for each opcode and reason."""
        lines: dict[tuple[str, str], list[int]] = {}
        for origin, reason in sorted(refused, key=lambda refusal: refusal[0].line):
            lines.setdefault((origin.opcode, reason if reason[-1] in ".?" else f"{reason}."), []).append(origin.line)
        listed = [
            f"{self.name}:{first}: {opcode}: {reason}" + (f" The same on {len(more):,} more lines." if more else "")
            for (opcode, reason), (first, *more) in lines.items()
        ]
        if len(listed) > _LISTED_REFUSALS:
            listed[_LISTED_REFUSALS:] = [f"... and {len(listed) - _LISTED_REFUSALS:,} more."]
        return "\n".join(listed)


def file_name(path: str) -> str:
    """Of a source file, as a compiler on any system named it."""
    return PureWindowsPath(path).name


class Geometry(NamedTuple):
    """All that a preset register can depend on."""

    thread: Numbers  # linear in its block, for every lane of every warp
    block: tuple[int, int, int]
    grid: tuple[int, int, int]
    dynamic_shared: int
    static_shared: int
    rank: Numbers  # of each lane's block
    cluster: tuple[int, int, int] | None

    @property
    def lane(self) -> Numbers:
        return self.thread % LANES

    def thread_index(self, axis: int) -> Numbers:
        x, y, z = self.block
        return self.thread // (1, x, x * y)[axis] % (x, y, z)[axis]

    def cluster_size(self, axis: int) -> int:
        return self.cluster[axis] if self.cluster else 1

    def index_in_cluster(self, axis: int) -> Numbers:
        return np.unravel_index(self.rank, self.cluster or (1, 1, 1), order="F")[axis]


Preset: TypeAlias = Callable[[Geometry], Lanewise]


@dataclass(frozen=True)
class StaticMemory:
    """The start state of constant or module memory. By offset: bytes, or the name of a variable that a launch holds."""

    size: int = 0
    contents: Mapping[int, bytes | str] = field(default_factory=dict)


@dataclass(frozen=True)
class MemoryLayout:
    shared: range = range(0)  # the addresses of the static shared variables; the launch's dynamic part follows
    reserved_shared: int = 0  # bytes below those, which the program may use too
    stack_size: int = 0  # the local memory of one thread
    stack_start: int = 0  # how much of it is in use when a block starts
    stack_headroom: int = 0  # for the arguments of a call
    arguments_start: int = 0  # their address in the parameter space
    constants: StaticMemory = StaticMemory()
    module: StaticMemory = StaticMemory()
    buffers: Sequence[tuple[str, int]] = ()  # the name and size of the one behind each window from UNBOUND on
    whole_words: bool = False  # allocations are filled up to a multiple of 4 bytes, which no Result shows
    # What takes the place of the launch's arguments, for a kernel that reads them as global memory.
    arguments: Callable[[Launch], bytes] | None = None
    patches: Mapping[int, Patch] = field(default_factory=dict)  # what an earlier kernel wrote, by allocation's address


class SharedArray(NamedTuple):
    name: str
    addresses: range


@dataclass(frozen=True, eq=False)
class Program:
    """A kernel in the machine's terms, for any launch of it in such clusters."""

    listing: Listing
    line: int  # of the listing, where the kernel begins
    origins: Sequence[Origin]  # all of the user's instructions, in the order of the listing
    code: Sequence[Step | Label]  # a label stands before the step that it names
    start: Label
    memory: MemoryLayout
    # Registers that are defined when a block starts: by the geometry, by an axis of the block's index, or as zeros.
    presets: Mapping[Register, Preset] = field(default_factory=dict)
    block_indices: Mapping[Register, int] = field(default_factory=dict)
    zeroed: Sequence[Register] = ()
    refused: Sequence[tuple[Origin, str]] = ()  # the instructions that the front end could not lower, and why
    notes: Sequence[str] = ()
    pointers: Mapping[Origin, SharedArray] = field(default_factory=dict)  # the instructions that take one's address
    unmeasured_chip: str | None = None  # that the code is for, if no profile has its arithmetic: "Radeon"
    subgroup: int = 0  # lanes that run in step: 32 or 64. With 0, a lane may overtake others
    cluster: tuple[int, int, int] | None = None  # in blocks
    # The guard by which a program keeps lanes idle, if its warps never part. Lanes past the last thread then run too.
    lane_mask: Register | None = None

    @cached_property
    def steps(self) -> list[Step]:
        """One for each row."""
        return [each for each in self.code if isinstance(each, Step)]

    @cached_property
    def forms(self) -> dict[Form, Origin]:
        """Each with the first instruction that has it."""
        return {step.form: step.origin for step in reversed(self.steps) if step.form}

    @cached_property
    def predefined(self) -> frozenset[Register]:
        return frozenset((*self.presets, *self.block_indices, *self.zeroed))

    def rows_where(self, holds: Callable[[Effects], object]) -> list[int]:
        chosen = {form.operation for form in self.forms if holds(form.operation.effects)}
        steps = self.steps if chosen else ()
        return [row for row, step in enumerate(steps) if step.form and step.form.operation in chosen]

    def where(self, row: int) -> str:
        """The start of a message about a row: its file, line and opcode."""
        origin = self.steps[row].origin
        sources = self.listing.source_lines(origin)[:1] if self.listing.conventions.cites_source else ()
        start = "".join(printable(f"{file_name(file)}:{line}: ") for file, line in sources)
        return f"{start}{self.listing.name}:{origin.line}: {origin.opcode}"
