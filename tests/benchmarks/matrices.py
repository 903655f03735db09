"""One matrix instruction, on ordinary values and with infinities and NaNs: python -m tests.benchmarks.matrices"""

import ml_dtypes
import numpy as np

from tests.benchmarks.timing import best_times, print_head, print_row, replay_job
from tests.support.kernels import launch_of

TURNS = 200_000
FORMS = {  # the opcode's shape, and the types of its factors and of its sums
    "m16n8k16.f16.f16": (np.float16, np.float16),
    "m16n8k16.f16.f32": (np.float16, np.float32),
    "m16n8k16.bf16.f32": (ml_dtypes.bfloat16, np.float32),
    "m16n8k8.tf32.f32": (np.float32, np.float32),
    "m16n8k32.e4m3.f16": (ml_dtypes.float8_e4m3fn, np.float16),
    "m16n8k32.e4m3.f32": (ml_dtypes.float8_e4m3fn, np.float32),
}


def product_launch(form, special):
    """A warp that repeats one mma. With `special`, one element in fifty is an infinity or a NaN."""
    random = np.random.default_rng(0)

    def registers(dtype, count):
        values = random.normal(size=count * 128 // np.dtype(dtype).itemsize)
        if special:
            values[::50] = random.choice([np.inf, -np.inf, np.nan], len(values[::50]))
        return values.astype(dtype).view(np.uint32)

    (shape, factors, sums), (of_factors, of_sums) = form.split("."), FORMS[form]
    count = np.dtype(of_sums).itemsize
    c, d = (", ".join(f"%r{first + number}" for number in range(count)) for first in (6, 10))
    loads = "".join(f"ld.global.u32 %r{number}, [%rd0+{128 * number}];" for number in range(6 + count))
    opcode = f"mma.sync.aligned.{shape}.row.col.{sums}.{factors}.{factors}.{sums}"
    body = (
        f"mad.wide.u32 %rd0, %t, 4, %in; {loads} L: {opcode} {{{d}}}, {{%r0, %r1, %r2, %r3}}, {{%r4, %r5}}, {{{c}}};"
        f"add.u32 %r15, %r15, 1; setp.lt.u32 %p0, %r15, {TURNS}; @%p0 bra L;"
    )
    return launch_of(body, np.concatenate([registers(of_factors, 6), registers(of_sums, count)]))


def main():
    print_head("`mma.sync`", "`sm_90`", "with infinities and NaNs", "`ideal`", "with infinities and NaNs")
    for form in FORMS:
        cases = [(numerics, special) for numerics in ("sm_90", "ideal") for special in (False, True)]
        times = best_times({case: replay_job(product_launch(form, case[1]), case[0]) for case in cases}, rounds=3)
        cells = (
            f"{seconds / times[numerics, False]:.1f} x" if special else f"{seconds / TURNS * 1e9:,.0f} ns"
            for (numerics, special), seconds in times.items()
        )
        print_row("{}, {} into {}".format(*form.split(".")), *cells)


if __name__ == "__main__":
    main()
