"""`Launch.cluster`: given, changed, saved, and passed on to ports."""

import pytest

import rrlab
from tests.support.kernels import HEADER


def kernel(directive=""):
    return f"{HEADER}.entry k() {directive} {{ ret; }}"


def launch_in(cluster):
    return rrlab.Launch.from_arrays(kernel(), "k", [], (8, 2), 32, cluster=cluster)


@pytest.mark.parametrize(("given", "kept"), [(None, None), (1, (1, 1, 1)), ((4, 2), (4, 2, 1))])
def test_a_cluster_is_saved_with_its_launch(tmp_path, given, kept):
    (launch,) = rrlab.open_capture(launch_in(given).save(tmp_path / "capture")).launches
    assert launch.cluster == kept
    assert ("version 2" in (launch.path / "manifest.txt").read_text()) == bool(kept)


def test_a_manifest_of_a_later_version_is_refused(tmp_path):
    (manifest,) = launch_in(2).save(tmp_path / "capture").rglob("manifest.txt")
    manifest.write_text(manifest.read_text().replace("version 2", "version 99"))
    with pytest.raises(rrlab.Error, match="has version 99, but this rrlab reads"):
        rrlab.open_capture(tmp_path / "capture").launches[0]


def test_replace_keeps_or_changes_it():
    launch = launch_in(2)
    assert launch.replace(cluster=2) is launch
    assert (launch.replace(grid=4).cluster, launch.replace(cluster=(1, 2)).cluster) == ((2, 1, 1), (1, 2, 1))
    with pytest.raises(rrlab.Error, match="cluster must be 1 to 3 positive"):
        launch.replace(cluster=0)


def test_a_port_has_the_one_that_is_given_or_required_or_else_the_launchs():
    launch = launch_in(2)
    assert rrlab.open_port(launch, kernel()).cluster == (2, 1, 1)
    assert rrlab.open_port(launch, kernel(".reqnctapercluster 4")).cluster == (4, 1, 1)
    assert rrlab.open_port(launch, kernel(), cluster=(1, 2)).cluster == (1, 2, 1)
