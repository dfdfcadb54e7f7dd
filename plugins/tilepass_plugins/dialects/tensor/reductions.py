"""Reductions. The reduced axes stay, with size 1."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import tilepass as tp
from tilepass import sym
from tilepass_plugins.dialects.tensor import elementwise
from tilepass_plugins.dialects.tensor.base import (
    DIALECT,
    Types,
    as_result,
    check_axes,
    common_dtype,
    widened,
)
from tilepass_plugins.dialects.traits import Compute, Reduction


def _reduction(function: Callable[..., Any], combine: tp.OpDef | None = None) -> tp.OpDef:
    kind = function.__name__
    finds_index = kind.startswith("arg")

    def infer(types: Types, attributes: tp.Attributes) -> tp.Type:
        dtype, axes = common_dtype(types), attributes["axes"]
        check_axes(types[0], axes)
        if not axes or (finds_index and len(axes) > 1):
            raise tp.Error(f"'reduce_{kind}' cannot take {len(axes)} axes")
        if (kind in ("any", "all")) != (dtype is tp.DType.bool) or (
            kind == "mean" and not dtype.is_float
        ):
            raise tp.Error(f"'reduce_{kind}' cannot take {dtype}")
        shape = [1 if axis in axes else size for axis, size in enumerate(types[0].shape)]
        return tp.TensorType(tp.DType.i64 if finds_index else dtype, shape)

    def meaning(op: tp.Operation, _: tp.Frame, array: tp.Array) -> tp.Array:
        axes, array = op["axes"], widened(array)
        count = int(np.prod([array.shape[axis] for axis in axes]))
        if count == 0 and kind.endswith(("max", "min")):
            raise tp.Error(f"the {kind} of no elements does not exist")
        if kind == "mean":  # np.mean warns of an empty axis.
            return as_result(op, array.sum(axes, keepdims=True) / np.float32(count))
        return as_result(op, function(array, axis=axes[0] if finds_index else axes, keepdims=True))

    return DIALECT.define(
        f"reduce_{kind}",
        f"`np.{kind}(x, axes, keepdims=True)`.",
        operands=1,
        attributes={"axes": "int[]"},
        infer=infer,
        meaning=meaning,
        traits=(Reduction(combine), Compute("Reduce")),
    )


reduce_sum = _reduction(np.sum, elementwise.add)
reduce_prod = _reduction(np.prod, elementwise.mul)
reduce_max = _reduction(np.max, elementwise.maximum)
reduce_min = _reduction(np.min, elementwise.minimum)
reduce_any = _reduction(np.any, elementwise.logical_or)
reduce_all = _reduction(np.all, elementwise.logical_and)
reduce_mean = _reduction(np.mean)
reduce_argmax = _reduction(np.argmax)
reduce_argmin = _reduction(np.argmin)


def reduced_count(op: tp.Operation) -> sym.Size:
    """How many elements go into each result of a reduction."""
    return sym.product(op.operands[0].shape[axis] for axis in op["axes"])
