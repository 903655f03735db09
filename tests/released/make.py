"""Has a release of rrlab write every format of docs/reference/formats.md, and list its public interface.

The files here are those of release 0.1.0 (commit 61f0652), and are never made again with later code. The script needs
Vulkan, netCDF4 and zarr. It works in /tmp/rrlab, since several formats hold absolute paths:

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/make.py
"""

import json
import os
import re
import shlex
import shutil
import sys
import tarfile
from pathlib import Path

import click
import numpy as np
from click.testing import CliRunner

import rrlab
from rrlab.cli import main
from tests.support.candidates import FLIP, RUNNER
from tests.support.fake_gpu import FakeGpu

HERE = Path(__file__).resolve().parent
RELEASE = Path(rrlab.__file__).parents[1]
ROOT = Path("/tmp/rrlab")

HEAD = ".version 8.0\n.target sm_90\n.address_size 64\n"
DOUBLE = f"""{HEAD}.entry twice(.param .u64 data) {{
    .reg .b64 p; .reg .b32 i; .reg .f32 v;
    ld.param.u64 p, [data]; mov.u32 i, %tid.x; mad.wide.u32 p, i, 4, p;
    ld.global.f32 v, [p]; add.f32 v, v, v; st.global.f32 [p], v;
}}"""
SAMPLE = f"""{HEAD}.global .f32 bias;
.entry sample(.param .u64 image, .param .u64 out) {{
    .reg .b64 t, p; .reg .f32 b, v<4>;
    ld.param.u64 t, [image]; ld.param.u64 p, [out]; ld.global.f32 b, [bias];
    tex.2d.v4.f32.f32 {{v0, v1, v2, v3}}, [t, {{9.5, 0.5}}]; add.f32 v0, v0, b; st.global.f32 [p], v0;
}}"""

# In this order, they write the rest of the files. What each prints with --json is kept as json/NAME.json.
COMMANDS = {
    "info": "info recording",
    "info-bridge": "info bridge",
    "replay": "replay bridge --kernel temporal --frame 3 --out replayed",
    "compare": "compare arrays wrong",
    "compare-captures": "compare recording recording-2",
    "compare-launches": "compare recording recording-2 --kernel sample",
    "validate": "validate k_enc2 k_enc2-port",
    "report": "report arrays wrong --out report.html",
    "extract": "extract arrays/ptx --hashes",
    "scan-nc": "scan recording-2 --state scan.jsonl -o scan.nc",
    "scan-zarr": "scan k_enc2 --port k_enc2-port -o scan.zarr",
    "stage": "stage bridge temporal 3 shaders/faulty.spv work --out staged",
    "case-make": "case make bridge temporal 3 'a case'",
    "dispatch": "dispatch shaders/case_faulty.spv 'a case/manifest'",
    "case-cmp": "case cmp 'a case'",
    "candidates": "candidates --runner runner.py --model model --case frames.txt --output builds --rounds 1 "
    "--candidate same=same --candidate flipped=flipped",
    "error": "info nowhere",
}
BORROWED = ("k_enc2", "k_enc2-port", "runner.py")  # the repository has these, so the archive does not


def copy_examples():
    shutil.copytree(rrlab.example_capture("temporal_filter").path, "bridge")
    shutil.copytree(rrlab.example_port("temporal_filter"), "shaders", ignore=shutil.ignore_patterns("*.comp"))
    shutil.copytree(rrlab.example_capture("k_enc2").path, "k_enc2")
    shutil.copytree(rrlab.example_port("k_enc2"), "k_enc2-port")
    shutil.copy(RUNNER, "runner.py")


def save_launches():
    values = np.arange(32, dtype=np.float32)
    launch = rrlab.Launch.from_arrays(DOUBLE, "twice", [values.reshape(4, 8)], grid=1, block=32)
    launch.save("arrays", recorded=rrlab.replay(launch, numerics="sm_90"))
    rrlab.Result.from_arrays(launch, {"arg0": np.where(values == 11, -1, 2 * values).reshape(4, 8)}).save("wrong")
    with_images = rrlab.open_capture("bridge").launch(frame=3)
    with_images.save("images", recorded=with_images.recorded)


