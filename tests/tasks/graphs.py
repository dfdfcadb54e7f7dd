"""Random tensor programs that are mostly layouts, writes, loops and branches."""

import random

import tilepass as tp
from tilepass import sym
from tilepass_plugins.dialects import tensor

N = sym.symbol("n")


class _Writer:
    def __init__(self, seed, dtype, symbolic):
        self.random, self.dtype = random.Random(seed), dtype
        self.sizes = [1, 2, 3, 4, 4, 6, 6] + [N, N, 2 * N] * symbolic
        self.indices = []

    def shape(self):
        return tuple(self.random.choices(self.sizes, k=self.random.choice([1, 2, 2, 2, 3])))

    def pick(self, pool):
        return self.random.choice(pool[-3:] if self.random.random() < 0.6 else pool)

    def like(self, b, pool, shape):
        """A tensor of `shape`."""
        same = [v for v in pool if tp.same_shape(v.shape, shape)]
        if same and self.random.random() < 0.85:
            return self.pick(same)
        type = tp.TensorType(self.dtype, shape)
        if shape and self.random.random() < 0.5:
            axis = self.random.randrange(len(shape))
            return b(tensor.iota, type=type, axis=axis, start=self.random.randrange(3))
        return b(tensor.full, type=type, value=self.random.choice([1, 2, *self.indices]))

    def box(self, shape):
        """Offsets, sizes and steps of a box inside `shape`."""
        axes = []
        for size in shape:
            kind = self.random.randrange(8)
            if kind < 3:
                axes.append((0, size, 1))
            elif kind == 3:
                axes.append(
                    self.random.choice([(size - 1, size, -1), (0, sym.ceildiv(size, 2), 2)])
                )
            elif kind < 6 and self.indices:
                start = sym.minimum(self.random.choice(self.indices), size)
                most = sym.minimum(self.random.choice([1, 2]), size - start)
                axes.append(self.random.choice([(start, most, 1), (start, most, 1), (0, start, 1)]))
            elif isinstance(size, int):
                start = self.random.randrange(max(size, 1))
                axes.append((start, self.random.randint(min(1, size), size - start), 1))
            else:
                axes.append((sym.floordiv(size, 2), size - sym.floordiv(size, 2), 1))
        return [list(part) for part in zip(*axes, strict=True)] or [[], [], []]

    def elementwise(self, b, pool, x):
        if self.random.random() < 0.3:
            return b(self.random.choice([tensor.neg, tensor.absolute]), x)
        shape = [1 if self.random.random() < 0.15 else size for size in x.shape]
        other = self.like(b, pool, shape[self.random.choice([0, 0, 0, 1]) :])
        return b(self.random.choice([tensor.add, tensor.sub, tensor.maximum]), x, other)

    def reduce(self, b, pool, x):
        axes = self.random.sample(range(len(x.shape)), self.random.randint(1, len(x.shape)))
        total = b(tensor.reduce_sum, x, axes=sorted(axes))
        return (
            b(tensor.sub, self.like(b, pool, x.shape), total)
            if self.random.random() < 0.5
            else total
        )

    def transpose(self, b, pool, x):
        return b(tensor.transpose, x, order=self.random.sample(range(len(x.shape)), len(x.shape)))

    def reshape(self, b, pool, x):
        shape, at = list(x.shape), self.random.randrange(len(x.shape))
        kind = self.random.randrange(4)
        if kind == 0:
            self.random.shuffle(shape)
        elif kind == 1 and len(shape) < 4 and sym.mod(shape[at], 2) == 0:
            shape[at : at + 1] = self.random.sample([2, sym.floordiv(shape[at], 2)], 2)
        elif kind == 2 and len(shape) < 4:
            shape.insert(at, 1)
        else:
            shape[at : at + 2] = [sym.product(shape[at : at + 2])]
        return b(tensor.reshape, x, shape=shape)

    def broadcast(self, b, pool, x):
        shape = [self.random.choice(self.sizes) if size == 1 else size for size in x.shape]
        return b(tensor.broadcast, x, shape=[2] * (len(shape) < 3) + shape)

    def view(self, b, pool, x):
        offset, shape, step = self.box(x.shape)
        return b(tensor.view, x, offset=offset, shape=shape, step=step)

    def windows(self, b, pool, x):
        axis = self.random.randrange(len(x.shape))
        if len(x.shape) > 3:
            return x
        stride = self.random.randint(1, 2)
        return b(tensor.windows, x, axes=[axis], size=[2], stride=[stride], dilation=[1])

    def retype(self, b, pool, x):
        if not self.dtype.is_integer:
            return x
        halves = b(tensor.view_type, x, dtype="i16")
        if self.random.random() < 0.5:
            return b(tensor.view_type, b(tensor.neg, halves), dtype=self.dtype.name)
        return b(tensor.cast, halves, dtype=self.dtype.name)

    def assemble(self, b, pool, x):
        offset, shape, step = self.box(x.shape)
        kind = self.random.randrange(4)
        source = self.like(b, pool, shape)
        if kind < 2:
            source = b(tensor.view, x, offset=offset, shape=shape, step=step)
        if kind == 1:
            source = self.assemble(b, pool, source)
        elif kind < 3:
            source = self.elementwise(b, pool, source)
        return b(tensor.assemble, x, source, offsets=[offset], steps=[step])

    def concat(self, b, pool, x):
        axis, parts = self.random.randrange(len(x.shape)), [x, self.like(b, pool, x.shape)]
        shape = [2 * size if at == axis else size for at, size in enumerate(x.shape)]
        second = [int(at == axis) for at in range(len(shape))]
        offsets, steps = [[0] * len(shape), second], [[1 + n for n in second]] * 2
        if self.random.random() < 0.7:
            offsets[1], steps = [n * x.shape[axis] for n in second], None
        whole = b(tensor.empty, type=tp.TensorType(self.dtype, shape))
        return b(tensor.assemble, whole, *parts, offsets=offsets, steps=steps)

    def gather(self, b, pool, x):
        axis = self.random.randrange(len(x.shape))
        if not isinstance(x.shape[axis], int) or not x.shape[axis]:
            return x
        along = self.random.random() < 0.5
        shape = [x.shape[axis] if at == axis else size for at, size in enumerate(x.shape)]
        type = tp.TensorType(tp.DType.i32, shape if along else [x.shape[axis]])
        indices = b(tensor.iota, type=type, axis=axis * along, start=-1, step=-1)
        return b(tensor.take_along if along else tensor.gather, x, indices, axis=axis)

    def matmul(self, b, pool, x):
        if len(x.shape) < 2:
            return x
        order = [*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2]
        other = b(tensor.transpose, self.like(b, pool, x.shape), order=order)
        if self.random.random() < 0.5:
            other = self.like(b, pool, (x.shape[-1], self.random.choice(self.sizes)))
        return b(tensor.matmul, x, other, dtype=self.dtype.name)

    def loop(self, b, pool, x):
        index, carried = sym.symbol(f"i{len(self.indices)}"), [x, self.pick(pool)]
        bounds = [(0, 3, 1), (0, 4, 2), (2, -1, -1), (1, 1, 1), (0, self.sizes[-1], 2)]
        op = b.loop(index, *self.random.choice(bounds), carried[: self.random.randint(1, 2)])
        self.indices.append(index)
        self.region(b.inside(op), pool + list(op.regions[0].arguments), op.regions[0].arguments)
        self.indices.pop()
        pool += op.results[1:]
        return op.results[0]

    def branch(self, b, pool, x):
        subject = self.random.choice([*self.indices, self.sizes[-1]])
        starts = [x, self.pick(pool)][: self.random.randint(1, 2)]
        op = b.branch(sym.less(subject, self.random.randint(1, 3)), [v.type for v in starts])
        for region in 0, 1:
            self.region(b.inside(op, region), pool + starts, starts)
        pool += op.results[1:]
        return op.results[0]

    def region(self, b, pool, starts):
        self.statements(b, pool, self.random.randrange(4))
        b.do(tp.YIELD, *[self.next_version(b, pool, start) for start in starts])

    def next_version(self, b, pool, value):
        kind = self.random.choice([self.assemble, self.assemble, self.elementwise, None, None])
        return kind(b, pool, value) if kind else self.like(b, pool, value.shape)

    def statements(self, b, pool, count):
        kinds = [self.elementwise] * 5 + [self.assemble] * 3 + [self.concat, self.retype]
        kinds += [self.reduce, self.transpose, self.reshape, self.view] * 2
        kinds += [self.broadcast, self.windows, self.gather, self.matmul]
        depth, op = 0, b.block.owner
        while op is not None:
            depth, op = depth + 1, op.parent
        kinds += [self.loop, self.loop, self.branch] * (depth < 2)
        for _ in range(count):
            pool.append(self.random.choice(kinds)(b, pool, self.pick(pool)))


def random_module(seed, dtype="i32", symbolic=None):
    """The text of a program. Odd seeds have a size `n`."""
    symbolic = seed % 2 if symbolic is None else symbolic
    writer = _Writer(seed, tp.DType[dtype], symbolic)
    shapes = [writer.shape()] * 2 + [writer.shape()]
    body = tp.Block(
        tp.Value(tp.TensorType(writer.dtype, shape), name=name)
        for name, shape in zip("abc", shapes, strict=True)
    )
    rewriter = tp.Rewriter(tp.Module("f", properties=frozenset(["tensor"])))
    updates = sorted(writer.random.sample(range(3), writer.random.randrange(3)))
    rewriter.add_function("f", body, sizes=[N] * symbolic, updates=updates)
    builder, pool = rewriter.at_end(body), list(body.arguments)
    writer.statements(builder, pool, writer.random.randint(2, 12))
    results = [pool[-1], *(writer.pick(pool) for _ in range(writer.random.randrange(3)))]
    results += [writer.next_version(builder, pool, body.arguments[at]) for at in updates]
    builder.do(tp.RETURN, *results)
    return str(rewriter.module)
