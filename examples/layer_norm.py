"""Layer normalisation: each row gets mean 0 and variance 1, then a scale and a shift."""

import numpy as np

import tilepass as tp


@tp.kernel(x="f32[rows, cols]", gamma="f32[cols]", beta="f32[cols]")
def layer_norm(x, gamma, beta):
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / np.sqrt(variance + 1e-5) * gamma + beta
