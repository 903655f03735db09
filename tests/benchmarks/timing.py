"""How every benchmark measures: the best of several short rounds, with the rivals taking turns."""

import importlib.machinery
import importlib.util
import time

ROUNDS = 10


def best_times(jobs, rounds=ROUNDS):
    """The least seconds that each named job took. Each runs once beforehand, to compile and to warm caches."""
    best = dict.fromkeys(jobs, float("inf"))
    for job in jobs.values():
        job()
    for _ in range(rounds):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def load_script(path):
    """Import a Python file, whatever its name."""
    loader = importlib.machinery.SourceFileLoader("baseline", str(path))
    module = importlib.util.module_from_spec(importlib.util.spec_from_loader("baseline", loader))
    loader.exec_module(module)
    return module
