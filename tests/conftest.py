import os
from collections import defaultdict
from pathlib import Path

import pytest

MOST_CASES = 20

# Tests keep their compiled code apart from the user's.
os.environ.setdefault("RRLAB_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "compiled"))


def pytest_addoption(parser):
    parser.addoption("--most-cases", type=int, default=0, help="Of each test, run this many cases, evenly spread.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Of a test with many cases, all but a sample are sweeps. Emulators, which would take hours, run fewer still."""
    if most := config.getoption("most_cases"):
        kept = sample_of(items, most)
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]
        return
    quick = [item for item in items if not item.get_closest_marker("sweep")]
    for item in set(quick) - sample_of(quick, MOST_CASES):
        item.add_marker("sweep")


def sample_of(items, most):
    """Of each test, up to so many cases, evenly spread."""
    tests = defaultdict(list)
    for item in items:
        tests[item.nodeid.partition("[")[0]].append(item)
    return {cases[number * len(cases) // most] for cases in tests.values() for number in range(most)}
