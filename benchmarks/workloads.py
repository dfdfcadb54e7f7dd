"""The programs whose compilation is timed.

    python -m benchmarks.workloads WORKLOAD CONFIG

It compiles and simulates one, and prints the times as JSON.
"""

import json
import sys
import time
from collections import Counter
from typing import Any

import numpy as np

import tilepass as tp


def _softmax(x: Any) -> Any:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def _attention(q: Any, k: Any, v: Any) -> Any:
    return _softmax(np.matmul(q, k.mT, dtype=np.float32) * 0.125).astype(np.float16) @ v


def _softmax_by_rows(x: Any, rows: int) -> Any:
    out = tp.zeros(x.shape, np.float32)
    for i in tp.loop(0, x.shape[0], rows):
        out[i : i + rows] = _softmax(x[i : i + rows])
    return out


@tp.kernel(x="f32[4096, 4096]", y="f32[4096, 4096]")
def add(x: Any, y: Any) -> Any:
    return x + y


@tp.kernel(x="f32[4096, 1024]")
def softmax(x: Any) -> Any:
    return _softmax(x)


@tp.kernel(x="f16[4096, 4096]", gamma="f16[4096]")
def rmsnorm(x: Any, gamma: Any) -> Any:
    wide = x.astype(np.float32)
    mean_square = (wide * wide).mean(axis=-1, keepdims=True)
    return (wide / np.sqrt(mean_square + 1e-6) * gamma).astype(np.float16)


@tp.kernel(a="f16[1024, 1024]", b="f16[1024, 1024]")
def matmul(a: Any, b: Any) -> Any:
    return a @ b


@tp.kernel(
    x="f16[256, 1024]", w_gate="f16[1024, 2816]", w_up="f16[1024, 2816]", w_down="f16[2816, 1024]"
)
def swiglu(x: Any, w_gate: Any, w_up: Any, w_down: Any) -> Any:
    gate, up = np.matmul(x, w_gate, dtype=np.float32), np.matmul(x, w_up, dtype=np.float32)
    return (gate / (np.exp(-gate) + 1) * up).astype(np.float16) @ w_down


@tp.kernel(q="f16[8, 512, 64]", k="f16[8, 512, 64]", v="f16[8, 512, 64]")
def attention(q: Any, k: Any, v: Any) -> Any:
    return _attention(q, k, v)


@tp.kernel(q="f16[8, 512, 64]", k="f16[8, 512, 64]", v="f16[8, 512, 64]")
def attention_loop(q: Any, k: Any, v: Any) -> Any:
    out = tp.zeros(q.shape, np.float16)
    for head in tp.loop(8):
        out[head] = _attention(q[head], k[head], v[head])
    return out


@tp.kernel(x="f32[80000, 128]")
def scale_100k_loop(x: Any) -> Any:
    return _softmax_by_rows(x, 800)


@tp.kernel(x="f32[8000, 128]")
def scale_10k(x: Any) -> Any:
    return _softmax_by_rows(x, 8)


@tp.kernel(x="f32[80000, 128]")
def scale_100k(x: Any) -> Any:
    return _softmax_by_rows(x, 8)


class PassTimes:
    """An instrument that adds up the CPU time of each pass."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = Counter()

    @tp.hookimpl
    def tilepass_before_pass(self) -> None:
        self._started = time.process_time()

    @tp.hookimpl
    def tilepass_after_pass(self, step: tp.Pass) -> None:
        self.seconds[step.name] += time.process_time() - self._started


def main(name: str, config: str) -> None:
    times = PassTimes()
    compiled = tp.Session(config, watchers=[times]).compile(globals()[name])
    call = tp.bind(compiled.module.entry, {})
    for array in call.arrays:
        array /= 8  # So that products of products stay within f16.
    started = time.process_time()
    compiled.run(call)
    simulation = time.process_time() - started
    print(json.dumps({"passes": sum(times.seconds.values()), "simulation": simulation}))


if __name__ == "__main__":
    main(*sys.argv[1:])
