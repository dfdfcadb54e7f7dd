"""Generates a straight-line kernel, by running each candidate step and keeping the harmless ones.

Beside the true values it computes a few noisy twins, as if every rounding went another way. A step
is kept only if its twins stay well inside the tolerance. Steps that jump (comparisons, floor,
casts to integers) take only exact operands, which every correct compiler gives bit for bit.
"""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

import tilepass as tp

_EXTENTS = (1, 2, 3, 4, 5, 7, 8, 16, 17, 31, 33, 64, 100, 129, 333, 1000)
_STRICT = tp.Tolerances(f32=1e-4, f16=5e-3, bf16=2e-2)
_ULP = {"float32": 1e-6, "float16": 1e-3, "bfloat16": 8e-3}
_TWINS = 3
_SMOOTH = (
    "np.exp(np.minimum({0}, 2))", "np.tanh({0})", "np.sqrt(abs({0}) + 1)", "np.log(abs({0}) + 2)",
    "np.sin({0})", "np.cos({0})", "tp.erf({0})", "tp.gelu({0})", "tp.sigmoid({0})", "{0} / 3",
    "1 / ({0} * {0} + 1)", "{0} * 0.3", "np.arctan({0})", "np.log1p(abs({0}))", "(abs({0}) + 1) ** 1.5",
)  # fmt: skip
_SELECTING = ("-{0}", "abs({0})", "np.maximum({0}, 0)", "np.clip({0}, 0, 1)")
_JUMPING = {
    "f": ("np.floor({0})", "np.ceil({0})", "np.rint({0})", "np.sign({0})", "{0} > 0.5", "{0} == 1"),
    "i": (
        "{0} // 3",
        "{0} % 5",
        "~{0}",
        "{0} >> 1",
        "{0} << 2",
        "{0} & 6",
        "{0} < 2",
        "np.sign({0})",
    ),
    "b": ("~{0}",),
}


class Dim(NamedTuple):
    extent: int
    name: str = ""
    """Empty for a static size, and "?" for a dynamic one that has no name."""

    def of(self, extent: int) -> Dim:
        return Dim(extent, "?" if self.name else "")


_ONE = Dim(1)


@attrs.frozen(eq=False)
class Node:
    name: str
    dims: tuple[Dim, ...]
    value: Any
    exact: bool = True
    expression: str = ""
    operands: tuple[Node, ...] = ()

    @property
    def dtype(self) -> tp.DType:
        return tp.DType.of(self.value.dtype)

    @property
    def kind(self) -> str:
        return "f" if self.dtype.is_float else "i" if self.dtype.is_integer else "b"


def _spelt(dtype: tp.DType) -> str:
    return "ml_dtypes.bfloat16" if dtype is tp.DType.bf16 else f"np.{dtype.numpy_name}"


def _broadcast(*nodes: Node) -> tuple[Dim, ...] | None:
    rank, dims = max(len(node.dims) for node in nodes), []
    for axis in range(-rank, 0):
        real = [n.dims[axis] for n in nodes if -axis <= len(n.dims) and n.dims[axis] != _ONE]
        if len({dim.extent for dim in real}) > 1:
            return None
        dims.append(max(real, key=lambda dim: dim.name, default=_ONE))
    return tuple(dims)


