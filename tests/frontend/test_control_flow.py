"""Loops, branches and helpers mean what they mean in Python, and stay in the IR."""

from types import FunctionType

import numpy as np
import pytest

import tilepass as tp
from tests.frontend.kernels import check_translation, kernel, translated
from tilepass_plugins.testing.programs import random_loops

POINTS = [{"n": n, "k": k} for n, k in ((0, 1), (1, 3), (7, 2), (12, 5))]


def short_last_tiles(x, k):
    out = tp.zeros(x.shape)
    for i in tp.loop(0, len(x), 5):
        for j in tp.loop(0, 4, 3):
            out[i : i + 5, j : j + 3] = x[i : i + 5, j : j + 3] * i - j
    return out


def steps_of_any_sign(x, k):
    for i in tp.loop(len(x) - 1, 0, -2):
        x[i - 1] += x[i]
    for i in tp.loop(0, len(x), k):
        x[i : i + k] *= 2
    for i in tp.loop(2, 5, k - 4):
        x += i


def a_bound_from_an_outer_index(x, k):
    for i in tp.loop(len(x)):
        for j in tp.loop(i):
            x[i] += x[j] / 4


def carried_values_swap(x, k):
    a, b = x, x * 2
    for _ in tp.loop(k):
        a, b = b, a + b
    return a, b


def carried_numbers(x, k):
    count, scale = 0, 1.0
    for i in tp.loop(k):
        count += 2
        scale = scale * 0.5 + i
    return x * scale + count


def the_index_outlives_its_loop(x, k):
    i = -1
    for i in tp.loop(len(x)):
        x[i] = i
    return x + i


def chains_of_conditions(x, k):
    for i in tp.loop(len(x)):
        if i == 0:
            row = x[i] * 2
        elif 2 <= i < k + 2 and not i % 2:
            row = -x[i]
        elif i in (5, 7) or i == len(x) - 1:
            row = x[i - 1] + 1
        else:
            row = x[i].copy()
        x[i] = row if k > 2 else row / 2


def a_branch_chooses_a_size(x, k):
    rows = k if k < len(x) else len(x) // 2
    return x[:rows].sum(0)


def an_early_return(x, k):
    if len(x) == 0:
        return tp.zeros(4)
    return x.max(0)


def continue_and_else(x, k):
    for i in tp.loop(len(x)):
        if i % k:
            continue
        x[i] += 1
    else:
        x *= 2


def range_and_rows_of_a_run_time_size(x, k):
    total = tp.zeros(4)
    for i in range(len(x)):
        total += x[i]
    for row in x:
        total = total + row * 2
    return total


def python_loops_unroll(x, k):
    parts = [x[:, j] * weight for j, weight in enumerate((1, 2, 3))]
    while len(parts) > 1:
        parts = [parts[0] + parts[1], *parts[2:]]
    for j in tp.loop(4):
        if j == 2:
            break
        x[:, j] = parts[0]


def helpers_with_loops_and_defaults(x, k):
    def power(base, times=2):
        result = np.ones_like(base)
        for _ in tp.loop(times):
            result = result * base
        return result, times

    return power(x)[0] + power(x / 2, times=k)[0]


def state_in_a_list_and_a_dict(x, k):
    class Unused:
        pass

    layers, named = [tp.zeros(4), tp.zeros(4)], {"a": tp.zeros(4), "b": tp.zeros(4) + 1}
    for i in tp.loop(len(x)):
        layers[0] = layers[0] + x[i]
        layers[1] = layers[1] - layers[0]
        named["a"] = named["a"] + x[i]
    return *layers, *named.values()


def rows_side_by_side(x, k):
    y = x * 2
    for a, b, i in zip(x, y[::-1], tp.loop(3, 3 * k + 9, 2), strict=False):
        a += b * i
    for a, scale in zip(x, np.float32([2, 3, 4]), strict=False):
        a *= scale


def powers_of_integers(x, k):
    for i in tp.loop(len(x)):
        x[i] *= 2**-i
    return x * 10**-k, x * (-2) ** (k - 3), x * (1 << 25 * k) / 2 ** (25 * k), x * (3**k % 5)


@pytest.mark.parametrize(
    "function",
    [value for value in list(vars().values()) if getattr(value, "__module__", "") == __name__],
    ids=lambda function: function.__name__,
)
def test_as_in_python(function):
    check_translation(kernel(function, "f32[n, 4]; int"), at=POINTS)
    check_translation(kernel(function, "f32[7, 4]; int"), at=POINTS[1:])


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed):
    sample = random_loops(seed)
    check_translation(sample.kernel(), *sample.arguments)


@pytest.mark.parametrize("module", ["select", "numpy.kernels"])
def test_a_kernel_in_a_module_with_a_librarys_name(module):
    namespace = {"__name__": module, "__spec__": True, "__file__": __file__, "tp": tp}
    function = FunctionType(carried_values_swap.__code__, namespace)
    check_translation(kernel(function, "f32[n, 4]; int"), at=POINTS)


def test_loops_branches_and_calls_are_in_the_text():
    def activate(block):
        return np.tanh(block)

    def function(x):
        for i in tp.loop(0, 1 << 20, 128):
            if i < len(x) // 2:
                x[i : i + 128] = activate(activate(x[i : i + 128]))

    module = translated(kernel(function, "f32[n]"))
    names = [op.name for op in module.walk()]
    assert [names.count(name) for name in ("loop", "if", "call", "tanh")] == [1, 1, 2, 1]
    assert list(module.functions) == ["function", "activate"]
    text = tp.print_module(module)
    assert tp.print_module(tp.Session({}).parse(text)) == text


def test_an_assertion_on_sizes_is_checked_at_each_call():
    def function(x):
        if len(x) % 2:
            raise ValueError("an odd length")
        return x[::2] + x[1::2]

    run = tp.compile(kernel(function, "f32[n]"))
    assert run(np.ones(4, np.float32)).tolist() == [2, 2]
    with pytest.raises(tp.Error, match="an odd length"):
        run(np.ones(3, np.float32))
