"""The library that starts the recorder inside another program."""

import platform
import shutil
import subprocess
import sys

import pytest

from rrlab.devices.recorder import recorder
from rrlab.devices.recorder.command import injection_library, shared_python, start_script
from rrlab.devices.recorder.request import Request

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="The library is for Linux on x86-64."
)

SCRIPT = "import numpy, sys; own = 'é'; print(ascii(own), numpy.add(1, 2), sys.prefix, flush=True)"
PRINTED = f"'\\xe9' 3 {sys.prefix}\n"
HOST = """
#include <dlfcn.h>
#include <stdio.h>
int main(int count, char **arguments) {
    int (*start)(void) = (int (*)(void))dlsym(dlopen(arguments[1], RTLD_NOW), "InitializeInjection");
    printf("%d", start());
}
"""


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def library(folder, python_library):
    (path := folder / "a library.so").write_bytes(injection_library(SCRIPT, sys.executable, python_library))
    return path


@pytest.mark.parametrize("with_libpython", [True, False])
def test_it_uses_the_python_of_a_python_program(with_libpython, tmp_path):
    host = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).InitializeInjection(), 'own' in dir())"
    path = library(tmp_path, shared_python() if with_libpython else None)
    assert output(sys.executable, "-c", host, path) == f"{PRINTED}1 False\n"


def test_a_native_thread_starts_it_too(tmp_path):
    host = """import ctypes, sys
libc, thread, start = ctypes.CDLL(None), ctypes.c_ulong(), ctypes.CDLL(sys.argv[1]).InitializeInjection
libc.pthread_create(ctypes.byref(thread), None, start, None)
libc.pthread_join(thread, ctypes.byref(result := ctypes.c_ulong()))
print(result.value)"""
    assert output(sys.executable, "-c", host, library(tmp_path, None)) == f"{PRINTED}1\n"


@pytest.mark.skipif(not (shutil.which("cc") and shared_python()), reason="This needs a C compiler and libpython.")
def test_it_starts_a_python_in_any_other_program(tmp_path):
    (tmp_path / "host.c").write_text(HOST)
    output("cc", tmp_path / "host.c", "-o", tmp_path / "host", "-ldl")
    assert output(tmp_path / "host", library(tmp_path, shared_python())) == f"{PRINTED}1"
    assert output(tmp_path / "host", library(tmp_path, None)) == "1"


def test_the_start_script_finds_the_recorder_from_any_folder(tmp_path):
    script = start_script(Request(str(tmp_path)), "no-such-cupti")
    listing = "print(sys.modules['rrlab.devices.recorder.recorder'].__file__)"
    done = subprocess.run(
        [sys.executable, "-I", "-S", "-c", script + listing], capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == recorder.__file__
