"""A kernel's buffers, tiles and views, and the variables through which instructions use them."""

from __future__ import annotations

import tilepass as tp
from tilepass import sym
from tilepass_plugins.backends.pto import tiles
from tilepass_plugins.backends.pto.body import Body
from tilepass_plugins.backends.pto.names import TYPES, comment
from tilepass_plugins.dialects import gm, tile

_MOST_REPEATS = 255
_TAKE_COLUMNS = ("TROW", "TILEPASS_FOLD", "scalar::")


class Operands:
    """Declares them in a body, which drops those that nothing uses."""

    def __init__(self, body: Body, pointers: dict[tp.Value, str], ops: list[tp.Operation]) -> None:
        self.body = body
        self.addresses = dict(pointers)
        """Of each view in GM, each buffer on chip and each tile."""
        self.tiles: dict[tuple[tp.Value, int], str] = {}
        """Each tile's variable under 0, and a column's as rows of some width under that width."""
        self.declared = {op.operands[0] for op in ops if op.get("need_alloc")}
        self.too_long_for_static = {op.operands[0].type for op in ops if _overflows_repeats(op)}

    def declare(self, op: tp.Operation) -> None:
        """The result of a `gm.view`, a `tile.alloc` or a `tile.view`."""
        if op.definition is gm.view:
            self._gm_view(op)
        elif op.definition is tile.alloc:
            self._alloc(op)
        else:
            self._tile_view(op)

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
        statement = tiles.statement(body, type, valid, address, dynamic_width)
        self.tiles[value, 0] = body.define("t", statement)
        if type.layout == tile.COLUMN:
            for width in sorted({self._row_width(user, value) for user in value.users} - {0}):
                statement = tiles.statement(body, *tiles.laid_down(type, valid, width), address)
                self.tiles[value, width] = body.define("row", statement)

    def _row_width(self, op: tp.Operation, value: tp.Value) -> int:
        """The width of the rows as which `op` takes a column, or 0 if it takes the column itself.

        Most instructions need row-major tiles. A combined column becomes one row. Any other becomes
        rows of one block each, unless a window or a mask beside it has the shape of one row.
        """
        if value.buffer.layout != tile.COLUMN or template_of(op).startswith(_TAKE_COLUMNS):
            return 0
        if any(op.get("combined", ())) or any(v.buffer.layout != tile.COLUMN for v in op.operands):
            return int(value.shape[0])
        return tiles.BLOCK_BYTES // min(operand.dtype.size for operand in op.operands)

    def variable(self, op: tp.Operation, value: tp.Value) -> str:
        """An operand, in the form that the instruction `op` takes."""
        if value.buffer.space == gm.GM:
            return self._window(op, value, template_of(op))
        return self.tiles[value, self._row_width(op, value)]

    def _window(self, op: tp.Operation, value: tp.Value, template: str) -> str:
        if value not in self.addresses:
            raise tp.Error(f"'{op.name}' has no parameter index", hint="run index-gm-params last")
        box, pointer = value.buffer, self.addresses[value]
        first = sum(a * b for a, b in zip(op["offset"], box.strides, strict=True) if a != 0)
        pointer = self._offset(pointer, sym.norm(first))
        on_chip = next(v.buffer for v in op.operands if v.buffer.space != gm.GM)
        if template.startswith("scalar::"):
            made = tiles.strided_box(self.body, pointer, box, op["extent"])
        elif template.startswith("load_matrix"):
            pitch = box.strides[-1 if on_chip.layout == tile.ZN else -2]
            made = f"lines({pointer}, {self.body.size(pitch)})"
        else:
            made = tiles.window(self.body, pointer, box, op["extent"], on_chip)
        return self.body.define("g", f"auto @ = {made};")


def template_of(op: tp.Operation) -> str:
    """The C++ of an instruction, with fields for its operands and attributes."""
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
    return bool(max(rows, pitch * size // tiles.BLOCK_BYTES) > _MOST_REPEATS)
