"""What rrlab refuses to go beyond. docs/reference/limits.md gives the reasons."""

# Of a kernel.
SHARED_BYTES = 256 << 10
LOCAL_BYTES = 1 << 20  # of one thread, for all frames
RECURSION_BYTES = 64 << 10  # the stack that recursion and alloca get beyond that
GLOBAL_BYTES = 1 << 30  # of the module's variables
CONSTANT_BYTES = 16 << 20
REGISTER_FILE_BYTES = 64 << 20  # of one warp
FORMS = 4096  # each is compiled by itself
COPIED_PIECES = 1 << 17  # in which all calls together pass their arguments and results
CALL_TARGETS = 1 << 22  # in the tables of all calls through pointers, and of the returns from those

# Of a launch.
BLOCK_THREADS = 1024
BLOCK_BYTES = 768 << 20  # the registers and local memory of all its threads
GRID = (2**31 - 1, 65535, 65535)

# Of a run.
BLOCKS = 1 << 26
HOST_THREADS = 256
STALL_SECONDS = 25  # of a host thread's processor time without finishing a block, unless the user sets max_steps
BLOCK_STEPS = 1 << 62  # so that by default only time counts
STARTED_BLOCKS = 8192  # that run or wait at once; an H100 holds up to 4,224
STARTED_BYTES = 2 << 30
TENSOR_ROWS = 1 << 14  # that the tensor copies of one warp move in one statement; shared memory holds no more
WRITTEN_RANGES = 1 << 25
HEAP_BYTES = 1 << 30  # all that a launch may take from malloc, as free returns nothing to it
PRINTED_CHARACTERS = 1 << 20  # a card's buffer has about as many bytes
PRINTED_ARGUMENTS = 32  # of one call, as on a card

# Of a block that the debugger records, unless the user sets max_steps.
RECORDED_STEPS = 1 << 22
RECORDED_BYTES = 1 << 30
RECORDING_SECONDS = 6

CHECKED_BLOCKS = 1 << 20
