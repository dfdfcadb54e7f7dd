"""How many tasks would run at once on a chip with cores to spare."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import tilepass as tp


class Task(NamedTuple):
    is_cube: bool
    latency: int
    predecessors: Iterable[object] = ()

    @property
    def duration(self) -> int:
        return max(self.latency, 1)


def start_times(tasks: Mapping[object, Task]) -> dict[object, int]:
    """Each task starts when its last predecessor ends."""
    graph = {name: list(task.predecessors) for name, task in tasks.items()}
    starts: dict[object, int] = {}
    try:
        for name in graphlib.TopologicalSorter(graph).static_order():
            starts[name] = max((starts[p] + tasks[p].duration for p in graph[name]), default=0)
    except graphlib.CycleError as error:
        names = ", ".join(map(str, error.args[1][1:]))
        raise tp.Error(f"the tasks {names} each wait for another of them") from None
    return starts


def peak_cores(timed: Iterable[tuple[Task, int]]) -> tuple[int, int]:
    """The most cube tasks at one time, and the most vector tasks, given each task's start."""
    events = []
    for task, start in timed:
        events += [(start, 1, task.is_cube), (start + task.duration, -1, task.is_cube)]
    running, peak = [0, 0], [0, 0]
    for _, change, is_cube in sorted(events):  # Ends sort first, so neighbours share a core.
        running[is_cube] += change
        peak[is_cube] = max(peak[is_cube], running[is_cube])
    return peak[True], peak[False]
