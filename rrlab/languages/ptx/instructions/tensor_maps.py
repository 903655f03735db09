"""Copies and reductions through tensor maps, and the instructions that change a map.

As a bulk copy is, each is made at once. A lane reads its map, takes its whole tile of shared memory in one access, and
makes one access for each row of the box, which is empty for a row outside the tensor.
"""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rrlab.languages.ptx.boxes import Box, BoxRow, MapFields, swizzled
from rrlab.languages.ptx.declare import Declarer, Emitter, Modifiers, expansion, having, instruction
from rrlab.languages.ptx.instructions.cluster import multicast
from rrlab.languages.ptx.instructions.copies import SIGNALS, transfer_effects
from rrlab.languages.ptx.instructions.floating import BRAINS, HALVES
from rrlab.languages.ptx.instructions.mbarrier import complete_copy
from rrlab.languages.ptx.syntax import Operand
from rrlab.machine import access, limits
from rrlab.machine.access_logs import note_outcome
from rrlab.machine.effects import LANE, MEMORY, Bits, Effects, Execution, Order, Relation, Wire, inputs, whole
from rrlab.machine.operations.memory import combine, updated
from rrlab.machine.program import Failure, require
from rrlab.machine.state import LANES, Fault, Kind, window_of
from rrlab.machine.warp import Warp, each_lane, for_all_lanes
from rrlab.model import descriptors as layout
from rrlab.model.descriptors import CHUNK, EncodedMap, Field
from rrlab.numerics.arithmetic import multiply_add
from rrlab.numerics.floats import is_nan, relu
from rrlab.numerics.formats import BF16, F16, F32, F64, PRED, S32, S64, U8, U16, U32, U64, Format
from rrlab.numerics.lanes import Buffer, Cell, Value, constant, loop, minimum, when, where

_TILE_ALIGNMENT = 128
_LONGEST_AXIS = 1 << 31  # the driver encodes twice that
_NAN = 0x7FF7  # in every 16 bits of what fills, whatever the type
_TF32_NAN = 0x7FFFE000
_TF32_TYPES = {11: layout.ELEMENTS.index(F32), 12: layout.FLUSHING}  # by tensormap.replace's number
_REDUCED: dict[str, tuple[Format, ...]] = {
    "add": (U32, S32, U64, F16, BF16, F32, F64),
    **dict.fromkeys(("min", "max"), (U32, S32, U64, S64, F16, BF16)),
    **dict.fromkeys(("inc", "dec"), (U32,)),
    **dict.fromkeys(("and", "or", "xor"), (U32, S32, U64)),
}

_REMAKE = "Check that a map is there, and what it was made from."
_FAILURES = [
    _PRIVATE := Failure(
        "takes its tensor map from {place}",
        "A map must be in global or constant memory, or in a parameter that is __grid_constant__.",
    ),
    _MALFORMED := Failure("finds no valid tensor map at {place}", _REMAKE),
    _OTHER_RANK := Failure("has a tensor map whose rank is {value}", _REMAKE),
    _OTHER_MODE := Failure("has the other mode, tiled or im2col, than its tensor map at {place}", _REMAKE),
    _TOO_LONG := Failure("has a tensor map with an axis of {value:,}, which is more than 2^31", "A card faults too."),
    _UNALIGNED := Failure("starts at byte {value} of a row, which is not a multiple of 16", "A card faults too."),
    _NEGATIVE := Failure("stores at a negative coordinate", "A card faults too."),
    _OUTSIDE := Failure("starts outside the corners of its tensor map at {place}", "A card faults too."),
    _PADDED := Failure("stores through a tensor map whose corners lie outside the tensor", "A card faults too."),
    _OTHER_TYPE := Failure("cannot reduce the type of its tensor map at {place}", "A card faults too."),
    _TOO_MANY := Failure(f"moves {{value:,}} rows in one warp, and the limit is {limits.TENSOR_ROWS:,}", _REMAKE),
]
_RANKS = {"tiled": "1d 2d 3d 4d 5d", "im2col": "3d 4d 5d"}


