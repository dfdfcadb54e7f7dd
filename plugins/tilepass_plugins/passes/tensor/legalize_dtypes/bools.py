"""Bools: a byte in memory, and a comparison or a float of 0 or 1 wherever one is computed on."""

from __future__ import annotations

import attrs

import tilepass as tp
from tilepass import sym
from tilepass_plugins.dialects import tensor
from tilepass_plugins.dialects.tensor.terms import Comparison, Operand, Term

BOOL, U8, F16, F32 = tp.DType.bool, tp.DType.u8, tp.DType.f16, tp.DType.f32
_COMPARISONS = frozenset((tensor.eq, tensor.ne, tensor.lt, tensor.le, tensor.gt, tensor.ge))
_LOGIC = frozenset((tensor.logical_and, tensor.logical_or, tensor.logical_xor, tensor.logical_not))
_ALWAYS = _COMPARISONS | _LOGIC | {tensor.where, tensor.reduce_any, tensor.reduce_all}


@attrs.frozen
class _Truth:
    """A bool tensor: `a MODE b`, or its opposite."""

    mode: str
    a: tp.Value
    b: tp.Value
    is_negated: bool = False
    is_number: bool = False
    """`a` is 0 or 1, and is the truth itself."""


class Bools:
    """Remembers what each bool stands for, so that its bytes are made only if they are stored."""

    def __init__(self, target: tp.Target) -> None:
        self.carrier = F16 if target.supports("cmp", F16) and target.supports("sel", F16) else F32
        self.truths: dict[tp.Value, _Truth] = {}

    @staticmethod
    def is_computed_on(op: tp.Operation) -> bool:
        if op.definition is tensor.cast or op.definition is tensor.choose:
            return BOOL in (op.result.dtype, op.operands[0].dtype)
        return op.definition in _ALWAYS

    def rewrite(self, op: tp.Operation, operands: list[Term]) -> Term:
        definition, x, dtype = op.definition, operands[0], op.result.dtype
        if definition in _COMPARISONS:
            return self._stored(x, self._compare(op.name, *operands), op.result.shape)
        if definition is tensor.choose:
            return self._where(op, self._compare(op["mode"], *operands[:2]), *operands[2:])
        if definition is tensor.where:
            return self._where(op, self._truth(x), *operands[1:])
        if definition is tensor.cast:
            if dtype is BOOL:
                return self._stored(x, self._truth(x), x.shape)
            truth = self._truth(x)
            return self._number(x) if truth.is_number else _choose(x, truth, 1, 0, dtype)
        if definition is tensor.logical_not:
            truth = self._truth(x)
            opposite = attrs.evolve(truth, is_negated=not truth.is_negated, is_number=False)
            return self._stored(x, opposite, x.shape)
        if definition in _LOGIC:
            return self._stored(x, _positive(self._logic(definition, *operands)), op.result.shape)
        return self._stored(x, self._reduction(op, x), op.result.shape)

    def _truth(self, x: Term) -> _Truth:
        if x.dtype is not BOOL:
            return _Truth("eq", x.value, x.like(0).value, is_negated=True)
        if x.value in self.truths:
            return self.truths[x.value]
        if (uniform := tensor.scalar_of(x.value)) is not None:
            held = sym.all_of(uniform) if isinstance(uniform, sym.Expr) else bool(uniform)
            return _positive(x.like(held, self.carrier))
        return _positive(x.bitcast(U8).cast(self.carrier))

    def _number(self, x: Term) -> Term:
        truth = self._truth(x)
        if truth.is_number:
            return Term(x.builder, truth.a)
        return _choose(x, truth, 1, 0, self.carrier)

    def _stored(self, at: Term, truth: _Truth, shape: tp.Shape) -> Term:
        own = Term(at.builder, truth.a)
        number = own if truth.is_number else _choose(at, truth, 1, 0, self.carrier)
        stored = number.cast(U8).broadcast(shape).bitcast(BOOL)
        self.truths[stored.value] = truth
        return stored

    def _compare(self, mode: str, a: Term, b: Term) -> _Truth:
        if a.dtype is BOOL:
            a, b = self._number(a), self._number(b)
        # The hardware has "not equal" only as a second step.
        return _Truth("eq" if mode == "ne" else mode, a.value, b.value, is_negated=mode == "ne")

    def _where(self, op: tp.Operation, truth: _Truth, then: Term, otherwise: Term) -> Term:
        if then.dtype is not BOOL:
            return _choose(then, truth, then, otherwise)
        number = _choose(then, truth, self._number(then), self._number(otherwise))
        return self._stored(then, _positive(number), op.result.shape)

    def _logic(self, definition: tp.OpDef, a: Term, b: Term) -> Term:
        if definition is tensor.logical_xor:
            return abs(self._number(a) - self._number(b))
        is_and, truth, other = definition is tensor.logical_and, self._truth(a), self._number(b)
        if truth.is_number:
            return self._number(a).apply(tensor.minimum if is_and else tensor.maximum, other)
        return _choose(a, truth, other, 0) if is_and else _choose(a, truth, 1, other)

    def _reduction(self, op: tp.Operation, x: Term) -> _Truth:
        is_any, number = op.definition is tensor.reduce_any, self._number(x).broadcast(x.shape)
        if isinstance(count := tensor.reduced_count(op), int) and count:
            extreme = tensor.reduce_max if is_any else tensor.reduce_min
            return _positive(number.apply(extreme, axes=op["axes"]))
        # Only a sum exists for no elements.
        total = (number if is_any else number - 1).cast(F32)
        total = total.apply(tensor.reduce_sum, axes=op["axes"])
        return _Truth("eq", total.value, total.like(0).value, is_negated=is_any)


def _positive(number: Term) -> _Truth:
    return _Truth("gt", number.value, number.like(0).value, is_number=True)


def _choose(
    at: Term, truth: _Truth, then: Operand, otherwise: Operand, dtype: tp.DType | None = None
) -> Term:
    comparison = Comparison(truth.mode, Term(at.builder, truth.a), Term(at.builder, truth.b))
    return comparison.choose(*((otherwise, then) if truth.is_negated else (then, otherwise)), dtype)
