"""Casts that the target lacks, as chains of those that it has."""

from __future__ import annotations

from collections.abc import Sequence

import tilepass as tp
from tilepass_plugins.dialects.tensor.terms import Term, with_sign
from tilepass_plugins.passes.tensor.legalize_dtypes.ranges import Ranges, fits

F16, F32 = tp.DType.f16, tp.DType.f32
U8, I16, I32 = tp.DType.u8, tp.DType.i16, tp.DType.i32


def legal_cast(op: tp.Operation, x: Term, target: tp.Target, ranges: Ranges) -> Term | None:
    goal, how = op.result.dtype, op.get("round") if x.dtype.is_float else None
    if goal.is_float and how:
        return _to_whole(x, goal, how, target)
    if x.dtype is goal:
        return x
    if target.can_cast(x.dtype, goal):
        return None
    if x.dtype.is_float:
        return _from_float(x, goal, how, target)
    if goal.is_integer and goal.size == x.dtype.size:
        return x.bitcast(goal)
    span = ranges.of(x.value)
    if goal.is_integer and not fits(span, goal):
        if goal.size == 1 and x.dtype.size < 8:
            return (x & 255).cast(U8).bitcast(goal)
        if x.dtype.size == 8 and goal is not I32:
            return x.cast(I32).cast(goal)
    # By way of f32 it rounds twice: harmless for f16, and what NumPy does for bf16.
    stops = [t for t in (F16, F32, I16, I32) if fits(span, t) or (t is F32 and goal.is_float)]
    if not (route := _route(x.dtype, goal, stops, target)):
        return None
    for stop in route:
        x = x.cast(stop)
    return x


def _to_whole(x: Term, goal: tp.DType, how: str, target: tp.Target) -> Term | None:
    if x.dtype is goal and target.can_cast(goal, goal):
        return None
    if (x.dtype, goal) != (F32, F32):
        return x.cast(F32).rounded(how)
    whole = with_sign(abs(x.cast(I32, how).cast(F32)), x)
    return (abs(x) < 2**23).choose(whole, x)


def _from_float(x: Term, goal: tp.DType, how: str | None, target: tp.Target) -> Term | None:
    if goal.is_integer and goal.size < 4:
        return x.cast(I32, how).cast(goal)
    if F32 not in (x.dtype, goal):
        return x.cast(F32).cast(goal, how)
    if how not in (None, "trunc"):  # The scalar pipe only truncates.
        if goal is I32 and not target.can_cast(F32, F32):
            raise tp.Error(f"{target.name} cannot round f32", x.builder.location)
        return x.rounded(how).cast(goal)
    return None


def _route(
    start: tp.DType, goal: tp.DType, stops: Sequence[tp.DType], target: tp.Target
) -> list[tp.DType]:
    """The shortest chain of casts by way of `stops`; empty if there is none."""
    routes = [[start]]
    for route in routes:
        if target.can_cast(route[-1], goal):
            return [*route[1:], goal]
        routes += [[*route, t] for t in stops if t not in route and target.can_cast(route[-1], t)]
    return []
