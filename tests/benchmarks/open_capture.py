"""Time the opening of a large capture: python -m tests.benchmarks.open_capture"""

import tempfile
from pathlib import Path

from rrlab.api.opening import open_capture
from tests.benchmarks.timing import best_times, print_head, print_row
from tests.support.captures import Array, Buffer, Call, Pointer, Surface, Texture, texture_created, write_bridge

LAUNCHES = 2000
OTHER_CALLS = ["cuMemcpyHtoDAsync device_ptr=0x7f0000000000 host=0x21f500 bytes=4096 stream=(nil) result=0"] * 240


def write_capture(root: Path) -> None:
    arena, weights = Buffer(0x7F0000000000, 1 << 20), Buffer(0x7F1000000000, 128 << 10)
    image = Array(4, 4, 4, 16, bytes(128))
    args = {0: Pointer(weights), 8: Pointer(arena), 16: Pointer(arena, 4096), 24: Texture(5, image)}
    log = [texture_created(5), *OTHER_CALLS]
    calls = [Call(f"layer{n % 20}", {**args, 32: Surface(6 + n % 2, image)}, log_before=log) for n in range(LAUNCHES)]
    write_bridge(root, calls)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_capture(Path(folder))
        jobs = {
            "open and print": lambda: repr(open_capture(folder)),
            "open, and get one launch": lambda: open_capture(folder).launch("layer7", frame=50),
            "open, and get every launch": lambda: list(open_capture(folder).launches),
        }
        log = Path(folder, "run/run.log").stat().st_size
        print_head(f"{LAUNCHES:,} launches, with a log of {log / 1e6:.0f} MB", "Time")
        for name, seconds in best_times(jobs, rounds=3).items():
            print_row(name, f"{seconds:.2f} s")


if __name__ == "__main__":
    main()
