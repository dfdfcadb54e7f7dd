"""Whole kernels, from Python through the emitted C++."""

import tracemalloc

import numpy as np
import pytest

import tilepass as tp
from tilepass_plugins.testing.conformance import check_conformance

AWKWARD = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, 3e38, -1.5, 89.0, -104.0], "f")


@pytest.mark.parametrize("case", ["linear", "long_integers"])
def test_a_kirin_runs_natively(case):
    """Its cube sums f16 in f16, and its vector unit has no i64."""
    assert check_conformance("kirin9030", case, engines=["machine", "native"])["cycles"] > 0


def test_nan_and_infinity_are_numpys():
    def awkward(x, y):
        both = np.maximum(x, y), np.minimum(x, y), x / y, x * y, np.where(x < y, x, y)
        return *both, np.exp(x), np.log(x), np.sqrt(x), (x + y).max(1), (x - y).min(0), x.sum(1)

    x, y = (grid.copy() for grid in np.meshgrid(AWKWARD, AWKWARD, indexing="ij"))
    kernel = tp.Kernel(awkward, {"x": "f32[10, 10]", "y": "f32[10, 10]"})
    with np.errstate(all="ignore"):
        for found, wanted in zip(
            tp.compile(kernel, engine="native")(x, y), awkward(x, y), strict=True
        ):
            np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=2e-45)


def test_a_written_argument_is_not_copied():
    def double(x):
        x *= 2

    compiled = tp.compile(tp.Kernel(double, {"x": "f32[m, n]"}), engine="native")
    x = np.ones((1000, 1000), np.float32)
    compiled(x)
    tracemalloc.start()
    compiled(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    compiled(x.T[:, ::2])  # What is not dense goes through a copy.
    assert peak < x.nbytes / 10
    assert (x[::2] == 8).all() and (x[1::2] == 4).all()
