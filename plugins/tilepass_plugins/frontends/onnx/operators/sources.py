"""Operators that make a tensor from sizes and numbers."""

from __future__ import annotations

import math

import tilepass as tp
from tilepass import sym
from tilepass_plugins.dialects import tensor
from tilepass_plugins.dialects.tensor.terms import Term
from tilepass_plugins.frontends.onnx.model import element_type
from tilepass_plugins.frontends.onnx.node import (
    Node,
    Setting,
    along,
    reshaped,
    sliced,
    where,
    widened,
)
from tilepass_plugins.frontends.onnx.operators.family import Family, check_rank
from tilepass_plugins.frontends.onnx.operators.indexing import diagonals

FAMILY = Family("Sources")


@FAMILY.converts("ConstantOfShape")
def _constant_of_shape(node: Node, shape: Setting, value: Term | None = None) -> Term:
    sizes = node.natural(node.sizes(shape, "input"), "a size")
    if value is None:
        return node.writer.full(0, tp.DType.f32, sizes)
    return node.writer.full(node.numbers(value, "value", 1)[0], value.dtype, sizes)


@FAMILY.converts("Range")
def _range(node: Node, start: Term, limit: Term, delta: Term, stash_type: int = 1) -> Term:
    named = {"start": start, "limit": limit, "delta": delta}
    numbers = [node.numbers(widened(term), name, 1)[0] for name, term in named.items()]
    node.require(int(numbers[2] != 0), "'delta' cannot be 0")
    if all(not isinstance(n, float) or (n.is_integer() and abs(n) < 2**24) for n in numbers):
        first, last, step = (int(n) if isinstance(n, float) else n for n in numbers)
        count = node.simplify(sym.trip_count(first, last, step))
        return node.iota(count, first, step, widened(start).dtype).cast(start.dtype)
    node.static([n for n in numbers if not isinstance(n, float)], "a fractional range")
    first, last, step = numbers
    node.require(int(math.isfinite(steps := (last - first) / step)), "the range has no end")
    counts = node.iota(max(math.ceil(steps), 0), dtype=tp.DType.f32)
    values: Term = counts * step + first
    return values.cast(start.dtype)


@FAMILY.converts("EyeLike")
def _eye_like(node: Node, x: Term, dtype: int | None = None, k: int = 0) -> Term:
    check_rank(x, "input", 2, 2)
    is_one = diagonals(node, x.shape).apply(tensor.eq, max(-(2**31), min(k, 2**31 - 1)))
    return is_one.cast(x.dtype if dtype is None else element_type(dtype))


@FAMILY.converts("OneHot")
def _one_hot(node: Node, indices: Term, depth: Term, values: Term, axis: int = -1) -> Term:
    (count,) = node.natural(node.sizes(depth.cast(tp.DType.i64), "depth", 1), "'depth'")
    (axis,) = node.axes(axis, rank := len(indices.shape) + 1)
    index = indices if indices.dtype is tp.DType.i32 else indices.cast(tp.DType.i64)
    index = reshaped(index, (*index.shape[:axis], 1, *index.shape[axis:]))
    if node.version >= 11:
        index = (index < 0).choose(index + count, index)
    values = node.shaped(values, (2,), "values")
    off, on = (reshaped(sliced(values, 0, at, 1), ()) for at in (0, 1))
    places = along(node.iota(count, dtype=index.dtype), axis, rank)
    return where(places.apply(tensor.eq, index), on, off)
