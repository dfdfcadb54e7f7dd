"""Products in a kernel's loop: they share the cube's memories, and can keep matrices in L1."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import attrs

import tilepass as tp
from tilepass import sym
from tilepass_plugins.analyses.block_plans import Block, BlockPlan, plan_blocks
from tilepass_plugins.analyses.matmul_plans import Pins, Planner, Problem
from tilepass_plugins.dialects import gm, tensor, tile
from tilepass_plugins.passes.tile.tile_matmul.nest import Nest
from tilepass_plugins.passes.tile.tile_matmul.product import Product
from tilepass_plugins.passes.tile.tile_matmul.shares import Names, Shares


class Guest(NamedTuple):
    task: tp.Operation
    facts: sym.Facts
    product: Product
    problem: Problem


def loop_around(task: tp.Operation) -> tp.Operation | None:
    op = task.parent
    while op is not None and op.definition is not tp.LOOP:
        op = op.parent
    return op


def lower_together(
    loop: tp.Operation, guests: Sequence[Guest], names: Names, context: tp.Context
) -> bool:
    """Lower the products of one loop. False if they are too large to share the memories."""
    marked = [_panel_loads(guest) for guest in guests]
    blocks = [
        Block(guest.problem, {operand: load["panel"] for operand, load in loads.items()})
        for guest, loads in zip(guests, marked, strict=True)
    ]
    if any(guest.problem.window for guest in guests):
        return False
    if (plans := plan_blocks(context.target, blocks)) is None:
        return False
    buffers: dict[Hashable, tp.Value] = {}
    trip = sym.floordiv(loop["index"] - loop["start"], loop["step"])
    for guest, loads, planned in zip(guests, marked, plans, strict=True):
        task, facts, product, problem = guest
        builder = context.rewriter.before(task)
        panels = {
            operand: _panel(guest, operand, loads[operand], planned, loop, buffers, builder)
            for operand in planned.kept
        }
        kept = "".join(f"; {operand} stays in L1 between trips" for operand in panels)
        context.remark(
            f"a block of M {problem.m}, K {problem.k}, N {problem.n}: {planned.plan}{kept}",
            task.location,
        )
        height, width = (_bound(size, facts) for size in (product.m, product.n))
        shares = attrs.evolve(Shares.whole(product), height=height, width=width)
        planner = Planner(context.target, problem, 1, Pins())
        nest = Nest(product, planner, planned.plan, shares, names, trip, panels)
        if (rest := nest.emit_empty(builder, facts)) is not None:
            nest.emit(rest, product.k)
        context.rewriter.erase(task)
    return True


def _bound(size: sym.Size, facts: sym.Facts) -> sym.Size:
    """The most that a size can be, if that is known and it is never 0."""
    return (facts.at_most(1, size) and facts.upper(size)) or size


def _panel_loads(guest: Guest) -> dict[str, tp.Operation]:
    """The operands that `overlap-cores` found worth keeping, if they can be."""
    facts, product = guest.facts, guest.product
    factors = (op.operands for op in guest.task.regions[0] if op.definition is tensor.matmul)
    loads = [operand.made_by(gm.load) for operand in next(factors, ())]
    return {
        operand: load
        for operand, load, matrices in zip("ab", loads, (product.a, product.b), strict=False)
        if load is not None and "panel" in load.attributes and product.batch == 1
        if all(facts.at_most(1, n) and facts.upper(n) is not None for n in matrices.shape)
    }


def _panel(
    guest: Guest,
    operand: str,
    load: tp.Operation,
    planned: BlockPlan,
    loop: tp.Operation,
    buffers: dict[Hashable, tp.Value],
    builder: tp.Builder,
) -> tp.Value:
    """A whole operand in L1. The first product that reads it loads it, when it has changed."""
    matrices = guest.product.a if operand == "a" else guest.product.b
    key = _, capacity = planned.kept[operand]
    type = tp.BufferType(tile.L1, matrices.buffer.dtype, capacity, layout=matrices.layout)
    if is_first := key not in buffers:
        buffers[key] = tile.allocate(builder.rewriter.before(loop), tile.L1, int(type.bytes))
    whole = tile.tile_in(builder, buffers[key], type, matrices.shape)
    if is_first:
        if load["reload"] != 1:
            builder = builder.inside(builder.branch(load["reload"]))
        matrix = matrices.at(builder, [0] * len(matrices.batch_strides))
        builder.do(tile.load, whole, matrix, offset=(0, 0), extent=matrices.shape)
    return whole
