"""The pass `gm-bounds`."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

import tilepass as tp
from tilepass import sym
from tilepass_plugins.dialects import gm, tile


@attrs.frozen
class GmBounds(tp.Pass):
    """Proves each GM access in range, refuses it, or leaves a guard for debug builds to test.

    Before, where %x is GM f32[n, 128] and nothing is known of k:
        tile.load %a, %x (offset=[k, 0], extent=[16, 128])
    After:
        tile.load %a, %x (offset=[k, 0], extent=[16, 128], guard=k + 16 < n + 1)
    """

    name = "gm-bounds"
    requires = ("vector-tiles", "cube-tiles")
    provides = ("bounds-checked",)

    def run(self, module: tp.Module, context: tp.Context) -> None:
        for function in module.functions.values():
            # Sizes repeat, and so do the answers. Each block has one set of facts.
            guards: dict[tuple[sym.Facts, Box], sym.Size] = {}
            for op, facts in tp.walk_with_facts(function.body, tp.function_facts(function)):
                if not (boxes := _boxes(op)):
                    continue
                for box in boxes:
                    if (facts, box) not in guards:
                        guards[facts, box] = box.guard(facts, op)
                guard = sym.all_of(*(guards[facts, box] for box in boxes))
                if guard != 1 or "guard" in op.attributes:
                    context.rewriter.set_attributes(op, guard=None if guard == 1 else guard)


def _boxes(op: tp.Operation) -> list[Box]:
    if op.definition is gm.launch:
        return [Box("accesses", r.raw, r.offset, r.valid) for r in gm.records(op)]
    if (instruction := tile.instruction_of(op)) is None:
        return []
    return [
        Box(
            "reads" if instruction.role(at) == "r" else "writes",
            v.shape,
            op["offset"],
            op["extent"],
        )
        for at, v in enumerate(op.operands)
        if v.buffer.space == gm.GM
    ]


@attrs.frozen
class Box:
    """The elements of `extent` at `offset`, in a buffer of `shape`."""

    verb: str
    shape: tp.Shape
    offset: tp.Shape
    extent: tp.Shape

    def guard(self, facts: sym.Facts, op: tp.Operation) -> sym.Size:
        """A condition that holds if the access is legal; 1 if it always is."""
        if 0 in self.extent:
            return 1
        doubts = [
            (axis, low, high)
            for axis, (size, start, count) in enumerate(
                zip(self.shape, self.offset, self.extent, strict=True)
            )
            for low, high in ((0, start), (start + count, size))
            if not _is_evident(low, high) and not facts.at_most(low, high)
        ]
        if not doubts:
            return 1
        may_be_empty = [count for count in self.extent if not facts.at_most(1, count)]
        for axis, low, high in () if may_be_empty else doubts:
            if facts.at_most(high + 1, low) and _is_reached(op, facts):
                raise self._out_of_range(axis, op)
        inside = sym.all_of(*(sym.less_equal(low, high) for _, low, high in doubts))
        return sym.any_of(inside, *(sym.equal(count, 0) for count in may_be_empty))

    def _out_of_range(self, axis: int, op: tp.Operation) -> tp.Error:
        start, stop = self.offset[axis], sym.norm(self.offset[axis] + self.extent[axis])
        return tp.Error(
            f"'{op.name}' {self.verb} {tp.shape_text(self.extent)} at {tp.shape_text(self.offset)} "
            f"of {tp.shape_text(self.shape)}: {sym.text(start)}:{sym.text(stop)} is out of range "
            f"on axis {axis}",
            op.location,
        )


def _is_evident(low: sym.Size, high: sym.Size) -> bool:
    return low == high or (type(low) is int and type(high) is int and low <= high)


def _is_reached(op: tp.Operation, facts: sym.Facts) -> bool:
    """Whether the facts could all hold; in a branch that is never taken, anything can be proved."""
    ranges: Sequence[tuple[sym.Size | None, sym.Size | None]] = list(facts.ranges.values())
    gaps = [high - low for low, high in ranges if low is not None and high is not None]
    return not any(facts.at_most(gap, -1) for gap in (*gaps, *facts.non_negative))
