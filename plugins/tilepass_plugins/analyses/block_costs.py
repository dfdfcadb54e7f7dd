"""Rough cycles of tasks before they are scheduled, to decide what is worth fusing."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import tilepass as tp
from tilepass import sym
from tilepass_plugins.analyses.matmul_plans import Plan, Problem
from tilepass_plugins.analyses.task_spaces import Task
from tilepass_plugins.dialects import gm, tensor, tile
from tilepass_plugins.dialects.tile.rules import UB, ceil_div, round_up
from tilepass_plugins.dialects.traits import Elementwise

_TILE = 4096
"""About the elements of a vector tile."""


class Work(NamedTuple):
    """What a task asks of each core that runs it."""

    busy: tuple[float, ...]
    """The cycles of each pipe."""
    stall: float
    """The cycles in which none of them can work."""
    ramp: float
    """The cycles to fill and drain them."""
    traffic: float
    """The bytes that all of its cores move through GM."""


def problem_of(task: Task, sizes: Sequence[int], facts: sym.Facts) -> Problem:
    """A product whose space is `sizes` long."""
    *batch, m, n, k = sizes
    has_bias = any(op.definition is tensor.matmul and op.operands[2:] for op in task.computations)
    dtype, is_bounded = task.factors[0].dtype, facts.upper(task.space[-1]) is not None
    return Problem(dtype, math.prod(batch), m, k, n, task.stores[0].dtype, has_bias, is_bounded)


def product_work(
    target: tp.Target, problem: Problem, plan: Plan, kept: Mapping[str, float]
) -> Work:
    """Of one product on one core. `kept` says how often, on average, a kept matrix is loaded."""
    dtype, m, k, n = problem.dtype, problem.m, problem.k, problem.n
    down, across, steps = ceil_div(m, plan.m), ceil_div(n, plan.n), ceil_div(k, plan.k)
    rows, columns = round_up(m, tile.FRACTAL), round_up(n, tile.FRACTAL)
    sizes = {"a": m * k, "b": k * n}
    passes = {"a": 1 if plan.resident == "a" else across, "b": down}
    streamed = sum(sizes[name] * passes[name] for name in sizes if name not in kept)
    reloaded = sum(sizes[name] * often for name, often in kept.items())
    load = target.path(gm.GM, tile.L1).cycles(1, dtype)
    store = target.path(tile.L0C, gm.GM).cycles(m * n, tile.accumulator_of(target, dtype))
    extract = target.path(tile.L1, tile.L0A).cycles(rows * k * across, dtype)
    extract += target.path(tile.L1, tile.L0B).cycles(k * columns * down, dtype)
    multiply = tile.product_cycles(target, dtype, m, k, n)
    multiply += target.cost("matmul").fixed * down * across * steps
    busy = streamed * load, extract, multiply, store
    first = (streamed * load + extract + multiply) / steps + store
    ramp = (first - max(busy) / steps) / (down * across)
    traffic = (streamed + reloaded) * dtype.size + m * n * problem.result.size
    return Work(busy, reloaded * load, max(ramp, 0), traffic)


def vector_work(target: tp.Target, task: Task) -> Callable[[Sequence[int], int], Work]:
    """Gives the work of a vector task for the sizes of its space, on some number of cores."""
    loading, storing = target.path(gm.GM, UB).rate, target.path(UB, gm.GM).rate
    # For each set of axes: the bytes loaded, the cycles computed and the bytes stored at a point.
    prices: list[Counter[tuple[int, ...]]] = [Counter(), Counter(), Counter()]
    for port in task.ports:
        axes = tuple([axis for axis in port.axes if axis is not None])
        prices[2 * port.writes][axes] += port.dtype.size
    fixed = 0.0
    for op in task.computations:
        if values := [each for each in (op.result, *op.operands) if _has_axes(each)]:
            held = {at for v in values for at, size in enumerate(task.shape_of(v)) if size != 1}
            price, size = _price(target, op), max(value.dtype.size for value in values)
            prices[1][tuple(sorted(held))] += price[0] * size / target.vector_bytes  # type: ignore[assignment]
            fixed += price[1]
    spread = [axis for axis in range(len(task.space)) if task.is_parallel(axis)]

    def work(sizes: Sequence[int], cores: int) -> Work:
        loaded, computed, stored = (
            sum(price * math.prod([sizes[axis] for axis in axes]) for axes, price in each.items())
            for each in prices
        )
        cores = min(cores, math.prod([sizes[axis] for axis in spread]))
        tiles = ceil_div(math.prod(sizes), cores * _TILE)
        busy = loaded / loading / cores, computed / cores + tiles * fixed, stored / storing / cores
        return Work(busy, 0, (sum(busy) - max(busy)) / tiles, loaded + stored)

    return work


def _has_axes(value: tp.Value) -> bool:
    return isinstance(value.type, tp.TensorType) and bool(value.shape)


def _price(target: tp.Target, op: tp.Operation) -> tuple[float, float]:
    trait = op.definition.trait(Elementwise)
    name = trait.instruction if trait and isinstance(trait.instruction, str) else "add"
    name = "cvt" if op.definition is tensor.cast else name
    if not all(value.shape for value in op.operands) and f"{name}s" in target.costs:
        name += "s"
    cost = target.costs.get(name) or target.cost("add")
    return cost.slope, cost.fixed
