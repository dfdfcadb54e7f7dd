"""Where a convolution's windows lie on its image."""

from __future__ import annotations

import math
from typing import NamedTuple

import tilepass as tp
from tilepass import sym
from tilepass_plugins.dialects.tile.rules import ceil_div


class Sweep(NamedTuple):
    """A window's way along one axis of `size` pixels, with `low` and `high` zeros at its ends."""

    size: int
    taps: int
    stride: int
    dilation: int
    low: int
    high: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def places(self) -> int:
        return (self.low + self.size + self.high - self.reach) // self.stride + 1


class Band(NamedTuple):
    """The whole rows of an image that some consecutive windows see."""

    first: sym.Size
    rows: sym.Size
    above: sym.Size
    """Rows of padding."""
    below: sym.Size
    place: sym.Size
    """Of the first window, in the band."""


class Window(NamedTuple):
    down: Sweep
    across: Sweep

    @classmethod
    def of(cls, attributes: tp.Attributes, image: tp.Shape, taps: tp.Shape) -> Window | None:
        """Of a convolution, if all of its geometry is static."""
        pairs = image, taps, *(attributes[key] for key in ("stride", "dilation", "low", "high"))
        if all(isinstance(size, int) for pair in pairs for size in pair):
            return cls(*(Sweep(*sizes) for sizes in zip(*pairs, strict=True)))
        return None

    @property
    def taps(self) -> int:
        return self.down.taps * self.across.taps

    @property
    def places(self) -> int:
        return self.down.places * self.across.places

    def band(self, start: sym.Size, count: sym.Size) -> Band:
        """For `count` windows from the place `start` on."""
        down, each = self.down, self.across.places
        first, last = sym.floordiv(start, each), sym.floordiv(start + count - 1, each)
        top, bottom = first * down.stride - down.low, last * down.stride - down.low + down.reach
        above = sym.maximum(-top, 0) if down.low else 0
        below = sym.maximum(bottom - down.size, 0) if down.high else 0
        begin = sym.maximum(top, 0) if down.low else top
        end = sym.minimum(bottom, down.size) if down.high else bottom
        return Band(begin, sym.norm(end - begin), above, below, sym.mod(start, each))

    def most_pixels(self, count: int) -> int:
        """In the band of any `count` windows."""
        return self._pixels(ceil_div(count - 1, self.across.places))

    def mean_pixels(self, count: float) -> float:
        each = self.across.places
        return self._pixels((count - math.gcd(int(count), each)) / each)

    def _pixels(self, further_rows: float) -> int:
        rows = min(further_rows * self.down.stride + self.down.reach, self.down.size)
        return math.ceil(rows * self.across.size)
