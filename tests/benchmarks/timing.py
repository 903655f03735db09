"""How every benchmark measures and prints: the best of several short rounds, as the rows of a Markdown table."""

import functools
import sys
import time
import tracemalloc

import rrlab

ROUNDS = 10


def best_times(jobs, rounds=ROUNDS):
    """The least seconds that each named job took, with the jobs taking turns. Each first runs once, to warm caches."""
    best = dict.fromkeys(jobs, float("inf"))
    for job in jobs.values():
        job()
    for _ in range(rounds):
        for name, job in jobs.items():
            best[name] = min(best[name], _seconds(job))
    return best


def time_and_memory(job):
    """The seconds of one run, and the most bytes that it allocated. Tracing slows a short job, so that runs again."""
    tracemalloc.start()
    traced, (_, most) = _seconds(job), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return _seconds(job) if traced < 5 else traced, most


def peak_memory():
    """The most bytes that this process has held."""
    import resource  # which Windows lacks

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def replay_job(launch, numerics="sm_90", threads=1):
    return functools.partial(rrlab.replay, launch, numerics=numerics, threads=threads, progress=False)


def print_head(*titles):
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def _seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start
