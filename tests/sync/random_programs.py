"""Random nests of loops and branches over tiles, with every kind of slot and hazard."""

import random

from tests.sync.programs import buffer, chip, program, view

ROW = 256
"""Bytes. Each slot has four rows, and a tile is two of them."""


class _Writer:
    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def size(self, indices):
        """Some value that is not negative."""
        pick = self.random.choice
        i, j = (indices[-1], pick(indices)) if indices else ("n", "m")
        return pick([i, i, i, f"{i} + 1", f"{i} + {j}", f"{i} // 2", f"3*{j} + {i}", j, "n", "1"])

    def tile(self, buffers, indices, lines):
        """A new view. Mostly a buffer keeps its slot, as in a real pipeline."""
        of = self.random.choice(list(buffers))
        slots, habits = buffers[of]
        if tuple(indices) not in habits or self.random.random() < 0.15:
            habits[tuple(indices)] = f"({self.size(indices)}) % {slots}"
        row = self.random.choice([0, 0, 0, 1, 2, f"(({self.size(indices)}) % 3)"])
        name = self.name("t")
        lines.append(view(name, of, 2, slot=habits[tuple(indices)], offset=f"{row} * {ROW}"))
        return of, f"%{name}"

    def box(self, indices):
        row = self.random.choice(["0", "2", f"2 * ({self.size(indices)} % 8)"])
        return f"%{self.random.choice('xxy')}[{row}, 0][2, 64]"

    def compute(self, result, source):
        scalar = f'scalar_map {result}, {source} (function="neg")'
        adds = f"adds {result}, {source} (scalar={self.random.randint(1, 9)})"
        return self.random.choice([adds, adds, adds, f"max {result}, {result}, {source}", scalar])

    def statement(self, buffers, indices, lines):
        (of, a), kind = self.tile(buffers, indices, lines), self.random.random()
        other, b = self.tile(buffers, indices, lines)
        b = a if other == of else b
        load, store = f"load {a}, {self.box(indices)}", f"store {self.box(indices)}, {b}"
        chains = [load], [store], [self.compute(b, a)], [load, self.compute(b, a), store]
        lines += chains[int(kind * 4)]

    def temporary(self, indices, lines):
        """A tile that lives for a few instructions only."""
        of, name = self.name("b"), self.name("t")
        lines += [buffer(of, 2 * ROW), view(name, of, 2), f"load %{name}, {self.box(indices)}"]
        lines += [self.compute(f"%{name}", f"%{name}"), f"store {self.box(indices)}, %{name}"]

    def buffer(self, buffers, lines):
        of, slots = self.name("b"), self.random.choice([1, 2, 2, 2, 3, 5])
        lines.append(buffer(of, 4 * ROW, slots))
        index, name = self.name("s"), self.name("t")
        first = self.random.choice([f"fill %{name} (scalar=1.0)", f"load %{name}, %x[0, 0][4, 64]"])
        lines += [f"for {index} in 0; {slots}; 1 {{", view(name, of, 4, slot=index), first, "}"]
        return buffers | {of: (slots, {})}

    def block(self, buffers, indices, depth):
        lines = []
        for _ in range(self.random.randint(1, 4)):
            kind = self.random.random() + (0.6 if depth == 3 else -0.2 if depth == 0 else 0)
            if kind < 0.27:
                index = self.name("i")
                bounds = self.random.choice(
                    ["0; n; 1", "0; m; 1", "1; 5; 1", "n; 0; -1", "0; 1; 1"]
                )
                inside = self.block(buffers, [*indices, index], depth + 1)
                lines += [f"for {index} in {bounds} {{", *inside, "}"]
            elif kind < 0.42:
                test = self.random.choice(["% 2 == 0", "< 2", "== 0"])
                lines += [f"if ({self.size(indices)}) {test} {{"]
                lines += [*self.block(buffers, indices, depth + 1), "} {"]
                lines += self.block(buffers, indices, depth + 1) if kind < 0.34 else []
                lines += ["}"]
            elif kind < 0.46:
                buffers = self.buffer(buffers, lines)
            elif kind < 0.52:
                self.temporary(indices, lines)
            else:
                self.statement(buffers, indices, lines)
        return lines


def random_case(seed):
    """A program of the sizes n and m, and the settings to compile it with."""
    writer, buffers, lines = _Writer(seed), {}, []
    pick = writer.random.choice
    for _ in range(writer.random.randint(1, 4)):
        buffers = writer.buffer(buffers, lines)
    lines += writer.block(buffers, [], 0) + writer.block(buffers, [], 0)
    target = chip(
        pick(["dav_2201", "dav_3510"]), ids=pick([1, 2, 3, 8, 8, 8]), key=pick(["pair", "source"])
    )
    text = program("\n".join(lines), sizes="n, m", launch=pick([None, None, None, "%x, %x"]))
    return text, {"target": target, "options": {"place-buffers": {"tight": pick([False, True])}}}


SIZES = [{"n": 0, "m": 1}, {"n": 1, "m": 0}, {"n": 2, "m": 3}, {"n": 5, "m": 2}]
