"""The work behind `bound_cycles`: exact on plain kernels, and never too much."""

import numpy as np
import pytest

import tilepass as tp
from tilepass import sym

PASSES = ["canonicalize", "cse", "dce", "measure-work"]


def work(function, target="dav_2201", at=None, **types):
    compiled = tp.Session({}, passes=PASSES, target=target).compile(tp.kernel(function, **types))
    return {
        name: sym.evaluate(size, at or {}) for name, size in compiled.module.entry["work"].items()
    }


def test_add():
    def add(x, y):
        return x + y

    types = {"x": "f32[n, 4096]", "y": "f32[4096]"}
    assert work(add, at={"n": 8}, **types) == {"vector": 1024, "cube": 0, "bytes": 17 * 16384}
    assert work(add, at={"n": 0}, **types) == {"vector": 0, "cube": 0, "bytes": 0}


def test_products_and_what_crosses_between_cores():
    def layer(a, b):
        return np.exp(np.matmul(a, b, dtype=np.float32))

    types, elements = {"a": "f16[1024, 1024]", "b": "f16[1024, 1024]"}, 1 << 20
    assert work(layer, **types) == {"vector": 32768, "cube": 262144, "bytes": 16 * elements}
    assert work(layer, "dav_3510", **types)["bytes"] == 8 * elements


def test_only_what_is_used_counts():
    def corner(x, unused):
        return np.exp(x)[:2]

    def halves(x):
        return x[:, :40] * x[:, 24:]

    assert work(corner, x="f32[9, 64]", unused="f32[99]") == {"vector": 4, "cube": 0, "bytes": 1024}
    assert work(halves, at={"n": 1}, x="f32[n, 64]")["bytes"] == 4 * (64 + 40)


def test_shared_steps_count_once():
    def one(x):
        return np.sin(x)

    def both(x):
        return np.sin(x), np.cos(x)

    single, double = (work(function, x="f32[64]")["vector"] for function in (one, both))
    assert single < double < 1.6 * single


@pytest.mark.parametrize("n", [0, 100, 1000])
def test_loops_multiply_and_short_tiles_are_short(n):
    def tiled(x, w):
        out = tp.zeros(x.shape)
        for i in tp.loop(0, x.shape[0], 128):
            out[i : i + 128] = x[i : i + 128] * w
        return out

    def in_place(x, w):
        for i in tp.loop(0, x.shape[0], 128):
            x[i : i + 128] *= w

    for function in tiled, in_place:
        found = work(function, at={"n": n}, x="f32[n, 64]", w="f32[64]")
        assert found == {"vector": 2 * n, "cube": 0, "bytes": 512 * n + 256 * bool(n)}


def test_branches_count_when_they_are_taken():
    def kernel(x):
        for i in tp.loop(10):
            if i % 5 == 0:
                x = np.exp(x)
        return x

    assert work(kernel, x="f32[64]")["vector"] == 4


@pytest.mark.parametrize("function", [tp.gelu, np.tanh, np.sin, lambda x: x * tp.sigmoid(-x)])
def test_the_bound_is_below_the_cycles_and_near_them(function):
    def kernel(x):
        return function(x)

    run = tp.Session({}, target="dav_2201", cores=1).compile(tp.kernel(kernel, x="f32[64, 1024]"))
    run(np.ones((64, 1024), np.float32))
    assert 1 <= run.report["cycles"] / run.report["bound_cycles"] < 2
