"""Searches for the tile sizes of a scheduled axis graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import permutations
from typing import NamedTuple

import tilepass as tp
from tilepass import sym
from tilepass_plugins.analyses.tile_costs import Estimate, estimate
from tilepass_plugins.dialects import axis, gm, tile
from tilepass_plugins.dialects.axis import Axis, Kind, code
from tilepass_plugins.dialects.tile.rules import UB

Capacities = dict[Axis, int]
_TYPICAL = 4096
"""A size of which nothing is known is costed as this."""
_WORTH_A_STEP = 0.99


class Fit(NamedTuple):
    capacities: Capacities
    estimate: Estimate


def typical_size(graph: axis.Graph, whole: Axis) -> int:
    least, most = graph.bounds(whole)
    return max(most, 1) if most is not None else max(4 * least, _TYPICAL)


def rooms(graph: axis.Graph, context: tp.Context) -> list[int]:
    """The bytes of UB that a graph should stay within, and then those that it must."""
    held, tasks = context.analysis(_tenants, graph.kernel) if not graph.is_spread else (0, 1)
    room = context.target.memory(UB).usable - graph.kernel.get("dcache", 0) - held
    share = min(graph.kernel.get("task_bytes", room // tasks), room)
    return [share, room] if share < room else [room]


def _tenants(kernel: tp.Function) -> tuple[int, int]:
    """The bytes that a kernel holds in UB already, and the tasks that share the rest."""
    buffers = [op.result.buffer for op in axis.operations_in(kernel.body, tile.alloc)]

    def tasks(block: tp.Block) -> int:
        return sum(
            1
            if op.definition is axis.graph_op
            or (op.definition is gm.task and op["core"] == "vector")
            else max(map(tasks, op.regions), default=0)
            for op in block
        )

    return sum(int(buffer.bytes) for buffer in buffers if buffer.space == UB), tasks(kernel.body)


class Sizer:
    """Finds capacities that fit in `room` bytes, and then better ones nearby."""

    def __init__(self, graph: axis.Graph, target: tp.Target, room: int) -> None:
        self.graph, self.target, self.room = graph, target, room
        self.order = axis.Order(graph)
        self.cores = target.cores.vector if graph.is_spread else 1
        self.sizes = {each: typical_size(graph, each) for each in graph.axes if each.root is each}
        self.free = [
            each
            for each in graph.vectorized or ()
            if each.is_inner and each.originals and each.variable not in graph.pinned
        ]
        self.problem = tp.Error("")
        """Why the latest capacities were of no use."""
        self._late, self._shared = code.late_tiles(graph), code.shared_tiles(graph)
        self._known: dict[tuple[int, ...], Estimate | None] = {}
        self._granules: dict[Axis, int] = {}
        for node in graph.nodes:
            if node.vectorized and node.view.varies(last := node.vectorized[-1]):
                self._granules[last] = max(self._granules.get(last, 1), node.align)

    def first(self) -> Fit | None:
        """The graph's own capacities, made smaller until they fit; single buffers if they must."""
        while (found := self._shrunk(self._start())) is None:
            deepest = max(node.memory.depth for node in self.graph.nodes)
            if deepest == 1:
                return None
            for node in self.graph.nodes:
                node.memory = node.memory._replace(depth=min(node.memory.depth, deepest - 1))
            self._known.clear()
        return found

    def improved(self, best: Fit) -> Fit:
        """The best that repeated halving, doubling and evening out can reach from `best`."""
        while True:
            tried = [
                Fit(capacities, cost)
                for capacities in self._neighbours(best)
                if (cost := self.cost(capacities)) and cost.bytes <= self.room
            ]
            found = min(tried, key=lambda fit: fit.estimate.cycles, default=best)
            uses_more_cores = found.estimate.blocks > best.estimate.blocks
            if found.estimate.cycles >= best.estimate.cycles * (uses_more_cores or _WORTH_A_STEP):
                return best
            best = found

    def cost(self, capacities: Capacities) -> Estimate | None:
        if (key := tuple(capacities.values())) not in self._known:
            try:
                nest = self.nest(capacities, self.sizes)
                self._known[key] = estimate(nest, self.order, self.target)
            except tp.Error as error:
                self._known[key], self.problem = None, error
        return self._known[key]

    def nest(
        self,
        capacities: Capacities,
        sizes: Mapping[Axis, int] | None = None,
        name: Callable[[str, sym.Size], sym.Size] = lambda variable, size: size,
    ) -> code.Nest:
        """The loops at these capacities. `name` may turn what the host computes into a variable."""
        values: dict[Axis, sym.Size] = {
            each: self.graph.pinned.get(each.variable) or capacities.get(each, 1)
            for each in self.graph.axes
            if each.kind is Kind.TILE_INNER
        }
        nest = code.Nest(self.graph, values, capacities, sizes)
        for inner in self._late:
            values[inner] = name(inner.variable, self._even(nest, inner, capacities[inner]))
        first = self.graph.schedule[0] if self.graph.schedule else None
        if first is not None and first.kind is Kind.BLOCK_OUTER and self.graph.is_spread:
            count, share = nest.extent(first.parents[0]), first.partner.variable
            if share in self.graph.pinned:
                nest.blocks = sym.ceildiv(count, self.graph.pinned[share])
            else:
                nest.blocks = sym.minimum(count, self.cores)
        return nest

    def _even(self, nest: code.Nest, inner: Axis, most: int) -> sym.Size:
        """A size up to `most` that makes the tiles equal, and as many for each core."""
        whole = nest.extent(inner.parents[0])
        parts = sym.ceildiv(whole, most)
        if inner in self._shared:
            shared = self.graph.schedule[0].parents[0]
            beside = [nest.extent(each) for each in shared.parents if each is not inner.partner]
            others = sym.maximum(sym.product(beside), 1) if shared.kind is Kind.MERGED else 1
            parts = sym.floordiv(sym.align_up(parts * others, self.cores), others)
        size = sym.ceildiv(whole, sym.maximum(parts, 1))
        return sym.minimum(sym.align_up(sym.maximum(size, 1), self._granule(inner, most)), most)

    def _granule(self, inner: Axis, size: int) -> int:
        """Rows are whole blocks, and long ones whole repeats."""
        granule = self._granules.get(inner, 1)
        return max(granule, 64) if granule > 1 and size >= 256 else granule

    def _start(self) -> Capacities:
        capacities = {}
        for each in self.graph.vectorized or ():
            assert each.root is not None
            if each.root is each and self.graph.bounds(each)[1] is None:
                raise self.graph.refusal(
                    f"the vectorized axis {each} has the size {sym.text(each.size)}, which has no bound",
                    "fix it with --size, or tile-split the axis",
                )
            given = self.graph.pinned.get(each.variable) or self.graph.capacities.get(each.name)
            capacities[each] = given if each.is_inner and given else self.sizes[each.root]
        return capacities

    def _shrunk(self, capacities: Capacities) -> Fit | None:
        while (cost := self.cost(capacities)) is None or cost.bytes > self.room:
            if cost is not None:
                self.problem = self.graph.refusal(
                    f"the smallest tiles need {cost.bytes:,} bytes of UB, and {self.room:,} are free",
                    "pin smaller tiles, or vectorize fewer axes",
                )
            steps = {each: capacities[each] / self._granule(each, 256) for each in self.free}
            loose = [each for each in self.free if capacities[each] > self._granule(each, 0)]
            if not loose:
                return None
            longest = max(loose, key=steps.__getitem__)
            scale = min(max(self.room / cost.bytes, 1 / 64), 0.8) if cost else 0.5
            scale = max(scale, 0.5) if len(loose) > 1 and steps[longest] < 256 else scale
            capacities = capacities | {longest: self._scaled(longest, capacities[longest], scale)}
        return Fit(capacities, cost)

    def _scaled(self, inner: Axis, size: int, scale: float) -> int:
        granule = self._granule(inner, size := int(size * scale))
        assert inner.root is not None
        return min(max(size // granule, 1) * granule, self.sizes[inner.root])

    def _neighbours(self, fit: Fit) -> Iterator[Capacities]:
        growth = min(2, self.room / fit.estimate.bytes) if fit.estimate.bytes else 2
        moves: list[dict[Axis, float]] = [{}, *({each: 0.5} for each in self.free)]
        moves += [{each: growth} for each in self.free if growth > 1.2]
        moves += [{more: 2, less: 0.5} for more, less in permutations(self.free, 2)]
        for move in moves:
            capacities = fit.capacities | {
                each: self._scaled(each, fit.capacities[each], scale)
                for each, scale in move.items()
            }
            yield self._evened(capacities)
            if all(size.bit_count() == 1 for size in capacities.values()):
                yield capacities  # The library has faster paths for some of these.

    def _evened(self, capacities: Capacities) -> Capacities:
        capacities = dict(capacities)
        for inner in self.free:
            if inner not in self._late and type(inner.parents[0].size) is int:
                nest = self.nest(capacities, self.sizes)
                capacities[inner] = int(self._even(nest, inner, capacities[inner]))
        return capacities
