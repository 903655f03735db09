"""Walk a graph of calls or of basic blocks, without recursion, since a stranger's code may be of any depth."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_Node = TypeVar("_Node", bound=Hashable)


def post_order(start: _Node, successors: Callable[[_Node], Iterable[_Node]]) -> list[_Node]:
    """All that `start` reaches, each after its successors, as far as cycles allow."""
    finished, seen, path = [], {start}, [(start, iter(successors(start)))]
    while path:
        node, rest = path[-1]
        if (following := next((each for each in rest if each not in seen), None)) is None:
            finished.append(node)
            path.pop()
        else:
            seen.add(following)
            path.append((following, iter(successors(following))))
    return finished
