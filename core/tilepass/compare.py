"""Compares results: integers exactly, floats within a tolerance."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilepass.config import Tolerances
from tilepass.ir.types import Array, DType, shape_text


def difference(actual: Array, expected: Any, tolerances: Tolerances = Tolerances()) -> str | None:
    """How `actual` differs from `expected`, by the first value that does; None if it agrees."""
    expected = np.asarray(expected)
    if (actual.shape, actual.dtype.name) != (expected.shape, expected.dtype.name):
        found, wanted = (a.dtype.name + shape_text(a.shape) for a in (actual, expected))
        return f"it is {found}, not {wanted}"
    wrong = actual != expected
    if (dtype := DType.of(actual.dtype)).is_float and wrong.any():
        got, want = actual.astype(np.float32), expected.astype(np.float32)
        relative = getattr(tolerances, dtype.name)
        largest = float(np.abs(want).max(where=np.isfinite(want), initial=0))
        with np.errstate(all="ignore"):
            wrong = ~np.isclose(got, want, relative, relative / 10 * largest, equal_nan=True)
    if not wrong.any():
        return None
    first = tuple(map(int, np.unravel_index(np.argmax(wrong), actual.shape)))
    return (
        f"at {shape_text(first)} it is {actual[first]!s}, not {expected[first]!s} "
        f"({np.count_nonzero(wrong):,} of {wrong.size:,} values differ)"
    )
