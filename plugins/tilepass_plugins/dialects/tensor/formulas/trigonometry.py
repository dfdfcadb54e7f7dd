"""Trigonometry. The polynomials are fitted by tests/operations/fits.py."""

from __future__ import annotations

import math
from fractions import Fraction

import tilepass as tp
from tilepass_plugins.dialects.tensor.terms import Term, polynomial, sqrt, with_sign

F32, I32 = tp.DType.f32, tp.DType.i32
SIN = (0.999999994, -0.166666562, 0.00833301391, -0.000198066086, 2.60009559e-06)
ATAN = (
    0.999999901, -0.333319906, 0.199697216, -0.14019467,
    0.099142515, -0.0594857559, 0.0242519137, -0.00469312821,
)  # fmt: skip
_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
# The first two have 11 bits, so their products with 13-bit multiples are exact.
_PI_PARTS = (3.140625, 0.0009675025939941406, 1.5099579897537296e-07)
_WHOLE = 1.5 * 2**23  # Adding it rounds to a whole number, and leaves that in the low bits.
_DIGITS = (100, 71, 42, 13)  # The powers of two at which a large angle is cut.


def _take_turns(x: Term) -> tuple[Term, Term]:
    """Any angle as one below 8192, plus one of about a turn.

    Each 29-bit digit of the angle is multiplied by its place's fraction of a turn in 32-bit fixed
    point, where wrapping drops the whole turns.
    """
    places = _DIGITS[-1:] if x.dtype is tp.DType.f16 else _DIGITS
    x, coarse, fine = x.cast(F32), [], []
    for place in places:
        digit = (x * 2.0**-place).cast(I32)
        taken = digit.cast(F32)
        x = x - taken * 2.0**place
        share = 2 ** (place + 32) / (2 * _PI)
        coarse.append(digit * ((round(share) + 2**31) % 2**32 - 2**31))
        fine.append(taken * float(share - round(share)))
    turns = sum(fine, sum(coarse[1:], coarse[0]).cast(F32))
    return x, turns * (2 * math.pi / 2**32)


def wave(x: Term, extra: Term | None = None, *, cosine: bool) -> Term:
    """The sine or cosine of `x + extra`, for |x| < 8192."""
    half_turns = (x if extra is None else x + extra) * (1 / math.pi)
    shifted = (half_turns + 0.5 if cosine else half_turns) + _WHOLE
    multiple = shifted - _WHOLE - 0.5 if cosine else shifted - _WHOLE
    for part in _PI_PARTS:
        x = x - multiple * part
    x = x if extra is None else x + extra
    value = polynomial(x * x, SIN) * x
    # An odd multiple flips the sign bit.
    return (value.bitcast(I32) + shifted.bitcast(I32) * -(2**31)).bitcast(F32)


def sin(x: Term) -> Term:
    return wave(*_take_turns(x), cosine=False)


def cos(x: Term) -> Term:
    return wave(*_take_turns(x), cosine=True)


def tan(x: Term) -> Term:
    angle = _take_turns(x)
    return wave(*angle, cosine=False) / wave(*angle, cosine=True)


def _atan_within_one(x: Term, scale: int = 1) -> Term:
    return polynomial(x * x, [scale * coefficient for coefficient in ATAN]) * x


def atan(x: Term) -> Term:
    size, unit = abs(x), x.at_most(1).at_least(-1)
    angle = _atan_within_one(unit / size.at_least(1))
    return (size > 1).choose(unit * (math.pi / 2) - angle, angle)


def asin(x: Term) -> Term:
    return _atan_within_one(x / (sqrt((1 - x) * (x + 1)) + 1), scale=2)


def acos(x: Term) -> Term:
    size = abs(x)
    angle = _atan_within_one(sqrt((1 - size) / (size + 1)), scale=2)
    return (x < 0).choose(math.pi - angle, angle)


def atan2(y: Term, x: Term) -> Term:
    across, up = abs(x), abs(y)
    low, high = across.at_most(up), across.at_least(up)
    # Two zeros and two infinities have no quotient.
    angle = _atan_within_one(low.equals(high).choose((high > 0).choose(1, 0), low / high))
    angle = (up > across).choose(math.pi / 2 - angle, angle)
    return with_sign((with_sign(x.like(1), x) < 0).choose(math.pi - angle, angle), y)
