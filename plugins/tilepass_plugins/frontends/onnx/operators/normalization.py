"""Normalisations. Their statistics are taken in f32."""

from __future__ import annotations

from collections.abc import Sequence

import tilepass as tp
from tilepass_plugins.dialects import tensor
from tilepass_plugins.dialects.tensor.terms import Term, sqrt
from tilepass_plugins.frontends.onnx.model import element_type
from tilepass_plugins.frontends.onnx.node import Node, along, padded, reshaped, widened
from tilepass_plugins.frontends.onnx.operators.family import Family, check_rank
from tilepass_plugins.frontends.onnx.operators.reductions import mean, total

FAMILY = Family("Normalisation")


def _centred(x: Term, axes: Sequence[int]) -> tuple[Term, Term, Term]:
    """`x` less its mean, the mean, and the variance."""
    centre = mean(x, axes)
    centred = x - centre
    return centred, centre, mean(centred * centred, axes)


def _per_channel(node: Node, x: Term, what: str, vector: Term) -> Term:
    return along(widened(node.shaped(vector, x.shape[1:2], what)), 1, len(x.shape))


@FAMILY.converts("LayerNormalization")
def _layer_norm(
    node: Node,
    x: Term,
    scale: Term,
    bias: Term | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Term, Term, Term]:
    centred, centre, variance = _centred(widened(x), range(node.axis(axis, x), len(x.shape)))
    inverse = 1 / sqrt(variance + epsilon)
    y = centred * inverse * widened(node.fitted(scale, x.shape))
    if bias is not None:
        y += widened(node.fitted(bias, x.shape))
    stash = element_type(stash_type)
    return y.cast(x.dtype), centre.cast(stash), inverse.cast(stash)


@FAMILY.converts("RMSNormalization")
def _rms_norm(
    node: Node, x: Term, scale: Term, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Term:
    wide = widened(x)
    power = mean(wide * wide, range(node.axis(axis, x), len(x.shape)))
    return (wide / sqrt(power + epsilon) * widened(node.fitted(scale, x.shape))).cast(scale.dtype)


@FAMILY.converts("BatchNormalization")
def _batch_norm(
    node: Node,
    x: Term,
    scale: Term,
    bias: Term,
    input_mean: Term,
    input_var: Term,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Term]:
    wide = widened(x if check_rank(x, "X", 1) > 1 else reshaped(x, (*x.shape, 1)))
    given = {"scale": scale, "B": bias, "input_mean": input_mean, "input_var": input_var}
    scale, bias, centre, variance = (_per_channel(node, wide, *pair) for pair in given.items())
    running = []
    if training_mode:
        centred, *statistics = _centred(wide, [0, *range(2, len(wide.shape))])
        for old, new in zip((input_mean, input_var), statistics, strict=True):
            blend = widened(old) * momentum + reshaped(new, old.shape) * (1 - momentum)
            running.append(blend.cast(old.dtype))
        gain = scale / sqrt(statistics[1] + epsilon)
        y = centred * gain + bias
    else:
        y = (wide - centre) * (scale / sqrt(variance + epsilon)) + bias
    return [reshaped(y, x.shape).cast(x.dtype), *running]


@FAMILY.converts("InstanceNormalization")
def _instance_norm(node: Node, x: Term, scale: Term, bias: Term, epsilon: float = 1e-5) -> Term:
    centred, _, variance = _centred(widened(x), range(2, check_rank(x, "input", 2)))
    gain = _per_channel(node, x, "scale", scale) / sqrt(variance + epsilon)
    return (centred * gain + _per_channel(node, x, "B", bias)).cast(x.dtype)


@FAMILY.converts("LpNormalization")
def _lp_norm(node: Node, x: Term, axis: int = -1, p: int = 2) -> Term:
    if p not in (1, 2):
        raise tp.Error(f"'p' must be 1 or 2, not {p}")
    wide, axes = widened(x), [node.axis(axis, x)]
    length = total(abs(wide), axes) if p == 1 else sqrt(total(wide * wide, axes))
    return length.equals(0).choose(0, wide / length).cast(x.dtype)


@FAMILY.converts("LRN")
def _lrn(
    node: Node, x: Term, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Term:
    node.require(int(size > 0), "'size' must be positive")
    wide, rest = widened(x), [0] * (check_rank(x, "X", 2) - 2)
    squares = padded(wide * wide, [(size - 1) // 2, *rest], [size // 2, *rest])
    near = squares.apply(tensor.windows, axes=[1], size=[size], stride=[1], dilation=[1])
    energy = reshaped(total(near, [len(x.shape)]), x.shape)
    return (wide / (energy * (alpha / size) + bias).apply(tensor.power, beta)).cast(x.dtype)