def _modes(opcode: str, operands: str, im2col: str, **choices: str) -> Declarer:
    """A load in im2col has offsets, and a store has none."""
    opcode, offsets = f"{opcode}{{.L2::cache_hint}}", ", {offsets}:b16" if im2col == "im2col" else ""
    tiled = instruction(f"{opcode}{{.tile}} {operands}, policy:b64?", rank=_RANKS["tiled"], **choices)
    other = instruction(f"{opcode}.{im2col} {operands}{offsets}, policy:b64?", rank=_RANKS["im2col"], **choices)
    return lambda function: tiled(other(function))


_PLACE = "[tensor]:generic, {at}:s32"
_TO_GLOBAL = "async.bulk.tensor.rank.space.origin.bulk_group"
_STORE_SPACES = {"space": "global", "origin": "shared::cta"}


class _Move(NamedTuple):
    """All that decides the wires of one lane's copy."""

    relation: Relation
    is_load: bool
    lane: int
    access: int  # the number of the tile's
    tile: int  # its address
    tile_size: int
    last_chunk: int
    row_size: int
    pitch: int
    first: int
    sizes: tuple[int, ...]  # of the rows' accesses


def _moved(op: Modifiers, run: Execution) -> Iterator[Wire]:
    is_load = op.origin == "global"
    accesses = run.accesses[:-1] if is_load else run.accesses
    tiles = [number for number, each in enumerate(accesses) if window_of(int(each.addresses[0])) == "shared"]
    for number, following in itertools.pairwise([*tiles, len(accesses) + 1]):
        stored, tile, *rows = accesses[number - 1 : following - 1]
        lane, fields = int(stored.lanes.argmax()), EncodedMap.of(run.read(int(stored.addresses[0]), layout.SIZE))
        start = 0 if fields[layout.INTERLEAVE] else int(run.values("at").astype(np.int32)[lane])
        is_padded = fields[layout.SWIZZLE] and not fields[layout.INTERLEAVE]
        relation = Relation.CONVERT if is_load and fields[layout.ROUNDS_TO_TF32] else Relation.COPY
        move = _Move(
            Relation.COMPUTE if "reduce" in op.words else relation,
            is_load,
            lane,
            access=number,
            tile=int(tile.addresses[0]),
            tile_size=tile.size,
            last_chunk=(1 << fields[layout.SWIZZLE]) - 1,
            row_size=fields.row_size,
            pitch=CHUNK << fields[layout.SWIZZLE] if is_padded else fields.row_size,
            first=max(-start, 0) * fields.element_size,
            sizes=tuple(row.size for row in rows),
        )
        yield from _wires(move)
    if is_load:
        yield from updated(run, -1)


@functools.lru_cache(maxsize=64)
def _wires(move: _Move) -> list[Wire]:
    """One for each chunk. What fills has none, and the gaps that a swizzle leaves in a tile stay as they were."""
    lanes, wires = np.equal(LANE, move.lane), []
    for place in range(0, move.tile_size, CHUNK):
        row, byte = divmod(swizzled(move.tile + place, move.last_chunk) - move.tile, move.pitch)
        in_tile, inside = Bits(MEMORY, move.access, 8 * place, 8 * CHUNK), byte - move.first
        if row >= len(move.sizes) or byte >= move.row_size:
            wires += [Wire(Relation.COPY, in_tile, in_tile, lanes)] if move.is_load else []
        elif 0 <= inside < move.sizes[row]:
            width = 8 * min(move.sizes[row] - inside, CHUNK)
            ends = in_tile._replace(width=width), Bits(MEMORY, move.access + 1 + row, 8 * inside, width)
            target, source = ends if move.is_load else reversed(ends)
            sources = (target, source) if move.relation is Relation.COMPUTE else (source,)
            wires += [Wire(move.relation, target, each, lanes) for each in sources]
    return wires


def _effects(op: Modifiers) -> Effects:
    return replace(transfer_effects(op), flow=functools.partial(_moved, op), controls=("at", "offsets", "policy"))


