"""Rebuilds the model, the candidates and the case's images. It needs glslangValidator."""

import hashlib
import json
import subprocess
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
SHADERS = {
    "model/network.spv": ["network.comp"],
    "model/resolve.spv": ["resolve.comp"],
    "hoisted/network.spv": ["network.comp", "-DHOISTED"],
    "one-bit/network.spv": ["network.comp", "-DHOISTED", "-DFAULT"],
}

for target, words in SHADERS.items():
    (HERE / target).parent.mkdir(exist_ok=True)
    subprocess.run(["glslangValidator", "--target-env", "vulkan1.3", *words, "-o", target], cwd=HERE, check=True)

np.random.default_rng(0).integers(-8, 9, (40, 10, 4)).astype("<i4").tofile(HERE / "model/weights.bin")
names = ("network.spv", "resolve.spv", "weights.bin")
hashes = {name: hashlib.sha256((HERE / "model" / name).read_bytes()).hexdigest() for name in names}
description = {"format": "rrlab-example", "version": 1, "layers": ["network"], "sha256": hashes}
(HERE / "model/model.json").write_text(json.dumps(description, indent=2) + "\n", newline="\n")

(HERE / "images").mkdir(exist_ok=True)
y, x = np.mgrid[:32, :32]
for frame in range(2):  # a disc that moves over two ramps
    disc = (x - 12 - 3 * frame) ** 2 + (y - 16) ** 2 < 60
    colour = np.stack([8 * x, 8 * y, 255 * disc, np.full_like(x, 255)], -1)
    colour.astype(np.uint8).tofile(HERE / f"images/colour-{frame}.bin")
np.zeros(2, "<f2").tofile(HERE / "images/motion.bin")
np.ones(1, "<f4").tofile(HERE / "images/depth.bin")
