"""A third party's plugin, with one of each kind."""

from pathlib import Path

import attrs
import numpy as np

import tilepass as tp
from tilepass_plugins.dialects import gm, tensor, tile

TILEPASS_API = 1
EXTRA = tp.Dialect("extra", "One operation.")

square_tile = tile.define_instruction(
    EXTRA,
    "extra.square_tile",
    "destination = source * source.",
    roles="wr",
    in_place=True,
    compute=lambda attributes, out, x: np.copyto(out, x * x),
    cost=lambda target, types, shapes, attributes: shapes[0][0] * target.costs["mul"].slope,
    cpp="TMUL({0}, {1}, {1});",
)
square = tensor.define_elementwise(
    EXTRA, "extra.square", "x * x.", 1, np.square, instruction=square_tile, dtypes=("f32",)
)


@tp.pattern(tensor.mul)
def recognise_square(op, build):
    left, right = op.operands
    if left is right and left.dtype is tp.DType.f32:
        return build(square, left)


class UseSquare(tp.PatternPass):
    """Turns x * x into one operation."""

    name = "use-square"
    requires = ("tensor",)
    patterns = (recognise_square,)


@attrs.frozen
class Commute(tp.Pass):
    """Swaps the operands of some operations."""

    name = "commute"
    requires = ("tensor",)
    names: tuple[str, ...] = ("add",)

    def run(self, module, context):
        for op in module.walk():
            if op.name in self.names:
                context.rewriter.set_operands(op, op.operands[::-1])
                context.remark(f"swapped on {context.target.name}", op.location)


class Watch(tp.Instrument):
    """Names the passes that change the program."""

    name = "watch"

    @tp.hookimpl
    def tilepass_after_pass(self, step, module, context, seconds, changed):
        if changed:
            print("changed by", step.name)


class Listing(tp.Backend):
    """Each kernel's instructions, with their pipes."""

    name = "listing"
    requires = ("placed", "synchronised")

    def emit(self, module, context):
        lines = [
            f"{tile.pipe_of(op, context.target)}: {op.name}\n"
            for kernel in gm.kernels(module)
            for op in kernel.walk()
            if tile.instruction_of(op)
        ]
        return {"listing.txt": "".join(lines)}


class Doubling(tp.Frontend):
    """A program that doubles as many numbers as a file says."""

    name = "doubling"

    def accepts(self, source):
        return str(source).endswith(".double")

    def load(self, source, sizes):
        module = tp.Module("double", properties=frozenset({"tensor"}))
        body = tp.Block([tp.TensorType(tp.DType.f32, (int(tp.read_text(Path(source), 100)),))])
        rewriter = tp.Rewriter(module)
        build = rewriter.at_end(body)
        build.do(tp.RETURN, build(tensor.add, *body.arguments, *body.arguments))
        rewriter.add_function("double", body)
        return tp.Program(module, lambda x: 2 * x)


class Counting(tp.Engine):
    """The reference engine, with a key of its own in the report."""

    name = "counting"

    def load(self, module, context):
        run = context.prepare("engines", "reference").load(module, context)
        return lambda call: tp.Outcome(run(call).results, {"arrays": len(call.arrays)})


@tp.hookimpl
def tilepass_targets():
    return [Path(__file__).with_name("pebble.toml")]


@tp.hookimpl
def tilepass_pipelines():
    return [Path(__file__).with_name("cleanup.toml")]
