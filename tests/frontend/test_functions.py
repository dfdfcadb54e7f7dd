"""NumPy's functions, methods and indexing mean in a kernel what they mean in NumPy."""

import numpy as np
import pytest

from tests.frontend.kernels import SIZES, check_translation, kernel
from tilepass_plugins.testing.programs import load_kernel

# x and y are f32[n, m], s is f32[7, 7], and i is i32[n].
EXPRESSIONS = """
np.var(x, axis=1), x.std(0, ddof=1), np.var(x, correction=1), np.ptp(x, axis=0)
np.average(x), np.average(x, 1, abs(y) + 1), np.average(x, 0, abs(y[:, 0]) + 1, keepdims=True)
np.nansum(np.log(x)), np.nanmean(np.log(x)), np.nanmax(np.log(s), 0), np.nanmin(np.log(x))
x.sum(where=x > 0), x.mean(1, where=y > -9), x.max(0, initial=0), np.count_nonzero(x > 0, axis=1)
np.linalg.norm(x), np.linalg.norm(x, 1, axis=-1), np.linalg.vector_norm(x, axis=0, keepdims=True)
x.argmax(), x.argmin(0, keepdims=True), np.add.reduce(x), np.maximum.reduce(x, 1)
np.clip(x, -1, y), x.clip(min=0), np.clip(i, -(2**40), 3), np.round(x, 1), np.round(i)
np.where(x > 0, x, -np.inf), np.where(i, 1, 0), np.select([x > 1, x > 0], [x, y], 0)
np.hypot(x, y), np.logaddexp(x, y), np.log2(x), np.exp2(x), np.cbrt(x), np.copysign(x, y)
np.fmax(np.log(x), y), np.heaviside(x, y), np.signbit(x), np.nan_to_num(np.log(x)), np.degrees(x)
np.isclose(x, y, 0.5), np.allclose(x, x), np.isposinf(x / 0), np.isneginf(x / 0), *divmod(x, 2)
np.polyval(np.float32([1, 2, 3]), x), np.subtract.outer(x[0], y[:, 0]), x**3, 2**x, x**-1
np.cumsum(x, 1), x.cumsum(), np.cumprod(x, 0), np.cumsum(i), (x > 0).cumsum(1, np.int32)
np.maximum.accumulate(x, 1), np.minimum.accumulate(i), np.add.accumulate(x), np.diff(x, axis=0)
np.stack([x, y], -1), np.concatenate([x, y], None), np.hstack([x, y]), np.vstack([x, y[0]])
np.append(x, y, 1), np.column_stack([x[:, 0], y]), np.array([x.sum(), 1], np.float32)
np.tile(x, (2, 1, 2)), x.repeat(2, 1), np.repeat(s, [1, 0, 2, 1, 1, 3, 1], 0), np.roll(x, -2, 1)
np.pad(x, 1), np.pad(x, ((1, 0), (2, 3)), constant_values=(4, 5)), np.pad(x, 2, "edge")
np.pad(s, 2, "reflect"), np.pad(s, (1, 3), "symmetric"), np.pad(s, 2, "wrap")
*np.array_split(x, 3, axis=1), *np.split(x, [1, 4]), *np.split(s[1:], 2), *np.unstack(s)[:2]
np.tril(x), np.triu(x, 1), np.diag(x), np.diag(x[0], 1), np.diag(x[0], -2), np.trace(x), s.trace(1)
x.diagonal(-1), x.diagonal(9), np.eye(7, dtype=bool)[i % 7]
np.identity(len(x), bool), np.tri(*x.shape, dtype=np.int8)
x[::-1], x[..., None], x[-1], x[1:-1, ::2], x[5:1:-2], x[-99:99], x[99:], x[0, -1], x[None, :, 0]
x.T.ravel(), x.reshape(-1), np.moveaxis(x[None], 0, 2), x[:, None].squeeze(1), np.flip(x), x.mT
x.view(np.int32), x.view(np.uint8), s[1:, 1:].copy().view(np.int64), np.broadcast_to(x[0], x.shape)
np.lib.stride_tricks.sliding_window_view(s, (2, 3)), *np.broadcast_arrays(x[:, :1], y[0])
np.take(x, i % len(x), 0), x.take(i, 1, mode="clip"), x.take(i, mode="wrap"), s[:, [2, -1]]
x[np.arange(len(x)), i % x.shape[1]], s[i[:, None] % 7, [0, 1]], s[i[0] % 5]
np.take_along_axis(x, x.argmax(1, keepdims=True), 1), s[None, :, :, None][0, i % 7, :, [0]]
np.arange(x.shape[1]) < i[:, None], np.arange(start=1, stop=len(x)), np.arange(len(x), 0, -2)
*np.meshgrid(x[0], y[:, 0]), *np.meshgrid(i, i, s[0], indexing="ij"), np.indices(x.shape)
np.ones_like(x), np.full(x.shape, len(x), np.float32), np.zeros_like(x, int), tp.randn(x.shape, 3)
x @ y.T, x[0] @ y.T, np.dot(x, y[0]), np.outer(x[0], y[0]), np.tensordot(x, y, 2), np.inner(x, y)
np.vecdot(x, y), np.vdot(x, y), np.correlate(s[0], s[1, :3]), np.convolve(s[0], s[1, :4], "same")
x / math.sqrt(x.shape[1]), x * len(x) ** -0.5, x.sum() / x.size, x * math.prod(x.shape)
x * x[0, 0].item(), i + round(x[0, 0]), x * max(len(x), 6), sum([x, y]), x[: math.ceil(len(x) / 2)]
"""
EINSUMS = """
ij,jk->ik ij,kj ij,ij->i ij,ij-> ij->ji ij->j ij ji i,j->ij ii->i ii bij,bjk->bik bqd,bkd->bkq
...ij,...jk ...i,i->... i...,i...->... ij,jk,kl->il ij,k->i iij,j->i bi,bj,ij->b ij,j->ij ,i->i
"""


