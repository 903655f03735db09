"""One core's speed at the bare arithmetic of matrix products: python -m tests.benchmarks.ceilings"""

import ctypes
import functools

from rrlab.dlss.plan import new_matrix
from rrlab.numerics.formats import F32, F64, S32, U32, U64
from rrlab.numerics.lanes import Buffer, Cell, Routine, constant, fused_multiply_add, has_wide_vectors, loop
from tests.benchmarks.timing import best_times, print_head, print_row

TURNS, CHAINS = 200_000, 10  # enough independent sums to hide their latency
VECTOR_BYTES = 64 if has_wide_vectors() else 32
MMA_PRODUCTS, WINDOW_PRODUCTS = 16 * 8 * 16, 4_063_232  # of an m16n8k16, and of a k-enc2 window


def cut_product(x, y, total):
    return total + (x * y * y).to(S32)


def seconds_per_product(step, element, sums):
    count = VECTOR_BYTES // element.size

    def body(address):
        memory, totals = Buffer(address, element), [Cell(constant(0, sums, count)) for _ in range(CHAINS)]
        with loop(TURNS) as turn:
            y = memory.read((turn & 1) * count, count)
            for chain, total in enumerate(totals):
                total.value = step(memory[(turn & 1) + chain].tile(count), y, total.value)
        for chain, total in enumerate(totals):
            memory[chain * count] = total.value
        return constant(0, U32)

    zeros = new_matrix((CHAINS, count), F64)
    run = ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_uint64)(Routine(body, [U64]).address)
    return best_times({0: functools.partial(run, zeros.ctypes.data)}, rounds=100)[0] / (TURNS * CHAINS * count)


if __name__ == "__main__":
    cut, fused = seconds_per_product(cut_product, F32, S32), seconds_per_product(fused_multiply_add, F64, F64)
    print_head("Arithmetic alone", "Time")
    print_row("multiply, scale, cut and add the 2,048 products of an m16n8k16", f"{cut * MMA_PRODUCTS * 1e9:.0f} ns")
    print_row("the f64 multiply-adds of a `k-enc2` window", f"{fused * WINDOW_PRODUCTS * 1e3:.3f} ms")
