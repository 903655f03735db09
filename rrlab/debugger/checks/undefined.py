"""Reads of registers and shared memory that nothing has written, and where those values go.

Each statement that makes such a read is an *origin*. Every byte of every register and of memory is marked with the
origins that it depends on.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from rrlab.debugger.checks import fragments
from rrlab.debugger.checks.history import Access, Event, History, lanes_in, operands_of, size_of
from rrlab.debugger.checks.marked_memory import MarkedMemory
from rrlab.debugger.checks.origins import REGISTER, Origins
from rrlab.debugger.checks.spread import Marks, Operands, by_lane, spread, union, union_of_all
from rrlab.debugger.operands import layout_in_memory
from rrlab.languages.ptx.syntax import Not, Register
from rrlab.machine.allocate import lasting_registers
from rrlab.machine.program import Item
from rrlab.machine.state import ALL_LANES, LANES, Kind
from rrlab.numerics.layouts import moved_layout

_ADDRESSES = ("a", "target", "source", "barrier", "stride", "a_descriptor", "b_descriptor")


def find_undefined(history: History) -> None:
    follower = _Follower(history)
    for event in _as_they_take_effect(history):
        follower.see(event)
    follower.memory.find_outputs()
    follower.origins.report(history)


def _as_they_take_effect(history: History) -> Iterator[Event]:
    """Lanes that wait for others run their statement when the last has come."""
    waiting: dict[int, list[Event]] = {}
    for event in history.events():
        if event.active in (0, ALL_LANES) or event.step.kind not in (Kind.COLLECTIVE, Kind.ALIGNED):
            yield event
        elif event.step.kind is Kind.COLLECTIVE:
            waiting.setdefault(history.trace.completion(event.entry, int(event.threads[0])), []).append(event)
        if waiting:
            yield from waiting.pop(event.entry, ())


class _Follower:
    def __init__(self, history: History) -> None:
        self._history, lowered = history, history.program.lowered
        self.origins = Origins()
        self.memory = MarkedMemory(history, self.origins)
        exposed = set(lasting_registers(lowered.code)) - set(lowered.machine.values())
        self._unwritten = [dict.fromkeys(exposed, ALL_LANES) for _ in range(history.warps)]
        self._marks: list[dict[Item, Marks]] = [{} for _ in range(history.warps)]

    def see(self, event: Event) -> None:
        step, marks, unwritten = event.step, self._marks[event.warp], self._unwritten[event.warp]
        guard = step.guard.predicate if isinstance(step.guard, Not) else step.guard
        doubt = None if guard is None else self._read(event, guard, event.mask)
        found, sources = {}, step.sources if event.active else ()
        if event.accesses and step.statement.opcode.startswith("wgmma") and not self._adds(event):
            sources = sources[len(step.results) :]
        for item in sources:
            if (item in marks or item in unwritten) and (each := self._read(event, item, event.active)) is not None:
                found[item] = each
        results = None
        if step.form is None:
            for each in found.values():
                self.origins.decide(event, each[event.lanes], "the course of the threads")
        elif found or event.accesses:
            results = self._apply(event, found)
        if step.results:
            self._write(event, results)
        if doubt is not None:
            self._doubt(event, doubt)

    def _read(self, event: Event, item: Item, mask: int) -> Marks | None:
        """The marks of a register, if it has any."""
        if not isinstance(item, Register):
            return None
        marks = self._marks[event.warp].get(item)
        missing = self._unwritten[event.warp].get(item, 0) & mask
        if missing and not _is_machinery(event):
            lanes = lanes_in(missing)
            marks = np.zeros((LANES, size_of(item)), object) if marks is None else marks.copy()
            marks[lanes] = self.origins.add(event, REGISTER, lanes, item.name)
        return marks

    def _write(self, event: Event, results: list[Marks] | None) -> None:
        marks, unwritten = self._marks[event.warp], self._unwritten[event.warp]
        is_cleared = _is_machinery(event) and event.step.form is not None and event.step.form.op.mnemonic == "mov"
        for number, register in enumerate(event.step.results):
            if is_cleared and event.step.statement.opcode.startswith("the start") and register.name != "stack":
                unwritten[register] = unwritten.get(register, 0) | event.active
            elif register in unwritten and (left := unwritten.pop(register) & ~event.active):
                unwritten[register] = left
            if results is None and (register not in marks or event.active == ALL_LANES):
                marks.pop(register, None)
                continue
            new = marks.pop(register).copy() if register in marks else np.zeros((LANES, size_of(register)), object)
            new[event.lanes] = 0 if results is None else np.broadcast_to(results[number], new.shape)[event.lanes]
            if new.any():
                marks[register] = new

    def _doubt(self, event: Event, guard: Marks) -> None:
        """An undefined guard leaves open whether the statement runs."""
        lanes, marks = lanes_in(event.mask), self._marks[event.warp]
        if not event.step.results:
            self.origins.decide(event, guard[lanes], "the guard")
        for register in event.step.results:
            marks[register] = marks.get(register, np.zeros((LANES, size_of(register)), object)).copy()
            marks[register][lanes] |= guard[lanes]

    def _apply(self, event: Event, found: dict[Item, Marks]) -> list[Marks] | None:
        assert event.step.form
        op = event.step.form.op
        images = [self.memory.load(event, each) for each in event.accesses if not each.writes or _updates(event)]
        if not found and all(image is None for image in images):
            for access in event.accesses:
                if access.writes:
                    self.memory.store(event, access, None)
            return None
        operands = {
            name: [found.get(item, np.zeros((LANES, size_of(item)), object)) for item in items]
            for name, items in operands_of(event.step).items()
        }
        if op.mnemonic == "sust" or op.mnemonic == "sured":
            self.origins.reach_surface(event, by_lane(operands)[event.lanes])
            return None
        if not event.accesses:
            return spread(self._history, event, operands)
        reads = [each for each in event.accesses if not each.writes or _updates(event)]
        loaded = [
            np.zeros((len(access.lanes), access.size), object) if image is None else image
            for access, image in zip(reads, images, strict=True)
        ]
        if op.mnemonic == "wgmma":
            return self._multiply(event, operands, loaded)
        address = by_lane({name: operands[name] for name in _ADDRESSES if name in operands})
        self.origins.decide(event, address[event.lanes], "an address")
        self._store_all(event, operands, reads, loaded)
        return [each | address for each in self._results(event, reads, loaded)]

    def _results(self, event: Event, reads: list[Access], loaded: list[Marks]) -> list[Marks]:
        assert event.step.form
        op, results = event.step.form.op, event.step.results
        if results and (layout := layout_in_memory(op)):
            return list(fragments.loaded(layout, np.concatenate(loaded, axis=None)))
        if op.mnemonic not in ("ld", "ldu"):
            return [_each_lane(reads, loaded)] * len(results)
        whole = np.zeros((LANES, reads[0].size), object)
        whole[reads[0].lanes] = loaded[0]
        return [
            np.hstack([part, (part[:, -1:] * op.element().is_signed).repeat(size_of(register) - part.shape[1], axis=1)])
            for register, part in zip(results, np.hsplit(whole, len(results)), strict=True)
        ]

    def _store_all(self, event: Event, operands: Operands, reads: list[Access], loaded: list[Marks]) -> None:
        assert event.step.form
        op, writes = event.step.form.op, [each for each in event.accesses if each.writes]
        if writes and (layout := layout_in_memory(op)):
            ends = list(itertools.accumulate(len(each.lanes) * each.size for each in writes))
            pieces = np.split(fragments.stored(layout, np.array(operands["b"])), ends)
            for access, piece in zip(writes, pieces, strict=False):
                self.memory.store(event, access, piece.reshape(-1, access.size))
            return
        copied = {tuple(access.lanes): image for access, image in zip(reads, loaded, strict=True)}
        for access in writes:
            image = copied.get(tuple(access.lanes))
            if op.mnemonic == "st" and access is writes[0]:
                image = np.hstack([each[access.lanes, : op.element().size] for each in operands["b"]])
            elif op.mnemonic != "cp" or image is None or image.shape[1] != access.size:
                old = _each_lane(reads, loaded) * ("exch" not in op.words)
                image = (old | by_lane(operands, "bc"))[access.lanes].repeat(access.size, axis=1)
                for address in np.unique(access.addresses) if _updates(event) else ():
                    image[access.addresses == address] = union_of_all(image[access.addresses == address])
            self.memory.store(event, access, image)

    def _multiply(self, event: Event, operands: Operands, loaded: list[Marks]) -> list[Marks]:
        """wgmma reads A, unless that is in registers, and then B in tiles of eight columns."""
        assert event.step.form
        form = event.step.form
        flags = {binding.parameter.name: binding.value for binding in form.bindings}

        def tile(image: Marks, flag: str) -> Marks:
            return fragments.loaded(moved_layout(len(image) // 8, transposed=bool(flags.get(flag))), image)

        a = np.array(operands["a"]) if "a" in operands else tile(loaded.pop(0), "trans_a")
        addends = np.split(np.array(operands["d"]), len(loaded))
        layouts = fragments.product_layouts(form.op)
        return [
            register
            for b, c in zip(loaded, addends, strict=True)
            for register in fragments.through_product(layouts, a, tile(b, "trans_b"), c)
        ]

    def _adds(self, event: Event) -> bool:
        """Whether a wgmma reads D."""
        return bool(self._history.bytes(event, operands_of(event.step)["scale_d"][0]).any())


def _each_lane(reads: list[Access], loaded: list[Marks]) -> Marks:
    marks = np.zeros((LANES, 1), object)
    for access, image in zip(reads, loaded, strict=True):
        marks[access.lanes] |= union(image)
    return marks


def _updates(event: Event) -> bool:
    return event.step.statement.opcode.startswith(("atom", "red", "mbarrier.arrive"))


def _is_machinery(event: Event) -> bool:
    """Whether the row belongs to the start or the end of a function, and to no statement."""
    return event.step.statement.opcode.startswith("the ")
