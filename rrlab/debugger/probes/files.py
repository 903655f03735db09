"""Read a list of probes, and a port's dump of them."""

import json
import os
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.documents import without_repeats
from rrlab.display import count_text
from rrlab.errors import Error
from rrlab.files import PathLike
from rrlab.text import decode_text


def read_probes(probes: Any) -> list[tuple[int, str]]:
    if isinstance(probes, str | os.PathLike):
        try:
            probes = json.loads(decode_text(_read(probes)), object_pairs_hook=without_repeats)["probes"]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise Error(f'{probes} is not JSON with a list called "probes", and no key given twice.') from None
    if not isinstance(probes, Sequence) or not probes:
        raise Error('probes takes a list of at least one [line, register], such as [[1234, "%r17"]].')
    for probe in probes:
        is_pair = isinstance(probe, Sequence) and len(probe) == 2
        if not (is_pair and isinstance(probe[0], Integral) and isinstance(probe[1], str)):
            raise Error(f'A probe is a [line, register], such as [1234, "%r17"], not {probe!r}.')
    return [(int(line), name) for line, name in probes]


def read_dump(dump: Any, probes: int, threads: int) -> NDArray[np.uint32]:
    size = 4 * probes * threads
    if isinstance(dump, str | os.PathLike):
        dump = _read(dump)
    if isinstance(dump, bytes | bytearray | memoryview):
        dump = np.frombuffer(dump, np.uint8)
    try:
        array = np.ascontiguousarray(dump, None if hasattr(dump, "dtype") else np.uint32)
    except (ValueError, TypeError, OverflowError):
        raise Error("A dump is a file, bytes, or an array of 32-bit words.") from None
    if array.dtype.kind not in "uif" or array.nbytes != size or array.shape[:-1] not in ((), (probes,)):
        other, rest = divmod(array.nbytes, 4 * probes)
        fits_other = array.itemsize in (1, 4) and not rest and other not in (0, threads)
        raise Error(
            f"The dump has {array.nbytes:,} bytes, as {array.dtype} {list(array.shape)}, but u32 "
            f"[{count_text(probes, 'probe')}][{count_text(threads, 'thread')}] takes {size:,}."
            + (f" That would fit a block of {other:,}: the port needs the PTX's block size." if fits_other else "")
        )
    return array.astype(array.dtype.newbyteorder("<")).reshape(probes, -1).view(np.uint32)


def _read(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from None
