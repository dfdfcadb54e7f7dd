"""Counts that depend on sizes, kept as products so that a loop can be summed in closed form."""

from __future__ import annotations

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import TypeAlias

import attrs

import tilepass as tp
from tilepass import sym

Factors: TypeAlias = tuple[sym.Size, ...]
_COUNTED_TRIPS = 4096


@attrs.frozen
class Amount:
    """`scale` times symbolic `factors`, none of which is negative."""

    scale: float = 1
    factors: Factors = ()

    def times(self, sizes: Iterable[sym.Size]) -> Amount:
        scale, factors = self.scale, self.factors
        for size in sizes:
            if type(size) is int:
                scale *= size
            else:
                factors += (size,)
        return Amount(scale, factors)

    def over_loop(self, loop: tp.Operation, facts: sym.Facts) -> Amount:
        """At most the sum over all iterations. `facts` hold inside the loop."""
        varying, steady = self._split(loop)
        return steady.times([_sum(varying, loop, facts)])

    def in_one_trip(self, loop: tp.Operation, facts: sym.Facts) -> Amount:
        """At most its value in the first iteration, if there is one."""
        varying, steady = self._split(loop)
        first = [sym.substitute(size, {loop["index"].name: loop["start"]}) for size in varying]
        return steady.times([*first, sym.minimum(_sum((), loop, facts), 1)])

    def _split(self, loop: tp.Operation) -> tuple[Factors, Amount]:
        varying = tuple(size for size in self.factors if loop["index"].name in sym.free(size))
        return varying, Amount(self.scale, tuple(s for s in self.factors if s not in varying))

    def size(self) -> sym.Size:
        return sym.product((int(self.scale), *self.factors))


ONE, NOTHING = Amount(), Amount(0)


def _sum(factors: Factors, loop: tp.Operation, facts: sym.Facts) -> sym.Size:
    index, bounds = loop["index"], (loop["start"], loop["stop"], loop["step"])
    start, stop, step = bounds
    if not isinstance(step, int) and not facts.at_most(1, step):
        return 0
    trips = sym.trip_count(*bounds)
    if not factors:
        return trips
    if factors == (sym.minimum(step, stop - index),):  # Tiles, of which the last is short.
        return sym.maximum(stop - start, 0)
    is_static = all(isinstance(bound, int) for bound in bounds) and trips <= _COUNTED_TRIPS
    if is_static and all(sym.free(size) == {index.name} for size in factors):
        try:
            points = [{index.name: at} for at in range(*bounds)]
            return sum(math.prod(sym.evaluate(size, at) for size in factors) for at in points)
        except tp.Error:  # A size of a branch that this iteration does not take.
            return 0
    return sym.product([trips, *(max(facts.lower(size) or 0, 0) for size in factors)])


class Total:
    """A sum of amounts."""

    def __init__(self) -> None:
        self._scales: dict[Factors, float] = {}

    def add(self, amount: Amount, rate: float = 1) -> None:
        if amount.scale and rate:
            self._scales[amount.factors] = self._scales.get(amount.factors, 0) + amount.scale * rate

    def amounts(self) -> list[Amount]:
        return [Amount(scale, factors) for factors, scale in self._scales.items()]

    def size(self) -> sym.Size:
        """Rounded down."""
        scales = [Fraction(math.floor(scale * 2**20), 2**20) for scale in self._scales.values()]
        unit = math.lcm(*(scale.denominator for scale in scales))
        parts = zip(scales, self._scales, strict=True)
        whole = sum(sym.product((int(scale * unit), *factors)) for scale, factors in parts)
        return sym.norm(whole) if unit == 1 else sym.floordiv(whole, unit)
