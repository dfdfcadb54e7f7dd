"""The `split-k` pass."""

from __future__ import annotations

from functools import partial, reduce

import attrs

import tilepass as tp
from tilepass_plugins.analyses.matmul_plans import Pins, Planner, Problem
from tilepass_plugins.dialects import tensor, tile
from tilepass_plugins.dialects.gm import GM

_SHORTEST_PART = 128
_MOST_ADDS = 4
"""So few parts are added one by one, which fuses with what follows better than a reduction."""
_JOIN_START = 500
"""Estimated cycles to fill and drain the pipes of the kernel that joins the parts."""


@attrs.frozen
class SplitK(tp.Pass):
    """Cuts a long, skinny product along K, so that every cube core has a part of it.

    Before:

        %c = matmul %a, %b (dtype="f32") : f32[16, 16]

    After, where %as is f16[8, 16, 512] and %bs is f16[8, 512, 16]:

        %parts = matmul %as, %bs (dtype="f32") : f32[8, 16, 16]
        %sum = reduce_sum %parts (axes=[0]) : f32[1, 16, 16]
        %c = reshape %sum (shape=[16, 16]) : f32[16, 16]
    """

    name = "split-k"
    requires = ("tensor", "legal")

    parts: int | None = attrs.field(
        default=None,
        validator=attrs.validators.optional(attrs.validators.ge(1)),
        metadata={"tune": (1, 2, 4)},
    )
    """How many parts each product gets; 1 leaves it whole. By default the cost model chooses."""

    def run(self, module: tp.Module, context: tp.Context) -> None:
        chosen: dict[Problem, int] = {}
        # A product in a loop is left whole: the loop's iterations can fill the cores.
        for op in module.entry.body:
            if op.definition is not tensor.matmul or (problem := _problem(op)) is None:
                continue
            if problem not in chosen:
                chosen[problem] = self.parts or _best_parts(context.target, problem)
            if (parts := min(chosen[problem], problem.k)) > 1:
                context.remark(f"K {problem.k} is cut into {parts} parts", op.location)
                accumulator = tile.accumulator_of(context.target, problem.dtype)
                split = _split(context.rewriter.before(op), op, problem, parts, accumulator)
                context.rewriter.replace(op, split)


def _problem(op: tp.Operation) -> Problem | None:
    """The product, if it is of two static matrices."""
    a, b = op.operands[:2]
    sizes = [size for size in (*a.shape, *b.shape) if isinstance(size, int) and size > 0]
    if len(sizes) != 4 or len(op.result.shape) != 2:
        return None
    return Problem(a.dtype, 1, sizes[0], sizes[1], sizes[3], op.result.dtype)


def _best_parts(target: tp.Target, problem: Problem) -> int:
    cores = target.cores.cube
    most = min(cores, problem.k // _SHORTEST_PART)
    # A result with a full accumulator for each core needs no help.
    if most < 2 or problem.m * problem.n * 8 > cores * target.memory(tile.L0C).usable:
        return 1
    accumulator = tile.accumulator_of(target, problem.dtype)
    join_rate = min(target.gm_rate, target.cores.vector * target.path(GM, "UB").rate)

    def cycles(parts: int) -> float:
        if parts == 1:
            return Planner(target, problem, cores, Pins()).best()[0]
        part = attrs.evolve(problem, batch=parts, k=problem.k // parts, result=accumulator)
        leftover = problem.k % parts > 0
        moved = problem.m * problem.n * accumulator.size * (parts + 1 + 2 * leftover)
        joining = _JOIN_START * (1 + leftover) + moved / join_rate
        return Planner(target, part, cores, Pins()).best()[0] + joining

    best, least = 1, cycles(1)
    for parts in (count for count in range(2, most + 1) if cores % count == 0):
        if (cost := cycles(parts)) < least:
            best, least = parts, cost
        elif parts > 2 * best:
            break
    return best


def _split(
    build: tp.Builder, op: tp.Operation, problem: Problem, parts: int, accumulator: tp.DType
) -> tp.Value:
    (a, b, *bias), m, n = op.operands, problem.m, problem.n
    length, leftover = divmod(problem.k, parts)

    def cut(start: int, size: int) -> tuple[tp.Value, tp.Value]:
        if size == problem.k:
            return a, b
        return (
            build(tensor.view, a, offset=[0, start], shape=[m, size]),
            build(tensor.view, b, offset=[start, 0], shape=[size, n]),
        )

    def cast(value: tp.Value, dtype: tp.DType) -> tp.Value:
        return value if value.dtype is dtype else build(tensor.cast, value, dtype=dtype.name)

    left, right = cut(0, parts * length)
    left = build(tensor.reshape, left, shape=[m, parts, length])
    left = build(tensor.transpose, left, order=[1, 0, 2])
    right = build(tensor.reshape, right, shape=[parts, length, n])
    stacked = build(tensor.matmul, left, right, dtype=accumulator.name)
    if parts > _MOST_ADDS:
        sums = [build(tensor.reduce_sum, stacked, axes=[0])]
    else:
        sums = [
            build(tensor.view, stacked, offset=[i, 0, 0], shape=[1, m, n]) for i in range(parts)
        ]
    terms = [build(tensor.reshape, each, shape=[m, n]) for each in sums]
    if leftover:
        terms.append(build(tensor.matmul, *cut(parts * length, leftover), dtype=accumulator.name))
    terms += [cast(each, accumulator) for each in bias]
    return cast(reduce(partial(build, tensor.add), terms), op.result.dtype)
