"""Kernels as people write them, through the whole pipeline."""

import math

import numpy as np
import pytest

import tilepass as tp
from tilepass_plugins.testing import check_kernel
from tilepass_plugins.testing.programs import random_graph

F32 = np.float32


@tp.kernel(x="f16[2, n, 16]")
def rotary_embedding(x):
    frequency = (10000.0 ** -(np.arange(0, 16, 2) / 16)).astype(F32)
    angle = np.outer(np.arange(x.shape[1], dtype=F32), frequency)
    even, odd, cos, sin = x[..., ::2], x[..., 1::2], np.cos(angle), np.sin(angle)
    pairs = np.stack([even * cos - odd * sin, even * sin + odd * cos], axis=-1)
    return pairs.reshape(x.shape).astype(x.dtype)


@tp.kernel(logits="f32[n, 10]", labels="i32[n]")
def cross_entropy(logits, labels):
    picked = np.arange(len(labels)), labels % 10
    shifted = logits - logits.max(axis=1, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    gradient = np.exp(log_p)
    gradient[picked] -= 1
    return -log_p[picked].mean(), gradient / len(labels)


@tp.kernel(x="f32[n, 6, 4, 5]", gain="f32[6]")
def group_norm(x, gain):
    groups = x.reshape(len(x), 3, -1)
    groups = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(
        groups.var(-1, keepdims=True) + 1e-5
    )
    return groups.reshape(x.shape) * gain[:, None, None]


@tp.kernel(q="f32[n, 32]", k="f32[n, 32]", v="f32[n, 32]")
def causal_heads(q, k, v):
    def head(q, k, v):
        scores = np.einsum("qd,kd->qk", q, k) / math.sqrt(q.shape[1])
        weights = np.exp(np.where(np.tri(len(q), dtype=bool), scores, -np.inf))
        return weights / weights.sum(-1, keepdims=True) @ v

    parts = (np.split(x, 2, axis=1) for x in (q, k, v))
    return np.concatenate([head(*each) for each in zip(*parts, strict=True)], axis=1)


@tp.kernel(w="f32[n]", g="f32[n]", m="f32[n]", v="f32[n]", step="int")
def adam(w, g, m, v, step):
    m += 0.1 * (g - m)
    v[...] = 0.999 * abs(v) + 0.001 * g * g
    w -= 0.1 * (m / (1 - 0.9**step)) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)


@tp.kernel(x="f32[n, 40]")
def quantise(x):
    scale = np.abs(x).max(axis=1, keepdims=True) / 127
    return np.clip(np.round(x / scale), -128, 127).astype(np.int8), scale


@tp.kernel(p="f32[n, 100]")
def nucleus(p):
    mass = np.cumsum(abs(p), axis=1)
    return mass, (mass < 0.9 * mass[:, -1:]).sum(axis=1, dtype=np.int32)


KERNELS = [value for value in list(vars().values()) if isinstance(value, tp.Kernel)]


@pytest.mark.parametrize("source", KERNELS, ids=lambda source: source.__name__)
def test_models(source):
    target = ("dav_2201", "dav_3510")[KERNELS.index(source) % 2]
    at = {"n": 19, "step": 3} if source is adam else {"n": 19}
    check_kernel(source, at=at, engines=["machine"], target=target)


@pytest.mark.parametrize("seed", range(10))
def test_random_graphs(seed):
    sample = random_graph(seed, steps=5, elements=2000, matmul=seed >= 8)
    target = ("dav_2201", "dav_3510")[seed % 2]
    check_kernel(sample.kernel(), *sample.arguments, engines=["machine"], target=target)
