"""How to tile one matrix product for the cube, and what each way costs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs

import tilepass as tp
from tilepass import sym
from tilepass_plugins.analyses.convolutions import Window
from tilepass_plugins.dialects import tile
from tilepass_plugins.dialects.gm import GM
from tilepass_plugins.dialects.tile.rules import ceil_div, round_up

RESIDENTS = ("none", "a", "b")
_TILE_ROWS = (512, 256, 128, 64, 32, 16)
_SHORT_LINE = 128
"""Bytes. The model has no cost for a short line in GM, so no step is made shorter by choice."""


@attrs.frozen
class Problem:
    """`batch` products of [m, k] by [k, n]."""

    dtype: tp.DType
    batch: int
    m: int
    k: int
    n: int
    result: tp.DType
    has_bias: bool = False
    k_is_bounded: bool = True
    """Whether `k` is the most that it can be, so that a whole operand panel can stay in L1."""
    window: Window | None = None
    """Of a convolution: `a` is an image, and each of its rows is made in L0A from one window."""
    is_fixed: bool = True
    """Whether the result's shape is known, so that tiles can be fitted to the cores' shares."""


@attrs.frozen
class Pins:
    """What a user has fixed."""

    m: int | None = None
    k: int | None = None
    n: int | None = None
    l1_k: int | None = None
    l1_depth: int | None = None
    resident: str | None = None
    split: tuple[int, int] | None = None


class Plan(NamedTuple):
    """The result is cut `split` ways into shares for the cores, and each share into tiles."""

    split: tuple[int, int]
    m: int
    k: int
    n: int
    accumulators: int
    resident: str
    """The operand whose panel, all of K long, stays in L1 while the other's tiles go by."""
    l1_k: int
    l1_depth: int
    panels: int = 1
    """How many resident panels take turns."""

    def __str__(self) -> str:
        kept = f", {self.resident} kept in L1" * (self.resident != "none")
        return (
            f"tiles M {self.m}, K {self.k}, N {self.n}; {self.l1_depth} x K {self.l1_k} in L1"
            f"{kept}; {self.accumulators} in L0C; split {self.split[0]} x {self.split[1]}"
        )


def share(size: int, ways: int) -> int:
    return round_up(ceil_div(size, ways), tile.FRACTAL)


