"""Building: the cache, the compiler's absence, and the strictness of the host's headers."""

import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import attrs
import numpy as np
import pytest

import tilepass as tp
from tests.native.programs import Kernel, compile_text
from tilepass_plugins.engines.native.soc import soc_header
from tilepass_plugins.engines.native.toolchain import Library, Toolchain


def test_builds_are_cached_by_content_and_safe_side_by_side(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEPASS_CACHE", str(tmp_path / "a cache"))
    toolchain = Toolchain.from_environment()
    one, two = (Library({"f.cpp": f"int f() {{ return {n}; }}"}, ["f.cpp"]) for n in (1, 2))
    with ThreadPoolExecutor() as pool:
        (path,) = {built for (built,) in pool.map(toolchain.build, [one] * 3)}
    assert list(toolchain.cache.iterdir()) == [path]
    built_as = path.stat().st_ino
    again, other = toolchain.build(one, two)
    assert (again, again.stat().st_ino) == (path, built_as)
    monkeypatch.setenv("CXXFLAGS", "-O1")
    assert len({path, other, *Toolchain.from_environment().build(one)}) == 3


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("CXX", "no-such-compiler", "needs a C\\+\\+ compiler, and 'no-such-compiler' was not"),
        ("CXXFLAGS", "--no-such-flag", "(?s)the C\\+\\+ compiler failed.*no-such-flag"),
        ("CXXFLAGS", "'open", "cannot split CXX or CXXFLAGS"),
        ("TILEPASS_CACHE", __file__, "cannot build in"),
    ],
)
def test_a_broken_toolchain_is_explained_and_other_engines_work(
    monkeypatch, variable, value, message
):
    monkeypatch.setenv(variable, value)
    kernel = Kernel()
    kernel.store(kernel.load("f32", (1, 8), (1, 8)), "f32", (1, 8))
    compiled, x = compile_text(kernel.text()), np.ones((1, 8), np.float32)
    with pytest.raises(tp.Error, match=message):
        compiled(x)
    np.testing.assert_array_equal(compiled.run(tp.Call([x], {}), "reference")[1], [x])


REFUSED = {
    "TADD: this SoC lacks it": "Tile<TileType::Vec, int8_t, 1, 32> t; TADD(t, t, t);",
    "TCVT: this SoC lacks": "Tile<TileType::Vec, int32_t, 1, 32> d; "
    "Tile<TileType::Vec, int16_t, 1, 32> a; TCVT(d, a, RoundMode::CAST_RINT);",
    "larger than its memory": "Tile<TileType::Vec, float, 200, 256> t;",
    "no such path": "Tile<TileType::Vec, float, 16, 16> d; TileAccCompact<float, 16, 16> c; "
    "TMOV(d, c);",
}
REFUSED_EVERYWHERE = {
    "no such accumulator": "TileLeftCompact<half, 16, 16> a; TileRightCompact<half, 16, 16> b; "
    "TileAccCompact<half, 16, 16> c; TMATMUL(c, a, b);",
    "at most 4095 rows": "Tile<TileType::Vec, int8_t, 4096, 32> t; "
    "GlobalTensor<int8_t, Shape<1, 1, 1, 4096, 32>, Stride<1, 1, 1, 32, 1>> g(0); TLOAD(t, g);",
    "multiple of 32 bytes": "Tile<TileType::Vec, float, 4, 12> t;",
    "TEXP: needs row-major": "Tile<TileType::Vec, float, 8, 1, BLayout::ColMajor> t; TEXP(t, t);",
    "whole fractals": "TileLeftCompact<half, 24, 16> t;",
}


@pytest.mark.parametrize("name", ["dav_2201", "dav_3510", "invented"])
def test_the_headers_refuse_what_the_soc_refuses(tmp_path, name):
    target = tp.Session({}, target=name.replace("invented", "dav_3510")).target()
    expected = {*REFUSED_EVERYWHERE, *(REFUSED if name == "dav_2201" else ())}
    if name == "invented":
        small = attrs.evolve(target.memories["UB"], bytes=32768, reserved=0)
        target = attrs.evolve(target, memories=target.memories | {"UB": small})
        expected.add("larger than its memory")
    (tmp_path / "pto-soc.hpp").write_text(soc_header(target))
    statements = REFUSED | REFUSED_EVERYWHERE
    source = "#include <pto/pto-inst.hpp>\nusing namespace pto;\nvoid f() {\n"
    (tmp_path / "f.cpp").write_text(
        source + "".join(f"{{ {s} }}\n" for s in statements.values()) + "}"
    )
    command = [*Toolchain.from_environment().command, "-I.", "-fsyntax-only", "f.cpp"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    errors = "".join(line for line in output.splitlines() if "error" in line)
    assert {message for message in statements if message in errors} == expected


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 level")
def test_the_portable_vector_loops_agree_with_scalar_code(tmp_path, monkeypatch):
    """Other tests use all that this processor has. This one takes the paths that others would."""
    monkeypatch.setenv("CXXFLAGS", "-march=x86-64 -O1")
    Toolchain.from_environment().run(
        str(Path(__file__).with_name("loops.cpp")), "-o", "loops", folder=tmp_path
    )
    done = subprocess.run([tmp_path / "loops"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")),
    reason="needs a cross compiler and QEMU",
)
def test_the_loops_agree_with_scalar_code_on_aarch64(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "aarch64-linux-gnu-g++")
    monkeypatch.setenv("CXXFLAGS", "-march=armv8-a -static -DSWEEP_STEP=262147")
    Toolchain.from_environment().run(
        str(Path(__file__).with_name("loops.cpp")), "-o", "loops", folder=tmp_path
    )
    done = subprocess.run(["qemu-aarch64", tmp_path / "loops"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
