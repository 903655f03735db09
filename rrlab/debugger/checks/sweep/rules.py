"""Tabulate what compiled code must know of each row, all of it from the declared effects."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.checks.sweep.flows import doubtful_reads, retrying_rows, waiting_rows
from rrlab.debugger.checks.sweep.records import RULE, Fence
from rrlab.debugger.names import sources_of
from rrlab.machine.assemble import Executable
from rrlab.machine.effects import Effects, Flight, Mailbox, Order, Scope, Strength
from rrlab.machine.program import Form, Role
from rrlab.machine.registers import Constant, Register
from rrlab.machine.state import Kind

_BARRIERS = (Kind.SYNC, Kind.ARRIVE)
_ACTING = (Kind.EXIT, *_BARRIERS)


class Rules:
    """`table` has a RULE for each row. Streams are numbered from 1, and only those that the program has."""

    def __init__(self, executable: Executable) -> None:
        program = self._program = executable.program
        steps, effects = program.steps, [form.operation.effects for form in program.forms]
        flights = [each for each in Flight if any(each in used.flight for used in effects)]
        self.streams = {flight: number for number, flight in enumerate(flights, 1)}
        self.fences = self._needed_fences(effects)
        by_form = {form: self._of_form(form) for form in program.forms}
        by_id = {id(step.form): step.form for step in steps if step.form}  # hashing a form is slow
        numbers = {key: number for number, key in enumerate(by_id, 1)}
        kinds = np.concatenate([np.zeros(1, RULE), *(by_form[form] for form in by_id.values())])
        table = self.table = kinds[[numbers.get(id(step.form), 0) for step in steps]]

        table["origin"] = [id(step.origin) for step in steps]
        table["continues"][1:] = np.diff(table["origin"]) == 0
        table["kind"] = [step.kind for step in steps]
        table["guard"] = table["sums"] = table["factors"] = -1
        is_barrier = np.isin(table["kind"], _BARRIERS)
        table["fences"][is_barrier] = self.fences & 1 << Fence.BLOCK
        for row in np.flatnonzero(table["kind"] == Kind.SYNC).tolist():
            table["is_convergent"][row] = is_convergent = steps[row].role is Role.CONVERGENT
            table["is_for_all"][row] = is_convergent and _is_zero(steps[row].sources[1])
        counts = (steps[row].sources[1] for row in np.flatnonzero(is_barrier).tolist())
        self.has_partial_order = (table["order"] & Order.POSTS).any() or not all(map(_is_zero, counts))
        table["waits"][list(waiting_rows(program))] = 1
        table["retries"][list(retrying_rows(program))] = 1
        table["listens"][self._listening_rows()] = 1
        self.sums = self._number_sums()
        self.registers, self.lists = self._list_registers({} if executable.is_optimised else doubtful_reads(program))
        table["acts"] = np.isin(table["kind"], _ACTING) | (table["order"] != 0) | (table["sums"] >= 0)
        table["acts"] |= table["kind"] == Kind.ALIGNED  # other lanes' collectives may complete there
        table["steps_before"][1:] = np.cumsum(1 - table["continues"])[:-1]
        busy = np.append(np.flatnonzero((table["lists"] > 0) | (table["sums"] >= 0)), len(table))
        table["next_busy"] = busy[np.searchsorted(busy, np.arange(len(table)))]

    def _needed_fences(self, effects: list[Effects]) -> int:
        uses_proxy = not self.streams.keys() <= {Flight.COPY}
        needs = {
            Fence.SHARED_PROXY: uses_proxy,
            Fence.GLOBAL_PROXY: uses_proxy,
            Fence.CLUSTER: math.prod(self._program.cluster or ()) > 1,
            Fence.BLOCK: any(each.order & Order.RELAXED for each in effects),
            Fence.BUFFERS: self._program.listing.conventions.barriers_skip_buffers,
        }
        return _bits_of(needs)

    def _of_form(self, form: Form) -> NDArray[np.void]:
        effects, rule = form.operation.effects, np.zeros(1, RULE)
        flight, kind = effects.flight, form.operation.kind
        rule["order"], rule["fences"] = effects.order, self.fences & _given_fences(effects)
        if not effects.order & Order.POSTS:  # an mbarrier counts the arrivals of any block, whatever their scope
            rule["is_narrow"], rule["is_for_block"] = effects.scope < Scope.DEVICE, effects.scope is Scope.BLOCK
        rule["is_product"] = Flight.PRODUCT in flight and effects.product is not None
        rule["is_for_cluster"] = effects.mailbox is Mailbox.CLUSTER
        rule["is_doubtful"] = effects.undefined is not None
        rule["moves_matrix"] = effects.moves_matrix
        rule["strength"] = Strength.WEAK if effects.writes else effects.strength, effects.strength
        is_steered = any(each.name in effects.controls and each.widths for each in form.operands)
        rule["is_simple"] = kind is Kind.COMPUTE and not (flight or is_steered)
        if effects.order & (Order.COMMITS | Order.AWAITS):
            rule["streams"] = sum(1 << self.streams[each] for each in flight)
            rule["pending"] = next((each.value for each in form.operands if each.name == "pending"), 0)
        elif flight:
            rule["stream"] = self.streams[flight & ~Flight.BULK_WRITE], self.streams[flight & ~Flight.BULK_READ]
            rule["uses_proxy"] = flight is not Flight.COPY
        return rule

    def _listening_rows(self) -> list[int]:
        steps = self._program.steps
        rows = self._program.rows_where(
            lambda effects: (
                effects.reads
                and effects.strength > Strength.WEAK
                and not effects.order & (Order.POSTS | Order.COLLECTS)
            )
        )
        used = {item for step in steps for item in step.sources} if rows else set()
        return [row for row in rows if not used.isdisjoint(steps[row].results)]

    def _number_sums(self) -> int:
        """Products that share results get one number, as do the steps that touch those. So it is with their factors in
        registers, and the steps that overwrite those. Returns how many numbers there are.

        Compilers copy registers that are in flight, and count on the assembler to drop those copies.
        """
        steps, table, products = self._program.steps, self.table, np.flatnonzero(self.table["is_product"]).tolist()
        sums, factors = dict[object, int](), dict[object, int]()
        for count, row in enumerate(products):
            given = sources_of(steps[row]).get("a")
            held = [each for each in given.items if isinstance(each, Register)] if given else []
            for name, numbers, registers, fresh in (
                ("sums", sums, steps[row].results, 2 * count),
                ("factors", factors, held, 2 * count + 1),
            ):
                number = next((numbers[each] for each in registers if each in numbers), fresh)
                numbers |= dict.fromkeys(registers, number)
                table[name][row] = number if registers else -1
        for row, step in enumerate(steps if products else ()):
            if not (step.effects.only_moves or table["is_product"][row]):
                touched = [sums[each] for each in (*step.results, *step.sources) if each in sums]
                overwritten = [factors[each] for each in step.results if each in factors]
                table["sums"][row] = [*touched, *overwritten, -1][0]
                table["factors"][row] = [*overwritten, -1][0]
                table["overwrites"][row] = any(each in sums or each in factors for each in step.results)
        return 2 * len(products)

    def _list_registers(self, doubts: dict[int, list[Register]]) -> tuple[int, NDArray[np.int64]]:
        """Of those that some lane may read before it has written them."""
        steps, lists = self._program.steps, [0]
        registers = dict.fromkeys(register for read in doubts.values() for register in read)
        numbers: dict[object, int] = {register: number for number, register in enumerate(registers)}
        table, names = self.table, ["guard", "lists", "reads", "writes", "undefines"]
        for row, step in enumerate(steps if numbers else ()):
            read, written = doubts.get(row, []), [numbers[each] for each in step.results if each in numbers]
            if read or written:
                guard = numbers[step.predicate] if step.predicate in read else -1
                sources = [numbers[each] for each in step.sources if each in read]
                table[names][row] = guard, len(lists), len(sources), len(written), step.role is Role.UNDEFINES
                lists += sources + written
        return len(numbers), np.array(lists, np.int64)


def _is_zero(count: object) -> bool:
    """Of the threads at a barrier, where that stands for the whole block."""
    return isinstance(count, Constant) and not count.bits


def _given_fences(effects: Effects) -> int:
    order = effects.order
    releases = bool(order & Order.RELEASES) or order & (Order.POSTS | Order.RELAXED) == Order.POSTS
    gives = {
        Fence.SHARED_PROXY: bool(order & Order.FENCES_SHARED_PROXY),
        Fence.GLOBAL_PROXY: bool(order & Order.FENCES_GLOBAL_PROXY),
        Fence.CLUSTER: releases and effects.scope >= Scope.CLUSTER,
        Fence.BLOCK: releases,
        Fence.BUFFERS: releases and effects.space != "shared",
    }
    return _bits_of(gives)


def _bits_of(fences: dict[Fence, bool]) -> int:
    return sum(1 << fence for fence, holds in fences.items() if holds)


rules_of = functools.lru_cache(maxsize=8)(Rules)
