"""What can be proved about sizes from the ranges of their variables."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

import attrs

from tilepass.sym import nodes
from tilepass.sym.evaluation import free, text
from tilepass.sym.nodes import Size, norm, terms

Linear = dict[Size, Any]
_STEPS = 400  # A proof that needs more gives up, which is always safe.


@attrs.frozen(eq=False)
class Facts:
    """Ranges of variables, and conditions that hold. Answers are sound, but not complete."""

    ranges: Mapping[str, tuple[Size | None, Size | None]] = attrs.field(factory=dict)
    """Inclusive bounds, each in terms of the variables before it."""
    non_negative: tuple[Size, ...] = ()
    _known: dict[Size, int | None] = attrs.field(factory=dict, init=False)

    @classmethod
    def of_sizes(cls, names: Iterable[str]) -> Facts:
        """Only that these variables are not negative."""
        return cls(dict.fromkeys(names, (0, None)))

    def within(self, name: str, low: Size | None, high: Size | None) -> Facts:
        """These facts, and `low <= name <= high`."""
        return Facts({**self.ranges, name: (low, high)}, self.non_negative)

    def in_loop(self, index: str, start: Size, stop: Size, step: Size) -> Facts:
        """The facts inside `for index in range(start, stop, step)`."""
        step = norm(step)
        if isinstance(step, int) and step:
            span = stop - 1 - start if step > 0 else start - stop - 1
            last = norm(start + step * nodes.floordiv(span, abs(step)))
            return self.within(index, *((start, last) if step > 0 else (last, start)))
        if self.at_most(1, step):
            return self.within(index, start, stop - 1)
        return self.within(index, nodes.minimum(start, stop + 1), nodes.maximum(start, stop - 1))

    def assuming(self, condition: Size) -> Facts:
        """These facts, and that `condition` is true."""
        gained: list[Size] = []
        conjunction = isinstance(condition, nodes.Min) and nodes.is_truth(condition)
        for part in condition.args if conjunction else (condition,):  # type: ignore[union-attr]
            if isinstance(part, nodes.Less):
                gained.append(part.args[1] - part.args[0] - 1)
            elif isinstance(part, nodes.Equal):
                gained += [part.args[1] - part.args[0], part.args[0] - part.args[1]]
        return Facts(self.ranges, (*self.non_negative, *gained))

    def lower(self, size: Size) -> int | None:
        """A constant that `size` is never below."""
        if isinstance(size := norm(size), int):
            return size
        if size not in self._known:
            self._known[size] = None  # A fact may lead back to this very question.
            form = terms(size)
            forms = [form, *(_plus(form, fact, -1) for fact in self.non_negative)]
            best = max(self._least(each, [_STEPS]) for each in forms)
            self._known[size] = None if best == -math.inf else math.ceil(best)
        return self._known[size]

    def upper(self, size: Size) -> int | None:
        """A constant that `size` is never above."""
        low = self.lower(-size)
        return None if low is None else -low

    def at_most(self, a: Size, b: Size) -> bool:
        """Whether `a <= b` always."""
        low = self.lower(b - a)
        return low is not None and low >= 0

    def equal(self, a: Size, b: Size) -> bool:
        """Whether `a == b` always."""
        return nodes.same(a, b) or (self.at_most(a, b) and self.at_most(b, a))

    def simplify(self, size: Size) -> Size:
        """`size` without the comparisons that these facts decide."""
        if isinstance(size := norm(size), int) or not size.args:
            return size
        parts = [self.simplify(argument) for argument in size.args]
        if isinstance(size, nodes.Min | nodes.Max):
            sign = 1 if isinstance(size, nodes.Min) else -1
            for part in parts[::-1]:
                others = [other for other in parts if other is not part]
                if any(self.at_most(sign * other, sign * part) for other in others):
                    parts = others
        elif isinstance(size, nodes.Less | nodes.Equal):
            a, b = parts
            is_less = isinstance(size, nodes.Less)
            if self.at_most(a + 1, b):
                return int(is_less)
            if self.at_most(b if is_less else b + 1, a):
                return 0
            if not is_less and self.equal(a, b):
                return 1
        elif isinstance(size, nodes.FloorDiv | nodes.Mod):
            if parts[1] == 0:  # Perhaps never evaluated: the error can wait.
                return size
            if self.at_most(0, parts[0]) and self.at_most(parts[0] + 1, parts[1]):
                return parts[0] if isinstance(size, nodes.Mod) else 0
        return norm(size.func(*parts))

    def _least(self, form: Linear, steps: list[int]) -> Any:
        """A lower bound of `form`, by bounding its unknowns away, latest variable first."""
        unknowns = [unknown for unknown in form if not isinstance(unknown, int)]
        if not unknowns:
            return form.get(1, 0)
        steps[0] -= 1
        if steps[0] < 0:
            return -math.inf
        unknown = max(unknowns, key=self._priority) if len(unknowns) > 1 else unknowns[0]
        rest = dict(form)
        factor = rest.pop(unknown)
        every, bounds = self._bounds(unknown, below=factor > 0)
        found = [self._least(_plus(rest, size, factor * scale), steps) for size, scale in bounds]
        return min(found) if every else max(found, default=-math.inf)

    def _priority(self, unknown: Size) -> tuple[int, int, str]:
        names, spelled = free(unknown), text(unknown)
        latest = max((at for at, name in enumerate(self.ranges) if name in names), default=-1)
        return latest, len(spelled), spelled

    def _bounds(self, unknown: Any, below: bool) -> tuple[bool, list[tuple[Size, Any]]]:
        """Scaled bounds of one side of `unknown`, and whether they are cases that all must hold."""
        if unknown.is_Symbol:
            bound = self.ranges.get(unknown.name, (None, None))[not below]
            return False, [] if bound is None else [(bound, 1)]
        parts = [norm(argument) for argument in unknown.args]
        if isinstance(unknown, nodes.Min | nodes.Max):
            return isinstance(unknown, nodes.Min) == below, [(part, 1) for part in parts]
        if isinstance(unknown, nodes.Select):
            return True, [(part, 1) for part in parts[1:]]
        if isinstance(unknown, nodes.Less | nodes.Equal):
            return False, [(int(not below), 1)]
        if isinstance(unknown, nodes.FloorDiv | nodes.Mod) and self.at_most(1, parts[1]):
            a, b = parts
            if isinstance(unknown, nodes.FloorDiv) and isinstance(b, int):
                end = self.lower(a) if below else self.upper(a)
                whole = [] if end is None else [(end // b, 1)]
                return False, [(a - b + 1 if below else a, Fraction(1, b)), *whole]
            natural = [(0 if below else a, 1)] if self.at_most(0, a) else []
            if isinstance(unknown, nodes.Mod):
                return False, [(0, 1)] if below else [(b - 1, 1), *natural]
            return False, natural
        if unknown.is_Pow and parts[1] > 0:
            parts = [parts[0]] * parts[1]
        elif not unknown.is_Mul:
            return False, []
        if not all(self.at_most(0, part) for part in parts):
            return False, []
        ends = [self.lower(part) if below else self.upper(part) for part in parts]
        return False, [
            (end * nodes.product(parts[:at] + parts[at + 1 :]), 1)
            for at, end in enumerate(ends)
            if end is not None
        ]


def _plus(form: Linear, size: Size, scale: Any) -> Linear:
    total = dict(form)
    for unknown, factor in terms(size).items():
        total[unknown] = total.get(unknown, 0) + factor * scale
    return {unknown: factor for unknown, factor in total.items() if factor}
