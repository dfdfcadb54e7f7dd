"""What the operations of one block read, seen through layout operations and into regions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import tilepass as tp
from tilepass_plugins.analyses.spaces import LAYOUTS


def captured(op: tp.Operation) -> list[tp.Value]:
    """The values from outside that the regions of `op` use, each once."""
    inside = {argument for region in op.regions for argument in region.arguments}
    found: dict[tp.Value, None] = {}
    for region in op.regions:
        for inner in region.walk():
            found.update((value, None) for value in inner.operands if value not in inside)
            inside.update(inner.results)
            for nested in inner.regions:
                inside.update(nested.arguments)
    return list(found)


def reads(op: tp.Operation) -> Sequence[tp.Value]:
    """The operands of `op`, then what its regions capture."""
    return (*op.operands, *captured(op)) if op.regions else op.operands


def layout_sources(ops: Iterable[tp.Operation]) -> dict[tp.Value, tp.Value]:
    """For the result of each layout operation, the value at the start of its chain in `ops`."""
    sources: dict[tp.Value, tp.Value] = {}
    for op in ops:
        if op.definition in LAYOUTS:
            sources[op.results[0]] = sources.get(op.operands[0], op.operands[0])
    return sources
