"""One kernel in the machine form, as a C++ file."""

from __future__ import annotations

from collections.abc import Callable

import attrs

import tilepass as tp
from tilepass import sym
from tilepass_plugins.backends.pto import operands
from tilepass_plugins.backends.pto.body import Body, declaration
from tilepass_plugins.backends.pto.names import TYPES, comment, literal, message, place
from tilepass_plugins.dialects import gm, machine, tile

_SOURCE = """\
{title}
#include "{header}"

using namespace tilepass;

{signature} {{
{body}}}
"""
_MOST_REPEATS = 255


@attrs.frozen
class Pointer:
    """A kernel's parameter in GM. `coa` is where its record starts in an argument list."""

    index: int
    coa: int
    parameter: tp.Value

    @property
    def name(self) -> str:
        return f"gm{self.index}"


@attrs.frozen
class Kernel:
    """A kernel's source, and what is needed to launch it."""

    function: tp.Function
    name: str
    signature: str
    source: str
    pointers: list[Pointer]
    tiling_data: list[str]
    """The integers that follow the pointers: its sizes, then what the tiling function picks."""
    vector_cores: int
    """Those in each block of a mixed kernel, else 0."""
    needs_ffts: bool

    @property
    def file(self) -> str:
        return f"{self.name}.cpp"

    @property
    def blocks(self) -> sym.Size:
        return self.function.get("blocks", 1) if self.function.get("indices") else 1


def emit_kernel(function: tp.Function, name: str, target: tp.Target) -> Kernel:
    return _Writer(function, target).kernel(name)


def _pointers(function: tp.Function, ops: list[tp.Operation]) -> list[Pointer]:
    """The parameters that instructions use, each under its lowest parameter index."""
    parameters = dict(zip(gm.record_starts(function), function.parameters, strict=True))
    first: dict[int, int] = {}
    for index, coa in sorted((op["gm_index"], op["gm_coa"]) for op in ops if op.get("gm_coa")):
        if coa not in parameters:
            raise tp.Error(f"no record of '{function.name}' starts at {coa}", function.location)
        first.setdefault(coa, index)
    return [Pointer(index, coa, parameters[coa]) for coa, index in first.items()]


