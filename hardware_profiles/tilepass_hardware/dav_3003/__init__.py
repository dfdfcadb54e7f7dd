"""The chips of the DAV_3003 architecture."""

from pathlib import Path

import tilepass as tp


@tp.hookimpl
def tilepass_targets() -> list[Path]:
    return sorted(Path(__file__).parent.glob("*.toml"))
