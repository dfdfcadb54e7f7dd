"""Long reductions with few results."""

import numpy as np
import pytest

import tilepass as tp
from tests.operations.programs import LOWERING, names
from tilepass_plugins.testing import check_kernel, check_passes

PASSES = [*LOWERING, "split-reductions"]


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def squares(x):
    return (x * x).sum()


def columns(x):
    return x.max(axis=0)


def position(x):
    return x.argmax(axis=-1)


def reductions(module):
    return sum(name.startswith("reduce") for name in names(module))


@pytest.mark.parametrize(
    ("function", "type", "count"),
    [
        (softmax, "f32[3, 48000]", 4),
        (softmax, "f32[3, 40009]", 6),
        (softmax, "f32[64, 40000]", 2),
        (softmax, "f32[3, 4000]", 2),
        (softmax, "f32[n, 40000]", 2),
        (squares, "f32[16, 16, 16, 16]", 2),
        (squares, "i32[3, 48000]", 2),
        (columns, "f16[960, 100]", 2),
        (position, "f32[2, 40009]", 6),
    ],
)
def test_static_extents(function, type, count):
    at = {"n": 1} if "n" in type else None
    module = check_passes(tp.kernel(function, x=type), PASSES, at=at, target="dav_2201")
    assert reductions(module) == count


@pytest.mark.parametrize("n", [1, 200, 48000, 48001])
@pytest.mark.parametrize(("function", "type"), [(softmax, "f32[2, n]"), (columns, "f32[n, m]")])
def test_run_time_extents_get_both_forms(function, type, n):
    at = {"n": n, "m": 3} if "m" in type else {"n": n}
    assert "if" in names(check_passes(tp.kernel(function, x=type), PASSES, at=at))


def test_one_core_splits_nothing():
    assert reductions(check_passes(tp.kernel(squares, x="f32[99999]"), PASSES, cores=1)) == 1


@pytest.mark.parametrize("type", ["f32[500009]", "f32[n]"])
def test_all_cores_share_the_work(type):
    x = np.random.default_rng(0).standard_normal(500009, np.float32)

    def cycles(**pipeline):
        kernel, config = tp.kernel(squares, x=type), {"pipeline": pipeline}
        return check_kernel(kernel, x, engines=["machine"], config=config).report["cycles"]

    assert cycles() * 8 < cycles(disable=["split-reductions"])
