"""The `verify-each` instrument."""

from __future__ import annotations

from functools import partial

import attrs

import tilepass as tp


@attrs.frozen
class VerifyEach(tp.Instrument):
    """Verifies the IR after every pass, and blames the one that broke it."""

    name = "verify-each"
    round_trip: bool = False
    """Also require that printing, parsing and printing again gives the same text."""

    @tp.hookimpl
    def tilepass_before_pipeline(self, module: tp.Module, context: tp.Context) -> None:
        self._verify(module, context, "the front end")

    @tp.hookimpl(tryfirst=True)
    def tilepass_after_pass(self, step: tp.Pass, module: tp.Module, context: tp.Context) -> None:
        self._verify(module, context, tp.describe_pass(step.name, context), step.name)

    def _verify(self, module: tp.Module, context: tp.Context, who: str, culprit: str = "") -> None:
        try:
            tp.verify(module)
            if self.round_trip:
                _round_trip(module, context)
        except tp.Error as error:
            message = f"{who} left invalid IR: {error.message}"
            raise tp.InternalError(message, error.location, error.hint, culprit) from error


def _round_trip(module: tp.Module, context: tp.Context) -> None:
    text, arrays = str(module), {name: c.array for name, c in module.constants.items()}
    again = str(tp.parse_module(text, partial(context.plugins.get, "dialects"), externals=arrays))
    for before, after in zip(text.split("\n"), again.split("\n"), strict=True):
        if before != after:
            raise tp.Error(f"the line\n{before}\nreads back as\n{after}")
