"""The `vector-strides` pass."""

from __future__ import annotations

import attrs

import tilepass as tp
from tilepass_plugins.dialects import axis


@attrs.frozen
class VectorStrides(tp.Pass):
    """Lay each tensor out on chip, and rearrange those that GM holds in another order.

    Before:

        %0 = gm.load %x (view={strides=[1, 64]})
        %1 = exp %0

    After:

        %0 = gm.load %x (vectorized=["z1", "z0"], align=8)
        %1 = axis.rearrange %0 (vectorized=["z0", "z1"], ...)
        %2 = exp %1 (vectorized=["z0", "z1"], align=16)

    `Node.vector_strides` gives the strides that follow from `vectorized`, `align` and `sparse`.
    """

    name = "vector-strides"
    requires = ("scheduled",)
    provides = ("vector-strides",)

    def run(self, module: tp.Module, context: tp.Context) -> None:
        for graph in axis.graphs(module):
            axis.assign_layouts(graph)
            axis.write(graph, context.rewriter)
