import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import rrlab
from rrlab.batch.report import Report
from rrlab.cli import main
from tests.support.kernels import launch_of
from tests.support.scaling import Watched, flip_byte, mixed_capture


@pytest.fixture
def folders(tmp_path):
    return mixed_capture(tmp_path)


@pytest.fixture
def replayed(monkeypatch):
    """The numbers of the launches that scans have replayed."""
    numbers, replay = [], Report.replay

    def noting(report, launch, **keywords):
        numbers.append(int(launch.path.name.split("-")[1]))
        return replay(report, launch, **keywords)

    monkeypatch.setattr(Report, "replay", noting)
    return numbers


def launch_folder(root, number):
    return next(root.glob(f"**/replay-{number:06}-*"))


def damage(root):
    """The second launch differs from its recording in one byte, and the third is broken."""
    flip_byte(launch_folder(root, 2) / "gpu-output" / "alloc-0.bin", 1)
    (launch_folder(root, 3) / "manifest.txt").write_text("kernel")


def run(*arguments, status):
    result = CliRunner().invoke(main, ["scan", *map(str, arguments)])
    assert result.exit_code == status, result.output
    assert "Traceback" not in result.output
    return result


def test_the_table_has_a_row_for_every_launch(folders):
    root, port = folders
    damage(root)
    capture = rrlab.open_capture(root)
    rrlab.reference(capture.launches[2], "vendor", "ideal").save(launch_folder(port, 4))
    table = rrlab.scan(capture, port, variant="vendor")
    assert table["launch"].values.tolist() == sorted(each.name for each in (root / "replay").iterdir())
    assert table["frame"].values.tolist() == [1, 1, 1, 2]
    assert table["replay"].values.tolist() == ["identical", "different", "error", "identical"]
    assert table["port"].values.tolist() == ["failed", "skipped", "error", "passed"]
    assert table["replay_status"].values.tolist() == ["passed", "failed", "could not judge", "passed"]
    assert table["port_status"].values.tolist() == ["failed", "could not judge", "could not judge", "passed"]
    np.testing.assert_array_equal(table["replay_differing"], [0, 1, np.nan, 0])
    failed = rrlab.validate(capture.launches[0], port, variant="vendor").blocks["failed"].sum()
    np.testing.assert_array_equal(table["port_blocks_failed"], [failed, np.nan, np.nan, 0])
    assert "manifest.txt" in table["replay_verdict"].values[2]


def test_too_few_launches_are_split_by_block():
    with Watched() as pool:
        table = rrlab.scan(rrlab.example_capture(), executor=pool)
    assert (table["replay"].item(), len(pool.futures)) == ("identical", 8)


def test_a_port_can_be_scanned_without_ptx(folders):
    root, port = folders
    shutil.rmtree(root / "ptx")
    table = rrlab.scan(rrlab.open_capture(root), port)
    assert set(table["replay"].values) == {"skipped"}
    assert table["port_against"].values.tolist() == ["model", "", "model", "model"]
    with pytest.raises(rrlab.Error, match="has no PTX"):
        rrlab.scan(rrlab.open_capture(root))


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("engine", ["netcdf4", "zarr"])
def test_the_table_reads_back_equal(engine, folders, tmp_path):
    pytest.importorskip({"netcdf4": "netCDF4"}.get(engine, engine))
    root, port = folders
    damage(root)
    declarations = ".extern .func (.param .b32 n) vprintf(.param .b64 f, .param .b64 a); "
    declarations += ".global .b8 text[] = {195, 169, 37, 99, 0};"
    printing = launch_of("call (%r1), vprintf, (text, %in);", block=1, declarations=declarations)
    tables = [rrlab.scan(rrlab.open_capture(root), port), rrlab.scan(rrlab.open_capture(printing.save(tmp_path / "p")))]
    assert (tables[1]["replay"].item(), tables[1]["replay_printed"].item()) == ("not compared", "é\\0")
    for number, table in enumerate(tables):
        path = tmp_path / f"table-{number}"
        table.to_zarr(path) if engine == "zarr" else table.to_netcdf(path, engine=engine)
        xr.testing.assert_identical(xr.load_dataset(path, engine=engine), table)


def test_an_interrupted_scan_resumes(folders, tmp_path, replayed, monkeypatch):
    (root, port), state, judge = folders, tmp_path / "state", Report.judge

    def interrupt_the_third(report, *arguments):
        if replayed == [1, 2, 3]:
            raise KeyboardInterrupt
        return judge(report, *arguments)

    monkeypatch.setattr(Report, "judge", interrupt_the_third)
    with pytest.raises(KeyboardInterrupt):
        rrlab.scan(rrlab.open_capture(root), port, state=state)
    state.write_bytes(state.read_bytes()[:-9])  # the second row was being written
    resumed = rrlab.scan(rrlab.open_capture(root), port, state=state)
    again = rrlab.scan(rrlab.open_capture(root), port, state=state)
    assert replayed == [1, 2, 3, 2, 3, 4]
    xr.testing.assert_identical(resumed, rrlab.scan(rrlab.open_capture(root), port))
    xr.testing.assert_identical(resumed, again)


