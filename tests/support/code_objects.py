"""A small HIP kernel with all that a code object can describe, and offload bundles as clang's manual lays them out."""

import hashlib
import struct
import zlib

import numpy as np
import zstandard

import rrlab

SOURCE = """#define DEVICE __attribute__((device))
struct Pair { float scale; short steps[2]; };
DEVICE int table[4] = {10, 20, 30, 40};
DEVICE int *second = table + 1;
namespace d4r { DEVICE unsigned blocks = 7; }
static DEVICE inline __attribute__((always_inline)) int square(int x) {
  return x * x;
}
static DEVICE inline __attribute__((always_inline)) int odd(int x) {
  return square(x) | 1;
}
DEVICE __attribute__((noinline)) int far(int y) {
  int z = y + table[y & 3];
  return square(z);
}
extern "C" __attribute__((global)) void test(int *out, Pair pair) {
  __attribute__((shared)) int tile[32];
  int t = __builtin_amdgcn_workitem_id_x();
  tile[t] = odd(t);
  __builtin_amdgcn_s_barrier();
  int u = tile[31 - t];
  out[t] = far(u) + *second + pair.steps[1];
}
"""

U = (31 - np.arange(32)) ** 2 | 1
OUT = (U + 10 * (1 + U % 4)) ** 2 + 20 + 1000

_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"


def port_of_source(code):
    """Of a build of SOURCE. Its `pair` is {0.5, {3, 1000}}."""
    pair = np.frombuffer(struct.pack("<f2h", 0.5, 3, 1000), np.uint64)[0]
    return rrlab.open_port(rrlab.Launch.from_arrays(None, "test", [np.zeros(32, np.int32), pair], 1, 32), code)


def line_of(text):
    (number,) = (number for number, line in enumerate(SOURCE.split("\n"), 1) if text in line)
    return number


def bundled(objects):
    """`objects` has the bytes for each target."""
    entries = {b"host-x86_64-unknown-linux-gnu-": b""}
    entries |= {f"hipv4-amdgcn-amd-amdhsa--{target}".encode(): data for target, data in objects.items()}
    header = _MAGIC + struct.pack("<Q", len(entries))
    offset = len(header) + sum(24 + len(name) for name in entries)
    for name, data in entries.items():
        header += struct.pack("<3Q", offset, len(data), len(name)) + name
        offset += len(data)
    return header + b"".join(entries.values())


def compressed(bundle, method, version):
    packed = zlib.compress(bundle) if method == "zlib" else zstandard.compress(bundle)
    sizes = {
        1: struct.pack("<I", len(bundle)),
        2: struct.pack("<2I", 24 + len(packed), len(bundle)),
        3: struct.pack("<2Q", 32 + len(packed), len(bundle)),
    }
    header = b"CCOB" + struct.pack("<2H", version, ("zlib", "zstd").index(method)) + sizes[version]
    return header + hashlib.md5(bundle).digest()[:8] + packed
