import numpy as np
import pytest

from tests.support.captures import Array, Buffer, Call, Pointer, Surface, Texture, texture_created


@pytest.fixture
def layer() -> Call:
    """Two pointers into an arena, one into an output, a null argument, a texture and a surface."""
    arena = Buffer(0x7F3A10000000, 4096, np.arange(2048, dtype=np.uint16))
    output = Buffer(0x7F3A10200000, 1024, b"\xcd" * 1024, np.arange(256, dtype=np.float32))
    colour = Array(3, 2, 4, 16, np.arange(24, dtype=np.float16))
    target = Array(5, 2, 1, 32, np.full(10, 7, np.float32), np.arange(10, dtype=np.float32), address=0x55D1C0)
    args = {
        0: np.array([6, 4], np.int32).tobytes(),
        8: Pointer(arena),
        16: Pointer(arena, 2048),
        24: bytes(8),
        40: Pointer(output),
        48: Texture(0x7F3A20001000, colour),
        56: Surface(0x7F3A20002000, target),
    }
    log = [texture_created(0x7F3A20001000, filtering=1)]
    return Call("demo_layer", args, (3, 2, 1), (32, 1, 2), 128, log_before=log)
