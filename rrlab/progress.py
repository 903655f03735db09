"""Telling the user about waits, in a terminal or a notebook."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_QUIET_SECONDS = 1.0


def announce(message: str) -> None:
    print(f"rrlab: {message}", file=sys.stderr, flush=True)


@contextmanager
def progress_bar(label: str, total: int, unit: str, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how much is done. The bar appears only once work has gone on for a while."""
    first_work: float | None = None
    bar = None

    def report(done: int) -> None:
        nonlocal bar, first_work
        if not (shown and done):
            return
        first_work = first_work or time.monotonic()
        if bar is None and time.monotonic() - first_work > _QUIET_SECONDS:
            from tqdm.auto import tqdm  # slow to import, and most runs end before this

            bar = stack.enter_context(tqdm(desc=label, total=total, initial=done, unit=unit, leave=False))
        if bar is not None:
            bar.update(done - bar.n)

    with ExitStack() as stack:
        yield report
