"""What `benchmarks.ir` does with tilepass, done with xDSL. Prints the figures as JSON."""

import importlib
import json
import sys
from typing import Any

from benchmarks.ir_program import program
from benchmarks.processes import Figures, megabytes, timed


def _xdsl(name: str) -> Any:
    return importlib.import_module(f"xdsl.{name}")


def measure(operations: int) -> Figures:
    arith, builtin, func = (_xdsl(f"dialects.{name}") for name in ("arith", "builtin", "func"))
    ir, parser, context = _xdsl("ir"), _xdsl("parser"), _xdsl("context").Context()
    cse = _xdsl("transforms.common_subexpression_elimination").CommonSubexpressionElimination()
    dce = _xdsl("transforms.dead_code_elimination").DeadCodeElimination()
    for dialect in arith.Arith, builtin.Builtin, func.Func:
        context.load_dialect(dialect)
    kinds = {"add": arith.AddfOp, "mul": arith.MulfOp, "sub": arith.SubfOp}
    type, steps, figures = builtin.TensorType(builtin.f32, [64, 64]), program(operations), Figures()
    before = megabytes(field="VmRSS")
    with timed(figures, "build"):
        block = ir.Block(arg_types=[type, type])
        values = list(block.args)
        for name, left, right in steps:
            block.add_op(op := kinds[name](values[left], values[right]))
            values.append(op.result)
        block.add_op(func.ReturnOp(values[-1]))
        built = builtin.ModuleOp([func.FuncOp("main", ([type, type], [type]), ir.Region(block))])
    figures["megabytes"] = megabytes(field="VmRSS") - before
    with timed(figures, "verify"):
        built.verify()
    with timed(figures, "print"):
        text = str(built)
    with timed(figures, "parse"):
        parsed = parser.Parser(context, text).parse_module()
    for name, step, module in ("cse", cse, built), ("dce", dce, parsed):
        with timed(figures, name):
            step.apply(context, module)
    figures["left"] = sum(1 for _ in parsed.walk()) - 2  # Without the module and the function.
    return figures | {"peak": megabytes()}


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]))))
