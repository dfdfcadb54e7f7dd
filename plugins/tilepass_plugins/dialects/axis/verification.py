"""Checks that a graph's attributes say what its operations do, since only those are executed."""

from __future__ import annotations

from typing import Any

import tilepass as tp
from tilepass import sym
from tilepass_plugins.dialects.axis.allocation import given_memory
from tilepass_plugins.dialects.axis.graph import Graph
from tilepass_plugins.dialects.axis.model import Axis, Kind, Node, View
from tilepass_plugins.dialects.axis.order import Order
from tilepass_plugins.dialects.axis.storage import read

_SPLITS = {Kind.TILE_INNER: Kind.TILE_OUTER, Kind.BLOCK_INNER: Kind.BLOCK_OUTER}


def verify(op: tp.Operation) -> None:
    """Raise `Error` for an `axis.graph` that would be lowered to something else than it means."""
    graph = _read(op)
    declared = [axis for axis in graph.axes if axis.kind is Kind.ORIGINAL]
    for axis in declared:
        if not isinstance(axis.size, int | sym.Expr) or (type(axis.size) is int and axis.size < 0):
            raise tp.Error(f"the axis {axis} cannot have the size {axis.size!r}")
        if axis.originals and _coverage(axis, graph) != 1:
            raise tp.Error(f"the schedule {graph.schedule} must walk along {axis} exactly once")
    for node in graph.nodes:
        _check_node(node, declared)
    if graph.vectorized is not None:
        graph.check_vectorized(graph.vectorized)
        given_memory(graph, Order(graph))
    if "tiling" in op.attributes and graph.vectorized is None:
        raise tp.Error("a graph with 'tiling' needs 'vectorized' too")
    for axis in graph.vectorized or () if "tiling" in op.attributes else ():
        size = op["tiling"].get(axis.variable) if axis.is_inner else axis.size
        most = graph.capacities.get(axis.name, 0)
        if size is None or (type(size) is int and not 0 < size <= most) or most < 1:
            raise tp.Error(f"a tile of {size} along {axis} does not suit its capacity of {most}")


def _read(op: tp.Operation) -> Graph:
    kernel: Any = None  # No check here asks what is known around the graph.
    try:
        graph = read(kernel, op)
    except KeyError as error:
        raise tp.Error(f"the graph refers to {error}, which it does not have") from None
    except (TypeError, ValueError, IndexError, AttributeError):
        raise tp.Error("an axis, a view or a memory of the graph is malformed") from None
    for axis, entry in zip(graph.axes, op["axes"], strict=False):
        is_split = axis.is_inner or axis.is_outer
        halves = (axis, axis.partner) if axis.is_inner else (axis.partner, axis)
        if ("size" in entry) == bool(axis.parents) or (axis.kind is Kind.ORIGINAL) != (
            "size" in entry
        ):
            raise tp.Error(f"the axis {axis} needs either a size, or a kind and parents")
        if is_split and (_SPLITS.get(halves[0].kind) is not halves[1].kind):
            raise tp.Error(f"the axis {axis} lacks the other half of its split")
    return graph


def _coverage(axis: Axis, graph: Graph) -> float:
    """How many times the schedule walks along `axis`. Each half of a split counts for half."""
    children = [child for child in graph.axes if axis in child.parents]
    shares = [_coverage(c, graph) / (1 if c.kind is Kind.MERGED else 2) for c in children]
    return graph.schedule.count(axis) + sum(shares)


def _check_node(node: Node, declared: list[Axis]) -> None:
    op = node.op
    if any(type(n) is not int for n in (node.align, *node.memory[1:])) or node.align < 1:
        raise tp.Error(f"the 'align' or the 'memory' of {node} is malformed", op.location)
    if node.is_load or node.is_store:
        buffer = op.operands[node.is_store].buffer
        _check_view(node, node.view, declared, buffer.shape, buffer.strides)
    else:
        _check_view(node, node.view, declared, op.result.shape, None)
    if node.table is not None:
        buffer = op.operands[0].buffer
        _check_view(node, node.table, declared, buffer.shape[1:], buffer.strides[1:])


def _check_view(
    node: Node, view: View, declared: list[Axis], shape: tp.Shape, strides: tp.Shape | None
) -> None:
    found = _declared_strides(view)
    missing = len(declared) - len(shape)
    for at, axis in enumerate(declared):
        is_real = at >= missing and shape[at - missing] != 1 and bool(axis.originals)
        if is_real != view.varies(axis):
            verb = "must" if is_real else "must not"
            raise tp.Error(f"the view of {node} {verb} vary along {axis}", node.op.location)
        if is_real and strides and not sym.same(found.get(axis, 0), strides[at - missing]):
            raise tp.Error(
                f"the view of {node} steps {sym.text(found.get(axis, 0))} along {axis}, "
                f"and its buffer {sym.text(strides[at - missing])}",
                node.op.location,
            )


def _declared_strides(view: View) -> dict[Axis, sym.Size]:
    """The stride that a view gives each declared axis."""
    found = {axis.root: step for axis, _, step in view.entries() if axis.root is not None}
    waiting = list(found)
    while waiting:
        stride = found[axis := waiting.pop()]
        for parent in reversed(axis.parents):
            found[parent], stride = stride, sym.norm(stride * parent.size)
            waiting.append(parent)
    return found
