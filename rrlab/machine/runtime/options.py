"""How blocks are to be run."""

from dataclasses import dataclass

from rrlab.numerics.profiles import Profile


@dataclass(frozen=True)
class Options:
    threads: int | None  # None: every core, for as long as the order of blocks cannot matter
    tolerant: bool
    max_steps: int  # of one block
    max_seconds: float  # of a host thread's processor time without finishing a block
    profile: Profile
