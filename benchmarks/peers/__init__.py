"""PyPTO and xDSL, which live in an environment of their own."""

import filecmp
import json
import shutil
import subprocess
import sys
import venv
from collections.abc import Callable
from pathlib import Path

from benchmarks.processes import ROOT, Figures

_HOME = ROOT / ".venv-peers"
_REQUIREMENTS = Path(__file__).with_name("requirements.txt")


def python() -> Path:
    """The peers' interpreter. The first call installs them."""
    installed, interpreter = _HOME / _REQUIREMENTS.name, _HOME / "bin" / "python"
    if not (installed.exists() and filecmp.cmp(installed, _REQUIREMENTS, shallow=False)):
        print(f"installing the peers in {_HOME}", file=sys.stderr)
        venv.create(_HOME, with_pip=True)
        install = [str(interpreter), "-m", "pip", "install", "-q", "-r", str(_REQUIREMENTS)]
        subprocess.run(install, check=True, stdout=sys.stderr)
        shutil.copy(_REQUIREMENTS, installed)
    return interpreter


def figures(name: str, measure: Callable[[], Figures], reuse: bool) -> Figures:
    """Measure a peer, or with `reuse` read what it did last time."""
    path = ROOT / "build" / "peers" / f"{name}.json"
    if not (reuse and path.exists()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure()))
    return dict(json.loads(path.read_text()))
