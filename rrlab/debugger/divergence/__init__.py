"""`first_divergence`: where two runs of one block part."""

from rrlab.debugger.debugger import Debugger
from rrlab.debugger.divergence.backtracking import from_outputs
from rrlab.debugger.divergence.common import Divergence
from rrlab.debugger.divergence.lockstep import in_lockstep
from rrlab.debugger.player import Player
from rrlab.errors import Error

_FEW_EDITS = 3


def first_divergence(a: Debugger, b: Debugger) -> Divergence | None:
    """Find the statement at which two runs of a block part, or None if they do not.

    Kernels with the same statements, or with a few edited in place, are compared step by step: registers, stores and
    paths. Of any others, the first output that differs is followed back for as long as both compute it alike.
    Pointers to the same place of the same allocation count as equal.

    If a run stops early, at a limit or on an error, and they have not parted by then, that is an Error.
    """
    if not isinstance(a, Debugger) or not isinstance(b, Debugger):
        raise Error('first_divergence takes two Debuggers, such as rrlab.debug(launch, block, numerics="ideal").')
    if a.launch.block != b.launch.block:
        raise Error(f"The blocks have different sizes, {a.launch.block} and {b.launch.block}.")
    players = a.cursor.player, b.cursor.player
    if (ours := players[0].clusters.shape) != (theirs := players[1].clusters.shape):
        raise Error(f"The clusters have different sizes, {ours} and {theirs}.")
    if not _are_alike(*players):
        return from_outputs(*players)
    found = in_lockstep(*players)
    stopped = [(run.steps, name, run.error) for name, run in (("a", a), ("b", b)) if run.error]
    if found is None and stopped:
        _, name, error = min(stopped)
        raise Error(f"Could not judge: the runs agree as far as both go, but {name} stops before its end. {error}")
    return found


def _are_alike(a: Player, b: Player) -> bool:
    """Two builds may have as many statements by chance, but then in another order."""
    ours, theirs = a.program.origins, b.program.origins
    if len(ours) != len(theirs):
        return False
    return sum(one.name != other.name for one, other in zip(ours, theirs, strict=True)) <= _FEW_EDITS
