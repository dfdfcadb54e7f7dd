"""The rectangles of the result that the blocks of a kernel take in turn."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import attrs

import tilepass as tp
from tilepass import sym
from tilepass_plugins.analyses.matmul_plans import Plan
from tilepass_plugins.dialects import tile
from tilepass_plugins.passes.tile.tile_matmul.product import Product

Names: TypeAlias = Callable[[str], sym.Symbol]


def fresh_names(kernel: tp.Function) -> Names:
    """Gives variables that `kernel` does not have yet."""
    taken = {*kernel.size_names, *kernel.get("tiling", ())}
    taken.update(index.name for index in kernel.get("indices", ()))
    for op in kernel.walk():
        taken.update(op.definition.binds(op) if op.definition.binds else ())

    def fresh(stem: str) -> sym.Symbol:
        name, count = stem, 1
        while name in taken:
            name, count = f"{stem}{count + 1}", count + 1
        taken.add(name)
        return sym.symbol(name)

    return fresh


@attrs.frozen
class Shares:
    """Each matrix of the batch is cut into `down` by `across` shares of `height` by `width`."""

    height: sym.Size
    width: sym.Size
    down: sym.Size
    across: sym.Size
    count: sym.Size
    block: sym.Size = 0
    blocks: sym.Size = 1
    cores: int = 1
    tiling: dict[str, sym.Size] = attrs.field(factory=dict)
    """What the host works out at each launch."""

    @classmethod
    def whole(cls, product: Product) -> Shares:
        """One core does it all."""
        return cls(product.m, product.n, 1, 1, product.batch)

    @classmethod
    def spread(
        cls, product: Product, plan: Plan, cores: int, is_pinned: bool, names: Names
    ) -> Shares:
        tiling: dict[str, sym.Size] = {}

        def on_host(stem: str, size: sym.Size) -> sym.Size:
            if isinstance(size := sym.norm(size), int):
                return size
            name = names(stem)
            tiling[name.name] = size
            return name

        def side(extent: sym.Size, ways: sym.Size) -> sym.Size:
            return tile.FRACTAL * sym.maximum(
                sym.ceildiv(sym.ceildiv(extent, tile.FRACTAL), ways), 1
            )

        m, n, batch = product.m, product.n, product.batch
        rows: sym.Size
        columns: sym.Size
        if is_pinned or all(isinstance(size, int) for size in (m, n, batch)):
            rows, columns = plan.split
        else:
            # Rows get as many cores as they have tiles; what is left over cuts the columns.
            free = on_host("cores_each", sym.maximum(sym.floordiv(cores, sym.maximum(batch, 1)), 1))
            spare = sym.floordiv(free, sym.maximum(sym.ceildiv(m, plan.m), 1))
            most = sym.ceildiv(n, tile.FRACTAL)
            columns = on_host("column_ways", sym.maximum(sym.minimum(spare, most), 1))
            rows = sym.floordiv(free, columns)
        height = on_host("share_rows", side(m, rows))
        width = on_host("share_columns", side(n, columns))
        down = on_host("shares_down", sym.ceildiv(m, height))
        across = on_host("shares_across", sym.ceildiv(n, width))
        count = on_host("shares", batch * down * across)
        blocks = sym.minimum(count, cores)
        return cls(height, width, down, across, count, names("block"), blocks, cores, tiling)
