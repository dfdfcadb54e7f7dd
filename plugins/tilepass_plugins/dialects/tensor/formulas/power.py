"""Powers, with the special cases of C and NumPy."""

from __future__ import annotations

import math

import tilepass as tp
from tilepass_plugins.dialects.tensor.terms import Term, exp, log, with_sign

_MULTIPLIED_OUT = 32  # Rounding errors grow with the exponent.


def power(x: Term, y: Term) -> Term | None:
    if x.dtype.is_integer:
        return _by_squaring(x, y.number) if y.number is not None and y.number >= 0 else None
    x, y = x.cast(tp.DType.f32), y.cast(tp.DType.f32)
    if (exponent := y.number) is not None and math.isfinite(exponent):
        if exponent % 1:
            return exp(log(x.equals(-math.inf).choose(math.inf, x)) * y)
        if abs(exponent) <= _MULTIPLIED_OUT:
            return _by_squaring(x if exponent >= 0 else 1 / x, abs(int(exponent)))
    if (base := x.number) is not None and 0 < base < math.inf and base != 1:
        value = exp(y * math.log(base))
        return value if base % 1 else _whole_if((y - abs(y).rounded("rint")), value)
    return _general(x, y)


def _by_squaring(x: Term, exponent: int) -> Term:
    value = x if exponent else x.like(1)
    for bit in bin(exponent)[3:]:
        value = value * value * x if bit == "1" else value * value
    return value


def _whole_if(fraction: Term, value: Term) -> Term:
    """A whole number to a natural power is whole; this keeps 3**4 from being 80.99999."""
    return fraction.equals(0).choose(value.rounded("rint"), value)


def _general(x: Term, y: Term) -> Term:
    size, half = abs(x), y * 0.5
    value = exp(y.equals(0).choose(0, size.equals(1).choose(0, log(size) * y)))
    value = _whole_if(abs(x - x.rounded("rint")) + abs(y - abs(y).rounded("rint")), value)
    signed = abs(half - half.rounded("rint")).equals(0.5).choose(with_sign(value, x), value)
    root = x.equals(-math.inf).choose(value, (x < 0).choose(math.nan, value))
    return y.equals(y.rounded("rint")).choose(signed, root)
