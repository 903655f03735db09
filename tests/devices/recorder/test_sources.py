"""Which PTX ran, and whether it was contracted, in what nvcc builds. Each build's PTX says what it was built for."""

import os
import re
import shutil
import subprocess

import pytest

import rrlab
from rrlab.capture.fatbin import may_contract
from rrlab.devices.recorder.command import jax_settings
from rrlab.devices.recorder.sources import source_in, triton_contracts
from tests.support.fatbins import CUBIN, container, cubin, empty_module, entry


def ptx(target, options=b""):
    return entry(empty_module("k", architecture=target), options=options)


def machine_code(architecture, suffix="", options=b"-m 64 ", text=""):
    sections = {b".text.k": b"", b".note.nv.tkinfo": options, b".nv_debug_ptx_txt": text.replace("\n", "\0").encode()}
    return entry(cubin(sections), kind=CUBIN, architecture=architecture, suffix=suffix)


def target_of(source):
    return source and re.search(r"\.target sm_(\w+)", source.ptx)[1]


@pytest.mark.parametrize(
    ("entries", "built_for", "expected"),
    [
        ([ptx(90), machine_code(90, "a"), ptx("90a")], 90, "90a"),
        ([ptx("90a"), machine_code(90), ptx(90)], 90, "90"),
        ([ptx(90), machine_code(90), ptx("90a"), machine_code(90, "a")], 90, "90a"),
        ([ptx(90), machine_code(90, "a")], 90, None),
        ([ptx(80), machine_code(90)], 90, None),
        ([ptx(80), machine_code(90), ptx(90)], 80, "80"),
        ([ptx(80), machine_code(80), ptx(86), machine_code(100)], 86, "86"),
        ([ptx(90), ptx("90a"), ptx("100a")], 90, "90a"),
        ([ptx(75), machine_code(90, text=empty_module("k", architecture=89))], 89, "89"),
    ],
)
def test_only_the_ptx_of_what_an_sm_90_runs_is_taken(entries, built_for, expected):
    assert target_of(source_in(container(*entries), "k", 90, built_for)) == expected


def test_the_options_are_those_of_what_runs():
    assert not source_in(container(ptx(90), machine_code(90, options=b"-arch sm_90 -fmad false ")), "k", 90).fuse
    assert not source_in(container(ptx(90, b"-O0 "), machine_code(90, options=b"")), "k", 90).fuse
    assert not source_in(container(ptx(90, b"--fmad=false "), machine_code(80)), "k", 90).fuse
    assert source_in(container(ptx(90), machine_code(80, options=b"-O 0 "), machine_code(90)), "k", 90).fuse


def test_options_that_forbid_contraction():
    forbidding = b"-fmad=false| --fmad false |\0-O 0 -m 64|-O0|--opt-level=0|-Ofc max|k.ptx -g  -o k|--device-debug"
    others = b"|-fmad true|-O 1|-Ofc mid|-lineinfo|--generate-line-info|-o my-g|-dlcm cg"
    assert not any(map(may_contract, forbidding.split(b"|")))
    assert all(map(may_contract, others.split(b"|")))


@pytest.mark.parametrize(
    "more", [{"enable_fp_fusion": False}, {"DISABLE_PTXAS_OPT": "true"}, {"ptx_options": "-v -O0"}]
)
def test_what_in_tritons_metadata_forbids_contraction(more):
    usual = {"enable_fp_fusion": True, "ptx_options": None}
    assert triton_contracts(usual)
    assert not triton_contracts(usual | more)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed.")
@pytest.mark.parametrize(
    ("options", "target", "fuse"),
    [
        ("-arch=sm_90a", "90a", True),
        ("-gencode arch=compute_90,code=compute_90 -Xptxas -fmad=false", "90", False),
        ("-gencode arch=compute_90,code=sm_90 -lineinfo -Xptxas -O0", "90", False),
    ],
)
def test_what_nvcc_builds(options, target, fuse, tmp_path):
    (tmp_path / "k.cu").write_text('extern "C" __global__ void k(float *a) { *a += 1; }')
    subprocess.run(["nvcc", *options.split(), "-fatbin", "k.cu"], cwd=tmp_path, check=True)
    source = source_in((tmp_path / "k.fatbin").read_bytes(), "k", 90)
    assert (target_of(source), source.fuse) == (target, fuse)
    assert rrlab.find_modules(tmp_path / "k.fatbin", "k")


def test_ptx_is_found_in_the_cubins_of_a_library(tmp_path):
    (tmp_path / "k.so").write_bytes(container(machine_code(80), machine_code(90, text=empty_module("k"))))
    assert [each.entries for each in rrlab.find_modules(tmp_path / "k.so")] == [("k",)]


@pytest.mark.parametrize("has_flag", [True, False])
def test_jax_is_given_only_a_flag_that_it_has_and_the_user_has_not_set(has_flag, tmp_path, monkeypatch):
    (tmp_path / "jaxlib").mkdir()
    (tmp_path / "jaxlib/__init__.py").touch()
    (tmp_path / "jaxlib/xla.so").write_bytes(b"\0xla_gpu_generate_line_info\0" if has_flag else b"\0")
    monkeypatch.syspath_prepend(tmp_path)
    own = {"XLA_PYTHON_CLIENT_ALLOCATOR": "bfc"}
    expected = {"XLA_FLAGS": "--a --xla_gpu_generate_line_info=true"} if has_flag else {}
    assert jax_settings(own | {"XLA_FLAGS": "--a"}) == expected
    for flags in ("--xla_gpu_generate_line_info=false", os.devnull):
        assert jax_settings(own | {"XLA_FLAGS": flags}) == {}
