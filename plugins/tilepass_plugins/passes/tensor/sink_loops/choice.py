"""Whether a loop is faster inside one kernel, by a rough count of cycles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import attrs

import tilepass as tp
from tilepass import sym
from tilepass_plugins.analyses.bounds import Ranges, upper_bound, with_index
from tilepass_plugins.analyses.launches import Footprints, iterations_are_independent
from tilepass_plugins.dialects import gm, tensor

_TICKS = 1024
"""In a cycle. Times are whole ticks, so that the host can compare them."""
_MOVABLE = (gm.launch, gm.alloc, gm.constant, tensor.require, tp.LOOP, tp.IF, tp.YIELD)


class Choice(NamedTuple):
    condition: sym.Size
    """When to run it as one kernel."""
    reason: str = ""
    spread: tuple[tp.Operation, ...] = ()
    """The loop and those nested in it whose iterations are dealt to the cores."""


class _Time(NamedTuple):
    on_one_core: sym.Size = 0
    """Inside a kernel."""
    from_root: sym.Size = 0


def trips(loop: tp.Operation) -> sym.Size:
    return sym.trip_count(loop["start"], loop["stop"], loop["step"])


@attrs.frozen
class Chooser:
    module: tp.Module
    target: tp.Target
    footprints: Footprints
    most_tasks: int
    _spreads: dict[tp.Operation, tuple[tp.Operation, ...]] = attrs.field(factory=dict)

    def choose(self, loop: tp.Operation, facts: sym.Facts) -> Choice:
        if facts.at_most(trips(loop), 1):
            return Choice(0)
        if obstacle := self._obstacle(loop):
            return Choice(0, f"the loop stays in the root: {obstacle}")
        spread, (each, rolled) = self._spread(loop, facts), self._iteration(loop, facts, {})
        how = "its iterations are dealt to the cores" if spread else "it runs in order on one core"
        if facts.at_most(each, rolled) and len(spread) < 2:
            condition: sym.Size = 1
        elif facts.at_most(rolled, each) and not spread:
            condition = 0
        else:
            sunk = self._sunk(loop, facts, {})
            condition = facts.simplify(sym.less_equal(sunk, trips(loop) * rolled))
            if len(spread) > 1:  # An inner loop alone could use no more cores than both.
                inner = self._iteration(spread[-1], facts_inside(spread[:-1], facts), {})
                condition = 1 if facts.at_most(*inner) else condition
        if condition == 0:
            return Choice(0, "the loop stays in the root: each launch has work for many cores")
        when = "" if condition == 1 else ", at the sizes for which that is faster"
        return Choice(condition, f"the loop becomes one kernel{when}: {how}", spread)

    def is_small(self, launch: tp.Operation, facts: sym.Facts) -> bool:
        """Whether one core that is running already would finish it before a launch could."""
        return not self._obstacle(launch) and facts.at_most(*self._launch(launch, facts, {}))

    def _obstacle(self, loop: tp.Operation) -> str:
        launches = 0
        for op in loop.walk():
            if op.definition not in _MOVABLE:
                return f"a kernel cannot hold '{op.name}'"
            if op.definition is gm.launch:
                launches, kernel = launches + 1, self.module.functions[op["callee"]]
                if kernel["core"] != "vector":
                    return f"@{kernel.name} needs the cube"
                if "indices" in kernel.attributes:
                    return f"@{kernel.name} is spread over the cores already"
        if not 0 < launches <= self.most_tasks:
            return f"it has {launches:,} launches, and a kernel holds 1 to {self.most_tasks:,}"
        return ""

    def _spread(self, loop: tp.Operation, facts: sym.Facts) -> tuple[tp.Operation, ...]:
        """The loop if it is independent, and with it an only child that is, and so on."""
        if loop not in self._spreads:
            found: tuple[tp.Operation, ...] = ()
            if iterations_are_independent(loop, self.footprints, facts):
                found = (loop,)
                work = [op for op in loop.regions[0] if op.regions or op.definition is gm.launch]
                has_enough = facts.at_most(8 * self.target.cores.vector, trips(loop))
                if len(work) == 1 and work[0].definition is tp.LOOP and not has_enough:
                    inner = self._spread(work[0], facts_inside(found, facts))
                    if not any(loop["index"].name in sym.free(trips(each)) for each in inner):
                        found += inner
            self._spreads[loop] = found
        return self._spreads[loop]

    def _sunk(self, loop: tp.Operation, facts: sym.Facts, ranges: Ranges) -> sym.Size:
        spread = self._spread(loop, facts)
        count = sym.product(upper_bound(trips(each), ranges, facts) for each in spread or (loop,))
        for outer in spread[:-1]:
            ranges, facts = with_index(ranges, outer), facts_inside((outer,), facts)
        each = self._iteration(spread[-1] if spread else loop, facts, ranges).on_one_core
        rounds = sym.ceildiv(count, self.target.cores.vector) if spread else count
        return sym.norm(self.target.launch_cycles * _TICKS + rounds * each)

    def _iteration(self, loop: tp.Operation, facts: sym.Facts, ranges: Ranges) -> _Time:
        return self._block(loop.regions[0], facts_inside((loop,), facts), with_index(ranges, loop))

    def _block(self, block: tp.Block, facts: sym.Facts, ranges: Ranges) -> _Time:
        times = [_Time()]
        for op in block:
            if op.definition is gm.launch:
                times.append(self._launch(op, facts, ranges))
            elif op.definition is tp.IF:
                times += [self._block(region, facts, ranges) for region in op.regions]
            elif op.definition is tp.LOOP:
                count, each = (
                    upper_bound(trips(op), ranges, facts),
                    self._iteration(op, facts, ranges),
                )
                rounds = sym.ceildiv(count, self.target.cores.vector)
                rounds = rounds if self._spread(op, facts) else count
                sunk = self.target.launch_cycles * _TICKS + rounds * each.on_one_core
                is_sunk = facts.at_most(each.on_one_core, each.from_root)
                best = sunk if is_sunk else sym.minimum(sunk, count * each.from_root)
                times.append(_Time(count * each.on_one_core, best))
        return _Time(*(sym.norm(sum(column)) for column in zip(*times, strict=True)))

    def _launch(self, launch: tp.Operation, facts: sym.Facts, ranges: Ranges) -> _Time:
        kernel, target = self.module.functions[launch["callee"]], self.target
        sizes = dict(zip(kernel.size_names, launch["sizes"], strict=True))
        space = space_of(kernel)
        elements = sym.product(
            upper_bound(sym.substitute(size, sizes), ranges, facts) for size in space
        )
        price, start = target.cost("add"), 0.0
        moved, computed = {gm.load: 0, gm.store: 0}, 0.0
        for op in kernel.walk():
            value = op.results[0] if op.results else op.operands[-1] if op.operands else None
            if value is None or op.definition in (gm.view, gm.view_type):
                continue
            start += price.fixed
            size = (
                value.dtype.size if space in (value.shape, *(v.shape for v in op.operands)) else 0
            )
            if op.definition in moved:
                moved[op.definition] += size
            else:
                computed += price.slope * size / target.vector_bytes
        loading, storing = target.path(gm.GM, "UB").rate, target.path("UB", gm.GM).rate
        alone = max(computed, moved[gm.load] / loading, moved[gm.store] / storing)
        shared = min(alone, max(alone / target.cores.vector, sum(moved.values()) / target.gm_rate))
        return _Time(
            round(start * _TICKS) + round(alone * _TICKS) * elements,
            round((start + target.launch_cycles) * _TICKS) + round(shared * _TICKS) * elements,
        )


def space_of(kernel: tp.Function) -> tp.Shape:
    """The iteration space of a kernel's task."""
    shapes = [op.result.shape for op in kernel.walk() if _gives_tensor(op)]
    shapes += [op.operands[1].shape for op in kernel.walk() if op.definition is gm.store]
    columns = zip(*filter(None, shapes), strict=False)
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)


def _gives_tensor(op: tp.Operation) -> bool:
    return bool(op.results) and isinstance(op.result.type, tp.TensorType)


def facts_inside(loops: Sequence[tp.Operation], facts: sym.Facts) -> sym.Facts:
    for loop in loops:
        facts = tp.region_facts(loop, loop.regions[0], facts)
    return facts
