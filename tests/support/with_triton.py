"""Tests that need Triton skip without it, but not in CI."""

import os
from importlib.util import find_spec

import pytest

is_missing = find_spec("triton") is None and not os.environ.get("CI")
REASON = 'needs Triton: pip install "rrlab[triton]"'
needs_triton = pytest.mark.skipif(is_missing, reason=REASON)
