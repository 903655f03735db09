"""A frame runner without a GPU. The model's `layer.spv` is Python, which may change the products and the timing."""

import json
import os
import struct
import sys
from pathlib import Path

model, case, output = map(Path, sys.argv[1:4])
label = model.parent.name
with Path("calls.jsonl").open("a") as calls:
    print(json.dumps({"label": label, "words": sys.argv[1:], "env": sorted(os.environ)}), file=calls)

# The case's output is 4x2, and only the image and the colour history have a size to match.
ramp = struct.pack("<32e", *range(1, 33))
kinds = ("312", "288", "296", "304", "head")
scope = {
    "products": {f"frame-{frame}.{kind}.bin": bytearray(ramp) for frame in (0, 1) for kind in kinds},
    "run": Path("calls.jsonl").read_text().count(f'"label": "{label}"'),
    "median": 100.0,
    "model": model,
    "output": output,
}
output.mkdir()
exec((model / "layer.spv").read_text(), scope)
for name, data in scope["products"].items():
    (output / name).write_bytes(data)
if median := scope["median"]:
    print(f"full native frame: {median} us GPU median (min {median - 1}); 1 us amortized submit+wait; 2 frames/submit")
