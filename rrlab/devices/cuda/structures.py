"""The structures of cuda.h that rrlab uses. Fields that it leaves at zero are joined as padding."""

from ctypes import POINTER, Structure, c_byte, c_float, c_uint32, c_uint64

HOST, DEVICE, ARRAY = 1, 2, 3  # kinds of memory in a copy
OVER_ARRAY, OVER_MIPMAPS, OVER_LINEAR, OVER_PITCHED = range(4)  # kinds of resource


class Resource(Structure):
    """CUDA_RESOURCE_DESC. `memory` is an array's handle, or an address; the fields after it describe the latter."""

    _fields_ = (
        ("kind", c_uint32),
        ("memory", c_uint64),
        ("format", c_uint32),
        ("channels", c_uint32),
        ("width", c_uint64),
        ("height", c_uint64),
        ("pitch", c_uint64),
        ("_padding", c_byte * 96),
    )


class Sampling(Structure):
    """CUDA_TEXTURE_DESC."""

    _fields_ = (
        ("address", c_uint32 * 3),
        ("filter", c_uint32),
        ("flags", c_uint32),
        ("_mipmapping", c_uint32 * 5),
        ("border", c_float * 4),
        ("_padding", c_byte * 48),
    )


class ArrayShape(Structure):
    """CUDA_ARRAY3D_DESCRIPTOR."""

    _fields_ = (
        ("width", c_uint64),
        ("height", c_uint64),
        ("depth", c_uint64),
        ("format", c_uint32),
        ("channels", c_uint32),
        ("flags", c_uint32),
    )


class CopyEnd(Structure):
    _fields_ = (
        ("_origin", c_uint64 * 2),
        ("kind", c_uint32),
        ("host", c_uint64),
        ("device", c_uint64),
        ("array", c_uint64),
        ("pitch", c_uint64),
    )


class Copy(Structure):
    """CUDA_MEMCPY2D."""

    _fields_ = (("source", CopyEnd), ("destination", CopyEnd), ("row_size", c_uint64), ("rows", c_uint64))


class MemoryProperties(Structure):
    """CUmemAllocationProp."""

    _fields_ = (
        ("kind", c_uint32),
        ("_handles", c_uint32),
        ("place", c_uint32),
        ("device", c_uint32),
        ("_padding", c_uint64 * 2),
    )


class MemoryAccess(Structure):
    """CUmemAccessDesc."""

    _fields_ = (("place", c_uint32), ("device", c_uint32), ("flags", c_uint32))


class LaunchAttribute(Structure):
    """CUlaunchAttribute."""

    _fields_ = (("id", c_uint32), ("_padding", c_uint32), ("value", c_uint32 * 16))


class LaunchConfiguration(Structure):
    """CUlaunchConfig."""

    _fields_ = (
        ("geometry", c_uint32 * 7),  # grid, block and dynamic shared memory
        ("stream", c_uint64),
        ("attributes", POINTER(LaunchAttribute)),
        ("attribute_count", c_uint32),
    )
