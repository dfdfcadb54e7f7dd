"""The `numpy` front end: runs a kernel on stand-ins that record what is done to them.

`values` has the stand-ins, `trace` the memory behind them, and `views` the ways of seeing it.
Python cannot overload `for` and `if`, so `rewrite` first turns them into calls of `runtime`, which
hands them to `loops` and `branches`. The other modules translate NumPy's functions.
"""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import tilepass as tp
from tilepass_plugins.frontends.numpy.entry import call_by_position, translate_kernel
from tilepass_plugins.frontends.numpy.sources import SOURCE, beside, find_kernel

for _name in "operators", "reductions", "indexing", "creation", "products", "einsum", "derived":
    importlib.import_module(f"{__name__}.{_name}")


class NumPy(tp.Frontend):
    """Reads a NumPy function: a `@tp.kernel`, or FILE.py[:function]."""

    name = "numpy"

    def accepts(self, source: object) -> bool:
        return isinstance(source, tp.Kernel) or (
            isinstance(source, str) and SOURCE.fullmatch(source) is not None
        )

    def load(self, source: Any, sizes: Mapping[str, int]) -> tp.Program:
        if isinstance(source, str) and (match := SOURCE.fullmatch(source)):
            with beside(path := Path(match["file"])):
                return self.load(find_kernel(path, match["function"]), sizes)
        oracle = partial(call_by_position, source, source.function)
        return tp.Program(translate_kernel(source, sizes), oracle, "NumPy")
