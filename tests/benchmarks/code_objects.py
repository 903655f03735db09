"""The HIP port of a layer against its PTX: python -m tests.benchmarks.code_objects"""

import functools
from dataclasses import replace

import rrlab
from tests.benchmarks.timing import best_times, print_head, print_row, replay_job


def replay_anew(port, numerics):
    """A launch keeps what its preparation left, and a copy does not."""
    return replay_job(replace(port), numerics)()


if __name__ == "__main__":
    launch = rrlab.example_capture("k_enc2").launches[0]
    port = rrlab.open_port(launch, rrlab.example_port("k_enc2") / "correct.hsaco")
    print_head("`k_enc2` on one thread", "PTX", "gfx1201", "Ratio", "With its preparation", "Ratio")
    for numerics in ("ideal", "sm_90"):
        jobs = {
            "PTX": replay_job(launch, numerics),
            "HIP": replay_job(port, numerics),
            "prepared": functools.partial(replay_anew, port, numerics),
        }
        assert rrlab.compare(jobs["PTX"](), jobs["HIP"]()).identical
        ptx, *others = best_times(jobs, rounds=30).values()
        cells = (cell for each in others for cell in (f"{each * 1e3:.1f} ms", f"{each / ptx:.2f} x"))
        print_row(f"`{numerics}`", f"{ptx * 1e3:.1f} ms", *cells)
