"""Score `blame` on planted bugs, and time it: python -m tests.benchmarks.blame [--cache FOLDER] [--only PART] [--list]

The parts are `seen`, `unseen`, `large` and `grids`. The ports are built with glslang, nvcc and clang, into the cache
folder if one is given.
"""

import argparse
import itertools
import statistics
import tempfile
import time

import rrlab
from tests.benchmarks.planted import cases
from tests.benchmarks.timing import best_times, peak_memory, print_head, print_row
from tests.support.recordings import capture_path

PARTS = {"seen": False, "unseen": True}
LANGUAGES = {"GLSL": ["glsl"], "CUDA": ["cuda"], "HIP": ["hip"]}


def blame(original, port):
    return rrlab.blame(original, port, numerics="sm_90", fuse=False, progress=False)


def lines_of(found):
    return [each.source and each.source.line for each in found.suspects]


def rank_of(line, found):
    return lines_of(found).index(line) + 1 if line in lines_of(found) else None


def score(name, chosen, languages, cache, is_listed):
    ranks, confirmations, seconds, blamed_good = [], [], [], 0
    for case, language, bug, _, line, original, port in cases.variants(cache, chosen, languages):
        start = time.process_time()
        found = blame(original, port)
        if bug is None:
            blamed_good += bool(found.suspects) or not found.passed
            continue
        seconds.append(time.process_time() - start)
        ranks.append(rank_of(line, found))
        if found.suspects and found.suspects[0].confirmed:
            confirmations.append(ranks[-1] == 1)
        if is_listed:
            print(f"{case.name}/{language}/{bug}: line {line}, suspects {lines_of(found)}", flush=True)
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
    shader = rrlab.open_port(layer, rrlab.example_port("k_enc2") / "faulty.spv")
    faulty = rrlab.open_port(window, text.replace("mul.f16x2", "add.f16x2", 1))
    questions = {
        "`k_enc2` and its faulty shader": (layer, shader, {}),
        "the same with `validate`'s options": (layer, shader, {"numerics": "ideal", "atol": 0.001}),
        "`window_f16` and its PTX with one wrong instruction": (window, faulty, {}),
    }
    print_head("Original and port", "CPU time", "The process has held", "First suspect")
    for name, (original, port, options) in questions.items():
        rrlab.blame(original, port, progress=False, **options)  # to compile
        start = time.process_time()
        found = rrlab.blame(original, port, progress=False, **options)
        print_row(name, f"{time.process_time() - start:.1f} s", f"{peak_memory() / 1e6:,.0f} MB", found.verdict)


def time_grids(cache):
    """One bug of `rms_norm`, whose shader has a block for each row."""
    print_head("Blocks", "The two replays", "`blame` beyond those", "The line's rank")
    for rows in (64, 64 * 16, 64 * 256):

        def arguments(rng, rows=rows):
            inputs = [cases.eighths(rng, (rows, 160), 4), cases.normal(rng, 150)]
            return inputs, [cases.blank((rows, 150))], [rows, 150, 160, 1e-3]

        case = cases.Case("rms_norm", "reductions", arguments, cases.G(rows // 32, 32), glsl=cases.G(rows))
        time_grid(rows, next(each for each in cases.variants(cache, [case]) if each.bug == "variable-1"))


def time_grid(blocks, bug):
    found = []
    times = best_times(
        {
            "replays": lambda: (cases.replay(bug.original), cases.replay(bug.port)),
            "blame": lambda: found.append(blame(bug.original, bug.port)),
        },
        rounds=2,
    )
    beyond = times["blame"] - times["replays"]
    print_row(f"{blocks:,}", f"{times['replays']:.2f} s", f"{beyond:.1f} s", str(rank_of(bug.line, found[0])))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache")
    parser.add_argument("--only", choices=("seen", "unseen", "large", "grids"))
    parser.add_argument("--list", action="store_true", help="print the suspects of each bug")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cache = options.cache or folder
        if options.only in (None, "seen", "unseen"):
            print_head(
                "Ports",
                "Bugs",
                "First",
                "Among three",
                "Confirmed first suspects that are the line",
                "Good ports blamed",
                "Median time",
            )
            for (name, is_unseen), (title, languages) in itertools.product(PARTS.items(), LANGUAGES.items()):
                if options.only in (None, name):
                    chosen = [each for each in cases.CASES if each.unseen == is_unseen]
                    score(f"{title}, {name}", chosen, languages, cache, options.list)
        if options.only in (None, "large"):
            time_large_blocks()
        if options.only in (None, "grids"):
            time_grids(cache)


if __name__ == "__main__":
    main()
