"""The `pto` back end: C++ for the PTO tile library, with its host code and a manifest."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import tilepass as tp
from tilepass_plugins.backends.pto.host import host_files
from tilepass_plugins.backends.pto.interface import interface_of
from tilepass_plugins.backends.pto.kernel import emit_kernel
from tilepass_plugins.backends.pto.manifest import manifest
from tilepass_plugins.backends.pto.names import Names
from tilepass_plugins.dialects import gm

SUPPORT = Path(__file__).parent / "include"


class Pto(tp.Backend):
    """Writes C++17 kernels for the PTO tile library, their launch code and a manifest."""

    name = "pto"
    requires = ("synchronised", "plain-views", "gm-indexed", "allocs-marked")
    may_write = ("*_kernel.cpp", "constants.bin")

    def emit(self, module: tp.Module, context: tp.Context) -> Mapping[str, str | bytes]:
        names, target = Names(), context.target
        interface = interface_of(module, target)
        kernels = [
            emit_kernel(function, names.like(function.name, "_kernel"), target)
            for function in gm.kernels(module)
        ]
        files: dict[str, str | bytes] = {kernel.file: kernel.source for kernel in kernels}
        files |= host_files(interface, kernels)
        for path in sorted(SUPPORT.glob("*.hpp")):
            files[path.name] = path.read_text(encoding="utf-8")
        if interface.constants:
            files["constants.bin"] = interface.constants
        files["manifest.json"] = manifest(interface, kernels, target)
        return files
