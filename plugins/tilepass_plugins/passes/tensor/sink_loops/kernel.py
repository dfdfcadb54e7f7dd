"""Writes a root's loop as one kernel, and its launch."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence

import attrs

import tilepass as tp
from tilepass import sym
from tilepass_plugins.analyses.bounds import Ranges, upper_bound, with_index
from tilepass_plugins.dialects import gm, tile
from tilepass_plugins.passes.tensor.sink_loops.budget import task_bytes
from tilepass_plugins.passes.tensor.sink_loops.checks import check_on_host
from tilepass_plugins.passes.tensor.sink_loops.choice import trips
from tilepass_plugins.passes.tensor.sink_loops.residents import residents

_BLOCK = sym.symbol("block")
Sizes = Mapping[str, sym.Size]


def sink(
    ops: Sequence[tp.Operation],
    spread: Sequence[tp.Operation],
    facts: sym.Facts,
    filled: set[tp.Value],
    root: tp.Builder,
    context: tp.Context,
) -> None:
    """Put at `root` one launch that does all that `ops` do: a loop, and what has joined it."""
    rewriter, cores = context.rewriter, context.target.cores.vector
    everything = [inner for op in ops for inner in op.walk()]
    blocks = facts.simplify(sym.minimum(sym.product(map(trips, spread)), cores))
    passed = {buffer: buffer for op in everything for buffer in op.operands}
    shares: dict[tp.Value, sym.Size] = {}
    for op in ops:
        check_on_host(op, facts, root)
        shares |= _temporaries(op, facts, facts, {})
    for op in everything:
        if op.definition is gm.constant and op.result in passed:
            passed[op.result] = root.clone(op, {}).result
        elif op.definition is gm.alloc and op.result in passed:
            type = tp.BufferType(gm.GM, op.result.dtype, (blocks, shares[op.result]))
            passed[op.result] = root(gm.alloc, type=type)

    names = _free_names(everything, list(passed.values()))
    sizes = {name: sym.symbol(f"ks{at}") for at, name in enumerate(names)}
    parameters = {
        buffer: tp.Value(value.type.map_sizes(lambda size: sym.substitute(size, sizes)))
        for buffer, value in passed.items()
    }
    body = tp.Block(parameters.values())
    writer = _Writer(context.module, parameters, set(shares), cores, blocks != 1)
    if spread:
        writer.spread(spread, sizes, rewriter.at_end(body, root.location))
    else:
        writer.in_order(ops, sizes, rewriter.at_end(body, root.location), 0)

    private = [buffer for buffer in passed if buffer in shares]
    carried, produced = residents(ops, filled, blocks == 1, context.module)
    carried, produced = ([b for b in each if b not in shares] for each in (carried, produced))
    resident = [sym.norm(shares[buffer] * buffer.dtype.size) for buffer in private]
    resident += [buffer.buffer.bytes for buffer in (*carried, *produced)]
    bounds = {sizes[n]: (facts.lower(sym.symbol(n)), facts.upper(sym.symbol(n))) for n in names}
    kernel = rewriter.add_function(
        _unused_name(context.module),
        body,
        root.location,
        core="vector",
        sizes=list(bounds),
        ints=[size for size, (low, _) in bounds.items() if low is None or low < 0] or None,
        limits=_limits(bounds) or None,
        indices=[_BLOCK],
        blocks=sym.substitute(blocks, sizes),
        private=[at for at, buffer in enumerate(passed) if buffer in private] or None,
        carried=[at for at, buffer in enumerate(passed) if buffer in carried] or None,
        produced=[at for at, buffer in enumerate(passed) if buffer in produced] or None,
    )
    rewriter.set_attributes(kernel, task_bytes=task_bytes(kernel, resident, context.target))
    records = [[[0] * len(value.shape), *[value.shape] * 3] for value in passed.values()]
    given = [sym.symbol(name) for name in names]
    root.do(gm.launch, *passed.values(), callee=kernel.name, sizes=given, records=records)


def _temporaries(
    op: tp.Operation, outside: sym.Facts, facts: sym.Facts, ranges: Ranges
) -> dict[tp.Value, sym.Size]:
    """For each buffer allocated inside, the elements that one core needs."""
    if op.definition is gm.alloc:
        sides = (upper_bound(size, ranges, facts) for size in op.result.shape)
        count = sym.product(n if outside.at_most(0, n) else sym.maximum(n, 0) for n in sides)
        return {op.result: sym.align_up(count, tile.rules.BLOCK // op.result.dtype.size)}
    found = {}
    inside = with_index(ranges, op) if op.definition is tp.LOOP else ranges
    for region in op.regions:
        here = tp.region_facts(op, region, facts)
        for inner in region:
            found |= _temporaries(inner, outside, here, inside)
    return found


def _free_names(ops: Sequence[tp.Operation], buffers: Sequence[tp.Value]) -> list[str]:
    sizes = [size for op in ops for size in tp.sizes_in(dict(op.attributes))]
    sizes += [size for buffer in buffers for size in buffer.shape]
    bound = {op["index"].name for op in ops if op.definition is tp.LOOP}
    return sorted({name for size in sizes for name in sym.free(size)} - bound)


def _limits(bounds: Mapping[sym.Symbol, tuple[int | None, int | None]]) -> dict[str, list[int]]:
    return {
        size.name: [low] if high is None else [low, max(low, high)]
        for size, (low, high) in bounds.items()
        if low is not None and (low != 0 or high is not None)
    }


def _unused_name(module: tp.Module) -> str:
    stem = f"{module.entry_name}_loop"
    names = itertools.chain([stem], (f"{stem}_{count}" for count in itertools.count(2)))
    return next(name for name in names if name not in module.functions)


@attrs.frozen
class _Writer:
    module: tp.Module
    parameters: Mapping[tp.Value, tp.Value]
    temporaries: set[tp.Value]
    cores: int
    has_blocks: bool

    def spread(self, spread: Sequence[tp.Operation], sizes: Sizes, builder: tp.Builder) -> None:
        """Block b takes iterations b, b + cores, ... of all the spread loops together."""
        loop, index, sizes = spread[0], sym.symbol("i0"), dict(sizes)
        if len(spread) == 1:
            start, stop, step = (sym.substitute(loop[k], sizes) for k in ("start", "stop", "step"))
            dealt = builder.loop(index, start + _BLOCK * step, stop, step * self.cores)
            sizes[loop["index"].name] = index
        else:
            counts = [sym.substitute(trips(each), sizes) for each in spread]
            dealt = builder.loop(index, _BLOCK, sym.product(counts), self.cores)
            for at, each in enumerate(spread):
                turn = sym.floordiv(index, sym.maximum(sym.product(counts[at + 1 :]), 1))
                turn = sym.mod(turn, sym.maximum(counts[at], 1)) if at else turn
                start = sym.substitute(each["start"], sizes)
                sizes[each["index"].name] = sym.norm(start + turn * each["step"])
        if not self.temporaries:
            builder.rewriter.set_attributes(dealt, independent=True)
        self.in_order(spread[-1].regions[0], sizes, builder.inside(dealt), 1)

    def _loop(self, loop: tp.Operation, sizes: Sizes, builder: tp.Builder, depth: int) -> None:
        index = sym.symbol(f"i{depth}")
        copy = builder.loop(
            index, *(sym.substitute(loop[k], sizes) for k in ("start", "stop", "step"))
        )
        inner = {**sizes, loop["index"].name: index}
        self.in_order(loop.regions[0], inner, builder.inside(copy), depth + 1)

    def in_order(
        self, ops: Iterable[tp.Operation], sizes: Sizes, builder: tp.Builder, depth: int
    ) -> None:
        for op in ops:
            builder.location = op.location
            if op.definition is gm.launch:
                self._inline(op, sizes, builder)
            elif op.definition is tp.LOOP:
                self._loop(op, sizes, builder, depth)
            elif op.definition is tp.IF:
                branch = builder.branch(sym.substitute(op["condition"], sizes))
                for at, region in enumerate(op.regions):
                    self.in_order(region, sizes, builder.inside(branch, at), depth)

    def _inline(self, launch: tp.Operation, sizes: Sizes, builder: tp.Builder) -> None:
        kernel = self.module.functions[launch["callee"]]
        given = [sym.substitute(size, sizes) for size in launch["sizes"]]
        own = dict(zip(kernel.size_names, given, strict=True))
        values = {}
        for parameter, buffer, record in zip(
            kernel.parameters, launch.operands, gm.records(launch), strict=True
        ):
            whole, first = self.parameters[buffer], sym.substitute(record.first_element, sizes)
            type = parameter.type.map_sizes(lambda size: sym.substitute(size, own))
            share = _BLOCK * whole.shape[1] if self.has_blocks and buffer in self.temporaries else 0
            if whole.dtype is not parameter.dtype:
                whole, share = builder(gm.view_type, whole, type=type, offset=share), 0
            values[parameter] = builder(gm.view, whole, type=type, offset=share + first)
        for op in kernel.body:
            if not op.definition.is_terminator:
                builder.clone(op, values, own)
