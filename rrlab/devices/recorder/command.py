"""Recording a program that is not changed: the driver loads a library of ours, which starts the recorder in it.

The library, for CUDA_INJECTION64_PATH, is written here byte by byte, so that users need no compiler. In C it would be:

    int InitializeInjection(void) {
        if (!Py_IsInitialized) return 1;          // no Python in the program, and none to load
        if (!Py_IsInitialized()) {
            dlopen(python_library, RTLD_NOW | RTLD_GLOBAL);   // so that extension modules find it
            Py_SetProgramName(python);            // so that it finds its environment
            Py_InitializeEx(0);
            PyEval_SaveThread();
        }
        if (PyGILState_GetThisThreadState()) {
            run();
        } else {                                  // a native thread, for which the holder of the GIL may be waiting
            pthread_t thread;
            struct timespec deadline = {time(NULL) + 20, 0};
            if (!pthread_create(&thread, NULL, run, NULL)) pthread_timedjoin_np(thread, NULL, &deadline);
        }
        return 1;
    }

    void run(void) {
        int state = PyGILState_Ensure();
        PyRun_SimpleStringFlags(script, NULL);
        PyGILState_Release(state);
    }

A program that is Python has these symbols itself, and the dynamic linker takes those before the library's.
"""

import importlib.util
import mmap
import os
import platform
import signal
import struct
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from pathlib import Path

from rrlab.capture.documents import Journal
from rrlab.devices.child import IMPORT_ROOT
from rrlab.devices.cuda.driver import Driver
from rrlab.devices.recorder.cupti import find_cupti
from rrlab.devices.recorder.folder import Folder, new_folder
from rrlab.devices.recorder.request import Request
from rrlab.errors import Error

# It runs in the program's Python, or in one that the library starts. The program's own packages come first.
_START = """
import os, sys
sys.path += [each for each in map(os.fsdecode, {paths!r}) if each not in sys.path]
try:
    from rrlab.devices.recorder.recorder import start
    from rrlab.devices.recorder.request import Request
    folder, kernel, *options = {request!r}
    start(Request(os.fsdecode(folder), kernel, *options), os.fsdecode({cupti!r}), is_from_start=True)
except Exception as error:
    os.write(2, f"rrlab cannot record in {{sys.executable}}: {{error}}\\n".encode(errors="replace"))
"""

_LINE_INFO = "xla_gpu_generate_line_info"

_EXPORT = "InitializeInjection"

# Each line is an instruction's bytes, and the label of its final 32-bit displacement; or else a label.
_CODE: list[str | tuple[str, str | None]] = [
    ("48 83 ec 18", None),  # sub rsp, 24: the deadline, and then the thread
    ("48 8b 05", "Py_IsInitialized"),  # mov rax, [...]
    ("48 85 c0", None),  # test rax, rax
    ("0f 84", "done"),  # jz
    ("ff d0", None),  # call rax
    ("85 c0", None),  # test eax, eax
    ("0f 85", "has_python"),  # jnz
    ("48 8d 3d", "python_library"),  # lea rdi, [...]
    ("be 02 01 00 00", None),  # mov esi, RTLD_NOW | RTLD_GLOBAL
    ("ff 15", "dlopen"),  # call [...]
    ("48 8d 3d", "python"),
    ("ff 15", "Py_SetProgramName"),
    ("31 ff", None),  # xor edi, edi
    ("ff 15", "Py_InitializeEx"),
    ("ff 15", "PyEval_SaveThread"),
    "has_python",
    ("ff 15", "PyGILState_GetThisThreadState"),
    ("48 85 c0", None),
    ("0f 84", "native"),
    ("e8", "run"),  # call
    ("e9", "done"),  # jmp
    "native",
    ("31 ff", None),
    ("ff 15", "time"),
    ("48 83 c0 14", None),  # add rax, 20
    ("48 89 04 24", None),  # mov [rsp], rax
    ("31 f6", None),  # xor esi, esi
    ("48 89 74 24 08", None),  # mov [rsp + 8], rsi
    ("48 8d 7c 24 10", None),  # lea rdi, [rsp + 16]
    ("48 8d 15", "run"),  # lea rdx, [...]
    ("31 c9", None),  # xor ecx, ecx
    ("ff 15", "pthread_create"),
    ("85 c0", None),
    ("0f 85", "done"),
    ("48 8b 7c 24 10", None),  # mov rdi, [rsp + 16]
    ("31 f6", None),
    ("48 89 e2", None),  # mov rdx, rsp
    ("ff 15", "pthread_timedjoin_np"),
    "done",
    ("b8 01 00 00 00", None),  # mov eax, 1
    ("48 83 c4 18", None),  # add rsp, 24
    ("c3", None),  # ret
    "run",
    ("53", None),  # push rbx
    ("ff 15", "PyGILState_Ensure"),
    ("89 c3", None),  # mov ebx, eax
    ("48 8d 3d", "script"),
    ("31 f6", None),
    ("ff 15", "PyRun_SimpleStringFlags"),
    ("89 df", None),  # mov edi, ebx
    ("ff 15", "PyGILState_Release"),
    ("5b", None),  # pop rbx
    ("c3", None),
]

