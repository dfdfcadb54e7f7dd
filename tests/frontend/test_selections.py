"""Masks and constant lists as indices, for reading and for writing."""

import numpy as np
import pytest

import tilepass as tp
from tests.frontend.kernels import check_translation, kernel, translated
from tilepass_plugins.testing import check_kernel

TYPES = "f32[n, 5, 6]; f32[n, 5, 6]"


def leaky(x, y):
    x[x < 0] *= 0.1
    y[y > 0] = np.sqrt(y[y > 0]) + 1


def copied_rows(x, y):
    rows = y.sum(axis=2) > 0
    x[rows] = y[rows] - x[rows].astype(np.float16)
    y[rows] = 7


def reduced(x, y):
    picked = x[y > 0]
    x[...] = 0
    return picked.sum(), np.mean(picked * 2), (picked > 1).any(), np.log(y[y > 0]).sum()


def lists(x, y):
    x[:, [0, 2]] = 0
    x[..., [-1, 1, 1]] = y[..., :3]
    x[:, [3, 4]] += x[:, [4, 0]]
    y[:, 1, [2, 0]] = x[:, 0, :2]
    y[None, :, [4, 1], None, 3] = np.float32([8, 9]).reshape(2, 1, 1, 1)


def spaced(x, y):
    return np.linspace(-1, y.shape[1], len(x), dtype=np.float32), np.linspace(
        0, len(x), 4, endpoint=False, dtype=np.float16
    )


@pytest.mark.parametrize("function", [leaky, copied_rows, reduced, lists, spaced])
def test_as_in_numpy(function):
    check_translation(kernel(function, TYPES), at=[{"n": 1}, {"n": 3}])
    check_kernel(kernel(function, TYPES), at={"n": 37}, engines=["machine"])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x[x > 0] + y[y > 0],
        lambda x, y: x[x > 0] * y,
        lambda x, y: y + x[x > 0],
        lambda x, y: x[x > 0].max(),
        lambda x, y: x[x > 0].sum(0),
        lambda x, y: np.cumsum(x[x > 0]),
        lambda x, y: len(x[x > 0]),
        lambda x, y: x[x > 0][0],
        lambda x, y: x.__setitem__(x > 0, y[x > 1]),
        lambda x, y: x.__setitem__(x > 0, y),
    ],
)
def test_what_needs_the_length_is_refused(function):
    with pytest.raises(tp.Error, match="a mask selects a number of elements"):
        translated(kernel(function, TYPES))
