"""Describes the machine on which the benchmarks run."""

import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path


def main() -> None:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    compiler = subprocess.getoutput(f"{os.environ.get('CXX', 'c++')} --version").splitlines()[0]
    print(
        f"Measured on {os.cpu_count()} cores of {model[1] if model else 'a processor'} "
        f"({platform.machine()}) with {memory:.0f} GiB, under\n"
        f"{platform.freedesktop_os_release()['PRETTY_NAME']}, Python {platform.python_version()}, "
        f"NumPy {version('numpy')}, sympy {version('sympy')} and\n`{compiler}`.\n"
    )


if __name__ == "__main__":
    main()
