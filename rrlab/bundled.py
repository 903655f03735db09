"""Finds the notebooks and example data: inside the package when it came from a wheel, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE / "_bundle" if (_PACKAGE / "_bundle").is_dir() else _PACKAGE.parent

NOTEBOOKS = _ROOT / "notebooks"
EXAMPLE_CAPTURES = _ROOT / "data.example" / "captures"
EXAMPLE_PORTS = _ROOT / "data.example" / "ports"
