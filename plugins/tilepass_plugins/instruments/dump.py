"""The `dump` instrument."""

from __future__ import annotations

import sys

import attrs

import tilepass as tp


@attrs.frozen
class Dump(tp.Instrument):
    """Prints the IR on stderr around the passes that you name."""

    name = "dump"
    before: tuple[str, ...] = ()
    """Names of passes, or "all"."""
    after: tuple[str, ...] = ()
    """Names of passes, or "all"."""
    changed: bool = False
    """After every pass that edits the IR."""

    @tp.hookimpl
    def tilepass_before_pipeline(self, passes: list[tp.Pass]) -> None:
        known = ["all", *(step.name for step in passes)]
        for name in (*self.before, *self.after):
            if name not in known:
                raise tp.unknown("pass of the pipeline", name, set(known))

    @tp.hookimpl
    def tilepass_before_pass(self, step: tp.Pass, module: tp.Module) -> None:
        if {"all", step.name} & set(self.before):
            print(f"# before {step.name}\n{module}", file=sys.stderr)

    @tp.hookimpl(tryfirst=True)
    def tilepass_after_pass(self, step: tp.Pass, module: tp.Module, changed: bool) -> None:
        if {"all", step.name} & set(self.after) or (self.changed and changed):
            print(f"# after {step.name}\n{module}", file=sys.stderr)
