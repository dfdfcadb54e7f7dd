"""Casts that change nothing, and chains of casts whose first step loses nothing."""

from __future__ import annotations

import tilepass as tp
from tilepass import sym
from tilepass_plugins.dialects import tensor

_EXACT_IN = {
    "bool": ("i8", "u8", "i16", "i32", "i64", "f16", "bf16", "f32"),
    "i8": ("i16", "i32", "i64", "f16", "bf16", "f32"),
    "u8": ("i16", "i32", "i64", "f16", "bf16", "f32"),
    "i16": ("i32", "i64", "f32"),
    "i32": ("i64",),
    "f16": ("f32",),
    "bf16": ("f32",),
}


def before_widening(value: tp.Value) -> tp.Value | None:
    """What `value` was cast from, if that cast kept every number."""
    if (op := value.made_by(tensor.cast)) and "round" not in op.attributes:
        source = op.operands[0]
        return source if value.dtype.name in _EXACT_IN.get(source.dtype.name, ()) else None
    return None


@tp.pattern(tensor.cast)
def cast_to_itself(op: tp.Operation, _: tp.Builder) -> tp.Value | None:
    if "round" in op.attributes:
        return None
    sources = op.operands[0], before_widening(op.operands[0])
    return next((x for x in sources if x and x.dtype is op.result.dtype), None)


@tp.pattern(tensor.cast)
def cast_of_sizes(op: tp.Operation, builder: tp.Builder) -> tp.Value | None:
    """Positions and sizes are made in the type that is wanted."""
    source = op.operands[0].made_by(tensor.iota, tensor.full)
    if source is None or source.result.dtype is not tp.DType.i64:
        return None
    is_size = source.definition is tensor.iota or isinstance(source["value"], sym.Expr)
    if not is_size or op.result.dtype not in (tp.DType.i32, tp.DType.f32):
        return None
    return builder(source.definition, type=op.result.type, **source.attributes)


@tp.pattern(tensor.cast)
def cast_of_widened(op: tp.Operation, builder: tp.Builder) -> tp.Value | None:
    source = before_widening(op.operands[0])
    return source and builder(tensor.cast, source, **op.attributes)


@tp.pattern(tensor.bitcast)
def bitcast_chain(op: tp.Operation, builder: tp.Builder) -> tp.Value | None:
    (x,) = op.operands
    if x.dtype is op.result.dtype:
        return x
    inner = x.made_by(tensor.bitcast)
    return builder(tensor.bitcast, inner.operands[0], **op.attributes) if inner else None


@tp.pattern(tensor.view_type)
def view_type_of_one_size(op: tp.Operation, builder: tp.Builder) -> tp.Value | None:
    """As a bitcast it stays inside a fused chain."""
    (x,) = op.operands
    is_alike = x.dtype.size == op.result.dtype.size
    return builder(tensor.bitcast, x, **op.attributes) if is_alike else None


PATTERNS = (cast_to_itself, cast_of_sizes, bitcast_chain)
GENERAL_PATTERNS = (cast_of_widened, view_type_of_one_size)
