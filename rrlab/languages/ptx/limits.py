"""How much PTX rrlab takes. Within these, any text is parsed in a few GiB of memory."""

from rrlab.model.limits import COMMENTS as COMMENTS
from rrlab.model.limits import MODULE_BYTES as MODULE_BYTES
from rrlab.model.limits import check_source as check_source

TOKENS = 1 << 24  # in one module, which is about 70 MB of a compiler's output; also of its lines
TOKEN_LENGTH = 1 << 16  # C++ names run to thousands of characters
SYMBOLS = 1 << 22  # registers, variables and listed targets in one module; of `%r<N>` only those that are used
SCOPE_DEPTH = 256
EXPRESSION_DEPTH = 200  # calls of the parser, of which a pair of parentheses takes three
DIMENSIONS = 32
