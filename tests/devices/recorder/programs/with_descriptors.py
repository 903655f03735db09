"""usage: with_descriptors.py matmul|attention host|device plain|specialised|clustered"""

import sys
import zlib

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

SHAPES = {"matmul": [(200, 192), (128, 192), (200, 128)], "attention": [(200, 64), (128, 64), (128, 64), (200, 64)]}
BOXES = {"matmul": [(128, 64), (128, 64), (128, 128)], "attention": [(128, 64), (64, 64), (64, 64), (128, 64)]}


@triton.jit
def described(tensor, rows, columns, BOX_ROWS: tl.constexpr, BOX_COLUMNS: tl.constexpr):
    if isinstance(tensor, tl.tensor_descriptor):
        return tensor
    else:  # noqa: RET505, as Triton compiles what follows a return
        return tl.make_tensor_descriptor(tensor, [rows, columns], [columns, 1], [BOX_ROWS, BOX_COLUMNS])


@triton.jit
def matmul(a, b, c, rows, depth, SPECIALISED: tl.constexpr):
    left, right = described(a, rows, depth, 128, 64), described(b, 128, depth, 128, 64)
    out = described(c, rows, 128, 128, 128)
    row = tl.program_id(0) * 128
    sums = tl.zeros((128, 128), tl.float32)
    for k in tl.range(0, depth, 64, warp_specialize=SPECIALISED):
        sums = tl.dot(left.load([row, k]), right.load([0, k]).T, sums)
    out.store([row, 0], sums.to(tl.float16))


@triton.jit
def attention(q, k, v, o, rows, length, SPECIALISED: tl.constexpr):
    queries, out = described(q, rows, 64, 128, 64), described(o, rows, 64, 128, 64)
    keys, values = described(k, length, 64, 64, 64), described(v, length, 64, 64, 64)
    row = tl.program_id(0) * 128
    query = queries.load([row, 0])
    largest, total = tl.full((128,), -float("inf"), tl.float32), tl.zeros((128,), tl.float32)
    sums = tl.zeros((128, 64), tl.float32)
    for start in tl.range(0, length, 64, warp_specialize=SPECIALISED):
        scores = tl.dot(query, keys.load([start, 0]).T) * 0.18
        larger = tl.maximum(largest, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - larger[:, None]), tl.exp2(largest - larger)
        total = total * fade + tl.sum(weights, 1)
        sums = tl.dot(weights.to(tl.float16), values.load([start, 0]), sums * fade[:, None])
        largest = larger
    out.store([row, 0], (sums / total[:, None]).to(tl.float16))


def main(kernel, maker, variant):
    torch.manual_seed(1)
    triton.set_allocator(lambda size, *_: torch.zeros(size, dtype=torch.int8).cuda())
    tensors = [(torch.randn(shape) * 8).round().div(9).half().cuda() for shape in SHAPES[kernel]]
    arguments = tensors
    if maker == "host":
        arguments = [
            TensorDescriptor.from_tensor(*each) for each in zip(tensors, map(list, BOXES[kernel]), strict=True)
        ]
    options = {"SPECIALISED": variant == "specialised", "num_ctas": 2 if variant == "clustered" else 1, "num_stages": 2}
    globals()[kernel][(2,)](*arguments, 200, 192 if kernel == "matmul" else 128, **options)
    print(zlib.crc32(tensors[-1].cpu().numpy()))


if __name__ == "__main__":
    main(*sys.argv[1:])
