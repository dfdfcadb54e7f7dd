"""The `timing` instrument."""

from __future__ import annotations

import sys
from collections import defaultdict

import attrs

import tilepass as tp


@attrs.frozen
class Timing(tp.Instrument):
    """Prints the passes on stderr, slowest first."""

    name = "timing"
    _seconds: defaultdict[str, float] = attrs.field(factory=lambda: defaultdict(float), init=False)

    @tp.hookimpl
    def tilepass_after_pass(self, step: tp.Pass, seconds: float) -> None:
        self._seconds[step.name] += seconds

    @tp.hookimpl
    def tilepass_after_pipeline(self) -> None:
        total = sum(self._seconds.values())
        for name, seconds in [
            *sorted(self._seconds.items(), key=lambda row: -row[1]),
            ("total", total),
        ]:
            print(
                f"{1000 * seconds:9.2f} ms {seconds / (total or 1):5.0%}  {name}", file=sys.stderr
            )
