"""Take a warp's access apart into runs of neighbouring cells, and see to their bounds and what they hand over."""

from typing import Any

from rrlab.debugger.checks.sweep.clocks import collect, end_phase, mailbox_of, post, post_flight
from rrlab.debugger.checks.sweep.records import (
    COLUMN_SHIFT,
    NEVER,
    OF_MATRIX,
    PAGE_SHIFT,
    RANK_PAGES,
    STRENGTH_SHIFT,
    UNUSUAL,
    WORD,
    WRITES,
    Hazard,
    Need,
    area_at,
    as_int,
    page_at,
    rule_at,
)
from rrlab.debugger.checks.sweep.releases import keep_past
from rrlab.debugger.checks.sweep.shadow import (
    fit,
    listen,
    publish,
    read_plainly,
    touch,
    touch_plainly,
    view_of,
    write_plainly,
)
from rrlab.debugger.checks.sweep.sightings import sight
from rrlab.machine.effects import Order, Strength
from rrlab.machine.state import LANES, OFFSET_BITS, RANK_SHIFT, WINDOW_SIZE, WINDOWS
from rrlab.numerics.lanes.routines import highest_bit, integers_at
from rrlab.numerics.native import native

_SHARED, _LOCAL = WINDOWS["shared"], WINDOWS["local"]
_PAGE_SIZE = 1 << PAGE_SHIFT
_SHARED_END = _SHARED + RANK_PAGES * _PAGE_SIZE  # of the first rank
_ONE_LANE = 62  # as the logarithm of the cells that a lane has


@native
def see_access(sweep: Any, cluster: Any, access: Any, signal: Any, is_signal: bool) -> None:
    """`signal` is the last access of the same step, which for some operations is to an mbarrier."""
    rule, lanes, size, writes = rule_at(sweep.rules, sweep.row), access.mask, access.size, as_int(access.is_write)
    if lanes == 0 or size == 0:
        return
    strength, stream = rule.strength[writes], rule.stream[writes]
    if is_signal:
        strength, stream = Strength.ATOMIC.value if writes else Strength.COHERENT.value, 0
    stamp = sweep.now << sweep.time_shift | sweep.row << sweep.row_shift | strength << STRENGTH_SHIFT | writes
    stamp |= sweep.warp * LANES << COLUMN_SHIFT | UNUSUAL * (stream > 0 or (writes and strength > Strength.WEAK))
    stamp |= OF_MATRIX * rule.moves_matrix
    sweep.changed = 0 if is_signal else access.outcome
    _find_pasts(sweep, cluster, writes and not is_signal, strength, lanes)

    if sweep.edge_count and not rule.high:
        _see_edges(sweep, cluster, access, stamp)
    addresses, follows, repeats = access.addresses, 0, 0
    for lane in range(1, LANES):
        step = as_int(addresses[lane]) - as_int(addresses[lane - 1])
        follows |= (step == size) << lane
        repeats |= (step == 0) << lane
    repeats &= lanes & lanes << 1  # of the lanes at one place, the two at the ends can stand for those between
    sweep.twins = repeats & repeats >> 1 & ~(sweep.changed * writes)
    lanes &= ~sweep.twins
    is_signalled = stream > 0 and stream == sweep.signalled_stream
    follows &= 0 if size & size - 1 or is_signalled else lanes & lanes << 1
    sweep.is_plain = not (stamp & UNUSUAL or rule.listens or sweep.past or sweep.narrow_past)
    while lanes:  # from the top, as the machine stores
        lanes = _see_single_lanes(sweep, cluster, access, stamp, lanes, follows) if sweep.is_plain else lanes
        if lanes == 0:
            break
        last = highest_bit(lanes)
        first = highest_bit(~follows & (2 << last) - 1)
        lanes &= (1 << first) - 1
        # Work in flight has the column of its thread, of its warp, or of its mbarrier.
        sweep.column = -1
        if is_signalled:
            sweep.column = mailbox_of(sweep, cluster, as_int(signal.addresses[first])).number
        elif stream and stream == sweep.product_stream:
            sweep.column = sweep.warp * LANES
        sweep.stream = stream
        _see_run(sweep, cluster, stamp + (first << COLUMN_SHIFT), as_int(addresses[first]), size, last - first + 1)
    if is_signal:
        _use_mailboxes(sweep, cluster, access)


