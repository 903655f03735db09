"""The HIP port of the k_enc2 example, from its bytes to `validate` and `blame`."""

import shutil

import pytest
from click.testing import CliRunner

import rrlab
from rrlab.cli import main
from tests.support.rdna import compiled, needs_clang
from tests.support.shell import words_of

FOLDER = rrlab.example_port("k_enc2")
CAPTURE = rrlab.example_capture("k_enc2")
LAUNCH = CAPTURE.launches[0]
SOURCE = (FOLDER / "k_enc2.hip").read_text(encoding="utf-8")


def assert_is_exact(code):
    port = rrlab.open_port(LAUNCH, code)
    model = rrlab.reference(LAUNCH, variant="vendor", numerics="ideal")
    assert rrlab.compare(model, rrlab.replay(port, numerics="ideal")).identical
    assert rrlab.compare(LAUNCH.recorded, rrlab.replay(port, numerics="sm_90")).identical


def test_the_port_gives_the_reference_and_the_h100s_bytes_without_llvm(monkeypatch):
    monkeypatch.setattr("rrlab.languages.rdna.disassembler.find_objdump", lambda: None)
    assert_is_exact(FOLDER / "correct.hsaco")
    assert not rrlab.validate(LAUNCH, FOLDER / "faulty.hsaco", variant="vendor").passed


@needs_clang
def test_the_same_source_builds_for_rdna_3():
    assert_is_exact(compiled(SOURCE, "gfx1100", "-O2"))


def test_the_port_has_no_race():
    assert rrlab.check(rrlab.open_port(LAUNCH, FOLDER / "correct.hsaco"), [(3, 2)]).passed


def test_a_profile_that_was_measured_is_not_measured_on_a_radeon():
    notes = " ".join(rrlab.replay(rrlab.open_port(LAUNCH, FOLDER / "correct.hsaco"), numerics="sm_90").notes)
    assert all(each in notes for each in ("No Radeon was measured", "v_wmma_f16_16x16x16_f16", "v_exp_f16"))


def test_validate_takes_the_object_and_points_to_blame():
    assert rrlab.validate(LAUNCH, FOLDER / "correct.hsaco", variant="vendor").passed
    failed = rrlab.validate(LAUNCH, FOLDER / "faulty.hsaco", variant="vendor")
    assert failed.at_fault == ("port",)
    assert f"rrlab.blame(launch, rrlab.open_port(launch, {str(FOLDER / 'faulty.hsaco')!r})" in repr(failed)


@pytest.mark.parametrize(("name", "status"), [("correct", "passed"), ("faulty", "failed")])
def test_validate_takes_a_folder_of_objects(tmp_path, name, status):
    for suffix in (".hsaco", ".lst"):
        shutil.copy(FOLDER / f"{name}{suffix}", tmp_path / f"{LAUNCH.kernel}{suffix}")
    assert rrlab.validate(CAPTURE, tmp_path, variant="vendor").status == status


@pytest.mark.sweep
def test_the_command_goes_from_validate_to_the_line():
    def run(*words):
        return CliRunner().invoke(main, [*map(str, words)], catch_exceptions=False)

    assert run("validate", CAPTURE.path, FOLDER / "correct.hsaco", "--variant=vendor").exit_code == 0
    failed = run("validate", CAPTURE.path, FOLDER / "faulty.hsaco", "--variant=vendor", "--port-target=gfx1201")
    assert failed.exit_code == 1
    (advice,) = (line for line in failed.output.splitlines() if line.startswith("  rrlab blame"))
    blamed = run(*words_of(advice)[1:])
    line = SOURCE[: SOURCE.index("2 * length - 1")].count("\n") + 1
    assert blamed.exit_code == 1
    assert f"k_enc2.hip:{line}" in blamed.output
