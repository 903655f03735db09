"""Time the checks, the first divergence and probes on a block of window_f16: python -m tests.benchmarks.checks"""

import time

import numpy as np

import rrlab
from rrlab.debugger.debugger import Debugger
from tests.support.recordings import capture_path


def best_time(call):
    times = []
    for _ in range(3):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def main():
    launch = rrlab.open_capture(capture_path("window_f16")).launches[0]
    a, twin, ideal = Debugger(launch), Debugger(launch), Debugger(launch, numerics="ideal")
    a.goto(a.steps)
    a.run_to(opcode="mma", backwards=True)
    a.forward()
    explanation = a.why(a.changed()[0])
    probes = rrlab.propose_probes(explanation)
    dump = rrlab.compare_probes(a, probes, np.zeros((len(probes), a.threads), np.uint32)).data["expected"].values
    print(f"{a.steps:,} steps, {len(probes)} probes; processor time")
    for name, call in {
        "check one block": lambda: rrlab.check(launch, [(0, 0)]),
        "first_divergence of two profiles": lambda: rrlab.first_divergence(a, ideal),
        "first_divergence of equal runs": lambda: rrlab.first_divergence(a, twin),
        "propose_probes": lambda: rrlab.propose_probes(explanation),
        "compare_probes": lambda: rrlab.compare_probes(a, probes, dump),
    }.items():
        print(f"{name:<34}{best_time(call):.2f} s")


if __name__ == "__main__":
    main()
