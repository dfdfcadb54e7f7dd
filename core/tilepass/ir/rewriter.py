"""The one route for every edit: it keeps use lists right and tells listeners what changed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from tilepass import sym
from tilepass.errors import Error, Location
from tilepass.ir.attributes import Attributes, frozen, map_sizes
from tilepass.ir.definitions import OpDef
from tilepass.ir.nodes import Block, Constant, Function, Module, Operation, Value
from tilepass.ir.structure import IF, LOOP
from tilepass.ir.types import Array, Type
from tilepass.sym import Size

_NO_ATTRIBUTES: Attributes = {}


@attrs.define(eq=False, on_setattr=attrs.setters.NO_OP)
class Builder:
    """Makes operations at one place, each with the source line `location`."""

    rewriter: Rewriter
    block: Block
    anchor: Operation | None = None
    """New operations go before this one, or last if it is None."""
    location: Location | None = None

    def __call__(
        self, definition: OpDef, /, *operands: Value, type: Type | None = None, **attributes: Any
    ) -> Value:
        """Make an operation with one result, whose type is inferred unless given."""
        stored = frozen(attributes) if attributes else _NO_ATTRIBUTES
        if type is None:
            if definition.infer is None:
                raise TypeError(f"'{definition.name}' cannot infer its result: pass type=")
            try:
                type = definition.infer([operand.type for operand in operands], stored)
            except Error as error:
                raise error.at(self.location) from None
        return self._make(definition, operands, (type,), stored, ()).results[0]

    def do(self, definition: OpDef, /, *operands: Value, **attributes: Any) -> Operation:
        """Make an operation with no result."""
        return self._make(definition, operands, (), frozen(attributes), ())

    def create(
        self,
        definition: OpDef,
        operands: Iterable[Value] = (),
        types: Iterable[Type] = (),
        attributes: Attributes | None = None,
        regions: Iterable[Block] = (),
    ) -> Operation:
        """Make any operation."""
        stored = frozen(attributes) if attributes else _NO_ATTRIBUTES
        return self._make(definition, tuple(operands), types, stored, tuple(regions))

    def loop(
        self,
        index: sym.Symbol,
        start: Size,
        stop: Size,
        step: Size = 1,
        carried: Sequence[Value] = (),
    ) -> Operation:
        """Make a loop with an empty body; fill it through `inside`."""
        types = [value.type for value in carried]
        bounds = {"index": index, "start": start, "stop": stop, "step": step}
        return self.create(LOOP, carried, types, bounds, [Block(types)])

    def branch(self, condition: Size, types: Iterable[Type] = ()) -> Operation:
        """Make an `if` with two empty regions."""
        return self.create(IF, (), types, {"condition": condition}, [Block(), Block()])

    def inside(self, op: Operation, region: int = 0) -> Builder:
        """A builder at the end of one of the regions of `op`."""
        return self.rewriter.at_end(op.regions[region], self.location)

    def clone(
        self, op: Operation, values: dict[Value, Value], sizes: Mapping[str, Size] | None = None
    ) -> Operation:
        """Copy `op` with its regions, replacing `values` and `sizes`. `values` gains the copies."""
        attributes, types = op.attributes, [result.type for result in op.results]
        if sizes:
            change = _substitution(sizes)
            attributes = map_sizes(attributes, change) if attributes else attributes
            types = [type.map_sizes(change) for type in types]
        regions = tuple([self.rewriter.clone_block(region, values, sizes) for region in op.regions])
        operands = tuple([values.get(operand, operand) for operand in op.operands])
        copy = self._make(op.definition, operands, types, attributes, regions)
        copy.location = op.location
        values.update(zip(op.results, copy.results, strict=True))
        return copy

    def move(self, op: Operation) -> None:
        """Move an existing operation here."""
        if op is self.anchor:
            self.anchor = op.next
            return
        _unlink(op)
        self._link(op)

    def _make(
        self,
        definition: OpDef,
        operands: tuple[Value, ...],
        types: Iterable[Type],
        attributes: Attributes,
        regions: tuple[Block, ...],
    ) -> Operation:
        op = Operation(definition, operands, (), attributes, regions, self.location)
        op.results = tuple([Value(type, op) for type in types])
        for operand in operands:
            operand.users[op] = None
        for region in regions:
            region.owner = op
        self._link(op)
        return op

    def _link(self, op: Operation) -> None:
        block, after = self.block, self.anchor
        if after is not None and after.block is not block:
            raise ValueError(f"this builder inserts before '{after.name}', which is gone")
        before = block.last if after is None else after.previous
        op.block, op.previous, op.next = block, before, after
        if before is None:
            block.first = op
        else:
            before.next = op
        if after is None:
            block.last = op
        else:
            after.previous = op
        self.rewriter.touched(op)


def _substitution(sizes: Mapping[str, Size]) -> Callable[[Size], Size]:
    return lambda size: sym.substitute(size, sizes)


def _unlink(op: Operation) -> None:
    block = op.block
    if block is None:
        raise ValueError(f"'{op.name}' is erased already")
    if op.previous is None:
        block.first = op.next
    else:
        op.previous.next = op.next
    if op.next is None:
        block.last = op.previous
    else:
        op.next.previous = op.previous
    op.block = op.previous = op.next = None


@attrs.define(eq=False, on_setattr=attrs.setters.NO_OP)
class Rewriter:
    """Edits one module."""

    module: Module
    listener: Callable[[Operation], None] | None = None
    """Told of each operation that is made or changed, or whose result loses a user."""

    def touched(self, op: Operation) -> None:
        self.module.version += 1
        if self.listener is not None:
            self.listener(op)

    def before(self, op: Operation) -> Builder:
        assert op.block is not None, "the operation is erased"
        return Builder(self, op.block, op, op.location)

    def after(self, op: Operation) -> Builder:
        assert op.block is not None, "the operation is erased"
        return Builder(self, op.block, op.next, op.location)

    def at_start(self, block: Block, location: Location | None = None) -> Builder:
        return Builder(self, block, block.first, location)

    def at_end(self, block: Block, location: Location | None = None) -> Builder:
        """A builder after everything in `block` but its terminator."""
        return Builder(self, block, block.terminator, location)

    def set_operands(self, op: Operation, operands: Iterable[Value]) -> None:
        operands = tuple(operands)
        self._drop_uses(op)
        op.operands = operands
        for operand in operands:
            operand.users[op] = None
        self.touched(op)

    def set_attributes(self, holder: Operation | Function | Module, /, **attributes: Any) -> None:
        """Add or replace attributes; None removes one."""
        merged = {**holder.attributes}
        for name, value in attributes.items():
            if value is None:
                merged.pop(name, None)
            else:
                merged[name] = frozen(value)
        holder.attributes = merged
        self.module.version += 1
        if self.listener is not None and isinstance(holder, Operation):
            self.listener(holder)

    def set_type(self, value: Value, type: Type) -> None:
        value.type = type
        self.module.version += 1

    def set_arguments(self, block: Block, arguments: Iterable[Value]) -> None:
        """Give a block other arguments. Those that it loses must be unused."""
        block.arguments = tuple(arguments)
        self.module.version += 1

    def set_results(self, op: Operation, results: Iterable[Value]) -> None:
        """Keep only some of an operation's results. Those that it loses must be unused."""
        op.results = tuple(results)
        self.touched(op)

    def replace_uses(self, old: Value, new: Value, but: Operation | None = None) -> None:
        """Make every user of `old`, except `but`, use `new`."""
        for user in list(old.users):
            if user is not but:
                del old.users[user]
                new.users[user] = None
                user.operands = tuple([new if value is old else value for value in user.operands])
                self.touched(user)

    def replace(self, op: Operation, new: Value | Sequence[Value]) -> None:
        """Erase `op`; its users get `new`."""
        for old, value in zip(op.results, [new] if isinstance(new, Value) else new, strict=True):
            self.replace_uses(old, value)
        self.erase(op)

    def replace_all(self, replacements: Mapping[Operation, Value | Sequence[Value]]) -> None:
        """`replace` each. A user is edited once, which keeps one of many operands linear."""
        new: dict[Value, Value] = {}
        for op, values in replacements.items():
            new.update(
                zip(op.results, [values] if isinstance(values, Value) else values, strict=True)
            )

        def latest(value: Value) -> Value:
            for _ in new:  # Bounded, in case a value is to replace itself.
                if value not in new:
                    break
                value = new[value]
            return value

        for user in dict.fromkeys(user for old in new for user in old.users):
            self.set_operands(user, map(latest, user.operands))
        for op in replacements:
            self.erase(op)

    def erase(self, op: Operation) -> None:
        """Remove an operation whose results are unused, with all that is inside it."""
        for result in op.results:
            if result.users:
                raise ValueError(
                    f"cannot erase '{op.name}': '{next(iter(result.users)).name}' uses it"
                )
        for region in op.regions:
            for inner in list(region.walk()):
                self._drop_uses(inner)
                inner.block = None
        self._drop_uses(op)
        _unlink(op)
        self.module.version += 1

    def _drop_uses(self, op: Operation) -> None:
        for operand in op.operands:
            operand.users.pop(op, None)
            if self.listener is not None and operand.producer is not None:
                self.listener(operand.producer)

    def clone_block(
        self, block: Block, values: dict[Value, Value], sizes: Mapping[str, Size] | None = None
    ) -> Block:
        """A copy of `block` that belongs to nothing yet; see `Builder.clone`."""
        change = _substitution(sizes or {})
        copy = Block(Value(a.type.map_sizes(change), name=a.name) for a in block.arguments)
        values.update(zip(block.arguments, copy.arguments, strict=True))
        builder = Builder(self, copy)
        for op in block:
            builder.clone(op, values, sizes)
        return copy

    def substitute(self, block: Block, sizes: Mapping[str, Size]) -> None:
        """Replace size variables throughout `block`, in place."""
        change = _substitution(sizes)
        for argument in block.arguments:
            argument.type = argument.type.map_sizes(change)
        for op in block:
            op.attributes = map_sizes(op.attributes, change)
            for result in op.results:
                result.type = result.type.map_sizes(change)
            for region in op.regions:
                self.substitute(region, sizes)
            self.touched(op)

    def add_function(
        self, name: str, body: Block, location: Location | None = None, /, **attributes: Any
    ) -> Function:
        """Add a function, or replace the one of that name."""
        self.module.functions[name] = function = Function(name, body, frozen(attributes), location)
        self.module.version += 1
        return function

    def remove_function(self, name: str) -> None:
        del self.module.functions[name]
        self.module.version += 1

    def add_constant(self, array: Array, name: str = "c", external: bool = False) -> str:
        """Store an array in the module, under `name` or the next free name like it."""
        constants, stem, count = self.module.constants, name, len(self.module.constants)
        while name in constants:
            name, count = f"{stem}{count}", count + 1
        constants[name] = Constant(array, external)
        self.module.version += 1
        return name

    def remove_constant(self, name: str) -> None:
        del self.module.constants[name]
        self.module.version += 1


def copy_module(module: Module) -> Module:
    """A copy that can be edited apart from the original."""
    copy = attrs.evolve(module, functions={}, constants=dict(module.constants))
    rewriter = Rewriter(copy)
    for name, function in module.functions.items():
        copy.functions[name] = attrs.evolve(function, body=rewriter.clone_block(function.body, {}))
    return copy
