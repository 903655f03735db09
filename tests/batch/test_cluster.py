"""The same results from other processes, also when one of them is killed."""

import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import rrlab
from rrlab.cli import main
from tests.support.kernels import launch_of, output
from tests.support.scaling import assert_same, mixed_capture, small_cluster


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Two worker processes, shared by these tests. Their nannies replace one that dies."""
    pytest.importorskip("distributed")
    with small_cluster(tmp_path_factory.mktemp("dask")) as client:
        yield client


def test_replay_reference_and_validation_of_a_launch(client, capsys):
    for name in ("temporal_filter", "k_enc2"):
        launch = rrlab.example_capture(name).launches[0]
        assert_same(rrlab.replay(launch), rrlab.replay(launch, executor=client))
    assert_same(rrlab.reference(launch), rrlab.reference(launch, executor=client))
    alone, split = (rrlab.validate(launch, rrlab.example_port("k_enc2"), executor=each) for each in (None, client))
    assert (split.passed, split.summary(), split.lines()) == (False, alone.summary(), alone.lines())
    xr.testing.assert_identical(split.blocks, alone.blocks)
    assert "not split" not in capsys.readouterr().err


def test_a_launch_that_exists_only_in_memory_travels_with_its_tasks(client):
    captured = rrlab.example_capture("k_enc2").launches[0]
    name = next(iter(captured.regions))
    changed = captured.replace({name: captured.view(name) / 2})
    split = rrlab.reference(changed, executor=client)
    assert_same(rrlab.reference(changed), split)
    assert not rrlab.compare(rrlab.reference(captured), split).outputs[list(captured.regions)[-1]].identical
    made = launch_of("ld.global.u32 %r1, [%in]; add.u32 %r1, %r1, %i; st.global.u32 [%mine], %r1;", [7], grid=9)
    assert np.array_equal(output(rrlab.replay(made, executor=client)), np.arange(288) + 7)


@pytest.mark.sweep
def test_a_whole_capture(client, tmp_path):
    root, port = mixed_capture(tmp_path)
    capture = rrlab.open_capture(root, numerics="ideal", fuse=True)
    assert rrlab.validate(capture, port, executor=client).rows == rrlab.validate(capture, port).rows
    xr.testing.assert_identical(rrlab.scan(capture, port, executor=client), rrlab.scan(capture, port))
    result = CliRunner().invoke(main, ["scan", str(root), "--scheduler", client.scheduler.address])
    assert (result.exit_code, result.stdout) == (0, "replay: 4 identical\n")


def test_dask_computes_on_chunks_of_a_tree(client):
    capture = rrlab.example_capture("k_enc2")
    launch = capture.launches[0]
    array = xr.open_datatree(capture.path, engine="rrlab", chunks=50_000)[launch.path.name]["after"]["alloc_0"]
    assert array.data.npartitions > 1
    assert array.sum().compute(scheduler=client) == launch.recorded.buffers[0].sum()


def kill_a_worker_in_its_second_task(client, witness):
    """It dies as it starts that task, holding whatever it has not yet handed over."""
    from distributed import WorkerPlugin

    class Killer(WorkerPlugin):
        started = 0

        def transition(self, key, start, finish, **_):
            self.started += finish == "executing"
            if self.started == 2:
                try:
                    witness.touch(exist_ok=False)
                except FileExistsError:
                    return
                os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    client.register_plugin(Killer(), name="killer")


@pytest.mark.parametrize("job", ["replay", "reference", "scan"])
@pytest.mark.sweep
def test_killing_a_worker_midway_changes_nothing(job, client, tmp_path, capsys):
    capture = rrlab.open_capture(mixed_capture(tmp_path)[0])
    call, subject = getattr(rrlab, job), capture if job == "scan" else capture.launches[0]
    client.wait_for_workers(2, timeout=120)
    before = set(client.run(os.getpid).values())
    kill_a_worker_in_its_second_task(client, tmp_path / "killed")
    split = call(subject, executor=client)
    client.wait_for_workers(2, timeout=120)
    assert len(before - set(client.run(os.getpid).values())) == 1
    assert "not split" not in capsys.readouterr().err
    (xr.testing.assert_identical if job == "scan" else assert_same)(call(subject), split)


def test_a_closed_client_is_named(client):
    from distributed import Client

    (closed := Client(client.scheduler.address, set_as_default=False)).close()
    with pytest.raises(rrlab.Error, match="the Dask client is closed"):
        rrlab.replay(rrlab.example_capture().launches[0], executor=closed)


def test_a_pool_of_processes_works_until_one_dies():
    launch = rrlab.example_capture("temporal_filter").launches[0]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same(rrlab.replay(launch), rrlab.replay(launch, executor=pool))
        pool.submit(os._exit, 1)
        with pytest.raises(rrlab.Error, match="terminated abruptly"):
            rrlab.replay(launch, executor=pool)
