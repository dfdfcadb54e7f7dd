"""manifest.json: what a build system and a caller need to know of the emitted files."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import tilepass as tp
from tilepass import sym
from tilepass_plugins.backends.pto.interface import Interface
from tilepass_plugins.backends.pto.kernel import Kernel

FORMAT = 1


def manifest(interface: Interface, kernels: Sequence[Kernel], target: tp.Target) -> str:
    entry = interface.entry
    updates = entry.get("updates", ())
    content = {
        "format": FORMAT,
        "target": target.name,
        "architecture": target.architecture,
        "entry": {
            "name": entry.name,
            "file": "launch.cpp",
            "header": "launch.hpp",
            "function": interface.launch_function,
            "workspace_function": interface.workspace_function,
            "inputs": [
                _tensor(value, name) | {"written": position in updates}
                for position, (value, name) in enumerate(interface.inputs.items())
            ],
            "outputs": [_tensor(value, name) for value, name in interface.outputs.items()],
            "sizes": entry.size_names,
            "workspace_bytes": _size(entry.get("workspace", 0)),
            "streams": interface.streams,
        },
        "constants": interface.constant_offsets,
        "kernels": [_kernel(kernel) for kernel in kernels],
    }
    return json.dumps(content, indent=2) + "\n"


def _size(size: sym.Size) -> int | str:
    return size if isinstance(size, int) else sym.text(size)


def _tensor(value: tp.Value, name: str) -> dict[str, Any]:
    return {"name": name, "dtype": value.dtype.name, "shape": list(map(_size, value.shape))}


def _kernel(kernel: Kernel) -> dict[str, Any]:
    function = kernel.function
    return {
        "name": function.name,
        "function": kernel.name,
        "file": kernel.file,
        "core": function["core"],
        **({"vector_cores": kernel.vector_cores} if kernel.vector_cores else {}),
        "pointers": [
            _tensor(pointer.parameter, pointer.name) | {"index": pointer.index, "coa": pointer.coa}
            for pointer in kernel.pointers
        ],
        "tiling_data": kernel.tiling_data,
        "blocks": _size(kernel.blocks),
        "memory": function.get("memory", {}),
    }
