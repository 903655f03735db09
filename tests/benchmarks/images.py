"""Nanoseconds for one thread's texture or surface statement: python -m tests.benchmarks.images"""

import numpy as np

import rrlab
from tests.benchmarks.timing import best_times, print_head, print_row, replay_job
from tests.support.image_kernels import image_launch, operands_of

_THREADS, _SIDE, _REPEATS = 1 << 16, 512, 20
_READ = "{a,b,c,d}, [h, {x,y}]"


def _nanoseconds(statement, image, operands):
    launches = {count: image_launch("; ".join([statement] * count), image, operands) for count in (1, 1 + _REPEATS)}
    short, long = best_times({count: replay_job(launch) for count, launch in launches.items()}, rounds=5).values()
    return (long - short) / _REPEATS / _THREADS * 1e9


def main():
    random, (y, x) = np.random.default_rng(0), np.divmod(np.arange(_THREADS), _SIDE)
    floats, integers = operands_of(x=(x + 0.3) / _SIDE, y=(y + 0.6) / _SIDE), operands_of(x=x, y=y)
    print_head("Format", "fetch", "point", "bilinear", "`tld4`", "`sust.p`")
    for name, dtype, channels in (("f32", "f4", 1), ("f16", "f2", 4), ("unorm8", "u1", 4)):
        texels = random.uniform(0, 255, (_SIDE, _SIDE, channels)).astype(dtype)
        point, linear = (rrlab.Texture(texels, f"{each},clamp,normalized", format=name) for each in ("point", "linear"))
        cases = [
            (f"tex.2d.v4.f32.s32 {_READ}", point, integers),
            (f"tex.2d.v4.f32.f32 {_READ}", point, floats),
            (f"tex.2d.v4.f32.f32 {_READ}", linear, floats),
            (f"tld4.r.2d.v4.f32.f32 {_READ}", linear, floats),
            ("sust.p.2d.v4.b32.zero [h, {x,y}], {a,b,c,d}", rrlab.Surface(texels, format=name), integers),
        ]
        print_row(f"{channels} x {name}", *(f"{_nanoseconds(*case):.1f} ns" for case in cases))


if __name__ == "__main__":
    main()
