"""What a user waits for, from the start of a process to its end: python -m tests.benchmarks.start_up"""

import functools
import os
import subprocess
import sys
import tempfile

from tests.benchmarks.timing import best_times, print_head, print_row
from tests.support.recordings import capture_path


def command(*arguments, cache, bytecode):
    """Python keeps its bytecode, as after an ordinary install, whatever this process was told."""
    environment = os.environ | {
        "RRLAB_CACHE_DIR": cache,
        "PYTHONPYCACHEPREFIX": bytecode,
        "PYTHONDONTWRITEBYTECODE": "",
    }
    return lambda: subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)


def main(folder):
    warm = functools.partial(command, cache=folder, bytecode=f"{folder}/bytecode")
    replay = ("-m", "rrlab", "replay", capture_path("window_f16"), "--numerics", "sm_90")
    jobs = {
        "`import rrlab`": warm("-c", "import rrlab"),
        "`rrlab --help`": warm("-m", "rrlab", "--help"),
        "`rrlab replay` of `window_f16`: 12,977 statements, 48 blocks, compared": warm(*replay),
    }
    cold = {"the same, with an empty compile cache": lambda: warm(*replay, cache=tempfile.mkdtemp(dir=folder))()}
    print_head("Command", "Time")
    for name, seconds in (best_times(jobs, rounds=4) | best_times(cold, rounds=1)).items():
        print_row(name, f"{seconds:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
