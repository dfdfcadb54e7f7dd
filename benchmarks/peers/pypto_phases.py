"""Times PyPTO's phases. It has no timers, so its CPU clock is read at each line of its log."""

import json
import os
import pty
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks import peers
from benchmarks.processes import ENVIRONMENT, Figures, megabytes


class _Line(NamedTuple):
    text: str
    seconds: float
    megabytes: float


def measure(workload: str) -> Figures:
    """The figures that `benchmarks.workloads` gives for tilepass."""
    with tempfile.TemporaryDirectory() as folder:
        log = _listen(workload, Path(folder))

    def lines(text: str) -> list[_Line]:
        if found := [line for line in log if text in line.text]:
            return found
        raise RuntimeError(f"PyPTO never said '{text}':\n" + "".join(x.text for x in log[-20:]))

    imported, calling, returned = (lines(word)[0] for word in ("imported", "calling", "returned"))
    stages, compiled = lines("==[Pass]== begin"), lines("finish compile")[-1]
    return {
        # Its last stage of that name only writes the program to a file, so it is left out.
        "passes": stages[-1].seconds - stages[0].seconds,
        "process": imported.seconds + compiled.seconds - calling.seconds,
        "megabytes": compiled.megabytes,
        "simulation": returned.seconds - compiled.seconds,
    }


def _listen(workload: str, folder: Path) -> list[_Line]:
    python = peers.python()
    settings = {
        "ASCEND_MODULE_LOG_LEVEL": "COMPILER_MONITOR=1",
        "ASCEND_SLOG_PRINT_TO_STDOUT": "1",
        "PYPTO_HOME": str(folder),
        "TILEFWK_CONFIG_PATH": str(_without_pictures(python, folder)),
    }
    command = [str(python), "-m", "benchmarks.peers.pypto_kernels", workload]
    ours, theirs = pty.openpty()  # On a terminal, C writes each line at once.
    environment, log = ENVIRONMENT | settings, []
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=theirs, stderr=theirs
    ) as run:
        os.close(theirs)
        with open(ours, errors="replace") as terminal, suppress(OSError):  # Raised at its end.
            for text in terminal:
                with suppress(IndexError):  # A process that has exited holds no memory.
                    log.append(_Line(text, _cpu_seconds(run.pid), megabytes(run.pid)))
    return log


def _without_pictures(python: Path, folder: Path) -> Path:
    """Its own settings, except that the simulation draws no chart, which takes many seconds."""
    (stock,) = python.parent.parent.glob("lib/*/site-packages/pypto/**/tile_fwk_config.json")
    settings, path = json.loads(stock.read_text()), folder / stock.name
    settings["global"]["simulation"]["args"] += ["Model.drawPngThresholdCycle=0"]
    path.write_text(json.dumps(settings))
    return path


def _cpu_seconds(process: int) -> float:
    """Of all its threads, and of the compilers that it has run."""
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    children = sum(map(int, fields[13:15])) / os.sysconf("SC_CLK_TCK")
    return time.clock_gettime(~process << 3 | 2) + children  # Linux's id for a process's clock.
