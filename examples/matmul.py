"""A matrix product of f16, summed in f32."""

import numpy as np

import tilepass as tp


@tp.kernel(a="f16[m, k]", b="f16[k, n]")
def matmul(a, b):
    return np.matmul(a, b, dtype=np.float32)