@native
def _see_single_lanes(sweep: Any, cluster: Any, access: Any, stamp: int, lanes: int, follows: int) -> int:
    """A short cut for lanes that lie apart in shared memory, each in one cell. Returns those that are left."""
    rule, size, sweep.is_shared = rule_at(sweep.rules, sweep.row), access.size, 1
    low, high = max(rule.low, _SHARED), min(rule.high if rule.high else _SHARED_END, _SHARED_END)
    view, changed = view_of(sweep, cluster), sweep.changed
    while lanes:
        lane = highest_bit(lanes)
        address = as_int(access.addresses[lane])
        if follows >> lane & 1 or address < low or address + size > high or address & size - 1:
            break
        page = page_at(cluster.pages, address - _SHARED >> PAGE_SHIFT)
        cell = page.cells + ((address & _PAGE_SIZE - 1) >> page.shift) * WORD
        if page.cells == 0 or size != 1 << page.shift:
            break
        if not touch_plainly(page, cell, stamp + (lane << COLUMN_SHIFT), changed, view):
            break
        lanes ^= 1 << lane
    return lanes


@native
def _find_pasts(sweep: Any, cluster: Any, writes: int, strength: int, lanes: int) -> None:
    """What the write hands over, to all blocks and to its own."""
    sweep.past = sweep.narrow_past = 0
    is_strong = strength > Strength.WEAK or (sweep.plain_stores_publish and lanes & lanes - 1 == 0)
    if writes and is_strong and sweep.publishes:
        if cluster.last_release > cluster.start:
            sweep.past = keep_past(sweep, cluster, cluster.released)
        if cluster.last_narrow_release > cluster.start:
            sweep.narrow_past = keep_past(sweep, cluster, cluster.narrowly_released)


@native
def _see_run(sweep: Any, cluster: Any, stamp: int, start: int, size: int, count: int) -> None:
    """Of `count` lanes whose bytes follow each other. The stamp is that of the first."""
    rule, stop, is_unwritten = rule_at(sweep.rules, sweep.row), start + size * count, 0
    sweep.is_shared = 0 <= start - _SHARED < WINDOW_SIZE
    if rule.high:
        _check_bounds(sweep, cluster, stamp, start, size, count)
    if sweep.is_shared:
        pages, origin = (
            cluster.pages,
            (start & ~OFFSET_BITS) - (start - _SHARED >> RANK_SHIFT) * RANK_PAGES * _PAGE_SIZE,
        )
    elif 0 <= start - _LOCAL < WINDOW_SIZE:
        _see_local(sweep, cluster, stamp, start - _LOCAL, size, count)
        return
    else:
        if not _find_area(sweep, start):
            return
        area = area_at(sweep.areas, sweep.area)
        if not area.keeps_reads:
            area.keeps_reads = stamp & WRITES
            if not stamp & WRITES:
                area.was_read = 1
                return
            if area.was_read:
                sweep.need = Need.RESTART.value
        pages, origin, is_unwritten = area.pages, area.start & -_PAGE_SIZE, area.is_unwritten

    is_plain = sweep.is_plain and not is_unwritten
    at = start
    while at < stop:
        page, end = page_at(pages, at - origin >> PAGE_SHIFT), min(stop, (at | _PAGE_SIZE - 1) + 1)
        if page.cells == 0 or (start | size) & (1 << page.shift) - 1:
            fit(sweep, page, start | size)
        cells, skipped = page.cells + ((at & _PAGE_SIZE - 1) >> page.shift) * WORD, at - start >> page.shift
        per_lane = highest_bit(size) - page.shift if count > 1 else _ONE_LANE
        length, done = end - at >> page.shift, 0
        if is_plain and stamp & WRITES:
            done = write_plainly(sweep, cluster, page, cells, length, stamp, skipped, per_lane)
        elif is_plain and read_plainly(sweep, cluster, cells, length, stamp, skipped, per_lane):
            done, page.has_reads = length, 1
        for cell in range(done, length):
            sweep.address = at + (cell << page.shift)
            sweep.stamp = stamp + (skipped + cell >> per_lane << COLUMN_SHIFT)
            is_first = skipped + cell & (1 << per_lane) - 1 == 0
            _see_cell(sweep, cluster, page, cells + cell * WORD, is_first, is_unwritten)
        at = end


@native
def _see_cell(sweep: Any, cluster: Any, page: Any, cell: int, is_first: bool, is_unwritten: int) -> None:
    """A lane's first cell carries what is handed over."""
    rule, stamp = rule_at(sweep.rules, sweep.row), sweep.stamp
    lane = stamp >> COLUMN_SHIFT & LANES - 1
    changes = sweep.changed >> lane & 1
    if sweep.column >= 0:
        stamp = stamp & ~((1 << sweep.thread_bits) - 1 << COLUMN_SHIFT) | sweep.column << COLUMN_SHIFT
    if is_first and rule.listens:
        listen(sweep, cluster, cell, lane)
    touch(sweep, cluster, page, cell, stamp | sweep.stream << sweep.thread_bits + COLUMN_SHIFT, changes, is_unwritten)
    if is_first and (changes or not rule.waits):  # a compare that fails releases nothing
        if sweep.past:
            publish(sweep, cluster, cell, sweep.past, rule.is_narrow)
        if sweep.narrow_past:
            publish(sweep, cluster, cell, sweep.narrow_past, 1)


