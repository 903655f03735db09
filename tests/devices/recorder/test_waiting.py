"""Threads that launch at once, and kernels that do not end, on a stand-in for the driver."""

import ctypes
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from ctypes import addressof, create_string_buffer

import numpy as np
import pytest

import rrlab
from rrlab.devices.recorder import turns
from rrlab.devices.recorder.cupti import DriverCall
from tests.devices.recorder.test_recording import adding, launch_add
from tests.support.fake_gpu import INVALID_VALUE, table_of


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(turns, "PATIENCE", 0.5)


def steps(gpu):
    """What each launch added, as the capture has it."""
    launches = rrlab.open_capture(gpu.folder).launches
    return [int((each.recorded.view(0, "u32") - each.view(0, "u32")).max()) for each in launches if each.has_recording]


def test_the_two_callbacks_of_a_native_thread_each_come_on_a_new_one(tmp_path):
    gpu, kernel, base = adding(tmp_path)
    table = table_of([np.uint64(base)])
    held = create_string_buffer(struct.pack("<Q7I4xQQQ", kernel, 1, 1, 1, 32, 1, 1, 0, 0, addressof(table), 0))
    for status in (None, 0, None, 0):
        gpu.memory[base].view(np.uint32)[:] += status is not None
        call = DriverCall("cuLaunchKernel", addressof(held), status, thread=7)
        (worker := threading.Thread(target=gpu.recorder.listen, args=(call,), daemon=True)).start()
        worker.join(60)
    assert steps(gpu) == [1, 1]


def test_no_other_thread_writes_during_a_recorded_launch(tmp_path):
    gpu, kernel, base = adding(tmp_path, kernel="add")
    other = gpu.load(b"", "unwanted", [8])

    def copy():
        gpu.report("cuMemcpyHtoDAsync", effect=lambda: gpu.memory[base].fill(0))

    works = [lambda: launch_add(gpu, kernel, base), lambda: launch_add(gpu, other, base, step=5), copy] * 2
    with ThreadPoolExecutor(len(works)) as pool:
        list(pool.map(lambda work: [work() for _ in range(6)], works))
    assert steps(gpu) == [1] * 12


def test_a_launch_that_blocks_until_another_thread_goes_on_is_given_up(impatient, tmp_path):
    gpu, kernel, base = adding(tmp_path)
    with ThreadPoolExecutor() as pool:
        launch_add(gpu, kernel, base, effect=lambda: pool.submit(gpu.report, "cuMemsetD8").result(60))
    launch_add(gpu, kernel, base)
    assert steps(gpu) == [1]
    assert "Another thread" in rrlab.open_capture(tmp_path).unrecorded[0].reason


def test_a_kernel_that_waits_for_the_program_does_not_stop_it(impatient, tmp_path):
    gpu, kernel, base = adding(tmp_path, machine_code=True)
    waiting = gpu.load(b"", "waiting", [8])
    launch_add(gpu, waiting, base, effect=gpu.is_idle.clear)
    launch_add(gpu, kernel, base)
    gpu.is_idle.set()
    launch_add(gpu, waiting, base)
    launch_add(gpu, kernel, base)
    capture = rrlab.open_capture(tmp_path)
    assert [(each.kernel, each.has_recording) for each in capture.launches] == [("waiting", False), ("add", True)]
    assert [each.reason.split(" within")[0] for each in capture.unrecorded] == [
        "It did not end",
        "Earlier work on the GPU did not end",
        "It did not end",
    ]


def test_bad_addresses_of_arguments_are_left_to_the_driver(tmp_path):
    gpu, kernel, base = adding(tmp_path)
    for table in (8, addressof(nulls := (ctypes.c_uint64 * 1)()), 0):
        parameters = struct.pack("<Q7I4xQQQ", kernel, 1, 1, 1, 32, 1, 1, 0, 0, table, 0)
        gpu.report("cuLaunchKernel", parameters, status=INVALID_VALUE)
    del nulls
    launch_add(gpu, kernel, base)
    assert steps(gpu) == [1]


def test_a_launch_whose_caller_gave_up_waiting_is_not_kept(tmp_path):
    gpu, kernel, base = adding(tmp_path)
    launch_add(gpu, kernel, base)
    launch_add(gpu, kernel, base, effect=gpu.recorder.gate.close)
    gpu.recorder.finish()
    assert steps(gpu) == [1]
    assert "GIL" in rrlab.open_capture(tmp_path).unrecorded[-1].reason