def test_a_row_is_not_trusted_once_anything_that_it_depends_on_has_changed(folders, tmp_path, monkeypatch):
    (root, port), state, replayed = folders, tmp_path / "state", []

    def row(launch, *_):  # only which rows are computed matters here
        replayed.append(int(launch.path.name.split("-")[1]))
        return {"replay": "identical", "port": "failed"}

    monkeypatch.setattr("rrlab.batch.scan._row", row)

    def redone(opening=(), **keywords):
        replayed.clear()
        rrlab.scan(rrlab.open_capture(root, **dict(opening)), port, state=state, **keywords)
        return replayed

    everything = [1, 2, 3, 4]
    assert redone() == everything
    for file, offset, number in (
        (launch_folder(root, 2) / "alloc-0.bin", 0, 2),
        (launch_folder(root, 3) / "gpu-output" / "alloc-0.bin", 0, 3),
        (launch_folder(port, 4) / "alloc-0.bin", 0, 4),
    ):
        flip_byte(file, offset)
        assert redone() == [number]
    manifest = launch_folder(root, 2) / "manifest.txt"
    manifest.write_text(manifest.read_text().replace(" 8 6 1", " 8 5 1"))
    assert redone() == [2]
    state.write_bytes(state.read_bytes().replace(b'"failed"', b'"passed"', 1))
    assert redone() == [1]
    assert redone({"fuse": True}) == everything
    assert redone(steps=1) == everything
    assert redone(real_capture=True) == everything
    assert redone() == []
    with (root / "ptx" / "m_enc1.ptx").open("a") as file:
        file.write("\n")
    assert redone() == everything


def test_each_launch_of_a_recording_depends_on_its_own_ptx(tmp_path, replayed):
    root, state = tmp_path / "capture", tmp_path / "state"
    for number in (1, 2):  # two builds of one kernel
        launch = launch_of(f"st.global.u32 [%mine], {1000 + number};")
        single = launch.save(tmp_path / str(number), rrlab.replay(launch))
        folder = shutil.copytree(launch_folder(single, 1), root / "replay" / f"replay-{number:06}-{launch.kernel}")
        shutil.copytree(single / "ptx", folder / "ptx")
        shutil.copy(single / "rrlab.json", folder)
    assert rrlab.scan(rrlab.open_capture(root), state=state)["replay"].values.tolist() == ["identical", "identical"]
    (ptx,) = (folder / "ptx").iterdir()
    ptx.write_text(ptx.read_text().replace("1002", "1003"))
    assert rrlab.scan(rrlab.open_capture(root), state=state)["replay"].values.tolist() == ["identical", "different"]
    assert replayed == [1, 2, 2]


@pytest.mark.parametrize("call", [rrlab.scan, rrlab.validate])
def test_a_worker_must_see_the_same_ptx_of_each_launch(call, folders):
    root, port = folders
    own = shutil.copytree(root / "ptx", launch_folder(root, 3) / "ptx")
    shutil.copy(root / "rrlab.json", own.parent)

    class Meddling(Watched):
        def submit(self, *arguments):
            (own / "newer.ptx").touch()
            return super().submit(*arguments)

    with Meddling() as pool, pytest.raises(rrlab.Error, match=r"sees another .*newer\.ptx"):
        call(rrlab.open_capture(root), port, executor=pool)


def test_errors_are_tried_again(folders, tmp_path, replayed):
    for _ in range(2):
        table = rrlab.scan(rrlab.open_capture(folders[0]), state=tmp_path / "state", max_steps=5)
    assert (set(table["replay"].values), len(replayed)) == ({"error"}, 8)


@pytest.mark.parametrize(
    ("content", "message"),
    [("my notes", "is not the state of a scan"), ('{"format": "rrlab scan state", "version": 2}', "has version 2")],
)
def test_another_file_is_not_taken_for_a_state(content, message, tmp_path):
    (state := tmp_path / "state").write_text(content)
    with pytest.raises(rrlab.Error, match=message):
        rrlab.scan(rrlab.example_capture(), state=state)
    assert state.read_text() == content


def test_bad_arguments_are_refused_before_any_work(folders, tmp_path, replayed):
    root, port = folders
    for keywords, message in (
        ({"state": root / "state"}, "part of a capture"),
        ({"state": tmp_path / "no" / "state"}, "cannot be written"),
        ({"state": port}, "not a file"),
        ({"port": tmp_path / "no"}, "not a folder"),
        ({"variant": "legacy"}, "none is given"),
        ({"atol": -1}, "atol must be"),
        ({"executor": "dask"}, "executor= takes"),
    ):
        with pytest.raises(rrlab.Error, match=message):
            rrlab.scan(rrlab.open_capture(root), **keywords)
    with pytest.raises(rrlab.Error, match="takes a Capture"):
        rrlab.scan(root)
    (precious := tmp_path / "precious.zarr").mkdir()
    for target, message in ((precious, "left as it is"), (root / "t.nc", "part of a capture"), ("t.csv", "end in .nc")):
        assert message in run(root, "-o", target, status=2).output
    assert replayed == []


