"""launch.cpp and launch.hpp: the root function, and each kernel's tiling, as host code."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import tilepass as tp
from tilepass import sym
from tilepass_plugins.backends.pto.body import Body, declaration
from tilepass_plugins.backends.pto.interface import Interface
from tilepass_plugins.backends.pto.kernel import Kernel
from tilepass_plugins.backends.pto.names import TYPES, comment, message, place, string
from tilepass_plugins.dialects import gm, tensor

_TABLE_FROM = 16  # This many launches in a row are data, not code.

_HEADER = """\
{title}
#pragma once
#include "tilepass_launch.hpp"

// The scratch memory that a call with these sizes needs.
{workspace};

// Runs the program. Returns null, or what is wrong. All pointers are into global memory:
{arguments}
// It can use up to {streams} of the device's streams.
{launch};
"""
_SOURCE = """\
{title}
#include "launch.hpp"

using namespace tilepass;

{prototypes}
namespace {{

{tilings}
// Entry 0 of an argument list is a place in this table.
const Kernel kKernels[] = {{
{table}    {{}},
}};

}}  // namespace

{workspace} {{
{workspace_body}}}

{launch} {{
{launch_body}}}
"""


def host_files(interface: Interface, kernels: Sequence[Kernel]) -> dict[str, str]:
    entry, root, workspace = interface.entry, _Root(interface, kernels), Body()
    workspace_sizes = [f"int64_t {workspace.variable(name)}" for name in entry.size_names]
    workspace.line(f"return {workspace.size(entry.get('workspace', 0))};")
    arguments = [(root.arguments[value], str(value.type)) for value in root.arguments]
    arguments += [
        ("constants", f"the {len(interface.constants)} bytes of constants.bin"),
        ("workspace", f"{interface.workspace_function}(...) bytes"),
    ]
    parameters = [
        "tilepass::Device& device",
        *(f"void* {name}" for name, _ in arguments),
        *(f"int64_t {root.body.variable(name)}" for name in entry.size_names),
    ]
    fields = {
        "title": comment(f"Host code for {entry.name}, written by tilepass."),
        "workspace": declaration(f"int64_t {interface.workspace_function}", workspace_sizes),
        "launch": declaration(f"const char* {interface.launch_function}", parameters),
        "arguments": "\n".join(comment(f"  {name}: {what}") for name, what in arguments),
        "streams": interface.streams,
        "prototypes": "".join(f"{kernel.signature};\n" for kernel in kernels),
        "tilings": "\n".join(map(_tiling_function, kernels)),
        "table": "".join(f"    {{start_{k.name}, {_list_length(k.function)}}},\n" for k in kernels),
        "workspace_body": workspace.text(),
        "launch_body": root.text(),
    }
    return {"launch.hpp": _HEADER.format_map(fields), "launch.cpp": _SOURCE.format_map(fields)}


def _list_length(function: tp.Function) -> int:
    """The entries of a kernel's argument list: its number, the records, then its sizes."""
    records = sum(1 + 4 * len(parameter.shape) for parameter in function.parameters)
    return 1 + records + len(function.size_names)


def _tiling_function(kernel: Kernel) -> str:
    """Picks a kernel's variant, tile extents and block count from its sizes, and starts it."""
    function, body = kernel.function, Body()
    first = _list_length(function) - len(function.size_names)
    for position, name in enumerate(function.size_names, first):
        body.line(f"const int64_t {body.variable(name)} = record[{position}];")
    for name, size in function.get("tiling", {}).items():
        body.line(f"const int64_t {body.variable(name)} = {body.size(size)};")
    arguments = ["run", kernel.name, body.size(kernel.blocks), str(kernel.vector_cores)]
    for pointer in kernel.pointers:
        element, rank = TYPES[pointer.parameter.dtype.name], len(pointer.parameter.shape)
        address = f"run.address<{element}>(record + {pointer.coa}, {rank})"
        arguments.append(body.names.like(pointer.name))
        body.line(f"{element}* const {arguments[-1]} = {address};")
    arguments += map(body.variable, kernel.tiling_data)
    if kernel.needs_ffts:  # A launch may copy its arguments, and so none may name `run`.
        arguments.append(body.names.like("ffts"))
        body.line(f"const uint64_t {arguments[-1]} = run.ffts();")
    body.line(f"TILEPASS_LAUNCH({', '.join(arguments)});")
    return f"void start_{kernel.name}(Run& run, const int64_t* record) {{\n{body.text()}}}\n"


