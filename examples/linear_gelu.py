"""A linear layer with bias and GELU. The product is summed in f32."""

import numpy as np

import tilepass as tp


@tp.kernel(x="f16[tokens, inputs]", weight="f16[inputs, outputs]", bias="f32[outputs]")
def linear_gelu(x, weight, bias):
    y = np.matmul(x, weight, dtype=np.float32) + bias
    return tp.gelu(y).astype(np.float16)
