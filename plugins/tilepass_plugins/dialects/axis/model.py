"""The parts of an axis graph: axes, views, nodes and their memory."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import attrs

import tilepass as tp
from tilepass import sym
from tilepass_plugins.dialects import gm, tensor
from tilepass_plugins.dialects.traits import Reduction


class Kind(StrEnum):
    ORIGINAL = "Original"
    TILE_OUTER = "TileOuter"
    TILE_INNER = "TileInner"
    BLOCK_OUTER = "BlockOuter"
    BLOCK_INNER = "BlockInner"
    MERGED = "Merged"


class Axis:
    """One dimension of the iteration space, or a part or a product of some."""

    __slots__ = ("_size", "id", "kind", "name", "originals", "parents", "partner", "root")

    def __init__(
        self,
        id: int,
        name: str,
        kind: Kind = Kind.ORIGINAL,
        parents: tuple[Axis, ...] = (),
        size: sym.Size | None = None,
    ) -> None:
        self.id, self.name, self.kind, self.parents, self._size = id, name, kind, parents, size
        self.partner: Axis = self
        """The other half of a split."""
        self.originals: frozenset[Axis] = frozenset(
            [self] if not parents and size != 1 else [o for p in parents for o in p.originals]
        )
        """The declared axes that it walks along, without those of size 1."""
        self.root: Axis | None = None
        """The unsplit axis whose steps are its steps. An outer half has none."""
        if self.is_inner:
            self.root = parents[0].root
        elif not self.is_outer and all(parent.root is parent for parent in parents):
            self.root = self

    @property
    def is_inner(self) -> bool:
        return self.kind is Kind.TILE_INNER or self.kind is Kind.BLOCK_INNER

    @property
    def is_outer(self) -> bool:
        return self.kind is Kind.TILE_OUTER or self.kind is Kind.BLOCK_OUTER

    @property
    def variable(self) -> str:
        """The name of an inner half's size."""
        return f"{self.name}_size"

    @property
    def size(self) -> sym.Size:
        if self._size is None:
            if not self.originals:
                self._size = 1
            elif self.is_inner:
                self._size = sym.symbol(self.variable)
            elif self.is_outer:
                self._size = sym.ceildiv(self.parents[0].size, self.partner.size)
            else:
                self._size = sym.product([parent.size for parent in self.parents])
        return self._size

    def __repr__(self) -> str:
        return self.name


class View:
    """Where a tensor's elements lie. A broadcast or reduced axis has repeat 1 and stride 0."""

    __slots__ = ("axes", "originals", "repeats", "strides")

    def __init__(self, entries: Iterable[tuple[Axis, sym.Size, sym.Size]]) -> None:
        columns: Any = tuple(zip(*entries, strict=True)) or ((), (), ())
        self.axes: tuple[Axis, ...] = columns[0]
        self.repeats: tp.Shape = columns[1]
        self.strides: tp.Shape = columns[2]
        self.originals = frozenset(
            [o for axis, repeat, _ in self.entries() if repeat != 1 for o in axis.originals]
        )
        """The declared axes along which it varies."""

    def entries(self) -> list[tuple[Axis, sym.Size, sym.Size]]:
        return list(zip(self.axes, self.repeats, self.strides, strict=True))

    def varies(self, axis: Axis) -> bool:
        return not self.originals.isdisjoint(axis.originals)

    def stride(self, axis: Axis) -> sym.Size:
        return self.strides[self.axes.index(axis)] if self.varies(axis) else 0

    def split(self, outer: Axis, inner: Axis) -> View:
        entries = self.entries()
        if (parent := inner.parents[0]) in self.axes:
            _, repeat, stride = entries[at := self.axes.index(parent)]
            entries[at : at + 1] = (
                [(outer, 1, 0), (inner, 1, stride)]
                if repeat == 1
                else [
                    (outer, sym.ratio(repeat, inner.size), sym.norm(stride * inner.size)),
                    (inner, inner.size, stride),
                ]
            )
        return View(entries)

    def merged(self, merged: Axis) -> View | None:
        """With one entry for the parents of `merged`, or None if they are not contiguous."""
        entries = self.entries()
        members = [entry for entry in entries if entry[0] in merged.parents]
        if not members:
            return self
        if tuple(member[0] for member in members) != merged.parents or not all(
            sym.same(before[2], sym.norm(after[1] * after[2]))
            and (before[1] == 1) == (after[1] == 1)
            for before, after in zip(members, members[1:], strict=False)  # noqa: RUF007
        ):
            return None
        repeat = sym.product([member[1] for member in members])
        entries[self.axes.index(merged.parents[-1])] = (merged, repeat, members[-1][2])
        return View(entry for entry in entries if entry[0] not in merged.parents)

    def reordered(self, axes: Sequence[Axis]) -> View:
        entries = self.entries()
        return View(entries[self.axes.index(axis)] for axis in axes if axis in self.axes)


