"""Replay captured CUDA launches on a CPU, bit for bit, and find where a port goes wrong."""

import lazy_loader

__version__ = "0.1.0"

# Each name in __init__.pyi is imported on first use, so that `import rrlab` does not wait for Numba or xarray.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("testing", "widgets")]
