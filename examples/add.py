"""The sum of two matrices."""

import tilepass as tp


@tp.kernel(x="f32[rows, cols]", y="f32[rows, cols]")
def add(x, y):
    return x + y
