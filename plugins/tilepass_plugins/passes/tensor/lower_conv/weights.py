"""Rearranges the weights [F, C / groups, KH, KW] of a convolution."""

from __future__ import annotations

from typing import Any

import numpy as np

import tilepass as tp
from tilepass_plugins.dialects import tensor, tile
from tilepass_plugins.dialects.tensor.terms import Term


def block_diagonal(w: Term, groups: int, count: int) -> Term:
    """For groups `count` times as wide, in which each filter still sees only its own channels."""
    filters, channels, *window = w.shape
    own = np.eye(count, dtype=w.dtype.numpy).reshape(count, 1, count, 1)
    apart = w.reshape(
        (groups // count, count, filters // groups, 1, channels * window[0] * window[1])
    )
    return (apart * _constant(w.builder, own, "groups")).reshape(
        (filters, count * channels, *window)
    )


def in_blocks(w: Term) -> Term:
    """As [F, blocks, KH, KW, channels]. A constant is rearranged now, whatever its size."""
    (filters, channels, *window), block = w.shape, tile.block_channels(w.dtype)
    if missing := -channels % block:
        w = w.apply(tensor.pad, low=(0, 0, 0, 0), high=(0, missing, 0, 0), value=0)
    w = w.reshape((filters, w.shape[1] // block, block, *window))
    return _folded(w.apply(tensor.transpose, order=(0, 1, 3, 4, 2)))


def _constant(builder: tp.Builder, array: tp.Array, name: str, external: bool = False) -> Term:
    name = builder.rewriter.add_constant(np.ascontiguousarray(array), name, external)
    type = tp.TensorType(tp.DType.of(array.dtype), array.shape)
    return Term(builder, builder(tensor.constant, type=type, data=name))


class _Static:
    """The frame of operations whose sizes are all numbers."""

    sizes = staticmethod(tuple)


def _folded(w: Term) -> Term:
    steps, value, module = [], w.value, w.builder.rewriter.module
    while step := value.made_by(tensor.transpose, tensor.reshape, tensor.pad, tensor.mul):
        steps.append(step)
        value = step.operands[0]
    sources = [value, *(other for step in steps for other in step.operands[1:])]
    ops = [op for source in sources if (op := source.made_by(tensor.constant))]
    if len(ops) < len(sources):
        return w
    arrays = {op.result: tensor.constant_array(op, module) for op in ops}
    frame: Any = _Static()
    for step in reversed(steps):
        assert step.definition.meaning is not None
        arrays[step.result] = step.definition.meaning(step, frame, *map(arrays.get, step.operands))
    name = ops[0]["data"]
    return _constant(w.builder, arrays[w.value], f"{name}_blocks", module.constants[name].external)
