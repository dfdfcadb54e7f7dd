"""Reading users' files, and writing ours whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from tilepass.errors import Error, Location


def read_text(path: Path, limit: int) -> str:
    """The text of a UTF-8 file of at most `limit` bytes."""
    place = Location(str(path))
    try:
        if (size := path.stat().st_size) > limit:
            raise Error(f"the file has {size:,} bytes; the limit is {limit:,}", place)
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Error(f"cannot read the file: {error.strerror}", place) from None
    except UnicodeDecodeError:
        raise Error("the file is not UTF-8 text", place, "save it as UTF-8") from None


def write_files(files: Mapping[Path, str | bytes]) -> list[Path]:
    """Write every file beside its place first, so that a failure leaves earlier output intact."""
    drafts = {path: path.parent / f".{path.name}.{os.getpid()}.part" for path in files}
    path = Path()
    try:
        for path, content in files.items():
            if path.is_dir():
                raise Error("cannot write a file here: it is a folder", Location(str(path)))
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path].write_bytes(content.encode() if isinstance(content, str) else content)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise Error(f"cannot write the file: {error.strerror}", Location(str(path))) from None
    finally:
        for draft in drafts.values():
            if draft.exists():
                draft.unlink()
    return list(files)