class Graph:
    def __init__(self, seed: int, dtypes: Sequence[str], elements: int, matmul: bool) -> None:
        self.random, self.noise = random.Random(seed), np.random.default_rng(abs(seed))
        self.dtypes, self.elements = [tp.DType[name] for name in dtypes], elements
        self.nodes: list[Node] = []
        self.worlds: list[dict[str, Any]] = [{"np": np, "tp": tp} for _ in range(1 + _TWINS)]
        self.moves = (
            [self._unary] * 3
            + [self._binary] * 4
            + [self._reduce] * 3
            + [self._product] * 2 * matmul
        )
        self.moves += [
            self._where,
            self._cast,
            self._transpose,
            self._slice,
            self._reshape,
            self._join,
        ]

    def generate(self, steps: int) -> tuple[str, tuple[Any, ...]]:
        pick, dims = self.random.choice, list[Dim]()
        dynamic = pick((0, 0.5, 1))
        for axis in range(pick((1, 2, 2, 2, 3, 3, 4, 5))):
            room = self.elements // math.prod(dim.extent for dim in dims)
            extent = pick([extent for extent in _EXTENTS if extent <= room])
            dims.append(Dim(extent, f"n{axis}" if self.random.random() < dynamic else ""))
        self.random.shuffle(dims)
        last, made = self._input(tuple(dims), pick(self.dtypes)), list[Node]()
        wanted = self.random.randint(1, steps)
        while len(made) < wanted:
            if node := pick(self.moves)(last if self.random.random() < 0.8 else pick(self.nodes)):
                made.append(last := node)
        read = {operand for node in made for operand in node.operands}
        return self._text([n for n in made if n not in read or self.random.random() < 0.1])

    def _text(self, results: list[Node]) -> tuple[str, tuple[Any, ...]]:
        needed = set(results)
        for node in reversed(self.nodes):
            needed.update(node.operands if node in needed else ())
        inputs = [node for node in self.nodes if node in needed and not node.expression]
        shapes = [", ".join(dim.name or str(dim.extent) for dim in node.dims) for node in inputs]
        types = [f'{n.name}="{n.dtype}[{shape}]"' for n, shape in zip(inputs, shapes, strict=True)]
        body = [
            f"    {n.name} = {n.expression}" for n in self.nodes if n in needed and n.expression
        ]
        lines = [
            *["import ml_dtypes"] * any("ml_dtypes" in line for line in body),
            "import numpy as np\n\nimport tilepass as tp\n\n",
            f"@tp.kernel({', '.join(types)})",
            f"def graph({', '.join(node.name for node in inputs)}):",
            *body,
            f"    return {', '.join(node.name for node in results)}\n",
        ]
        return "\n".join(lines), tuple(node.value for node in inputs)

    def _input(self, dims: tuple[Dim, ...], dtype: tp.DType) -> Node:
        whole = self.noise.integers(-16, 17, [dim.extent for dim in dims])
        value = whole / 8 if dtype.is_float else whole > 0 if dtype is tp.DType.bool else whole
        dims = tuple(Dim(dim.extent) if dim.name == "?" else dim for dim in dims)
        self.nodes.append(
            node := Node(f"x{len(self.nodes)}", dims, np.asarray(value).astype(dtype.numpy))
        )
        for world in self.worlds:
            world[node.name] = node.value
        return node

    def _step(self, form: str, dims: Any, *operands: Node, rounds: str = "never") -> Node | None:
        """Try a step, which `rounds` never, maybe (not on short binary fractions) or always."""
        expression = form.format(*(operand.name for operand in operands))
        if dims is None or len(dims) > 6 or math.prod(dim.extent for dim in dims) > self.elements:
            return None
        if "ml_dtypes" in expression:
            for world in self.worlds:
                world["ml_dtypes"] = __import__("ml_dtypes")
        with np.errstate(all="ignore"):
            value, *twins = (eval(expression, world) for world in self.worlds)
            if value.dtype.name not in (*_ULP, "int8", "uint8", "int16", "int32", "int64", "bool"):
                return None
            exact = all(operand.exact for operand in operands)
            if value.dtype.name in _ULP and rounds != "never":
                wide = {node.name: np.asarray(node.value, np.float64) for node in operands}
                exact &= rounds == "maybe" and not np.any(value.astype(np.float64) * 4096 % 1)
                exact = exact and np.array_equal(
                    eval(expression.partition(".astype")[0], self.worlds[0] | wide), value
                )
                twins = twins if exact else [self._shaken(twin, operands) for twin in twins]
            if value.dtype.name in _ULP and not np.all(abs(value.astype(np.float32)) < 1000):
                return None
            if any(tp.difference(np.asarray(twin), value, _STRICT) for twin in twins):
                return None
        node = Node(f"v{len(self.nodes)}", tuple(dims), value, exact, expression, operands)
        for world, seen in zip(self.worlds, (value, *twins), strict=True):
            world[node.name] = seen
        self.nodes.append(node)
        return node

    def _shaken(self, value: Any, operands: Sequence[Node]) -> Any:
        scale = max(
            1.0, *(float(abs(node.value.astype(np.float32)).max(initial=0)) for node in operands)
        )
        relative, absolute = self.noise.choice((-1, 1), (2, *value.shape))
        shaken = value.astype(np.float64) * (1 + relative * _ULP[value.dtype.name])
        return (shaken + absolute * scale * _ULP["float32"]).astype(value.dtype)

    def _partner(self, node: Node, dtype: tp.DType | None = None) -> Node:
        """Something that broadcasts with `node`: an earlier value, or a new input."""
        dtype = dtype or (
            node.dtype if self.random.random() < 0.9 else self.random.choice(self.dtypes)
        )
        earlier = [
            n for n in self.nodes if n is not node and n.dtype is dtype and _broadcast(n, node)
        ]
        if earlier and self.random.random() < 0.6:
            return self.random.choice(earlier)
        dims = [dim if self.random.random() < 0.65 else _ONE for dim in node.dims]
        return self._input(tuple(dims[self.random.choice((0, 0, 0, 1, 2)) :]), dtype)

    def _unary(self, a: Node) -> Node | None:
        pick, chance = self.random.choice, self.random.random()
        if a.kind == "b" or (a.exact and chance < (0.5 if a.kind == "i" else 0.15)):
            return self._step(pick(_JUMPING[a.kind]), a.dims, a)
        if a.dtype is tp.DType.bf16:  # NumPy would round after each part of a longer form.
            return self._step(
                pick(("-{0}", "abs({0})", "np.tanh({0})")), a.dims, a, rounds="always"
            )
        if a.kind == "f" and chance > 0.5:
            return self._step(pick(_SMOOTH), a.dims, a, rounds="always")
        if self.random.random() < 0.5:
            return self._step(pick(_SELECTING), a.dims, a)
        return self._step(
            pick(("{0} * 2", "{0} + 1", "3 - {0}", "{0} * {0}")), a.dims, a, rounds="maybe"
        )

    def _binary(self, a: Node) -> Node | None:
        b = self._partner(a)
        choices = [(f"np.{name}({{0}}, {{1}})", "never") for name in ("maximum", "minimum")]
        if (a.kind, b.kind) != ("b", "b"):
            choices += [(f"{{0}} {sign} {{1}}", "maybe") for sign in "++--**"]
        if "f" not in (a.kind, b.kind):
            choices += [(f"{{0}} {sign} {{1}}", "never") for sign in "&|^"]
        if a.kind == b.kind == "i":
            choices += [("{0} // ({1} | 1)", "never"), ("{0} % ({1} | 1)", "never")]
        if a.kind == b.kind == "f" and b.dtype is not tp.DType.bf16:
            choices += [("{0} / (abs({1}) + 1)", "always")] * 2
        if a.exact and b.exact:
            choices += [
                (f"{{0}} {self.random.choice(('<', '<=', '==', '!=', '>'))} {{1}}", "never")
            ]
        form, rounds = self.random.choice(choices)
        if tp.DType.bf16 in (a.dtype, b.dtype) and a.dtype is not b.dtype:
            return None
        return self._step(form, _broadcast(a, b), a, b, rounds=rounds)

    def _where(self, a: Node) -> Node | None:
        test, b = self._partner(a), self._partner(a, a.dtype)
        form = "np.where({0}, {1}, {2})" if test.kind == "b" else "np.where({0} > 0, {1}, {2})"
        return self._step(form, _broadcast(test, a, b), test, a, b) if test.exact else None

    def _cast(self, a: Node) -> Node | None:
        dtype = self.random.choice(self.dtypes)
        if a.kind == "f" and not dtype.is_float:
            wide = a.value.astype(np.float32)
            if (
                not a.exact
                or np.any(abs(wide) > 100)
                or (dtype is tp.DType.u8 and np.any(wide < 0))
            ):
                return None
        return self._step(f"{{0}}.astype({_spelt(dtype)})", a.dims, a, rounds="maybe")

    def _reduce(self, a: Node) -> Node | None:
        pick, rank = self.random.choice, len(a.dims)
        kinds = {"f": "sum sum mean max min", "i": "sum max min", "b": "any all sum"}[
            a.kind
        ].split()
        kind = pick(kinds + [pick(("argmax", "argmin"))] * a.exact)
        if not rank or any(dim.extent == 0 for dim in a.dims):
            return None
        count = 1 if "arg" in kind else pick((1, 1, self.random.randint(1, rank)))
        axes = sorted(self.random.sample(range(rank), count))
        keep = self.random.random() < 0.7
        dims = [
            _ONE if at in axes else dim for at, dim in enumerate(a.dims) if keep or at not in axes
        ]
        options = f"axis={axes[0] if count == 1 else tuple(axes)}" + ", keepdims=True" * keep
        if kind in ("sum", "mean") and a.dtype in (tp.DType.f16, tp.DType.bf16):
            options += ", dtype=np.float32"  # Along some axes NumPy adds in half precision.
        rounds = {"sum": "maybe", "mean": "always"}.get(kind, "never")
        return self._step(f"{{0}}.{kind}({options})", dims, a, rounds=rounds)

    def _transpose(self, a: Node) -> Node | None:
        order = self.random.sample(range(len(a.dims)), len(a.dims))
        form = f"{{0}}.transpose{tuple(order)}"
        return self._step(form, [a.dims[at] for at in order], a) if order != sorted(order) else None

    def _slice(self, a: Node) -> Node | None:
        parts, dims, pick = [], [], self.random.choice
        for dim in a.dims:
            middle, chance = self.random.randint(0, dim.extent), self.random.random()
            if chance < 0.1 and dim.extent:
                parts.append(str(self.random.randrange(-dim.extent, dim.extent)))
                continue
            ends = [
                (1, None),
                (None, -1),
                (middle // 2, middle + 1),
                (-middle, None),
                (None, None, 2),
                (1, None, 3),
                (None, None, -1),
            ]
            part = pick(ends) if chance < 0.6 else (None, None)
            parts.append(":".join("" if end is None else str(end) for end in part))
            dims.append(dim if parts[-1] == ":" else dim.of(len(range(dim.extent)[slice(*part)])))
        if not parts or (any(dim.extent == 0 for dim in dims) and self.random.random() < 0.8):
            return None
        return self._step(f"{{0}}[{', '.join(parts)}]", dims, a)

    def _reshape(self, a: Node) -> Node | None:
        at, dims = self.random.randint(0, len(a.dims)), list(a.dims)
        sizes = [
            f"{{0}}.shape[{axis}]" if dim.name else str(dim.extent) for axis, dim in enumerate(dims)
        ]
        if at + 1 < len(dims):
            merged = Dim(
                dims[at].extent * dims[at + 1].extent, "?" * bool(dims[at].name + dims[at + 1].name)
            )
            dims[at : at + 2], sizes[at : at + 2] = [merged], [" * ".join(sizes[at : at + 2])]
        elif at < len(dims) and not dims[at].name and dims[at].extent % 2 == 0:
            half = dims[at].extent // 2
            dims[at:], sizes[at:] = [Dim(half), Dim(2)], [str(half), "2"]
        else:
            at = self.random.randint(0, len(dims))
            return self._step(f"np.expand_dims({{0}}, {at})", [*dims[:at], _ONE, *dims[at:]], a)
        return self._step(f"{{0}}.reshape({', '.join(sizes)})", dims, a)

    def _join(self, a: Node) -> Node | None:
        if not a.dims:
            return None
        at, dims, chance = self.random.randrange(len(a.dims)), list(a.dims), self.random.random()
        if chance < 0.3:
            widths = [(1, 2) if axis == at else (0, 0) for axis in range(len(dims))]
            dims[at] = dims[at].of(dims[at].extent + 3)
            return self._step(f"np.pad({{0}}, {widths})", dims, a)
        if chance < 0.5 and dims[at].extent:
            indices = self._input((Dim(self.random.choice(_EXTENTS[:10])),), tp.DType.i32)
            indices.value[...] %= dims[at].extent
            dims[at] = indices.dims[0]
            return self._step(
                f"np.take({{0}}, {{1}} % {{0}}.shape[{at}], axis={at})", dims, a, indices
            )
        b = self.random.choice([n for n in self.nodes if (n.dims, n.dtype) == (a.dims, a.dtype)])
        dims[at] = dims[at].of(2 * dims[at].extent)
        return self._step(f"np.concatenate([{{0}}, {{1}}], axis={at})", dims, a, b)

    def _product(self, a: Node) -> Node | None:
        if len(a.dims) < 2 or not (a.kind == "f" or a.dtype is tp.DType.i8):
            return None
        columns = Dim(self.random.choice(_EXTENTS[:13]))
        flipped = self.random.random() < 0.3
        b = self._input((a.dims[-1], columns)[:: -1 if flipped else 1], a.dtype)
        form = f"np.matmul({{0}}, {{1}}{'.T' * flipped}, dtype=np.{'float32' if a.kind == 'f' else 'int32'})"
        return self._step(form, (*a.dims[:-1], columns), a, b, rounds="always")
