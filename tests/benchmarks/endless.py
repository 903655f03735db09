"""How long each kind of endless loop runs by default, in 8 GiB of address space. It takes some minutes, on Linux.

python -m tests.benchmarks.endless [replay|debug|check [LOOP...]]
"""

import resource
import sys
import time

import rrlab
from tests.support.endless import LOOPS, endless_launch


def report_of(way, launch):
    try:
        if way == "debug":
            return rrlab.debug(launch, numerics="sm_90").error
        found = getattr(rrlab, way)(launch, numerics="sm_90", progress=False)
    except rrlab.Error as error:
        return str(error)
    return next(each.message for each in found if each.kind == "unfinished")


def main(way="replay", *names):
    resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
    for name in names or LOOPS:
        launch, start = endless_launch(name), time.process_time()
        report = " ".join(report_of(way, launch).split())
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{name:<36}{time.process_time() - start:5.1f} s, {peak:.1f} GiB so far: {report}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
