"""The `complete-api-info` pass."""

from __future__ import annotations

import attrs

import tilepass as tp
from tilepass_plugins.dialects import axis, gm
from tilepass_plugins.dialects.tile.rules import BLOCK, UB
from tilepass_plugins.dialects.traits import Compute

_MOST_CACHE = 1 / 3
"""Of UB. A chip with little of it cannot have the cache that a large one has."""


@attrs.frozen
class CompleteApiInfo(tp.Pass):
    """Give each node its compute type and unit, and each kernel the UB that it needs as a cache.

        %1 = sin %0      ->      %1 = sin %0 (compute="Elewise", unit="Vector", dcache=40960)

    These come from the `Compute` trait of the node's operation. A preset type is kept.
    """

    name = "complete-api-info"
    requires = ("axes",)
    provides = ("api-info",)

    def run(self, module: tp.Module, context: tp.Context) -> None:
        for kernel in gm.kernels(module):
            caches = [
                _complete(op, context.rewriter)
                for graph in axis.operations_in(kernel.body, axis.graph_op)
                for op in graph.regions[0]
                if "view" in op.attributes
            ]
            if any(caches):
                most = int(context.target.memory(UB).usable * _MOST_CACHE) // BLOCK * BLOCK
                context.rewriter.set_attributes(kernel, dcache=min(max(caches), most))


def _complete(op: tp.Operation, rewriter: tp.Rewriter) -> int:
    own, kind = op.definition.trait(Compute), op.get("compute", "Invalid")
    if kind == "Invalid":
        if own is None:
            hint = "add a Compute trait to its definition"
            raise tp.Error(f"'{op.name}' has no compute type", op.location, hint)
        kind = own.kind
    if own is None or own.kind != kind:
        if kind not in axis.COMPUTE_TYPES:
            raise tp.unknown(f"compute type of '{op.name}':", kind, axis.COMPUTE_TYPES, op.location)
        own = axis.COMPUTE_TYPES[kind]
    dcache: int = max(own.dcache, op.get("dcache", 0))
    rewriter.set_attributes(op, compute=kind, unit=own.unit, dcache=dcache or None)
    return dcache
