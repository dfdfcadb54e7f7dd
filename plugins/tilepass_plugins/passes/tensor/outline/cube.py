"""A matrix product as a kernel, which reads and writes its matrices where they lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import tilepass as tp
from tilepass import sym
from tilepass.sym import Size
from tilepass_plugins.dialects import gm, tensor
from tilepass_plugins.passes.tensor.outline.kernels import Draft
from tilepass_plugins.passes.tensor.outline.places import Place


class _Matrices(NamedTuple):
    place: Place
    shape: list[Size]
    strides: list[Size]

    @classmethod
    def at(cls, place: Place, shape: tp.Shape) -> _Matrices:
        strides: list[Size] = []
        following: Size = 1
        for runs, size in zip(place.dimensions[::-1], shape[::-1], strict=True):
            strides.append(place.strided(runs)[0][1] if runs else following)
            following = sym.norm(strides[-1] * size)
        return cls(place, list(shape), strides[::-1])

    def transposed(self) -> _Matrices:
        shape, strides = ([*sizes[:-2], sizes[-1], sizes[-2]] for sizes in self[1:])
        return _Matrices(self.place, shape, strides)

    def stacked(self) -> _Matrices | None:
        """With its last batch axis joined to its rows, if they continue one another."""
        (count, rows), (apart, pitch) = self.shape[-3:-1], self.strides[-3:-1]
        if rows == 1:
            pitch = apart
        elif count != 1 and not sym.same(apart, rows * pitch):
            return None
        if self.strides[-1] != 1 and pitch != 1:
            return None
        shape = [*self.shape[:-3], sym.norm(count * rows), self.shape[-1]]
        return _Matrices(self.place, shape, [*self.strides[:-3], pitch, self.strides[-1]])


def can_access(place: Place, shape: tp.Shape, facts: sym.Facts, by_columns: bool = True) -> bool:
    """Whether the cube can walk `place` by rows or, if that is allowed, `by_columns`."""
    if place.generator or not place.is_plain:
        return False
    strides = _Matrices.at(place, shape).strides[-2:]
    is_contiguous = strides[-1] == 1 or (by_columns and len(shape) > 1 and strides[0] == 1)
    return is_contiguous and all(
        stride != 0 and facts.at_most(0, stride) for stride in strides if 0 not in shape
    )


def write_matmul(draft: Draft, op: tp.Operation, operands: Sequence[Place], result: Place) -> None:
    a, b, *bias = (_Matrices.at(p, v.shape) for p, v in zip(operands, op.operands, strict=True))
    c = _Matrices.at(result, op.result.shape)
    if c.strides[-1] != 1:
        a, b, c = b.transposed(), a.transposed(), c.transposed()
    # Batches that share one right operand are more rows of one product.
    while len(a.shape) > 2 and (len(b.shape) == 2 or b.shape[-3] == 1):
        taller, whole = a.stacked(), c.stacked()
        if taller is None or whole is None:
            break
        a, c = taller, whole
        if len(b.shape) > 2:
            b = _Matrices(b.place, *([*sizes[:-3], *sizes[-2:]] for sizes in b[1:]))
    # Sizes that are equal must be the same size in the kernel too.
    b.shape[-2] = a.shape[-1]
    for matrices in a, b:
        for axis in range(-len(matrices.shape), -2):
            if matrices.shape[axis] != 1:
                matrices.shape[axis] = c.shape[axis]
    a.shape[-2] = c.shape[-2]
    for matrices in b, *bias:
        matrices.shape[-1] = c.shape[-1]
    draft.shape([*c.shape, a.shape[-1]])
    loads = [draft.add(gm.load, draft.view(*matrices)) for matrices in (a, b, *bias)]
    attributes = {key: v for key, v in op.attributes.items() if key not in ("task", "boundary")}
    product = draft.add(tensor.matmul, *loads, attributes=attributes)
    draft.add(gm.store, product, draft.view(*c))