@pytest.mark.parametrize(("name", "library"), [("table.nc", "netCDF4"), ("table.zarr", "zarr")])
def test_the_command_saves_its_table_over_an_earlier_one(name, library, folders, tmp_path):
    pytest.importorskip(library)
    (root, port), out = folders, tmp_path / name
    assert run(root, "-o", out, status=0).stdout == "replay: 4 identical\n"
    printed = run(root, "--port", port, "-o", out, status=1).stdout
    assert f"{launch_folder(root, 1).name}: port failed against the PTX" in printed
    assert printed.endswith("port: 3 failed, 1 skipped\n")
    xr.testing.assert_identical(xr.load_dataset(out), rrlab.scan(rrlab.open_capture(root), port))
    assert [each.name for each in tmp_path.iterdir() if each.name.startswith((".", "replaced"))] == []


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such names")
def test_a_folder_s_name_cannot_pass_for_the_totals(folders):
    (broken := folders[0] / "replay" / "replay-000005-\x1b[2K\nreplay: 5 identical").mkdir()
    (broken / "manifest.txt").touch()
    printed = run(folders[0], status=2).stdout
    assert printed.startswith("replay-000005-\\x1b[2K replay: 5 identical: replay error")
    assert printed.splitlines()[1:] == ["replay: 4 identical, 1 error"]


def test_a_malformed_address_is_named():
    pytest.importorskip("distributed")
    printed = run(rrlab.example_capture().path, "--scheduler", "nosuch://x", status=2).output
    assert "No Dask scheduler answers at nosuch://x" in printed


def test_the_command_prints_strict_json(folders):
    damage(folders[0])
    rows = json.loads(run(folders[0], "--json", status=2).stdout, parse_constant=pytest.fail)["launches"]
    assert [(row["replay"], row["replay_differing"]) for row in rows[1:3]] == [("different", 1), ("error", "nan")]


@pytest.fixture
def small(tmp_path):
    launch = launch_of("st.global.u32 [%mine], 1;")
    return launch.save(tmp_path / "small", rrlab.replay(launch))


def test_a_resumed_scan_sees_that_a_recording_was_cut_short(small, tmp_path):
    state = tmp_path / "state"
    run(small, "--state", state, status=0)
    file = max(small.glob("replay/*/gpu-output/*"))
    file.write_bytes(file.read_bytes()[:-1])
    assert file.name in run(small, "--state", state, status=2).stdout


def test_another_process_resumes(small, tmp_path):
    run(small, "--state", tmp_path / "state", status=0)
    command = [sys.executable, "-m", "rrlab", "scan", small, "--state", tmp_path / "state"]
    assert "has 1 of 1 launches" in subprocess.run(command, capture_output=True, text=True, check=True).stderr


def test_rows_that_older_rules_judged_are_judged_again(small, tmp_path, replayed, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr("rrlab.batch.scan._RULES", 1)
        run(small, "--state", tmp_path / "state", status=0)
    for _ in range(2):
        run(small, "--state", tmp_path / "state", status=0)
    assert replayed == [1, 1]


def test_a_header_that_was_cut_short_does_not_block_the_retry(small, tmp_path, replayed):
    (state := tmp_path / "state").write_text('{"format": "rrlab sc')
    for _ in range(2):
        run(small, "--state", state, status=0)
    assert replayed == [1]


def contents(path):
    return {each: each.read_bytes() for each in (path, *path.rglob("*")) if each.is_file()}


@pytest.mark.parametrize(("suffix", "library"), [(".nc", "netCDF4"), (".zarr", "zarr")])
def test_only_a_table_as_a_scan_wrote_it_is_replaced(suffix, library, small, tmp_path):
    pytest.importorskip(library)

    def saved(name, dataset):
        path = tmp_path / f"{name}{suffix}"
        dataset.to_netcdf(path) if suffix == ".nc" else dataset.to_zarr(path, zarr_format=2)
        return path

    table = rrlab.scan(rrlab.open_capture(small))
    run(small, "-o", saved("older", table.drop_vars("replay_status")), status=0)
    (text := tmp_path / f"text{suffix}").write_text("my notes")
    for path in (text, saved("mine", xr.Dataset({"mine": 1})), saved("annotated", table.assign(seen=1))):
        before = contents(path)
        assert "left as it is" in run(small, "-o", path, status=2).output
        assert contents(path) == before


@pytest.mark.parametrize(
    ("option", "name", "library"), [("-o", "t.nc", "netCDF4"), ("-o", "t.zarr", "zarr"), ("--state", "s", "json")]
)
def test_a_full_disk_is_a_plain_error(option, name, library, small, tmp_path):
    pytest.importorskip(library)
    pytest.importorskip("resource")
    code = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (100, 100)); from rrlab.cli import main; main()"
    command = [sys.executable, "-B", "-c", code, "scan", small, option, tmp_path / name]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "cannot be written" in done.stderr
    assert "Traceback" not in done.stderr
    run(small, option, tmp_path / name, status=0)
