"""What the reader of code objects refuses to go beyond. docs/reference/limits.md lists them."""

FILE_BYTES = 1 << 30  # of a file, and of all that is decompressed from it
IMAGE_BYTES = 256 << 20  # of one object, both as a file and loaded
CODE_BYTES = 8 << 20
LISTING_BYTES = 256 << 20
DISASSEMBLY_SECONDS = 120
HEADERS = 4096  # of sections, of segments, and of the entries in a file's bundles
SYMBOLS = 1 << 18  # and relocations
METADATA_BYTES = 16 << 20
ARGUMENT_BYTES = 64 << 10

DEBUG_BYTES = 32 << 20
DEBUG_ATTRIBUTES = 1 << 22
NESTING = 256  # of scopes and inlined calls
NAME_BYTES = 4096  # of a file or variable of the source; a longer one is cut
