"""The `schedule` pass."""

from __future__ import annotations

from typing import NamedTuple

import attrs

import tilepass as tp
from tilepass import sym
from tilepass_plugins.analyses.tile_sizes import Fit, Sizer, rooms
from tilepass_plugins.dialects import axis
from tilepass_plugins.passes.axis.schedule.candidates import Candidate, Candidates

_WORTH_A_VARIANT = 0.9


@attrs.frozen
class Schedule(tp.Pass):
    """Choose each graph's loops and tile axes, by costing a few candidates.

        schedule=["z0", "z1"]      ->      schedule=["z0TB", "z0Tb", "z0t", "z1"], vectorized=["z0t", "z1"]

    A tile's pitch is a constant. So where rows have a dynamic length the graph becomes a chain of
    variants, `if (condition=length <= most)`, each scheduled for its own range of lengths.
    A graph that is vectorized already keeps its schedule.
    """

    name = "schedule"
    requires = ("api-info", "size-vars")
    provides = ("scheduled",)

    row_lengths: tuple[int, ...] = (16, 64, 256, 1024, 4096)
    """The longest row of each variant that may be made. One more variant takes all other rows."""

    def __attrs_post_init__(self) -> None:
        if min(self.row_lengths, default=1) < 1:
            raise tp.Error("each of 'row_lengths' must be 1 or more")

    def run(self, module: tp.Module, context: tp.Context) -> None:
        waiting = [graph for graph in axis.graphs(module) if graph.vectorized is None]
        for graph, room in [(graph, rooms(graph, context)) for graph in waiting]:
            if any(each.root is not each for each in graph.schedule):
                raise graph.refusal(
                    "the graph is split but not vectorized", "finish with vectorize"
                )
            *special, (_, general) = self._variants(graph, context, room)
            for condition, choice in special:
                builder = context.rewriter.before(graph.op)
                branch = builder.branch(condition)
                copy = builder.inside(branch, 0).clone(graph.op, {})
                builder.inside(branch, 1).move(graph.op)
                choice.commit(axis.read(graph.kernel, copy), context, condition)
            general.commit(graph, context, 1)

    def _variants(
        self, graph: axis.Graph, context: tp.Context, room: list[int]
    ) -> list[tuple[sym.Size, _Choice]]:
        """Conditions to try in turn, each with its schedule."""
        row = Candidates.row_axis(graph) if graph.op["size_vars"] else None
        if row is None or graph.bounds(row)[1] is not None:
            return [(1, _choose(graph, context.target, room))]
        lengths = sorted({most for most in self.row_lengths if most >= graph.bounds(row)[0]})
        longest = graph.assuming(sym.less(max(lengths, default=0), row.size))
        variants: list[tuple[sym.Size, _Choice]] = [
            (1, _choose(longest, context.target, room, True))
        ]
        for most in reversed(lengths):
            condition = sym.less_equal(row.size, most)
            choice = _choose(graph.assuming(condition), context.target, room, True)
            if choice.cycles < _WORTH_A_VARIANT * variants[0][1].cycles_at(row, most):
                variants.insert(0, (condition, choice))
        return variants


class _Choice(NamedTuple):
    candidate: Candidate
    sizer: Sizer
    fit: Fit
    losers: list[str]

    @property
    def cycles(self) -> float:
        return self.fit.estimate.cycles

    def cycles_at(self, row: axis.Axis, length: int) -> float:
        """What the same tiles would cost with shorter rows."""
        sizer = Sizer(self.sizer.graph, self.sizer.target, self.sizer.room)
        sizer.sizes[row] = length
        cost = sizer.cost(self.fit.capacities)
        return cost.cycles if cost else float("inf")

    def commit(self, graph: axis.Graph, context: tp.Context, condition: sym.Size) -> None:
        self.candidate.apply(graph)
        graph.capacities = {each.name: size for each, size in self.fit.capacities.items()}
        axis.write(graph, context.rewriter)
        case = "" if condition == 1 else f"if {sym.text(condition)}: "
        rivals = f"; it beat {'; '.join(self.losers)}" if self.losers else "; it had no rival"
        context.remark(f"{case}{self.candidate} ({self.fit.estimate}){rivals}", graph.op.location)


def _choose(
    graph: axis.Graph, target: tp.Target, choices: list[int], must_refine: bool = False
) -> _Choice:
    for room in choices:
        candidates = Candidates(graph, target, room)
        for group in candidates.promising(), [candidates.safest()]:
            found, losers = [], []
            for candidate in group:
                candidate.apply(trial := graph.copy())
                axis.assign_layouts(trial)
                axis.assign_memory(trial)
                sizer = Sizer(trial, target, room)
                if (fit := sizer.first()) is None:
                    losers.append(f"{candidate} (too large)")
                else:
                    found.append(_Choice(candidate, sizer, fit, losers))
            if len(found) > 1 or must_refine:
                close = min((choice.cycles for choice in found), default=0) * 2
                found = [
                    each._replace(fit=each.sizer.improved(each.fit))
                    if each.cycles <= close
                    else each
                    for each in found
                ]
            if found:
                best, *rest = sorted(found, key=lambda choice: choice.cycles)
                losers[:0] = [f"{each.candidate} ({each.cycles:,.0f})" for each in rest]
                return best
    raise sizer.problem.at(graph.op.location)
