"""What a user waits for, from the start of a process to its end: python -m tests.benchmarks.start_up"""

import os
import subprocess
import sys
import tempfile

from tests.benchmarks.timing import best_times, print_head, print_row
from tests.support.recordings import capture_path


def command(*arguments, cache):
    environment = os.environ | {"RRLAB_CACHE_DIR": cache}
    return lambda: subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)


def main(cache):
    replay = ("-m", "rrlab", "replay", capture_path("window_f16"), "--numerics", "sm_90")
    jobs = {
        "`import rrlab`": command("-c", "import rrlab", cache=cache),
        "`rrlab --help`": command("-m", "rrlab", "--help", cache=cache),
        "`rrlab replay` of `window_f16`: 12,977 statements, 48 blocks, compared": command(*replay, cache=cache),
    }
    cold = {"the same, with an empty compile cache": lambda: command(*replay, cache=tempfile.mkdtemp(dir=cache))()}
    print_head("Command", "Time")
    for name, seconds in (best_times(jobs, rounds=4) | best_times(cold, rounds=1)).items():
        print_row(name, f"{seconds:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
