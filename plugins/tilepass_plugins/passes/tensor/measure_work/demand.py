"""How many distinct elements of each tensor must exist: never more than a program really needs."""

from __future__ import annotations

import math

import attrs
import numpy as np

import tilepass as tp
from tilepass import sym
from tilepass_plugins.dialects import tensor
from tilepass_plugins.passes.tensor.measure_work.amounts import NOTHING, ONE, Amount

_GRID_CELLS = 1 << 22


@attrs.frozen
class Need:
    """So many elements of a tensor: all those of `view`, if given, in the loops around it."""

    amount: Amount
    view: tp.Operation | None = None


class Demand:
    """The needs that the operations of a block have stated so far."""

    def __init__(self, block: tp.Block) -> None:
        self.block = block
        self.whole: set[tp.Value] = set()
        self.parts: dict[tp.Value, list[Need]] = {}

    def need(self, value: tp.Value, amount: Amount, view: tp.Operation | None = None) -> None:
        if amount.scale:
            self.parts.setdefault(value, []).append(Need(amount, view))

    def amount(self, value: tp.Value) -> Amount:
        if value in self.whole:
            return ONE.times(value.shape)
        needs = self.parts.get(value, ())
        if len(needs) < 2:
            return needs[0].amount if needs else NOTHING
        views = [need.view for need in needs if need.view and need.view.block is self.block]
        views = [view for view in views if "step" not in view.attributes]
        if len(views) > 1 and (joined := _union(value, views)):
            needs = [*needs, Need(joined)]
        return max(
            reversed([need.amount for need in needs]), key=lambda a: (len(a.factors), a.scale)
        )

    def settle(self, value: tp.Value) -> Amount:
        """Its amount, once every user has spoken. Parts that cover it count as the whole."""
        amount = self.amount(value)
        if value not in self.whole and amount.scale and amount == ONE.times(value.shape):
            self.whole.add(value)
        return amount


def _union(value: tp.Value, views: list[tp.Operation]) -> Amount | None:
    """The elements in any of the boxes, if they differ only along axes where they are static."""
    first, rank = views[0], len(value.shape)
    spans = [[(v["offset"][axis], v["shape"][axis]) for v in views] for axis in range(rank)]
    varying = [axis for axis in range(rank) if len(set(spans[axis])) > 1]
    if not varying or any(type(n) is not int for a in varying for span in spans[a] for n in span):
        return None
    edges = [np.cumsum(spans[axis], axis=1) for axis in varying]
    cuts = [np.unique(ends) for ends in edges]
    if math.prod(map(len, cuts)) > _GRID_CELLS:
        return None
    covered = np.zeros([len(cut) - 1 for cut in cuts], bool)
    for box in zip(*map(np.searchsorted, cuts, edges), strict=True):
        covered[tuple(slice(*ends) for ends in box)] = True
    count = covered
    for cut in reversed(cuts):
        count = count @ np.diff(cut)
    others = [size for axis, size in enumerate(first["shape"]) if axis not in varying]
    return Amount(int(count)).times(others)


def advances(offset: tp.Shape, shape: tp.Shape, loop: tp.Operation, facts: sym.Facts) -> bool:
    """Whether a box moves by at least its own size from each iteration to the next."""
    later = {loop["index"].name: loop["index"] + loop["step"]}
    return any(
        facts.at_most(size, sym.substitute(at, later) - at)
        for at, size in zip(offset, shape, strict=True)
        # With the index of an inner loop in it, an offset may come back to where it has been.
        if loop["index"].name in sym.free(at) and sym.free(at) | sym.free(size) <= set(facts.ranges)
    )


def tiled_write(loop: tp.Operation, position: int, facts: sym.Facts) -> tp.Operation | None:
    """The assemble by which each iteration writes a box of its own into a carried tensor."""
    (body,) = loop.regions
    write = body.yielded[position].made_by(tensor.assemble)
    if (
        not write
        or write.operands[0] is not body.arguments[position]
        or "steps" in write.attributes
    ):
        return None
    is_tiled = advances(write["offsets"][0], write.operands[1].shape, loop, facts)
    return write if is_tiled and len(write.operands) == 2 else None