class _Root:
    """Writes the entry function. Every buffer is a place in its array of raw tensors."""

    def __init__(self, interface: Interface, kernels: Sequence[Kernel]) -> None:
        self.body, self._interface = Body(), interface
        self._kernels = {kernel.function.name: n for n, kernel in enumerate(kernels)}
        for name in interface.entry.size_names:
            self.body.variable(name)
        given = interface.inputs | interface.outputs
        self.arguments = {value: self.body.names.like(name) for value, name in given.items()}
        self._tensors = {value: n for n, value in enumerate(given)}

    def text(self) -> str:
        self._block(self._interface.entry.body)
        self.body.line("return run.finish();")
        given = ", ".join(self.arguments.values())
        return (
            f"  void* tensors[{len(self._tensors) or 1}] = {{{given}}};\n"
            f"  Run run(device, {self._interface.streams}, kKernels, tensors);\n{self.body.text()}"
        )

    def _block(self, block: tp.Block) -> None:
        ops = [op for op in block if not op.definition.is_terminator]
        self._place("constants", [op for op in ops if op.definition is gm.constant])
        self._place("workspace", [op for op in ops if op.definition is gm.alloc])
        steps = (op for op in ops if op.definition not in (gm.constant, gm.alloc))
        for definition, group in itertools.groupby(steps, lambda op: op.definition):
            if definition is gm.launch and len(launches := list(group)) >= _TABLE_FROM:
                self._table(launches)
                continue
            for op in launches if definition is gm.launch else group:
                self._step(op)

    def _step(self, op: tp.Operation) -> None:
        if op.definition is gm.launch:
            self._launch(op)
        elif op.definition is tensor.require:
            self._require(op)
        elif op.definition in (tp.LOOP, tp.IF):
            self.body.control(op, self._block)
        else:
            raise tp.Error(f"'{op.name}' has no form in host code", op.location)

    def _place(self, memory: str, ops: list[tp.Operation]) -> None:
        first, offsets = len(self._tensors), []
        for op in ops:
            if op.result in self._tensors:
                continue
            if op.definition is gm.constant:
                offsets.append(str(self._interface.constant_offsets[op["data"]]))
            elif "offset" in op.attributes:
                offsets.append(self.body.size(op["offset"], "offset"))
            else:
                hint = "keep plan-workspace in the pipeline"
                raise tp.Error("a buffer has no place in the workspace", op.location, hint)
            self._tensors[op.result] = len(self._tensors)
        if offsets:
            with self.body.scope(f"run.place({first}, {memory},", "});"):
                for start in range(0, len(offsets), 10):
                    self.body.line(", ".join(offsets[start : start + 10]) + ",")

    def _argument_list(self, op: tp.Operation) -> list[sym.Size]:
        tensors = [self._tensors[operand] for operand in op.operands]
        return [*gm.argument_list(op, self._kernels[op["callee"]], tensors), *op["sizes"]]

    def _launch(self, op: tp.Operation) -> None:
        body = self.body
        entries = iter([body.size(size) for size in self._argument_list(op)])
        overlap = body.size(op.get("overlap", 0), "overlap")
        with body.scope(f"run.launch(/*overlap=*/{overlap},", "});"):
            body.line(
                f"{next(entries)},  " + comment(f"{op['callee']} {place(op.location)}".strip())
            )
            for record in op["records"]:
                counts = [1, *map(len, record)]
                groups = (", ".join(itertools.islice(entries, count)) for count in counts if count)
                body.line(",  ".join(groups) + ",")
            if sizes := ", ".join(entries):
                body.line(sizes)

    def _table(self, launches: list[tp.Operation]) -> None:
        """A row for each launch. An entry that is known only at run time refers to `values`."""
        body = self.body
        values: dict[sym.Size, int] = {}
        with body.scope(""):
            with body.scope("static const int64_t table[] =", "};"):
                for op in launches:
                    row = (
                        str(size)
                        if isinstance(size, int)
                        else f"kValue + {values.setdefault(size, len(values))}"
                        for size in (op.get("overlap", 0), *self._argument_list(op))
                    )
                    body.line(", ".join(row) + ",")
            body.line(f"run.launch_all(table, {len(launches)}, {{{body.sizes(tuple(values))}}});")

    def _require(self, op: tp.Operation) -> None:
        names = sorted(sym.free(op["condition"]))
        values = ", ".join(f"{{{string(name)}, {self.body.variable(name)}}}" for name in names)
        self.body.line(f"if {self.body.condition(sym.logical_not(op['condition']))}")
        self.body.line(f"  return run.fail({message(op['message'], op.location)}, {{{values}}});")
