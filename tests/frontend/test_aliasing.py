"""Views share memory, and writes reach it, as in NumPy."""

import numpy as np
import pytest

import tilepass as tp
from tests.frontend.kernels import SIZES, check_translation, kernel, translated


def a_view_sees_a_later_write(x):
    row = x[1]
    x += 1
    return row * 2


def a_write_through_a_view_reaches_the_base(x):
    y = x * 2
    y.T[::2][1:] = -1
    y[::-1, None][0] *= 3
    return y


def another_name_is_the_same_array(x):
    y = x
    y *= 2
    y = y + 1
    y -= 5
    return x, y


def copies_and_scalars_share_nothing(x):
    kept = x.copy(), x.flatten(), x[0, 0], x[[0, 1]], x.astype(np.float32), np.array(x)
    x[...] = 0
    return kept


def functions_that_give_views(x):
    views = np.asarray(x), x.ravel(), x.astype(np.float32, copy=False), np.diag(x), np.flip(x)
    more = np.broadcast_to(x[0], x.shape), np.einsum("ij->ji", x), np.split(x, [1])[1], x[0, 0, ...]
    x *= 3
    return *views, *more


def a_reshaped_view_is_written(x):
    x.reshape(-1)[3::4] = 7


def the_bits_are_written(x):
    bits = x.view(np.int32)
    bits &= 0x7FFFFFFF
    x.view(np.uint8)[:, ::4] = 0


def overlapping_sides_are_read_first(x):
    x[1:] += x[:-1]
    x[:, :-1] = x[:, 1:]
    x[...] = x[::-1]


def a_swap_of_views_is_no_swap(x):
    x[0], x[1] = x[1], x[0]


def out_arguments(x):
    total = tp.zeros(x.shape[1:])
    np.sum(x, axis=0, out=total)
    np.exp(x, out=x, where=x < 0)
    np.copyto(x[0], total)
    return np.multiply(total, 2, out=total), total


def masks_and_fills(x):
    x[x < 0] = 0
    x[x[:, 0] > 0.5] = 2
    x[:, -1].fill(9)


def an_assignment_casts_and_broadcasts(x):
    whole = tp.zeros(x.shape, np.int32)
    whole[:] = x[None, :1] * 9
    return whole


def one_element_of_each_row(x):
    x[np.arange(len(x)), x.argmax(1) - x.shape[1]] -= 1
    x[np.arange(len(x)), x.argmin(1)] = 5


def a_helper_writes_into_its_argument(x):
    def double(part):
        part *= 2
        return part

    double(x[1:])[0] += 1
    return double(x.copy())


@pytest.mark.parametrize(
    "function",
    [value for value in list(vars().values()) if getattr(value, "__module__", "") == __name__],
    ids=lambda function: function.__name__,
)
def test_as_in_numpy(function):
    check_translation(kernel(function, "f32[4, 6]"))
    check_translation(kernel(function, "f32[n, m]"), at=[SIZES, {"n": 3, "m": 1}])


def test_a_write_is_refused_where_numpy_may_or_may_not_have_copied():
    def function(x):
        flat = x[:, ::2].reshape(-1)
        x += 1
        return flat

    with pytest.raises(tp.Error, match="may or may not share memory"):
        translated(kernel(function, "f32[4, 6]"))


def test_a_compiled_kernel_updates_the_callers_array():
    def function(x, y):
        x[1:] += y[1:]

    run, data = tp.compile(kernel(function, "f32[n]; f32[n]")), np.ones(8, np.float32)
    assert run(data[:4], data[4:]) is None
    assert data.tolist() == [1, 2, 2, 2, 1, 1, 1, 1]
    with pytest.raises(tp.Error, match="overlap"):
        run(data[:4], data[2:6])
