"""Keeping other work away from the memory of a launch that is being recorded, without ever waiting for good."""

import threading
from concurrent.futures import Future, wait

from rrlab.devices.cuda.driver import Driver
from rrlab.devices.recorder.request import Unrecordable

PATIENCE = 10.0  # seconds. A CPU could not replay what takes a GPU longer.
_SHORT_WAIT = 0.05

_CROWDED = "Another thread's call of the driver could not be kept apart from it."


class Turns:
    """Calls that may write device memory run side by side, but not beside a launch that is being recorded."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._writers: set[int] = set()  # threads that are in such a call
        self._holder: int | None = None  # the thread whose launch is being recorded
        self._is_disturbed = False
        self._is_holder_in_driver = False  # and so may be waiting for another thread

    def join(self, thread: int) -> None:
        with self._changed:
            if not self._wait_for_holder(thread):
                self._is_disturbed = True
            self._writers.add(thread)

    def take(self, thread: int) -> None:
        with self._changed:
            self._writers.discard(thread)
            self._changed.notify_all()
            if not self._wait_for_holder(thread):
                self._is_disturbed = True
                raise Unrecordable(_CROWDED)
            self._holder, self._is_disturbed, self._is_holder_in_driver = thread, False, False
            if not self._changed.wait_for(lambda: not self._writers, PATIENCE):
                raise Unrecordable(_CROWDED)

    @property
    def is_taken(self) -> bool:
        return self._holder is not None

    def set_in_driver(self, thread: int, is_in_driver: bool) -> None:
        if self._holder == thread:
            self._is_holder_in_driver = is_in_driver

    def check_undisturbed(self) -> None:
        if self._is_disturbed:
            raise Unrecordable(_CROWDED)

    def leave(self, thread: int) -> None:
        with self._changed:
            self._writers.discard(thread)
            if self._holder == thread:
                self._holder = None
            self._changed.notify_all()

    def _wait_for_holder(self, thread: int) -> bool:
        """The recorder's own work may be long, but it ends."""
        while (holder := self._holder) not in (None, thread):
            has_moved_on = self._changed.wait_for(lambda: self._holder != holder, PATIENCE)
            if not has_moved_on and self._is_holder_in_driver:
                return False
        return True


class GpuWaiter:
    """The driver can only wait without a limit, and a kernel may be waiting for what the program does next."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._latest: dict[int, Future[None]] = {}  # by context

    def finishes(self) -> bool:
        """Whether the work of the current context ends soon. A CudaError says that it faulted."""
        context = self._driver.get("cuCtxGetCurrent")
        if (earlier := self._latest.get(context)) and not wait([earlier], _SHORT_WAIT).done:
            return False
        finished = self._latest[context] = Future()
        threading.Thread(target=self._synchronise, args=(context, finished), daemon=True).start()
        if not wait([finished], PATIENCE).done:
            return False
        finished.result()
        return True

    def _synchronise(self, context: int, finished: Future[None]) -> None:
        try:
            self._driver.call("cuCtxSetCurrent", context)
            self._driver.call("cuCtxSynchronize")
        except Exception as error:
            finished.set_exception(error)
        else:
            finished.set_result(None)
