"""Flash attention: keys come a block at a time, so the whole matrix of scores never exists.

The softmax is computed online. Each row keeps its largest score so far, and what it has summed
is scaled down whenever that grows.
"""

import numpy as np

import tilepass as tp

BLOCK = 128


@tp.kernel(q="f16[heads, seq, 64]", k="f16[heads, seq, 64]", v="f16[heads, seq, 64]")
def flash_attention(q, k, v):
    heads, seq, depth = q.shape
    out = tp.zeros(q.shape, np.float16)
    for head in tp.loop(heads):
        for i in tp.loop(0, seq, BLOCK):
            queries = q[head, i : i + BLOCK]
            peak = tp.full((len(queries), 1), -np.inf)
            total = tp.zeros((len(queries), 1))
            mixed = tp.zeros(queries.shape)
            for j in tp.loop(0, seq, BLOCK):
                keys, values = k[head, j : j + BLOCK], v[head, j : j + BLOCK]
                scores = np.matmul(queries, keys.T, dtype=np.float32) * depth**-0.5
                new_peak = np.maximum(peak, scores.max(axis=-1, keepdims=True))
                weights, fade = np.exp(scores - new_peak), np.exp(peak - new_peak)
                total = total * fade + weights.sum(axis=-1, keepdims=True)
                mixed = mixed * fade + np.matmul(
                    weights.astype(np.float16), values, dtype=np.float32
                )
                peak = new_peak
            out[head, i : i + BLOCK] = mixed / total
    return out
