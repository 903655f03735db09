"""usage: with_triton.py [fused|unfused]"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def blend(x, y, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a, b = tl.load(x + at, at < count), tl.load(y + at, at < count)
    # LLVM cannot see into this product, so it is ptxas that contracts it.
    product = tl.inline_asm_elementwise("mul.f32 $0, $1, $2;", "=r,r,r", [a, b], tl.float32, True, 1)
    tl.store(out + at, product + a, at < count)


@triton.autotune([triton.Config({}, num_stages=each) for each in (1, 2)], [])
@triton.jit
def matmul(a, b, c, N: tl.constexpr):
    square = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    tl.store(c + square, tl.softmax(tl.dot(tl.load(a + square), tl.load(b + square)), 1))


def main(build="fused"):
    torch.manual_seed(1)
    x, y, out = (torch.randn(1000).cuda() for _ in range(3))
    blend[(4,)](x, y, out, 1000, BLOCK=256, enable_fp_fusion=build == "fused")
    a, b, c = torch.randn(64, 64).half().cuda(), torch.randn(64, 64).half().cuda(), torch.zeros(64, 64).cuda()
    matmul[(1,)](a, b, c, N=64)
    print(out.tolist(), c.tolist())


if __name__ == "__main__":
    main(*sys.argv[1:])
