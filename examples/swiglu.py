"""The gated feed-forward block of Llama: (silu(x @ gate) * (x @ up)) @ down."""

import numpy as np

import tilepass as tp


@tp.kernel(
    x="f16[tokens, hidden]",
    w_gate="f16[hidden, inner]",
    w_up="f16[hidden, inner]",
    w_down="f16[inner, hidden]",
)
def swiglu(x, w_gate, w_up, w_down):
    gate = np.matmul(x, w_gate, dtype=np.float32)
    up = np.matmul(x, w_up, dtype=np.float32)
    activated = (gate * tp.sigmoid(gate) * up).astype(np.float16)
    return activated @ w_down
