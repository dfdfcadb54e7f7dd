"""What only a fresh process shows."""

import os
import subprocess
import sys

from tests.environments import EXAMPLES

WRITE_ALL = """
import sys, tilepass as tp
for source in sys.argv[2:]:
    for target in "dav_2201", "dav_3510":
        compiled = tp.compile(source, target=target)
        folder = f"{sys.argv[1]}/{target}/{compiled.module.entry.name}"
        compiled.write(folder)
        open(folder + "/ir.tile", "w").write(str(compiled.module))
"""


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "tilepass", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "fuzz" in done.stdout and "typer" in imported
    assert not imported & {"numpy", "sympy"}


def test_the_hash_seed_changes_no_byte(tmp_path):
    written = []
    for seed in "12":
        command = [sys.executable, "-c", WRITE_ALL, tmp_path / seed, *EXAMPLES.glob("*.py")]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": seed})
        files = sorted(path for path in (tmp_path / seed).rglob("*") if path.is_file())
        written.append({path.relative_to(tmp_path / seed): path.read_bytes() for path in files})
    assert len(written[0]) > 100
    assert written[0] == written[1]
