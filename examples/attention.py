"""Scaled dot-product attention: softmax(q @ k.T / sqrt(d)) @ v for each head."""

import numpy as np

import tilepass as tp


@tp.kernel(q="f16[heads, seq, 64]", k="f16[heads, seq, 64]", v="f16[heads, seq, 64]")
def attention(q, k, v):
    scores = np.matmul(q, k.mT, dtype=np.float32) * q.shape[-1] ** -0.5
    e = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights = e / e.sum(axis=-1, keepdims=True)
    return weights.astype(np.float16) @ v
