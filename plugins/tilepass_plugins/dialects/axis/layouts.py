"""Chooses how each tensor of a scheduled graph lies on chip."""

from __future__ import annotations

from tilepass import sym
from tilepass_plugins.dialects.axis.graph import Graph
from tilepass_plugins.dialects.axis.model import Axis, Node
from tilepass_plugins.dialects.axis.ops import rearrange
from tilepass_plugins.dialects.tile import transpose_rows
from tilepass_plugins.dialects.tile.rules import BLOCK

Layout = tuple[tuple[Axis, ...], bool]
"""An order of the vectorized axes, and whether each element has a row to itself."""


def assign_layouts(graph: Graph) -> None:
    """Set `vectorized`, `align` and `sparse` on every node.

    What varies along the last vectorized axis lies in aligned rows, and all else is compact.
    A load or store that cannot move its tensor in that form gets an `axis.rearrange` beside it.
    """
    axes = graph.vectorized
    if axes is None:
        raise graph.refusal("the graph has no schedule", "run 'schedule', or vectorize it")
    if any(node.definition is rearrange for node in graph.nodes):
        return
    staged = {
        node: layout
        for node in graph.nodes
        if (node.is_load or node.is_store) and (layout := _staging(node, axes))
    }
    nodes: list[Node] = []
    arranged: dict[Node, Node] = {}
    for node in graph.nodes:
        node.operands = tuple([arranged.get(operand, operand) for operand in node.operands])
        if node not in staged:
            nodes.append(node)
        elif node.is_load:
            arranged[node] = _rearranged(node, node)
            nodes += [node, arranged[node]]
        else:
            node.operands = (_rearranged(node.operands[0], node),)
            staged[node.operands[0]] = staged[node]
            nodes += [node.operands[0], node]
    graph.nodes = nodes
    is_transposing = any(axes and node.view.varies(axes[-1]) for node in staged)
    for node in nodes:
        block, square = BLOCK // node.dtype.size, transpose_rows(node.dtype)
        if node.is_store:
            source = node.operands[0]
            node.vectorized, node.align, node.sparse = (
                source.vectorized,
                source.align,
                source.sparse,
            )
        elif node in staged:
            order, is_spread = staged[node]
            node.vectorized, node.sparse = order, is_spread and node.view.varies(axes[-1])
            node.align = block if node.is_load else square
        elif not node.is_scalar:
            node.vectorized = axes
            if axes and node.view.varies(axes[-1]):
                node.align = sym.align_up(node.align, square if is_transposing else block)


def _rearranged(source: Node, access: Node) -> Node:
    return Node(
        rearrange,
        access.op,
        (source,),
        source.dtype,
        source.view,
        compute="Transpose",
        unit="Vector",
        loop_axis=access.loop_axis,
    )


def _staging(access: Node, axes: tuple[Axis, ...]) -> Layout | None:
    """The layout in which a load or store must move its tile, if that is not the usual one."""
    view = access.view
    held = [axis for axis in axes if view.varies(axis)]
    if not held:
        return None
    if held[-1] is not axes[-1]:
        is_one_run = view.stride(held[-1]) == 1 and all(
            inner.root is inner and sym.same(view.stride(outer), inner.size * view.stride(inner))
            for outer, inner in zip(held, held[1:], strict=False)  # noqa: RUF007
        )
        return None if is_one_run and access.align == 1 else (axes, True)
    if view.stride(axes[-1]) == 1:
        return None
    if len(held) > 1 and view.stride(held[-2]) == 1:
        swap = {held[-1]: held[-2], held[-2]: held[-1]}
        return tuple([swap.get(axis, axis) for axis in axes]), False
    return axes, True
