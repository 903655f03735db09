"""The yardstick: one k-enc2 window in the NumPy reference of countervolts/d4r, which the user supplies.

The rivals that cannot be run here were timed beside it once, and are given in its units.
"""

import argparse
import importlib.machinery
import importlib.util
import struct
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

PTXSIM_BLOCK = 290  # windows' time that d4r's ptxsim.py takes for one block of window_f16, without parsing
OCELOT_INSTRUCTIONS = 733_000 / 32  # warp instructions of alu_loop.ptx that GPU Ocelot runs in one window's time


def script_option(description):
    """The path given as --baseline on the command line, or None."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--baseline", type=Path, help="d4r's NumPy reference of the K network, to print ratios")
    return parser.parse_args().baseline


def one_window(script, folder):
    """A job that computes one window, on one thread."""
    rng, base = np.random.default_rng(0), 0x7F0000000000
    weights, tokens = rng.normal(0, 0.1, 165_056 // 2), rng.normal(0, 1, 16 * 16 * 64)
    args = bytearray(176)
    struct.pack_into("<2iQ", args, 0, 16, 16, base + 2 * weights.size)
    struct.pack_into("<Q", args, 64, base)
    memory = np.concatenate([weights, tokens]).astype("<f2").tobytes()
    (folder / "args.bin").write_bytes(args)
    (folder / "alloc-0.bin").write_bytes(memory)
    (folder / "manifest.txt").write_text(f"kernel enc2\nlaunch 2 2 1 32 1 2 0\nalloc 0 {base:#x} {len(memory)}\n")
    module = _load_script(script)
    module.NORM_FRAGMENT_ORDER = True
    launch = module.Dump(str(folder))
    threadpool_limits(1)
    return lambda: module.pwin_encoder(launch, 1, 1, 2, 64, 96)


def _load_script(path):
    """Import a Python file, whatever its name."""
    loader = importlib.machinery.SourceFileLoader("baseline", str(path))
    module = importlib.util.module_from_spec(importlib.util.spec_from_loader("baseline", loader))
    loader.exec_module(module)
    return module
