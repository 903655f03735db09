"""The text files that describe a port, as people have them, give what clean ones do."""

import json
import shutil

import numpy as np
import pytest

import rrlab
from rrlab.bundled import EXAMPLE_PORTS
from rrlab.capture.dispatch import read_manifest
from rrlab.runners.candidates.products import read_case
from rrlab.runners.cases import read_about, read_expect
from rrlab.runners.contract import sidecar_of
from tests.support.kernels import FIRST_LINE, launch_of
from tests.support.saved_text import FORMS, save_again

pytestmark = pytest.mark.parametrize("form", FORMS)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "Zoë's port"


def test_a_case_and_its_manifest(folder, form):
    rrlab.make_case(rrlab.example_capture("temporal_filter").launches[0], folder)
    for name, read in {"manifest": read_manifest, "expect": read_expect, "case.json": read_about}.items():
        assert read(folder / name) == read(save_again(folder / name, form))


def test_a_sidecar(folder, form):
    launch = rrlab.example_capture("temporal_filter").launches[0]
    shader = shutil.copytree(EXAMPLE_PORTS / "temporal_filter", folder) / "correct.spv"
    clean = sidecar_of(shader, launch)
    save_again(clean.path, form)
    assert sidecar_of(shader, launch) == clean


def test_a_case_of_candidates(folder, form):
    file = shutil.copytree(EXAMPLE_PORTS.parent / "candidates", folder) / "case.txt"
    assert read_case(file, folder) == read_case(save_again(file, form), folder)


def test_a_list_of_probes(tmp_path, form):
    debugger = rrlab.debug(launch_of("mul.lo.u32 %r1, %i, 3;", np.zeros(32, np.uint32), grid=1, block=32), (0,))
    (file := tmp_path / "probes.json").write_text(json.dumps({"probes": [[FIRST_LINE, "%r1"]]}, indent=1))
    wrong = np.arange(32, dtype=np.uint32)[None]
    assert rrlab.compare_probes(debugger, save_again(file, form), wrong).first.register == "%r1"
    assert rrlab.compare_probes(debugger, file, 3 * wrong).first is None
