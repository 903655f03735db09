from pathlib import Path

import pytest

from tests.support.browser import jupyter_lab

_IMPORTS = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r}); import ipywidgets, numpy as np, rrlab"


@pytest.fixture(scope="package")
def shared_lab(tmp_path_factory):
    with jupyter_lab(tmp_path_factory.mktemp("lab"), size=(1280, 720)) as lab:
        yield lab


@pytest.fixture
def lab(shared_lab):
    """An empty notebook in a window of 1280 by 720. The browser and the kernel are shared: they are slow to start."""
    shared_lab.run(_IMPORTS)
    shared_lab.clear()
    return shared_lab
