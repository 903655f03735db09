"""Hold the declared effects of operations to their handlers, on the steps of a real block."""

import numpy as np

import rrlab
from rrlab.debugger.cells import TracedExecution
from rrlab.machine.effects import LANE, MEMORY, Passing, Relation, Strength
from rrlab.machine.runtime.block import view_of
from rrlab.machine.state import LANES

_TRIALS = 6


def broken_declarations(launch, seen=None, **options):
    """The opcodes of block 0 that break their effects. Forms in `seen` are passed over, and the others added."""
    player, random = rrlab.debug(launch, **options).cursor.player, np.random.default_rng(0)
    seen, broken, entries = set() if seen is None else seen, [], player.trace.entries
    for entry in np.flatnonzero(entries["active"][:-1]).tolist():
        step = player.trace.step_of(entry)
        if step.form and step.form not in seen and (run := TracedExecution(player, entry)).completion == entry:
            seen.add(step.form)
            if not (_accesses_fit(run) and all(_holds(run, random) for _ in range(_TRIALS))):
                broken.append(step.origin.opcode)
    return broken


def _accesses_fit(run):
    reads = any(not each.writes for each in run.accesses)
    return run.effects.reads >= reads and run.effects.writes >= any(each.writes for each in run.accesses)


def _holds(run, random):
    """One bit of one result stays when all that has no wire to it changes, and equals the bit that it copies."""
    targets = [(name, item) for name, (items, _) in run.results.items() for item in range(len(items))]
    targets += [(MEMORY, number) for number, each in enumerate(run.accesses) if each.writes and each.lanes.any()]
    if not targets:
        return True
    target = targets[random.integers(len(targets))]
    lane, before = random.choice(_lanes(run, target)), _state(run, run.sources, run.entry)
    after = _state(run, run.results, run.entry + 1)[target]
    bit = random.integers(after.shape[1])

    matters = {key: np.zeros(bits.shape, bool) for key, bits in before.items()}
    for key, other, low, width, is_copy in _sources(run, target, lane, bit):
        matters[key][other, low : low + width] = True
        if is_copy and before[key][other, low] != after[lane, bit]:
            return False
    with_noise = _run_with_noise(run, matters, random)
    return with_noise is None or with_noise[target][lane, bit] == after[lane, bit]


def _lanes(run, target):
    """Of several lanes that write one place, only the last to take effect leaves its value."""
    if target[0] != MEMORY:
        return LANE[run.members]
    lanes, addresses, *_ = run.accesses[target[1]]
    order = LANE[lanes] if run.effects.strength is Strength.ATOMIC else LANE[lanes][::-1]
    return list(dict(zip(addresses[order], order, strict=True)).values())


def _sources(run, target, lane, bit):
    product = run.product
    d = product and product.d
    places = np.argwhere((d.item == target[1]) & (d.lane == lane) & (d.low == bit - bit % d.format.bits)) if d else ()
    for number, row, column in places:
        for matrix, place in (
            (product.a, np.s_[row, :]),
            (product.b, np.s_[product.b_rows(number, row), column]),
            (product.c, np.s_[row, [column]]),
        ):
            for item, other, low in zip(*(each[number][place] for each in matrix[1:4]), strict=True):
                if matrix is not product.c or product.adds:
                    yield (matrix.operand, item), other, low, matrix.format.bits, False
    for relation, to, source, lanes, _ in run.wires:
        other = LANE if source.lane is None else source.lane
        start, size, other, low, width = (
            int(np.broadcast_to(each, LANES)[lane]) for each in (to.low, to.width, other, source.low, source.width)
        )
        if to[:2] == target and lanes[lane] and start <= bit < start + size:
            if relation in (Relation.COPY, Relation.BITWISE):
                low, width = low + bit - start, 1
            yield source[:2], other, low, width, relation is Relation.COPY


def _run_with_noise(run, matters, random):
    """The results of the step, or None if the noise makes it fault."""
    player = run.player
    player.seek(run.entry)
    fixed = {*run.effects.controls, *(name for name, each in run.operands.items() if each.passing is Passing.ADDRESS)}
    kept = {}  # by the host address of a byte, which several operands may share
    for key, flags in matters.items():
        masks = (
            np.packbits(flags | (key[0] in fixed), axis=None, bitorder="little").reshape(LANES, -1)
            if flags.shape[1] > 1
            else None
        )
        for lane, data in _bytes(run, run.sources, key):
            mask = masks[lane] if masks is not None else np.packbits(flags[:, 0] | (key[0] in fixed), bitorder="little")
            for byte in range(len(data)):
                _, bits = kept.get(data.ctypes.data + byte, (None, 0))
                kept[data.ctypes.data + byte] = data[byte : byte + 1], bits | int(mask[byte])
    saved = [(byte, byte[0]) for byte, _ in kept.values()]
    guard = run.step.predicate
    guard_bytes = _file(run, guard).copy() if guard else None
    for (byte, bits), noise in zip(kept.values(), random.integers(256, size=len(kept)).tolist(), strict=True):
        byte[0] ^= noise & ~bits & 255
    if guard:
        _file(run, guard)[:] = guard_bytes
    results = _state(run, run.results, run.entry + 1)
    has_faulted = player.machine.block["fault"][0] != 0
    for byte, value in saved:
        byte[0] = value
    player.seek(0)
    return None if has_faulted else results


def _state(run, operands, time):
    """[lane][bit] of each item of some operands, and of the memory of each access."""
    run.player.seek(time)
    keys = [(name, item) for name, (items, _) in operands.items() for item in range(len(items))]
    state = {}
    for key in (*keys, *((MEMORY, number) for number in range(len(run.accesses)))):
        width = 8 * run.accesses[key[1]].size if key[0] == MEMORY else operands[key[0]].items[key[1]].width
        state[key] = bits = np.zeros((LANES, width), np.uint8)
        for lane, data in _bytes(run, operands, key):
            bits[np.s_[:, 0] if width == 1 else lane] = np.unpackbits(data, bitorder="little")
    return state


def _bytes(run, operands, key):
    """Writable views, by lane. A predicate has one for all lanes."""
    if key[0] != MEMORY:
        item = operands[key[0]].items[key[1]]
        return list(enumerate(_file(run, item).reshape(1 if item.width == 1 else LANES, -1)))
    lanes, addresses, size, _ = run.accesses[key[1]]
    segments = run.player.machine.segments
    found = []
    for lane in LANE[lanes].tolist():
        offsets = addresses[lane] - segments["base"]
        number = np.flatnonzero((offsets >= 0) & (offsets < segments["size"]))[0]
        found.append((lane, view_of(segments[number], LANES * run.warp + lane)[offsets[number] :][:size]))
    return found


def _file(run, item):
    start = run.player.executable.slots.offsets[item]
    return run.player.machine.registers.view(np.uint8)[run.warp, start : start + LANES * item.width // 8]
