"""`record`: write the launches of this process to a capture."""

import atexit
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from rrlab.devices.cuda.driver import Driver
from rrlab.devices.recorder.cupti import Subscription, find_cupti
from rrlab.devices.recorder.folder import Folder, new_folder
from rrlab.devices.recorder.recorder import FUNCTIONS, Recorder
from rrlab.devices.recorder.request import DEFAULT_MAX_BYTES, Request
from rrlab.files import PathLike


@contextmanager
def record(
    folder: PathLike, *, kernel: str = "", skip: int = 0, limit: int | None = None, max_bytes: int = DEFAULT_MAX_BYTES
) -> Iterator[None]:
    """Record the CUDA launches inside a `with` block to a new or empty folder, for `open_capture`.

    Of the kernels whose name contains `kernel`, the first `skip` launches are passed over and the next `limit` are
    kept. A launch that would take the folder past `max_bytes` is left out; `Capture.unrecorded` lists those and others.
    """
    request = Request("", kernel, skip, limit, max_bytes)
    Driver().initialise()
    cupti = find_cupti()
    root = new_folder(folder)
    try:
        subscription = start(replace(request, folder=str(root)), cupti)
        try:
            yield
        finally:
            subscription.cancel()
    finally:
        journal = Folder(root).close()
    if not journal.recorded:
        warnings.warn("\n".join(["Nothing was recorded.", *journal.lines()]), stacklevel=3)


def start(request: Request, cupti: str) -> Subscription:
    subscription = Subscription(cupti, FUNCTIONS, Recorder(request, Driver()).listen)
    atexit.register(subscription.cancel)  # the driver is still called after Python has ended
    return subscription
