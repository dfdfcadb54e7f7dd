"""Floor division and the two remainders."""

from __future__ import annotations

import math

import numpy as np

import tilepass as tp
from tilepass_plugins.dialects.tensor.terms import Term, with_sign

F32, I32 = tp.DType.f32, tp.DType.i32
_TOP_12_BITS = -(1 << 12)
_BITS_A_STEP = 22


def _halves(x: Term) -> list[Term]:
    """Parts of 12 bits each, whose products are exact."""
    if (number := x.number) is not None:
        high = float((np.float32(number).view(np.int32) & _TOP_12_BITS).view(np.float32))
        return [x] if high == number else [x.like(high), x.like(number - high)]
    top = (x.bitcast(I32) & _TOP_12_BITS).bitcast(F32)
    return [top, x - top]


def _exact_fmod(a: Term, b: Term, quotient_bits: int) -> Term:
    """Long division: what a rounded quotient leaves over is exact, and is divided again."""
    size, rest = abs(b) if b.number is None else b.like(abs(b.number)), abs(a)
    parts, steps = _halves(size), math.ceil(quotient_bits / _BITS_A_STEP)
    if size.number is not None and size.number >= 1 and math.frexp(size.number)[0] == 0.5:
        left = rest - (rest / size).rounded("trunc") * size
        return with_sign(left, a)
    left = rest
    for _ in range(steps):
        for digit in _halves((left / size).rounded("trunc")):
            for part in parts:
                left = left - digit * part
    left = (left < 0).choose(left + size, abs(left))
    return with_sign((rest < size).choose(rest, left), a)


def _float_fmod(a: Term, b: Term) -> Term:
    return _exact_fmod(a.cast(F32), b.cast(F32), 40 if a.dtype is tp.DType.f16 else 128)


def _side(b: Term) -> Term:
    return with_sign(b.like(1), b) if b.number is None else b.like(math.copysign(1, b.number))


def _shift_of(b: Term) -> int | None:
    number = b.number
    return number.bit_length() - 1 if number and number > 0 and number.bit_count() == 1 else None


def fmod(a: Term, b: Term) -> Term | None:
    return _float_fmod(a, b) if a.dtype.is_float else None


def remainder(a: Term, b: Term) -> Term | None:
    if a.dtype.is_integer:
        return None if _shift_of(b) is None else a & (b.number - 1)
    left, b = _float_fmod(a, b), b.cast(F32)
    return with_sign(abs((left * _side(b) < 0).choose(left + b, left)), b)


def floor_div(a: Term, b: Term) -> Term | None:
    if a.dtype.is_integer:
        return None if (shift := _shift_of(b)) is None else a >> shift
    a, b = a.cast(F32), b.cast(F32)
    left, plain = _exact_fmod(a, b, 26), a / b
    quotient = (a - left) / b
    quotient = (left * _side(b) < 0).choose(quotient - 1, quotient)
    whole = quotient.rounded("floor")
    whole = (quotient - whole > 0.5).choose(whole + 1, whole)
    # A huge quotient is whole already, and an infinite `a` leaves none unless `b` is zero.
    return b.equals(0).choose(plain, (abs(plain) < 2**25).choose(whole, plain + a * 0))
