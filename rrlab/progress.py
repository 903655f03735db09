"""Waits: telling the user about them, in a terminal or a notebook, and letting Ctrl-C end them."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from typing import TypeVar

_QUIET_SECONDS = 1.0
_Result = TypeVar("_Result")


def announce(message: str) -> None:
    print(f"rrlab: {message}", file=sys.stderr, flush=True)


@contextmanager
def progress_bar(label: str, total: int, unit: str, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how much is done. The bar appears only once work has gone on for a while."""
    shown = shown and _is_watched()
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


def _is_watched() -> bool:
    """Whether stderr is a terminal or a notebook's cell. In a file or a pipe, a bar is only litter."""
    stream = sys.stderr
    return stream is not None and (stream.isatty() or type(stream).__module__.startswith("ipykernel."))


def shielded(work: Callable[[], _Result]) -> _Result:
    """Do work that Ctrl-C must not break into, or could not: it ends the wait, and the work goes on unwatched."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    outcome: Future[_Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="rrlab", daemon=True).start()
    while wait([outcome], timeout=0.1).not_done:  # on Windows a wait without an end hears no Ctrl-C
        pass
    return outcome.result()
