"""Softmax over each row. Subtracting the row's maximum keeps exp from overflowing."""

import numpy as np

import tilepass as tp


@tp.kernel(x="f32[rows, cols]")
def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)
