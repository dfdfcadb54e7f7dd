"""The operations of the axis form. A graph's nodes are tensor operations with more attributes."""

from __future__ import annotations

import tilepass as tp
from tilepass_plugins.dialects.traits import Compute

DIALECT = tp.Dialect("axis", "Vector tasks as axes, views and schedules.")


def _split_variables(op: tp.Operation) -> list[str]:
    return [f"{axis['name']}_size" for axis in op["axes"] if axis.get("kind", "").endswith("Inner")]


def _verify_graph(op: tp.Operation) -> None:
    # The checks read a graph, which needs the operations defined here.
    from tilepass_plugins.dialects.axis.verification import verify

    verify(op)


graph_op = DIALECT.define(
    "axis.graph",
    "A vector task over `axes`. Its `schedule` is loops, and then the axes of one tile.",
    results=0,
    regions=1,
    attributes={
        "axes": "dict[]",
        "schedule": "str[]",
        "vectorized": "str[]?",
        "size_vars": "symbol[]?",
        "pinned": "size{}?",
        "capacities": "int{}?",
        "settled": "bool?",
        "tiling": "size{}?",
        "blocks": "size?",
    },
    binds=_split_variables,
    verify=_verify_graph,
    meaning=lambda op, frame: frame.run(op.regions[0]),
)
rearrange = DIALECT.define(
    "axis.rearrange",
    "The same tensor in another layout on chip: transposed, spread out or packed.",
    operands=1,
    infer=lambda types, _: types[0],
    meaning=lambda op, frame, array: array,
    traits=(Compute("Transpose"),),
)

COMPUTE_TYPES = {
    compute.kind: compute
    for compute in (
        Compute("Invalid", "None"),
        Compute("Load", "MTE2"),
        Compute("Store", "MTE2"),
        Compute("Gather", "MTE2", 40960),
        Compute("Cube", "Cube"),
        *map(Compute, ("Elewise", "Broadcast", "Transpose", "Concat", "Split", "Reduce")),
    )
}
"""What a compute type implies, for a node whose operation does not itself have that type."""
