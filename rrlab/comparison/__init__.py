"""Judging two Results: what differs, by how much, and in which block.

`pairing` lines the two sides up as one `Pair` for each output. `windows` walks a pair in pieces that fit the cache,
and a `Partition` says which block owns each element. `mismatches` finds and classifies what differs in a piece,
`tally` adds that up by block, and `Comparison` presents it.
"""

from rrlab.comparison.comparison import Comparison

__all__ = ["Comparison"]
