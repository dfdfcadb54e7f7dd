"""`.tile` and `.npy` files. Reading one never runs code."""

from __future__ import annotations

import io
import tokenize
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tilepass import limits
from tilepass.errors import Error, Location
from tilepass.files import read_text
from tilepass.ir.nodes import Module
from tilepass.ir.types import Array, DType
from tilepass.registry import Plugins
from tilepass.text.parser import parse_module

_UNREADABLE = (ValueError, EOFError, MemoryError, zipfile.BadZipFile, tokenize.TokenError)


def _load(path: Path) -> Any:
    try:
        if path.suffix != ".npz":
            return np.array(np.lib.format.open_memmap(path, "r"))  # Checks the size before reading.
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except OSError as error:
        raise Error(f"cannot read the file: {error.strerror}", Location(str(path))) from None
    except _UNREADABLE as error:
        hint = "save an array of numbers with np.save"
        raise Error(
            f"not a NumPy file that can be read: {error}", Location(str(path)), hint
        ) from None


def read_array(path: Path) -> Array:
    if path.suffix == ".npz":
        hint = "save each array in a file of its own, with np.save"
        raise Error("this is an archive of arrays, not one array", Location(str(path)), hint)
    array: Array = _load(path)
    # NumPy saves bfloat16, which it does not know, as two raw bytes.
    return array.view(DType.bf16.numpy) if array.dtype == np.dtype("V2") else array


def array_bytes(array: Array) -> bytes:
    """The contents of a `.npy` file."""
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def read_module(path: Path, plugins: Plugins) -> Module:
    """Parse a `.tile` file. Its external constants are in the `.npz` of the same name."""
    text, beside = read_text(path, limits.FILE_BYTES), path.with_suffix(".npz")
    externals = _load(beside) if "= external" in text and beside.is_file() else {}
    return parse_module(text, lambda name: plugins.get("dialects", name), str(path), externals)


def module_files(module: Module, path: Path) -> dict[Path, str | bytes]:
    """The files that `read_module` reads back from `path`."""
    files: dict[Path, str | bytes] = {path: str(module)}
    if externals := {name: c.array for name, c in module.constants.items() if c.external}:
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for name, array in externals.items():  # np.savez would stamp the time on each.
                archive.writestr(zipfile.ZipInfo(f"{name}.npy"), array_bytes(array))
        files[path.with_suffix(".npz")] = buffer.getvalue()
    return files
