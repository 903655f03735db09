"""What rrlab refuses to go beyond. docs/limits.md gives the reasons."""

BLOCK_THREADS = 1024
GRID = (2**31 - 1, 65535, 65535)
SHARED_BYTES = 256 << 10
LOCAL_BYTES = 1 << 20  # of one thread, for all frames
RECURSION_BYTES = 64 << 10  # the stack that recursion and alloca get beyond that
MODULE_BYTES = 1 << 30  # of .global variables, and of .const ones
HEAP_BYTES = 1 << 30  # all that a launch may take from malloc, as free returns nothing to it
REGISTER_FILE_BYTES = 64 << 20  # of one warp
BLOCK_STEPS = 1 << 29  # statements that the warps of one block may run, unless the user asks for more
WAITING_BLOCKS = 8192  # an H100 holds up to 4,224
WAITING_BYTES = 2 << 30
