"""Time that passes only when it is waited for, so that no test depends on the machine's load."""

import os
import time
from pathlib import Path
from types import SimpleNamespace

from rrlab import files
from rrlab.model import contents

_SECOND = 10**9


class CoarseDisk:
    """The times of the files that it writes move in steps of `tick` seconds. It starts `phase` of the way into one."""

    def __init__(self, monkeypatch, tick, phase=0):
        self._tick, self._written = round(tick * _SECOND), {}
        self._now = (2 * 10**9 * _SECOND + _SECOND // 2) // self._tick * self._tick + round(phase * self._tick)
        clock = SimpleNamespace(**vars(time) | {"time_ns": lambda: self._now, "sleep": self._sleep})
        for module in (files, contents):
            monkeypatch.setattr(module, "time", clock)
        real_stat = Path.stat

        def stat(path, **keywords):
            status = real_stat(path, **keywords)
            if path not in self._written:
                return status
            return os.stat_result(tuple(status), dict.fromkeys(["st_mtime_ns", "st_ctime_ns"], self._written[path]))

        monkeypatch.setattr(Path, "stat", stat)

    def _sleep(self, seconds):
        self._now += round(seconds * _SECOND)

    def write(self, path, data):
        path.write_bytes(data)
        self._written[path] = self._now - self._now % self._tick
        return path
