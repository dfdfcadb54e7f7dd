"""The cube's operations: matrix products and convolution."""

from __future__ import annotations

import numpy as np

import tilepass as tp
from tilepass import sym
from tilepass_plugins.dialects.tensor.base import (
    DIALECT,
    Types,
    as_result,
    broadcast_shapes,
    common_dtype,
    element_type,
)
from tilepass_plugins.dialects.traits import Compute


def _result_dtype(types: Types, attributes: tp.Attributes, channels: sym.Size) -> tp.DType:
    dtype = element_type(attributes)
    if common_dtype(types[:2]).is_float != dtype.is_float or tp.DType.bool in (
        dtype,
        types[0].dtype,
    ):
        raise tp.Error(f"cannot multiply {types[0].dtype} into {dtype}")
    if len(types) > 2:
        is_wide = dtype.is_float and types[2].dtype is tp.DType.f32
        bias = tp.TensorType(tp.DType.f32 if is_wide else dtype, (channels,))
        if not tp.same_type(types[2], bias):
            raise tp.Error(f"the bias must be {bias}, not {types[2]}")
    return dtype


def _infer_matmul(types: Types, attributes: tp.Attributes) -> tp.Type:
    a, b = types[0].shape, types[1].shape
    if min(len(a), len(b)) < 2 or not sym.same(a[-1], b[-2]):
        raise tp.Error(f"cannot multiply {types[0]} by {types[1]}")
    shape = (*broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])
    return tp.TensorType(_result_dtype(types, attributes, b[-1]), shape)


def _accumulating(op: tp.Operation, *arrays: tp.Array) -> list[tp.Array]:
    return [array.astype(np.float32 if op.result.dtype.is_float else np.int64) for array in arrays]


def _matmul(op: tp.Operation, _: tp.Frame, *arrays: tp.Array) -> tp.Array:
    a, b, *bias = _accumulating(op, *arrays)
    return as_result(op, sum(bias, a @ b))


def _infer_conv2d(types: Types, attributes: tp.Attributes) -> tp.Type:
    x, w, groups = types[0].shape, types[1].shape, attributes["groups"]
    if (
        (len(x), len(w)) != (4, 4)
        or not sym.same(x[1], w[1] * groups)
        or sym.mod(w[0], groups) != 0
    ):
        raise tp.Error(f"cannot convolve {types[0]} with {types[1]} in {groups} groups")
    lists = [attributes[key] for key in ("low", "high", "stride", "dilation")]
    image = [
        sym.maximum(sym.floordiv(size + low + high - dilation * (taps - 1) - 1, stride) + 1, 0)
        for size, taps, low, high, stride, dilation in zip(x[2:], w[2:], *lists, strict=True)
    ]
    return tp.TensorType(_result_dtype(types, attributes, w[0]), (x[0], w[0], *image))


def _conv2d(op: tp.Operation, frame: tp.Frame, *arrays: tp.Array) -> tp.Array:
    x, w, *bias = _accumulating(op, *arrays)
    x = np.pad(
        x, [(0, 0), (0, 0), *zip(frame.sizes(op["low"]), frame.sizes(op["high"]), strict=True)]
    )
    batch, channels, height, width = shape = frame.sizes(op.result.shape)
    groups, (down, across), (gap_y, gap_x) = op["groups"], op["stride"], op["dilation"]
    total = np.zeros((batch, groups, channels // groups, height * width), x.dtype)
    for i, j in np.ndindex(w.shape[2:]):
        patch = x[:, :, i * gap_y :: down, j * gap_x :: across][:, :, :height, :width]
        taps = w[:, :, i, j].reshape(groups, channels // groups, w.shape[1])
        total += taps @ patch.reshape(batch, groups, w.shape[1], height * width)
    return as_result(op, sum((b[:, None, None] for b in bias), total.reshape(shape)))


matmul = DIALECT.define(
    "matmul",
    "`a @ b (+ bias)` over broadcast batches, summed in 32 bits or more and given as `dtype`.",
    operands=(2, 3),
    attributes={"dtype": "str"},
    infer=_infer_matmul,
    meaning=_matmul,
    traits=(Compute("Cube", "Cube"),),
)
conv2d = DIALECT.define(
    "conv2d",
    "Correlate x[N, C, H, W], padded with zeros, with w[F, C / groups, KH, KW] (+ bias[F]).",
    operands=(2, 3),
    attributes={
        "dtype": "str",
        "stride": "int[]",
        "dilation": "int[]",
        "low": "size[]",
        "high": "size[]",
        "groups": "int",
    },
    infer=_infer_conv2d,
    meaning=_conv2d,
    traits=(Compute("Cube", "Cube"),),
)
