"""Time the checks against a replay, and score them against compute-sanitizer: python -m tests.benchmarks.checks

Also the first divergence and probes, on a block of window_f16.
"""

import functools
import time

import numpy as np

import rrlab
from rrlab.debugger.checks.check import sweep_blocks
from rrlab.languages.replaying import ReplayOptions
from tests.benchmarks.kernels import kernels, looped
from tests.benchmarks.timing import best_times, peak_memory, print_head, print_row, replay_job
from tests.debugger.test_mistakes import SANITIZER, alarms
from tests.hardware.record_sanitizer import KERNELS, TOOLS
from tests.support.kernels import launch_of
from tests.support.recordings import capture_path


def print_scores():
    found = {tool: {name for name, each in SANITIZER.items() if each[tool]} for tool in TOOLS}
    found["any of the four"] = set().union(*found.values())
    found["`rrlab.check`"] = {name for name in KERNELS if alarms(name)}
    wrong = {name for name, each in KERNELS.items() if each.kind}
    print_head("Tool", f"Found, of {len(wrong)}", "Missed", f"False alarms, of {len(KERNELS) - len(wrong)}")
    for tool, names in found.items():
        print_row(tool, *(str(len(each)) for each in (names & wrong, wrong - names, names - wrong)))


def processor_seconds(job, rounds):
    """The least. A check's other threads only wait, so this is its time on a machine that has nothing else to do."""
    seconds = []
    for _ in range(rounds):
        start = time.process_time()
        job()
        seconds.append(time.process_time() - start)
    return min(seconds)


def print_growth():
    """In a fresh process, whose peak then shows what each launch adds."""
    print_head("One check", "Time", "Adds to the process")
    turn = "st.shared.u32 [%r1], %r15; bar.sync 0; ld.shared.u32 %r0, [%r2]; bar.sync 0;"
    places = "mov.u32 %r1, tile; mad.lo.u32 %r1, %t, 4, %r1; xor.b32 %r2, %r1, 128;"
    store = "st.global.u32 [%mine], %i;"
    launches = {
        "a block of 50 million steps, mostly accesses and barriers": lambda: looped(turn, places, 900_000, grid=1),
        "16 MB written in words": lambda: launch_of(store, grid=1 << 14, block=256),
        "64 MB written in words": lambda: launch_of(store, grid=1 << 16, block=256),
    }
    rrlab.check(looped(turn, places, 1, grid=1), progress=False)
    before = peak_memory()
    for name, make in launches.items():
        start = time.process_time()
        assert rrlab.check(make(), progress=False).passed
        print_row(name, f"{time.process_time() - start:.1f} s", f"{(peak_memory() - before) / 1e6:,.0f} MB")


def print_ratios():
    layer = rrlab.example_capture("k_enc2").launches[0]
    launches = kernels() | {
        "`window_f16`": rrlab.open_capture(capture_path("window_f16")).launches[0],
        "`k_enc2` in HIP": rrlab.open_port(layer, rrlab.example_port("k_enc2") / "correct.hsaco"),
        "`k_enc2` as a shader": rrlab.open_port(layer, rrlab.example_port("k_enc2") / "correct.spv"),
    }
    print_head("Whole grid", "Replay on one thread", "Races and bounds", "Ratio", "All of `check`")
    for name, launch in launches.items():
        setup = ReplayOptions(numerics="sm_90", out_of_range="zero").set_up(launch)
        replay = processor_seconds(replay_job(launch), 5)
        sweep = processor_seconds(functools.partial(sweep_blocks, setup, None), 3)
        whole = processor_seconds(functools.partial(rrlab.check, launch, numerics="sm_90", progress=False), 2)
        times = (f"{each * 1e3:,.0f} ms" for each in (replay, sweep))
        print_row(name, *times, f"{sweep / replay:.1f} x", f"{whole:.2f} s")


def print_debugging():
    launch = rrlab.open_capture(capture_path("window_f16")).launches[0]
    a, twin, ideal = rrlab.debug(launch), rrlab.debug(launch), rrlab.debug(launch, numerics="ideal")
    a.goto(a.steps)
    a.run_to(opcode="mma", backwards=True)
    a.forward()
    explanation = a.why(a.changed()[0])
    probes = rrlab.propose_probes(explanation)
    dump = rrlab.compare_probes(a, probes, np.zeros((len(probes), a.threads), np.uint32)).data["expected"].values
    jobs = {
        "`first_divergence` of two profiles": lambda: rrlab.first_divergence(a, ideal),
        "`first_divergence` of equal runs": lambda: rrlab.first_divergence(a, twin),
        f"`propose_probes`, which gives {len(probes)}": lambda: rrlab.propose_probes(explanation),
        "`compare_probes`": lambda: rrlab.compare_probes(a, probes, dump),
    }
    print_head("Work", "Time")
    for name, seconds in best_times(jobs, rounds=2).items():
        print_row(name, f"{seconds:.2f} s")


if __name__ == "__main__":
    print_growth()
    print_ratios()
    print_scores()
    print_debugging()