class Memory(NamedTuple):
    """Where a node's result is kept. An id that is not set is -1."""

    position: str = "GM"
    """GM, VecIn (loaded), VecOut (to be stored) or VecCalc, which only borrows a queue's slot."""
    queue: int = -1
    reuse: int = -1
    """In one queue, equal ids sit side by side and different ones take turns."""
    depth: int = 1
    """The tiles that the queue holds at once, each in a buffer of its own."""
    buffer: int = -1

    @property
    def home(self) -> tuple[int, int]:
        """What tells its queue or buffer from the others."""
        return self.queue, self.buffer

    @property
    def alloc_type(self) -> str:
        return "Queue" if self.queue >= 0 else "Buffer" if self.buffer >= 0 else "Global"

    @property
    def hardware(self) -> str:
        return "GM" if self.position == "GM" else "UB"

    @property
    def buf_num(self) -> int:
        return self.depth


class Temporary(NamedTuple):
    """Room for a node's scratch. The lowering makes it larger if the instructions need that."""

    bytes: int
    id: int
    lifetime: int = -1
    """-1 for one call, so that others may share it; else the id of the loop that it lasts."""


@attrs.define(eq=False, repr=False, on_setattr=attrs.setters.NO_OP)
class Node:
    """One operation of a graph. Change it through the primitives of `Graph`."""

    definition: tp.OpDef
    op: tp.Operation
    """Its operation or, until a new node is written, the one that it was made for."""
    operands: tuple[Node, ...]
    dtype: tp.DType
    view: View
    table: View | None = None
    """The view of a gather's table, without the axis that is indexed."""
    compute: str = ""
    unit: str = ""
    loop_axis: Axis | None = None
    """The loop that it runs in. By default, the innermost one that it varies with."""
    vectorized: tuple[Axis, ...] | None = None
    """The axes that it holds on chip, in order. The last one runs along a tile's rows."""
    align: int = 1
    """The last repeat counts as a multiple of this."""
    sparse: bool = False
    """Whether each element is `align` from the next."""
    memory: Memory = Memory()
    temporaries: tuple[Temporary, ...] = ()

    @property
    def is_scalar(self) -> bool:
        return self.definition is tensor.full

    @property
    def is_load(self) -> bool:
        return self.definition is gm.load

    @property
    def is_store(self) -> bool:
        return self.definition is gm.store

    @property
    def is_reduction(self) -> bool:
        return self.definition.trait(Reduction) is not None

    @property
    def api_type(self) -> str:
        return "Buffer" if self.compute == "Invalid" else "Compute"

    @property
    def held(self) -> list[Axis]:
        """The vectorized axes along which it varies."""
        return [axis for axis in self.vectorized or () if self.view.varies(axis)]

    @property
    def vector_strides(self) -> tp.Shape:
        """The stride on chip of each vectorized axis."""
        strides: list[sym.Size] = []
        running: sym.Size = self.align if self.sparse else 1
        for axis in reversed(self.vectorized or ()):
            repeat = self.view.repeats[self.view.axes.index(axis)]
            if not strides and not self.sparse:
                repeat = sym.align_up(repeat, self.align)
            strides.append(running if self.view.varies(axis) else 0)
            running = sym.norm(running * repeat)
        return tuple(reversed(strides))

    def __repr__(self) -> str:
        return f"'{self.definition.name}'"


def ordered_variables(sizes: Iterable[sym.Size]) -> list[str]:
    """The variables of `sizes`, once each: by number if all are like ks10, else by text."""
    names = sorted({name for size in sizes for name in sym.free(size)})
    if all(re.fullmatch(r"ks0*[0-9]{1,20}", name) and int(name[2:]) < 2**64 for name in names):
        names.sort(key=lambda name: int(name[2:]))
    return names
