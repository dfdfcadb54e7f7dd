"""The pass `lower-view-type`."""

from __future__ import annotations

import attrs

import tilepass as tp
from tilepass_plugins.dialects import gm


@attrs.frozen
class LowerViewType(tp.Pass):
    """Makes every `gm.view_type` a `gm.view`, the only view that a back end must know.

    Before:
        %bits = gm.view_type %x (offset=0) : GM i32[64]
    After:
        %bits = gm.view %x (offset=0) : GM i32[64]
    """

    name = "lower-view-type"
    requires = ("vector-tiles", "cube-tiles")
    provides = ("plain-views",)

    def run(self, module: tp.Module, context: tp.Context) -> None:
        rewriter = context.rewriter
        for op in module.walk():
            if op.definition is gm.view_type:
                build = rewriter.before(op)
                view = build(gm.view, *op.operands, type=op.result.type, **op.attributes)
                rewriter.replace(op, view)
