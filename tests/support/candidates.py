"""A model, a case and candidates for the fake frame runner, in a folder whose name has spaces."""

import json
from pathlib import Path

import rrlab

RUNNER = Path(__file__).with_name("fake_frame_runner.py")
FLIP = "products['frame-1.288.bin'][2 * 27] ^= 1"  # 28.0, at y 1, x 2, channel 3, becomes 28 + 1/64


class Bench:
    def __init__(self, parent):
        self.root = parent / "my bench"
        self.model, self.case, self.output = self.root / "the model", self.root / "a case", self.root / "new output"
        self.model.mkdir(parents=True)
        (self.model / "layer.spv").write_text("")
        self.describe({"sha256": {"layer.spv": "old", "other.bin": "kept"}, "variant": "hdr"})
        (self.root / "an image").write_bytes(b"abc")
        self.case.write_text('output 4 2\n\nimage 0 "an image" 1 1 1 8\nframe_auto 0\nframe_auto 0\n')

    def describe(self, description):
        (self.model / "model.json").write_text(json.dumps(description))

    def baseline(self, code):
        (self.model / "layer.spv").write_text(code)

    def objects(self, label, code, name="layer.spv"):
        folder = self.root / f"objects of {label}"
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(code)
        return folder

    def run(self, codes=None, *, candidates=None, **options):
        """`codes` maps labels to what their layer.spv holds."""
        if candidates is None:
            candidates = {label: self.objects(label, code) for label, code in (codes or {}).items()}
        options = {"rounds": 1, "cwd": self.root} | options
        return rrlab.run_candidates(RUNNER, self.model, self.case, self.output, candidates, **options)

    @property
    def calls(self):
        return [json.loads(line) for line in (self.root / "calls.jsonl").read_text().splitlines()]

    @property
    def summary(self):
        return json.loads((self.output / "summary.json").read_text())

    @property
    def rows(self):
        return {row["label"]: row for row in self.summary["runs"]}

    @property
    def products(self):
        return sorted(path.relative_to(self.output).as_posix() for path in self.output.rglob("frame-*"))
