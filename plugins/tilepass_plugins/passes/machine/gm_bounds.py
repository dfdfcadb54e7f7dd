"""The pass `gm-bounds`."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

import tilepass as tp
from tilepass import sym
from tilepass_plugins.analyses.accesses import Access, accesses, gm_span
from tilepass_plugins.dialects import gm, tensor

_MOST_CORNERS, _NEAR_AN_END = 64, 4


@attrs.frozen
class GmBounds(tp.Pass):
    """Proves each GM access in range, refuses it, or leaves a guard for debug builds to test.

    Before, where %x is GM f32[n, 128]:
        tile.load %a, %x (offset=[k, 0], extent=[16, 128])
    After:
        tile.load %a, %x (offset=[k, 0], extent=[16, 128], guard=k + 16 < n + 1)
    """

    name = "gm-bounds"
    requires = ("vector-tiles", "cube-tiles")
    provides = ("bounds-checked",)

    def run(self, module: tp.Module, context: tp.Context) -> None:
        for function in module.functions.values():
            guards: dict[tuple[sym.Facts, _Box], sym.Size] = {}
            for op, facts in tp.walk_with_facts(function.body, _running_facts(function)):
                if op.definition is tensor.require:
                    _refuse_if_sure_to_fail(op, function)
                doubts = []
                for box in _boxes(op, facts, context.config.debug):
                    if (facts, box) not in guards:
                        guards[facts, box] = box.guard(op, function, facts)
                    doubts += [guards[facts, box]] * (guards[facts, box] != 1)
                if doubts or "guard" in op.attributes:
                    context.rewriter.set_attributes(
                        op, guard=sym.all_of(*doubts) if doubts else None
                    )


def _running_facts(function: tp.Function) -> sym.Facts:
    """What holds while a block runs. The formulas of the host's tiling would only slow proofs."""
    ranges, blocks = dict(tp.function_facts(function).ranges), function.get("blocks")
    ranges |= dict.fromkeys(function.get("tiling", ()), (None, None))
    for index in function.get("indices", ()) if blocks is not None else ():
        ranges[index.name] = 0, blocks - 1
    return sym.Facts(ranges)


def _refuse_if_sure_to_fail(require: tp.Operation, function: tp.Function) -> None:
    condition = require["condition"]
    for corner in _corners(require, function, names := sym.free(condition)):
        if not sym.evaluate(condition, corner):
            when = ", ".join(f"{name}={corner[name]}" for name in sorted(names))
            raise tp.Error(require["message"] + f" ({when})" * bool(when), require.location)


def _boxes(op: tp.Operation, facts: sym.Facts, debug: bool) -> Iterator[_Box]:
    if op.definition is gm.launch:
        for record in gm.records(op):
            yield _Box(record.raw, record.offset, record.valid)
    elif "extent" in op.attributes:
        for access in accesses(op):
            if not access.on_chip:
                yield _Box(access.operand.shape, op["offset"], op["extent"])
                if access.operand is not access.buffer:
                    yield from _under_view(access, facts, debug)


def _under_view(access: Access, facts: sym.Facts, debug: bool) -> Iterator[_Box]:
    """A view may reach past its parameter. With products of sizes, that is seldom provable."""
    op, whole = access.op, access.buffer.buffer
    is_static = all(type(size) is int for size in op["offset"] + op["extent"] + whole.shape)
    if (debug or is_static) and (span := gm_span(access, facts)) is not None:
        last = sum((size - 1) * step for size, step in zip(whole.shape, whole.strides, strict=True))
        is_used = sym.all_of(*(sym.less(0, count) for count in op["extent"]))
        count = sym.select(is_used, span[1] - span[0], 0)
        yield _Box((sym.norm((last + 1) * whole.dtype.size),), span[:1], (count,), "bytes ")


