"""Time the interactive error map, in Python and in Chromium: python -m tests.benchmarks.error_map"""

import tempfile

from tests.benchmarks.timing import ROUNDS, print_head, print_row
from tests.support.browser import jupyter_lab

SET_UP = """
import ipywidgets, rrlab
from tests.benchmarks.compare import halves
run, port, bits = halves({0} * {1} * 16, ({0}, {1}, 1))
bits[::7] ^= 1
diff = rrlab.compare(run, port)
box = ipywidgets.VBox()
box
"""
# From asking the kernel for a new map until the frame after it is drawn.
OPEN = """async () => {
    const frame = () => new Promise(requestAnimationFrame);
    const last = () => [...document.querySelectorAll("canvas[data-sight]")].at(-1);
    const [old, start] = [last(), performance.now()];
    const code = "box.children = [rrlab.widgets.ErrorMap(diff)]";
    jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({ code });
    while (last() === old) await frame();
    await frame();
    await frame();
    return performance.now() - start;
}"""
CHANGE_METRIC = """async () => {
    const menu = [...document.querySelectorAll("select[aria-label=Metric]")].at(-1);
    const start = performance.now();
    menu.selectedIndex = 1 - menu.selectedIndex;
    menu.dispatchEvent(new Event("change"));
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, jupyter_lab(folder) as lab:
        print_head("Interactive error map", "Opens in", "Redraws in")
        for grid in ((150, 100), (480, 270)):
            lab.run(SET_UP.format(*grid))
            opened, changed = (min(lab.page.evaluate(job) for _ in range(ROUNDS)) for job in (OPEN, CHANGE_METRIC))
            print_row(f"{grid[0] * grid[1]:,} blocks that all differ", f"{opened:.0f} ms", f"{changed:.0f} ms")
