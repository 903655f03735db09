"""How large the parts of a launch and its capture may be. A sparse file costs its maker nothing, whatever its size."""

from rrlab.errors import PtxError

MANIFEST_BYTES = 4 << 20
ARGS_BYTES = 64 << 10  # CUDA takes up to 32,764
DOCUMENT_DEPTH = 16
LOG_BYTES = 1 << 30
LOG_EVENTS = 1 << 21  # lines of one kind: launches, or objects made or destroyed
NAME_LENGTH = 1 << 16  # of a kernel or a variable
ALLOCATIONS = 1 << 14  # in one launch
MEMORY_BYTES = 512 << 30  # of those together, which is more than any card has
IMAGE_BYTES = 4 << 30  # 16,384 x 16,384 texels of four floats
REGIONS = 4096  # for one launch
PATTERNS = 4096  # the keys of a regions file
PATTERN_LENGTH = 256  # of one with a wildcard


SEARCHED_BYTES = 8 << 30  # of the files of one source of PTX
FOUND_BYTES = 2 << 30  # of the PTX in one source, decompressed
FATBIN_ENTRIES = 1 << 18  # in one file
MODULE_BYTES = 128 << 20
COMMENTS = 1 << 23  # and strings, in one module


def check_source(name: str, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise PtxError(f"{name} has more than {limit:,} {what}, which is the limit. Give a part with the kernel.")
