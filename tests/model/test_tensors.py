"""Arrays of other libraries, and unsigned integers that stand for bits."""

import ctypes

import ml_dtypes
import numpy as np
import pytest

import rrlab
from rrlab.model.arguments import as_array

pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exporter:
    """It speaks only DLPack, and labels its bits with a type code of dlpack.h."""

    def __init__(self, bits, code):
        self.bits, self.code = bits, code

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, stream=None):
        capsule = self.bits.__dlpack__()
        ctypes.c_uint8.from_address(pointer_of(capsule, b"dltensor") + 20).value = self.code
        return capsule


class Tensor(Exporter):
    """As PyTorch's: no narrow floats through `__array__`, and nothing at all while it requires a gradient."""

    def __init__(self, bits, code, requires_grad=True):
        super().__init__(bits, code)
        self.requires_grad = requires_grad

    def detach(self):
        return Tensor(self.bits, self.code, requires_grad=False)

    def __array__(self, *_, **__):
        raise TypeError("Got unsupported ScalarType")

    def __dlpack__(self, stream=None):
        if self.requires_grad:
            raise BufferError("Can't export tensors that require gradient")
        return super().__dlpack__()


# The bits of 1, -2, 0.5 and 0.
ENCODINGS = [
    (ml_dtypes.bfloat16, 4, np.uint16([0x3F80, 0xC000, 0x3F00, 0])),
    (ml_dtypes.float8_e4m3fn, 10, np.uint8([0x38, 0xC0, 0x30, 0])),
    (ml_dtypes.float8_e5m2, 12, np.uint8([0x3C, 0xC0, 0x38, 0])),
    (np.float16, 2, np.uint16([0x3C00, 0xC000, 0x3800, 0])),
]


@pytest.mark.parametrize("kind", [Exporter, Tensor])
@pytest.mark.parametrize(("dtype", "code", "bits"), ENCODINGS)
def test_a_tensor_keeps_its_type_and_values(kind, dtype, code, bits):
    tensor, turned = kind(bits.reshape(2, 2), code), kind(bits.reshape(2, 2).T, code)
    assert as_array(turned, "x").dtype == dtype
    launch = rrlab.Launch.from_arrays(None, "k", [tensor], 1, 1)
    assert launch.view("arg0").values.tolist() == [[1, -2], [0.5, 0]]
    for changed in (launch.replace({"arg0": turned}), rrlab.Result.from_arrays(launch, {"arg0": turned})):
        assert changed.view("arg0").values.tolist() == [[1, 0.5], [-2, 0]]
    assert launch.replace(args={0: tensor}).allocations[1].read().tobytes() == bits.tobytes()
    assert rrlab.compare(Tensor(bits, code), np.float32([1, -2, 0.5, 0])).identical


def test_images_take_tensors():
    tensor = Tensor(np.uint16([[0x3C00, 0xC000], [0x3800, 0]]).T, 2)
    launch = rrlab.Launch.from_arrays(None, "k", [rrlab.Texture(tensor), rrlab.Surface(tensor)], 1, 1)
    assert launch.view(0).values[..., 0].tolist() == [[1, 0.5], [-2, 0]]
    assert launch.images[0].id == launch.images[8].id


def test_a_type_that_rrlab_lacks_is_a_plain_error():
    with pytest.raises(rrlab.Error, match="x is not an array that can be read"):
        as_array(Exporter(np.uint8([1]), 11), "x")  # e4m3fnuz, whose bias is another


def test_a_comparison_says_when_it_reads_integers_as_bits():
    zeros = np.zeros(2, np.float16)
    (note,) = rrlab.compare(zeros, np.uint16([100, 500]), atol=1e-3).notes
    assert "read as the bits of f16" in note
    assert "tolerances" in note
    assert not rrlab.compare(zeros, np.uint32([100, 500]), atol=1e-3).notes
    launch = rrlab.Launch.from_arrays(None, "k", [zeros], 1, 1)
    assert "read as the bits of f16" in rrlab.Result.from_arrays(launch, {"arg0": np.uint16([100, 500])}).notes[0]
    assert "read as the bits of f16" in launch.replace({"arg0": np.uint16([100, 500])}).notes[0]
