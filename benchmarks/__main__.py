"""Runs benchmarks, and writes their tables into the pages that show them.

A page asks for the output of `python -m benchmarks.NAME` with the two lines
`<!-- bench: NAME -->` and `<!-- /bench -->`.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.processes import ROOT

_PLACE = re.compile(r"^(<!-- bench: (\w+) -->\n).*?^(<!-- /bench -->)", re.MULTILINE | re.DOTALL)


def parts(pages: list[Path]) -> list[str]:
    """The benchmarks that the pages show."""
    found = (place[2] for page in pages for place in _PLACE.finditer(page.read_text("utf-8")))
    return list(dict.fromkeys(found))


def show(name: str, output: str, pages: list[Path]) -> None:
    """Put the output of a benchmark in each of its places."""

    def fill(place: re.Match[str]) -> str:
        return f"{place[1]}\n{output.strip()}\n\n{place[3]}" if place[2] == name else place[0]

    for page in pages:
        text = page.read_text("utf-8")
        if (filled := _PLACE.sub(fill, text)) != text:
            page.write_text(filled, "utf-8")


def main() -> None:
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    known, failed = parts(pages), []
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(known)}")
    names = parser.parse_args().names or known
    if unknown := set(names) - set(known):
        parser.error(f"no page shows '{min(unknown)}'; there are {', '.join(known)}")
    for name in names:
        print(f"## {name}\n", flush=True)
        started, command = time.monotonic(), [sys.executable, "-m", f"benchmarks.{name}"]
        environment = os.environ | {"PYTHONUTF8": "1"}
        run = subprocess.run(
            command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, encoding="utf-8"
        )
        print(f"{run.stdout}({time.monotonic() - started:.0f} s)\n", flush=True)
        if run.returncode:
            failed.append(name)
        else:
            show(name, run.stdout, pages)
    if failed:
        sys.exit(f"failed, and left as they were: {', '.join(failed)}")


if __name__ == "__main__":
    main()
