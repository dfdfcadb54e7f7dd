"""`x[mask]`. Its length depends on values, so all of `x` stands for it, with the mask beside it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

import tilepass as tp
from tilepass_plugins.dialects import tensor
from tilepass_plugins.frontends.numpy import operands
from tilepass_plugins.frontends.numpy.trace import Trace
from tilepass_plugins.frontends.numpy.values import Tensor, fresh

_REDUCTIONS = ("sum", "prod", "mean", "any", "all")
_MOST_STEPS = 8


def unknown_length() -> tp.Error:
    hint = "use np.where, or reduce it, or assign it through the same mask"
    return tp.Error("a mask selects a number of elements that is unknown", hint=hint)


def is_mask(key: Any) -> bool:
    return isinstance(key, Tensor | np.ndarray) and key.dtype == bool


def _spread(trace: Trace, mask: Any, x: Tensor) -> Tensor:
    """The mask of the leading axes of `x`, over all of them."""
    mask = operands.array(trace, mask)
    message = f"the mask {mask} does not fit {x}"
    if mask.ndim > x.ndim:
        raise tp.Error(message)
    for size, wanted in zip(mask.dims, x.dims, strict=False):
        operands.same_size(trace, size, wanted, message)
    columns = mask[(..., *[None] * (x.ndim - mask.ndim))].read()
    return fresh(trace, operands.spread(trace, columns, x.dims))


def _alike(a: tp.Value, b: tp.Value, steps: int = _MOST_STEPS) -> bool:
    """Whether two values are computed in the same way, as are both masks of `x[x<0] = -x[x<0]`."""
    one, other = a.producer, b.producer
    if a is b or one is None or other is None or not steps:
        return a is b
    return (
        one.definition is other.definition
        and len(one.results) == 1
        and not one.regions
        and (a.type, one.attributes) == (b.type, other.attributes)
        and len(one.operands) == len(other.operands)
        and all(map(partial(_alike, steps=steps - 1), one.operands, other.operands))
    )


class Selection(NDArrayOperatorsMixin):
    """What `x[mask]` gives. It can be computed with, reduced, and assigned through that mask."""

    def __init__(self, everything: Tensor, mask: Tensor, rank: int) -> None:
        self._everything, self._mask, self._rank = everything, mask, rank

    @classmethod
    def of(cls, trace: Trace, x: Tensor, mask: Any) -> Selection:
        return cls(fresh(trace, x.read()), _spread(trace, mask, x), mask.ndim)

    def _beside(self, x: Any) -> Any:
        """What stands for an operand of the same elements."""
        if not isinstance(x, Selection):
            if np.ndim(x):
                raise unknown_length()
            return x
        if x._rank != self._rank or not _alike(x._mask.read(), self._mask.read()):
            raise unknown_length()
        return x._everything

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        (out,) = options.pop("out", (None,))
        if method != "__call__" or options or ufunc.signature or ufunc.nout > 1:
            raise unknown_length()
        if out is None:
            return Selection(ufunc(*map(self._beside, inputs)), self._mask, self._rank)
        ufunc(*map(self._beside, inputs), out=self._beside(out))
        return out

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        if function.__name__ not in _REDUCTIONS or len(args) != 1 or options.keys() - {"dtype"}:
            raise unknown_length()
        return function(self._everything, where=self._mask, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "dtype":
            return self._everything.dtype
        if name == "astype":
            return lambda dtype: Selection(self._everything.astype(dtype), self._mask, self._rank)
        return partial(getattr(np, name), self) if name in _REDUCTIONS else self._refuse()

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise unknown_length()

    __array__ = __len__ = __bool__ = __float__ = __iter__ = __getitem__ = __setitem__ = _refuse


def assign_through(trace: Trace, x: Tensor, mask: Any, value: Any) -> None:
    """`x[mask] = value`, for a scalar or a selection by the same mask."""
    place = Selection.of(trace, x, mask)
    new = operands.value_of(trace, place._beside(value), x.element)
    new = operands.spread(trace, new, x.dims) if new.shape else new
    x.write(trace.b(tensor.where, place._mask.read(), new, x.read()))
