"""Bounds on the integers in each tensor, which say when a narrower type or a float is exact."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import tilepass as tp
from tilepass import sym
from tilepass_plugins.dialects import tensor
from tilepass_plugins.dialects.traits import Layout

Range: TypeAlias = tuple[int, int]
EXACT: dict[tp.DType, Range] = {
    tp.DType.bool: (0, 1),
    tp.DType.bf16: (-(2**8), 2**8),
    tp.DType.f16: (-(2**11), 2**11),
    tp.DType.f32: (-(2**24), 2**24),
    **{t: (np.iinfo(t.numpy).min, np.iinfo(t.numpy).max) for t in tp.DType if t.is_integer},
}
"""The whole numbers that each type holds without gaps."""

_MONOTONIC: dict[tp.OpDef, Callable[[int, int], int]] = {
    tensor.add: operator.add,
    tensor.sub: operator.sub,
    tensor.mul: operator.mul,
    tensor.maximum: max,
    tensor.minimum: min,
}
_PICKING = (tensor.gather, tensor.take_along, tensor.reduce_max, tensor.reduce_min)


def fits(span: Range, dtype: tp.DType) -> bool:
    return EXACT[dtype][0] <= span[0] and span[1] <= EXACT[dtype][1]


def magnitude(span: Range) -> int:
    return max(-span[0], span[1])


class Ranges:
    """Told of each operation in program order."""

    def __init__(self) -> None:
        self._known: dict[tp.Value, Range] = {}

    def of(self, *values: tp.Value) -> Range:
        """A range that holds the elements of all these integer tensors."""
        spans = [self._known.get(value) or EXACT[value.dtype] for value in values]
        return min(low for low, _ in spans), max(high for _, high in spans)

    def record(self, op: tp.Operation, facts: sym.Facts) -> None:
        result = op.result
        if result.dtype.is_integer and (span := self._derive(op, facts)):
            if fits(span, result.dtype):  # Otherwise it wraps.
                self._narrow(result, span)

    def inherit(self, new: tp.Value, old: tp.Value) -> None:
        if old in self._known:
            self._narrow(new, self._known[old])

    def _narrow(self, value: tp.Value, span: Range) -> None:
        low, high = self.of(value)
        self._known[value] = max(low, span[0]), min(high, span[1])

    def _derive(self, op: tp.Operation, facts: sym.Facts) -> Range | None:
        definition, operands = op.definition, op.operands
        if definition is tensor.full:
            number = tensor.number_of(op.result)
            return _bounds(facts, op["value"] if number is None else number)
        if definition is tensor.iota:
            start, last = op.get("start", 0), op.result.shape[op["axis"]] - 1
            return _bounds(facts, start, start + op.get("step", 1) * last)
        if definition is tensor.choose or definition is tensor.where:
            return self.of(*operands[-2:])
        if not operands or operands[0].dtype.is_float:
            return None
        first = self.of(operands[0])
        if definition in _MONOTONIC:
            ends = [_MONOTONIC[definition](a, b) for a in first for b in self.of(operands[1])]
            return min(ends), max(ends)
        if definition is tensor.cast or definition in _PICKING:
            return first
        if definition.trait(Layout) and definition is not tensor.view_type:
            return first
        if definition in (tensor.neg, tensor.absolute, tensor.floor_div):
            return -magnitude(first), magnitude(first)
        if definition in (tensor.remainder, tensor.fmod):
            return -(most := magnitude(self.of(operands[1]))), most
        if definition is tensor.shift_right:
            return min(first[0], 0), max(first[1], 0)
        if definition is tensor.bit_and:
            masks = [high for low, high in map(self.of, operands) if low >= 0]
            return (0, min(masks)) if masks else None
        if definition is tensor.reduce_sum and (count := facts.upper(tensor.reduced_count(op))):
            return min(first[0], 0) * count, max(first[1], 0) * count
        return None


def _bounds(facts: sym.Facts, *sizes: sym.Size) -> Range | None:
    ends: list[Any] = [bound(size) for size in sizes for bound in (facts.lower, facts.upper)]
    return None if None in ends else (min(ends), max(ends))
