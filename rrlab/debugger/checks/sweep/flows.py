"""What the code alone says: which registers may be unwritten, which loads wait, and where pointers point."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rrlab.capture.launch import Launch
from rrlab.debugger.names import sources_of
from rrlab.machine.assemble import lasting_registers
from rrlab.machine.effects import Effects, Passing, Strength
from rrlab.machine.program import Program, Role, Step
from rrlab.machine.registers import Constant, Label, Register
from rrlab.machine.state import JUMPS, WINDOWS, Kind, window_of

_FOLLOWED_STEPS = 256  # from a load to the test of its value


class NamedRange(NamedTuple):
    name: str
    addresses: range  # generic ones


def doubtful_reads(program: Program) -> dict[int, list[Register]]:
    """By row, the registers that it reads and that some path to it leaves unwritten."""
    exposed = [each for each in lasting_registers(program.code) if each not in program.predefined]
    exposed += [each for step in program.steps if step.role is Role.UNDEFINES for each in step.results]
    bits: dict[object, int] = {register: 1 << number for number, register in enumerate(dict.fromkeys(exposed))}
    unwritten_at = {program.start: (1 << len(bits)) - 1}
    while True:
        before, unwritten, row, doubts = dict(unwritten_at), 0, 0, {}
        for step in program.code:
            if isinstance(step, Label):
                unwritten |= unwritten_at.get(step, 0)
                continue
            items = (*step.sources, step.predicate, step.target)
            read = [each for each in items if isinstance(each, Register) and unwritten & bits.get(each, 0)]
            if read and step.role.is_the_users:
                doubts[row] = read
            for register in step.results:
                if step.role is Role.UNDEFINES:
                    unwritten |= bits.get(register, 0)
                elif not step.guard:
                    unwritten &= ~bits.get(register, 0)
            if step.kind in JUMPS:
                for label in (each for each in items if isinstance(each, Label)):
                    unwritten_at[label] = unwritten_at.get(label, 0) | unwritten
                unwritten = unwritten if step.guard else 0
            row += 1
        if unwritten_at == before:
            return doubts


def waiting_rows(program: Program) -> set[int]:
    """The strong reads whose value decides a branch, if any of them ends a loop.

    The others count too, since compilers peel the first turn off such a loop.
    """
    steps, labels = program.steps, _rows_of_labels(program)
    jumps = {row: labels[step.target] for row, step in enumerate(steps) if isinstance(step.target, Label)}
    loops = [range(target, row + 1) for row, target in jumps.items() if target <= row]
    tested, spins = set(), False
    for row in program.rows_where(lambda effects: effects.reads and effects.strength > Strength.WEAK):
        loop = min((each for each in loops if row in each), key=len, default=None)
        for later, step, reached in _uses(program, row):
            if later in jumps and step.predicate in reached:
                tested.add(row)
                spins |= loop is not None and later in loop and jumps[later] not in loop[1:]
    return tested if spins else set()


def retrying_rows(program: Program) -> set[int]:
    """The plain loads whose value goes into a compare-and-swap, which fails if it was stale."""
    steps = program.steps
    swaps = {row for row in program.rows_where(_is_atomic) if "c" in sources_of(steps[row])}
    near = {row for swap in swaps for row in range(max(swap - _FOLLOWED_STEPS, 0), swap)}
    return {
        row
        for row in near
        if steps[row].effects.reads
        and not steps[row].effects.writes
        and any(
            later in swaps and not reached.isdisjoint(sources_of(step)["b"].items)
            for later, step, reached in _uses(program, row)
        )
    }


def _is_atomic(effects: Effects) -> bool:
    return effects.strength is Strength.ATOMIC


def _uses(program: Program, row: int) -> Iterator[tuple[int, Step, set[Register]]]:
    """The steps that follow a row in the code, each with the registers that its results have reached by then."""
    reached = set(program.steps[row].results)
    for later, step in enumerate(program.steps[row + 1 : row + _FOLLOWED_STEPS], row + 1):
        yield later, step, reached
        if not (reached.isdisjoint(step.sources) or step.effects.reads):
            reached.update(step.results)
        elif step.guard in (None, program.lane_mask):
            reached.difference_update(step.results)
        if not reached:
            return


def _rows_of_labels(program: Program) -> dict[Label, int]:
    positions = [(item, position) for position, item in enumerate(program.code) if isinstance(item, Label)]
    return {label: position - count for count, (label, position) in enumerate(positions)}


def region_extents(launch: Launch) -> list[tuple[int, NamedRange]]:
    """Each with the offset of its argument."""
    places = [region.place(launch) for region in launch.regions.values() if region.through is None]
    bases = [launch.allocations[each.allocation].base for each in places]
    return [
        (each.region.argument, NamedRange(each.region.name, range(base + each.start, base + each.stop)))
        for each, base in zip(places, bases, strict=True)
    ]


def extents_by_row(program: Program, launch: Launch) -> dict[int, NamedRange]:
    """For the accesses whose address can only come from one shared array, or from one argument that has regions."""
    steps, of_arguments = program.steps, _extents_of_arguments(launch)
    seeds, first_argument = dict[int, NamedRange](), program.memory.arguments_start
    for row, step in enumerate(steps):
        if array := program.pointers.get(step.origin):
            first = WINDOWS["shared"] + array.addresses.start
            seeds[row] = NamedRange(array.name, range(first, first + len(array.addresses)))
        elif of_arguments and step.effects.space == "param" and len(step.results) == 1:
            match step.sources:
                case Constant(base, _), int(offset), *_ if base + offset - first_argument in of_arguments:
                    seeds[row] = of_arguments[base + offset - first_argument]
    if not seeds:
        return {}
    origins = _spread(program, seeds)
    extents = {}
    for row in program.rows_where(lambda effects: effects.reads or effects.writes):
        step = steps[row]
        assert step.form
        names = [each.name for each in step.form.operands if each.passing is Passing.ADDRESS and each.widths]
        if len(names) == 1 and step.effects.space != "param":
            found = {seeds[row]} if row in seeds else origins.get(sources_of(step)[names[0]].items[0], set())
            if len(found) == 1 and (extent := next(iter(found))):
                extents[row] = extent
    return extents


def neighbours(program: Program, launch: Launch) -> list[list[NamedRange]]:
    """The shared arrays of code that hides them, and for each allocation its arguments' regions, in rising order."""
    listing, by_allocation = program.listing, defaultdict(list)
    variables = listing.variables_in_memory() if listing.conventions.hides_arrays else ()
    shared = [each for each in variables if window_of(each.start) == "shared"]
    for argument, extent in _extents_of_arguments(launch).items():
        by_allocation[launch.pointers[argument].allocation].append(extent)
    arrays = [NamedRange(each.name, range(each.start, each.start + each.type.size)) for each in shared]
    groups = ([each for each in group if each.addresses] for group in (arrays, *by_allocation.values()))
    return [sorted(each, key=lambda extent: extent.addresses.start) for each in groups if len(each) > 1]


