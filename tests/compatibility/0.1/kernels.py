"""The sources of the `.tile` files here."""

import numpy as np

import tilepass as tp


@tp.kernel(x="f32[rows, 200]", gain="f32[200]")
def norm(x, gain):
    return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-5) * gain


@tp.kernel(x="f32[rows, 64]")
def running_sum(x):
    out, total = tp.zeros(x.shape, np.float32), tp.zeros((1, 64), np.float32)
    for i in tp.loop(0, x.shape[0], 16):
        block = x[i : i + 16]
        total = total + block.sum(axis=0, keepdims=True)
        if i == 0:
            block = block * 2
        out[i : i + 16] = block + total
    return out


BIAS = np.linspace(-1, 1, 48, dtype=np.float32)


@tp.kernel(x="f16[rows, 96]", w="f16[96, 48]")
def linear(x, w):
    return np.exp(np.matmul(x, w, dtype=np.float32) / 16 + BIAS)
