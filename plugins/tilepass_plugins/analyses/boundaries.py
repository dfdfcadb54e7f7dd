"""The values at which tasks meet each other or GM. It holds in any form."""

from __future__ import annotations

from collections.abc import Iterator

import tilepass as tp
from tilepass_plugins.dialects import gm, shmem, tensor, tile

_COPIES_IN = ("gm.load", "tile.load")


def boundaries(function: tp.Function) -> set[tp.Value]:
    """The direct boundaries of `function`, and every value that reshapes link to one.

    The task of an operation is its attribute `task`; having none is a task like any other.
    """
    producers: dict[tp.Value, list[tp.Operation]] = {}
    consumers: dict[tp.Value, list[tp.Operation]] = {}
    linked: dict[tp.Value, list[tp.Value]] = {}
    found = set(function.body.yielded)
    for op in function.walk():
        inputs, outputs = ports(op)
        for value in inputs:
            consumers.setdefault(value, []).append(op)
        for value in outputs:
            producers.setdefault(value, []).append(op)
        if op.definition is tensor.reshape:
            linked.setdefault(inputs[0], []).append(outputs[0])
            linked.setdefault(outputs[0], []).append(inputs[0])
        found.update(_by_operation(op, inputs, outputs))
    for value, readers in consumers.items():
        writers = producers.get(value)
        if not writers or len({op.attributes.get("task") for op in writers + readers}) > 1:
            found.add(value)
    waiting = [value for value in linked if value in found]
    while waiting:
        for value in linked[waiting.pop()]:
            if value not in found:
                found.add(value)
                waiting.append(value)
    return found


def ports(op: tp.Operation) -> tuple[tuple[tp.Value, ...], tuple[tp.Value, ...]]:
    """What `op` reads, and what it makes or writes."""
    if op.definition is tile.view:
        return (), ()
    if op.definition.pure:
        return op.operands, op.results
    if op.definition is gm.store:
        return op.operands[:1], op.operands[1:]
    if op.definition is gm.alloc or op.definition is tile.alloc:
        return (), ()
    if (instruction := tile.instruction_of(op)) is None:
        return op.operands, op.results
    roles = [(instruction.role(position), value) for position, value in enumerate(op.operands)]
    return (
        tuple([value for role, value in roles if role in "ru"]),
        tuple([value for role, value in roles if role in "wu"]),
    )


def _in_gm(value: tp.Value) -> bool:
    """A tensor is in GM if its producer says so with `space`."""
    if isinstance(value.type, tp.BufferType):
        return value.type.space == gm.GM
    return value.producer is not None and value.producer.get("space") == gm.GM


def _by_operation(
    op: tp.Operation, inputs: tuple[tp.Value, ...], outputs: tuple[tp.Value, ...]
) -> Iterator[tp.Value]:
    if op.name in _COPIES_IN:
        yield inputs[0]
    elif op.name in ("gm.store", "tile.store"):
        if "in_place" not in op.attributes:
            yield outputs[0]
    elif op.definition is tensor.assemble:
        if _in_gm(outputs[0]):
            yield from (*inputs[1:], *outputs)
    elif op.definition is tensor.reshape:
        if _in_gm(inputs[0]) and _in_gm(outputs[0]):
            yield outputs[0]
    elif (is_copy_out := shmem.is_copy_out(op)) is not None:
        yield from outputs[:1] if is_copy_out else inputs[1:2]
