"""Gives each tensor of a scheduled graph a queue or a buffer, and checks those that it has."""

from __future__ import annotations

from itertools import count

from tilepass_plugins.dialects import tensor
from tilepass_plugins.dialects.axis.graph import Graph, position_of
from tilepass_plugins.dialects.axis.model import Memory, Node
from tilepass_plugins.dialects.axis.order import Order
from tilepass_plugins.dialects.traits import Elementwise

_QUEUES_BEFORE_SHARING = 4
"""Of each direction. Every queue takes event ids, of which there are few."""


def assign_memory(graph: Graph, depth: int = 2) -> None:
    """Queue what is loaded or stored, `depth` tiles deep, and let the rest share buffers."""
    order = Order(graph)
    lives = order.lifetimes(_overwrites)
    strict_lives = order.lifetimes(lambda node, operand: False)
    busy = _given(graph, lives, strict_lives)
    stored = {node.operands[0] for node in graph.nodes if node.is_store}
    queues, buffers, reuses = (
        count(1 + max([getattr(node.memory, field) for node in graph.nodes], default=-1))
        for field in ("queue", "buffer", "reuse")
    )
    made: dict[object, list[Memory]] = {}
    for node in graph.nodes:
        if node.api_type == "Buffer" or node.is_store or node.memory.position != "GM":
            continue
        position = position_of(node, node in stored)
        is_repeated = order.depths[node] or any(map(node.view.varies, order.reduced_loops))
        is_queued = position != "VecCalc"
        life = strict_lives[node] if is_queued else lives[node]
        slots = depth if is_queued and is_repeated else 1
        alike = made.setdefault((position, slots, *node.held), [])
        may_share = not is_queued or len(alike) >= _QUEUES_BEFORE_SHARING
        free = [memory for memory in alike if may_share and not busy[_key(memory)] & life]
        if free:
            memory = free[0]
            alike.remove(memory)  # The one that has rested longest is taken first.
        elif is_queued:
            memory = Memory(position, next(queues), depth=slots)
        else:
            memory = Memory(position, buffer=next(buffers))
        alike.append(memory)
        busy[_key(memory)] = busy.get(_key(memory), 0) | life
        node.memory = memory._replace(reuse=next(reuses)) if is_queued else memory


def _key(memory: Memory) -> tuple[int, int]:
    return memory.queue, memory.buffer


def _given(
    graph: Graph, lives: dict[Node, int], strict_lives: dict[Node, int]
) -> dict[tuple[int, int], int]:
    """When the queues and buffers that are assigned already are in use."""
    busy: dict[tuple[int, int], int] = {}
    holders: dict[tuple[int, int], list[tuple[Node, int]]] = {}
    for node in graph.nodes:
        if (memory := node.memory).position == "GM":
            continue
        is_queued = memory.queue >= 0
        life = strict_lives[node] if is_queued else lives[node]
        for other, other_life in holders.setdefault(_key(memory), []):
            if life & other_life and not (is_queued and other.memory.reuse == memory.reuse):
                place = f"queue {memory.queue}" if is_queued else f"buffer {memory.buffer}"
                raise graph.refusal(
                    f"{node} would overwrite {other} in {place} while that is still needed",
                    "give it another id" + ", or the same reuse id" * is_queued,
                )
        holders[_key(memory)].append((node, life))
        busy[_key(memory)] = busy.get(_key(memory), 0) | life
    return busy


def _overwrites(node: Node, operand: Node) -> bool:
    """Whether `node` can be computed in the very place of `operand`."""
    return (
        node.definition.trait(Elementwise) is not None
        and (node.dtype is operand.dtype or node.definition is tensor.bitcast)
        and (node.align, node.held) == (operand.align, operand.held)
    )
