"""An explicit tile loop, with a carried total, a branch and a short last tile."""

import numpy as np

import tilepass as tp


@tp.kernel(x="f32[n, 64]")
def running_sum(x):
    out, total = tp.zeros(x.shape, np.float32), tp.zeros((1, 64), np.float32)
    for i in tp.loop(0, x.shape[0], 128):  # Like range(), but it stays a loop.
        block = x[i : i + 128]  # A view; the last one is short.
        total = total + block.sum(axis=0, keepdims=True)
        if i == 0:
            block = block * 2
        out[i : i + 128] = block + total
    return out