@native
def _find_area(sweep: Any, address: int) -> bool:
    """Memory that no kernel can write has none."""
    for _ in range(sweep.area_count):
        area = area_at(sweep.areas, sweep.area)
        if area.start <= address < area.stop:
            return True
        sweep.area = sweep.area + 1 if sweep.area + 1 < sweep.area_count else 0
    return False


@native
def _check_bounds(sweep: Any, cluster: Any, stamp: int, start: int, size: int, count: int) -> None:
    """Against the array that the pointer was made from. Outside its regions, only those of others count."""
    rule = rule_at(sweep.rules, sweep.row)
    own = _SHARED + (start & OFFSET_BITS) if sweep.is_shared else start
    if (rule.low <= own and own + size * count <= rule.high) or sweep.is_shared != (rule.low - _SHARED >> 32 == 0):
        return
    regions, first = integers_at(sweep.regions), stamp >> COLUMN_SHIFT & LANES - 1
    for lane in range(count):
        low = own + lane * size
        stray = low if low < rule.low else max(low, rule.high)
        is_in_another = sweep.is_shared
        for region in range(sweep.region_count):
            is_in_another |= regions[2 * region] <= stray < regions[2 * region + 1]
        if stray < low + size and is_in_another:
            sweep.address, sweep.stamp = stray + start - own, stamp
            sight(sweep, cluster, Hazard.NEIGHBOUR.value, sweep.row, -1, sweep.warp, 1 << first + lane)


@native
def _see_edges(sweep: Any, cluster: Any, access: Any, stamp: int) -> None:
    """Where the array that a pointer was made from is not known, note the rows that touch both sides of a seam."""
    rule, edges, low, high = rule_at(sweep.rules, sweep.row), integers_at(sweep.edges), NEVER, 0
    for lane in range(LANES):
        is_active, address = access.mask >> lane & 1, as_int(access.addresses[lane])
        low, high = min(low, address if is_active else NEVER), max(high, address if is_active else 0)
    for edge in range(sweep.edge_count):
        if not low <= edges[edge] < high + access.size or rule.edges >> edge & 1:
            continue
        lanes = 0
        for lane in range(LANES):
            lanes |= (0 <= edges[edge] - as_int(access.addresses[lane]) < access.size) << lane
        if lanes & access.mask:
            rule.edges |= 1 << edge
            if rule.edges & rule.edges >> 1 & sweep.seams:
                sweep.address, sweep.stamp = edges[edge], stamp
                sight(sweep, cluster, Hazard.SEAM.value, sweep.row, -1, sweep.warp, lanes & access.mask)


@native
def _see_local(sweep: Any, cluster: Any, stamp: int, start: int, size: int, count: int) -> None:
    written, first = integers_at(cluster.local), stamp >> COLUMN_SHIFT & LANES - 1
    for lane in range(first, first + count):
        at = start + (lane - first) * size
        stop = at + size
        cluster.local_used = max(cluster.local_used, (stop + 31) // 32)
        while at < stop:
            length, word = min(stop - at, 32 - at % 32), (at // 32 * sweep.warps + sweep.warp) * LANES + lane
            bits = (1 << length) - 1 << at % 32
            if stamp & WRITES:
                written[word] |= bits
            elif bits & ~written[word]:
                sight(sweep, cluster, Hazard.UNWRITTEN.value, sweep.row, -1, sweep.warp, 1 << lane)
            at += length


@native
def _use_mailboxes(sweep: Any, cluster: Any, access: Any) -> None:
    rule, left = rule_at(sweep.rules, sweep.row), access.mask
    while left:
        address, lanes = access.addresses[highest_bit(left)], 0
        for lane in range(LANES):
            lanes |= (access.addresses[lane] == address) << lane
        lanes &= left
        left &= ~lanes
        mailbox = mailbox_of(sweep, cluster, as_int(address))
        if rule.order & Order.COLLECTS.value:
            collect(sweep, cluster, mailbox.completed, sweep.warp, lanes & access.outcome)
            continue
        post(sweep, cluster, mailbox.gathered, sweep.warp, lanes)
        if rule.order & Order.AWAITS.value:
            post_flight(sweep, mailbox.gathered, highest_bit(rule.streams), sweep.warp, lanes)
        if lanes & access.outcome:
            end_phase(sweep, mailbox)
