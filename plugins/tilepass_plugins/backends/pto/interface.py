"""What the caller of a compiled program passes to it."""

from __future__ import annotations

import attrs
import numpy as np

import tilepass as tp
from tilepass_plugins.backends.pto.names import Names
from tilepass_plugins.dialects import gm, tensor

_CONSTANT_ALIGNMENT = 512


@attrs.frozen
class Interface:
    """The entry function as C++ sees it."""

    entry: tp.Function
    stem: str
    """The start of the names of its C++ functions."""
    inputs: dict[tp.Value, str]
    outputs: dict[tp.Value, str]
    constants: bytes
    constant_offsets: dict[str, int]
    streams: int
    """The most launches that can usefully run side by side."""

    @property
    def launch_function(self) -> str:
        return f"{self.stem}_launch"

    @property
    def workspace_function(self) -> str:
        return f"{self.stem}_workspace_bytes"


def interface_of(module: tp.Module, target: tp.Target) -> Interface:
    entry = module.entry
    cube, vector = entry.get("core_estimate", (0, 0))
    return Interface(
        entry,
        Names().like(entry.name),
        {value: value.name or f"arg{n}" for n, value in enumerate(entry.parameters)},
        {value: f"out{n}" for n, value in enumerate(entry.body.yielded)},
        *_pack_constants(module),
        streams=max(1, min(cube, target.cores.cube) + min(vector, target.cores.vector)),
    )


def _pack_constants(module: tp.Module) -> tuple[bytes, dict[str, int]]:
    pieces: list[bytes | memoryview] = []
    offsets: dict[str, int] = {}
    end = 0
    for op in module.entry.walk():
        if op.definition is gm.constant and op["data"] not in offsets:
            array = np.ascontiguousarray(tensor.constant_array(op, module))
            padding = -end % _CONSTANT_ALIGNMENT
            pieces += [bytes(padding), array.reshape(-1).view(np.uint8).data]
            offsets[op["data"]] = end + padding
            end += padding + array.nbytes
    return b"".join(pieces), offsets