def returning(expression, rows="n", columns="m"):
    return load_kernel(
        "import math\nimport numpy as np\nimport tilepass as tp\n"
        f"@tp.kernel(x='f32[{rows}, {columns}]', y='f32[{rows}, {columns}]', s='f32[7, 7]',"
        f" i='i32[{rows}]')\ndef kernel(x, y, s, i):\n    return {expression}\n"
    )


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().splitlines(), ids=lambda text: text[:30])
def test_expressions(expression):
    check_translation(returning(expression, 5, 7))
    check_translation(returning(expression), at=[SIZES, {"n": 9, "m": 2}])


@pytest.mark.parametrize("subscripts", EINSUMS.split())
def test_einsum(subscripts):
    size = {"i": "n", "j": "3", "k": "m", "l": "2", "b": "k", "q": "4", "d": "5", "*": "2, k"}
    terms = subscripts.partition("->")[0].replace("...", "*").split(",")
    types = "; ".join(f"f32[{', '.join(map(size.get, term))}]" for term in terms)
    function = [
        lambda a: np.einsum(subscripts, a),
        lambda a, b: np.einsum(subscripts, a, b),
        lambda a, b, c: np.einsum(subscripts, a, b, c, optimize=True),
    ][len(terms) - 1]
    check_translation(kernel(function, types))


def test_einsum_broadcasts_and_keeps_integers():
    def function(a, b):
        return np.einsum("bij,bjk->bik", a, b), np.einsum("bij->b", b, dtype=np.int64)

    check_translation(kernel(function, "i32[1, n, 4]; i32[3, 4, m]"))


@pytest.mark.parametrize("length", [0, 1, 33, 64, 65, 1024, 2100])
def test_scans_of_any_length(length):
    def function(x):
        return x.cumsum(1, np.int32), np.maximum.accumulate(x, 1)

    check_translation(kernel(function, "i32[2, n, 3]"), at=[{"n": length}])
    check_translation(kernel(function, f"i32[2, {length}, 3]"))


def test_an_infinity_reaches_only_later_sums():
    x = np.ones(100, np.float32)
    x[70] = np.inf
    check_translation(kernel(lambda x: x.cumsum(), "f32[n]"), x)


def test_a_slice_of_one_broadcasts_along_a_run_time_size():
    points = [{"n": n, "m": m} for n in (0, 1, 3) for m in (0, 1, 4)]
    check_translation(kernel(lambda x: x - x[:, :1] * x[-1:], "f32[n, m]"), at=points)


def test_lambdas_on_one_line_are_told_apart():
    first, second = (lambda x: len(x) - x, lambda x: (lambda y: y - len(y))(x))
    check_translation(kernel(lambda x: (first(x), second(x)), "f32[n]"))


def test_every_slice_is_clipped_as_in_python():
    def function(x, start, stop):
        return x[start:stop], x[start:stop:2], x[start:stop:-1], x[start::-3], x[:stop:-2]

    ends = -6, -4, -1, 0, 2, 4, 6
    points = [{"n": n, "start": a, "stop": b} for n in (0, 4) for a in ends for b in ends]
    check_translation(kernel(function, "i32[n]; int; int"), at=points)
