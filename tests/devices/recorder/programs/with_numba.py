import math

import numpy as np
from numba import cuda

np.row_stack = np.vstack  # numba-cuda 0.30 needs it, and NumPy 2.5 has dropped it


@cuda.jit
def smooth(image, gain, out):
    y, x = cuda.grid(2)
    if 0 < x < out.shape[1] - 1 and y < out.shape[0]:
        out[y, x] = math.exp(image[y, x - 1] * gain + image[y, x + 1])


def main():
    image = np.random.default_rng(1).random((30, 20), np.float32)
    out = cuda.to_device(np.zeros((30, 20)))
    smooth[(4, 3), (8, 8)](image, np.float32(0.3), out)
    print(out.copy_to_host().tolist())


if __name__ == "__main__":
    main()
