"""Compiled code across processes, edits, processors and folders that cannot be written."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rrlab
from rrlab.numerics.native import read_cached, write_cached

REPLAY = """
import rrlab
launch = rrlab.example_capture({!r}).launches[0]
print(rrlab.compare(launch.recorded, rrlab.replay(launch)).identical)
"""
COUNT = """
from tests.support.kernels import run
print(run("bar.red.popc.u32 %r1, 0, 1; add.u32 %r1, %r1, 3; st.global.u32 [%out], %r1;")[0])
"""
WITHOUT_PRIVATE_NAMES = """
import numba
del numba.core.cpu.CPUTargetOptions
del numba.core.compiler.CompileResult._rebuild, numba.core.compiler.CompileResult._reduce
from rrlab.machine.runtime.scheduler import run_blocks
assert "_nrt" not in run_blocks.targetoptions
"""
ROOT = Path(rrlab.__file__).parents[1]


def python(code, folder, cwd=None, **variables):
    environment = (
        os.environ | {"RRLAB_CACHE_DIR": str(folder), "PYTHONPATH": str(Path(__file__).parents[2])} | variables
    )
    done = subprocess.run([sys.executable, "-c", code], env=environment, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip(), done.stderr


@pytest.mark.sweep
def test_two_processes_fill_a_cold_cache_which_later_ones_use_or_mend(tmp_path):
    with ThreadPoolExecutor() as pool:
        outputs, notices = zip(*pool.map(python, [REPLAY.format("window_f16")] * 2, [tmp_path] * 2), strict=True)
    assert outputs == ("True", "True")
    assert max(notices).startswith("rrlab: Compiling")
    files = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*") if file.is_file()}
    assert python(REPLAY.format("window_f16"), tmp_path) == ("True", "")
    assert {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*") if file.is_file()} == files

    for number, file in enumerate(sorted(files)):  # the scheduler's comes first
        data = file.read_bytes()
        file.write_bytes((data[:900] + bytes(99) + data[999:], data[:-9], b"")[number % 3])
    assert python(REPLAY.format("window_f16"), tmp_path)[0] == "True"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on the size of files.")
def test_a_full_disk_leaves_no_part_of_a_file(tmp_path):
    code = """import resource; from rrlab.numerics.native import read_cached, write_cached
resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200)); write_cached("a/b", bytes(999)); print(read_cached("a/b"))"""
    assert python(code, tmp_path)[0] == "None"
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == []


@pytest.mark.sweep
def test_a_numba_without_its_private_names_compiles_anew_and_gives_the_same_bits(tmp_path):
    assert python(COUNT, tmp_path)[0] == str(32 + 3)  # leaves an entry that the other Numba cannot load
    code = WITHOUT_PRIVATE_NAMES + COUNT + REPLAY.format("window_fp8")
    assert python(code, tmp_path)[0].split() == [str(32 + 3), "True"]


def test_an_entry_under_another_name_is_not_taken(tmp_path, monkeypatch):
    monkeypatch.setenv("RRLAB_CACHE_DIR", str(tmp_path))
    write_cached("one", b"code")
    shutil.copy(tmp_path / "one", tmp_path / "other")
    assert (read_cached("one"), read_cached("other")) == (b"code", None)


@pytest.mark.sweep
def test_edits_to_an_instruction_and_to_the_scheduler_are_noticed(tmp_path):
    shutil.copytree(ROOT / "rrlab", tmp_path / "rrlab")

    def edit(file, old, new):
        path = tmp_path / "rrlab" / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    assert python(COUNT, tmp_path / "cache", tmp_path)[0] == str(32 + 3)
    edit("languages/ptx/instructions/integer.py", "return a + b if", "return a * b if")
    assert python(COUNT, tmp_path / "cache", tmp_path)[0] == str(32 * 3)
    edit("machine/runtime/groups.py", "count += 1", "count += 2")
    assert python(COUNT, tmp_path / "cache", tmp_path)[0] == str(64 * 3)


@pytest.mark.sweep
def test_a_plain_processor_without_a_cache_gives_the_same_bits(tmp_path):
    (tmp_path / "file").touch()
    code = REPLAY.format("window_f16") + "\n" + REPLAY.format("window_fp8")
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert python(code, tmp_path / "file" / "cache", **plain)[0].split() == ["True", "True"]
