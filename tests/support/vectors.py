"""Small kernels with the bytes that a card gave for them. tests/data/README.md describes the files."""

import functools
import json
from pathlib import Path

import numpy as np

import rrlab

DATA = Path(__file__).parents[1] / "data"


@functools.cache
def _archive(file):
    return dict(np.load(DATA / file))


def forms(file):
    return [{**form, "file": file} for form in json.loads(str(_archive(file)["index"]))]


def given(form):
    return _archive(form["file"])[form["input"]]


def recorded(form):
    return _archive(form["file"])[form["output"]]


def launch_of(form):
    arguments = [given(form), np.zeros_like(recorded(form))]
    return rrlab.Launch.from_arrays(form["ptx"], "k", arguments, form["grid"], form["block"], form.get("shared", 0))


def replayed(form, **options):
    return rrlab.replay(launch_of(form), **{"numerics": "sm_90", "progress": False, **options}).buffers[1]
