"""Sizes: plain ints when static, sympy expressions when symbolic.

Use `+`, `-` and `*` on sizes directly, and this module for everything else: sympy's own `//`,
`%`, `Min` and `Max` are slow or wrong on integers. Division and remainder floor, as in Python.
A condition is a size too, and is true when it is not zero.
"""

from tilepass.sym.evaluation import (
    evaluate,
    free,
    is_whole,
    python_source,
    render,
    substitute,
    text,
)
from tilepass.sym.facts import Facts
from tilepass.sym.nodes import (
    Expr,
    Size,
    Symbol,
    align_up,
    all_of,
    any_of,
    ceildiv,
    equal,
    floordiv,
    less,
    less_equal,
    logical_not,
    maximum,
    minimum,
    mod,
    norm,
    product,
    ratio,
    same,
    select,
    symbol,
    terms,
    trip_count,
)

__all__ = [
    "Expr", "Facts", "Size", "Symbol", "align_up", "all_of", "any_of", "ceildiv", "equal",
    "evaluate", "floordiv", "free", "is_whole", "less", "less_equal", "logical_not", "maximum",
    "minimum", "mod", "norm", "product", "python_source", "ratio", "render", "same", "select",
    "substitute", "symbol", "terms", "text", "trip_count",
]  # fmt: skip
