"""The child of `run_on_device`: it opens a Vulkan device once, and runs each shader that is pickled to it."""

import os
import pickle
import sys
import tempfile
from pathlib import Path

from rrlab.devices.vulkan.device import Device, find_adapters
from rrlab.devices.vulkan.execution import DevicePipeline, StorageBuffer
from rrlab.devices.vulkan.needs import choose


def dispatch(device, file, module, contents, grid, subgroup):
    buffers = [StorageBuffer(device, len(each)) for each in contents]
    for buffer, each in zip(buffers, contents, strict=True):
        file.write_bytes(each)
        buffer.fill(file)
    DevicePipeline(device, module, dict(enumerate(buffers)), subgroup, full=subgroup is not None).submission(grid, 1)()
    for buffer in buffers:
        buffer.save(file)
        yield file.read_bytes()


def serve(name):
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a driver may print
    adapters = find_adapters()
    chosen = choose([each.offer for each in adapters], name)
    device = Device(next(each for each in adapters if each.offer is chosen))
    with tempfile.TemporaryDirectory() as folder:
        while sys.stdin.buffer.peek():
            pickle.dump(list(dispatch(device, Path(folder, "buffer"), *pickle.load(sys.stdin.buffer))), answers)
            answers.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
    os._exit(0)  # a normal exit would unload the driver under its running threads
