"""How much PTX rrlab takes. Within these, any text is parsed in a few GiB of memory."""

from rrlab.errors import PtxError

SEARCHED_BYTES = 8 << 30  # of the files of one source
FOUND_BYTES = 2 << 30  # of the PTX in one source, decompressed
FATBIN_ENTRIES = 1 << 18  # in one file
MODULE_BYTES = 128 << 20
TOKENS = 1 << 24  # in one module, which is about 70 MB of a compiler's output; also of its lines
COMMENTS = 1 << 23  # and strings, in one module
TOKEN_LENGTH = 1 << 16  # C++ names run to thousands of characters
SYMBOLS = 1 << 22  # registers, variables and listed targets in one module; of `%r<N>` only those that are used
SCOPE_DEPTH = 256
EXPRESSION_DEPTH = 200  # calls of the parser, of which a pair of parentheses takes three
DIMENSIONS = 32


def check_source(name: str, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise PtxError(f"{name} has more than {limit:,} {what}, which is the limit. Give a part with the kernel.")
