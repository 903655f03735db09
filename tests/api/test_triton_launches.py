"""Expected values are NumPy's, on inputs for which no operation rounds, or an H100's."""

import os
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import rrlab
from rrlab.testing import assert_identical
from tests.support import with_triton

if with_triton.is_missing:
    pytest.skip(with_triton.REASON, allow_module_level=True)

import triton
import triton.language as tl
from triton.language import target_info
from triton.tools.tensor_descriptor import TensorDescriptor

pytestmark = pytest.mark.filterwarnings("ignore:.*fusion")  # Triton announces a change of its default

# 200 x 160 times the transpose of 144 x 160, as Triton 3.6 computed it on an H100.
CARD = np.load(Path(__file__).parents[1] / "data/clusters/triton_two_ctas.npz")
Pair = namedtuple("Pair", ["first", "second"])


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))


def integers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def check(launch, **expected):
    assert_identical(expected, rrlab.replay(launch))


@triton.jit
def scale(x, out, count, factor=2.0, step=1, BLOCK: tl.constexpr = 128):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at * step, at < count).to(tl.float32)  # 90° is not ASCII
    tl.store(out + at, values * factor, at < count)


def blocks(meta):
    return (triton.cdiv(meta["count"], meta["BLOCK"]),)


def test_a_launch_has_the_geometry_the_names_and_the_arithmetic_of_the_call():
    x, out = integers(1000), np.zeros(1000, np.float32)
    launch = rrlab.from_triton(scale, blocks, x, out, np.int64(1000), BLOCK=256, num_warps=2, enable_fp_fusion=False)
    assert (launch.kernel, launch.grid, launch.block) == ("scale", (4, 1, 1), (64, 1, 1))
    assert list(launch.regions) == ["x", "out"]
    assert (launch.defaults.numerics, launch.defaults.fuse) == ("sm_90", False)
    check(launch, out=2 * x)
    assert not out.any()
    assert rrlab.from_triton(scale, 1, x, out, 8, enable_fp_fusion=True).defaults.fuse
    assert not rrlab.from_triton(scale, 1, x, out, 8, enable_fp_fusion=True, ptx_options="--fmad=false").defaults.fuse


def test_arguments_are_specialised_as_triton_does():
    def loads(x, count, step):
        launch = rrlab.from_triton(scale, 1, x, np.zeros(count, np.float32), count, step=step, BLOCK=512)
        check(launch, out=2 * x[::step][:count])
        return "vectors" if "ld.global.v4" in launch.defaults.ptx.text else "scalars"

    x = integers(1024)
    assert loads(x, 512, 1) == "vectors"
    assert loads(x[1:], 512, 1) == loads(x, 500, 1) == loads(x, 512, 2) == "scalars"


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.int8, bool])
def test_types_of_tensors(dtype):
    x = integers(100, dtype=dtype)
    check(rrlab.from_triton(scale, 1, x, np.zeros(100, np.float32), 100), out=2 * x.astype(np.float32))


def test_a_tensor_that_speaks_only_dlpack_and_one_that_is_reinterpreted():
    class Tensor:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__
            self.data = self.device = self.shape = self.data_ptr = None  # which reinterpret copies

    x = integers(100, dtype=np.float16)
    bits = triton.reinterpret(Tensor(x.view(np.int16)), tl.float16)
    check(rrlab.from_triton(scale, 1, bits, Tensor(np.zeros(100, np.float32)), 100), out=2 * x)


def test_views_keep_their_strides_and_share_their_memory():
    table = integers(50, 4)
    launch = rrlab.from_triton(scale, 1, table[:, 1], table[0], 4, step=4)
    assert (len(launch.allocations), launch.regions["x"].strides) == (1, (4,))
    check(launch, out=2 * table[:4, 1])
    repeated = np.broadcast_to(np.float32([3]), 64)
    check(rrlab.from_triton(scale, 1, repeated, np.zeros(64, np.float32), 64, step=0), out=np.full(64, 6))


