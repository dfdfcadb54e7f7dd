"""Walks a graph: converts each node, expands functions, and gathers every refusal."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any, TypeAlias

import attrs
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto
from onnx.defs import OpSchema

import tilepass as tp
from tilepass import limits
from tilepass_plugins.dialects.tensor.terms import Term
from tilepass_plugins.frontends.onnx import schemas
from tilepass_plugins.frontends.onnx.model import (
    Model,
    UnreadableError,
    element_type,
    opsets,
    quoted,
)
from tilepass_plugins.frontends.onnx.node import Node
from tilepass_plugins.frontends.onnx.operators import CONVERTERS
from tilepass_plugins.frontends.onnx.writer import Writer

NODES = 1 << 20
"""The most nodes in a model, once its functions are expanded."""


class _Refused:
    """In place of what a refused node would give, so that the walk can go on."""


Item: TypeAlias = Term | TensorProto | _Refused | None
"""What a name stands for. A stored tensor is read on use, and None is an omitted input."""


@attrs.frozen
class _Scope:
    """A graph, or one expansion of a function."""

    values: MutableMapping[str, Item]
    opsets: Mapping[str, int]
    attributes: Mapping[str, AttributeProto] = attrs.field(factory=dict)
    """Those of the node that is being expanded."""
    caller: str = ""
    """The node of the main graph that this lies in."""
    depth: int = 0

    def __getitem__(self, name: str) -> Item:
        if name and name not in self.values:
            raise UnreadableError(f"{quoted(name)} is used before anything computes it")
        return self.values[name] if name else None


class Translation:
    """One walk over a model."""

    def __init__(self, model: Model, writer: Writer) -> None:
        self._model, self._writer = model, writer
        self._functions = {(f.domain, f.name, f.overload): f for f in model.proto.functions}
        self._stored: dict[int, tuple[TensorProto, Term]] = {}
        self._refusals: dict[tuple[str, str], tuple[tp.Error, list[str]]] = {}
        self._count = 0

    def run(self) -> list[Term]:
        """The graph's outputs. A refused node matters only if one of them needs it."""
        writer, proto = self._writer, self._model.proto
        inputs: dict[str, Item] = {v.name: Term(writer.builder, v) for v in writer.entry.parameters}
        outputs = self._graph(proto.graph, _Scope(inputs, opsets(proto.opset_import)))
        if any(isinstance(output, _Refused) for output in outputs):
            raise self._refusal()
        writer.builder.location = writer.entry.location
        terms = [term for term in map(self._term, outputs) if term is not None]
        if len(terms) < len(outputs):
            raise tp.Error("an output of the graph has no name or no value")
        return terms

    def _refusal(self) -> tp.Error:
        lines = []
        for (operator, why), (_, places) in self._refusals.items():
            more = f" and {len(places) - 1} more" if places[1:] else ""
            lines.append(f"{operator} ({places[0]}{more}): {why}")
        errors = [error for error, _ in self._refusals.values()]
        hint = "; ".join(dict.fromkeys(error.hint for error in errors if error.hint)) or None
        if len(lines) == 1:
            return tp.Error(f"cannot compile {lines[0]}", errors[0].location, hint)
        return tp.Error("\n  ".join(["cannot compile these operators:", *lines]), hint=hint)

    def _graph(self, graph: GraphProto, scope: _Scope) -> list[Item]:
        if graph.sparse_initializer:
            raise tp.Error("sparse initializers are not supported", hint="store them densely")
        scope.values.update((tensor.name, tensor) for tensor in graph.initializer)
        return self._nodes(graph.node, scope, [value.name for value in graph.output])

    def _nodes(self, nodes: Iterable[NodeProto], scope: _Scope, outputs: list[str]) -> list[Item]:
        if scope.depth > limits.NESTING:
            raise UnreadableError(f"functions and subgraphs nest more than {limits.NESTING} deep")
        builder = self._writer.builder
        for number, node in enumerate(nodes, 1):
            self._count += 1
            if self._count > NODES:
                raise UnreadableError(f"the model expands to more than {NODES:,} nodes")
            if not scope.depth:
                builder.location = tp.Location(str(self._model.path), number)
            own = f"node {quoted(node.name) if node.name else number}"
            place, operator = scope.caller or own, schemas.operator_name(node)
            inner = attrs.evolve(
                scope, caller=scope.caller or f"in {operator} {own}", depth=scope.depth + 1
            )
            results: Sequence[Item] = [_Refused()] * len(node.output)
            try:
                results = self._node(node, inner, f"{operator} ({place})") or results
            except UnreadableError as error:
                raise error.at(builder.location) from None
            except tp.Error as error:
                key, first = (operator, error.message), error.at(builder.location)
                self._refusals.setdefault(key, (first, []))[1].append(place)
            scope.values.update(dict.fromkeys(node.output))
            scope.values.update(zip(node.output, results, strict=False))
        return [scope[name] for name in outputs]

    def _node(self, node: NodeProto, scope: _Scope, label: str) -> Sequence[Item] | None:
        """Its results; None if it depends on a refused node."""
        node = schemas.bound(node, scope.attributes)
        inputs = [scope[name] for name in node.input]
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._expand(function, node, inputs, function.attribute_proto, scope)
        schema = schemas.find(node, scope.opsets)
        if schema.name == "If":
            return self._branch(node, inputs[0], scope)
        if any(isinstance(item, _Refused) for item in inputs):
            return None
        settings = schemas.settings(node)
        if schema.name == "Constant":
            return [schemas.constant(settings)]
        if schema.name in ("Cast", "CastLike") and isinstance(inputs[0], TensorProto):
            inputs[0] = self._narrowed(inputs[0])
        terms = [self._term(item) for item in inputs]
        schemas.check_types(schema, terms)
        if schema.name not in CONVERTERS:
            body = schemas.function_body(schema, node, terms, scope.opsets[""])
            return self._expand(body, node, terms, schemas.defaults(schema), scope)
        return self._convert(schema, node, terms, settings, label)

    def _convert(
        self,
        schema: OpSchema,
        proto: NodeProto,
        terms: list[Term | None],
        settings: dict[str, Any],
        label: str,
    ) -> list[Term]:
        for name, value in settings.items():
            if isinstance(value, TensorProto):
                settings[name] = self._term(value)
        node = Node(self._writer, label, schema.since_version, len(proto.output))
        results = CONVERTERS[schema.name](node, terms, settings)[: node.outputs]
        if any(proto.output[len(results) :]):
            raise tp.Error(f"only {len(results)} of its {node.outputs} outputs can be computed")
        return [self._writer.settled(result) for result in results]

    def _expand(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: Sequence[Item],
        defaults: Iterable[AttributeProto],
        scope: _Scope,
    ) -> list[Item]:
        values: dict[str, Item] = dict.fromkeys([*function.input, *function.output])
        values.update(zip(function.input, inputs, strict=False))
        inner = attrs.evolve(
            scope,
            values=values,
            opsets={**scope.opsets, **opsets(function.opset_import)},
            attributes={attribute.name: attribute for attribute in (*defaults, *node.attribute)},
        )
        return self._nodes(function.node, inner, list(function.output))

    def _branch(self, node: NodeProto, condition: Item, scope: _Scope) -> list[Item] | None:
        """The branch that an If takes, which must be known now."""
        if (term := None if isinstance(condition, _Refused) else self._term(condition)) is None:
            return None
        reader = Node(self._writer, "", 0, 0)
        (taken,) = reader.static(reader.numbers(term, "cond", 1), "the condition")
        branch = schemas.settings(node).get("then_branch" if taken else "else_branch")
        if not isinstance(branch, GraphProto):
            raise tp.Error("it lacks a branch")
        return self._graph(branch, attrs.evolve(scope, values=ChainMap({}, scope.values)))

    def _term(self, item: Item) -> Term | None:
        assert not isinstance(item, _Refused)
        if not isinstance(item, TensorProto):
            return item
        if id(item) not in self._stored:
            element_type(item.data_type)
            term = self._writer.constant(self._model.array(item), str(item.name))
            self._stored[id(item)] = item, self._writer.settled(term)
        return self._stored[id(item)][1]

    def _narrowed(self, stored: TensorProto) -> Item:
        """Exporters write Python's floats as doubles, and cast them straight away."""
        if stored.data_type != TensorProto.DOUBLE or stored.dims:
            return stored
        return self._writer.full(self._model.array(stored), tp.DType.f32)
