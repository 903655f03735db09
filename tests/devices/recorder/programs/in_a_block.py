"""usage: in_a_block.py FRAMEWORK FOLDER. The kernels have run once before the recording, as in a notebook."""

import importlib
import sys

import rrlab

framework, folder = sys.argv[1:]
program = importlib.import_module(f"with_{framework}")
if framework == "torch":
    model, batch = program.compiled_model()
    program.main = lambda: model(batch.normal_())
program.main()
with rrlab.record(folder):
    program.main()
