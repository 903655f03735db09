"""Comparing two runs of a program, whose launches share no address and no allocation id.

`tensors` pairs the memory of two launches by argument offset, `roles` sorts that into inputs and outputs, `launches`
judges one pair of launches, and `captures` pairs them all and names the first at fault.
"""

from rrlab.comparison.runs.captures import CaptureComparison
from rrlab.comparison.runs.launches import LaunchComparison

__all__ = ["CaptureComparison", "LaunchComparison"]