def _extents_of_arguments(launch: Launch) -> dict[int, NamedRange]:
    """Only where another argument has regions in the same allocation, since its end is checked anyway."""
    by_argument = defaultdict(list)
    for argument, extent in region_extents(launch):
        by_argument[argument].append(extent)
    allocations = [launch.pointers[argument].allocation for argument in by_argument]
    return {
        argument: NamedRange(
            ", ".join(each.name for each in own),
            range(min(each.addresses.start for each in own), max(each.addresses.stop for each in own)),
        )
        for (argument, own), allocation in zip(by_argument.items(), allocations, strict=True)
        if allocations.count(allocation) > 1
    }


def _spread(program: Program, seeds: dict[int, NamedRange]) -> dict[object, set[NamedRange | None]]:
    """What each register may point into, in whatever order steps run. None stands for anything else.

    A register that only some of its steps make from a pointer has None too, and so has what is made from two pointers.
    """
    steps, origins = program.steps, defaultdict[object, set[NamedRange | None]](set)
    readers, makers = defaultdict[object, list[int]](list), defaultdict[object, list[int]](list)
    for row, step in enumerate(steps):
        for item in step.sources:
            readers[item].append(row)
        for register in step.results:
            makers[register].append(row)

    def made_by(row: int) -> set[NamedRange | None]:
        step = steps[row]
        if step.kind is not Kind.COMPUTE or (step.effects.reads and step.effects.space != "param"):
            return set()
        given = [origins[item] for item in step.sources if item in origins]
        if row in seeds:
            given.append({seeds[row]})
        return given[0] if len(given) == 1 else {None} if given else set()

    def settle(pending: list[int]) -> None:
        while pending:
            made = made_by(row := pending.pop())
            for register in steps[row].results if made else ():
                if not made <= origins[register]:
                    origins[register] |= made
                    pending += readers[register]

    settle(list(seeds))
    mixed = [each for each in origins if not all(map(made_by, makers[each]))]
    for each in mixed:
        origins[each].add(None)
    settle([row for each in mixed for row in readers[each]])
    return origins
