"""Judging two Results: what differs, by how much, and in which block.

`pairing` makes one `Pair` for each output, which is walked in chunks that fit the cache. A `Partition` says which block
owns each element. `tally` classifies what differs and adds it up by block, and `Comparison` presents that. `building`
runs these steps. Two runs of a program share no allocation ids: `roles` pairs their memory, and `launches` judges it.
"""