def ways_to_cut(cores: int) -> list[int]:
    """The numbers of shares along one axis that leave no room for one more."""
    return [ways for ways in range(1, cores + 1) if cores // (cores // ways) == ways]


class Planner:
    """Searches the plans for one problem on `cores` cube cores."""

    def __init__(self, target: tp.Target, problem: Problem, cores: int, pins: Pins) -> None:
        self.target, self.problem, self.cores, self.pins = target, problem, cores, pins
        self.accumulator = tile.accumulator_of(target, problem.dtype)
        self.size, self.unit = problem.dtype.size, tile.fractal_multiple(problem.dtype)
        spaces = (tile.L1, tile.L0A, tile.L0B, tile.L0C, *(tile.BIAS,) * problem.has_bias)
        self.room = {space: target.memory(space).usable for space in spaces}
        # Cycles for each element moved.
        self.load = target.path(GM, tile.L1).cycles(1, problem.dtype)
        self.left = target.path(tile.L1, tile.L0A).cycles(1, problem.dtype)
        self.right = target.path(tile.L1, tile.L0B).cycles(1, problem.dtype)
        self.store = target.path(tile.L0C, GM).cycles(1, self.accumulator)
        self.multiply = tile.product_cycles(target, problem.dtype, 32, 32, 32) / 32**3
        self.start = target.cost("matmul").fixed
        self.refusal = ""
        self.block = tile.block_channels(problem.dtype)
        # L1 holds all that one block of an image's channels gives, or none of it.
        self.plane = problem.window.taps * self.block if problem.window else 0

    def best(self) -> tuple[float, Plan]:
        """The cheapest plan and its cycles: tiles first, then the staging of the best few."""
        # Smaller tiles are tried only if the accumulator has no room for squarer ones,
        area = self.room[tile.L0C] // self.accumulator.size
        heights = [rows for rows in _TILE_ROWS if area / 16 <= rows * rows <= area * 4]
        coarse = sorted(self._costed(self._tilings(heights, area)))
        # or if L1 has none for their operands.
        while not coarse and area >= self.unit**2:
            coarse, area = sorted(self._costed(self._tilings(_TILE_ROWS, area))), area // 2
        if not coarse:
            hint = "pin smaller tiles, or none" if self.pins != Pins() else None
            raise tp.Error(f"no tiling of this matmul fits: {self.refusal}", hint=hint)
        finer = (staged for _, plan in coarse[:3] for staged in self._stagings(plan))
        return min([coarse[0], *self._costed(finer)])

    def has_room(self) -> bool:
        """Whether the least tiles fit, so that `best` finds a plan."""
        k = self._depth(self.unit, self.unit, self.unit)
        return self.fits(Plan((1, 1), self.unit, k, self.unit, 2, "none", self.plane or k, 2))

    def longest_panel(self) -> int:
        """The K up to which an operand of a square tile can stay in L1, beside the other's."""
        side = math.isqrt(self.room[tile.L0C] // (2 * self.accumulator.size))
        return max(self.room[tile.L1] * 3 // (4 * side * self.size) // 128, 1) * 128

    def _costed(self, plans: Iterator[Plan]) -> Iterator[tuple[float, Plan]]:
        for plan in dict.fromkeys(plans):
            if self.fits(plan):
                yield self.cycles(plan), plan

    def _splits(self) -> list[tuple[int, int]]:
        """Those that fill the cores in one round or, for an awkward batch, in a few."""
        problem, found = self.problem, dict[tuple[int, int], None]()
        if self.pins.split:
            return [self.pins.split]
        rounds = ceil_div(problem.batch, self.cores)
        uneven = self.cores % problem.batch and problem.batch % self.cores and rounds < 8
        for each in range(rounds, rounds + 3) if uneven else (rounds,):
            ways = self.cores * each // problem.batch
            for down in ways_to_cut(ways):
                shares = share(problem.m, down), share(problem.n, ways // down)
                found[ceil_div(problem.m, shares[0]), ceil_div(problem.n, shares[1])] = None
        return list(found)

    def _tilings(self, heights: Sequence[int], area: int) -> Iterator[Plan]:
        problem, pins = self.problem, self.pins
        widest = min(self.room[tile.L0B] // (2 * self.unit * self.size), tile.MOST_EXTENT)
        if problem.has_bias:
            widest = min(widest, self.room[tile.BIAS] // self.accumulator.size)
        for split in self._splits():
            height, width = share(problem.m, split[0]), share(problem.n, split[1])
            for rows in heights:
                m = self._side(pins.m, height, problem.m, rows)
                for accumulators in 2, 1:
                    n = self._side(pins.n, width, problem.n, min(area // accumulators // m, widest))
                    k = self._depth(m, n, max(_SHORT_LINE // self.size, self.unit))
                    stays = problem.k_is_bounded
                    reuses = {"none": True, "a": stays and n < width, "b": stays and m < height}
                    for resident in [pins.resident] if pins.resident else RESIDENTS:
                        if pins.resident or reuses[resident]:
                            l1_k, depth = self.plane or pins.l1_k or k, pins.l1_depth or 2
                            yield Plan(split, m, k, n, accumulators, resident, l1_k, depth)

    def _side(self, pinned: int | None, extent: int, whole: int, most: int) -> int:
        """The side of the fewest equal tiles of at most `most` that cover a share's `extent`."""
        extent = extent if self.problem.is_fixed else whole
        if pinned:
            return min(pinned, round_up(extent, self.unit))
        count = ceil_div(extent, max(most // self.unit, 1) * self.unit)
        return round_up(ceil_div(extent, count), self.unit)

    def _depth(self, m: int, n: int, wanted: int) -> int:
        room = min(self.room[tile.L0A] // m, self.room[tile.L0B] // n) // (2 * self.size)
        if self.plane:
            lengths = range(
                self.block, min(room // self.unit * self.unit, self.plane) + 1, self.block
            )
            return max((k for k in lengths if self.plane % k == 0), default=self.block)
        if self.pins.k:
            return self.pins.k
        k = min(wanted, round_up(self.problem.k, self.unit), max(room // self.unit, 1) * self.unit)
        while self.pins.l1_k and self.pins.l1_k % k:
            k -= self.unit
        return k

    def _stagings(self, plan: Plan) -> Iterator[Plan]:
        pins = self.pins
        for k in dict.fromkeys(self._depth(plan.m, plan.n, plan.k * by) for by in (1, 2, 4, 8)):
            least = self.plane or k
            lengths = [least * by for by in (1, 2, 4) if least * (by - 1) < self.problem.k]
            for l1_k in [pins.l1_k] if pins.l1_k and not self.plane else lengths:
                for depth in [pins.l1_depth] if pins.l1_depth else (2, 4):
                    for panels in (1,) if plan.resident == "none" else (1, 2):
                        yield plan._replace(k=k, l1_k=l1_k, l1_depth=depth, panels=panels)

    def l1_slots(self, plan: Plan, operand: str) -> int:
        if plan.resident != operand:
            return plan.l1_depth
        return plan.panels * ceil_div(self.problem.k, plan.l1_k)

    def staged(self, plan: Plan) -> tuple[tuple[int, int], tuple[int, int]]:
        """The capacity of a tile of each operand in L1."""
        window, unit = self.problem.window, self.unit
        if window is None:
            return (plan.m, plan.l1_k), (plan.l1_k, plan.n)
        pixels, channels = window.most_pixels(plan.m), plan.l1_k // window.taps
        # The last multiply's whole capacity must lie inside.
        depth = round_up(plan.l1_k + -plan.k % unit, unit)
        return (round_up(pixels, unit), round_up(channels, unit)), (depth, plan.n)

    def fits(self, plan: Plan) -> bool:
        """Whether each memory holds what the plan needs. If not, `refusal` says why."""
        (a, b), k = self.staged(plan), round_up(plan.k, self.unit)
        staged = a[0] * a[1] * self.l1_slots(plan, "a") + b[0] * b[1] * self.l1_slots(plan, "b")
        bias = round_up(plan.n, 32) * self.accumulator.size * self.problem.has_bias
        for space, needed in (
            (tile.L0C, plan.accumulators * plan.m * plan.n * self.accumulator.size),
            (tile.L0A, plan.m * k * self.size),
            (tile.L0B, k * plan.n * self.size),
            (tile.BIAS, bias),
            (tile.L1, staged * self.size + 2 * bias),
        ):
            if needed and needed > self.room[space]:
                self.refusal = (
                    f"tiles M {plan.m}, K {plan.k}, N {plan.n} need {needed:,} bytes of {space}, "
                    f"which has {self.room[space]:,}"
                )
                return False
        return True

    def cycles(self, plan: Plan) -> float:
        """An estimate for the busiest core: its slowest pipe, and the filling and draining."""
        problem, k = self.problem, self.problem.k
        height, width = share(problem.m, plan.split[0]), share(problem.n, plan.split[1])
        shares = problem.batch * ceil_div(problem.m, height) * ceil_div(problem.n, width)
        down, across = ceil_div(height, plan.m), ceil_div(width, plan.n)
        m, n = height / down, width / across
        rows, columns = min(problem.m, height) / down, min(problem.n, width) / across

        cube = m * n * round_up(k, self.unit) * self.multiply + self.start * ceil_div(k, plan.k)
        extract = (m * self.left + n * self.right) * k
        # A band of an image gives many elements of `a` for each that is loaded.
        lines = problem.window.mean_pixels(rows) / problem.window.taps if problem.window else rows
        store, both = rows * columns * self.store, (lines + columns) * k * self.load
        busy = max(cube, extract, store) if plan.accumulators > 1 else max(cube, extract) + store
        # While the only accumulator drains, loads run ahead as far as L1 has slots.
        ahead = both * (plan.l1_depth - 1) * plan.l1_k / k
        stall = max(store - ahead, 0) * (plan.accumulators == 1)
        reuses = {"none": 1, "a": across, "b": down}[plan.resident]
        streamed = (columns if plan.resident == "a" else lines) * k * self.load
        sweep = max(busy, both + stall) + (reuses - 1) * max(busy, streamed + stall)
        sweeps = ceil_div(shares, self.cores) * down * across // reuses

        chunk, step = min(plan.l1_k / k, 1), min(plan.k / k, 1)
        if plan.resident != "none" and plan.panels == 1:
            sweep += both * chunk * (sweeps - 1) / sweeps
        ends = min(both, cube) * chunk + min(extract, cube) * step
        if plan.accumulators > 1 or both > busy:
            ends += min(store, max(both, cube))
        loaded = (both + (reuses - 1) * streamed) / reuses / self.load * self.size
        traffic = shares * down * across * (loaded + rows * columns * problem.result.size)
        less, more = sorted((sweeps * sweep + ends, traffic / self.target.gm_rate))
        # Cores take GM in bursts, so they wait for it even a little below its limit.
        return more * (1 + 0.1 * (less / more) ** 4)

    def share_cost(self, plan: Plan, height: sym.Size, width: sym.Size) -> sym.Size:
        """A rough `cycles` in whole numbers, by which the host can rank the shapes of a share."""
        a = height * (1 if plan.resident == "a" else sym.ceildiv(width, plan.n))
        b = width * (1 if plan.resident == "b" else sym.ceildiv(height, plan.m))
        loads = (a + b) * max(round(self.load / self.multiply), 1)
        return sym.norm(3 * sym.maximum(height * width, loads) + loads)
