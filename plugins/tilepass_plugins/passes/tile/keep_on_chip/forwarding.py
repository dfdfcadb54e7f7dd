"""Lets instructions read a value where it lies, and not a copy of it."""

from __future__ import annotations

import tilepass as tp
from tilepass import sym
from tilepass_plugins.analyses.accesses import Access, accesses
from tilepass_plugins.dialects import tile


def forward(copy: tp.Operation, rewriter: tp.Rewriter) -> None:
    """Erase `copy`, if nothing else fills its buffer and its source outlasts all the readers."""
    to, source, *_ = accesses(copy)
    made, origin = to.operand.producer, source.operand.producer
    assert made is not None and origin is not None
    readers = {
        op: [access for access in accesses(op) if access.buffer is to.buffer]
        for view in to.buffer.users
        for op in view.result.users
        if op is not copy
    }
    reads = [access for found in readers.values() for access in found]
    if (
        to.operand.type != source.operand.type
        or any(read.writes or read.slot != to.slot or not _lies_in(read, to) for read in reads)
        or not _all_come_before_a_write(set(readers), copy, source.buffer)
    ):
        return
    shift = origin.get("offset", 0) - made.get("offset", 0)
    for op, found in readers.items():
        builder, moved = rewriter.before(op), {}
        for old in dict.fromkeys(read.operand for read in found):
            assert old.producer is not None
            valid, offset = old.producer["valid"], sym.norm(old.producer.get("offset", 0) + shift)
            moved[old] = tile.tile_in(builder, source.buffer, old.buffer, valid, 0, offset)
        rewriter.set_operands(op, [moved.get(operand, operand) for operand in op.operands])
    rewriter.erase(copy)


def _lies_in(read: Access, written: Access) -> bool:
    return written.start <= read.start and read.stop <= written.start + written.operand.buffer.bytes


def _all_come_before_a_write(
    readers: set[tp.Operation], copy: tp.Operation, home: tp.Value
) -> bool:
    op = copy.next
    while op is not None and readers:
        for inner in op.walk():
            if any(access.writes and access.buffer is home for access in accesses(inner)):
                return False
            readers.discard(inner)
        op = op.next
    return not readers
