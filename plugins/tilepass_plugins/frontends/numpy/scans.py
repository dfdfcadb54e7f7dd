"""Running sums, products and extremes: masked reductions in blocks, then over their totals."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

import tilepass as tp
from tilepass import sym
from tilepass_plugins.frontends.numpy.operands import array, axis_of, deliver, element
from tilepass_plugins.frontends.numpy.trace import Trace
from tilepass_plugins.frontends.numpy.values import number, translates, unsupported

_BLOCK = 32
_LEVELS = 2  # For an axis of unknown length n, what is then left takes (n / 1024) ** 2 steps.


def _neutral(ufunc: Any, dtype: np.dtype[Any]) -> Any:
    if ufunc.identity is not None:
        return dtype.type(ufunc.identity)
    if dtype.kind == "b":
        return dtype.type(ufunc is np.minimum)
    low, high = (
        (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-math.inf, math.inf)
    )
    return dtype.type(low if ufunc is np.maximum else high)


def _masked(ufunc: Any, x: Any, counts: Any) -> Any:
    """Along axis 1 of three, fold the positions j for which `counts(j, i)` into position i."""
    positions = tp.arange(x.shape[1], dtype=np.int32)
    mask, neutral = counts(positions[:, None], positions[:, None, None]), _neutral(ufunc, x.dtype)
    chosen = np.where(mask, x[:, None], neutral)
    if ufunc.identity is None and not isinstance(x.shape[1], int):  # The axis may be empty.
        return ufunc.reduce(chosen, axis=2, initial=neutral)
    return ufunc.reduce(chosen, axis=2, dtype=x.dtype)


def _scan(ufunc: Any, x: Any, counts: Any, levels: int) -> Any:
    outer, length, inner = x.shape
    if length <= 2 * _BLOCK if isinstance(length, int) else not levels:
        return _masked(ufunc, x, counts)
    blocks = (length + _BLOCK - 1) // _BLOCK
    if not isinstance(spare := -length % _BLOCK, int) or spare:
        widths = (0, 0), (0, blocks * _BLOCK - length), (0, 0)
        x = np.pad(x, widths, constant_values=_neutral(ufunc, x.dtype))
    x = x.reshape(outer * blocks, _BLOCK, inner)
    totals = ufunc.reduce(x, axis=1, dtype=x.dtype).reshape(outer, blocks, inner)
    earlier = _scan(ufunc, totals, np.less, levels - 1).reshape(outer * blocks, 1, inner)
    whole = ufunc(_masked(ufunc, x, counts), earlier)
    return whole.reshape(outer, blocks * _BLOCK, inner)[:, :length]


def accumulate(
    ufunc: Any, trace: Trace, a: Any, axis: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    if ufunc not in (np.add, np.multiply, np.maximum, np.minimum):
        raise unsupported(f"np.{ufunc.__name__}.accumulate")
    source = array(trace, a).ravel() if axis is None else array(trace, a)
    axis, dims = axis_of(axis or 0, source.ndim), source.dims
    result = ufunc.accumulate(np.ones(1, source.dtype), dtype=dtype).dtype
    x = source.astype(result, copy=False)
    x = x.astype(np.float32, copy=False) if element(result).is_float else x
    parts = dims[:axis], dims[axis : axis + 1], dims[axis + 1 :]
    x = x.reshape([number(trace, sym.product(part)) for part in parts])
    x = x if 0 in dims else _scan(ufunc, x, np.less_equal, _LEVELS)
    x = x.reshape(source.shape).astype(result)
    x.storage.dense = source.is_ordered
    return deliver(trace, x, out)


translates("cumsum", np.cumsum, np.cumulative_sum)(partial(accumulate, np.add))
translates("cumprod", np.cumprod, np.cumulative_prod)(partial(accumulate, np.multiply))
