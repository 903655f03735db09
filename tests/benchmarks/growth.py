"""Time and memory at ten times the usual size, each in a process of its own: python -m tests.benchmarks.growth"""

import multiprocessing
import tempfile
import time
from pathlib import Path

import rrlab
from tests.benchmarks.timing import peak_memory, print_head, print_row, replay_job
from tests.support.captures import Buffer, Call, Pointer, write_bridge
from tests.support.kernels import HEADER, launch_of

_FILL = f"""{HEADER}.entry k(.param .u64 out) {{ .reg .b32 i; .reg .b64 to; ld.param.u64 to, [out];
mad.lo.u32 i, %ctaid.x, %ntid.x, %tid.x; mad.wide.u32 to, i, 16, to; st.global.v4.u32 [to], {{i, i, i, i}}; }}"""


def _long_kernel(statements, piece):
    """As from a compiler, each value has a register of its own."""
    pieces = (piece.format(n=n, m=n + 1) for n in range(statements // piece.count(";")))
    launch = launch_of(f".reg .f32 %x<{statements}>, %y<{statements}>;" + "\n".join(pieces), block=64)
    return lambda: rrlab.replay(launch, fuse=True, progress=False)


def straight_code(statements, folder):
    return _long_kernel(statements, "mul.f32 %y{n}, %x{n}, %x{n}; add.f32 %x{m}, %y{n}, 1.0;")


def branching_code(statements, folder):
    piece = (
        "L{n}: mul.f32 %y{n}, %x{n}, 0.5; setp.eq.u32 %p0, %t, {n}; @%p0 bra RARE{n}; BACK{n}: @%p1 bra L{n}; "
        "bra ON{n}; RARE{n}: add.f32 %x{m}, %y{n}, 1.0; bra BACK{n}; ON{n}:"
    )
    return _long_kernel(statements, piece)


def grid(blocks, folder):
    return replay_job(launch_of("st.global.u32 [%mine], %i;", grid=blocks, block=32))


def _captured(folder, calls):
    write_bridge(folder, calls, statistics=False)

    def replay_and_compare():
        for launch in rrlab.open_capture(folder, ptx=_FILL).launches:
            rrlab.compare(launch.recorded, replay_job(launch)()).summary()

    return replay_and_compare


def allocation(megabytes, folder):
    size = megabytes << 20
    return _captured(folder, [Call("k", {0: Pointer(Buffer(1 << 40, size))}, (size // 4096, 1, 1), (256, 1, 1))])


def launches(count, folder):
    return _captured(folder, [Call("k", {0: Pointer(Buffer(1 << 40, 4096))})] * count)


CASES = {
    "statements in a row, with `fuse`": (straight_code, 13_000),
    "statements with branches and loops": (branching_code, 13_000),
    "blocks": (grid, 100_000),
    "MiB, all written, and then compared": (allocation, 32),
    "launches, each replayed and compared": (launches, 100),
}


def measure(prepare, size):
    """Seconds, and the bytes by which the process grew."""
    with tempfile.TemporaryDirectory() as folder:
        prepare(max(size // 100, 1), Path(folder, "small"))()
        before = peak_memory()
        job, start = prepare(size, Path(folder, "large")), time.process_time()
        job()
        return time.process_time() - start, peak_memory() - before


def main():
    print_head("Usual size", "Takes", "Ten times that")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, (prepare, usual) in CASES.items():
            costs = (pool.apply(measure, (prepare, size)) for size in (usual, 10 * usual))
            print_row(f"{usual:,} {name}", *(f"{seconds:.2f} s, {size / 1e6:,.0f} MB" for seconds, size in costs))


if __name__ == "__main__":
    main()
