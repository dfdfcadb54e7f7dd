"""Replaces calls by the bodies of their functions."""

from __future__ import annotations

import itertools

import tilepass as tp
from tilepass import sym


def inline_calls(rewriter: tp.Rewriter) -> None:
    """Leave only the entry function, with every call in it inlined, at any depth."""
    module = rewriter.module
    if len(module.functions) == 1:
        return
    calls, made = [op for op in module.entry.walk() if op.definition is tp.CALL], 0
    while calls:
        call = calls.pop()
        copies = _inline(rewriter, call)
        if (made := made + len(copies)) > tp.limits.OPERATIONS:
            message = f"inlining the calls makes more than {tp.limits.OPERATIONS:,} operations"
            raise tp.Error(message, call.location, "call the function from a tp.loop")
        calls += [op for op in copies if op.definition is tp.CALL]
    for name in [name for name in module.functions if name != module.entry_name]:
        rewriter.remove_function(name)


def _inline(rewriter: tp.Rewriter, call: tp.Operation) -> list[tp.Operation]:
    callee = rewriter.module.functions[call["callee"]]
    values = dict(zip(callee.parameters, call.operands, strict=True))
    sizes = dict(zip(callee.size_names, call["sizes"], strict=True))
    indices = dict.fromkeys(op["index"].name for op in callee.walk() if op.definition is tp.LOOP)
    around = _names_around(call, rewriter.module.entry)
    taken = around | indices.keys()
    for name in indices:
        if name in around:
            free = next(f"{name}{n}" for n in itertools.count(1) if f"{name}{n}" not in taken)
            taken.add(free)
            sizes[name] = sym.symbol(free)
    builder = rewriter.before(call)
    body = [op for op in callee.body if not op.definition.is_terminator]
    copies = [inner for op in body for inner in builder.clone(op, values, sizes).walk()]
    rewriter.replace(call, [values[value] for value in callee.body.yielded])
    return copies


def _names_around(op: tp.Operation, function: tp.Function) -> set[str]:
    names, parent = set(function.size_names), op.parent
    while parent is not None:
        if parent.definition.binds:
            names.update(parent.definition.binds(parent))
        parent = parent.parent
    return names
