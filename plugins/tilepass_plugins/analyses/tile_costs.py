"""What a scheduled axis graph costs at given tile sizes, in bytes of UB and in cycles."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import attrs

import tilepass as tp
from tilepass import sym
from tilepass_plugins.dialects import axis, tile
from tilepass_plugins.dialects.axis import code


@attrs.frozen
class Estimate:
    cycles: float
    bytes: int
    blocks: int
    limit: str
    """What it waits for most."""

    def __str__(self) -> str:
        return f"about {self.cycles:,.0f} cycles on {self.blocks} cores, bound by {self.limit}"


def estimate(nest: code.Nest, order: axis.Order, target: tp.Target) -> Estimate:
    """Cost the busiest core of a nest whose sizes are all numbers.

    Raises `Error` if an instruction refuses its tiles.
    """
    meter, blocks, busy = _Meter(target), int(nest.blocks), 1.0
    for loop in order.kept_loops:
        if loop.kind is axis.Kind.BLOCK_INNER:
            nest.block = 0 if loop.variable in nest.graph.pinned else blocks - 1
            start, stop = nest.share(loop)
            busy = nest.extent(loop.parents[0]) / (stop - start)
    code.emit(nest, order, meter, target)
    for inner, size in nest.values.items():  # The last tile moves less.
        busy *= nest.extent(inner.parents[0]) / (nest.extent(inner.partner) * size)
    loading, storing = (count * busy / target.gm_rate for count in meter.moved)
    loads, stores = max(meter.moving[0], loading), max(meter.moving[1], storing)
    computing = sum(meter.computing.values())
    serial = loads + computing + stores
    # Queues overlap all but one tile of everything else with the busiest resource.
    is_queued = any(node.memory.depth > 1 for node in nest.graph.nodes)
    overlap = 1 - 1 / (meter.steps * nest.graph.runs) if is_queued else 0
    pipe = max(meter.computing, key=meter.computing.__getitem__, default="V")
    totals = {
        f"pipe {pipe}": serial - overlap * (loads + stores),
        "GM": loading + storing + (1 - overlap) * computing,
        "loads": serial - overlap * (computing + stores),
        "stores": serial - overlap * (computing + loads),
    }
    limit = max(totals, key=totals.__getitem__)
    step = target.memory(tile.rules.UB).alignment
    size = sum(slots * tile.rules.round_up(size, step) for slots, size in meter.buffers.values())
    return Estimate(totals[limit], size, blocks, limit)


class _Meter:
    """A sink that adds up costs. It goes once through each loop, at a full tile."""

    def __init__(self, target: tp.Target) -> None:
        self.target = target
        self.location: tp.Location | None = None
        self.buffers: dict[str, tuple[int, int]] = {}
        self.computing: dict[str, float] = {}
        """Cycles, by pipe."""
        self.moving, self.moved = [0.0, 0.0], [0, 0]
        """Cycles and bytes, from GM and to it."""
        self.steps = 1
        self._times = self._tiles = 1

    def reserve(self, buffer: str, size: int, slots: int = 1) -> None:
        if size > self.buffers.get(buffer, (0, 0))[1]:
            self.buffers[buffer] = slots, size

    def run(self, instruction: tp.OpDef, operands: Sequence[Any], attributes: Any) -> None:
        facts, target = instruction.trait(tile.Instruction), self.target
        assert facts is not None
        types = [each.type for each in operands]
        if facts.check is not None:
            facts.check(target, types, attributes)
        if not self._times:
            return
        shapes = [each.valid for each in operands]
        cycles = self._times * facts.cost(target, types, shapes, attributes)
        pipe = facts.pipe if isinstance(facts.pipe, str) else facts.pipe(target, types)
        if pipe in ("V", "S"):
            self.computing[pipe] = self.computing.get(pipe, 0) + cycles
        else:
            is_store = isinstance(operands[0], code.Box)
            self.moving[is_store] += cycles
            self.moved[is_store] += self._times * math.prod(shapes[is_store]) * types[0].dtype.size

    @contextmanager
    def loop(
        self, name: str, start: sym.Size, stop: sym.Size, is_single: bool
    ) -> Iterator[sym.Size]:
        before = self._times, self._tiles
        self._times *= stop - start
        if name != code.ROW:
            self._tiles *= stop - start
            self.steps = max(self.steps, self._tiles)
        yield 0
        self._times, self._tiles = before

    @contextmanager
    def when(self, condition: sym.Size) -> Iterator[None]:
        times, self._times = self._times, self._times * bool(condition)
        yield
        self._times = times
