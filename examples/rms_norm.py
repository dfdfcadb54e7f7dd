"""RMS normalisation: each row is divided by its root mean square, then scaled."""

import numpy as np

import tilepass as tp


@tp.kernel(x="f32[rows, cols]", gamma="f32[cols]")
def rms_norm(x, gamma):
    mean_square = (x * x).mean(axis=-1, keepdims=True)
    return x / np.sqrt(mean_square + 1e-6) * gamma