class _Writer:
    def __init__(self, function: tp.Function, target: tp.Target) -> None:
        self.function, self.target, self.body = function, target, Body()
        ops = list(function.walk())
        self.pointers = _pointers(function, ops)
        self.addresses = {p.parameter: self.body.variable(p.name) for p in self.pointers}
        """Of each view in GM, each buffer on chip and each tile."""
        self.tiles: dict[tuple[tp.Value, int], str] = {}
        """Each tile's variable under 0, and a column's as rows of some width under that width."""
        self.declared = {op.operands[0] for op in ops if op.get("need_alloc")}
        parts = [op for op in ops if op.definition is machine.on_core]
        counts = [op.get("count", 1) for op in parts if op["core"] == "vector"]
        self.vector_cores = max(counts, default=1) if parts else 0
        # A SoC with a direct path from the cube signals inside the block; the others through FFTS.
        self.needs_ffts = bool(parts) and not target.has_path("L0C", "UB")
        self.too_long_for_static = {op.operands[0].type for op in ops if _overflows_repeats(op)}
        self.core = function["core"]
        self.uses_scalar_pipe = False
        self.place = ""

    def kernel(self, name: str) -> Kernel:
        function, body = self.function, self.body
        if self.needs_ffts:
            body.line("set_ffts_base_addr(ffts);")
        for index in function.get("indices", ()):
            body.line(f"const int64_t {body.variable(index.name)} = get_block_idx();")
        self._block(function.body)
        tiling_data = [*function.size_names, *filter(body.uses, function.get("tiling", {}))]
        parameters = [
            *(f"__gm__ {TYPES[p.parameter.dtype.name]}* {p.name}" for p in self.pointers),
            *(f"int64_t {body.variable(size)}" for size in tiling_data),
            *["uint64_t ffts"] * self.needs_ffts,
        ]
        signature = declaration(f'extern "C" __global__ AICORE void {name}', parameters)
        title = f"{function.name}: a {function['core']} kernel for {self.target.name}, by tilepass."
        source = _SOURCE.format(
            title=comment(title),
            header="tilepass_scalar.hpp" if self.uses_scalar_pipe else "tilepass.hpp",
            signature=signature,
            body=body.text(),
        )
        return Kernel(
            function,
            name,
            signature,
            source,
            self.pointers,
            tiling_data,
            self.vector_cores,
            self.needs_ffts,
        )

    def _block(self, block: tp.Block) -> None:
        for op in block:
            try:
                if (write := _WRITERS.get(op.definition)) is not None:
                    write(self, op)
                elif (instruction := tile.instruction_of(op)) is not None:
                    self._instruction(op, instruction)
                elif not op.definition.is_terminator:
                    raise tp.Error(f"'{op.name}' has no C++ form", hint="lower it to instructions")
            except tp.Error as error:
                raise error.at(op.location) from None

    def _control(self, op: tp.Operation) -> None:
        self.body.control(op, self._block)

    def _on_core(self, op: tp.Operation) -> None:
        self.core = op["core"]
        with self.body.scope(f"TILEPASS_ON_{self.core.upper()}"):
            if (index := op.get("index")) is not None:
                self.body.line(
                    f"const int64_t {self.body.variable(index.name)} = get_subblockid();"
                )
            self._block(op.regions[0])

    def _flag(self, op: tp.Operation) -> None:
        number = self.body.size(op["id"], "id")
        event = f"EVENT_ID{number}" if op["id"] in range(8) else f"event_t({number})"
        self.body.line(f"{op.name}(PIPE_{op['source']}, PIPE_{op['to']}, {event});")

    def _barrier(self, op: tp.Operation) -> None:
        self.body.line(f"pipe_barrier(PIPE_{op['pipe']});")

    def _signal(self, op: tp.Operation) -> None:
        sends, pipe, body = op.definition is machine.send_signal, f"PIPE_{op['pipe']}", self.body
        if self.needs_ffts and sends:  # 0x21: once, between the cube core and its vector cores.
            body.line(f"ffts_cross_core_sync({pipe}, {body.size(0x21 + op['id'] * 256, 'id')});")
        elif self.needs_ffts:
            body.line(f"wait_flag_dev({body.size(op['id'], 'id')});")
        else:
            for partner in range(self.vector_cores if self.core == "cube" else 1):
                number = body.size(op["id"] + 16 * partner, "id")
                body.line(f"{'set' if sends else 'wait'}_intra_block({pipe}, {number});")

    def _gm_view(self, op: tp.Operation) -> None:
        (base,), element = op.operands, f"__gm__ {TYPES[op.result.dtype.name]}*"
        if base not in self.addresses:  # No instruction uses its parameter.
            return
        pointer = self._offset(self.addresses[base], op["offset"])
        if TYPES[base.dtype.name] != TYPES[op.result.dtype.name]:
            pointer = f"reinterpret_cast<{element}>({pointer})"
        if pointer != self.addresses[base]:
            pointer = self.body.define("view", f"{element} const @ = {pointer};", pointer)
        self.addresses[op.result] = pointer

    def _offset(self, base: str, offset: sym.Size, stem: str = "offset") -> str:
        if offset == 0:
            return base
        text = self.body.size(offset, stem)
        return f"{base} + ({text})" if text[0] == "-" else f"{base} + {text}"

    def _alloc(self, op: tp.Operation) -> None:
        if op.result in self.declared:
            if "address" not in op.attributes:
                raise tp.Error("a buffer has no address", hint="keep place-buffers in the pipeline")
            (slots, size), space = op.result.shape, op.result.buffer.space
            note = comment(f"{slots} x {size} bytes" if slots > 1 else f"{size} bytes")
            statement = f"constexpr int64_t @ = {op['address']};  {note}"
            self.addresses[op.result] = self.body.define(_stem(space), statement)

    def _tile_view(self, op: tp.Operation) -> None:
        (buffer,), value, body = op.operands, op.result, self.body
        if not value.users:
            return
        if buffer not in self.addresses:
            raise tp.Error(f"nothing marks the buffer of {value.type} for declaring")
        address = self.addresses[buffer]
        if (slot := op.get("slot", 0)) != 0:
            address = self._offset(address, sym.norm(slot * buffer.shape[1]), "slot")
        self.addresses[value] = address = self._offset(address, op.get("offset", 0))
        type, valid = value.buffer, op["valid"]
        dynamic_width = type in self.too_long_for_static
        statement = operands.tile_statement(body, type, valid, address, dynamic_width)
        self.tiles[value, 0] = body.define("t", statement)
        if type.layout == tile.COLUMN:
            for width in sorted({self._row_width(user, value) for user in value.users} - {0}):
                statement = operands.tile_statement(
                    body, *operands.laid_down(type, valid, width), address
                )
                self.tiles[value, width] = body.define("row", statement)

    def _row_width(self, op: tp.Operation, value: tp.Value) -> int:
        """The width of the rows as which `op` takes a column, or 0 if it takes the column itself.

        Most instructions need row-major tiles. A combined column becomes one row. Any other becomes
        rows of one block each, unless a window or a mask beside it has the shape of one row.
        """
        if value.buffer.layout != tile.COLUMN or _template(op).startswith(("TROW", "scalar::")):
            return 0
        if any(op.get("combined", ())) or any(v.buffer.layout != tile.COLUMN for v in op.operands):
            return int(value.shape[0])
        return operands.BLOCK_BYTES // min(operand.dtype.size for operand in op.operands)

    def _instruction(self, op: tp.Operation, instruction: tile.Instruction) -> None:
        body, template = self.body, _template(op)
        self.uses_scalar_pipe |= "scalar::" in template
        if (guard := op.get("guard")) is not None:
            text = message(f"an access is out of range: it needs {sym.text(guard)}", op.location)
            body.line(f"TILEPASS_GUARD({body.size(guard, 'test')}, {text});")
        variables = [
            self._window(op, value, template)
            if value.buffer.space == gm.GM
            else self.tiles[value, self._row_width(op, value)]
            for value in op.operands
        ]
        fields = {
            key: self._attribute(op, instruction, key)
            for key in op.attributes
            if f"{{{key}}}" in template
        }
        line = template.format(*variables, **{"address": self.addresses[op.operands[0]]} | fields)
        if (here := place(op.location)) and here != self.place:
            self.place, line = here, f"{line}  {comment(here)}"
        body.line(line)

    def _window(self, op: tp.Operation, value: tp.Value, template: str) -> str:
        if value not in self.addresses:
            raise tp.Error(f"'{op.name}' has no parameter index", hint="run index-gm-params last")
        box, pointer = value.buffer, self.addresses[value]
        first = sum(a * b for a, b in zip(op["offset"], box.strides, strict=True) if a != 0)
        pointer = self._offset(pointer, sym.norm(first))
        on_chip = next(v.buffer for v in op.operands if v.buffer.space != gm.GM)
        if template.startswith("scalar::"):
            made = operands.strided_box(self.body, pointer, box, op["extent"])
        elif template.startswith("load_matrix"):
            pitch = box.strides[-1 if on_chip.layout == tile.ZN else -2]
            made = f"lines({pointer}, {self.body.size(pitch)})"
        else:
            made = operands.window(self.body, pointer, box, op["extent"], on_chip)
        return self.body.define("g", f"auto @ = {made};")

    def _attribute(self, op: tp.Operation, instruction: tile.Instruction, key: str) -> str:
        value = op[key]
        if key == "scalar":  # It has the type of the last tile that is not scratch.
            dtype = [v.dtype for n, v in enumerate(op.operands) if instruction.role(n) != "s"][-1]
            if not isinstance(value, sym.Expr):
                return literal(value, dtype)
            text = self.body.size(value)
            narrow = dtype.is_float and dtype is not tp.DType.f32
            return f"{TYPES[dtype.name]}({f'float({text})' if narrow else text})"
        if isinstance(value, float):
            return literal(value, tp.DType.f32)
        if isinstance(value, bool | str):
            return value if isinstance(value, str) else str(value).lower()
        text = self.body.sizes(value) if isinstance(value, tuple) else self.body.size(value)
        return f"({text})" if isinstance(value, sym.Expr) and value.is_Add else text


