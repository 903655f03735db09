import json
import shutil

import pytest
from click.testing import CliRunner

from rrlab.cli import main
from tests.support.recordings import capture_path


@pytest.fixture
def run():
    """Runs `rrlab`, checks its exit status, and returns what it printed; with --json, the document."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)
        assert "Traceback" not in result.output, result.output
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


@pytest.fixture
def half_broken(tmp_path):
    """A capture of two launches, of which the first has lost its manifest."""
    root = shutil.copytree(capture_path("mma_f16"), tmp_path / "capture")
    (min((root / "replay").iterdir()) / "manifest.txt").write_text("kernel")
    return root
