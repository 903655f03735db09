"""A frame runner for the toy model beside it: runner.py MODEL_DIR CASE_FILE OUTPUT_DIR|- [REPEATS]

Each frame is two Vulkan dispatches through `rrlab dispatch`. Of a frame_auto line, the toy uses COLOR and RESET.
"""

import hashlib
import json
import math
import re
import shlex
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

WORKGROUP = 32


def main(model, case, output, repeats="1", hip=None):
    if hip:
        sys.exit("this model has no HIP network")
    model, repeats = Path(model).resolve(), int(repeats)
    check_hashes(model)
    size, frames = read_case(Path(case))
    if output != "-":
        Path(output).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=None if output == "-" else output) as folder:
        work = Path(folder)
        shutil.copyfile(model / "weights.bin", work / "weights")
        for number, (image, reset) in enumerate(frames):
            times = render(model, work, size, image, reset, repeats if number == len(frames) - 1 else 1)
            print(f"frame {number}: done")
            for product in ("312", "288", "296", "304", "head") if output != "-" else ():
                shutil.copyfile(work / product, Path(output, f"frame-{number}.{product}.bin"))
    if times:
        median, least = map(sum, zip(*times, strict=True))
        print(f"full native frame: {median:.1f} us GPU median (min {least:.1f}); {repeats} frames/submit")


def check_hashes(model):
    for name, digest in json.loads((model / "model.json").read_bytes())["sha256"].items():
        if hashlib.sha256((model / name).read_bytes()).hexdigest() != digest:
            sys.exit(f"{name} does not have the hash that model.json gives")


def read_case(path):
    size, images, frames = None, [], []
    for line in path.read_text(encoding="utf-8-sig").splitlines():
        match shlex.split(line):
            case ["output", width, height]:
                size = int(width), int(height)
            case ["image", _, file, *layout] if len(layout) == 4:
                images.append((file, " ".join(layout)))
            case ["frame_auto", colour, _, _, _, _, _, reset, *_] if size:
                frames.append((images[int(colour)], int(reset)))
            case [word, *_]:
                sys.exit(f"this runner cannot follow the line that starts with {word}")
    if not (frames and frames[0][1]):
        sys.exit("the first frame must reset")
    return size, frames


def render(model, work, size, image, reset, repeats):
    """Leaves the five products in `work`. Returns the median and the least time of each dispatch that was timed."""
    (width, height), (file, layout) = size, image
    across, down = (max(256, math.ceil(side / 128) * 32) for side in size)
    pixels, tokens = width * height, across * down
    (work / "params").write_bytes(struct.pack("<5i", width, height, across, down, reset))
    shutil.copyfile(file, work / "colour")
    for history, count in (("304", tokens), ("288", pixels)):
        (work / f"old-{history}").write_bytes(bytes(8 * count) if reset else (work / history).read_bytes())
    inputs = ["param params", f"tex 0 colour {layout} nearest"]
    network = ["lut weights", "lut old-304", f"outbuf 304 {8 * tokens}", f"outbuf head {80 * tokens}"]
    resolve = ["lut head", "lut old-288", *(f"outbuf {name} {8 * pixels}" for name in ("312", "288", "296"))]
    times = [
        dispatch(model / "network.spv", work, (math.ceil(width / 4), math.ceil(height / 4)), inputs + network, repeats),
        dispatch(model / "resolve.spv", work, size, inputs + resolve, repeats),
    ]
    return [time for time in times if time]


def dispatch(shader, work, threads, lines, repeats):
    grid = f"grid {math.ceil(threads[0] / WORKGROUP)} {threads[1]}"
    (work / "manifest").write_text("\n".join([grid, *lines, ""]))
    command = [sys.executable, "-m", "rrlab", "dispatch", shader, "manifest", str(repeats)]
    done = subprocess.run(command, cwd=work, capture_output=True, text=True, errors="replace")
    if done.returncode:
        sys.exit(" ".join(done.stderr.split()))
    timing = re.search(r"([\d.]+) us per dispatch \(.* min ([\d.]+)\)", done.stdout)
    return timing and (float(timing[1]), float(timing[2]))


if __name__ == "__main__":
    if not 4 <= len(sys.argv) <= 6:
        print(__doc__, file=sys.stderr)
        sys.exit(2)
    main(*sys.argv[1:])