@_modes(
    f"cp.async.bulk.tensor.rank.space.origin.{SIGNALS}",
    f"[tile], {_PLACE}, [barrier]",
    "im2col",
    space="shared::cta shared::cluster",
    origin="global",
)
@having(_effects, _FAILURES)
def tensor_load(
    op: Modifiers, warp: Warp, tile: Value, tensor: Value, at: list[Value], barrier: Value, offsets: list[Value] | None
) -> None:
    """The mbarrier hears of all the box's bytes, also of those that fill."""
    sizes = Buffer.holding(warp.lane.like(0))
    for copy in _each_copy(op, warp, tile, tensor, at, offsets):
        box = copy.box
        sizes[copy.lane] = (box.rows * box.row_size).to(U32)
        filling = where(box.fields[layout.FILLS_NAN] != 0, constant(_NAN, U16, CHUNK // 2), 0).view(U8)
        rounds = box.fields[layout.ROUNDS_TO_TF32] != 0
        with box.each_row() as row:
            source, size = access.locate_range(warp, "global", copy.lane, row.address, row.size, 1)
            with loop(box.row_size, CHUNK) as byte:
                chunk, inside = Cell(filling), byte - row.first
                with when(inside < size, likely=True):
                    chunk.value = _read(source, inside, size - inside, filling)
                    with when(rounds, likely=False):
                        chunk.value = _as_tf32(chunk.value, size - inside)
                place = copy.place(row, byte)
                with when(place < copy.tile_size, likely=True):
                    copy.tile[place] = chunk.value
    complete_copy(warp, op.space, tile, barrier, sizes.read(0, LANES))


@expansion(
    f"cp.async.bulk.tensor.rank.shared::cluster.global.{SIGNALS}.multicast::cluster"
    "{.L2::cache_hint}{.tile,.im2col} tile, tensor, barrier, offsets?, mask, policy?",
    rank=_RANKS["tiled"],
)
def tensor_multicast(code: Emitter, op: Modifiers, *operands: Operand) -> None:
    multicast(code, op, operands, barrier=2)


@_modes(f"cp.{_TO_GLOBAL}", f"{_PLACE}, [tile]", "im2col_no_offs", **_STORE_SPACES)
@_modes(
    f"cp.reduce.{_TO_GLOBAL}.operation",
    f"{_PLACE}, [tile]",
    "im2col_no_offs",
    operation=" ".join(_REDUCED),
    **_STORE_SPACES,
)
@having(_effects, _FAILURES)
def tensor_store(op: Modifiers, warp: Warp, tensor: Value, at: list[Value], tile: Value) -> None:
    """Chunks that lie outside the tensor are left out. One that the end of a row cuts is written whole."""
    for copy in _each_copy(
        op, warp, tile, tensor, at, [warp.lane.like(0)] * (len(at) - 2) if op.im2col_no_offs else None
    ):
        with copy.box.each_row() as row:
            size = row.size + (CHUNK - 1) & -CHUNK
            target, size = access.locate_range(
                warp, "global", copy.lane, row.address, size, 1, write=True, least=row.size
            )
            changes = Cell(constant(0, PRED))
            with access.locked(warp, needed=bool(op.operation)), loop(size, CHUNK) as byte:
                chunk, place = Cell(constant(0, U8, CHUNK)), copy.place(row, byte)
                with when(place < copy.tile_size, likely=True):
                    chunk.value = copy.tile.read(place, CHUNK)
                old = _read(target, byte, size - byte, chunk.value)
                if op.operation:
                    _reduce(op.operation, copy.box.fields[layout.TYPE], old, chunk)
                _write(target, byte, size - byte, chunk.value)
                changes.value |= (chunk.value != old).any()
            # CUTLASS has a whole warp store the same box, which is no race.
            note_outcome(warp, changes.value.to(U32) << copy.lane.to(U32))


class _TensorCopy(NamedTuple):
    """Of one lane. Only `tile_size` bytes of the tile are there, if accesses out of range are being tolerated."""

    lane: Value
    box: Box
    address: Value  # of the tile
    tile: Buffer
    tile_size: Value

    def place(self, row: BoxRow, byte: Value) -> Value:
        return self.box.swizzled(self.address + row.number * self.box.pitch + byte) - self.address


def _each_copy(
    op: Modifiers, warp: Warp, tile: Value, tensor: Value, at: list[Value], offsets: list[Value] | None
) -> Iterator[_TensorCopy]:
    """Yields once, within the loop over the lanes."""
    rank, is_load = int(op.rank[0]), op.origin == "global"
    require(len(at) == rank, f"it takes {rank} coordinates, not {len(at)}")
    require(offsets is None or len(offsets) == rank - 2, f"it takes {rank - 2} offsets")
    tiles, maps = (Buffer.holding(for_all_lanes(each).to(U64)) for each in (tile, tensor))
    rows = Cell(constant(0, U64))
    with each_lane(warp.mask) as lane:
        address, refuse = maps[lane], functools.partial(_refuse, warp, lane)
        refuse(access.is_in_window("shared", address) | access.is_in_window("local", address), _PRIVATE, address)
        stored, size = access.locate_range(warp, None, lane, address, address.like(layout.SIZE), layout.ALIGNMENT)
        refuse(size < layout.SIZE, _MALFORMED, address)
        fields, start = MapFields(stored), [each[lane].to(S64) for each in at]
        box = Box(fields, start, None if offsets is None else [each[lane].to(S64) for each in offsets])
        refuse(box.is_malformed, _MALFORMED, address)
        refuse(fields[layout.LAST_AXIS] != rank - 1, _OTHER_RANK, fields[layout.LAST_AXIS] + 1)
        refuse(fields[layout.IS_IM2COL] != int(offsets is not None), _OTHER_MODE, address)
        refuse(box.longest > _LONGEST_AXIS, _TOO_LONG, box.longest)
        refuse(box.start % CHUNK != 0, _UNALIGNED, box.start & 0xFFFFFFFF)
        refuse(box.starts_outside, _OUTSIDE, address)
        if not is_load:
            refuse(functools.reduce(minimum, start) < 0, _NEGATIVE, address)
            refuse(box.has_padding, _PADDED, address)
        if "reduce" in op.words:
            refuse(constant(_types_of(op.operation), S64) >> fields[layout.TYPE] & 1 == 0, _OTHER_TYPE, address)
        rows.value += box.rows
        refuse(rows.value > limits.TENSOR_ROWS, _TOO_MANY, rows.value)
        space = op.space if is_load else op.origin
        held = access.locate_range(warp, space, lane, tiles[lane], box.tile_size, _TILE_ALIGNMENT, write=is_load)
        yield _TensorCopy(lane, box, tiles[lane], *held)
    warp.note_progress()


def _refuse(warp: Warp, lane: Value, condition: Value, failure: Failure, value: Value) -> None:
    with when(condition, likely=False):
        warp.describe_fault(Fault.OWN, lane, value, _FAILURES.index(failure))
        warp.fail()


def _read(memory: Buffer, start: Value, room: Value, rest: Value) -> Value:
    """A chunk, of which only `room` bytes may be there."""
    chunk = Buffer.holding(rest)
    with when(room >= CHUNK, likely=True):
        chunk[0] = memory.read(start, CHUNK)
    with when(room < CHUNK, likely=False), loop(room) as byte:
        chunk[byte] = memory[start + byte]
    return chunk.read(0, CHUNK)


def _write(memory: Buffer, start: Value, room: Value, chunk: Value) -> None:
    with when(room >= CHUNK, likely=True):
        memory[start] = chunk
    with when(room < CHUNK, likely=False), loop(room) as byte:
        memory[start + byte] = chunk[byte]


def _as_tf32(chunk: Value, size: Value) -> Value:
    """Its first `size` bytes, rounded to nearest even."""
    bits = chunk.view(U32)
    rounded = where(is_nan(chunk.view(F32)), _TF32_NAN, bits + 0xFFF + (bits >> 13 & 1) & -1 << 13)
    return where(constant(range(0, CHUNK, U32.size), U64) < size, rounded, bits).view(U8)


def _types_of(operation: str) -> int:
    """A bit for each that a reduction takes."""
    return sum(1 << code for code, element in enumerate(layout.ELEMENTS) if element in _REDUCED[operation])


def _reduce(operation: str, kind: Value, old: Value, chunk: Cell) -> None:
    for code, element in enumerate(layout.ELEMENTS):
        if element in _REDUCED[operation]:
            with when(kind == code):
                as_in_shared = constant(element is F32 and code != layout.FLUSHING, PRED)
                chunk.value = combine(operation, old.view(element), chunk.value.view(element), as_in_shared).view(U8)


@instruction("fma.rn.oob{.relu}.type d, a, b, c", type=f"{HALVES} {BRAINS}")
def fma_of_filling(op: Modifiers, a: Value, b: Value, c: Value) -> Value:
    """Zero where a factor is the NaN that fills, of either sign."""
    result = where((abs(a).bits == _NAN) | (abs(b).bits == _NAN), 0, multiply_add(a, b, c))
    return relu(result) if op.relu else result


def _changed(run: Execution) -> Iterator[Wire]:
    """Each word is read, and then written."""
    for number in range(1, len(run.accesses), 2):
        for source in (whole(run, MEMORY, number - 1), *inputs(run)):
            yield Wire(Relation.COMPUTE, whole(run, MEMORY, number), source, run.accesses[number].lanes)


def _replace(fields: str, operands: str, kind: str = "b32") -> Declarer:
    syntax = f"tensormap.replace.tile.field{{.space}}.b1024.{kind} [a], {operands}"
    return instruction(syntax, field=fields, space="global shared::cta")


@_replace("global_address", "b:b64", "b64")
@_replace("global_stride", "#axis, b:b64", "b64")
@_replace("box_dim global_dim element_stride", "#axis, b:b32")
@_replace("rank", "b:b32")
@_replace("elemtype interleave_layout swizzle_mode fill_mode", "#code")
@having(lambda op: Effects(_changed, reads=True, writes=True, space=op.space))
def replace_field(op: Modifiers, warp: Warp, a: Value, axis: int | None, b: Value | None, code: int | None) -> None:
    changes = _coded(op.field, code or 0) if b is None else _given(op.field, axis or 0, b)
    for field, value in changes.items():
        word = U64 if field.width == 64 else U32
        address, low = a + field.low // word.bits * word.size, field.low % word.bits
        (old,) = access.load(warp, op.space, address, word)
        new = value.to(word) if isinstance(value, Value) else old.like(value)
        access.store(warp, op.space, address, [old & ~(field.mask << low) | (new & field.mask) << low])


def _given(name: str, axis: int, b: Value) -> dict[Field, Value | int]:
    most = len(layout.STRIDES) if name == "global_stride" else layout.MOST_AXES
    require(0 <= axis < most, f"its axis must be below {most}")
    if name == "global_stride":
        return {layout.STRIDES[axis]: b / CHUNK, layout.STRIDES_ABOVE[axis]: b / CHUNK >> 32}
    if name in ("global_address", "rank"):
        return {layout.ADDRESS if name == "global_address" else layout.LAST_AXIS: b}
    return {{"box_dim": layout.BOX, "global_dim": layout.LENGTHS, "element_stride": layout.STEPS}[name][axis]: b - 1}


def _coded(name: str, code: int) -> dict[Field, Value | int]:
    field, count = {
        "elemtype": (layout.TYPE, len(layout.ELEMENTS) + len(_TF32_TYPES)),
        "interleave_layout": (layout.INTERLEAVE, 3),
        "swizzle_mode": (layout.SWIZZLE, 4),
        "fill_mode": (layout.FILLS_NAN, 2),
    }[name]
    require(0 <= code < count, f"on sm_90, its {name} is below {count}")
    if name == "elemtype" and code in _TF32_TYPES:  # no other type clears this again
        return {field: _TF32_TYPES[code], layout.ROUNDS_TO_TF32: 1}
    return {field: code, layout.WITH_SWIZZLE: 0} if name == "swizzle_mode" else {field: code}


def _published(run: Execution) -> list[Wire]:
    return [Wire(Relation.COPY, whole(run, MEMORY, 1), whole(run, MEMORY, 0), run.accesses[1].lanes)]


@instruction(
    "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.scope.sync.aligned "
    "[target], [source], #size",
    Kind.ALIGNED,
)
@having(Effects(_published, reads=True, writes=True, space="global", order=Order.MEETS))
def publish(warp: Warp, target: Value, source: Value, size: int) -> None:
    """Each lane copies a word."""
    require(size == layout.SIZE, f"it copies {layout.SIZE} bytes")
    target, source = (each + (warp.lane * U32.size).to(each.format) for each in map(for_all_lanes, (target, source)))
    access.store(warp, "global", target, access.load(warp, "shared", source, U32))


@instruction("fence.proxy.tensormap::generic.release.scope")
@instruction("fence.proxy.tensormap::generic.acquire.scope [a], #size")
@instruction("prefetch{.const,.param}.tensormap [a]")
@_modes("cp.async.bulk.prefetch.tensor.rank.L2.global", _PLACE, "im2col")
@having(lambda op: Effects(order=Order.FENCES_GLOBAL_PROXY if op.acquire else Order.NONE))
def order_tensor_maps() -> None:
    """Every copy reads its map anew, and there is no cache."""
