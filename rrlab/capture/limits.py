"""How large the parts of a capture may be. A sparse file costs its maker nothing, whatever its size."""

MANIFEST_BYTES = 4 << 20
ARGS_BYTES = 64 << 10  # CUDA takes up to 32,764
DOCUMENT_BYTES = 32 << 20  # of any other text that is read whole, such as a JSON file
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