def record(folder, sampled):
    """The texture's border is 3 and the bias is 4, so a right recording has 7 as `sampled`."""
    gpu, values, out = FakeGpu(folder), np.arange(32, dtype=np.float32), np.float32([0])
    data = np.uint64([gpu.allocate(values)])
    gpu.launch(gpu.load(DOUBLE.encode(), "twice", [8]), data, 32, lambda: np.add(values, values, out=values))
    gpu.variables = {"bias": gpu.allocate(np.float32([4]))}
    gpu.add_texture(1, np.float32([[1, 2], [4, 5]]), border=(3, 0, 0, 0))
    kernel = gpu.load(SAMPLE.encode(), "sample", [8, 8])
    gpu.launch(kernel, np.uint64([1, gpu.allocate(out)]), 1, lambda: out.fill(sampled))
    gpu.launch(gpu.load(DOUBLE.replace("sm_90", "sm_120").encode(), "twice", [8]), data, 32)  # too new to be recorded


def write_model():
    for folder, code in {"model": "", "same": "median = 50.0", "flipped": FLIP}.items():
        Path(folder).mkdir()
        Path(folder, "layer.spv").write_text(code)
    Path("model/model.json").write_text('{"sha256": {"layer.spv": "old"}}')
    Path("frames.txt").write_text("output 4 2\nframe_auto 0\nframe_auto 0\n")


def run_commands():
    Path("json").mkdir()
    for name, line in COMMANDS.items():
        words = [*shlex.split(line), "--json"]
        done = CliRunner().invoke(main, words)
        assert (done.exit_code == 2) == (name == "error"), done.output
        run = {"words": words, "status": done.exit_code, "printed": json.loads(done.stdout)}
        Path("json", f"{name}.json").write_text(json.dumps(run, indent=1))


def pack():
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    private = [os.fsencode(folder) for folder in (RELEASE, HERE.parents[1], sys.prefix, f"{Path.home()}/")]
    for file in filter(Path.is_file, ROOT.rglob("*")):
        assert not any(folder in file.read_bytes() for folder in private), f"{file} names a folder of this machine"
    with tarfile.open(HERE / "files.tar.xz", "w:xz") as archive:
        for name in sorted(set(os.listdir()) - set(BORROWED)):
            archive.add(name, filter=anonymous)


def signatures():
    """The rows of docs/reference/api.md, less their prose."""
    page = next((RELEASE / "docs").rglob("api.md")).read_text(encoding="utf-8")
    names = [f"| {name} |\n" for name in re.findall(r"(?m)^\| (`rrlab\..*?`) ", page)]
    classes = [
        f"| {name} |  | {members} |\n" for name, members in re.findall(r"(?m)^\| (\w+) \|[^|]*\| (`.*`) \|$", page)
    ]
    return "".join(names + classes)


def parameters(command, words="rrlab"):
    """Each argument and option of a command and of those below it."""
    for parameter in command.params:
        about = parameter.to_info_dict()
        yield {
            "command": words,
            "kind": about["param_type_name"],
            "spellings": about["opts"] + about["secondary_opts"],
            "choices": list(about["type"].get("choices", ())),
            **{key: about.get(key) for key in ("required", "nargs", "multiple", "is_flag")},
            "default": None if about["default"] is None else str(about["default"]),
        }
    if isinstance(command, click.Group):
        for name, each in command.commands.items():
            yield from parameters(each, f"{words} {name}")


if __name__ == "__main__":
    assert not HERE.is_relative_to(RELEASE), "Put a checkout of the release in PYTHONPATH."
    ROOT.mkdir()
    os.chdir(ROOT)
    copy_examples()
    save_launches()
    record("recording", sampled=7)
    record("recording-2", sampled=8)
    write_model()
    run_commands()
    pack()
    (HERE / "signatures.txt").write_text(signatures(), encoding="utf-8")
    (HERE / "options.jsonl").write_text("".join(json.dumps(each) + "\n" for each in parameters(main)))
    shutil.rmtree(ROOT)