_PAGE = 0x1000
_LOAD, _DYNAMIC, _STACK = 1, 2, 0x6474E551
_EXECUTE, _WRITE, _READ = 1, 2, 4
_NEEDED, _HASH, _STRINGS, _SYMBOLS, _STRINGS_SIZE = 1, 4, 5, 6, 10
_RELOCATIONS, _RELOCATIONS_SIZE, _RELOCATION_SIZE = 7, 8, 9
_GLOBAL_FUNCTION, _WEAK_FUNCTION = 0x12, 0x22
_ADDRESS_OF_SYMBOL = 6  # R_X86_64_GLOB_DAT
_CODE_START = 0x200  # after the headers


def record_command(request: Request, command: Sequence[str]) -> tuple[int, Journal]:
    """The program's exit code, and what was recorded."""
    Driver().initialise()
    cupti = find_cupti()
    root = new_folder(request.folder)
    try:
        with tempfile.TemporaryDirectory(prefix="rrlab-") as scratch:
            library = Path(scratch, "librrlab-record.so")
            script = start_script(replace(request, folder=str(root)), cupti)
            library.write_bytes(injection_library(script, sys.executable, shared_python()))
            code = _run(command, {**os.environ, **jax_settings(os.environ), "CUDA_INJECTION64_PATH": str(library)})
    finally:
        journal = Folder(root).close()
    return code, journal


def jax_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """Variables with which JAX keeps its PTX, and gives each array an allocation of its own. The user's come first."""
    settings = {}
    if "XLA_PYTHON_CLIENT_ALLOCATOR" not in environment:
        settings["XLA_PYTHON_CLIENT_ALLOCATOR"] = "platform"
    flags = environment.get("XLA_FLAGS", "")
    is_file = bool(flags.strip()) and not flags.strip().startswith("-")
    if _LINE_INFO not in flags and not is_file and _jax_has_flag(_LINE_INFO):
        settings["XLA_FLAGS"] = f"{flags} --{_LINE_INFO}=true".strip()
    return settings


def _jax_has_flag(flag: str) -> bool:
    """XLA ends a program that gives it a flag which it does not know."""
    spec = importlib.util.find_spec("jaxlib")
    for library in Path(spec.origin).parent.glob("*.so") if spec and spec.origin else ():
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if data.find(f"{flag}\0".encode()) >= 0:
                return True
    return False


def shared_python() -> str | None:
    """This Python as a library, which a program that is not written in Python must load."""
    version = f"{sysconfig.get_config_var('VERSION')}{sys.abiflags}"
    folders = (sysconfig.get_config_var("LIBDIR"), Path(sys.base_prefix, "lib"))
    paths = (Path(folder, f"libpython{version}.so{suffix}") for folder in folders for suffix in (".1.0", ""))
    return next((str(path) for path in paths if path.exists()), None)


def start_script(request: Request, cupti: str) -> str:
    """Paths go as bytes, since the program's locale may not be ours."""
    paths = [os.fsencode(each) for each in (IMPORT_ROOT, sysconfig.get_path("purelib"))]
    fields = (os.fsencode(request.folder), *astuple(request)[1:])
    return _START.format(paths=paths, request=fields, cupti=os.fsencode(cupti))


