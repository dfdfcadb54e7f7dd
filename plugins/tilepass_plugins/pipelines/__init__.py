"""The built-in pipelines."""

from pathlib import Path

import tilepass as tp


@tp.hookimpl
def tilepass_pipelines() -> list[Path]:
    return sorted(Path(__file__).parent.glob("*.toml"))
