"""Gives each tensor of a scheduled graph a queue or a buffer, and checks those that it has."""

from __future__ import annotations

from itertools import count

from tilepass_plugins.dialects.axis.graph import Graph, position_of
from tilepass_plugins.dialects.axis.model import Memory, Node
from tilepass_plugins.dialects.axis.order import Order

DEPTH = 2
"""The usual depth of a queue: double buffering."""
_QUEUES_BEFORE_SHARING = 4
"""Of each direction. Every queue takes event ids, of which there are few."""


def assign_memory(graph: Graph, depth: int = DEPTH, order: Order | None = None) -> None:
    """Queue what is loaded or stored, `depth` tiles deep, and fit the rest in around it.

    A result that stays on chip borrows an idle slot of a queue, or else shares a buffer.
    """
    order = order or Order(graph)
    graph.is_settled &= depth == DEPTH
    busy, lives = given_memory(graph, order), order.lives
    stored = {node.operands[0] for node in graph.nodes if node.is_store}
    queues, buffers, reuses = (
        count(1 + max([getattr(node.memory, field) for node in graph.nodes], default=-1))
        for field in ("queue", "buffer", "reuse")
    )
    positions = {
        node: position_of(node, node in stored)
        for node in graph.nodes
        if node.api_type != "Buffer" and not node.is_store and node.memory.position == "GM"
    }
    made: dict[object, list[Memory]] = {}
    is_repeated = graph.runs > 1

    def place(node: Node, memory: Memory) -> None:
        busy[memory.home] = busy.get(memory.home, 0) | lives[node]
        node.memory = memory

    for node, position in positions.items():
        if position != "VecCalc":
            slots = depth if is_repeated or order.depths[node] or node in order.swept else 1
            alike = made.setdefault((position, slots, *node.held), [])
            may_share = len(alike) >= _QUEUES_BEFORE_SHARING
            free = [m for m in alike if may_share and not busy[m.home] & lives[node]]
            memory = free[0] if free else Memory(position, next(queues), depth=slots)
            alike[:] = [*(m for m in alike if m != memory), memory]  # The longest rested is first.
            place(node, memory)
    hosts = order.hosts()
    for node, position in positions.items():
        if position == "VecCalc":
            alike = made.setdefault((position, *node.held), [])
            lent = [
                host.memory._replace(position=position)
                for host, idle in hosts.items()
                if order.has_room(host, node) and not lives[node] & ~idle
            ]
            free = [m for m in (*lent, *alike) if not busy[m.home] & lives[node]]
            if not free:
                alike += (free := [Memory(position, buffer=next(buffers))])
            place(node, free[0])
    for node in positions:
        if node.memory.queue >= 0:
            node.memory = node.memory._replace(reuse=next(reuses))


def given_memory(graph: Graph, order: Order) -> dict[tuple[int, int], int]:
    """When the queues and buffers that are assigned already are in use. Refuses a clash."""
    busy: dict[tuple[int, int], int] = {}
    holders: dict[tuple[int, int], list[Node]] = {}
    for node in graph.nodes:
        if node.memory.position != "GM":
            holders.setdefault(node.memory.home, []).append(node)
    for home, nodes in holders.items():
        is_queued = home[0] >= 0
        # Beside others, a result may not lie exactly where its operand does.
        is_crowded = is_queued and len({node.memory.reuse for node in nodes}) < len(nodes)
        lives = order.lifetimes(in_place=False) if is_crowded else order.lives
        for at, node in enumerate(nodes):
            busy[home] = busy.get(home, 0) | lives[node]
            for other in nodes[:at]:
                is_beside = is_queued and other.memory.reuse == node.memory.reuse
                if lives[node] & lives[other] and not is_beside:
                    place = f"queue {home[0]}" if is_queued else f"buffer {home[1]}"
                    raise graph.refusal(
                        f"{node} would overwrite {other} in {place} while that is still needed",
                        "give it another id" + ", or the same reuse id" * is_queued,
                    )
    return busy
