"""Time the checks, the first divergence and probes on a block of window_f16: python -m tests.benchmarks.checks"""

import numpy as np

import rrlab
from tests.benchmarks.timing import best_times, print_head, print_row
from tests.support.recordings import capture_path


def main():
    launch = rrlab.open_capture(capture_path("window_f16")).launches[0]
    a, twin, ideal = rrlab.debug(launch), rrlab.debug(launch), rrlab.debug(launch, numerics="ideal")
    a.goto(a.steps)
    a.run_to(opcode="mma", backwards=True)
    a.forward()
    explanation = a.why(a.changed()[0])
    probes = rrlab.propose_probes(explanation)
    dump = rrlab.compare_probes(a, probes, np.zeros((len(probes), a.threads), np.uint32)).data["expected"].values
    jobs = {
        f"`check` of one block, {a.steps:,} steps": lambda: rrlab.check(launch, [(0, 0)]),
        "`first_divergence` of two profiles": lambda: rrlab.first_divergence(a, ideal),
        "`first_divergence` of equal runs": lambda: rrlab.first_divergence(a, twin),
        f"`propose_probes`, which gives {len(probes)}": lambda: rrlab.propose_probes(explanation),
        "`compare_probes`": lambda: rrlab.compare_probes(a, probes, dump),
    }
    print_head("Work", "Time")
    for name, seconds in best_times(jobs, rounds=2).items():
        print_row(name, f"{seconds:.2f} s")


if __name__ == "__main__":
    main()
