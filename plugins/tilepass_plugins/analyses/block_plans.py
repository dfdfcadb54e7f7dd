"""Plans for the products that one cube core runs in turn, over and over, in a mixed kernel.

Each gets an equal share of L0, so that one can load or drain while the next multiplies.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import tilepass as tp
from tilepass_plugins.analyses.matmul_plans import Plan, Problem
from tilepass_plugins.dialects import tile
from tilepass_plugins.dialects.tile.rules import ceil_div, round_up

_LONGEST_STEP = 128
"""Of K. A longer load into L1 only makes the first multiply wait."""


class Block(NamedTuple):
    """One product. `kept` names the matrices, "a" or "b", that are worth keeping whole in L1."""

    problem: Problem
    kept: Mapping[str, Hashable]


class BlockPlan(NamedTuple):
    plan: Plan
    kept: dict[str, tuple[Hashable, tuple[int, int]]]
    """The name and capacity of each tile in L1 that is kept. Equal ones are one tile."""


def vectors_beside(target: tp.Target) -> int:
    """The vector cores in each block of a mixed kernel."""
    return min(target.cores.vectors_per_cube, target.cores.vector)


def most_blocks(target: tp.Target) -> int:
    """How many blocks of a mixed kernel run at once."""
    return min(target.cores.cube, target.cores.vector // vectors_beside(target))


def plan_blocks(target: tp.Target, blocks: Sequence[Block]) -> list[BlockPlan] | None:
    """A plan for each product, or None if the memories are too small to share."""
    planned, count = [], len(blocks)
    tilings = [_tiles(target, block.problem, count) for block in blocks]
    plans = [plan for plan in tilings if plan is not None]
    if len(plans) < count:
        return None
    free = target.memory(tile.L1).usable
    free -= sum(_staged(plan, block.problem) for plan, block in zip(plans, blocks, strict=True))
    if free < 0:
        return None
    held = set()
    for plan, (problem, wanted) in zip(plans, blocks, strict=True):
        kept, size, depth = {}, problem.dtype.size, round_up(problem.k, plan.k)
        shapes = {
            "a": (round_up(problem.m, plan.m), depth),
            "b": (depth, round_up(problem.n, plan.n)),
        }
        for operand, name in wanted.items():
            shape, lines = shapes[operand], plan.m if operand == "a" else plan.n
            needed = math.prod(shape) * ((name, shape) not in held) - 2 * lines * plan.l1_k
            if needed * size <= free and max(shape) <= tile.MOST_EXTENT:
                kept[operand], free = (name, shape), free - needed * size
                held.add((name, shape))
        planned.append(BlockPlan(plan, kept))
    for at, ((plan, kept), (problem, _)) in enumerate(zip(planned, blocks, strict=True)):
        needed = 2 * plan.m * (round_up(problem.k, plan.l1_k) - plan.l1_k) * problem.dtype.size
        if "a" not in kept and problem.n > plan.n and problem.k_is_bounded and needed <= free:
            planned[at], free = (
                BlockPlan(plan._replace(resident="a", panels=2), kept),
                free - needed,
            )
    return planned


def _tiles(target: tp.Target, problem: Problem, count: int) -> Plan | None:
    size, unit = problem.dtype.size, tile.fractal_multiple(problem.dtype)
    sum_size = tile.accumulator_of(target, problem.dtype).size
    area = target.memory(tile.L0C).usable // count // sum_size
    left, right = (target.memory(s).usable // count // (2 * size) for s in (tile.L0A, tile.L0B))

    def side(extent: int, most: int) -> int:
        """That of the fewest equal tiles, or 0 if none is small enough."""
        most = min(most, tile.MOST_EXTENT) // unit * unit
        return most and round_up(ceil_div(extent, ceil_div(extent, most)), unit)

    m = side(problem.m, min(math.isqrt(area), left // unit))
    if not m:
        return None
    widest = right // min(round_up(problem.k, unit), 2 * unit)
    if problem.has_bias:
        widest = min(widest, target.memory(tile.BIAS).usable // sum_size // 32 * 32)
    # Products that take turns need no second accumulator: each drains while the others multiply.
    accumulators, n = 1, side(problem.n, min(area // m, widest))
    if count == 1 or n < problem.n or 2 * m * n <= area:
        accumulators, n = 2, side(problem.n, min(area // 2 // m, widest))
    k = n and side(problem.k, min(left // m, right // n, _LONGEST_STEP))
    return Plan((1, 1), m, k, n, accumulators, "none", k, 2) if k else None


def _staged(plan: Plan, problem: Problem) -> int:
    """The bytes of L1 that its operands go through."""
    bias = 4 * round_up(plan.n, 32) * problem.has_bias
    return 2 * ((plan.m + plan.n) * plan.l1_k * problem.dtype.size + bias)
