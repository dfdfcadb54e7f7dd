"""Shapes, and the operators that rearrange whole tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

import tilepass as tp
from tilepass import sym
from tilepass_plugins.dialects import tensor
from tilepass_plugins.dialects.tensor.terms import Term
from tilepass_plugins.frontends.onnx.node import (
    Node,
    Setting,
    replaced,
    reshaped,
    sliced,
    transposed,
)
from tilepass_plugins.frontends.onnx.operators.family import Family, check_rank, chosen

FAMILY = Family("Shapes and layout")


@FAMILY.converts("Shape")
def _shape(node: Node, x: Term, start: int = 0, end: int | None = None) -> Term:
    return node.writer.from_sizes(np.array(x.shape[start:end], object), tp.DType.i64)


@FAMILY.converts("Size")
def _size(node: Node, x: Term) -> Term:
    return node.writer.full(sym.product(x.shape), tp.DType.i64)


@FAMILY.converts("Reshape")
def _reshape(node: Node, x: Term, shape: Setting, allowzero: int = 0) -> Term:
    sizes, count = node.sizes(shape, "shape"), sym.product(x.shape)
    message = f"cannot reshape {x.value.type} to {tp.shape_text(sizes)}"
    if not allowzero:
        node.require(int(0 not in sizes[len(x.shape) :]), message)
        sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    if -1 in sizes:
        rest = sym.product(replaced(sizes, free := sizes.index(-1)))
        node.require(int(rest != 0), message)
        sizes[free] = _quotient(node, x.shape, replaced(sizes, free), message)
    for size in sizes:
        node.require(sym.less_equal(0, size), message)
    node.require(sym.equal(count, sym.product(sizes)), message)
    return reshaped(x, sizes)


def _quotient(node: Node, whole: tp.Shape, parts: Sequence[sym.Size], message: str) -> sym.Size:
    """What is left of one shape beside another. Shared sizes cancel, whatever their form."""
    left, divisors = list(whole), []
    for size in parts:
        if size in left and not isinstance(size, int):
            left.remove(size)
        else:
            divisors.append(size)
    quotient = sym.floordiv(sym.product(left), divisor := sym.product(divisors))
    if not sym.same(quotient * divisor, sym.product(left)):
        node.require(sym.less(0, divisor), message)
    return node.simplify(quotient)


@FAMILY.converts("Flatten")
def flatten(node: Node, x: Term, axis: int = 1) -> Term:
    axis = axis if axis == len(x.shape) else node.axis(axis, x)
    return reshaped(x, (sym.product(x.shape[:axis]), sym.product(x.shape[axis:])))


@FAMILY.converts("Squeeze")
def _squeeze(node: Node, x: Term, axes: Setting | None = None) -> Term:
    if axes is None:
        for size in x.shape:
            message = f"without 'axes', it would also drop {sym.text(size)} when that is 1"
            node.require(1 if size == 1 else sym.logical_not(sym.equal(size, 1)), message)
        return reshaped(x, [size for size in x.shape if size != 1])
    dropped = node.axes(axes, len(x.shape))
    for axis in dropped:
        node.require(sym.equal(x.shape[axis], 1), f"axis {axis} of {x.value.type} is not 1")
    return reshaped(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@FAMILY.converts("Unsqueeze")
def _unsqueeze(node: Node, x: Term, axes: Setting) -> Term:
    rank, sizes = len(x.shape) + len(node.ints(axes, "axes")), iter(x.shape)
    added = node.axes(axes, rank)
    return reshaped(x, [1 if axis in added else next(sizes) for axis in range(rank)])


@FAMILY.converts("Transpose")
def _transpose(node: Node, x: Term, perm: Sequence[int] | None = None) -> Term:
    rank = len(x.shape)
    return transposed(x, range(rank)[::-1] if perm is None else node.axes(perm, rank))


@FAMILY.converts("Expand")
def _expand(node: Node, x: Term, shape: Setting) -> Term:
    sizes = node.common_shape(x.shape, node.natural(node.sizes(shape, "shape"), "'shape'"))
    return node.conformed(x, sizes).broadcast(sizes)


@FAMILY.converts("Tile")
def _tile(node: Node, x: Term, repeats: Setting) -> Term:
    counts = node.natural(node.sizes(repeats, "repeats", len(x.shape)), "'repeats'")
    single: list[sym.Size] = []
    spread: list[sym.Size] = []
    for count, size in zip(counts, x.shape, strict=True):
        single += [size] if count == 1 else [1, size]
        spread += [size] if count == 1 else [count, size]
    shape = [count * size for count, size in zip(counts, x.shape, strict=True)]
    return reshaped(reshaped(x, single).broadcast(spread), shape)


@FAMILY.converts("Concat")
def concat(node: Node, *inputs: Term, axis: int) -> Term:
    axis = node.axis(axis, inputs[0])
    parts = [x for x in inputs if x.shape[axis : axis + 1] != (0,)] or [inputs[0]]
    shape = list(parts[0].shape)
    for x in parts[1:]:
        message = f"cannot join {parts[0].value.type} and {x.value.type} along axis {axis}"
        node.require(int(len(x.shape) == len(shape)), message)
        for at, size in enumerate(x.shape):
            shape[at] = size if at == axis else node.same_size(shape[at], size, message)
    first, *rest = (reshaped(x, replaced(shape, axis, x.shape[axis])) for x in parts)
    return first.apply(tensor.concat, *rest, axis=axis) if rest else first


@FAMILY.converts("Split")
def _split(
    node: Node, x: Term, split: Setting | None = None, axis: int = 0, num_outputs: int = 0
) -> list[Term]:
    whole = x.shape[axis := node.axis(axis, x)]
    node.require(int(num_outputs in (0, node.outputs)), "'num_outputs' must count its outputs")
    if split is None:
        share = sym.ceildiv(whole, node.outputs)
        sizes = [node.simplify(sym.minimum(n * share, whole)) for n in range(node.outputs + 1)]
        sizes = [end - start for start, end in itertools.pairwise(sizes)]
    else:
        sizes = node.natural(node.sizes(split, "split", node.outputs), "'split'")
        node.require(sym.equal(sum(sizes), whole), f"the parts must add up to {sym.text(whole)}")
    starts = itertools.accumulate(sizes, initial=0)
    return [sliced(x, axis, start, size) for size, start in zip(sizes, starts, strict=False)]


def _channel_order(node: Node, x: Term, blocksize: int, mode: str) -> bool:
    """Whether the channel varies more slowly than the place in a block."""
    check_rank(x, "input", 4, 4)
    node.require(int(blocksize > 0), "'blocksize' must be positive")
    return chosen({"DCR": False, "CRD": True}, mode, "mode")


def _blocks(node: Node, size: sym.Size, block: int) -> sym.Size:
    node.require(sym.equal(sym.mod(size, block), 0), f"{block} must divide {sym.text(size)}")
    return sym.floordiv(size, block)


@FAMILY.converts("DepthToSpace")
def _depth_to_space(node: Node, x: Term, blocksize: int, mode: str = "DCR") -> Term:
    channel_first, b = _channel_order(node, x, blocksize, mode), blocksize
    n, c, h, w = x.shape[0], _blocks(node, x.shape[1], b * b), x.shape[2], x.shape[3]
    if channel_first:
        x = transposed(x.reshape((n, c, b, b, h, w)), [0, 1, 4, 2, 5, 3])
    else:
        x = transposed(x.reshape((n, b, b, c, h, w)), [0, 3, 4, 1, 5, 2])
    return x.reshape((n, c, h * b, w * b))


@FAMILY.converts("SpaceToDepth")
def _space_to_depth(node: Node, x: Term, blocksize: int, mode: str = "DCR") -> Term:
    channel_first, b = _channel_order(node, x, blocksize, mode), blocksize
    (n, c), (h, w) = x.shape[:2], (_blocks(node, size, b) for size in x.shape[2:])
    order = [0, 1, 3, 5, 2, 4] if channel_first else [0, 3, 5, 1, 2, 4]
    return transposed(x.reshape((n, c, h, b, w, b)), order).reshape((n, c * b * b, h, w))
