"""The pass `mark-allocs`."""

from __future__ import annotations

import attrs

import tilepass as tp
from tilepass_plugins.analyses.accesses import accesses
from tilepass_plugins.dialects import gm, tile


@attrs.frozen
class MarkAllocs(tp.Pass):
    """Marks the first tile that is written in each buffer, where the back end declares it.

    Before, where %a and %b view one buffer:
        tile.load %a, %x
        tile.exp %b, %a
    After:
        %a = tile.view %buffer (valid=[8, 64], need_alloc=true) : UB f32[8, 64]
    """

    name = "mark-allocs"
    requires = ("placed",)
    provides = ("allocs-marked",)

    def run(self, module: tp.Module, context: tp.Context) -> None:
        for kernel in gm.kernels(module):
            first: dict[tp.Value, tp.Value] = {}
            for op in kernel.walk():
                if op.definition is tile.view and "need_alloc" in op.attributes:
                    context.rewriter.set_attributes(op, need_alloc=None)
                for access in accesses(op):
                    if access.on_chip and access.writes:
                        first.setdefault(access.buffer, access.operand)
            for buffer, written in first.items():
                assert buffer.producer is not None and written.producer is not None
                if "address" not in buffer.producer.attributes:
                    place = buffer.producer.location
                    raise tp.Error("this buffer has no address", place, "run place-buffers first")
                context.rewriter.set_attributes(written.producer, need_alloc=True)
