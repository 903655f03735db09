"""The speed of the stepper, and the memory of a long block: python -m tests.benchmarks.stepper [--browser]"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import rrlab
from tests.benchmarks.timing import peak_memory, print_head, print_row
from tests.support.browser import jupyter_lab
from tests.support.kernels import launch_of

MOVES = 200
PAUSE = 60  # milliseconds between moves in the browser: a little less than between quick taps on a key
FIRST_PAUSE = 300  # milliseconds from the jump to where a series starts until its first move
KEY_REPEAT = 33  # milliseconds from one step to the next while a key is held
LINES = 70_000
_WINDOW = "import rrlab; debugger = rrlab.debug(rrlab.example_capture().launches[0], (3, 1)); debugger"
_LISTING = f"""import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from tests.support.kernels import launch_of
rrlab.debug(launch_of("add.u32 %r0, %r0, %t;\\n" * {LINES}))"""
# Each gives milliseconds: from an arrow key, or from typing a step that is further away, until its registers are laid
# out; and between frames while scrolling.
_TIME_MOVES = """async (root, [steps, pause, period]) => {
    const input = root.querySelector("[data-field=step]"), times = [];
    for (const step of steps) {
        const start = performance.now();
        await new Promise((resolve) => {
            const observer = new MutationObserver(() => root.dataset.step == step && resolve(observer.disconnect()));
            observer.observe(root, { attributeFilter: ["data-step"] });
            const key = { 1: "ArrowDown", "-1": "ArrowUp" }[step - root.dataset.step];
            if (key) return root.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
            input.value = step;
            input.dispatchEvent(new Event("change"));
        });
        root.offsetHeight;
        times.push(performance.now() - start);
        await new Promise((resolve) => setTimeout(resolve, Math.max(pause, period - times.at(-1))));
    }
    return times;
}"""
_TIME_SCROLLING = """async (listing, pixels) => {
    const times = [];
    for (let last = await new Promise(requestAnimationFrame); times.length < 200; last += times.at(-1)) {
        listing.scrollTop += pixels;
        times.push((await new Promise(requestAnimationFrame)) - last);
    }
    return times;
}"""


def print_times(name, milliseconds):
    print_row(name, *(f"{each:.1f} ms" for each in np.percentile(milliseconds, [50, 95, 100])))


def moves(steps):
    middle = steps // 2
    return {
        "step": list(range(middle, middle + MOVES)),
        "step back": list(range(middle + MOVES - 2, middle - 2, -1)),
        "jump": np.random.default_rng(0).choice(steps, MOVES, replace=False).tolist(),
    }


def report_moves(name, debugger):
    debugger.stepper.set_state({"_shown": True})
    for kind, steps in moves(debugger.steps).items():
        times = []
        for step in steps:
            start = time.perf_counter()
            debugger.stepper.set_state({"step": step})
            times.append(1e3 * (time.perf_counter() - start))
        print_times(f"{name}, {kind}, in Python", times)


def report_long_block():
    store = "st.global.u32 [%mine], %r0;"
    loop = f"L: add.u32 %r0, %r0, 1; {store * 7} setp.lt.u32 %p0, %r0, 12500; @%p0 bra L;"
    debugger = rrlab.debug(launch_of(f"mov.u32 %r0, 0; {loop}", block=256))
    report_moves(f"{debugger.steps:,} steps", debugger)
    print_row(f"the process with those, 70 % of them stores, peaks at {peak_memory() / 1e6:.0f} MB", "", "", "")


def report_browser(steps):
    with tempfile.TemporaryDirectory() as folder, jupyter_lab(folder) as lab:
        root = lab.run(_WINDOW).locator(".rr-stepper[data-step]")
        series = {kind: (chosen, PAUSE, 0) for kind, chosen in moves(steps).items()}
        series["step with the key held"] = (moves(steps)["step"], 0, KEY_REPEAT)
        for kind, ((start, *chosen), *pace) in series.items():
            root.evaluate(_TIME_MOVES, [[start], FIRST_PAUSE, 0])
            print_times(f"`window_f16`, {kind}, in JupyterLab", root.evaluate(_TIME_MOVES, [chosen, *pace]))
        listing = lab.run(_LISTING).locator(".rr-stepper[data-step] .rr-listing")
        listing.scroll_into_view_if_needed()
        for pixels in (50, 5000):
            print_times(f"{LINES:,} lines, a frame that scrolls {pixels} px", listing.evaluate(_TIME_SCROLLING, pixels))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--browser", action="store_true", help="also measure in JupyterLab and Chromium")
    options = parser.parse_args()
    print_head("Move", "Median", "95 % within", "Worst")
    report_long_block()
    window = rrlab.debug(rrlab.example_capture().launches[0], (3, 1))
    report_moves("`window_f16`", window)
    launch = rrlab.example_capture("k_enc2").launches[0]
    for name in ("correct.spv", "correct.hsaco"):
        port = rrlab.open_port(launch, rrlab.example_port("k_enc2") / name)
        report_moves(f"`{name}`", rrlab.debug(port, (1, 1), sources=rrlab.example_port("k_enc2")))
    if options.browser:
        report_browser(window.steps)
