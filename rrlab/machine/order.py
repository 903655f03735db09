"""Order a function's basic blocks so that a warp reconverges where a card's does.

The scheduler runs the lanes at the lowest row first. That brings lanes together again if every block comes before the
blocks that it leads to, and a loop comes before its exits. Compilers often put a rare path last instead.
"""

import heapq
from collections import Counter, defaultdict
from itertools import chain

from rrlab.machine.program import Step
from rrlab.machine.registers import Label
from rrlab.machine.state import JUMPS, Kind

_Code = list[Step | Label]
_Edges = list[list[int]]


def order_blocks(code: _Code, end: Label) -> _Code:
    """`end` is the label that will follow the code."""
    blocks = _split(code)
    numbers = {item: number for number, block in enumerate(blocks) for item in block if isinstance(item, Label)}
    numbers[end] = len(blocks)
    jumps = [[numbers[label] for label in _targets(block[-1]) if label in numbers] for block in blocks]
    goes_on = [_falls_through(block[-1], bool(targets)) for block, targets in zip(blocks, jumps, strict=True)]
    successors = [
        [each for each in ([number + 1, *targets] if goes_on[number] else targets) if each < len(blocks)]
        for number, targets in enumerate(jumps)
    ]
    order = _schedule(successors) if blocks else []

    labels = [Label("next") for _ in blocks] + [end]
    following = dict(zip(order, [*order[1:], len(blocks)], strict=False))
    parted = {number for number in order if goes_on[number] and following[number] != number + 1}
    ordered: _Code = []
    for number in order:
        if number - 1 in parted:
            ordered.append(labels[number])
        ordered += blocks[number]
        if number in parted:
            origin = next(item for item in chain(blocks[number][::-1], code) if isinstance(item, Step)).origin
            ordered.append(Step(Kind.BRANCH, origin, None, (), (), target=labels[number + 1]))
    return ordered


def _split(code: _Code) -> list[_Code]:
    blocks: list[_Code] = []
    for item in code:
        last = blocks[-1][-1] if blocks else None
        if last is None or (isinstance(last, Step) and (isinstance(item, Label) or last.kind in JUMPS)):
            blocks.append([])
        blocks[-1].append(item)
    return blocks


def _targets(item: Step | Label) -> list[Label]:
    return [each for each in (item.target, *item.sources) if isinstance(each, Label)] if isinstance(item, Step) else []


def _falls_through(last: Step | Label, jumps_within: bool) -> bool:
    """A jump out of the function is a call, and comes back."""
    return isinstance(last, Label) or last.guard is not None or not (jumps_within or last.kind is Kind.EXIT)


def _schedule(successors: _Edges) -> list[int]:
    """A block is ready once all that lead to it are placed. Of those, the deepest in loops goes first."""
    reached, back_edges = _search(successors)
    forward = {number: [each for each in successors[number] if (number, each) not in back_edges] for number in reached}
    depths = _loop_depths(forward, back_edges)
    waiting = Counter(each for targets in forward.values() for each in targets)
    order, ready = [], [(0, 0)]
    while ready:
        order.append(number := heapq.heappop(ready)[1])
        for each in forward[number]:
            waiting[each] -= 1
            if not waiting[each]:
                heapq.heappush(ready, (-depths[each], each))
    return order + [number for number in range(len(successors)) if number not in reached]


def _search(successors: _Edges) -> tuple[set[int], set[tuple[int, int]]]:
    """The blocks that can be reached, and the edges that close loops."""
    reached, back_edges, path = {0}, set(), {0: iter(successors[0])}
    while path:
        number = next(reversed(path))
        following = next(path[number], None)
        if following is None:
            path.popitem()  # unlike del, it leaves no gap for reversed() to walk over
        elif following in path:
            back_edges.add((number, following))
        elif following not in reached:
            reached.add(following)
            path[following] = iter(successors[following])
    return reached, back_edges


def _loop_depths(forward: dict[int, list[int]], back_edges: set[tuple[int, int]]) -> Counter[int]:
    """In how many loops each block lies, not counting one that it is the head of."""
    predecessors, ends = defaultdict(list), defaultdict(list)
    for number, targets in forward.items():
        for each in targets:
            predecessors[each].append(number)
    for number, head in back_edges:
        predecessors[head].append(number)
        ends[head].append(number)
    depths: Counter[int] = Counter()
    for head, pending in ends.items():
        body = {head}
        while pending:
            if (number := pending.pop()) not in body:
                body.add(number)
                pending += predecessors[number]
        depths.update(body - {head})
    return depths