@triton.jit
def scalars(out, pair, absent, flag, wide, half: tl.float16, brain: tl.bfloat16, double: tl.float64, byte: tl.int8):
    tl.static_assert(absent is None)
    tl.static_assert(target_info.cuda_capability_geq(9, 0))
    values = tl.load(pair.first), pair.second[0], pair.second[1], flag, wide, half, brain, double, byte
    for index in tl.static_range(9):
        tl.store(out + index, tl.cast(values[index], tl.float64))


def test_scalars_and_tuples():
    pair = Pair(np.float32([7]), (1, 5))
    launch = rrlab.from_triton(scalars, 1, np.zeros(9), pair, None, True, 2**40, 1.5, -2.5, 0.1, -3)
    assert list(launch.regions) == ["out", "pair.first"]
    check(launch, out=np.array([7, 1, 5, 1, 2**40, 1.5, -2.5, 0.1, -3]))


CONFIGS = [triton.Config({"BLOCK": block}, num_warps=warps) for block, warps in ((64, 1), (64, 2), (128, 4))]


def test_heuristics_run_and_keywords_choose_among_configurations():
    kernel = triton.autotune(CONFIGS, ["count"])(triton.heuristics({"factor": lambda args: args["BLOCK"] / 2})(scale))
    x, out = integers(200), np.zeros(200, np.float32)
    launch = rrlab.from_triton(kernel, blocks, x, out, 200, num_warps=2)
    assert (launch.grid[0], launch.block[0]) == (4, 64)
    check(launch, out=32 * x)
    for keywords, fitting in (({}, "3"), ({"BLOCK": 64}, "2"), ({"BLOCK": 32}, "none")):
        with pytest.raises(rrlab.Error, match=f"(?s)scale is autotuned.* fit {fitting} of.*BLOCK=128, num_warps=4"):
            rrlab.from_triton(kernel, blocks, x, out, 200, **keywords)


@triton.jit
def product(a, b, c, depth, M: tl.constexpr, N: tl.constexpr):
    row, column = tl.program_id(0) * M, tl.program_id(1) * N
    total = tl.zeros((M, N), tl.float32)
    for k in range(0, depth, 64):
        total = tl.dot(a.load([row, k]), b.load([column, k]).T, total)
    c.store([row, column], total.to(tl.float16))


@triton.jit
def product_of_pointers(a, b, c, rows, columns, depth, M: tl.constexpr, N: tl.constexpr):
    a = tl.make_tensor_descriptor(a, [rows, depth], [depth, 1], [M, 64])
    b = tl.make_tensor_descriptor(b, [columns, depth], [depth, 1], [N, 64])
    c = tl.make_tensor_descriptor(c, [rows, columns], [columns, 1], [M, N])
    product(a, b, c, depth, M, N)


@pytest.mark.parametrize("num_ctas", [1, 2])
def test_descriptors_from_the_host_give_the_cards_bytes(num_ctas):
    def set_boxes(args):
        args["a"].block_shape, args["c"].block_shape = [args["M"], 64], [args["M"], 64]

    kernel = triton.autotune([triton.Config({"M": 128}, num_ctas=num_ctas, pre_hook=set_boxes)], [])(product)
    a, b, c = (rrlab.TensorMap(each, (64, 64)) for each in (CARD["a"], CARD["b"], np.zeros_like(CARD["out"])))
    launch = rrlab.from_triton(kernel, (2, 3), a, b, c, 160, N=64)
    assert launch.grid == (2 * num_ctas, 3, 1)
    check(launch, c=CARD["out"])


@pytest.mark.parametrize("num_ctas", [1, 2])
def test_descriptors_made_in_the_kernel_give_the_cards_bytes(num_ctas):
    args = CARD["a"], CARD["b"], np.zeros_like(CARD["out"]), 200, 144, 160
    check(rrlab.from_triton(product_of_pointers, (2, 3), *args, M=128, N=64, num_ctas=num_ctas), c=CARD["out"])


