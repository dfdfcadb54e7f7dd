"""Sizes as text, and their exact values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any

import sympy

from tilepass.errors import Error
from tilepass.sym.nodes import Node, Size, norm

Functions = Callable[[str, list[str]], str]
_INFIX = ("//", "%", "<", "==", "/")


def render(size: Size, name: Callable[[str], str], function: Functions) -> str:
    """`size` in a language with C's `+`, `-` and `*`.

    `name` spells a variable. `function` spells `//`, `%`, `/`, `<`, `==`, `min`, `max` and
    `select` from their arguments' texts, and must give something that binds as tightly as a name.
    """

    def tight(part: Any) -> str:
        whole = loose(part)
        is_atom = isinstance(part, Node) or part.is_Symbol or (part.is_Integer and part.p >= 0)
        return whole if is_atom else f"({whole})"

    def loose(part: Any) -> str:
        if part.is_Integer:
            return str(part.p)
        if part.is_Symbol:
            return name(part.name)
        if isinstance(part, Node):
            spell = tight if part.spelling in ("//", "%") else loose
            return function(part.spelling, [spell(argument) for argument in part.args])
        if part.is_Add:
            texts = [loose(term) for term in sorted(part.args, key=lambda term: term.is_Number)]
            first, *rest = sorted(texts, key=lambda term: term[0] == "-")
            return first + "".join(f" - {t[1:]}" if t[0] == "-" else f" + {t}" for t in rest)
        factor, rest = part.as_coeff_Mul()
        above = [str(abs(factor.p))] if abs(factor.p) != 1 else []
        below = [str(factor.q)] if factor.q != 1 else []
        for item in () if rest == 1 else sympy.Mul.make_args(rest):
            base, power = item.args if item.is_Pow else (item, 1)
            (above if power > 0 else below).extend([tight(base)] * abs(int(power)))
        whole = "*".join(above) or "1"
        if below:
            whole = function("/", [whole, below[0] if len(below) == 1 else f"({'*'.join(below)})"])
        return "-" + whole if factor.p < 0 else whole

    return str(size) if isinstance(size, int) else loose(size)


def _in_ir(spelling: str, arguments: list[str]) -> str:
    if spelling in _INFIX:
        return f"({arguments[0]} {spelling} {arguments[1]})"
    return f"{spelling}({', '.join(arguments)})"


@lru_cache(maxsize=1 << 14)
def text(size: Size) -> str:
    """`size` as IR text and messages write it."""
    whole = render(size, str, _in_ir)
    return whole[1:-1] if isinstance(size, Node) and size.spelling in _INFIX else whole


def _in_python(spelling: str, arguments: list[str]) -> str:
    if spelling == "select":
        return "({1} if {0} else {2})".format(*arguments)
    if spelling in ("<", "=="):
        return f"(1 if {_in_ir(spelling, arguments)} else 0)"
    return _in_ir("Fraction" if spelling == "/" else spelling, arguments)


def python_source(size: Size, name: Callable[[str], str]) -> str:
    """`size` as a Python expression, in which `name` spells each variable."""
    return render(size, name, _in_python)


@lru_cache(maxsize=1 << 14)
def _compiled(size: Size) -> Callable[[Mapping[str, int]], int]:
    source = python_source(size, lambda name: f"sizes[{name!r}]")  # Names stay string literals.
    return eval(f"lambda sizes: {source}", {"Fraction": Fraction})  # type: ignore[no-any-return]


def evaluate(size: Size, sizes: Mapping[str, int]) -> int:
    """The value of `size`, in exact integers."""
    if type(size) is int:
        return size
    try:
        return _compiled(size)(sizes)
    except KeyError as error:
        raise Error(f"the size '{error.args[0]}' has no value") from None
    except ZeroDivisionError:
        raise Error(f"division by zero in the size {text(size)}") from None


@lru_cache(maxsize=1 << 14)
def free(size: Size) -> frozenset[str]:
    """The names of the variables in `size`."""
    if isinstance(size, int):
        return frozenset()
    return frozenset((size.name,)) if size.is_Symbol else frozenset().union(*map(free, size.args))


@lru_cache(maxsize=1 << 14)
def is_whole(size: Size) -> bool:
    """Whether `size` is free of `/`, which only the repeats of a view may hold."""
    if isinstance(size, int) or size.is_Integer:
        return True
    is_fraction = size.is_Rational or (size.is_Pow and size.exp < 0)
    return not is_fraction and all(map(is_whole, size.args))


def substitute(size: Size, sizes: Mapping[str, Size]) -> Size:
    """`size` with some variables replaced, all at once, and simplified."""
    if isinstance(size, int):
        return size
    names = free(size)
    known = [sizes[name] for name in names if name in sizes]
    if not known:
        return norm(size)
    if len(known) == len(names) and all(type(value) is int for value in known):
        value: Any = evaluate(size, sizes)
        return value if type(value) is int else norm(sympy.Rational(value))
    if size.is_Symbol:
        return norm(known[0])
    if isinstance(size, Node) and size.spelling == "select":
        condition = substitute(size.args[0], sizes)
        if isinstance(condition, int):  # The other side may divide by zero.
            return substitute(size.args[1 if condition else 2], sizes)
    return norm(size.func(*(substitute(argument, sizes) for argument in size.args)))
