from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.scaling import small_cluster


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    """Two worker processes, shared by all tests. Their nannies replace one that dies."""
    pytest.importorskip("distributed")
    with small_cluster(tmp_path_factory.mktemp("dask")) as client:
        yield client


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as pool:
        yield pool
