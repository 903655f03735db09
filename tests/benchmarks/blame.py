"""Score `blame` on planted bugs, and time it: python -m tests.benchmarks.blame [--cache FOLDER] [--only PART] [--list]

The ports are built with glslang and nvcc, into the cache folder if one is given.
"""

import argparse
import statistics
import tempfile
import time

import rrlab
from tests.benchmarks.planted import cases
from tests.benchmarks.timing import peak_memory, print_head, print_row
from tests.support.recordings import capture_path


def score(name, chosen, cache, is_listed):
    ranks, confirmations, seconds, blamed_good = [], [], [], 0
    for case, language, bug, _, line, original, port in cases.variants(cache, chosen):
        start = time.process_time()
        found = rrlab.blame(original, port, numerics="sm_90", fuse=False, progress=False)
        if bug is None:
            blamed_good += bool(found.suspects) or not found.passed
            continue
        seconds.append(time.process_time() - start)
        lines = [each.source and each.source.line for each in found.suspects]
        ranks.append(lines.index(line) + 1 if line in lines else None)
        if found.suspects and found.suspects[0].confirmed:
            confirmations.append(ranks[-1] == 1)
        if is_listed:
            print(f"{case.name}/{language}/{bug}: line {line}, suspects {lines}", flush=True)
    first, three = (sum(rank is not None and rank <= most for rank in ranks) for most in (1, 3))
    print_row(
        name,
        str(len(ranks)),
        f"{first} ({first / len(ranks):.0%})",
        f"{three} ({three / len(ranks):.0%})",
        f"{sum(confirmations)} of {len(confirmations)}",
        str(blamed_good),
        f"{statistics.median(seconds):.1f} s",
    )


def time_large_blocks():
    """The fault in `window_f16` is a sum in place of its first product of f16 pairs, on line 176."""
    layer = rrlab.example_capture("k_enc2").launches[0]
    window = rrlab.open_capture(capture_path("window_f16")).launches[0]
    text = rrlab.debug(window).text
    pairs = {
        "`k_enc2` and its faulty shader": (layer, rrlab.open_port(layer, rrlab.example_port("k_enc2") / "faulty.spv")),
        "`window_f16` and its PTX with one wrong instruction": (
            window,
            rrlab.open_port(window, text.replace("mul.f16x2", "add.f16x2", 1)),
        ),
    }
    print_head("Original and port", "Time", "The process has held", "First suspect")
    for name, pair in pairs.items():
        rrlab.blame(*pair, progress=False)  # to compile
        start = time.perf_counter()
        found = rrlab.blame(*pair, progress=False)
        print_row(name, f"{time.perf_counter() - start:.1f} s", f"{peak_memory() / 1e6:,.0f} MB", found.verdict)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache")
    parser.add_argument("--only", choices=("seen", "unseen", "large"))
    parser.add_argument("--list", action="store_true", help="print the suspects of each bug")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print_head(
            "Ports",
            "Bugs",
            "First",
            "Among three",
            "Confirmed first suspects that are the line",
            "Good ports blamed",
            "Median time",
        )
        for name, is_unseen in (("seen", False), ("unseen", True)):
            if options.only in (None, name):
                chosen = [each for each in cases.CASES if each.unseen == is_unseen]
                score(name, chosen, options.cache or folder, options.list)
    if options.only in (None, "large"):
        time_large_blocks()


if __name__ == "__main__":
    main()