@attrs.frozen
class _Box:
    """The elements of `extent` at `offset`, in a buffer of `shape`."""

    shape: tp.Shape
    offset: tp.Shape
    extent: tp.Shape
    unit: str = ""

    def guard(self, op: tp.Operation, function: tp.Function, facts: sym.Facts) -> sym.Size:
        """A condition that is true if the access is legal; 1 if it always is."""
        doubts = [
            (axis, low, high)
            for axis, start in enumerate(self.offset)
            for low, high in ((0, start), (start + self.extent[axis], self.shape[axis]))
            if low != high and not facts.at_most(low, high)
        ]
        if not doubts or 0 in self.extent:
            return 1
        may_be_empty = [count for count in self.extent if not facts.at_most(1, count)]
        for axis, low, high in doubts:
            is_outside = sym.less(high, low)
            if not may_be_empty and _is_bound_to_be_less(high, low, facts):
                raise self._out_of_range(op, axis, {})
            fault = sym.all_of(is_outside, *may_be_empty)
            for corner in _corners(op, function, sym.free(fault)):
                if sym.evaluate(fault, corner):
                    raise self._out_of_range(op, axis, corner)
        inside = sym.all_of(*(sym.less_equal(low, high) for _, low, high in doubts))
        return sym.any_of(inside, *(sym.equal(count, 0) for count in may_be_empty))

    def _out_of_range(self, op: tp.Operation, axis: int, corner: dict[str, int]) -> tp.Error:
        offset, extent = tp.map_sizes(
            (self.offset, self.extent), lambda s: sym.substitute(s, corner)
        )
        start, stop = offset[axis], sym.norm(offset[axis] + extent[axis])
        when = ", ".join(f"{name} = {value}" for name, value in corner.items())
        return tp.Error(
            f"{self.unit}{sym.text(start)}:{sym.text(stop)} is out of range for axis {axis} of "
            f"{tp.shape_text(self.shape)}, in '{op.name}' of {tp.shape_text(extent)} at "
            f"{tp.shape_text(offset)}" + f" when {when}" * bool(when),
            op.location,
        )


def _is_bound_to_be_less(a: sym.Size, b: sym.Size, facts: sym.Facts) -> bool:
    """Whether `a < b`, short of a loop or branch that never runs, where anything can be proved."""
    if not facts.at_most(a + 1, b):
        return False
    gaps = [high - low for low, high in facts.ranges.values() if None not in (low, high)]  # type: ignore[operator]
    if any(facts.at_most(gap, -1) for gap in (*gaps, *facts.non_negative)):
        return False
    # A branch's condition may leave a loop inside it empty, in a way that no proof finds.
    return sym.Facts(facts.ranges).at_most(a + 1, b) or all(facts.at_most(0, gap) for gap in gaps)


def _corners(
    op: tp.Operation, function: tp.Function, names: frozenset[str]
) -> list[dict[str, int]]:
    """Some iterations that are sure to reach `op`, if they give all of `names` values."""
    blocks = function.get("blocks")
    corners: list[dict[str, int]] = [{}]
    for index in function.get("indices", ()) if isinstance(blocks, int) else ():
        corners = [{index.name: block} for block in _ends(range(blocks))]
    path = []
    while (parent := op.parent) is not None:
        path.append((parent, op.block is parent.regions[0]))
        op = parent
    for outer, is_first in reversed(path):
        sizes = [size for key, size in outer.attributes.items() if key != "index"]
        if not corners or any(
            not sym.free(s) <= corners[0].keys() for s in tp.sizes_in(tuple(sizes))
        ):
            return []
        if outer.definition is tp.IF:
            corners = [c for c in corners if bool(sym.evaluate(outer["condition"], c)) == is_first]
        elif outer.definition is tp.LOOP:
            corners = [
                corner | {outer["index"].name: value}
                for corner in corners[:_MOST_CORNERS]
                for value in _ends(_iterations(outer, corner))
            ]
    return [corner for corner in corners if names <= corner.keys()]


def _iterations(loop: tp.Operation, known: dict[str, int]) -> range:
    start, stop, step = (sym.evaluate(loop[name], known) for name in ("start", "stop", "step"))
    return range(start, stop, step) if step else range(0)


def _ends(values: range) -> list[int]:
    return [*values[:_NEAR_AN_END], *values[_NEAR_AN_END:][-_NEAR_AN_END:]]