def _run(command: Sequence[str], environment: dict[str, str]) -> int:
    try:
        process = subprocess.Popen(command, env=environment)
    except OSError as error:
        raise Error(f"{command[0]} cannot be started: {error.strerror}.") from None
    # A terminal sends Ctrl-C to the program too, which decides what to make of it.
    handlers = {signal.SIGINT: signal.SIG_IGN, signal.SIGTERM: lambda *_: process.terminate()}
    earlier = {number: signal.signal(number, handler) for number, handler in handlers.items()}  # type: ignore[arg-type]
    try:
        return process.wait()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def injection_library(script: str, python: str, python_library: str | None) -> bytes:
    """An ELF file of two segments: a page of headers and code, and then the data. Addresses are file offsets."""
    if platform.machine() != "x86_64":
        raise Error("The command rrlab record works on x86-64 only. In Python, use `with rrlab.record(folder):`.")
    constants = {
        "script": f"__import__('builtins').exec({script!a}, {{}})".encode() + b"\0",  # leaves __main__ as it was
        "python": f"{python}\0".encode("utf-32-le", "surrogatepass"),
        "python_library": os.fsencode(python_library or "") + b"\0",
    }
    targets = dict.fromkeys(line[1] for line in _CODE if isinstance(line, tuple) and line[1])
    imports = [name for name in targets if name not in constants and name not in _CODE]
    data, addresses = bytearray(), {}

    def add(contents: bytes) -> int:
        data.extend(bytes(-len(data) % 8) + contents)
        return _PAGE + len(data) - len(contents)

    for name, contents in {**dict.fromkeys(imports, bytes(8)), **constants}.items():
        addresses[name] = add(contents)
    libraries = [b"libdl.so.2", b"libpthread.so.0", *([os.fsencode(python_library)] if python_library else [])]
    strings = b"\0".join([b"", *(name.encode() for name in (_EXPORT, *imports)), *libraries, b""])

    def string(text: bytes) -> int:
        return strings.index(b"\0" + text + b"\0") + 1

    symbols = [bytes(24), struct.pack("<IBxHQQ", string(_EXPORT.encode()), _GLOBAL_FUNCTION, 1, _CODE_START, 0)]
    symbols += [struct.pack("<IB19x", string(name.encode()), _WEAK_FUNCTION) for name in imports]
    relocations = b"".join(
        struct.pack("<QII8x", addresses[name], _ADDRESS_OF_SYMBOL, number) for number, name in enumerate(imports, 2)
    )
    entries = [
        *((_NEEDED, string(name)) for name in libraries),
        (_HASH, add(struct.pack("<III", 1, len(symbols), 1) + bytes(4 * len(symbols)))),  # one bucket, of the export
        (_STRINGS, add(strings)),
        (_STRINGS_SIZE, len(strings)),
        (_SYMBOLS, add(b"".join(symbols))),
        (_RELOCATIONS, add(relocations)),
        (_RELOCATIONS_SIZE, len(relocations)),
        (_RELOCATION_SIZE, 24),
        (0, 0),
    ]
    dynamic = add(b"".join(struct.pack("<QQ", *entry) for entry in entries))
    headers = _headers(
        (_LOAD, _READ | _EXECUTE, 0, _PAGE),
        (_LOAD, _READ | _WRITE, _PAGE, len(data)),
        (_DYNAMIC, _READ | _WRITE, dynamic, 16 * len(entries)),
        (_STACK, _READ | _WRITE, 0, 0),
    )
    return (headers.ljust(_CODE_START, b"\0") + _assembled(addresses)).ljust(_PAGE, b"\0") + data


def _headers(*segments: tuple[int, int, int, int]) -> bytes:
    """Those of a 64-bit shared object for x86-64 that has no sections."""
    file = struct.pack("<16sHHIQQQIHHH6x", b"\x7fELF\2\1\1", 3, 62, 1, 0, 64, 0, 0, 64, 56, len(segments))
    return file + b"".join(
        struct.pack("<II6Q", kind, flags, start, start, start, size, size, _PAGE if kind == _LOAD else 8)
        for kind, flags, start, size in segments
    )


def _assembled(addresses: dict[str, int]) -> bytes:
    code, uses, addresses = bytearray(), [], dict(addresses)
    for line in _CODE:
        if isinstance(line, str):
            addresses[line] = _CODE_START + len(code)
            continue
        opcode, label = line
        code += bytes.fromhex(opcode) + (bytes(4) if label else b"")
        if label:
            uses.append((len(code), label))
    for end, label in uses:
        struct.pack_into("<i", code, end - 4, addresses[label] - (_CODE_START + end))
    return bytes(code)