def test_a_rewritten_function_is_blamed_by_its_own_line():
    @triton.jit
    def rewritten(x, out, count):
        at = tl.arange(0, 128)
        tl.store(out + at, tl.load(x + at, at < count) * 2.5, at < count)

    args = integers(100), np.zeros(100, np.float32), 100
    found = rrlab.blame(rrlab.from_triton(scale, 1, *args), rrlab.from_triton(rewritten, 1, *args))
    assert "* 2.5" in found.suspects[0].source.text


@triton.jit
def copy_tile(source, out):
    tl.store(out + tl.arange(0, 8)[:, None] * 8 + tl.arange(0, 8)[None, :], source.load([0, 0]))


def test_tritons_own_descriptor_with_its_padding():
    class Tensor(np.ndarray):
        def data_ptr(self):
            return self.ctypes.data

    x, out = integers(48), np.zeros((8, 8), np.float32)
    descriptor = TensorDescriptor(x.view(Tensor), [6, 5], [8, 1], [8, 8])
    check(rrlab.from_triton(copy_tile, 1, descriptor, out), out=np.pad(x.reshape(6, 8)[:, :5], ((0, 2), (0, 3))))
    padded = rrlab.replay(rrlab.from_triton(copy_tile, 1, rrlab.TensorMap(x.reshape(6, 8), (8, 8), fill="nan"), out))
    assert np.isnan(padded.view("out")).all("dim_1").values.tolist() == [False] * 6 + [True] * 2
    descriptor.shape = [7, 5]
    with pytest.raises(rrlab.Error, match="source reaches beyond its base"):
        rrlab.from_triton(copy_tile, 1, descriptor, out)


def test_the_source_travels_with_the_launch_and_the_rest_of_its_file_does_not(tmp_path):
    launch = rrlab.from_triton(scale, 1, integers(8), np.zeros(8, np.float32), 8)
    [saved] = rrlab.open_capture(launch.save(tmp_path / "capture")).launches
    debugger = rrlab.debug(saved, (0, 0))
    debugger.run_to(opcode="st.global")
    assert debugger.source.text == "tl.store(out + at, values * factor, at < count)"
    assert debugger.source.text in Path(__file__).read_text(encoding="utf-8").split("\n")[debugger.source.line - 1]
    assert launch.defaults.ptx.text.isascii()
    assert "def blocks" not in launch.defaults.ptx.text


def test_a_load_beyond_a_tensor_is_a_fault():
    with pytest.raises(rrlab.Error, match=r"ld\.global"):
        rrlab.replay(rrlab.from_triton(scale, 1, integers(99), np.zeros(100, np.float32), 100))


X = np.zeros(8, np.float32)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ((scale[(1,)], 1, X, X, 8), "without its .grid."),
        ((scale, 1, X, X), r"scale\(x, out, count, .* missing .* 'count'"),
        ((scale, (0,), X, X, 8), "grid must be"),
        ((scale, 1, X[::-1], X, 8), "x has the strides"),
        ((scale, 1, X.astype(complex), X, 8), "no tensor of complex128"),
        ((copy_tile, 1, rrlab.TensorMap(X, 8, swizzle=32), X), "Triton chooses"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(rrlab.Error, match=words):
        rrlab.from_triton(*call)


def test_more_shared_memory_than_the_card_has_is_refused():
    a = rrlab.TensorMap(CARD["a"], (64, 64))
    with pytest.raises(rrlab.Error, match="an H100 has 232,448"):
        rrlab.from_triton(product, 1, a, a, a, 160, M=64, N=64, num_stages=16)


def test_tritons_driver_is_left_as_it_was_after_an_error():
    before = target_info.current_target()
    with pytest.raises(triton.CompilationError):
        rrlab.from_triton(scale, 1, X, X, 8, BLOCK=100)
    assert target_info.current_target() == before


def test_tritons_interpreter_is_refused_by_name(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import rrlab, triton\n@triton.jit\ndef f(): pass\nrrlab.from_triton(f, 1)"
    )
    done = subprocess.run([sys.executable, script], env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True)
    assert b"Unset TRITON_INTERPRET" in done.stderr
