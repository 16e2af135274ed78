"""The best rate at which NumPy's BLAS multiplies large float32 matrices."""

import timeit

import numpy as np
from stopwatch import answer

SIZE = 2048

if __name__ == "__main__":
    a, b = np.random.default_rng(0).random((2, SIZE, SIZE), np.float32)
    answer(gflops=2 * SIZE**3 / min(timeit.repeat(lambda: a @ b, number=1, repeat=8)) / 1e9)
