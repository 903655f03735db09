"""Driving a user's own runner, played by small scripts that, like `kvk`, split lines at white space."""

import sys
import time
from contextlib import suppress

import psutil
import pytest

from rrlab import Error
from rrlab.capture.dispatch import Dispatch, InOut, OutBuf
from rrlab.runners.dispatching import run_dispatch
from tests.support.vulkan import counting_shader, needs_vulkan, stored

pytestmark = [needs_vulkan, pytest.mark.skipif(sys.platform == "win32", reason="the runners are shell scripts")]

COPY = 'while read word a b; do case $word in inout) tr a-z A-Z <$a >$b;; outbuf) printf $3$4 >$a;; esac; done <"$2"\n'


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "with spaces").mkdir()
    return path


@pytest.fixture
def run(folder):
    def run(script, **options):
        kvk = stored(folder / "my kvk", f"#!/bin/sh\n{script}\n".encode())
        kvk.chmod(0o755)
        storage = OutBuf(stored(folder / "first out", b"old"), 3), InOut(folder / "in", folder / "second out")
        stored(folder / "in", b"abcd")
        return run_dispatch(counting_shader(), Dispatch(folder / "in", storage=storage), kvk=kvk, **options)

    return run


def test_it_gets_kvks_arguments_and_paths_without_spaces(run, folder):
    timing = "281.4 us per dispatch (median of 9 submits of 5, min 279.9)"
    report = run(f'{COPY}echo "pipeline compile: 412 ms" >&2; echo "$1: {timing}"', repeats=5, subgroup=64)
    assert [(folder / name).read_bytes() for name in ("first out", "second out")] == [b"564", b"ABCD"]
    assert (report.timing, report.compile_seconds) == (f"{counting_shader()}: {timing}", 0.412)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("exit 0", "reported success, but did not write .*first out"),
        (COPY.replace("inout)", "unknown)"), "Older builds of kvk ignore `inout` lines"),
        (COPY.replace("$3$4", "$3"), "wrote 1 bytes for .*first out, which should have 3"),
        (f"{COPY}echo 'vkQueueSubmit failed: -4' >&2; exit 1", "status 1. It said:\n  vkQueueSubmit failed: -4"),
        (f"{COPY}kill -SEGV $$", "was killed by SIGSEGV"),
    ],
)
def test_a_failure_leaves_no_output_old_or_new(run, folder, script, message):
    with pytest.raises(Error, match=message):
        run(script)
    assert sorted(file.name for file in folder.iterdir()) == ["in", "my kvk"]


def test_a_hanging_runner_is_stopped_with_all_that_it_started(run, folder):
    detached = f"'{sys.executable}' -c 'import os, time; os.setsid(); time.sleep(60)'"
    with pytest.raises(Error, match="was stopped after 1 s"):
        run(f"sleep 60 & a=$!; {detached} & echo $$ $a $! >'{folder}/pids'; wait", timeout=1)

    def is_alive(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

    pids, deadline = [int(word) for word in (folder / "pids").read_text().split()], time.monotonic() + 10
    while any(map(is_alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert [bool(is_alive(pid)) for pid in pids] == [False] * 3


@pytest.mark.parametrize("data", [b"__global__ void k() {}\r\n", "caf\u00e9\n".encode(), b"\x89PNG\r\n\x1a\n\0"])
def test_an_output_never_replaces_a_file_that_is_not_raw_memory(folder, data):
    old, mine = stored(folder / "old", bytes(9)), stored(folder / "mine", data)
    dispatch = Dispatch(stored(folder / "p", bytes(4)), storage=(OutBuf(old, 4), OutBuf(mine, 4)))
    with pytest.raises(Error, match=r"mine exists and is (text|a picture)"):
        run_dispatch(counting_shader(), dispatch, kvk=folder / "no kvk")
    assert mine.read_bytes() == data


def test_a_missing_runner_is_named(folder):
    with pytest.raises(Error, match="no kvk cannot be started"):
        run_dispatch(counting_shader(), Dispatch(stored(folder / "p", bytes(4))), kvk=folder / "no kvk")
