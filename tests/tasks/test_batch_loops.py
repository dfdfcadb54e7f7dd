"""A short loop of products becomes a batch axis, and fills the chip."""

import numpy as np
import pytest

import tilepass as tp
from benchmarks import workloads
from benchmarks.kernels import measure
from tilepass_plugins.testing import check_kernel, check_passes

TYPES = {"x": "f32[4, n, 24]", "w": "f32[24, 24]"}


def heads(x, w):
    out = tp.zeros(x.shape)
    for head in tp.loop(4):
        scores = (x[head] @ w) @ x[head].T / 16
        out[head] = (scores - scores.max(axis=1, keepdims=True)) @ x[head] + w[0]
    return out


def columns(x, w):
    out, best = tp.zeros((x.shape[1], 30)), tp.zeros((x.shape[1], 24), np.int64)
    for j in tp.loop(4, 24, 5):
        part = x[0] @ w[:, j - 1 : j + 4]
        out[:, j + 2 : j + 7] = part[:, ::-1] * w[j - 4 : j + 1, 2]
        best[:, j - 4 : j + 1] = part.argmax(1)[:, None]
    return out, best


def mixed_ranks(x, w):
    out = tp.zeros((3, 4, x.shape[1], 24))
    for i in tp.loop(1, 3):
        out[i] = x @ (w + w[i]) * w[i, 0]
    return out


def carried(x, w):
    out, state = tp.zeros(x.shape), x[0]
    for i in tp.loop(4):
        out[i] = state = state @ w / 4
    return out


def overlapping(x, w):
    out = tp.zeros((5, x.shape[1], 24))
    for i in tp.loop(4):
        out[i : i + 2] = x[i] @ w
    return out


def reads_what_it_wrote(x, w):
    for i in tp.loop(1, 4):
        x[i] = x[i - 1] @ w / 4


def counts(x, w):
    out = tp.zeros(x.shape)
    for i in tp.loop(4):
        out[i] = x[i] @ w + i
    return out


@pytest.mark.parametrize(
    "function", [heads, columns, mixed_ranks, carried, overlapping, reads_what_it_wrote, counts]
)
def test_only_independent_tiles_are_batched(function):
    kernel = tp.kernel(function, **TYPES)
    module = check_passes(kernel, ["canonicalize", "cse", "batch-loops"], at={"n": 7})
    is_batched = all(op.name != "loop" for op in module.walk())
    assert is_batched == (function in (heads, columns, mixed_ranks))
    check_kernel(kernel, at=[{"n": 1}, {"n": 33}], engines=["machine"])


def test_a_loop_over_heads_is_as_fast_as_a_batch_of_them():
    looped, batched = (
        measure(kernel, {}, target="dav_2201")
        for kernel in (workloads.attention_loop, workloads.attention)
    )
    assert looped["cycles"] <= 1.05 * batched["cycles"]
