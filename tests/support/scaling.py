"""A cluster on loopback, captures of several launches, and what it means for two Results to be the same."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

import rrlab


@contextmanager
def small_cluster(folder):
    import dask
    from distributed import Client, LocalCluster

    settings = {
        "temporary-directory": str(folder),
        "distributed.scheduler.http.routes": [],
        "distributed.deploy.lost-worker-timeout": "1h",  # or a worker that is slow to restart is given up
    }
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=None,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


class Watched(ThreadPoolExecutor):
    """Keeps the future of each task."""

    def __init__(self):
        super().__init__(2)
        self.futures = []

    def submit(self, *arguments):
        self.futures.append(super().submit(*arguments))
        return self.futures[-1]


def assert_same(expected, actual):
    for kind in ("buffers", "surfaces"):
        assert contents(getattr(actual, kind)) == contents(getattr(expected, kind))
        assert ranges(getattr(actual.writes, kind)) == ranges(getattr(expected.writes, kind))
    for name in ("origin", "numerics", "fuse", "notes", "printed", "statements"):
        assert getattr(actual, name, None) == getattr(expected, name, None)
    assert np.array_equal(actual.blocks, expected.blocks)


def contents(arrays):
    return {key: array.tobytes() for key, array in arrays.items()}


def ranges(writes):
    return {key: np.array([each.start, each.stop, each.block]).tolist() for key, each in writes.items()}


def mixed_capture(folder, names=("k_enc2", "window_f16", "m_enc1", "k_enc2")):
    """The examples' launches in one capture, and a folder with the examples' faulty ports of them."""
    root, port = folder / "capture", folder / "port"
    port.mkdir()
    for number, name in enumerate(names, 1):
        launch = rrlab.example_capture(name).launches[0]
        saved = rrlab.open_capture(launch.save(folder / f"single-{number}")).launches[0]
        target = shutil.copytree(saved.path, root / "replay" / f"replay-{number:06}-{launch.kernel}")
        (root / "ptx").mkdir(exist_ok=True)
        (root / "ptx" / f"{name}.ptx").write_bytes(rrlab.find_modules(launch.defaults.ptx, launch.kernel)[-1].data)
        shutil.copy(folder / f"single-{number}" / "rrlab.json", root)
        if "enc" in name:
            shutil.copytree(rrlab.example_port(name), port / target.name)
    return root, port


def flip_byte(path, offset):
    """Keeps the file's size and its time of modification, as a careless copy might."""
    status, data = path.stat(), bytearray(path.read_bytes())
    data[offset] ^= 0x40
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
