"""The `collect-size-vars` pass."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

import tilepass as tp
from tilepass import sym
from tilepass_plugins.dialects import axis, gm


@attrs.frozen
class CollectSizeVars(tp.Pass):
    """List the variables that each graph uses, and put each kernel's sizes in that same order.

        func @k(...) (sizes=[ks10, ks2]) {          func @k(...) (sizes=[ks2, ks10]) {
          axis.graph (...) {                 ->       axis.graph (..., size_vars=[ks2, ks10]) {

    A kernel's sizes open its tiling data, so this fixes that data's layout.
    """

    name = "collect-size-vars"
    requires = ("axes",)
    provides = ("size-vars",)

    def run(self, module: tp.Module, context: tp.Context) -> None:
        rewriter, orders = context.rewriter, {}
        for kernel in gm.kernels(module):
            graphs = axis.operations_in(kernel.body, axis.graph_op)
            for graph in graphs:
                names = axis.ordered_variables(_sizes(graph))
                rewriter.set_attributes(graph, size_vars=[sym.symbol(name) for name in names])
            names = axis.ordered_variables(kernel.get("sizes", ()))
            if graphs and names != kernel.size_names:
                orders[kernel.name] = [kernel.size_names.index(name) for name in names]
                rewriter.set_attributes(kernel, sizes=[sym.symbol(name) for name in names])
        for op in module.walk() if orders else ():
            if op.definition is gm.launch and op["callee"] in orders:
                rewriter.set_attributes(op, sizes=[op["sizes"][at] for at in orders[op["callee"]]])


def _sizes(graph: tp.Operation) -> Iterator[sym.Size]:
    yield from tp.sizes_in(graph["axes"])
    for op in graph.regions[0]:
        yield from tp.sizes_in(op.attributes)
        if op.definition is gm.gather:
            yield op.operands[0].shape[0]
