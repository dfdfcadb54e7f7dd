"""The pass `loop-unroll`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import attrs

import tilepass as tp
from tilepass import sym
from tilepass_plugins.analyses.boxes import Box, BoxIndex
from tilepass_plugins.dialects import tensor

_DEEPEST = 200


@attrs.frozen
class LoopUnroll(tp.Pass):
    """Makes the listed functions static: no loop, branch, call or symbolic size is left in them.

    Disjoint writes to a tensor that nothing reads in between join in one assemble, so that none
    waits for another. Each assemble is a version of its tensor.

        %r = loop %o (index=i, start=0, stop=8, step=4) { |%t|
          %a = assemble %t, %v (offsets=[[i]])        ->   %r = assemble %o, %v, %v
          yield %a                                                 (offsets=[[0], [4]])
        }
    """

    name = "loop-unroll"
    requires = ("tensor",)

    functions: tuple[str, ...] = attrs.field(default=(), converter=tuple)
    """The functions to unroll. Others keep their loops."""
    budget: int = tp.limits.OPERATIONS
    """The most operations that unrolling one function may make."""

    def run(self, module: tp.Module, context: tp.Context) -> None:
        if not self.functions:
            return
        reached = _reached(module)
        for name in self.functions:
            if name not in reached:
                raise tp.unknown("function to unroll", name, reached, module.entry.location)
        rewriter = context.rewriter
        if module.entry_name in self.functions:
            self._unroll(module.entry, module.entry_name, {}, rewriter)
        unrolled: dict[tuple[str, tp.Shape], str] = {}
        originals, callers = dict(module.functions), [module.entry_name]
        for caller in callers:
            for call in [op for op in module.functions[caller].walk() if op.definition is tp.CALL]:
                name, sizes = key = call["callee"], call["sizes"]
                if name in self.functions:
                    if key not in unrolled:  # Once for each set of sizes that it is called with.
                        count = sum(other == name for other, _ in unrolled)
                        unrolled[key] = f"{name}.{count}" if count else name
                        known = dict(
                            zip(originals[name].size_names, _static(sizes, {}, call), strict=True)
                        )
                        self._unroll(originals[name], unrolled[key], known, rewriter, originals)
                    rewriter.set_attributes(call, callee=unrolled[key], sizes=())
                elif name not in callers:
                    callers.append(name)
        for name in module.functions.keys() - _reached(module):
            rewriter.remove_function(name)

    def _unroll(
        self,
        function: tp.Function,
        name: str,
        sizes: dict[str, int],
        rewriter: tp.Rewriter,
        callees: Mapping[str, tp.Function] | None = None,
    ) -> None:
        body = tp.Block(
            tp.Value(p.type.map_sizes(lambda size: sym.substitute(size, sizes)), name=p.name)
            for p in function.parameters
        )
        builder = rewriter.at_end(body, function.location)
        expansion = _Expansion(builder, callees or rewriter.module.functions, self.budget)
        values = dict(zip(function.parameters, body.arguments, strict=True))
        builder.do(tp.RETURN, *expansion.block(function.body, values, sizes, 0))
        _join_disjoint_writes(body, rewriter)
        unsized = {"sizes": (), "ints": None, "limits": None} if sizes else {}
        rewriter.add_function(name, body, function.location, **{**function.attributes, **unsized})


def _reached(module: tp.Module) -> list[str]:
    names = [module.entry_name]
    for name in names:
        called = (op["callee"] for op in module.functions[name].walk() if op.definition is tp.CALL)
        names += [callee for callee in dict.fromkeys(called) if callee not in names]
    return names


def _static(sizes: Iterable[sym.Size], known: Mapping[str, int], op: tp.Operation) -> list[int]:
    return [size if type(size) is int else _value(size, known, op) for size in sizes]


def _value(size: sym.Size, known: Mapping[str, int], op: tp.Operation) -> int:
    try:
        return sym.evaluate(size, known)
    except tp.Error as error:
        if not (unbound := sorted(sym.free(size) - known.keys())):
            raise error.at(op.location) from None
        hint = f"fix it with --size {unbound[0]}=N, or leave the function rolled"
        raise tp.Error(f"cannot unroll: '{unbound[0]}' has no value", op.location, hint) from None


@attrs.define
class _Expansion:
    """Runs the control flow of a function, and keeps a static copy of every other operation."""

    builder: tp.Builder
    functions: Mapping[str, tp.Function]
    budget: int
    made: int = 0

    def block(
        self, block: tp.Block, values: dict[tp.Value, tp.Value], sizes: dict[str, int], depth: int
    ) -> list[tp.Value]:
        for op in block:
            operands = [values[operand] for operand in op.operands]
            if op.definition.is_terminator:
                return operands
            self._spend(1, op)
            if op.regions or op.definition is tp.CALL:
                results: Sequence[tp.Value] = self._control(op, operands, values, sizes, depth + 1)
            else:
                results = self._copy(op, operands, sizes)
            values.update(zip(op.results, results, strict=True))
        return []

    def _control(
        self,
        op: tp.Operation,
        operands: list[tp.Value],
        values: dict[tp.Value, tp.Value],
        sizes: dict[str, int],
        depth: int,
    ) -> list[tp.Value]:
        if depth > _DEEPEST:
            message = f"calls are recursive, or nested more than {_DEEPEST} deep"
            raise tp.Error(message, op.location, "use a loop")
        if op.definition is tp.IF:
            return self.block(
                op.regions[not _value(op["condition"], sizes, op)], values, sizes, depth
            )
        if op.definition is tp.CALL:
            callee = self.functions[op["callee"]]
            known = dict(zip(callee.size_names, _static(op["sizes"], sizes, op), strict=True))
            return self.block(
                callee.body, dict(zip(callee.parameters, operands, strict=True)), known, depth
            )
        if op.definition is not tp.LOOP:
            raise tp.Error(f"cannot unroll the regions of '{op.name}'", op.location)
        start, stop, step = _static((op["start"], op["stop"], op["step"]), sizes, op)
        if step == 0:
            raise tp.Error("a loop's step must not be zero", op.location)
        (body,), trips = op.regions, max(-((start - stop) // step), 0)
        least = trips * max(sum(not each.definition.is_terminator for each in body), 1)
        self._spend(least, op)  # A huge loop is refused before its first iteration.
        self.made -= least if body.first is not body.terminator else 0
        inside = dict(sizes)
        for inside[op["index"].name] in range(start, stop, step):
            values.update(zip(body.arguments, operands, strict=True))
            operands = self.block(body, values, inside, depth)
        return operands

    def _spend(self, count: int, op: tp.Operation) -> None:
        self.made += count
        if self.made > self.budget:
            hint = "leave the function rolled, or raise 'budget' in [passes.loop-unroll]"
            raise tp.Error(
                f"unrolling makes more than {self.budget:,} operations", op.location, hint
            )

    def _copy(
        self, op: tp.Operation, operands: list[tp.Value], sizes: Mapping[str, int]
    ) -> Sequence[tp.Value]:
        def fold(size: sym.Size) -> int:
            return _value(size, sizes, op)

        if op.definition is tensor.require:
            if fold(op["condition"]):
                return ()
            when = ", ".join(f"{name}={sizes[name]}" for name in sorted(sym.free(op["condition"])))
            raise tp.Error(op["message"] + f" ({when})" * bool(when), op.location)
        types = [result.type.map_sizes(fold) for result in op.results]
        self.builder.location = op.location
        attributes = tp.map_sizes(op.attributes, fold) if op.attributes else None
        return self.builder.create(op.definition, operands, types, attributes).results


def _join_disjoint_writes(body: tp.Block, rewriter: tp.Rewriter) -> None:
    versions: dict[tp.Value, tuple[list[tp.Operation], BoxIndex[int]]] = {}
    facts = sym.Facts()
    for op in body:
        if op.definition is not tensor.assemble:
            continue
        base, boxes = op.operands[0], _boxes(op)
        is_unread = base in versions and len(base.users) == 1 and base not in op.operands[1:]
        if is_unread and not any(
            True for box in boxes for _ in versions[base][1].meeting(box, facts)
        ):
            writes, index = versions[op.result] = versions.pop(base)
        else:
            writes, index = versions[op.result] = [], BoxIndex()
        writes.append(op)
        for box in boxes:
            index.add(len(index.boxes), box)
    for writes, _ in versions.values():
        if len(writes) > 1:
            last, sources = writes[-1], [value for op in writes for value in op.operands[1:]]
            offsets = [offset for op in writes for offset in op["offsets"]]
            steps = [step for op in writes for step in _steps(op)]
            is_strided = any("steps" in op.attributes for op in writes)
            rewriter.set_operands(last, [writes[0].operands[0], *sources])
            rewriter.set_attributes(last, offsets=offsets, steps=steps if is_strided else None)
            for op in reversed(writes[:-1]):
                rewriter.erase(op)


def _steps(op: tp.Operation) -> Sequence[tuple[int, ...]]:
    return op.get("steps") or [(1,) * len(op.result.shape)] * len(op["offsets"])


def _boxes(op: tp.Operation) -> list[Box]:
    """The least box around each source of an assemble."""
    boxes = []
    for source, offset, steps in zip(op.operands[1:], op["offsets"], _steps(op), strict=True):
        reach = [(size - 1) * step for size, step in zip(source.shape, steps, strict=True)]
        if 0 not in source.shape:
            low = tuple([at + min(far, 0) for at, far in zip(offset, reach, strict=True)])
            boxes.append(Box(low, tuple([abs(far) + 1 for far in reach]), op.result.shape))
    return boxes
