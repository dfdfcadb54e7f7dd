"""Whether writes replace every element of a tensor, so that its earlier contents do not matter."""

from __future__ import annotations

import tilepass as tp
from tilepass import sym
from tilepass.sym import Size
from tilepass_plugins.analyses.boxes import Box
from tilepass_plugins.dialects import tensor


def covers(assemble: tp.Operation, facts: sym.Facts) -> bool:
    """Whether the sources of an assemble, which are disjoint, leave nothing of its base."""
    written = sum(sym.product(source.shape) for source in assemble.operands[1:])
    return facts.equal(sym.norm(written), sym.product(assemble.result.shape))


def is_overwritten(loop: tp.Operation, position: int, facts: sym.Facts) -> bool:
    """Whether a loop writes all of one of its carried tensors and never reads it."""
    shape = loop.results[position].shape
    box = _swept(loop, position, facts)
    return box is not None and all(
        facts.at_most(at, 0) and facts.at_most(limit, at + size)
        for at, size, limit in zip(box.offset, box.extent, shape, strict=True)
    )


def _swept(loop: tp.Operation, position: int, facts: sym.Facts) -> Box | None:
    """The box that a loop writes, if its iterations each write the next slab along one axis."""
    body, index, step = loop.regions[0], loop["index"], loop["step"]
    inside = tp.region_facts(loop, body, facts)
    box = _written(body.arguments[position], body.yielded[position], inside)
    if box is None or not isinstance(step, int) or step < 1:
        return None
    moving = [
        axis
        for axis, sizes in enumerate(zip(box.offset, box.extent, strict=True))
        if any(index.name in sym.free(size) for size in sizes)
    ]
    if len(moving) != 1:
        return None
    (axis,), start, stop = moving, loop["start"], loop["stop"]
    offset, limit = inside.simplify(box.offset[axis]), box.raw[axis]

    def at(value: Size) -> Size:
        return sym.substitute(offset, {index.name: value})

    scale = sym.terms(offset).get(index, 0)
    if scale < 1 or index.name in sym.free(
        sym.norm(sum(k * v for k, v in sym.terms(offset).items() if k != index))
    ):
        return None
    # Each slab reaches the next one, or else the end of the sweep.
    for end in at(stop), limit:
        needed = sym.minimum(scale * step, end - offset)
        if facts.at_most(end, at(stop)) and inside.at_most(
            needed, inside.simplify(box.extent[axis])
        ):
            offsets, extents = list(box.offset), list(box.extent)
            offsets[axis], extents[axis] = at(start), sym.norm(end - at(start))
            return Box(tuple(offsets), tuple(extents), box.raw)
    return None


def _written(before: tp.Value, after: tp.Value, facts: sym.Facts) -> Box | None:
    """The box in which `after` differs from `before`, if one write is all that uses either."""
    op = after.producer
    if op is None or list(before.users) != [op] or op.operands.count(before) != 1:
        return None
    if len(after.users) != 1 or next(iter(after.users)).operands.count(after) != 1:
        return None
    position = op.results.index(after)
    if op.definition is tp.LOOP and op.operands[position] is before:
        return _swept(op, position, facts)
    if (
        op.definition is not tensor.assemble
        or op.operands[0] is not before
        or len(op.operands) != 2
    ):
        return None
    if any(step != 1 for steps in op.get("steps", ()) for step in steps):
        return None
    return Box(op["offsets"][0], op.operands[1].shape, before.shape)
