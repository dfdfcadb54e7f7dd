"""Holds an outlined program to its contract, by listing every byte that each launch touches."""

import itertools

import numpy as np

import tilepass as tp
from tilepass import sym
from tilepass_plugins.dialects import gm, tensor
from tilepass_plugins.testing import check_passes

OUTLINE = ["partition", "mark-boundaries", "outline"]
PLAN = [*OUTLINE, "plan-launches", "plan-workspace", "estimate-cores"]
TIDY = ["canonicalize", "cse", "dce", "decompose", "canonicalize", "cse"]


def outlined(source, *arguments, passes=PLAN, at=None, **settings):
    """The module after `passes`, each of which must keep the results."""
    module = check_passes(source, passes, *arguments, at=at, **settings)
    known = dict(at or {}) | {
        size.name: extent
        for parameter, array in zip(module.entry.parameters, arguments, strict=False)
        for size, extent in zip(parameter.shape, np.shape(array), strict=True)
        if isinstance(size, sym.Symbol)
    }
    judge(module, known)
    return module


def ops_named(module, name):
    return [op for op in module.walk() if op.name == name]


def launches(module):
    return ops_named(module, "gm.launch")


def judge(module, sizes):
    for kernel in gm.kernels(module):
        _check_form(kernel)
    read, written = set(), set()
    for launch, known in _executed(module.entry.body, dict(sizes)):
        if not sym.evaluate(launch.get("overlap", 0), known):
            read, written = set(), set()
        reads, writes = _touched(launch, module, known)
        assert not (writes & read or writes & written or reads & written), "a race between launches"
        read, written = read | reads, written | writes


def _check_form(kernel):
    ops = list(kernel.walk())
    if kernel["core"] == "cube":
        (product,) = [op for op in ops if op.definition is tensor.matmul]
        a, b = (value.producer.operands[0].buffer for value in product.operands[:2])
        assert 1 in a.strides[-2:] and 1 in b.strides[-2:]
        assert ops[-1].operands[1].buffer.strides[-1] == 1
        return
    shapes = [v.shape for op in ops for v in op.results if isinstance(v.type, tp.TensorType)]
    shapes += [op.operands[1].shape for op in ops if op.definition is gm.store]
    space = tensor.broadcast_shapes(*shapes)
    assert all(len(shape) in (0, len(space)) for shape in shapes)
    folds = [op for op in ops if op.name.startswith("reduce_")]
    assert len({op["axes"] for op in folds}) <= 1
    assert all(op.operands[0].shape[axis] == space[axis] for op in folds for axis in op["axes"])


def _executed(block, known):
    for op in block:
        if op.definition is gm.launch:
            yield op, known
        elif op.definition is tp.IF:
            yield from _executed(op.regions[not sym.evaluate(op["condition"], known)], known)
        elif op.definition is tp.LOOP:
            for index in range(
                *(sym.evaluate(op[key], known) for key in ("start", "stop", "step"))
            ):
                yield from _executed(op.regions[0], known | {op["index"].name: index})


def _addresses(first, shape, strides, size):
    grids = np.indices(shape, sparse=True)
    elements = sum(
        (grid * by for grid, by in zip(grids, strides, strict=True)), np.zeros(shape, int)
    )
    return first + elements[..., None] * size + np.arange(size)


def _touched(launch, module, known):
    kernel = module.functions[launch["callee"]]
    values = [sym.evaluate(size, known) for size in launch["sizes"]]
    own = dict(zip(kernel.size_names, values, strict=True))
    for name, (low, high) in tp.function_facts(kernel).ranges.items():
        assert (low is None or low <= own[name]) and (high is None or own[name] <= high)
    boxes = {}
    for parameter, buffer, record in zip(
        kernel.parameters, launch.operands, gm.records(launch), strict=True
    ):
        raw, valid = tp.map_sizes((record.raw, record.valid), lambda n: sym.evaluate(n, known))
        shared = buffer.producer and buffer.producer.get("offset")
        start = id(buffer) << 16 if shared is None else sym.evaluate(shared, known)
        first = start + sym.evaluate(record.first_element, known) * parameter.dtype.size
        box = _addresses(first, valid, tp.dense_strides(raw), parameter.dtype.size)
        boxes[parameter] = first, set(box.flat)
    accesses = []
    for op in kernel.walk():
        if op.definition in (gm.load, gm.store, gm.gather):
            view = op.operands[op.definition is gm.store]
            first, box = boxes[gm.root_of(view)]
            type = view.type.map_sizes(lambda size: sym.evaluate(size, own))
            first += (
                sym.evaluate(view.producer["offset"], own) * type.dtype.size if view.producer else 0
            )
            addresses = _addresses(first, type.shape, type.strides, type.dtype.size)
            assert box.issuperset(addresses.flat), "a view leaves its record"
            accesses.append((op, addresses))
    for (op, these), (other, those) in itertools.permutations(accesses, 2):
        if op.definition is gm.store and not set(these.flat).isdisjoint(those.flat):
            is_in_place = other.definition is gm.load and np.array_equal(these, those)
            assert is_in_place and kernel["core"] == "vector", "a task reads what it writes"
    return (
        {
            byte
            for op, each in accesses
            if (op.definition is gm.store) == writes
            for byte in each.flat
        }
        for writes in (False, True)
    )
