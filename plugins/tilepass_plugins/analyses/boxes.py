"""Boxes in buffers: whether two can meet, and an index that finds those that may."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator
from typing import Generic, NamedTuple, TypeVar

import tilepass as tp
from tilepass import sym
from tilepass.sym import Size

Key = TypeVar("Key", bound=Hashable)
_FEW = 4  # So few boxes are quicker to scan than to file.


class Box(NamedTuple):
    """The elements of `extent` at `offset`, in a buffer read as row-major `raw`."""

    offset: tp.Shape
    extent: tp.Shape
    raw: tp.Shape
    element_bytes: int = 1

    def byte_range(self) -> tuple[Size, Size]:
        """Its first byte, and the one after its last."""
        strides = tp.dense_strides(self.raw)
        first = sum(at * stride for at, stride in zip(self.offset, strides, strict=True))
        span = 1 + sum((n - 1) * stride for n, stride in zip(self.extent, strides, strict=True))
        return first * self.element_bytes, (first + span) * self.element_bytes

    def is_aligned_with(self, other: Box) -> bool:
        """Whether the two can be compared axis by axis."""
        return self.element_bytes == other.element_bytes and tp.same_shape(self.raw, other.raw)


def _at_most(a: Size, b: Size, facts: sym.Facts) -> bool:
    return a <= b if type(a) is int and type(b) is int else facts.at_most(a, b)


def may_meet(a: Box, b: Box, facts: sym.Facts) -> bool:
    """False only if two boxes of one buffer provably share no byte. Touching is not meeting."""
    if 0 in a.extent or 0 in b.extent:
        return False
    if not a.is_aligned_with(b):
        (start, end), (other_start, other_end) = a.byte_range(), b.byte_range()
        return not (_at_most(end, other_start, facts) or _at_most(other_end, start, facts))
    for at, size, other_at, other_size in zip(a.offset, a.extent, b.offset, b.extent, strict=True):
        if at is not other_at and (
            _at_most(at + size, other_at, facts) or _at_most(other_at + other_size, at, facts)
        ):
            return False
    return True


def contains(outer: Box, inner: Box, facts: sym.Facts) -> bool:
    """Whether `inner` provably lies inside `outer`."""
    return outer.is_aligned_with(inner) and all(
        _at_most(start, at, facts) and _at_most(at + size, start + extent, facts)
        for start, extent, at, size in zip(*outer[:2], *inner[:2], strict=True)
    )


class BoxIndex(Generic[Key]):
    """Boxes of one buffer. A search looks only at those that lie near.

    Boxes of about one size share a grid whose cells are at least that size, and each is filed
    under the cell of its first element. Along an axis where it is symbolic, there is one cell.
    """

    def __init__(self) -> None:
        self.boxes: dict[Key, Box] = {}
        self._grids: dict[Box, dict[tuple[int, ...], dict[Key, None]]] = {}
        self._filed: dict[Key, tuple[Box, tuple[int, ...]]] = {}

    def add(self, key: Key, box: Box) -> None:
        self.discard(key)
        self.boxes[key] = box
        if self._filed:
            self._file(key, box)
        elif len(self.boxes) > _FEW:
            for each in self.boxes.items():
                self._file(*each)

    def _file(self, key: Key, box: Box) -> None:
        sides, corner = [], []
        for at, size in zip(box.offset, box.extent, strict=True):
            is_static = type(at) is int and type(size) is int
            sides.append(1 << (size - 1).bit_length() if is_static else 0)
            corner.append(at // sides[-1] if is_static else 0)
        grid, cell = self._filed[key] = Box((), tuple(sides), *box[2:]), tuple(corner)
        self._grids.setdefault(grid, {}).setdefault(cell, {})[key] = None

    def discard(self, key: Key) -> None:
        self.boxes.pop(key, None)
        if key not in self._filed:
            return
        grid, cell = self._filed.pop(key)
        cells = self._grids[grid]
        del cells[cell][key]
        if not cells[cell]:
            del cells[cell]
        if not cells:
            del self._grids[grid]

    def meeting(self, box: Box, facts: sym.Facts) -> Iterator[Key]:
        """The keys of the boxes that may meet `box`."""
        for key in self._near(box) if self._filed else self.boxes:
            if may_meet(self.boxes[key], box, facts):
                yield key

    def _near(self, box: Box) -> Iterator[Key]:
        for grid, cells in self._grids.items():
            spans = _spans(box, grid)
            is_narrow = spans is not None and math.prod(map(len, spans)) < len(cells)
            for cell in itertools.product(*spans) if spans is not None and is_narrow else cells:
                yield from cells.get(cell, ())


def _spans(box: Box, grid: Box) -> list[range] | None:
    """Along each axis, the cells whose boxes can reach `box`; None if that is not known."""
    if not grid.is_aligned_with(box):
        return None
    spans = []
    for at, size, side in zip(box.offset, box.extent, grid.extent, strict=True):
        if not side:
            spans.append(range(1))
        elif type(at) is int and type(size) is int:
            spans.append(range((at - side + 1) // side, (at + size - 1) // side + 1))
        else:
            return None
    return spans
