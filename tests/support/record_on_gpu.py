"""Run captures of one launch on the GPU, and write the memory after it to each one's dump/.

usage: python tests/support/record_on_gpu.py CAPTURE...

It needs only Python and NVIDIA's driver, which compiles the PTX. Pointers are moved to where the driver puts each
allocation, so a kernel that stores an address cannot be recorded this way.
"""

import struct
import sys
from ctypes import CDLL, addressof, byref, c_int, c_size_t, c_uint64, c_void_p, create_string_buffer
from pathlib import Path


def call(function: str, *arguments: object) -> None:
    if status := getattr(CDLL("libcuda.so.1"), function)(*arguments):
        sys.exit(f"{function} failed with CUresult {status}.")


def open_device() -> None:
    device, context = c_int(), c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", byref(device), 0)
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)


def load_kernel(ptx: bytes, name: str) -> c_void_p:
    module, kernel = c_void_p(), c_void_p()
    call("cuModuleLoadData", byref(module), ptx)
    call("cuModuleGetFunction", byref(kernel), module, name.encode())
    return kernel


def upload(data: bytes) -> c_uint64:
    address = c_uint64()
    call("cuMemAlloc_v2", byref(address), c_size_t(len(data)))
    call("cuMemcpyHtoD_v2", address, data, c_size_t(len(data)))
    return address


def download(address: c_uint64, size: int) -> bytes:
    data = create_string_buffer(size)
    call("cuMemcpyDtoH_v2", data, address, c_size_t(size))
    return data.raw


def record(capture: Path) -> None:
    (folder,), (ptx,) = (capture / "replay").iterdir(), (capture / "ptx").iterdir()
    manifest: dict[str, list[list[str]]] = {}
    for keyword, *fields in map(str.split, (folder / "manifest.txt").read_text().splitlines()):
        manifest.setdefault(keyword, []).append(fields)
    ((name,),), (geometry,) = manifest["kernel"], manifest["launch"]

    addresses = {key: upload((folder / f"alloc-{key}.bin").read_bytes()) for key, _, _ in manifest["alloc"]}
    args = create_string_buffer((folder / "args.bin").read_bytes())
    for offset, key, delta in manifest["pointer"]:
        struct.pack_into("<Q", args, int(offset), addresses[key].value + int(delta))
    call(
        "cuLaunchKernel",
        load_kernel(ptx.read_bytes(), name),
        *map(int, geometry),
        None,
        byref(c_void_p(addressof(args))),
        None,
    )
    call("cuCtxSynchronize")

    (capture / "dump").mkdir(exist_ok=True)
    for key, base, size in manifest["alloc"]:
        offset, _, delta = next(pointer for pointer in manifest["pointer"] if pointer[1] == key)
        file = f"launch-001-{name}-arg{int(offset):03}-buffer-base{base}+{int(delta):#x}-fmt-1.bin"
        (capture / "dump" / file).write_bytes(download(addresses[key], int(size)))


if __name__ == "__main__":
    open_device()
    for argument in sys.argv[1:]:
        record(Path(argument))
