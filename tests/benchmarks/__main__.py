"""Print the tables of docs/reference/performance.md, in its order: python -m tests.benchmarks [--baseline SCRIPT]"""

import subprocess
import sys

from tests.benchmarks.baseline import script_option

script = script_option(__doc__)
with_baseline = ["--baseline", script] if script else []
for name, *options in (
    ["replay", *with_baseline],
    ["start_up"],
    ["compiled"],
    ["kernels"],
    ["matrices"],
    ["images"],
    ["shaders"],
    ["code_objects"],
    ["ceilings"],
    ["references", *with_baseline],
    ["growth"],
    ["scaling"],
    ["open_capture"],
    ["compare"],
    ["checks"],
    ["blame"],
    ["stepper", "--browser"],
    ["error_map"],
    ["reports"],
):
    print(f"\n{name}", flush=True)
    subprocess.run([sys.executable, "-m", f"tests.benchmarks.{name}", *options], check=True)