def _template(op: tp.Operation) -> str:
    instruction = tile.instruction_of(op)
    if instruction is None:
        raise tp.Error(f"'{op.name}' has no C++ form", op.location)
    return instruction.cpp if isinstance(instruction.cpp, str) else instruction.cpp(op)


def _stem(space: str) -> str:
    stem = "".join(filter(str.isalnum, space.lower().encode("ascii", "ignore").decode()))
    return f"{stem}_" if stem[:1].isalpha() else "buffer"


def _overflows_repeats(op: tp.Operation) -> bool:
    """Whether a row broadcast of static width would overflow the library's 8-bit counts."""
    if not op.name.startswith("tile.colexpand"):
        return False
    (rows, pitch), size = op.operands[0].shape, op.operands[0].dtype.size
    return bool(max(rows, pitch * size // operands.BLOCK_BYTES) > _MOST_REPEATS)


_WRITERS: dict[tp.OpDef, Callable[[_Writer, tp.Operation], None]] = {
    tp.LOOP: _Writer._control,
    tp.IF: _Writer._control,
    gm.view: _Writer._gm_view,
    tile.alloc: _Writer._alloc,
    tile.view: _Writer._tile_view,
    machine.on_core: _Writer._on_core,
    machine.set_flag: _Writer._flag,
    machine.wait_flag: _Writer._flag,
    machine.pipe_barrier: _Writer._barrier,
    machine.send_signal: _Writer._signal,
    machine.await_signal: _Writer._signal,
}
